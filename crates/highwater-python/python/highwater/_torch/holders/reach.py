"""Goes from variables through objects, breadth first, and sums up the memory under each path."""

import contextlib
import functools
import itertools
import time
import types
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch._C import TensorBase
from torch.nn import Module, Parameter
from torch.optim import Optimizer

from ... import _native
from ..nodes import has_node, node_of
from . import objects
from .objects import COLLECTIONS, PLAIN_COLLECTIONS, Layout, is_a
from .places import ITEM, Held, Holding, Place, Use

# A larger collection is sampled, and one inside a sample gets a share of this.
SAMPLE = 384
LEAST_SAMPLE = 12
# A collection of this many items is a pile, unless an earlier search has seen it at the same length.
PILE = 8
# What an object takes of which nothing more is known.
OBJECT_BYTES = 48

ATOMS = {id(kind) for kind in (type(None), bool, int, float, complex)}
CLOSED = (types.ModuleType, types.CodeType, weakref.ref, *weakref.ProxyTypes, torch.dtype)
SHALLOW = (TensorBase, Module, *COLLECTIONS)
SUSPENDED = {
    types.GeneratorType: "gi_frame",
    types.CoroutineType: "cr_frame",
    types.AsyncGeneratorType: "ag_frame",
}
LRU_CACHE = type(functools.lru_cache(print))
# A module keeps some of its attributes in these.
MODULE_TABLES = ("_parameters", "_buffers", "_modules")

# An object, its place, how many objects it stands for, and how many items a sample of it may have.
Entry = tuple[Any, Place, float, int]
# The old models and optimizers, by their `id`.
Replaced = dict[int, tuple[Callable[[], object], Use]]


