"""Finds the tensors among a model's inputs, which give the batch. It runs none of the user's code."""

from collections import UserDict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch._C import DisableTorchFunction

from .. import _native

DEEPEST = 4
MOST_ITEMS = 32


def items_of(value: object) -> Iterable[object]:
    kind = type(value)
    for base in (tuple, list):
        if issubclass(kind, base):
            return base.__iter__(value)  # type: ignore[arg-type]
    if issubclass(kind, dict):
        return list(islice(dict.values(value), MOST_ITEMS))  # type: ignore[arg-type]
    if issubclass(kind, UserDict) or "__dataclass_fields__" in vars(kind):
        return [object.__getattribute__(value, "__dict__")] if kind.__dictoffset__ else ()
    return ()


def is_list_of_images(value: object) -> bool:
    """Detection models take one tensor for each sample, so no dimension is the batch."""
    first: Any = value[0] if type(value) in (list, tuple) and value else None  # type: ignore[index]
    # The tracer would record the question.
    if type(first) is not Tensor or torch.jit.is_tracing():
        return False
    return bool(first.dim() == 3 and not first.is_nested and first.size(0) == 3)


def tensors_among(values: Iterable[object], depth: int = 0) -> Iterator[Tensor]:
    for value in islice(values, MOST_ITEMS):
        if issubclass(type(value), Tensor):
            yield value
        elif depth < DEEPEST and not is_list_of_images(value):
            yield from tensors_among(items_of(value), depth + 1)


def note_inputs(args: tuple[object, ...], options: dict[str, object]) -> bool:
    """Takes in the call of the model `args[0]`. Returns whether its blocks are described."""
    inputs = (*args[1:], *options.values())
    first = inputs[0] if inputs else None
    with DisableTorchFunction():
        if type(first) is not Tensor:
            first = next(tensors_among(inputs), None)
        is_described = _native.begin_pass(id(args[0]), first)
        if is_described:
            for tensor in tensors_among(inputs):
                _native.note_input(tensor)
    return is_described
