"""Runs a training script, and measures it.

usage: python -m highwater SCRIPT [ARGUMENT...]
       python -m highwater -m MODULE [ARGUMENT...]

SCRIPT is a file, or a folder or a zip file with a __main__.py. `highwater-report show` then prints
the figures, while the script runs or after it has ended.
"""

# Python has loaded all of these for `-m`. Any other would hide a module in the script's folder.
import builtins
import importlib.machinery
import importlib.util
import io
import marshal
import os
import runpy
import sys
import types

from . import _ending
from ._importing import after_torch_loads

# Launchers put this in front of the script's own arguments, which they take to begin here.
LAUNCHER_FLAGS = ("--local-rank=", "--local_rank=")


def holds_modules(path: str) -> bool:
    """Whether `path` is a folder or an archive, as Python decides it."""
    for hook in sys.path_hooks:
        try:
            hook(path)
        except ImportError:
            continue
        return True
    return False


def run_module(name: str, *, sets_argv: bool) -> None:
    # Python calls this for `-m`. The public functions would take the module away when it ends,
    # while its threads and exit handlers may still need it.
    runpy._run_module_as_main(name, sets_argv)  # type: ignore[attr-defined]


def run_file(path: str, main: types.ModuleType) -> None:
    try:
        with io.open_code(path) as file:
            content = file.read()
    except OSError as error:
        print(f"highwater: can't open {sys.argv[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(2)
    vars(main).update(__file__=path, __cached__=None)
    if content.startswith(importlib.util.MAGIC_NUMBER):
        main.__loader__ = importlib.machinery.SourcelessFileLoader("__main__", path)
        code = marshal.loads(content[16:])
    else:
        main.__loader__ = importlib.machinery.SourceFileLoader("__main__", path)
        code = compile(content, path, "exec", dont_inherit=True)
    exec(code, vars(main))  # noqa: S102


def run(program: str, is_module: bool) -> None:
    """Runs the program as `python` would."""
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main).update(__builtins__=builtins)
    if sys.version_info < (3, 14):
        main.__annotations__ = {}
    if is_module:
        sys.argv[0] = "-m"
        return run_module(program, sets_argv=True)
    if not sys.flags.safe_path:
        del sys.path[0]
    path = os.getcwd() if program == "." else os.path.join(os.getcwd(), program)
    if holds_modules(path):
        sys.path.insert(0, path)
        return run_module("__main__", sets_argv=False)
    if not sys.flags.safe_path:
        sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    return run_file(path, main)


def hide_launcher_from_traceback() -> None:
    """Makes the traceback of an uncaught error begin where it would without Highwater."""
    show, launcher = sys.excepthook, globals()

    def show_from_script(
        kind: type[BaseException], error: BaseException, trace: types.TracebackType | None
    ) -> None:
        while trace is not None and trace.tb_frame.f_globals is vars(runpy):
            trace = trace.tb_next
        while trace is not None and trace.tb_frame.f_globals is launcher:
            trace = trace.tb_next
        show(kind, BaseException.with_traceback(error, trace), trace)

    sys.excepthook = show_from_script


def main() -> None:
    arguments, flags = sys.argv[1:], []
    while arguments and arguments[0].startswith(LAUNCHER_FLAGS):
        flags.append(arguments.pop(0))
    is_module = arguments[:1] == ["-m"]
    arguments = arguments[is_module:]
    if not arguments or arguments[0].startswith("-"):
        wants_help = arguments[:1] in (["-h"], ["--help"])
        print(__doc__, end="", file=sys.stdout if wants_help else sys.stderr)
        sys.exit(0 if wants_help else 2)
    program = arguments[0]
    sys.argv = [program, *flags, *arguments[1:]]
    # The script may import `_exit` by name before it imports torch.
    _ending.watch_immediate_exits()
    name = os.path.basename(os.path.abspath(program))
    after_torch_loads(lambda: importlib.import_module("highwater._start").session(name))
    try:
        run(program, is_module)
    except SystemExit as ending:
        if ending.code and isinstance(ending.__context__, KeyboardInterrupt):
            _ending.interruption = KeyboardInterrupt()
        raise
    except BaseException:
        hide_launcher_from_traceback()
        raise


if __name__ == "__main__":
    main()
