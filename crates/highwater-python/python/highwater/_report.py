"""The report of the running process, for a notebook or a console."""

import html
import os
import shutil
import subprocess
import sysconfig
import tempfile
from dataclasses import dataclass

from . import _native

PROGRAM = "highwater-report"


@dataclass(repr=False)
class Report:
    """A notebook shows `page`, which is one HTML file, and a console prints `text`."""

    text: str
    page: str | None = None

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str | None:
        # The frame keeps the page's styles and the notebook's apart.
        style = "width:100%;height:48rem;border:0"
        frame = '<iframe title="Highwater" sandbox="allow-scripts" style="{}" srcdoc="{}"></iframe>'
        return self.page and frame.format(style, html.escape(self.page))


def run(*arguments: str) -> str:
    # A kernel's PATH often lacks the folder of its own environment.
    schemes = (sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user"))
    folders = [*(sysconfig.get_path("scripts", it) for it in schemes), *os.get_exec_path()]
    program = shutil.which(PROGRAM, path=os.pathsep.join(folders))
    if program is None:
        raise OSError(f"{PROGRAM} isn't installed beside this Python, nor on the PATH")
    result = subprocess.run([program, *arguments], capture_output=True, check=False)
    if result.returncode != 0:
        raise OSError(result.stderr.decode(errors="replace").strip())
    return result.stdout.decode(errors="replace")


def of_this_process() -> Report:
    def read(folder: os.PathLike[str]) -> Report:
        return Report(run("show", str(folder)), run("html", str(folder), "--output", "-"))

    try:
        with tempfile.TemporaryDirectory() as root:
            return _native.with_snapshot(root, read)
    except OSError as error:
        return Report(f"Highwater has no report: {error}")
