"""Finds objects that only a cycle of references keeps alive, as Python's collector would."""

import gc
import sys
import types
from collections import Counter, deque
from collections.abc import Callable
from itertools import chain, compress, repeat
from operator import is_not, itemgetter
from typing import Any

from torch._C import TensorBase

from ... import _native
from . import objects
from .objects import Layout, is_a
from .places import Place

# Only so many of the newest objects are looked at.
MOST_OBJECTS = 4_000
# The work grows with the references of the objects, so the seeds get only so many, and so do the
# newest objects. Looking at an object costs as much as several references do.
MOST_REFERENCES = 40_000
REFERENCES_OF_AN_OBJECT = 6
# Listing a generation can't be stopped. The youngest is this long only if the collector is off.
LONGEST_GENERATION = 200_000
MOST_GROUPS = 8
MOST_WAYS = 1_024


def candidates(seeds: list[Any], alive: dict[int, Any]) -> list[Any]:
    """The first is an object that nothing else refers to. Listing the oldest generation would take
    too long, so old objects come in only through `seeds`.
    """
    found: dict[int, Any] = {}
    try:
        admit(seeds, found, alive, gc.is_tracked)
        if gc.get_count()[0] < LONGEST_GENERATION:
            admit(newest_objects(), found, alive, lambda it: type(it) is tuple)
        return [[], *found.values()]
    finally:
        # It may lead to itself, and must not be left as a cycle.
        found.clear()


def newest_objects() -> list[Any]:
    """Leaves out tuples: a thread that is still building one fails if another refers to it.

    All the steps run within one call of native code, so no other thread runs in between.
    """
    listed: list[Any] = []
    ends = map(itemgetter(slice(-MOST_OBJECTS, None)), map(gc.get_objects, (1, 0)))
    others = compress(listed, map(is_not, map(type, listed), repeat(tuple)))
    newest = list(chain(map(listed.extend, ends), others, map(list.clear, [listed])))
    try:
        return [it for it in newest[: -MOST_OBJECTS - 1 : -1] if it is not newest]
    finally:
        # It is one of the newest objects itself.
        newest.clear()


def admit(
    values: list[Any], found: dict[int, Any], alive: dict[int, Any], follows: Callable[[Any], bool]
) -> None:
    """Adds `values` to `found`, and the objects that they lead to and that `follows` accepts.

    Leaving an object out is safe: it only makes those that it refers to look alive.
    """
    waiting, room = deque(filter(gc.is_tracked, values)), MOST_REFERENCES
    while waiting and room > 0:
        value = waiting.popleft()
        room -= 1
        if id(value) in found or id(value) in alive or is_a(value, (type, types.ModuleType)):
            continue
        if is_a(value, objects.COLLECTIONS):
            base: Any = next(it for it in objects.COLLECTIONS if is_a(value, it))
            # A long collection leaves room for the short ones.
            if base.__len__(value) > room // 8 or (type(value) is dict and "__builtins__" in value):
                continue
        referents = gc.get_referents(value)
        room -= len(referents) + REFERENCES_OF_AN_OBJECT
        if room > 0:
            found[id(value)] = value
            waiting.extend(filter(follows, filter(gc.is_tracked, referents)))


def unreachable(among: list[Any]) -> dict[int, Any]:
    """Those of the `candidates` that nothing else leads to, by their `id`."""
    inner = Counter(map(id, gc.get_referents(*among)))
    counts = list(map(sys.getrefcount, among))
    rest, alive = {}, []
    for it, count in zip(among, counts, strict=True):
        if count - counts[0] > inner[id(it)]:
            alive.append(it)
        else:
            rest[id(it)] = it
    while alive:
        alive = [rest.pop(key) for key in rest.keys() & map(id, gc.get_referents(*alive))]
    return rest


def way_back(head: Any, links: list[tuple[Any, Any]], garbage: dict[int, Any]) -> list[Any] | None:
    """The shortest way that leads back to `head`: the name of one of its links, then the objects."""
    ways, seen = [[name, it] for name, it in links if id(it) in garbage], set()
    for way in ways:
        if way[-1] is head:
            return way
        for it in gc.get_referents(way[-1]) if len(ways) < MOST_WAYS else ():
            if id(it) in garbage and id(it) not in seen:
                seen.add(id(it))
                ways.append([*way, it])
    return None


def links_of(head: Any) -> tuple[Place | None, Any, list[tuple[Any, Any]]]:
    """The start of the paths of an object's links, their owner, and the links with their names."""
    if type(head) is types.FrameType:
        return None, head.f_code, objects.locals_of(head)
    if type(head) is types.FunctionType:
        cells = zip(head.__code__.co_freevars, head.__closure__ or (), strict=True)
        return None, head.__code__, list(cells)
    return Place(None, objects.name_of(type(head))), head, Layout(type(head)).fields(head)


def name_cycle(head: Any, garbage: dict[int, Any]) -> Place | None:
    start, owner, links = links_of(head)
    found = way_back(head, links, garbage)
    if found is None or type(found[0]) is not str:
        return None
    place = Place(start, found[0], owner).end_as("cycle")
    # A library may have stored the link. The user's line is then the one that hands it a function.
    way = (it.__func__ if type(it) is types.MethodType else it for it in found[1:])
    place.aliases = [it.__code__.co_name for it in way if type(it) is types.FunctionType]
    return place


def kind_of(head: Any) -> tuple[int, Any] | None:
    """How readily a cycle is named after this object, and what all of its like share."""
    if is_a(head, (types.FrameType, types.FunctionType)):
        code = head.f_code if type(head) is types.FrameType else head.__code__
        return (1 if _native.is_users(code.co_filename) else 3), code
    if is_a(head, type) or not objects.is_heap_class(type(head)):
        return None
    return (0 if objects.is_users_class(type(head)) else 2), type(head)


def cycles(
    seeds: list[Callable[[], object]], alive: dict[int, Any]
) -> list[tuple[list[Any], Place]]:
    """The garbage, in groups of like objects with the link by which they refer to themselves."""
    garbage = unreachable(candidates([seed() for seed in seeds], alive))
    groups: dict[tuple[int, int], list[Any]] = {}
    for head in garbage.values():
        if kind := kind_of(head):
            groups.setdefault((kind[0], id(kind[1])), []).append(head)
    ordered = [heads for _, heads in sorted(groups.items(), key=lambda group: group[0][0])]
    named = [
        (heads, place)
        for heads in ordered[:MOST_GROUPS]
        if (place := name_cycle(heads[0], garbage))
    ]
    # Garbage may well refer to objects that are alive, so of the rest only the tensors count.
    tensors = [it for it in garbage.values() if is_a(it, TensorBase)]
    return [*named, (tensors, Place(None, "").end_as("cycle"))]
