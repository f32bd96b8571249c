"""Wraps the call into the autograd engine, which gives the backward phase."""

import functools
from typing import Any

import torch
from torch.compiler import is_compiling

from .. import _native
from .loop import Loop
from .shield import leave_failed, never_compiled, shielded

# No loop accumulates the gradients of this many passes.
ENDLESS_STEP_PASSES = 4096


@shielded
def begin_backward(loop: Loop, stores_gradients: bool) -> bool:
    """Enters the phase. Returns false for a pass inside a pass, or on a foreign thread."""
    if loop.is_in_backward or not loop.is_here():
        return False
    if stores_gradients and loop.step is None and not loop.is_in_module:
        loop.trusts_eval_mode = False
        loop.begin_step()
    loop.passes += loop.step is not None
    if loop.passes == ENDLESS_STEP_PASSES:
        _native.warn(
            "endless_step",
            f"one step has had {ENDLESS_STEP_PASSES} backward passes: if the loop uses no "
            "optimizer of torch.optim, call highwater.step() after each iteration",
        )
    _native.enter_phase("backward")
    return True


def install(loop: Loop) -> None:
    # Both `backward` and `grad` end here, however the script has imported them.
    run_engine = torch.autograd._engine_run_backward

    @functools.wraps(run_engine)
    @never_compiled
    def run(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return run_engine(*args, **kwargs)
        since, is_measured = _native.last_token(), False
        try:
            is_measured = bool(begin_backward(loop, kwargs.get("accumulate_grad", False)))
            if is_measured:
                loop.is_in_backward = True
            return run_engine(*args, **kwargs)
        except BaseException as error:
            leave_failed(since, error)
            if is_measured and not loop.is_in_module and not loop.is_in_update:
                loop.end_own_step(error)
            raise
        finally:
            if is_measured:
                loop.is_in_backward = False
            _native.leave_since(since)

    torch.autograd._engine_run_backward = run
