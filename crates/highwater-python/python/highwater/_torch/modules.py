"""Makes each call of a module a scope.

This wraps `Module._call_impl`, and puts no hook on any module. Hooks would be copied and pickled
with the model, would turn off PyTorch's fast paths, and cost several times as much.
"""

import functools
import sys
import weakref
from threading import get_ident
from typing import Any

import torch
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.nn import Module

from .. import _native
from .loop import Loop
from .model_data import ModelData
from .parents import Parents
from .shield import leave_failed, never_compiled, shielded
from .tensors import describe

OUTSIDE = _native.Layer("")
# A compiled module's own layers run only after a graph break, and are no scopes.
COMPILED = _native.Layer("")
DESCRIBED_STEPS = 2


def is_compiled(module: Module) -> bool:
    dynamo = sys.modules.get("torch._dynamo.eval_frame")
    return dynamo is not None and isinstance(module, dynamo.OptimizedModule)


class Modules:
    def __init__(self, loop: Loop, model_data: ModelData) -> None:
        self.loop = loop
        self.model_data = model_data
        # By `id`, which is faster than a weak dictionary. An entry goes when its module does.
        self.layers: dict[int, _native.Layer] = {}
        self.parents = Parents()
        self.compiled: set[int] = set()
        self.trained: weakref.WeakSet[Module] = weakref.WeakSet()

    def add(self, model: Module) -> None:
        """Names the model's layers. A second model's names begin with its class."""
        parts = {id(module) for module in model.modules()}
        known = self.model_data.models
        inside = [other for other in known if id(other) in parts]
        # A wrapper such as DDP's takes the place of the model inside it.
        prefixes = [known.pop(other) for other in inside]
        kind, taken = type(model).__name__, set(known.values())
        choices = [*prefixes, "", kind, *(f"{kind}_{n + 2}" for n in range(len(taken)))]
        prefix = next(choice for choice in choices if choice not in taken)
        self.name_layers(model, prefix, set())
        while isinstance(model, torch.nn.parallel.DistributedDataParallel) or is_compiled(model):
            model = next(model.children())
        self.model_data.add_model(model, prefix)

    def name_layers(self, module: Module, name: str, seen: set[int]) -> None:
        if id(module) in seen:
            return
        seen.add(id(module))
        if id(module) not in self.layers:
            weakref.finalize(module, self.forget, id(module)).atexit = False
        is_wrapper = isinstance(module, torch.nn.parallel.DistributedDataParallel)
        if is_compiled(module):
            is_wrapper = True
            self.compiled.add(id(module))
        self.layers[id(module)] = _native.Layer(name or ("compiled" if is_compiled(module) else ""))
        for part, child in module.named_children():
            self.name_layers(child, name if is_wrapper else f"{name}.{part}".lstrip("."), seen)

    def forget(self, key: int) -> None:
        self.layers.pop(key, None)
        self.compiled.discard(key)

    @shielded
    def begin_outermost(self, module: Module) -> tuple[_native.Layer, int] | None:
        """Prepares a call from outside all modules. Returns its layer, and a token for its phase."""
        loop = self.loop
        if is_compiling() or not loop.is_here():
            return None
        if id(module) not in self.layers:
            if next(module.parameters(), None) is None:
                # This is a loss, or a data loader's transform.
                return None if loop.step is None else (_native.Layer(type(module).__name__), 0)
            self.add(self.parents.root_of(module))
        loop.thread = get_ident()
        if module.training:
            self.trained.add(module)
        is_switched_off = loop.trusts_eval_mode and not module.training and module in self.trained
        if not torch.is_grad_enabled() or (is_switched_off and loop.step is None):
            return self.layers[id(module)], 0 if loop.phases else _native.enter_phase("eval")
        loop.begin_step()
        return self.layers[id(module)], 0

    def install(self) -> None:
        self.parents.install()
        call_module = Module._call_impl
        layers, compiled, loop, leave = self.layers, self.compiled, self.loop, _native.leave

        @never_compiled
        def call_outermost(module: Module, args: Any, kwargs: Any) -> Any:
            begun = self.begin_outermost(module)
            if begun is None:
                return call_module(module, *args, **kwargs)
            layer, phase = begun
            token = layer.enter(OUTSIDE)
            loop.caller = COMPILED if id(module) in compiled else layer
            try:
                return call_module(module, *args, **kwargs)
            except BaseException as error:
                leave_failed(token, error)
                leave_failed(phase, error)
                loop.end_own_step(error)
                raise
            finally:
                loop.caller = None
                leave(token)
                leave(phase)

        @never_compiled
        def call_again(module: Module, args: Any, kwargs: Any) -> Any:
            layer = layers.get(id(module))
            token = 0 if layer is None else layer.enter_again()
            try:
                return call_module(module, *args, **kwargs)
            except RuntimeError as error:
                # Checkpointing stops early with an exception of another type, which is no failure.
                leave_failed(token, error)
                raise
            finally:
                leave(token)

        @functools.wraps(call_module)
        @never_compiled
        def call(module: Module, /, *args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling():
                return call_module(module, *args, **kwargs)
            if loop.is_in_backward:
                return call_again(module, args, kwargs)
            caller = loop.caller
            if caller is None:
                return call_outermost(module, args, kwargs)
            layer = layers.get(id(module))
            if layer is None or caller is COMPILED or loop.thread != get_ident():
                return call_module(module, *args, **kwargs)
            token = layer.enter(caller)
            loop.caller = COMPILED if compiled and id(module) in compiled else layer
            try:
                output = call_module(module, *args, **kwargs)
            except BaseException as error:
                leave_failed(token, error)
                raise
            finally:
                loop.caller = caller
                leave(token)
            if loop.steps_begun <= DESCRIBED_STEPS and loop.step is not None:
                describe(output)
            return output

        Module._call_impl = call
