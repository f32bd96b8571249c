"""Wraps the optimizers' `step`, which gives the optimizer's phase and ends a training step."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

from torch._C import DisableTorchFunction
from torch.optim import Optimizer

from .. import _native
from . import ddp
from .loop import Loop, Loops, is_in_backward
from .model_data import ModelData
from .shield import Call, measured, shielded
from .tensors import tensors_in


class Update(Call):
    """One call of `step`. Lightning and LBFGS run the passes inside it, and its phase then pauses."""

    def __init__(
        self,
        optimizer: Optimizer,
        model_data: ModelData,
        loop: Loop,
        is_phase: bool,
        has_closure: bool,
    ) -> None:
        # The optimizer, and those that it wraps.
        self.optimizers = {id(optimizer): optimizer}
        self.key = id(optimizer)
        self.model_data = model_data
        self.loop = loop
        # An update in a gradient's hook, or in a phase of the user's, is no phase and ends no step.
        self.is_phase = is_phase
        self.is_first = model_data.known(optimizer).groups == 0
        self.has_made_tensors = self.is_first
        self.first: _native.FirstUpdate | None = None
        self.token: int | None = None
        # Whether it has neither a closure nor an inner update.
        self.is_plain = not has_closure
        self.marker = _native.enter_marker()

    def add(self, inner: Optimizer) -> None:
        self.is_plain = False
        if id(inner) not in self.optimizers:
            self.optimizers[id(inner)] = inner
            if self.token is not None:
                self.model_data.before_update(inner)

    def resume(self) -> None:
        if self.token is None:
            for optimizer in self.optimizers.values():
                self.model_data.before_update(optimizer)
            self.token = _native.enter_update(self.is_phase)
            if self.is_first and self.model_data.has_shim and not any(self.states()):
                self.first = _native.FirstUpdate()

    def states(self) -> list[object]:
        return [optimizer.state for optimizer in self.optimizers.values()]

    def mark_first_state(self) -> None:
        self.has_made_tensors |= self.token is None or _native.has_kept_blocks()
        first, self.first = self.first, None
        if first is not None:
            with DisableTorchFunction():
                first.finish(list(tensors_in(self.states())))

    def pause(self) -> None:
        if self.token is not None:
            self.mark_first_state()
            token, self.token = self.token, None
            _native.leave(token)

    @shielded
    def before_leaving(self) -> None:
        try:
            self.mark_first_state()
            if self.has_made_tensors:
                for optimizer in self.optimizers.values():
                    self.model_data.mark_optimizer(optimizer)
            self.model_data.mark_replaced()
            if self.is_first:
                self.loop.loops.facts.note_call("update")
                self.loop.loops.facts.note_optimizers(self.optimizers.values())
        finally:
            # The error's traceback may keep this object.
            self.optimizers.clear()
            self.loop.latest_update = None

    @shielded
    def after_leaving(self, error: str | None) -> None:
        loops, slips = self.loop.loops, self.model_data.slips
        if loops.facts.is_described and self.is_phase:
            slips.look(loops.facts, loops.workload.optimizers.owners())
        if slips.switched_on is not None:
            slips.check_mode(loops.facts)
        if self.is_phase and (self.loop.iteration.note_update(self.key) or error is not None):
            passes = self.loop.passes
            self.loop.end_own_step(error)
            is_usual = self.is_plain and not self.has_made_tensors and error is None
            needs_python = slips.switched_on is not None or ddp.has_buckets()
            optimizers = loops.workload.optimizers
            if is_usual and not needs_python and len(optimizers) == 1:
                self.loop.lend_steps(passes, optimizers.owner(self.key))


class StateChange(Call):
    def __init__(self, optimizer: Optimizer, model_data: ModelData) -> None:
        self.optimizer = optimizer
        self.model_data = model_data

    @shielded
    def after_leaving(self, error: str | None) -> None:
        if error is None:
            self.model_data.mark_optimizer(self.optimizer)


class Installed(list["Optimizers"]):
    """dill and cloudpickle copy a class with all that its methods refer to. So the hooks reach the
    session only through this list, whose copy is empty.
    """

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return list, ()


_installed = Installed()


@shielded
def begin_update(
    owner: weakref.ref[Optimizer] | None, args: tuple[Any, ...], options: dict[str, Any]
) -> Call | None:
    optimizer, *rest = args if owner is None else (owner(), *args)
    has_closure = bool(rest or options) and any(map(callable, (*rest, *options.values())))
    return _installed[0].begin(optimizer, has_closure) if _installed else None


@shielded
def note_new(args: tuple[Any, ...], _options: dict[str, Any]) -> None:
    for installed in _installed:
        installed.loops.facts.note_call("new_optimizer")
        installed.loops.workload.note_optimizer(args[0])


@shielded
def begin_load(args: tuple[Any, ...], _options: dict[str, Any]) -> Call | None:
    return StateChange(args[0], _installed[0].model_data) if _installed else None


def wrap(step: Callable[..., Any], owner: weakref.ref[Optimizer] | None = None) -> Any:
    """Wraps a class's `step`, or one that belongs to the optimizer `owner`."""
    wrapper = measured(step, functools.partial(begin_update, owner))
    wrapper.is_measured = True
    if owner is None:
        _native.hook_update(wrapper)
    return wrapper


class Optimizers:
    def __init__(self, loops: Loops, model_data: ModelData) -> None:
        self.loops = loops
        self.model_data = model_data

    @shielded
    def install(self) -> None:
        _installed.append(self)
        # PyTorch wraps a class's `step` with this function when it makes the first instance.
        add_hooks = Optimizer.profile_hook_step
        Optimizer.profile_hook_step = staticmethod(lambda step: wrap(add_hooks(step)))
        classes = [Optimizer]
        for kind in classes:
            classes += [child for child in kind.__subclasses__() if child not in classes]
            if getattr(vars(kind).get("step"), "hooked", False):
                kind.step = wrap(kind.step)
        Optimizer.__init__ = measured(Optimizer.__init__, note_new)
        Optimizer.load_state_dict = measured(Optimizer.load_state_dict, begin_load)

    def add(self, optimizer: Optimizer) -> None:
        """Takes in an optimizer that may be older than the session."""
        self.model_data.mark_optimizer(optimizer)
        self.loops.workload.note_optimizer(optimizer)
        # A scheduler puts a `step` of its own on the instance, which calls the class's old one.
        step = vars(optimizer).get("step")
        if hasattr(step, "_wrapped_by_lr_sched") and not hasattr(step, "is_measured"):
            optimizer.step = wrap(optimizer.step, weakref.ref(optimizer))

    def begin(self, optimizer: Optimizer, has_closure: bool) -> Call | None:
        loop = self.loops.current()
        is_in_hook = is_in_backward()
        self.loops.workload.note_use(optimizer, is_in_hook)
        if outer := loop.open_update():
            outer.add(optimizer)
            return None
        if _native.is_in_update():
            # A routine has begun the update around this one.
            return StateChange(optimizer, self.model_data)
        is_phase = not loop.phases and not is_in_hook and not _native.is_in_module()
        if is_phase:
            loop.trains = True
            # The step's passes may be still to come, or have run while this thread wasn't measured.
            if loop.step is None and (has_closure or loop.passes):
                loop.begin_step()
        update = Update(optimizer, self.model_data, loop, is_phase, has_closure)
        loop.latest_update = update
        if not has_closure or loop.passes:
            update.resume()
        return update
