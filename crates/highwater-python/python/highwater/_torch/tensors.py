"""Finds the tensors in a value, and tells the core about them.

All of it runs with `__torch_function__` off, so that neither a subclass nor a mode sees it.
"""

from collections.abc import Iterator, Mapping
from typing import Literal

import torch
from torch._C import DisableTorchFunction

from .. import _native
from .identity_map import IdentityMap
from .shield import shielded

Kind = Literal["parameters", "gradients", "optimizer", "other"]

# By their addresses.
_foreign_blocks: IdentityMap[_native.ForeignBlock] = IdentityMap()
_labels: IdentityMap[str] = IdentityMap()


@shielded
def learn_layout() -> None:
    with DisableTorchFunction(), torch._C._DisableTorchDispatch():
        tensor = torch.empty(0, device="cpu")
        _native.learn_tensor_layout(tensor, tensor._cdata)


def tensors_in(value: object) -> Iterator[torch.Tensor]:
    """The tensors in a module, or in lists and dicts. Of a DTensor, it is this rank's part."""
    if isinstance(value, torch.Tensor):
        if hasattr(type(value), "__tensor_flatten__"):
            yield from tensors_in([getattr(value, part) for part in value.__tensor_flatten__()[0]])
        else:
            yield value
    elif isinstance(value, torch.nn.Module):
        yield from tensors_in([*value.parameters(), *value.buffers()])
    elif isinstance(value, Mapping):
        yield from tensors_in(list(value.values()))
    elif isinstance(value, list | tuple | set):
        for item in value:
            yield from tensors_in(item)


def mark(value: object, kind: Kind, owner: int | None = None) -> None:
    """Counts the tensors as model data. `take_replaced` gives `owner` once one of them is freed."""
    with DisableTorchFunction():
        for tensor in tensors_in(value):
            if _native.mark(tensor, kind, owner) and tensor.layout == torch.strided:
                mark_foreign(tensor.untyped_storage(), kind)


def mark_named(value: object, name: str, owner: int | None = None) -> None:
    """Like `mark`, for memory that reports show under a name."""
    with DisableTorchFunction():
        for tensor in tensors_in(value):
            _native.mark_named(tensor, name, owner)


def mark_foreign(storage: torch.UntypedStorage, kind: Kind) -> None:
    """`from_pretrained` leaves the weights in a mapped file, where no allocator reports them."""
    address = storage.data_ptr()
    if _foreign_blocks.get(address) is None:
        _foreign_blocks.put(storage, _native.ForeignBlock(address, storage.nbytes(), kind), address)


def forget_foreign_blocks() -> None:
    _foreign_blocks.clear()


def mark_weights(values: list[torch.Tensor], weights: _native.Weights, owner: int | None) -> None:
    """Counts weights, and each gradient that they get while `weights` lives.

    It reads no gradient: another thread's backward pass may be writing it.
    """
    mark(values, "parameters", owner)
    with DisableTorchFunction():
        for weight in values:
            weights.add(weight)


def name(label: str, value: object) -> None:
    """Marks memory with a name of the user's, which it gets back after a time as a weight's data."""
    mark_named(value, label)
    with DisableTorchFunction():
        for tensor in tensors_in(value):
            if address := address_of(tensor):
                _labels.put(tensor.untyped_storage(), label, address)


def address_of(tensor: torch.Tensor) -> int:
    """0 for a tensor that has no memory of its own."""
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_meta
    return int(tensor.data_ptr()) if is_plain and torch._C._has_storage(tensor) else 0


def replace_data(weight: torch.Tensor, data: torch.Tensor) -> None:
    """The old data may live on, as a moving average does that was swapped in for a while."""
    address = address_of(weight)
    if address and address != address_of(data):
        if (label := _labels.get(address)) is not None:
            _native.mark_named(weight, label)
        # A larger block holds other weights too.
        elif weight.untyped_storage().nbytes() == weight.nbytes:
            _native.unmark(weight)
    mark(data, "parameters")


@shielded
def assigning_data(tensor: torch.Tensor, data: torch.Tensor) -> None:
    with DisableTorchFunction():
        if not _native.is_active():
            return
        if _native.is_weight(tensor):
            replace_data(tensor, data)
        elif not tensor.requires_grad:
            # It may be some weight's gradient.
            _native.note_unseen_gradient()


@shielded
def assigning_gradient(tensor: torch.Tensor, gradient: torch.Tensor) -> None:
    with DisableTorchFunction():
        if _native.is_active() and _native.note_gradient_of(tensor):
            mark(gradient, "gradients")
