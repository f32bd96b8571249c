"""Starts the measuring of this process, and connects the parts."""

import atexit
import os
import sys
import threading
from collections.abc import Iterable

import torch

from .. import _ending, _native
from . import engine, libraries, tensors
from .loop import Loop
from .model_data import ModelData
from .modules import Modules
from .optimizers import Optimizers
from .shield import shielded


class Session:
    def __init__(self, has_shim: bool) -> None:
        self.model_data = ModelData(has_shim)
        self.loop = Loop(self.model_data.before_step)
        self.modules = Modules(self.loop, self.model_data)
        self.optimizers = Optimizers(self.loop, self.model_data)

    @shielded
    def install(self) -> None:
        atexit.register(_ending.end, self.loop.end_step)
        self.modules.install()
        self.optimizers.install()
        engine.install(self.loop)
        if self.model_data.has_shim:
            libraries.load_frame_reader()
            # CUDA's allocator takes a listener only once it has started, which is the script's to do.
            torch.cuda._lazy_call(_native.listen_to_gpus)

    @shielded
    def watch(self, model: torch.nn.Module, optimizers: Iterable[torch.optim.Optimizer]) -> None:
        if not _native.is_active():
            return
        self.modules.add(model)
        for optimizer in optimizers:
            self.optimizers.add(optimizer)

    @shielded
    def track(self, weights: object) -> None:
        if _native.is_active():
            for weight in tensors.tensors_in(weights):
                tensors.mark_weight(weight)

    @shielded
    def name(self, label: str, value: object) -> None:
        for tensor in tensors.tensors_in(value):
            _native.mark_named(tensor, label)


_session: Session | None = None
_starting = threading.Lock()


def start(program: str | None = None) -> Session:
    """Returns the process's session. With HIGHWATER_DISABLED, it leaves PyTorch untouched."""
    global _session
    if _session is not None:
        return _session
    with _starting:
        if _session is None:
            is_enabled = _native.start(program or os.path.basename(sys.argv[0]) or "python")
            _session = Session(has_shim=is_enabled and libraries.load_shim())
            if is_enabled:
                _session.install()
        return _session
