"""The package's functions. None of them raises an error of Highwater's own."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from . import _native, _start

if TYPE_CHECKING:
    import torch

    from ._report import Report
    from ._torch.session import Session


def _session() -> Session | None:
    """`None` if nothing is measured, and in a compiled region, whose graph a call would break."""
    if "torch" in sys.modules:
        import torch

        if hasattr(torch.compiler, "is_compiling") and torch.compiler.is_compiling():
            return None
    return _start.session()


def watch(model: torch.nn.Module, *optimizers: torch.optim.Optimizer) -> None:
    """Measures the training of `model`, whose layers are named as in `named_modules`."""
    if session := _session():
        session.watch(model, optimizers)


def track(weights: object) -> None:
    """Counts a module's tensors, or a tensor, or lists and dicts of them, as parameters."""
    if session := _session():
        session.track(weights)


def name(label: str, tensors: object) -> None:
    """Shows tensors under a name of their own, such as "KV cache", until they are freed."""
    if session := _session():
        session.name(label, tensors)


def step() -> AbstractContextManager[None]:
    """Marks the steps, which from then on no longer end with an optimizer's update.

    Put `with highwater.step():` around each iteration, or call `highwater.step()` between them.
    """
    session = _session()
    return session.step() if session else nullcontext()


@contextmanager
def scope(name: str) -> Iterator[None]:
    """Measures a block, or as a decorator a function, in the forward and the backward pass."""
    session = _session()
    with session.scope(name) if session else nullcontext():
        yield


@contextmanager
def evaluate() -> Iterator[None]:
    """Counts a block as evaluation. A module's call under `torch.no_grad()` counts so anyway."""
    session = _session()
    with session.phase("eval") if session else nullcontext():
        yield


@contextmanager
def optimize() -> Iterator[None]:
    """Counts a block as the optimizer's phase, for an update that uses no `torch.optim`."""
    session = _session()
    with session.phase("optimizer") if session else nullcontext():
        yield


def backward(loss: torch.Tensor) -> None:
    """Runs `loss.backward()`, which is measured just as well when it is called directly."""
    _session()
    loss.backward()


def tag(key: str, value: object) -> AbstractContextManager[None]:
    """Tags the open step, or else the next one. The worst and the failing step keep their tags.

    With `with`, it tags all steps that begin in the block too.
    """
    session = _session()
    return (session.tag(key, value) if session else None) or nullcontext()


def status() -> dict[str, Any]:
    """Everything that the exporter would show, from a reading taken now."""
    if session := _session():
        session.model_data.mark_replaced()
    figures: dict[str, Any] = json.loads(_native.status() or "{}")
    return figures


def metrics() -> dict[str, float]:
    """A few numbers for `wandb.log` or TensorBoard. It is cheap enough to call in each step."""
    figures = _native.metrics() if _session() else {}
    return {f"highwater/{name}": float(value) for name, value in figures.items()}


def report() -> Report:
    """The report of this process so far. A notebook shows it as a page, and `print` as text."""
    from . import _report

    if session := _session():
        session.catch_up()
    return _report.of_this_process()
