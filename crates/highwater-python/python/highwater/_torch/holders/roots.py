"""The places from which a search starts, the likeliest first."""

import contextlib
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from itertools import compress
from types import CodeType, FrameType, FunctionType
from typing import Any

from torch._C import TensorBase

from ... import _native
from . import garbage, objects
from .objects import PLAIN_COLLECTIONS, is_a, traceback_of
from .places import Place
from .reach import LRU_CACHE, Reach

# These have thousands of modules, and keep none of the user's data.
INERT_PACKAGES = {"torch", "sympy", "numpy", "scipy", "highwater", *sys.stdlib_module_names}
# What a module or a class may keep data in, and the classes that may have more of it.
GROWABLE = {*PLAIN_COLLECTIONS, id(LRU_CACHE)}
GROWABLE_OR_CLASS = {*GROWABLE, id(type), id(type(contextlib.AbstractContextManager))}
MOST_VARIABLES = 256
# So many stages, from the first on, look at the running functions.
RUNNING_STAGES = 2


class Search:
    """What the stages of one search share."""

    def __init__(self, reach: Reach, error: BaseException | None, deadline: float) -> None:
        self.reach, self.error, self.deadline = reach, error, deadline
        frames = running_frames(error)
        reach.seen.update({id(it): it for it in (error, *frames)})
        self.users_frames = [it for it in frames if _native.is_users(it.f_code.co_filename)]
        self.other_frames = [it for it in frames if it not in self.users_frames]

    def add(self, variables: list[tuple[Any, Any]], owner: Any) -> None:
        for name, value in variables:
            if type(name) is str and not name.startswith("__"):
                self.reach.add([value], Place(None, name, owner))

    def add_globals(self, scope: dict[str, Any], is_code: bool) -> None:
        """Adds a module's data, or its functions and classes, which may have data of their own."""
        variables = [
            it for it in list(scope.items()) if is_a(it[1], (type, FunctionType)) == is_code
        ]
        # A notebook has several names for each of its results, and those come last.
        self.add(sorted(variables, key=lambda it: type(it[0]) is str and it[0][:1] == "_"), scope)

    def run(self) -> None:
        self.reach.run(self.deadline)


class Roots:
    """Each stage walks from some roots, and returns whether it has got through all of them."""

    def __init__(self) -> None:
        self.stages: list[Callable[[Search], bool]] = [
            self.running_functions,
            self.running_libraries,
            self.garbage,
            self.modules,
            self.lost_models,
        ]
        # When the program ends, all that its functions have held is garbage, and no fault.
        self.last_stages = [self.running_functions, self.running_libraries, self.modules]
        # What the variables of the user's functions have held. It may be garbage by now.
        self.variables: dict[int, weakref.ref[object]] = {}
        # The names of the modules that are still to be looked into, and their collections' lengths.
        self.modules_left: list[str] = []
        self.lengths: dict[int, int] = {}

    def running_functions(self, search: Search) -> bool:
        scopes = {id(it.f_globals): it.f_globals for it in search.users_frames}
        main = objects.globals_of(sys.modules.get("__main__"))
        scopes[id(main)] = main
        for frame in search.users_frames:
            search.add(objects.locals_of(frame), frame.f_code)
        self.remember_variables(search.reach)
        for scope in scopes.values():
            search.add_globals(scope, is_code=False)
        add_errors(search.reach, search.error)
        for scope in scopes.values():
            search.add_globals(scope, is_code=True)
        search.run()
        return True

    def remember_variables(self, reach: Reach) -> None:
        self.variables = {key: it for key, it in self.variables.items() if it() is not None}
        for value, place, _, _ in list(reach.queue)[: MOST_VARIABLES - len(self.variables)]:
            is_users = type(place.owner) is CodeType and objects.is_users_class(type(value))
            # PyTorch refuses to swap a tensor that has a weak reference.
            if is_users and not is_a(value, TensorBase):
                with contextlib.suppress(TypeError):
                    self.variables[id(value)] = weakref.ref(value)

    def running_libraries(self, search: Search) -> bool:
        """An outer function's name for some memory says more than a helper's."""
        for frame in reversed(search.other_frames):
            function = Place(None, f"{frame.f_code.co_qualname}()")
            for name, value in objects.locals_of(frame):
                search.reach.add([value], Place(function, name, frame.f_code))
            search.run()
        return True

    def garbage(self, search: Search) -> bool:
        seeds: list[Callable[[], object]] = [
            *self.variables.values(),
            *(it for it, _ in search.reach.replaced.values()),
        ]
        reach = search.reach
        for heads, place in garbage.cycles(seeds, reach.seen):
            reach.add(heads, place)
            search.run()
            # One finished trainer is garbage too, but its cycle isn't why its memory grew.
            if len(heads) == 1 and reach.holding_at(place).held == "data":
                reach.holding_at(place).blocks.clear()
        return True

    def modules(self, search: Search) -> bool:
        """Of a library's globals, only the collections that have grown are looked into."""
        self.modules_left = self.modules_left or list(sys.modules)
        while self.modules_left and time.thread_time() < search.deadline:
            name = self.modules_left.pop()
            if name.partition(".")[0] in INERT_PACKAGES:
                continue
            scope = objects.globals_of(sys.modules.get(name))
            if objects.is_users_scope(scope):
                search.add_globals(scope, is_code=False)
                search.add_globals(scope, is_code=True)
            else:
                for owner, variable, value in growable(name, scope):
                    length = value.cache_info().currsize if type(value) is LRU_CACHE else len(value)
                    if length > self.lengths.get(id(value), length):
                        place = Place(Place(None, owner), variable)
                        place.has_grown = True
                        search.reach.add([value], place)
                    self.lengths[id(value)] = length
            search.run()
        return not self.modules_left

    def lost_models(self, search: Search) -> bool:
        """Their holder is out of sight, as a list is while a comprehension builds it."""
        search.reach.add([it() for it, _ in search.reach.replaced.values()], Place(None, ""))
        search.run()
        return True


