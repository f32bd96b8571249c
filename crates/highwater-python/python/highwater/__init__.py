"""Exact, always-on memory accounting for training with PyTorch.

`python -m highwater train.py` measures a script with no change to it. The functions here are for
loops that need to say more. Each starts the measuring if it hasn't begun. Importing this package
starts nothing, and doesn't import torch.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from . import _native

if TYPE_CHECKING:
    import torch

    from ._torch.session import Session

__all__ = [
    "backward",
    "evaluate",
    "name",
    "optimize",
    "scope",
    "status",
    "step",
    "tag",
    "track",
    "watch",
]


def _session() -> Session:
    from ._torch.session import start

    return start()


def _is_compiling() -> bool:
    """In a compiled region the calls here do nothing, since they would break its graph."""
    import torch

    return bool(torch.compiler.is_compiling())


def watch(model: torch.nn.Module, *optimizers: torch.optim.Optimizer) -> None:
    """Measures the training of `model`, whose layers are named as in `named_modules`."""
    _session().watch(model, optimizers)


def track(weights: object) -> None:
    """Counts a module's tensors, or a tensor, or lists and dicts of them, as parameters."""
    _session().track(weights)


def name(label: str, tensors: object) -> None:
    """Shows tensors under a name of their own, such as "KV cache", until they are freed."""
    _session().name(label, tensors)


def step() -> AbstractContextManager[None]:
    """Marks the steps, which from then on no longer end with an optimizer's update.

    Put `with highwater.step():` around each iteration, or call `highwater.step()` between them.
    """
    loop = _session().loop
    loop.end_step_by_hand()
    return loop.whole_step()


@contextmanager
def scope(name: str) -> Iterator[None]:
    """Measures a block, or as a decorator a function, in the forward and the backward pass."""
    with nullcontext() if _is_compiling() else _session().loop.scope(name):
        yield


@contextmanager
def evaluate() -> Iterator[None]:
    """Counts a block as evaluation. A module's call under `torch.no_grad()` counts so anyway."""
    with _session().loop.phase("eval"):
        yield


@contextmanager
def optimize() -> Iterator[None]:
    """Counts a block as the optimizer's phase, for an update that uses no `torch.optim`."""
    with _session().loop.phase("optimizer"):
        yield


def backward(loss: torch.Tensor) -> None:
    """Runs `loss.backward()`, which is measured just as well when it is called directly."""
    _session()
    loss.backward()


def tag(key: str, value: object) -> AbstractContextManager[None]:
    """Tags the open step, or else the next one. The worst and the failing step keep their tags.

    With `with`, it tags all steps that begin in the block too.
    """
    if _is_compiling():
        return nullcontext()
    loop = _session().loop
    _native.tag(key, str(value))
    return loop.tagged(key, str(value))


def status() -> dict[str, Any]:
    """Everything that the exporter would show, from a reading taken now."""
    _session()
    figures: dict[str, Any] = json.loads(_native.status() or "{}")
    return figures
