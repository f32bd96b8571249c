"""Wraps the call into the autograd engine, which gives the backward phase."""

from typing import Any

import torch

from .. import _native
from . import ddp
from .loop import Loop, Loops, is_in_backward
from .shield import Call, measured, shielded

# No loop accumulates the gradients of this many passes.
ENDLESS_STEP_PASSES = 4096


class BackwardPass(Call):
    def __init__(self, loop: Loop, stores_gradients: bool) -> None:
        self.loop = loop
        self.stores_gradients = stores_gradients
        self.updates_before = loop.loops.workload.updates_in_backward

    @shielded
    def before_leaving(self) -> None:
        if self.stores_gradients:
            ddp.end_backward()
            self.loop.loops.facts.note_backward()

    @shielded
    def after_leaving(self, error: str | None) -> None:
        if _native.is_in_module():
            return
        if update := self.loop.open_update():
            if self.stores_gradients and error is None:
                update.resume()
        elif error is not None:
            self.loop.end_own_step(error)
        elif self.loop.loops.workload.updates_in_backward != self.updates_before:
            self.loop.trains = True
            if self.loop.iteration.note_update(None):
                self.loop.end_own_step()
        else:
            self.loop.iteration.note_backward()


@shielded
def install(loops: Loops) -> None:
    @shielded
    def begin(args: tuple[Any, ...], options: dict[str, Any]) -> Call | None:
        if is_in_backward():
            return None
        loops.holders.wait_for_search()
        loop, stores_gradients = loops.current(), bool(options.get("accumulate_grad"))
        loop.passes += stores_gradients
        if not loop.is_measured():
            return None
        if not _native.is_in_module():
            if update := loop.open_update():
                update.pause()
            elif stores_gradients and not loop.iteration.has_called_model:
                # A loop of plain or compiled functions comes round only to its backward pass.
                loop.iteration.note_call(False, loop.end_own_step)
            if stores_gradients and loop.step is None:
                loop.trusts_eval_mode = False
                loop.begin_step()
        if stores_gradients and loop.passes == ENDLESS_STEP_PASSES:
            _native.warn(
                "endless_step",
                f"one step has had {ENDLESS_STEP_PASSES} backward passes: if the loop doesn't use "
                "the optimizer that it has made, call highwater.step() after each iteration",
            )
        if not _native.is_in_module():
            loop.graphs.begin_backward(args[0], loops.facts)
        _native.enter_phase("backward")
        if stores_gradients:
            # `create_graph`, which follows `retain_graph`, implies it.
            if args[2] and not args[3]:
                loops.facts.note_call("retain_graph")
                # Of several such passes in a step, the last one is that to change.
                if loops.steps_begun == 1:
                    loops.facts.set_call("retain_graph", _native.user_line())
            loops.facts.note_call("backward")
            ddp.begin_backward()
        return BackwardPass(loop, stores_gradients)

    # Both `backward` and `grad` end here, however the script has imported them.
    torch.autograd._engine_run_backward = measured(torch.autograd._engine_run_backward, begin)
    _native.hook_backward(torch.autograd._engine_run_backward)
