"""Names the buckets of `DistributedDataParallel`, and reports them as chunks."""

import itertools
import weakref
from types import ModuleType
from typing import Any

import torch

from .. import _native
from .identity_map import IdentityMap
from .method_hooks import MethodHooks, fields_of

NAME = "DDP buckets"

# Owners for `take_replaced`. No object has an odd `id`.
_keys = itertools.count(1, 2)


class Buckets:
    """A reducer's buckets, until it rebuilds them.

    Neither a bucket nor its storage may get a Python object. The backend's thread would then need the
    GIL to free it, and would abort the process if Python is shutting down.
    """

    def __init__(self, fields: dict[str, Any]) -> None:
        self.reducer = weakref.ref(fields["reducer"])
        self.are_rebuilt = fields["_has_rebuilt_buckets"]
        self.key = next(_keys)
        self.are_freed = False
        self.chunks: list[_native.Chunk] = []
        # Whether a forward pass has asked for a reduction that hasn't run yet.
        self.are_awaited = False
        self.ready_times = fields["reducer"].get_backward_stats()
        # DDP gives Python only `zeros_like` of its buckets.
        buckets = _native.call_with_views_for_zeros(fields["reducer"]._get_zeros_like_grad_buckets)
        for bucket in buckets or ():
            buffer = bucket.buffer()
            # A sparse gradient's bucket has no buffer of its own.
            if buffer is None or not buffer.numel():
                continue
            if fields["gradient_as_bucket_view"]:
                _native.mark(buffer, "gradients", self.key)
            else:
                _native.mark_named(buffer, NAME, self.key)
            sizes = [weight.numel() * buffer.itemsize for weight in bucket.parameters()]
            self.chunks.append(_native.Chunk(NAME, buffer.nbytes, sizes, "device"))

    def are_current(self, fields: dict[str, Any]) -> bool:
        # A rank that has run out of inputs rebuilds its buckets, and sets no flag.
        return (
            self.reducer() is fields["reducer"]
            and self.are_rebuilt == fields["_has_rebuilt_buckets"]
            and not self.are_freed
        )

    def begin_backward(self) -> None:
        for chunk in self.chunks:
            chunk.transition("compute")

    def end_backward(self) -> None:
        """The pass may have been another model's. Only a reduction changes the gradients' times."""
        reducer, before = self.reducer(), self.ready_times
        if reducer is not None:
            self.ready_times = reducer.get_backward_stats()
        self.are_awaited = self.ready_times == before
        for chunk in self.chunks:
            if self.are_awaited:
                chunk.transition("hold")
            else:
                chunk.reduce()


# By the `id` of the `DistributedDataParallel`.
_buckets: IdentityMap[Buckets] = IdentityMap()
_hooks = MethodHooks(_buckets.clear)


def buckets_of(wrapper: object) -> Buckets | None:
    fields = fields_of(wrapper)
    # There is no reducer if all of the reduction is delayed.
    if "reducer" not in fields:
        return None
    known = _buckets.get(id(wrapper))
    if known is not None and known.are_current(fields):
        return known
    _buckets.remove(id(wrapper))
    return _buckets.put(wrapper, Buckets(fields))


def after_setup(wrapper: object, *_arguments: object) -> None:
    buckets_of(wrapper)


def before_forward(wrapper: object, *_arguments: object) -> None:
    if (buckets := buckets_of(wrapper)) and torch.is_grad_enabled():
        buckets.are_awaited |= fields_of(wrapper)["require_backward_grad_sync"]


def note_freed(key: int) -> None:
    for buckets in _buckets.values():
        buckets.are_freed |= buckets.key == key


def has_buckets() -> bool:
    return len(_buckets) > 0


def begin_backward() -> None:
    for buckets in _buckets.values():
        if buckets.are_awaited:
            _hooks.run(buckets.begin_backward)


def end_backward() -> None:
    """DDP reduces in C++, where nothing tells when. So all reductions are reported at the end."""
    for buckets in _buckets.values():
        if buckets.are_awaited:
            _hooks.run(buckets.end_backward)


def install(module: ModuleType) -> None:
    _hooks.after(module.DistributedDataParallel, "__init__", after_setup)
    _hooks.after(module.DistributedDataParallel, "_pre_forward", before_forward)
