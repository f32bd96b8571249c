"""Finds the user's line that stores into a holder, by reading the bytecode that names it.

Bytecode is the program that runs, even if its file has changed, and it can be read after the loop
has ended. Where several lines fit equally well, `sys.monitoring` tells which of them runs.
"""

import dis
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType, FrameType, FunctionType
from typing import Any

from ... import _native
from ..shield import never_compiled
from . import objects
from .objects import Layout, is_a
from .places import Holding, Place

ADDING = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault", "put", "push"}
REMOVING = {"pop", "popleft", "popitem"}
# How well a line fits, from the worst to the best.
MENTIONS, INITIALIZES, PASSES, CALLS, ASSIGNS, ADDS = range(1, 7)
# No common tool uses this one of Python's ids for monitoring.
TOOL = 4

# An instruction's name and its argument.
Instruction = tuple[str, Any]


@dataclass(frozen=True)
class Line:
    code: CodeType
    number: int
    instructions: list[Instruction]

    def uses(self, name: str, is_attribute: bool | None) -> list[int]:
        """Where it names a variable, an attribute, or with `None` either."""
        return [
            index
            for index, (operation, argument) in enumerate(self.instructions)
            if "CONST" not in operation
            and "MAKE_CELL" not in operation
            and argument == name
            and is_attribute in (None, "ATTR" in operation or "METHOD" in operation)
        ]

    def has(self, operation: str, since: int = 0) -> bool:
        return any(operation in it for it, _ in self.instructions[since:])

    def names(self, since: int = 0) -> set[str]:
        loads = (it for it in self.instructions[since:] if "CONST" not in it[0])
        return {argument for _, argument in loads if type(argument) is str}

    def is_on_self(self, name: str) -> bool:
        """Whether it names the attribute only as one of `self`."""
        return all(self.instructions[index - 1][1] == "self" for index in self.uses(name, True))

    def fit(self, name: str, is_attribute: bool | None) -> int:
        uses = self.uses(name, is_attribute)
        load, store = (
            next((index for index in uses if self.instructions[index][0].startswith(kind)), None)
            for kind in ("LOAD", "STORE")
        )
        if load is not None:
            is_added_to = self.has("STORE_SUBSCR", load) or self.names(load + 1) & ADDING
            if store is not None or is_added_to:
                return ADDS
            if any(it.startswith("CALL") and count for it, count in self.instructions[load:]):
                return PASSES if self.names_before(load, is_attribute) else CALLS
        elif store is not None:
            return ASSIGNS if self.names_before(store, is_attribute) else INITIALIZES
        return MENTIONS if uses else 0

    def names_before(self, use: int, is_attribute: bool | None) -> bool:
        """Whether it loads another variable first, other than the one that has the attribute."""
        before = self.instructions[: use - bool(is_attribute)]
        return any(it.startswith("LOAD") and "CONST" not in it for it, _ in before)


def lines_of(code: CodeType) -> list[Line]:
    lines: defaultdict[int, list[Instruction]] = defaultdict(list)
    for it in dis.get_instructions(code):
        if it.positions and it.positions.lineno:
            argument = it.argval if is_a(it.argval, (str, int, tuple)) else None
            # Newer Pythons join two instructions, as in `STORE_FAST_LOAD_FAST`.
            if type(argument) is tuple and "FAST" in it.opname:
                first = it.opname.partition("_")[0]
                second = "LOAD" if "_LOAD_" in it.opname else "STORE"
                lines[it.positions.lineno] += zip((first, second), argument, strict=True)
            elif it.opname == "BINARY_OP":
                lines[it.positions.lineno].append((f"BINARY_OP {it.argrepr}", None))
            else:
                lines[it.positions.lineno].append((it.opname, argument))
    return [Line(code, number, instructions) for number, instructions in lines.items()]


def with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from with_nested(constant)


