"""Makes each call of a module a scope.

This intercepts `Module._call_impl`, and puts no hook on any module. Hooks would be copied and
pickled with the model, would turn off PyTorch's fast paths, and cost several times as much. Where
it can, native code measures the inner calls, and only the outermost ones come here.
"""

import types
from typing import Any

import torch
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.nn import Module
from torch.nn.modules.module import register_module_module_registration_hook
from torch.optim import Optimizer

from .. import _native
from .graphs import Pass
from .inputs import note_inputs
from .loop import Loop, Loops, is_in_backward
from .model_data import ModelData
from .models import Layer
from .shield import Call, failure_text, measured, never_compiled, shielded

# Each look goes through all models that the step has called so far.
EARLY_LOOKS = 4


def copy_of(function: types.FunctionType) -> types.FunctionType:
    copy = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


class OutermostCall(Call):
    def __init__(
        self, loop: Loop, ends_step: bool, is_in_update: bool, followed: Pass | None
    ) -> None:
        self.loop = loop
        self.follows_success = ends_step or is_in_update or followed is not None
        self.followed = followed
        self.ends_step = ends_step

    @shielded
    def after_leaving(self, error: str | None) -> None:
        if self.followed is not None:
            self.loop.graphs.end_call(self.followed, self.loop.loops.facts)
        if update := self.loop.open_update():
            # No backward pass will follow this call.
            if error is None and not torch.is_grad_enabled():
                update.resume()
        elif error is not None or self.ends_step:
            self.loop.end_own_step(error)
            workload = self.loop.loops.workload
            is_inference = not workload.trains() and not torch.is_grad_enabled()
            if error is None and is_inference and len(workload.calls) == 1:
                self.loop.lend_steps(0, None)


class Modules:
    def __init__(self, loops: Loops, model_data: ModelData) -> None:
        self.loops = loops
        self.model_data = model_data

    @shielded
    def begin(self, args: tuple[Any, ...], options: dict[str, Any]) -> Call | None:
        """Begins a call that no measured module has made."""
        module = args[0]
        if is_in_backward():
            self.loops.facts.note_recomputation()
            _native.enter_module_again(id(module))
            return None
        self.model_data.mark_replaced()
        loop, layer = self.loops.current(), self.model_data.models.note_call(module)
        # Outside a step, a module with no weights is a loss, or a data loader's transform.
        if not loop.is_measured() or (layer is None and loop.step is None):
            return None
        if update := loop.open_update():
            update.pause()
        is_last, followed, step_before = False, None, loop.step
        if layer is not None:
            is_last, followed = self.begin_pass(loop, layer, args, options)
            self.loops.holders.note_call()
        if loop.step is not None and update is None and followed is None and not loop.phases:
            loop.lend_calls(module, layer.model if layer else None, loop.step != step_before)
        _native.enter_module(id(module), type(module).__name__)
        return OutermostCall(loop, is_last, update is not None, followed)

    @shielded
    def leave_failed(self, since: int, error: BaseException) -> None:
        """Ends a call that native code has begun."""
        text = failure_text(error)
        _native.leave_since(since, text)
        if text is not None and not _native.is_in_module():
            self.loops.current().end_own_step(text, error)

    @shielded
    def finish_step(self, since: int, called: object) -> None:
        """Ends a routine's step, in whose last call something has changed."""
        loop = self.loops.current()
        if isinstance(called, Optimizer):
            self.model_data.mark_optimizer(called)
        self.model_data.mark_replaced()
        _native.leave_since(since)
        loop.end_own_step()

    def begin_pass(
        self, loop: Loop, layer: Layer, args: tuple[Any, ...], options: dict[str, Any]
    ) -> tuple[bool, Pass | None]:
        """Begins the step or the evaluation that a model's call belongs to.

        Returns whether the step ends with the call, and the call if its graph is followed.
        """
        module, iteration = args[0], loop.iteration
        layer.has_trained |= bool(module.training)
        is_switched_off = loop.trusts_eval_mode and not module.training and layer.has_trained
        if loop.owes_step:
            loop.count_owed_step()
        counts_anyway, is_last = loop.marks_inference and not loop.loops.workload.trains(), False
        if not loop.is_stepped_by_hand and not loop.phases and not loop.open_update():
            if loop.loops.workload.trains():
                iteration.note_model_call(is_switched_off, loop.end_step)
            else:
                is_last = iteration.note_inference(module, (args[1:], options), loop.end_step)
                counts_anyway = iteration.is_in_inference_loop()
        is_training = torch.is_grad_enabled() and not (is_switched_off and loop.step is None)
        if is_training or counts_anyway:
            loop.begin_step()
            iteration.is_complete |= counts_anyway and not loop.is_stepped_by_hand
        if not is_training:
            self.loops.rank.note_work()
        if not is_training and not loop.phases:
            loop.has_unmarked_calls |= loop.step is None
            _native.enter_phase("eval")
        self.loops.facts.note_call("forward" if is_training else "evaluate")
        is_described = note_inputs(args, options)
        if is_training:
            self.note_facts(layer, is_described)
        if not torch.is_grad_enabled():
            return is_last, None
        step, workload = self.loops.steps_begun, self.loops.workload
        return is_last, loop.graphs.begin_call(step, module, workload, not is_training)

    def note_facts(self, layer: Layer, is_described: bool) -> None:
        facts, step = self.loops.facts, self.loops.steps_begun
        facts.is_described = is_described
        # The tracer would record the questions about the weights.
        if is_described and not torch.jit.is_tracing() and (root := layer.model.root()) is not None:
            if step != facts.step:
                facts.note_optimizers(self.loops.workload.optimizers.owners())
            is_early = (
                step == 1 and id(root) not in facts.models and len(facts.models) < EARLY_LOOKS
            )
            facts.note_training(root, layer.model.prefix.text, step)
            if is_early:
                self.model_data.slips.look(facts, self.loops.workload.optimizers.owners(), True)

    @shielded
    def install(self, is_native: bool) -> None:
        note_child = shielded(self.model_data.models.note_child)

        @never_compiled
        def on_registration(parent: Module, name: str, child: Module | None) -> None:
            if not is_dynamo_compiling() and child is not None and _native.is_active():
                note_child(parent, name, child)

        register_module_module_registration_hook(on_registration)
        function = Module._call_impl
        # Another tool may have put a wrapper object here, and only a function can be hooked.
        if is_native and type(function) is types.FunctionType:
            plain = copy_of(function)
            outside = measured(plain, self.begin)
            _native.hook_calls(
                function,
                plain=plain,
                outside=outside,
                failed=self.leave_failed,
                finish=self.finish_step,
            )
        else:
            Module._call_impl = self.wrapped(function)

    def wrapped(self, function: Any) -> Any:
        """Does in Python what `hook_calls` does in native code."""

        @never_compiled
        def call_inner(*args: Any, **kwargs: Any) -> Any:
            if not is_compiling():
                _native.enter_inner_module(id(args[0]))
            return function(*args, **kwargs)

        outermost = measured(function, self.begin)
        inner = measured(call_inner, never_compiled(lambda _args, _options: None))

        @never_compiled
        def call(*args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                return function(*args, **kwargs)
            return (inner if _native.is_in_module() else outermost)(*args, **kwargs)

        return call
