"""Finds the calls of a model that build a graph, which no backward pass then uses.

Autograd numbers its nodes, so a call's graph is a range of numbers. Only unusual calls are followed:
those of the first steps, those in eval mode, and those beyond the most that a backward pass has had.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch._C import DisableTorchFunction
from torch._C._autograd import _get_sequence_nr
from torch.nn import Module

from .. import _native
from .facts import Facts
from .iterations import Workload, place_of_call
from .nodes import earlier_nodes, has_room, node_of

FIRST_STEPS = 2
# Beyond so many unusual calls in a row, or unused ones of a place, few more are followed.
MOST_FOLLOWED = 32


@dataclass
class Place:
    line: str | None
    first_step: int
    is_evaluation: bool
    # Whether its model is in eval mode, and is evidently not being trained.
    is_inference: bool
    calls: int = 0
    nodes: int = 0
    is_used: bool = False


@dataclass
class Pass:
    place: Place
    first_node: int
    end_node: int = 0


def node_numbers(roots: Iterable[object]) -> set[int] | None:
    """Returns `None` for a graph that is too large."""
    with DisableTorchFunction():
        waiting = [node_of(it) for it in roots if isinstance(it, torch.Tensor)]
    seen: set[Any] = set()
    while waiting and has_room():
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting += earlier_nodes(node)
    return {node._sequence_nr() for node in seen} if has_room() else None


class Graphs:
    """One thread's calls with gradients."""

    def __init__(self) -> None:
        # The calls since the last backward pass, and the most that there have been before one.
        self.calls = 0
        self.usual_calls = 0
        self.places: dict[int, Place] = {}
        # The followed calls of places that no backward pass has used, and whether one is new.
        self.passes: list[Pass] = []
        self.has_new_pass = False
        self.step = 0

    def begin_call(
        self, step: int, module: Module, workload: Workload, is_evaluation: bool
    ) -> Pass | None:
        self.calls, self.step = self.calls + 1, step
        if self.calls <= self.unfollowed_calls() and not is_evaluation:
            return None
        surplus = self.calls - self.usual_calls
        if surplus > MOST_FOLLOWED and surplus.bit_count() > 1:
            return None
        key = hash((place_of_call(), is_evaluation))
        if (place := self.places.get(key)) is None:
            is_inference = is_evaluation or not (module.training or workload.trains())
            place = Place(_native.user_line(), step, is_evaluation, is_inference)
            self.places[key] = place
        return None if place.is_used else Pass(place, _get_sequence_nr())

    def unfollowed_calls(self) -> int:
        """How many calls may come before a backward pass, and be nothing unusual."""
        return self.usual_calls if self.step > FIRST_STEPS and not self.is_in_doubt() else 0

    def is_in_doubt(self) -> bool:
        """Whether an unused call has lately come once. Only a second one makes it a habit."""
        place = self.passes[-1].place if self.passes else None
        return place is not None and place.calls == 1 and self.step <= place.first_step + 2

    def end_call(self, call: Pass, facts: Facts) -> None:
        call.end_node = _get_sequence_nr()
        if call.end_node > call.first_node:
            call.place.calls += 1
            call.place.nodes += call.end_node - call.first_node
            self.passes = [*self.passes[-MOST_FOLLOWED:], call]
            self.has_new_pass = True
            self.tell(facts)

    def begin_backward(self, roots: Iterable[object], facts: Facts) -> None:
        if self.usual_calls == 0:
            facts.note_training_thread()
        self.usual_calls, self.calls = max(self.usual_calls, self.calls), 0
        # A GAN's samples wait for a later backward pass of their step.
        if self.has_new_pass or (self.passes and self.passes[-1].place.first_step == self.step):
            self.has_new_pass, reached = False, node_numbers(roots)
            for call in self.passes:
                nodes = range(call.first_node, call.end_node)
                call.place.is_used |= reached is None or not reached.isdisjoint(nodes)
            self.passes = [call for call in self.passes if not call.place.is_used]
            self.tell(facts, has_waited=True)

    def end(self, facts: Facts, has_failed: bool) -> None:
        """No backward pass will come. After a failure, one may have been about to."""
        for place in self.places.values():
            if place.is_inference or (place.calls > 1 and not has_failed):
                place.first_step = -1
        self.tell(facts)

    def tell(self, facts: Facts, has_waited: bool = False) -> None:
        def is_unused(place: Place) -> bool:
            is_overdue = place.first_step < self.step or 0 < self.usual_calls * 3 < place.calls
            is_test = place.is_evaluation and (has_waited or place.calls > 1)
            # A single pass of training may have failed before its backward pass.
            is_habit = place.calls > 1 or (place.is_inference and place.calls > 0)
            return is_habit and not place.is_used and (is_overdue or is_test)

        unused = sorted(filter(is_unused, self.places.values()), key=lambda place: place.nodes)
        lines = {place.is_evaluation: place.line for place in unused}
        facts.set_call("unused_graph", lines.get(False))
        facts.set_call("graph_in_evaluation", lines.get(True))
