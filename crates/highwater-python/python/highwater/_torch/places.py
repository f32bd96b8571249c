"""Works out which files are the user's, and the folder from which their paths are shown."""

import functools
import os
import re
import site
import sys
import sysconfig
import tempfile
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from .. import _native
from .shield import shielded

PROJECT_MARKS = (".git", "pyproject.toml", "setup.py")
# Installers write a console script that imports the package's function, and ends by calling it.
CONSOLE_SCRIPT = re.compile(
    r"^from (\w+)[\w.]* import .*sys\.exit\([\w.]+\(\)\)\s*\Z", re.MULTILINE | re.DOTALL
)
LONGEST_CONSOLE_SCRIPT = 1024


def folder(path: str | Path) -> str:
    return os.path.join(path, "")


def installed() -> list[str]:
    return [folder(path) for path in (site.getusersitepackages(), *site.getsitepackages())]


def generated_code() -> list[str]:
    """How the file names of the code that Python and torch.compile generate begin."""
    inductor = os.environ.get("TORCHINDUCTOR_CACHE_DIR")
    inductor = inductor and folder(os.path.abspath(inductor))
    # `gettempdir` remembers its answer, and the script may not have set TMPDIR yet.
    remembered, temporary = tempfile.tempdir, tempfile.gettempdir()
    tempfile.tempdir = remembered
    return ["<frozen", "<eval_with_key>", inductor or f"{temporary}/torchinductor_"]


def main_file() -> str | None:
    file = getattr(sys.modules.get("__main__"), "__dict__", {}).get("__file__")
    return os.path.abspath(file) if type(file) is str else None


def project_root() -> Path:
    """The nearest folder with a project's mark. A script that is in no project is its own."""
    script = main_file()
    is_own = script and not script.startswith((*installed(), folder(sysconfig.get_path("scripts"))))
    start = Path(script).parent if script and is_own else Path.cwd()
    marked = (
        path
        for path in (start, *start.parents)
        if any(os.path.exists(path / mark) for mark in PROJECT_MARKS)
    )
    return next(marked, start)


def launched_file() -> str | None:
    """A file of the installed package that the user has started, if that is known by now."""
    script = main_file()
    if script is None or script.startswith(tuple(installed())):
        return script
    if os.path.isfile(script) and os.path.getsize(script) <= LONGEST_CONSOLE_SCRIPT:
        stub = CONSOLE_SCRIPT.search(Path(script).read_text(errors="replace"))
        if stub and (package := sys.modules.get(stub[1])):
            return vars(package).get("__file__")
    # A script that calls an installed `main()` has only launched it, unlike `trainer.train()`.
    frame: FrameType | None = sys._getframe()
    while frame is not None and (caller := frame.f_back) is not None:
        is_top = caller.f_code.co_name == "<module>"
        is_main = frame.f_code.co_name == "main" and frame.f_code.co_argcount == 0
        if is_top and is_main and caller.f_globals.get("__name__") == "__main__":
            return frame.f_code.co_filename
        frame = caller
    return None


@shielded
def note_launched() -> None:
    """An installed package that the user has started counts as the user's code."""
    file = launched_file() or ""
    for packages in filter(file.startswith, installed()):
        package, slash, _ = file.removeprefix(packages).partition(os.sep)
        # Highwater's own launcher is an installed `main()` too.
        if package != "highwater":
            _native.set_launched(packages + package + slash)


def name_cells(compiler: Any) -> None:
    """IPython's compiler gives each cell a file, whose name is a hash."""
    for file, number in list(compiler._filename_map.items()):
        _native.name_cell(file, f"Cell In[{number}]")


@shielded
def follow_cells() -> None:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is None:
        return
    compiler, cache = shell.compile, shell.compile.cache
    name_cells(compiler)

    @functools.wraps(cache)
    def cache_and_name(*args: Any, **kwargs: Any) -> Any:
        file = cache(*args, **kwargs)
        shielded(name_cells)(compiler)
        return file

    compiler.cache = cache_and_name


@shielded
def install() -> None:
    platform = [folder(Path(__file__).parent.parent), folder(Path(torch.__file__).parent)]
    authors = [(start, False) for start in (*generated_code(), *platform)]
    # The installed packages may lie inside the standard library's folder, or inside the project.
    authors += [(start, True) for start in installed()]
    authors += [(folder(sysconfig.get_path("stdlib")), False)]
    try:
        roots = [*installed(), folder(project_root())]
    except OSError:
        # The working folder has been deleted.
        roots = installed()
    _native.set_folders(authors, [root for root in roots if root != os.sep])
    note_launched()
    follow_cells()
