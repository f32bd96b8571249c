"""Names the buckets of `DistributedDataParallel`, and reports them as chunks."""

import weakref
from types import ModuleType
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .. import _native
from .identity_map import IdentityMap
from .method_hooks import MethodHooks, fields_of
from .tensors import mark, mark_named

NAME = "DDP buckets"


class ReturnOriginals(TorchDispatchMode):  # type: ignore[misc]
    """DDP gives Python only `zeros_like` of its buckets. Under this mode, that is the bucket itself."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Otherwise the mode would import torch._dynamo.
        return False

    def __torch_dispatch__(
        self, operation: Any, _types: Any, args: tuple[Any, ...] = (), options: Any = None
    ) -> Any:
        if operation is not torch.ops.aten.zeros_like.default:
            return operation(*args, **(options or {}))
        # A sparse gradient's bucket has no buffer of its own.
        is_dense = args[0] is not None and args[0].layout == torch.strided
        return args[0] if is_dense else torch.empty(0)


class Buckets:
    """A reducer's buckets, until it rebuilds them."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.reducer = weakref.ref(fields["reducer"])
        self.are_rebuilt = fields["_has_rebuilt_buckets"]
        self.storages: list[weakref.ref[torch.UntypedStorage]] = []
        self.chunks: list[_native.Chunk] = []
        # Whether a forward pass has asked for a reduction that hasn't run yet.
        self.are_awaited = False
        self.ready_times = fields["reducer"].get_backward_stats()
        # Autograd would refuse a sparse bucket, which has no tensor before its first gradient.
        with torch._C._AutoDispatchBelowAutograd(), ReturnOriginals():
            buckets = fields["reducer"]._get_zeros_like_grad_buckets()
        for bucket in buckets:
            buffer = bucket.buffer()
            if not buffer.numel():
                continue
            if fields["gradient_as_bucket_view"]:
                mark(buffer, "gradients")
            else:
                mark_named(buffer, NAME)
            sizes = [weight.numel() * buffer.itemsize for weight in bucket.parameters()]
            self.storages.append(weakref.ref(buffer.untyped_storage()))
            self.chunks.append(_native.Chunk(NAME, buffer.nbytes, sizes, "device"))

    def are_current(self, fields: dict[str, Any]) -> bool:
        # A rank that has run out of inputs rebuilds its buckets, and sets no flag.
        return (
            self.reducer() is fields["reducer"]
            and self.are_rebuilt == fields["_has_rebuilt_buckets"]
            and all(storage() is not None for storage in self.storages)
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
