"""Finds the tensors in a value, and tells the core about them."""

import weakref
from collections.abc import Iterator, Mapping
from typing import Literal

import torch

from .. import _native
from .shield import shielded

LEAST_DESCRIBED_BYTES = 1 << 20

_foreign_blocks: dict[int, _native.ForeignBlock] = {}


def tensors_in(value: object) -> Iterator[torch.Tensor]:
    """The tensors in a module, or in lists and dicts. Of a DTensor, it is this rank's part."""
    if isinstance(value, torch.Tensor):
        if hasattr(value, "__tensor_flatten__"):
            yield from tensors_in([getattr(value, part) for part in value.__tensor_flatten__()[0]])
        elif not torch.nn.parameter.is_lazy(value):
            yield value
    elif isinstance(value, torch.nn.Module):
        yield from tensors_in([*value.parameters(), *value.buffers()])
    elif isinstance(value, Mapping):
        yield from tensors_in(list(value.values()))
    elif isinstance(value, list | tuple | set):
        for item in value:
            yield from tensors_in(item)


def mark(value: object, kind: Literal["parameters", "gradients", "optimizer", "other"]) -> None:
    for tensor in tensors_in(value):
        if not _native.mark(tensor, kind) and tensor.is_cpu and tensor.layout == torch.strided:
            mark_foreign(tensor.untyped_storage(), kind)


def mark_foreign(storage: torch.UntypedStorage, kind: str) -> None:
    """`from_pretrained` leaves the weights in a mapped file, where no allocator reports them."""
    # A fake tensor claims to be on the CPU, but its storage doesn't.
    address = storage.data_ptr() if storage.device.type == "cpu" and storage.nbytes() else 0
    if address and address not in _foreign_blocks:
        _foreign_blocks[address] = _native.ForeignBlock(address, storage.nbytes(), kind)
        weakref.finalize(storage, _foreign_blocks.pop, address).atexit = False


def mark_weight(weight: torch.Tensor) -> None:
    """Counts a weight, its gradient, and each gradient that it gets later."""
    mark(weight, "parameters")
    _native.expect_gradient(weight)
    if weight.is_leaf:
        mark(weight.grad, "gradients")


@shielded
def describe(output: object) -> None:
    """Tells the core the dtypes and shapes of a module's large outputs."""
    for tensor in tensors_in(output):
        is_dense = tensor.layout == torch.strided and not tensor.is_nested
        if is_dense and tensor.nbytes >= LEAST_DESCRIBED_BYTES:
            dtype = str(tensor.dtype).removeprefix("torch.")
            _native.describe_tensor(tensor.nbytes, f"{dtype} {list(tensor.shape)}")
