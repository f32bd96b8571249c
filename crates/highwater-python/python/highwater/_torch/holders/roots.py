"""The variables from which a search starts, in the order in which they may claim memory."""

import sys
import time
from collections.abc import Iterator
from types import FrameType
from typing import Any

from ... import _native
from . import objects
from .objects import PLAIN_COLLECTIONS, is_a
from .places import Place
from .reach import LRU_CACHE, Reach

# These have thousands of modules, and keep none of the user's data.
INERT_PACKAGES = {"torch", "sympy", "numpy", "scipy", "highwater", *sys.stdlib_module_names}


def running_frames(error: BaseException | None) -> list[FrameType]:
    """Innermost first. The calls that `error` is ending count as running."""
    frames: list[FrameType] = []
    trace = error and BaseException.__traceback__.__get__(error)  # type: ignore[union-attr]
    while trace:
        frames.insert(0, trace.tb_frame)
        trace = trace.tb_next
    frame: FrameType | None
    for frame in [sys._getframe(), *sys._current_frames().values()]:
        while frame is not None:
            if not str(frame.f_globals.get("__package__")).startswith("highwater"):
                frames.append(frame)
            frame = frame.f_back
    return frames


def add_variables(reach: Reach, variables: list[tuple[str, Any]], owner: Any) -> None:
    for name, value in variables:
        if type(name) is str and not name.startswith("__"):
            reach.add([value], Place(None, name, owner))


def add_users(reach: Reach, frames: list[FrameType]) -> None:
    """The variables of the user's running functions, and the globals of the user's modules."""
    scopes = {}
    for frame in frames:
        reach.seen[id(frame)] = frame
        if reach.note_code(frame.f_code, frame.f_globals):
            add_variables(reach, objects.locals_of(frame), frame.f_code)
            scopes[id(frame.f_globals)] = frame.f_globals
    for scope in map(objects.globals_of, list(sys.modules.values())):
        if objects.is_users_scope(scope):
            scopes[id(scope)] = scope
    for scope in scopes.values():
        # A notebook has several names for each of its results, and those come last.
        variables = sorted(dict.items(scope), key=lambda it: str(it[0]).startswith("_"))
        add_variables(reach, variables, scope)


def add_errors(reach: Reach, error: BaseException | None) -> None:
    """The errors that Python keeps: one that is being handled, and a console's last one."""
    reach.seen[id(error)] = error
    handled = BaseException.__context__.__get__(error) if error else sys.exception()  # type: ignore[union-attr]
    # An interrupted job may well save or evaluate its model in the handler.
    reach.add([handled] if is_a(handled, Exception) else [], Place(None, "sys.exception()"))
    if error is None or error is not getattr(sys, "last_value", None):
        last = [getattr(sys, name, None) for name in ("last_value", "last_traceback")]
        reach.add(last, Place(None, "sys.last_value"))


def add_libraries_frames(reach: Reach, frames: list[FrameType]) -> None:
    for frame in frames:
        code = frame.f_code
        if not _native.is_users(code.co_filename):
            for name, value in objects.locals_of(frame):
                # A library's `self` says nothing to the user.
                label = objects.name_of(type(value)) if name == "self" else name
                reach.add([value], Place(None, label, code))


def libraries_globals(deadline: float) -> Iterator[tuple[str, str, Any]]:
    """The globals of the installed libraries, and the attributes of their classes."""
    for name, module in reversed(list(sys.modules.items())):
        if name.partition(".")[0] not in INERT_PACKAGES and time.thread_time() < deadline:
            for variable, value in list(objects.globals_of(module).items()):
                yield name, variable, value
                if is_a(value, type) and objects.attributes_of(value).get("__module__") == name:
                    for attribute, inner in list(objects.attributes_of(value).items()):
                        yield f"{name}.{variable}", attribute, inner


def add_libraries_collections(reach: Reach, deadline: float) -> None:
    """Of those, only the collections that have grown since the search before are looked into."""
    for owner, name, value in libraries_globals(deadline):
        if id(type(value)) in PLAIN_COLLECTIONS:
            length = len(value)
        elif type(value) is LRU_CACHE:
            length = value.cache_info().currsize
        else:
            continue
        reach.lengths[id(value)] = length
        if length > reach.earlier_lengths.get(id(value), length):
            reach.add([value], Place(Place(None, owner), name))
