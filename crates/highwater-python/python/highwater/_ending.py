"""Tells the core how the program has ended."""

import os
import runpy
import sys
from collections.abc import Callable
from types import TracebackType

from . import _native

_has_failing_status = False


def text_of(error: BaseException) -> str:
    """The error's type and message, in which the core recognizes a lack of memory."""
    try:
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    except Exception:
        return type(error).__name__


def note_exit(request: SystemExit) -> None:
    global _has_failing_status
    _has_failing_status = request.code not in (None, 0)


def end(fail_open_step: Callable[[str], None]) -> None:
    """Runs as the interpreter exits. The core notes a failing exit status by itself, later."""
    uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    if uncaught is not None:
        fail_open_step(text_of(uncaught))
        _native.end(text_of(uncaught))
    elif not _has_failing_status:
        _native.end(None)


def hide_own_frames_from_traceback() -> None:
    """Makes the traceback of an uncaught error read as it would without Highwater."""
    show, package = sys.excepthook, os.path.dirname(__file__) + os.sep

    def show_without_own_frames(
        kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        entries = []
        while trace is not None:
            frame = trace.tb_frame
            is_own = frame.f_code.co_filename.startswith(package) or frame.f_globals is vars(runpy)
            if not is_own:
                entries.append(trace)
            trace = trace.tb_next
        for entry in reversed(entries):
            trace = TracebackType(trace, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
        show(kind, error.with_traceback(trace), trace)

    sys.excepthook = show_without_own_frames
