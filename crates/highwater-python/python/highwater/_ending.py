"""Finds out how the program ends. The launcher imports this, so it imports only built-in modules."""

import os
import posix
import sys

from . import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_real_exit = posix._exit
# What ends the measuring, once that has started.
before_exit: "Callable[[], None] | None" = None
# The Ctrl-C that the program has turned into an exit, as Lightning does.
interruption: KeyboardInterrupt | None = None


def uncaught_error() -> BaseException | None:
    """The error that has ended the program. A console or a test runner leaves handled ones too."""
    trace = getattr(sys, "last_traceback", None)
    if hasattr(sys, "ps1") or trace is None or trace.tb_frame.f_back is not None:
        return interruption
    return getattr(sys, "last_value", None)


def _exit(status: int) -> None:
    """Ends the process at once, after Highwater has written the exit status."""
    if isinstance(status, int) and status.bit_length() < 32:
        try:
            if before_exit is not None:
                _native.exit_at_the_latest(status)
                before_exit()
            _native.note_exit(status)
        finally:
            _real_exit(status)
    _real_exit(status)


def watch_immediate_exits() -> None:
    """`os._exit` runs no exit handler, and would otherwise look like a kill."""
    # With these names, pickle finds the function as it does the original.
    _exit.__module__ = "posix"
    for module in (os, posix):
        if module._exit is _real_exit:
            vars(module)["_exit"] = _exit