def running_frames(error: BaseException | None) -> list[FrameType]:
    """Innermost first. The calls that `error` is ending count as running."""
    frames: list[FrameType] = []
    trace = None if error is None else traceback_of(error)
    while trace:
        frames.insert(0, trace.tb_frame)
        trace = trace.tb_next
    frame: FrameType | None
    for frame in [sys._getframe(), *sys._current_frames().values()]:
        while frame is not None:
            # A list that held this function's own frame would be a cycle.
            if not is_own(frame):
                frames.append(frame)
            frame = frame.f_back
    return [it for it in dict.fromkeys(frames) if not is_own(it)]


def is_own(frame: FrameType) -> bool:
    package = frame.f_globals.get("__package__")
    return type(package) is str and package.partition(".")[0] == "highwater"


def add_errors(reach: Reach, error: BaseException | None) -> None:
    """The errors that Python keeps: one that is being handled, and a console's last one."""
    handled = sys.exception() if error is None else objects.context_of(error)
    # An interrupted job may well save or evaluate its model in the handler.
    if is_a(handled, Exception) and (trace := traceback_of(handled)):
        place, handler = Place(None, "sys.exception()"), trace.tb_frame
        if _native.is_users(handler.f_code.co_filename):
            place.source = _native.source_text(handler.f_code.co_filename, handler.f_lineno)
        reach.add([handled], place)
    if error is None or error is not getattr(sys, "last_value", None):
        last = [getattr(sys, name, None) for name in ("last_value", "last_traceback")]
        reach.add(last, Place(None, "sys.last_value"))


def growable(module: str, scope: dict[str, Any]) -> Iterator[tuple[str, str, Any]]:
    """The collections and caches of a module and of its classes, with their owners and names."""
    for name, value in of_kinds(scope, GROWABLE_OR_CLASS):
        if not is_a(value, type):
            yield module, name, value
        elif objects.attributes_of(value).get("__module__") == module:
            for attribute, inner in of_kinds(objects.attributes_of(value), GROWABLE):
                yield f"{module}.{name}", attribute, inner


def of_kinds(scope: Any, kinds: set[int]) -> list[tuple[str, Any]]:
    """This runs without a line of Python for each name, since there are so many."""
    return list(
        compress(scope.items(), map(kinds.__contains__, map(id, map(type, scope.values()))))
    )
