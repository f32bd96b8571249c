"""Makes each call of a module a scope.

This intercepts `Module._call_impl`, and puts no hook on any module. Hooks would be copied and
pickled with the model, would turn off PyTorch's fast paths, and cost several times as much. Only the
outermost calls come here. Native code measures the calls inside them.
"""

import sys
import types
import weakref
from threading import get_ident
from typing import Any

import torch
from torch.compiler import is_compiling
from torch.nn import Module

from .. import _native
from .loop import Loop
from .model_data import ModelData
from .parents import Parents
from .shield import leave_failed, never_compiled, shielded
from .tensors import describe

DESCRIBED_STEPS = 2


def is_compiled(module: Module) -> bool:
    dynamo = sys.modules.get("torch._dynamo.eval_frame")
    return dynamo is not None and isinstance(module, dynamo.OptimizedModule)


def copy_of(function: types.FunctionType) -> types.FunctionType:
    copy = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


class Modules:
    def __init__(self, loop: Loop, model_data: ModelData) -> None:
        self.loop = loop
        self.model_data = model_data
        # Whether each module that has a name has been called in training mode, by its `id`. An
        # entry goes when its module does.
        self.named: dict[int, bool] = {}
        self.parents = Parents()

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
        if id(module) not in self.named:
            self.named[id(module)] = False
            weakref.finalize(module, self.forget, id(module)).atexit = False
        compiled = is_compiled(module)
        is_wrapper = compiled or isinstance(module, torch.nn.parallel.DistributedDataParallel)
        _native.name_module(id(module), name or ("compiled" if compiled else ""), compiled)
        for part, child in module.named_children():
            self.name_layers(child, name if is_wrapper else f"{name}.{part}".lstrip("."), seen)

    def forget(self, key: int) -> None:
        self.named.pop(key, None)
        _native.forget_module(key)

    @shielded
    def begin_outermost(self, module: Module) -> int | None:
        """Prepares a call from outside all modules. Returns a token for its phase, which may be 0."""
        loop = self.loop
        if is_compiling() or not loop.is_here():
            return None
        if id(module) not in self.named:
            if next(module.parameters(), None) is None:
                # This is a loss, or a data loader's transform.
                return None if loop.step is None else 0
            self.add(self.parents.root_of(module))
        loop.thread = get_ident()
        if module.training and id(module) in self.named:
            self.named[id(module)] = True
        was_trained = not module.training and self.named.get(id(module), False)
        is_switched_off = loop.trusts_eval_mode and was_trained
        if not torch.is_grad_enabled() or (is_switched_off and loop.step is None):
            return 0 if loop.phases else _native.enter_phase("eval")
        loop.begin_step()
        return 0

    def install(self) -> None:
        self.parents.install()
        loop, call_module = self.loop, copy_of(Module._call_impl)

        @never_compiled
        def call_outermost(module: Module, /, *args: Any, **kwargs: Any) -> Any:
            if loop.is_in_backward:
                return call_again(module, args, kwargs)
            # The running module is another thread's.
            phase = None if loop.is_in_module else self.begin_outermost(module)
            if phase is None:
                return call_module(module, *args, **kwargs)
            is_described = loop.steps_begun <= DESCRIBED_STEPS and loop.step is not None
            token = _native.enter_module(id(module), type(module).__name__, is_described)
            loop.is_in_module = True
            try:
                return call_module(module, *args, **kwargs)
            except BaseException as error:
                leave_failed(token, error)
                leave_failed(phase, error)
                loop.end_own_step(error)
                raise
            finally:
                loop.is_in_module = False
                _native.leave(token)
                _native.leave(phase)

        @never_compiled
        def call_again(module: Module, args: Any, kwargs: Any) -> Any:
            token = _native.enter_module_again(id(module))
            try:
                return call_module(module, *args, **kwargs)
            except RuntimeError as error:
                # Checkpointing stops early with an exception of another type, which is no failure.
                leave_failed(token, error)
                raise
            finally:
                _native.leave(token)

        _native.hook_calls(
            Module._call_impl,
            plain=call_module,
            outside=call_outermost,
            failed=leave_failed,
            describe=describe,
        )