def code_near(holding: Holding, frames: list[FrameType]) -> list[tuple[CodeType, dict[str, Any]]]:
    """The user's code, with its globals, in the running modules and in those of the holder's owners."""
    owners = [place.owner for place in holding.place.names()]
    found = {id(it.f_code): (it.f_code, it.f_globals) for it in frames}
    found |= {id(it): (it, {}) for it in owners if type(it) is CodeType and id(it) not in found}
    classes = [
        base for it in owners for base in objects.bases_of(it if is_a(it, type) else type(it))
    ]
    modules = ["__main__", *(objects.attributes_of(it).get("__module__") for it in classes)]
    scopes = [objects.globals_of(sys.modules.get(it)) for it in modules if type(it) is str]
    scopes += [it.f_globals for it in frames] + [it for it in owners if type(it) is dict]
    values: list[Any] = list(classes)
    for scope in {id(it): it for it in scopes if objects.is_users_scope(it)}.values():
        values += list(scope.values())
    for kind in {id(it): it for it in values if is_a(it, type)}.values():
        values += list(objects.attributes_of(kind).values()) if objects.is_users_class(kind) else []
    for value in values:
        if type(value) is FunctionType and id(value.__code__) not in found:
            found[id(value.__code__)] = (value.__code__, value.__globals__)
            # A decorator hides the function that it wraps.
            values.append(vars(value).get("__wrapped__"))
        elif is_a(value, (staticmethod, classmethod, property)):
            values += objects.referents(value, 4)
    users = (it for it in found.values() if _native.is_users(it[0].co_filename))
    return [(inner, scope) for code, scope in users for inner in with_nested(code)]


def names_in(code: CodeType) -> tuple[str, ...]:
    return code.co_names + code.co_varnames + code.co_cellvars + code.co_freevars


class Stores:
    """It keeps only code and numbers from one search to the next."""

    def __init__(self) -> None:
        self.lines: dict[CodeType, list[Line]] = {}
        self.watched: set[CodeType] = set()
        self.has_run: set[tuple[str, int]] = set()

    def candidates(
        self, holding: Holding, frames: list[FrameType], deadline: float
    ) -> list[tuple[Line, Place, dict[str, Any]]]:
        """The lines that fit best, each with the name that it uses and with its globals."""
        everything = code_near(holding, frames)
        best = (0, 0, False)
        found: list[tuple[Line, Place, dict[str, Any]]] = []
        for depth, (place, name, is_attribute) in enumerate(names_of(holding)):
            for code, scope in everything:
                if name not in names_in(code) or not can_see(place, code, scope):
                    continue
                if code not in self.lines and time.thread_time() < deadline:
                    self.lines[code] = lines_of(code)
                is_own = is_method_of(place, code)
                for line in self.lines.get(code, ()):
                    fit = line.fit(name, is_attribute)
                    if fit == ASSIGNS and not is_assigned(holding, place, code):
                        fit = INITIALIZES
                    if not fit or (
                        is_attribute
                        and place.owner is not None
                        and not is_own
                        and line.is_on_self(name)
                    ):
                        continue
                    # A nearer name wins, as long as its line does more than set it up.
                    rank = (min(fit, PASSES) * 64 - depth, fit, is_own)
                    if rank > best:
                        best, found = rank, []
                    if rank == best and all(line is not it for it, _, _ in found):
                        found.append((line, place, scope))
        return found if best[1] > MENTIONS or holding.keeper == "cycle" else []

    def choose(self, lines: list[Line]) -> tuple[int, bool]:
        """The index of the line to name, and whether a later search may know better."""
        for index, line in enumerate(lines):
            if (line.code.co_filename, line.number) in self.has_run:
                return index, False
        unwatched = {line.code for line in lines} - self.watched if len(lines) > 1 else set()
        return 0, bool(unwatched) and self.watch(unwatched)

    def watch(self, codes: set[CodeType]) -> bool:
        """Notes each line of this code the next time that it runs. That costs one call a line."""
        monitoring = getattr(sys, "monitoring", None)
        if monitoring is None or monitoring.get_tool(TOOL) not in (None, "highwater"):
            return False
        has_run = self.has_run

        @never_compiled
        def note(code: CodeType, number: int) -> object:
            has_run.add((code.co_filename, number))
            return monitoring.DISABLE

        if not monitoring.get_tool(TOOL):
            monitoring.use_tool_id(TOOL, "highwater")
        monitoring.register_callback(TOOL, monitoring.events.LINE, note)
        for code in codes:
            monitoring.set_local_events(TOOL, code, monitoring.events.LINE)
        self.watched |= codes
        return True

    def limit(self, store: Line, place: Place, scope: dict[str, Any], items: int) -> int | None:
        """The length to which the storing function holds a list or a dict, if it does."""
        lines = self.lines[store.code]
        own = [(line, uses[0]) for line in lines if (uses := line.uses(place.name, None))]
        adds = any(line.names(use) & ADDING for line, use in own)
        overwrites = adds and any(line.has("STORE_SUBSCR", use) for line, use in own)
        removes = any(line.names(use) & REMOVING or line.has("DELETE_S", use) for line, use in own)
        telling = [line for line, _ in own if line.has("SLICE") and line.has("STORE")]
        if overwrites or removes:
            telling += [line for line, _ in own if "len" in line.names() and line.has("COMPARE_OP")]
            telling += [line for line in lines if overwrites and line.has("BINARY_OP %")]
        values = scope | dict(Layout(type(place.owner)).fields(place.owner))
        numbers: Iterator[Any] = (
            values.get(argument) if "CONST" not in operation and type(argument) is str else argument
            for line in telling
            for operation, argument in line.instructions
            if operation.startswith("LOAD")
        )
        sizes = (abs(it) for it in numbers if type(it) is int or type(it) is float)
        largest = int(max((it for it in sizes if it < 1e18), default=0))
        return largest if largest >= max(items - 1, 2) else None


