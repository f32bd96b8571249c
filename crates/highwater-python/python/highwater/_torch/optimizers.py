"""Wraps the optimizers' `step`, which gives the optimizer's phase and ends a training step."""

import functools
from collections.abc import Callable
from typing import Any

from torch.compiler import is_compiling
from torch.optim import Optimizer

from .. import _native
from .._ending import text_of
from .loop import Loop
from .model_data import ModelData
from .shield import never_compiled, shielded
from .tensors import tensors_in


class Update:
    """One call of `step`. Its phase is left while the optimizer runs a closure."""

    def __init__(self, optimizer: Optimizer, model_data: ModelData) -> None:
        self.optimizer = optimizer
        self.model_data = model_data
        self.is_first = optimizer not in model_data.optimizers
        self.known_states = len(optimizer.state)
        self.first: _native.FirstUpdate | None = None
        self.token = 0

    @shielded
    def enter(self, has_gradients: bool) -> None:
        if has_gradients:
            self.model_data.before_update(self.optimizer)
        self.token = _native.enter_phase("optimizer")
        if self.is_first and self.model_data.has_shim and not self.optimizer.state:
            self.first = _native.FirstUpdate()

    @shielded
    def leave(self, error: BaseException | None = None) -> None:
        first, self.first = self.first, None
        try:
            if first is not None:
                first.finish(list(tensors_in(self.optimizer.state)))
            self.model_data.after_update(self.optimizer, self.known_states)
        finally:
            _native.leave(self.token, None if error is None else text_of(error))

    @shielded
    def outside(self, closure: Callable[[], Any]) -> Callable[[], Any]:
        """Lightning and LBFGS run the forward and the backward pass in such a closure."""

        @functools.wraps(closure)
        @never_compiled
        def run() -> Any:
            self.leave()
            loss = closure()
            self.enter(has_gradients=True)
            return loss

        return run


class Optimizers:
    def __init__(self, loop: Loop, model_data: ModelData) -> None:
        self.loop = loop
        self.model_data = model_data

    def install(self) -> None:
        # PyTorch wraps a class's `step` with this function when it makes the first instance.
        add_hooks = Optimizer.profile_hook_step
        Optimizer.profile_hook_step = staticmethod(lambda step: self.wrap(add_hooks(step)))
        classes = [Optimizer]
        for kind in classes:
            classes += [child for child in kind.__subclasses__() if child not in classes]
            if getattr(vars(kind).get("step"), "hooked", False):
                kind.step = self.wrap(kind.step)

    def add(self, optimizer: Optimizer) -> None:
        """Takes in an optimizer that may be older than the session."""
        self.model_data.mark_optimizer(optimizer)
        # A scheduler puts a `step` of its own on the instance, which calls the class's old one.
        if "step" in vars(optimizer):
            vars(optimizer)["step"] = self.wrap(optimizer.step, owner=optimizer)

    @shielded
    def begin(self, optimizer: Optimizer) -> Update | None:
        loop = self.loop
        if loop.is_in_update or loop.is_in_backward or loop.phases or not loop.is_here():
            return None
        return Update(optimizer, self.model_data)

    def wrap(self, step: Callable[..., Any], owner: Optimizer | None = None) -> Any:
        """Wraps a class's `step`, or one that is bound to the optimizer `owner`."""
        loop, closure_at = self.loop, 1 if owner is None else 0

        @functools.wraps(step)
        @never_compiled
        def measured_step(*args: Any, **kwargs: Any) -> Any:
            update = None if is_compiling() else self.begin(args[0] if owner is None else owner)
            if update is None:
                return step(*args, **kwargs)
            is_positional = len(args) == closure_at + 1
            closure = args[closure_at] if is_positional else kwargs.get("closure")
            if callable(closure):
                loop.begin_step()
                closure = update.outside(closure) or closure
                if is_positional:
                    args = (*args[:closure_at], closure)
                else:
                    kwargs["closure"] = closure
            since, failure = _native.last_token(), None
            try:
                update.enter(has_gradients=not callable(closure))
                loop.is_in_update = True
                return step(*args, **kwargs)
            except BaseException as error:
                failure = error
                raise
            finally:
                loop.is_in_update = False
                try:
                    update.leave(failure)
                finally:
                    _native.leave_since(since)
                loop.end_own_step(failure)
                # The error's traceback holds this frame, and a cycle would keep its tensors alive.
                del failure

        return measured_step
