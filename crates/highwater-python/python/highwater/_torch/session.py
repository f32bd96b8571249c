"""Connects the parts, and installs them in PyTorch."""

import gc
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Literal

import torch

from .. import _ending, _native
from . import cuda_graphs, engine, integrations, libraries, nccl, places, tensors
from .holders.search import Holders
from .loop import Loops
from .model_data import ModelData
from .modules import Modules
from .optimizers import Optimizers
from .shield import shielded

# The native hooks and `frames.c` rest on layouts that any release of CPython may change.
TESTED_PYTHONS = {("cpython", 3, minor) for minor in (11, 12, 13, 14)}


@shielded
def text(value: object) -> str:
    return str(value)


class Session:
    def __init__(self) -> None:
        is_tested = (sys.implementation.name, *sys.version_info[:2]) in TESTED_PYTHONS
        places.install()
        tensors.learn_layout()
        has_shim = libraries.load_shim()
        self.model_data = ModelData(has_shim, sees_assignments=bool(is_tested and hook_setters()))
        self.loops = Loops(Holders(self.model_data), has_routines=has_shim)
        self.optimizers = Optimizers(self.loops, self.model_data)
        self.tracked = _native.Weights()
        Modules(self.loops, self.model_data).install(is_native=is_tested)
        self.optimizers.install()
        engine.install(self.loops)
        cuda_graphs.install()
        nccl.install()
        gc.callbacks.append(_native.note_collection)
        integrations.install_imported()
        if has_shim and is_tested:
            libraries.load_frame_reader()
        elif has_shim:
            _native.warn(
                "python_sources",
                "findings will name layers but no lines, because Highwater hasn't been tested on "
                "this version of Python: use CPython 3.11 to 3.14",
            )

    @shielded
    def watch(self, model: torch.nn.Module, optimizers: Iterable[torch.optim.Optimizer]) -> None:
        self.model_data.models.add(model)
        for optimizer in optimizers:
            self.optimizers.add(optimizer)

    @shielded
    def track(self, weights: object) -> None:
        tensors.mark_weights(list(tensors.tensors_in(weights)), self.tracked, None)

    @shielded
    def name(self, label: object, value: object) -> None:
        tensors.name(str(label), value)

    @shielded
    def tag(self, key: object, value: object) -> AbstractContextManager[None]:
        key, value = str(key), str(value)
        _native.tag(key, value)
        return self.loops.tagged(key, value)

    def step(self) -> AbstractContextManager[None]:
        self.model_data.mark_replaced()
        loop = self.loops.current()
        loop.mark_step()
        return loop.whole_step()

    def scope(self, name: object) -> AbstractContextManager[None]:
        name = text(name)
        return nullcontext() if name is None else self.loops.current().scope(name)

    def phase(self, name: Literal["eval", "optimizer"]) -> AbstractContextManager[None]:
        return self.loops.current().phase(name)

    def catch_up(self) -> None:
        """Looks for what has changed since the last step, as a console's cells may have done."""
        self.model_data.mark_replaced()
        # The search needs the count of steps that a routine may still hold.
        self.loops.current()
        self.loops.holders.check(None, is_last=True)

    def end(self, error: str | None) -> None:
        self.model_data.mark_replaced()
        loop = self.loops.current()
        self.loops.rank.ask_distributed()
        self.loops.holders.end(_ending.uncaught_error() or sys.exception())
        loop.end(error)

    def forget_parent(self) -> None:
        """Starts afresh in a forked child, before it has a tracker."""
        self.loops.forget()
        self.model_data.forget()
        tensors.forget_foreign_blocks()


@shielded
def hook_setters() -> bool:
    attributes = vars(torch._C.TensorBase)
    _native.hook_setter(attributes["grad"], tensors.assigning_gradient)
    _native.hook_setter(attributes["data"], tensors.assigning_data)
    return True