def names_of(holding: Holding) -> Iterator[tuple[Place, str, bool | None]]:
    """The names that the storing line may use, the likeliest first, and whether they are attributes."""
    for place in holding.place.names():
        if place.name.endswith("_hooks"):
            kind = place.name.strip("_").removesuffix("s")
            for name in (f"register_{kind}", f"register_full_{kind}", "register_hook"):
                yield Place(None, name), name, True
        for name in ("figure", "subplots") if place.name == "figs" else ():
            yield Place(None, name), name, None
        is_variable = is_a(place.owner, (CodeType, dict))
        is_root = place.parent is None and not is_variable
        # Other modules reach a global as an attribute, and `self` says too little.
        if not is_root and place.name != "self":
            yield (
                place,
                place.name,
                False if type(place.owner) is CodeType else None if is_variable else True,
            )
        for alias in place.aliases:
            yield Place(None, alias), alias, None


def is_assigned(holding: Holding, place: Place, code: CodeType) -> bool:
    """Whether an assignment to `place` stores what is held, and doesn't only set a container up."""
    if place is not next(holding.place.names()):
        return False
    if holding.keeper in ("cycle", "endless_iterator") or holding.is_one_state_dict():
        return True
    return (
        holding.keeper == "variable"
        and not (place.is_final and place.items)
        and code.co_name != "__init__"
    )


def can_see(place: Place, code: CodeType, scope: dict[str, Any]) -> bool:
    """Whether the name in `code` can mean this variable."""
    if type(place.owner) is CodeType:
        is_near = code.co_filename == place.owner.co_filename
        shared = (*code.co_freevars, *code.co_cellvars)
        return code is place.owner or (is_near and place.name in shared)
    if type(place.owner) is dict:
        return place.name in code.co_names and scope.get(place.name) is place.owner.get(place.name)
    return True


def is_method_of(place: Place, code: CodeType) -> bool:
    kind = place.owner if is_a(place.owner, type) else type(place.owner)
    return any(objects.name_of(it) in code.co_qualname.split(".") for it in objects.bases_of(kind))
