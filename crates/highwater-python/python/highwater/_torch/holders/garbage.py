"""Finds objects that only a cycle of references keeps alive, as Python's collector would."""

import gc
import sys
import types
from collections import Counter
from collections.abc import Callable
from typing import Any

from torch._C import TensorBase

from ... import _native
from . import objects
from .objects import Layout, is_a
from .places import Place

# Only so many objects are looked at: of the newest, and of those that the seeds lead to.
MOST_OBJECTS = 4_000
# Listing a generation can't be stopped. The youngest is this long only if the collector is off.
LONGEST_GENERATION = 200_000
MOST_GROUPS = 8


def candidates(seeds: list[Any], alive: dict[int, Any]) -> list[Any]:
    """The first is an object that nothing else refers to. Listing the oldest generation would take
    too long, so old objects come in only through `seeds`.
    """
    found: dict[int, Any] = {}
    while (seeds := [it for it in seeds if is_candidate(it, found, alive)]) and len(
        found
    ) < MOST_OBJECTS:
        seeds = seeds[:MOST_OBJECTS]
        found.update(zip(map(id, seeds), seeds, strict=True))
        seeds = gc.get_referents(*seeds)
    for generation in (0, 1) if gc.get_count()[0] < LONGEST_GENERATION else ():
        newest = gc.get_objects(generation)[-MOST_OBJECTS:]
        found.update({id(it): it for it in newest if is_candidate(it, found, alive)})
    try:
        return [[], *found.values()]
    finally:
        # It is one of the newest objects itself, and must not be left as a cycle.
        found.clear()


def is_candidate(value: Any, found: dict[int, Any], alive: dict[int, Any]) -> bool:
    """Leaving an object out is safe: it only makes those that it refers to look alive."""
    if id(value) in found or id(value) in alive or not gc.is_tracked(value):
        return False
    if id(type(value)) in objects.PLAIN_COLLECTIONS:
        return len(value) < MOST_OBJECTS and not (type(value) is dict and "__builtins__" in value)
    return not is_a(value, (type, types.ModuleType))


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


def way_back(head: Any, first: Any, garbage: dict[int, Any]) -> list[Any] | None:
    """The objects from `first` on that lead back to `head`, if some do."""
    ways, seen = [[first]], {id(first)}
    for way in ways:
        if way[-1] is head:
            return way
        for it in gc.get_referents(way[-1]) if len(ways) < 256 else ():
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
    ways = ((name, way_back(head, it, garbage)) for name, it in links if id(it) in garbage)
    found = min((it for it in ways if it[1]), key=lambda it: len(it[1] or ()), default=None)
    if found is None or type(found[0]) is not str:
        return None
    place = Place(start, found[0], owner).end_as("cycle")
    # A library may have stored the link. The user's line is then the one that hands it a function.
    way = (it.__func__ if type(it) is types.MethodType else it for it in found[1] or ())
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
