"""Builds and loads the shim for this PyTorch, and the frame reader for this Python."""

import ctypes
import os
import sys
import sysconfig
from pathlib import Path

import torch

from .. import _native
from .._compiler import BuildError, build
from .._errors import raise_if_interruption

PACKAGE = Path(__file__).parent.parent
TORCH = Path(torch.__file__).parent

# The compiled `frames.c`, once it is loaded.
frame_reader: ctypes.PyDLL | None = None


def cuda_headers() -> Path | None:
    """A folder with all of the CUDA runtime's headers. Triton, which comes with PyTorch, has one."""
    homes: list[Path | str] = [
        *filter(None, [os.environ.get("CUDA_HOME")]),
        TORCH.parent / "triton/backends/nvidia",
        *Path(sys.prefix).glob("targets/*"),
        "/usr/local/cuda",
        "/usr",
    ]
    folders = (Path(home) / "include" for home in homes)
    return next((folder for folder in folders if (folder / "crt/host_defines.h").exists()), None)


def build_for_torch(name: str, source: str, cuda: Path | None, more_options: list[str]) -> Path:
    options = ["-std=c++20", "-x", "c++", "-", f"-L{TORCH / 'lib'}", "-lc10", "-ltorch_cpu"]
    options += [f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"]
    # conda keeps libtorch's headers in the environment's own folder.
    for home in (TORCH, (TORCH / "lib/libc10.so").resolve().parent.parent):
        options += [f"-I{home / 'include'}"]
    if cuda is not None:
        options += ["-DHIGHWATER_CUDA", f"-I{cuda}", "-lc10_cuda"]
    version = f"{torch.__version__} {torch.version.git_version}"
    return build(name, source, options + more_options, version)


def build_shim(cuda: Path | None) -> Path:
    return build_for_torch("shim", _native.SHIM_SOURCE, cuda, [])


def load_shim() -> bool:
    """Returns whether libtorch's memory is measured from now on."""
    cuda = cuda_headers() if torch.version.cuda else None
    try:
        try:
            library = build_shim(cuda)
        except BuildError:
            if cuda is None:
                raise
            library = build_shim(None)
        _native.load_shim(library)
    except Exception as error:
        raise_if_interruption(error)
        _native.warn(
            "libtorch_shim",
            "steps and phases are measured, but no tensors, because the shim for PyTorch can't be "
            f"built or loaded ({error}): install g++ 10 or later, or set CXX to such a compiler, "
            "and let XDG_CACHE_HOME name a folder that you can write to",
        )
        return False
    return True


def load_frame_reader() -> None:
    global frame_reader
    paths = sysconfig.get_paths()
    options = ["-x", "c", "-", "-DNDEBUG", f"-I{paths['include']}", f"-I{paths['platinclude']}"]
    try:
        library = build("frames", (PACKAGE / "frames.c").read_text(), options, sys.version)
        _native.load_frame_reader(library)
        frame_reader = ctypes.PyDLL(str(library))
    except Exception as error:
        raise_if_interruption(error)
        _native.warn(
            "python_sources",
            f"findings will name layers but no lines ({error}): install Python's headers, which "
            "Debian and Ubuntu call python3-dev",
        )
