"""Finds where an iteration ends, in loops that don't say.

With one optimizer, it ends with the update. With several, it ends once all those in use have had
their turn. Otherwise it ends when the loop comes back to a call that it has made before: after an
update, after a backward pass if there is no optimizer, or at once if nothing trains.
"""

import sys
import threading
from collections.abc import Callable
from types import FrameType

import torch
from torch._C import DisableTorchFunction
from torch.nn import Module
from torch.optim import Optimizer

from .. import _native
from .identity_map import IdentityMap
from .nodes import has_node
from .tensors import tensors_in

# How many frames tell one place in the program from another.
PLACE_FRAMES = 16
# A step waits for the optimizers that have had an update in so many steps before it.
RECENT_STEPS = 16
# Another thread may be an actor that has started just before its learner, so it must repeat more.
REPEATS_OF_OTHER_THREADS = 32
# A recurrent model in training mode may repeat so many calls before its backward pass.
LONGEST_SEQUENCE = 4096


def place_of_call() -> int:
    """A number for the lines that have led to the running call."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    lines: list[tuple[int, int]] = []
    while frame is not None and len(lines) < PLACE_FRAMES:
        lines.append((id(frame.f_code), frame.f_lineno))
        frame = frame.f_back
    return hash(tuple(lines))


class Workload:
    """What the whole process does. A server may answer each request on a new thread."""

    def __init__(self) -> None:
        self.optimizers: IdentityMap[bool] = IdentityMap()
        # Those that have had no update yet, and haven't been waited for in vain.
        self.unused: IdentityMap[bool] = IdentityMap()
        self.has_run_backward = False
        self.updates_in_backward = 0
        # While nothing trains: the calls of this iteration, and those that have ended one.
        self.calls: dict[int, None] = {}
        self.last_calls: set[int] = set()
        self.repeats = 0

    def trains(self) -> bool:
        return self.has_run_backward or len(self.optimizers) > 0

    def note_optimizer(self, optimizer: Optimizer) -> None:
        if self.optimizers.get(id(optimizer)) is None:
            _native.halt_routines()
            self.unused.put(optimizer, self.optimizers.put(optimizer, True))

    def note_use(self, optimizer: Optimizer, is_in_backward: bool) -> None:
        if id(optimizer) not in self.optimizers.entries:
            _native.halt_routines()
            self.optimizers.put(optimizer, True)
        self.unused.entries.pop(id(optimizer), None)
        self.updates_in_backward += is_in_backward


class Iteration:
    """One thread's running iteration."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.number = 0
        # Whether it could end here, and only waits to see whether more belongs to it.
        self.is_complete = False
        self.has_called_model = False
        # The calls since one has passed a graph on in training mode.
        self.recurrent_calls = 0
        # The places of its calls, and those of them from before it was last complete.
        self.places: set[int] = set()
        self.done_places: set[int] = set()
        # Each optimizer's latest iteration, by its `id`. `None` stands for all in gradients' hooks.
        self.updates: dict[int | None, int] = {}

    def end(self) -> None:
        self.number, self.is_complete = self.number + 1, False
        self.has_called_model, self.recurrent_calls = False, 0
        self.places.clear()
        self.done_places.clear()

    def complete(self) -> None:
        self.is_complete = True
        self.done_places |= self.places
        self.places = set()

    def note_model_call(self, is_evaluation: bool, end_step: Callable[[], None]) -> None:
        """Takes in a model's call in a process that trains, and ends the step if a new one begins."""
        # Between two optimizers' turns, a call without gradients may make a GAN's samples.
        is_evaluation |= len(self.workload.optimizers) == 0 and not torch.is_grad_enabled()
        self.note_call(is_evaluation, end_step)
        self.has_called_model |= torch.is_grad_enabled()

    def note_call(self, is_evaluation: bool, end_step: Callable[[], None]) -> None:
        if len(self.workload.optimizers) == 1 and not self.is_complete:
            return
        place = place_of_call()
        if self.is_complete and (is_evaluation or place in self.done_places):
            self.workload.unused.clear()
            end_step()
        self.places.add(place)

    def note_backward(self) -> None:
        self.workload.has_run_backward = True
        if len(self.workload.optimizers) == 0:
            self.complete()

    def note_update(self, optimizer: int | None) -> bool:
        """Returns whether the iteration ends with this update."""
        workload = self.workload
        workload.has_run_backward = True
        if not self.places and not self.done_places:
            # No call could show that the loop has come round. With one optimizer, none is noted.
            self.updates[optimizer] = self.number
            return True
        is_second_turn = self.updates.get(optimizer) == self.number
        self.updates = {
            other: number
            for other, number in self.updates.items()
            if self.number - number <= RECENT_STEPS
            and (other is None or workload.optimizers.get(other))
        } | {optimizer: self.number}
        self.complete()
        is_waiting = len(workload.unused) > 0 or min(self.updates.values()) < self.number
        return is_second_turn or not is_waiting

    def note_inference(
        self, module: Module, arguments: object, end_step: Callable[[], None]
    ) -> bool:
        """Like `note_model_call`, while nothing trains. Returns whether the step will end with the call."""
        workload = self.workload
        place = place_of_call()
        call = hash((id(module), place))
        continues_graph = torch.is_grad_enabled() and carries_graph(arguments)
        self.recurrent_calls += bool(self.recurrent_calls or (continues_graph and module.training))
        may_begin = not continues_graph and not 0 < self.recurrent_calls < LONGEST_SEQUENCE
        if call in workload.calls and may_begin:
            workload.last_calls.update(list(workload.calls)[-1:])
            workload.calls, workload.repeats = {}, workload.repeats + 1
            end_step()
        workload.calls[call] = None
        self.places.add(place)
        self.has_called_model |= torch.is_grad_enabled()
        return call in workload.last_calls

    def is_in_inference_loop(self) -> bool:
        is_main = threading.get_ident() == threading.main_thread().ident
        return self.workload.repeats >= (1 if is_main else REPEATS_OF_OTHER_THREADS)


def carries_graph(arguments: object) -> bool:
    """A recurrent cell's second call does, and so belongs to the same pass as its first."""
    with DisableTorchFunction():
        return any(map(has_node, tensors_in(arguments)))
