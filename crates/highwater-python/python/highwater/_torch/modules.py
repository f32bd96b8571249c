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
    def enter_outermost(self, module: Module) -> bool:
        """Begins a call from outside all modules. Returns whether the call is measured."""
        loop = self.loop
        if is_compiling() or not loop.is_here():
            return False
        if id(module) not in self.named and next(module.parameters(), None) is not None:
            self.add(self.parents.root_of(module))
        if id(module) in self.named:
            self.begin_pass(module)
        elif loop.step is None:
            # This is a loss, or a data loader's transform.
            return False
        is_described = loop.steps_begun <= DESCRIBED_STEPS and loop.step is not None
        _native.enter_module(id(module), type(module).__name__, is_described)
        return True

    def begin_pass(self, module: Module) -> None:
        """Begins the step or the evaluation that a model's call belongs to."""
        loop = self.loop
        loop.thread = get_ident()
        self.named[id(module)] |= bool(module.training)
        is_switched_off = loop.trusts_eval_mode and not module.training and self.named[id(module)]
        if torch.is_grad_enabled() and not (is_switched_off and loop.step is None):
            loop.begin_step()
        elif not loop.phases:
            _native.enter_phase("eval")

    def install(self) -> None:
        self.parents.install()
        if type(patched := Module._call_impl) is not types.FunctionType:
            # Another tool has put a wrapper object here, and only a function can be hooked.
            Module._call_impl = lambda *args, **kwargs: patched(*args, **kwargs)
        loop, call_module = self.loop, copy_of(Module._call_impl)

        @never_compiled
        def call_outermost(module: Module, /, *args: Any, **kwargs: Any) -> Any:
            if loop.is_in_backward:
                return call_again(module, args, kwargs)
            if loop.is_in_module:
                # The running module is another thread's.
                return call_module(module, *args, **kwargs)
            since, is_measured = _native.last_token(), False
            try:
                is_measured = bool(self.enter_outermost(module))
                if is_measured:
                    loop.is_in_module = True
                return call_module(module, *args, **kwargs)
            except BaseException as error:
                leave_failed(since, error)
                if is_measured:
                    loop.end_own_step(error)
                raise
            finally:
                if is_measured:
                    loop.is_in_module = False
                _native.leave_since(since)

        @never_compiled
        def call_again(module: Module, args: Any, kwargs: Any) -> Any:
            since = _native.last_token()
            try:
                _native.enter_module_again(id(module))
                return call_module(module, *args, **kwargs)
            except RuntimeError as error:
                # Checkpointing stops early with an exception of another type, which is no failure.
                leave_failed(since, error)
                raise
            finally:
                _native.leave_since(since)

        _native.hook_calls(
            Module._call_impl,
            plain=call_module,
            outside=call_outermost,
            failed=leave_failed,
            describe=describe,
        )