class Reach:
    """One search's walk."""

    def __init__(self, replaced: Replaced, lengths: dict[int, int]) -> None:
        self.replaced = replaced
        # The collections' lengths by their `id`, at the search before and at this one.
        self.earlier_lengths = lengths
        self.lengths: dict[int, int] = {}
        self.queue: deque[Entry] = deque()
        # It holds the objects, so that no `id` is used twice.
        self.seen: dict[int, Any] = {}
        self.storages: dict[tuple[int | None, int], Holding] = {}
        self.holdings: dict[tuple[str, str], Holding] = {}
        self.by_place: dict[Place, Holding] = {}
        self.visitors: dict[int, Callable[..., None]] = {}
        self.layouts: dict[int, Layout] = {}

    def add(
        self, values: Iterable[Any], place: Place, scale: float = 1, room: int = SAMPLE
    ) -> None:
        for value in values:
            if id(value) not in self.seen:
                self.seen[id(value)] = value
                self.queue.append((value, place, scale, room))

    def add_fields(self, fields: list[tuple[Any, Any]], owner: Any, entry: Entry) -> None:
        _, place, scale, room = entry
        for name, value in fields:
            kind = type(value)
            if kind is str and len(value) < 256:
                continue
            if id(kind) in ATOMS or (id(kind) in PLAIN_COLLECTIONS and not value):
                continue
            if id(value) not in self.seen:
                self.seen[id(value)] = value
                self.queue.append((value, place.child(name, owner), scale, room))

    def run(self, deadline: float) -> None:
        visited = 0
        while self.queue and (visited % 64 or time.thread_time() < deadline):
            entry, visited = self.queue.popleft(), visited + 1
            kind = type(entry[0])
            visit = self.visitors.get(id(kind))
            if visit is None:
                visit = self.visitors[id(kind)] = visitor_of(kind)
            visit(self, entry)

    def holding_at(self, place: Place) -> Holding:
        holding = self.by_place.get(place)
        if holding is None:
            path = place.path()
            new = Holding(path, place, place.keeper)
            holding = self.by_place[place] = self.holdings.setdefault((path, place.keeper), new)
            if holding.items is None:
                named = next(place.names(), place) if place.items is None else place
                holding.items, holding.limit = named.items, named.limit
        return holding

    def note_held(self, place: Place, held: Held) -> Holding:
        holding = self.holding_at(place.end_as("variable"))
        if holding.held != "traceback":
            holding.held = held
        return holding

    def add_storage(self, tensor: Any, holding: Holding, scale: float, is_saved: bool) -> None:
        try:
            storage = TensorBase.untyped_storage(tensor)
            device = storage.device
            if device.type not in ("cpu", "cuda") or not (address := storage.data_ptr()):
                return
            size, own = storage.nbytes() * scale, TensorBase.nbytes.__get__(tensor) * scale
        except (RuntimeError, NotImplementedError):
            # It is sparse, or only wraps other tensors.
            return
        key = (device.index if device.type == "cuda" else None, address)
        if self.storages.setdefault(key, holding) is not holding:
            return
        if key not in holding.blocks and key[0] is None and is_foreign(tensor, storage):
            holding.object_bytes += size
        size, needed = holding.blocks.get(key, (size, None))
        holding.blocks[key] = (size, needed if is_saved else min((needed or 0) + own, size))

    def fields(self, value: Any) -> list[tuple[Any, Any]]:
        layout = self.layouts.get(id(type(value)))
        if layout is None:
            layout = self.layouts[id(type(value))] = Layout(type(value))
        return layout.fields(value)

    def visit_nothing(self, _entry: Entry) -> None:
        pass

    def visit_tensor(self, entry: Entry) -> None:
        tensor, place, scale, _ = entry
        holding = self.holding_at(place)
        is_weight = is_a(tensor, Parameter)
        if not is_weight or place.is_final:
            self.add_storage(tensor, holding, scale, is_saved=False)
        if has_node(tensor):
            if (node := node_of(tensor)) is not None:
                holding.nodes.append((node, scale))
        elif not is_weight or holding.replaced:
            # Another thread's backward pass may be writing the gradient of a weight in use.
            gradient = TensorBase.grad.__get__(tensor)
            self.add_fields([("grad", gradient)], tensor, entry)
        hooks = TensorBase._backward_hooks.__get__(tensor)
        self.add_fields([*self.fields(tensor), ("_backward_hooks", hooks)], tensor, entry)

    def visit_buffer(self, entry: Entry, size_of: Callable[[Any], int]) -> None:
        value, place, scale, _ = entry
        size = size_of(value)
        if place.is_final or size > 4096:
            self.holding_at(place).object_bytes += size * scale

    def visit_array(self, entry: Entry, size_of: Any, base_of: Any) -> None:
        """An array of NumPy or CuPy. A slice keeps its base."""
        if (base := base_of(entry[0])) is None or not is_a(base, (type(entry[0]), TensorBase)):
            self.visit_buffer(entry, size_of)
        else:
            self.add([base], *entry[1:])

    def visit_collection(self, entry: Entry, base: type) -> None:
        value, place, scale, room = entry
        if base is dict and dict.__contains__(value, "__builtins__"):
            # A module's globals are roots of their own.
            return
        items, length, limit = objects.sample(value, base, room)
        if not place.is_final and base is not tuple:
            before = self.earlier_lengths.get(id(value))
            has_grown = length >= PILE if before is None else length > before
            # One that has been seen to grow stays a pile.
            self.lengths[id(value)] = -1 if has_grown and before is not None else length
            place.items, place.limit = length, limit
            if has_grown or limit is not None:
                place.end_as("hooks" if place.name.endswith("_hooks") else "variable")
        if place.is_final and len(items) > LEAST_SAMPLE and not is_a(items[0], SHALLOW):
            # Fewer of them leave time to go deep.
            room = LEAST_SAMPLE
            items, _, _ = objects.sample(value, base, room)
        if base is dict and is_state_dict(items):
            self.holding_at(place).state_dicts += scale
        count = max(min(length, room), 1)
        if place.is_final:
            self.holding_at(place).object_bytes += (OBJECT_BYTES + 8 * length) * scale
        share = (scale * max(length, 1) / count, max(room // count, LEAST_SAMPLE))
        for item in items:
            if id(type(item)) not in ATOMS and (place.is_final or type(item) is not str):
                self.add([item], place.child(ITEM), *share)
        if type(value) is not base:
            self.add_fields(self.fields(value), value, entry)

    def visit_object(self, entry: Entry) -> None:
        value, place, scale, room = entry
        fields = self.fields(value)
        if place.is_final:
            self.holding_at(place).object_bytes += (OBJECT_BYTES + 8 * len(fields)) * scale
        elif type(place.owner) is type(value) and place.parent is not None:
            # A linked list's holder is its head.
            place = place.parent.end_as("variable")
        self.add_fields(fields, value, (value, own_place(value, place), scale, room))

    def visit_exporter(self, entry: Entry) -> None:
        """A native object that may have a buffer, as the canvas of a figure has."""
        if entry[1].is_final:
            with (
                contextlib.suppress(TypeError, ValueError, BufferError),
                memoryview(entry[0]) as view,
            ):
                self.holding_at(entry[1]).object_bytes += view.nbytes * entry[2]
        self.visit_native(entry)

    def visit_native(self, entry: Entry) -> None:
        """An iterator, a cell or a partial function has no names for what it refers to."""
        self.add_fields(self.fields(entry[0]), entry[0], entry)
        self.add(objects.referents(entry[0], entry[3]), *entry[1:])

    def visit_method(self, entry: Entry) -> None:
        self.add([entry[0].__self__, entry[0].__func__], *entry[1:])

    def note_replaced(self, value: Any, place: Place) -> bool:
        if id(value) in self.replaced:
            self.note_held(place, "old_models").replaced.append(self.replaced[id(value)][1])
        return id(value) in self.replaced

    def visit_module(self, entry: Entry) -> None:
        module, place, scale, _ = entry
        if not self.note_replaced(module, place):
            place = own_place(module, place)
        fields = []
        for name, value in self.fields(module):
            is_table = type(name) is str and name in MODULE_TABLES and is_a(value, dict)
            fields += list(dict.items(value)) if is_table else [(name, value)]
        self.add_fields(fields, module, (module, place, scale, SAMPLE))

    def visit_optimizer(self, entry: Entry) -> None:
        optimizer, place, scale, _ = entry
        is_old = self.note_replaced(optimizer, place)
        own = ("state", "param_groups")
        fields = [field for field in self.fields(optimizer) if is_old or field[0] not in own]
        self.add_fields(fields, optimizer, (optimizer, place, scale, SAMPLE**2))

    def visit_metric(self, entry: Entry) -> None:
        entry[1].end_as("metric")
        self.visit_object(entry)

    def visit_cache(self, entry: Entry) -> None:
        cache, place, scale, _ = entry
        info = cache.cache_info()
        if not place.is_final and info.currsize:
            place.items, place.limit = info.currsize, info.maxsize
            place.end_as("cache")
            function = vars(cache).get("__wrapped__")
            code = function.__code__ if type(function) is types.FunctionType else None
            if code and _native.is_users(code.co_filename):
                place.definition = _native.source_text(code.co_filename, code.co_firstlineno)
        self.visit_native((cache, place, scale * max(info.currsize * 3 / SAMPLE, 1), SAMPLE))

    def visit_endless(self, entry: Entry) -> None:
        entry[1].end_as("endless_iterator")
        self.visit_native(entry)

    def visit_error(self, entry: Entry) -> None:
        if objects.traceback_of(entry[0]) is not None:
            self.note_held(entry[1], "traceback")
        self.visit_native(entry)

    def visit_traceback(self, entry: Entry) -> None:
        self.note_held(entry[1], "traceback")
        self.visit_native(entry)

    def visit_frame(self, entry: Entry) -> None:
        frame = entry[0]
        self.add_fields(objects.locals_of(frame), frame.f_code, entry)
        # The frame of a call that has ended keeps its caller's.
        self.add(filter(None, [frame.f_back]), *entry[1:])

    def visit_suspended(self, entry: Entry) -> None:
        self.add(filter(None, [getattr(entry[0], SUSPENDED[type(entry[0])])]), *entry[1:])

    def visit_function(self, entry: Entry) -> None:
        """The user's variables in a closure, and default arguments, go by their own names."""
        function, place, scale, room = entry
        code, defaults = function.__code__, function.__defaults__ or ()
        is_users = _native.is_users(code.co_filename)
        variables = [
            *zip(code.co_freevars, function.__closure__ or (), strict=False),
            *zip(code.co_varnames[: code.co_argcount][::-1], defaults[::-1], strict=False),
        ]
        for name, value in variables:
            is_own = is_users and not place.is_final
            self.add([value], Place(None, name, code) if is_own else place.child(name), scale, room)
        self.add_fields(self.fields(function), function, entry)

    def visit_class(self, entry: Entry) -> None:
        kind = entry[0]
        if objects.is_users_class(kind):
            place = Place(None, objects.name_of(kind))
            self.add_fields(
                list(objects.attributes_of(kind).items()), kind, (kind, place, 1, SAMPLE)
            )
            self.add(objects.bases_of(kind), place)


def visitor_of(kind: type) -> Callable[[Reach, Entry], None]:
    bases = objects.bases_of(kind)
    module = objects.attributes_of(kind).get("__module__")
    is_own = type(module) is str and module.startswith("highwater.")
    if is_own or id(kind) in ATOMS or issubclass(kind, CLOSED):
        return Reach.visit_nothing
    if any(objects.name_of(base) == "Metric" for base in bases):
        return Reach.visit_metric
    visitors: list[tuple[Any, Callable[[Reach, Entry], None]]] = [
        (TensorBase, Reach.visit_tensor),
        (Module, Reach.visit_module),
        (Optimizer, Reach.visit_optimizer),
        (type, Reach.visit_class),
        (types.FunctionType, Reach.visit_function),
        (types.MethodType, Reach.visit_method),
        (types.FrameType, Reach.visit_frame),
        (types.TracebackType, Reach.visit_traceback),
        (BaseException, Reach.visit_error),
        (LRU_CACHE, Reach.visit_cache),
        (itertools.cycle, Reach.visit_endless),
        (tuple(SUSPENDED), Reach.visit_suspended),
        *((it, functools.partial(Reach.visit_collection, base=it)) for it in COLLECTIONS),
        *(
            (it, functools.partial(Reach.visit_buffer, size_of=it.__len__))
            for it in (str, bytes, bytearray)
        ),
    ]
    if known := next((visit for base, visit in visitors if issubclass(kind, base)), None):
        return known
    size_of, base_of = (objects.native_getter(kind, name) for name in ("nbytes", "base"))
    if size_of and base_of:
        return functools.partial(Reach.visit_array, size_of=size_of, base_of=base_of)
    if objects.name_of(kind) == "ImagingCore":
        return functools.partial(Reach.visit_buffer, size_of=bytes_of_image)
    layout = Layout(kind)
    if not layout.read_dict and not layout.slots:
        is_native = not is_a(objects.class_attribute(kind, "__buffer__"), types.FunctionType)
        return Reach.visit_exporter if is_native else Reach.visit_native
    return Reach.visit_object if all(map(objects.is_heap_class, bases[:-1])) else Reach.visit_native


def own_place(value: Any, place: Place) -> Place:
    """An object of the user's that only a library refers to goes by the name that its methods use."""
    is_hidden = not place.is_final and objects.is_users_class(type(value)) and place.is_private()
    return Place(None, "self") if is_hidden else place


def bytes_of_image(image: Any) -> int:
    """Pillow keeps a pixel of several bands in four bytes."""
    return int(image.size[0] * image.size[1] * (4 if image.bands > 1 else 1))


def is_foreign(tensor: Any, storage: Any) -> bool:
    """Whether a tensor on the host lies in NumPy's, in mapped or in pinned memory."""
    may_be_pinned = type(tensor) is torch.Tensor and torch.cuda.is_initialized()
    return bool(not storage.resizable() or (may_be_pinned and tensor.is_pinned()))


def is_state_dict(items: list[Any]) -> bool:
    """`items` has a dict's values, and then its keys."""
    keys = (key for key in items[len(items) // 2 :] if type(key) is str)
    return (
        bool(items) and is_a(items[0], TensorBase) and any(key.endswith("weight") for key in keys)
    )
