"""Runs a training script, and measures it.

usage: python -m highwater SCRIPT [ARGUMENT...]
       python -m highwater -m MODULE [ARGUMENT...]

`highwater-report show` then prints the figures, while the script runs or after it has ended.
"""

import builtins
import importlib.machinery
import importlib.util
import io
import os
import runpy
import sys
import types
from collections.abc import Sequence

from . import _ending


class AfterTorchLoads:
    """Starts the measuring once the script imports torch.

    An earlier import would miss the variables that a script sets first, such as OMP_NUM_THREADS.
    """

    def __init__(self, program: str) -> None:
        self.program = program
        self.is_searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name != "torch" or self.is_searching:
            return None
        self.is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        if spec is None or spec.loader is None:
            return None
        load = spec.loader.exec_module

        def load_and_start(module: types.ModuleType) -> None:
            load(module)
            sys.meta_path.remove(self)
            self.start()

        spec.loader.exec_module = load_and_start  # type: ignore[method-assign]
        return spec

    def start(self) -> None:
        try:
            from ._torch.session import start

            start(self.program)
        except Exception as error:
            print(
                "highwater: nothing is measured, because this version of PyTorch isn't supported "
                f"({_ending.text_of(error)}): use PyTorch 2.11 or later. Training goes on",
                file=sys.stderr,
            )


def run_script(path: str, source: bytes) -> None:
    # runpy would take the module away when the script ends, while its threads may still need it.
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main).update(__file__=os.path.abspath(path), __builtins__=builtins)
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    code = compile(source, os.path.abspath(path), "exec", dont_inherit=True)
    exec(code, vars(main))  # noqa: S102


def main() -> None:
    is_module = sys.argv[1:2] == ["-m"]
    sys.argv = sys.argv[1 + is_module :]
    if not sys.argv or sys.argv[0].startswith("-"):
        wants_help = sys.argv[:1] in (["-h"], ["--help"])
        print(__doc__, end="", file=sys.stdout if wants_help else sys.stderr)
        sys.exit(0 if wants_help else 2)
    program, source = sys.argv[0], b""
    if not is_module:
        try:
            with io.open_code(program) as file:
                source = file.read()
        except OSError as error:
            print(f"highwater: can't open {program}: {error.strerror}", file=sys.stderr)
            sys.exit(2)
    starter = AfterTorchLoads(os.path.basename(program))
    # A `sitecustomize` may have imported torch already.
    if "torch" in sys.modules:
        starter.start()
    else:
        sys.meta_path.insert(0, starter)
    try:
        if is_module:
            runpy.run_module(program, run_name="__main__", alter_sys=True)
        else:
            run_script(program, source)
    except SystemExit as request:
        _ending.note_exit(request)
        raise
    except BaseException:
        _ending.hide_own_frames_from_traceback()
        raise


if __name__ == "__main__":
    main()
