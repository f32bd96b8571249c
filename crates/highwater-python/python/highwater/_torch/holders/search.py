"""Decides when to look for holders, looks within a time limit, and tells the core."""

import gc
import sys
import threading
import time
import traceback

import torch
from torch._C import DisableTorchFunction
from torch.nn import Module

from ... import _native
from ..model_data import ModelData
from ..shield import shielded
from ..walk import walk
from .graphs import follow_graphs
from .objects import is_a
from .places import Holding, Place, Use
from .reach import Reach, Replaced
from .roots import RUNNING_STAGES, Roots, Search
from .stores import Stores

# A search takes at most this much of its thread's processor time, in seconds.
TIME_LIMIT = 0.050
# How many seconds a backward pass waits for another thread's search at most.
LONGEST_WAIT = 5
FIRST_STEP = FIRST_CALL = 4
# The core is asked when the steps have grown by this part, or after this many seconds.
STEPS_PART = 8
SECONDS = 2.0
# Only the holders that matter most get their lines.
HOLDERS_WITH_LINES = 4
MOST_LENGTHS = 20_000


def is_backward_on_another_thread() -> bool:
    """A thread that enters autograd's functions after this call waits for the search."""
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    stacks = (frame for top in frames.values() for frame, _ in traceback.walk_stack(top))
    return any(frame.f_code.co_filename == torch.autograd.__file__ for frame in stacks)


class Holders:
    def __init__(self, model_data: ModelData) -> None:
        self.model_data = model_data
        self.forget()

    def forget(self) -> None:
        self.steps, self.due_step, self.due_at = 0, FIRST_STEP, float("inf")
        self.calls, self.due_call = 0, FIRST_CALL
        self.searching = threading.Lock()
        self.stores = Stores()
        self.lengths: dict[int, int] = {}
        self.roots = Roots()
        # The growth that still wants a holder, and the stage with which the next search goes on.
        self.wanted, self.stage = 0, 0
        # By path: the step of the latest search, the objects' bytes, and their growth in a step.
        self.objects: dict[str, tuple[int, float, float]] = {}
        # By path: the replaced models, each with its last use.
        self.replaced: dict[str, list[tuple[Use, int]]] = {}
        self.is_line_open = self.has_failed = False

    def note_step(self, has_failed: bool, error: BaseException | None) -> None:
        """Call this just before a step ends."""
        self.steps, self.calls, self.has_failed = self.steps + 1, 0, has_failed
        if has_failed or self.steps >= self.due_step or time.monotonic() >= self.due_at:
            # A failed pass may still be alive when the next step ends.
            self.due_step = self.steps + 1 + (0 if has_failed else self.steps // STEPS_PART)
            self.due_at = time.monotonic() + SECONDS
            self.check(error if has_failed else None)

    def note_call(self) -> None:
        """Call this before a model's call. Memory can pile up in an evaluation, or in a long step."""
        self.calls += 1
        if self.calls >= self.due_call:
            self.due_call *= 2
            self.check(None)

    def end(self, error: BaseException | None) -> None:
        # A step that has failed has had its search, while its own blocks could still be told apart.
        if error is None or not self.has_failed:
            self.check(error, is_last=True)

    @shielded
    def check(self, error: BaseException | None, is_last: bool = False) -> None:
        # A search sees the frames of all threads, so no thread waits for another's.
        if self.searching.acquire(blocking=False):
            try:
                # Only a backward pass that Python sees can wait for the search.
                _native.halt_routines()
                if not is_backward_on_another_thread():
                    self.search_if_due(error, is_last)
            finally:
                self.searching.release()

    def wait_for_search(self) -> None:
        """Call this before a backward pass, which frees saved tensors without holding the GIL."""
        if self.searching.locked() and self.searching.acquire(timeout=LONGEST_WAIT):
            self.searching.release()

    def search_if_due(self, error: BaseException | None, is_last: bool) -> None:
        for path, uses in list(self.replaced.items()):
            if any(use.last_use != last_use for use, last_use in uses):
                _native.update_holder(path, held="models_in_use")
                del self.replaced[path]
        growth = _native.suspect_memory(is_last)
        if growth is None and not self.is_line_open and not self.stage:
            return
        self.wanted = max(growth or 0, self.wanted if self.stage else 0)
        # After a failure or at the end, no later search could begin afresh.
        self.stage = 0 if is_last or error is not None else self.stage
        # A collection would run finalizers, and free the garbage that the search is after.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            with DisableTorchFunction():
                self.search(error, is_last)
        finally:
            if was_collecting:
                gc.enable()
        self.stage = 0 if is_last else self.stage
        if self.stage or self.is_line_open:
            self.due_step = self.steps + 1

    def search(self, error: BaseException | None, is_last: bool) -> None:
        """Goes through the stages until it has found half of the growth, or has used up its time."""
        start = time.thread_time()
        stages = self.roots.last_stages if is_last else self.roots.stages
        reach = self.begin_walk(start + TIME_LIMIT * 0.25)
        search = Search(reach, error, start + TIME_LIMIT * 0.55)
        gains: dict[Holding, int | None] = {}
        while True:
            self.stage += stages[self.stage](search)
            reach.queue.clear()
            new = [it for it in reach.holdings.values() if it not in gains]
            follow_graphs(reach, new, self.steps, start + TIME_LIMIT * 0.72)
            gains |= {it: self.report(it) for it in new}
            found = sum(gain or 0 for gain in gains.values())
            has_graphs = any(it.graphs >= FIRST_STEP for it in new)
            is_enough = found >= self.wanted / 2 if self.wanted else self.stage >= RUNNING_STAGES
            if has_graphs or is_enough or self.stage == len(stages):
                self.stage = 0
            if not self.stage or time.thread_time() >= start + TIME_LIMIT * 0.35:
                break
        self.lengths = (self.lengths if len(self.lengths) < MOST_LENGTHS else {}) | reach.lengths
        weights = {it: gain + it.size() / 4 for it, gain in gains.items() if gain is not None}
        self.is_line_open = False
        for holding in sorted(weights, key=weights.__getitem__)[-HOLDERS_WITH_LINES:][::-1]:
            self.report_line(holding, search, start + TIME_LIMIT * 0.9)

    def begin_walk(self, deadline: float) -> Reach:
        """Tells the core of the models in use, whose weights an old one's holder may refer to too."""
        in_use, replaced = sort_by_use(self.model_data)
        reach = Reach(replaced, self.lengths)
        if replaced or len(in_use) > 1:
            holding = Holding("", Place(None, ""), held="models_in_use")
            add_weights(reach, holding, in_use, deadline)
            if not self.report(holding):
                # None was made after the first step, so the models only take turns, as an ensemble's do.
                idle = [it() for it, _ in replaced.values()]
                add_weights(reach, holding, [it for it in idle if is_a(it, Module)], deadline)
                self.report(holding)
                replaced.clear()
        return reach

    def report(self, holding: Holding) -> int | None:
        """Returns how much it has grown since the first step, or `None` if it holds nothing."""
        if holding.object_bytes > 4096:
            first = 0 if holding.place.has_grown else self.steps
            step, before, rate = self.objects.get(holding.path, (first, 0, 0))
            if self.steps > step:
                rate = max(holding.object_bytes - before, 0) / (self.steps - step)
            holding.objects_per_step = rate
            self.objects[holding.path] = (self.steps, holding.object_bytes, rate)
        if holding.replaced and holding.keeper != "cycle":
            self.replaced[holding.path] = [(use, use.last_use) for use in holding.replaced]
        if not holding.blocks and not holding.objects_per_step:
            return None
        return _native.report_holder(
            holding, [key + sizes for key, sizes in holding.blocks.items()]
        )

    def report_line(self, holding: Holding, search: Search, deadline: float) -> None:
        if holding.place.source:
            return _native.update_holder(holding.path, source=holding.place.source)
        found = self.stores.candidates(holding, search.users_frames, deadline)
        if not found:
            return _native.update_holder(holding.path, source=holding.place.definition)
        index, is_open = self.stores.choose([line for line, _, _ in found])
        self.is_line_open |= is_open
        line, place, scope = found[index]
        is_loaded = holding.is_one_state_dict() and any(
            "load" in name.lower() for name in line.names()
        )
        _native.update_holder(
            holding.path,
            source=_native.source_text(line.code.co_filename, line.number),
            limit=self.stores.limit(line, place, scope, holding.items) if holding.items else None,
            held="checkpoint" if is_loaded and holding.held == "data" else None,
        )


def add_weights(reach: Reach, holding: Holding, models: list[Module], deadline: float) -> None:
    for module, _ in (part for model in models for part in walk(model, "", set())):
        if time.thread_time() >= deadline:
            return
        for weight in list(module._parameters.values()):
            if weight is not None:
                reach.seen[id(weight)] = weight
                reach.add_storage(weight, holding, 1, is_saved=False)


def sort_by_use(model_data: ModelData) -> tuple[list[Module], Replaced]:
    """The models in use, and by their `id` the models and optimizers that have been idle since
    another model began. A model that has never trained gives way only to one of its own class.
    """
    layers = model_data.models.layers.values()
    trained = {layer.model for layer in layers if layer.has_trained}
    models = {
        it: root for it in {layer.model for layer in layers} if (root := it.root()) is not None
    }
    newest = max(trained & models.keys(), key=lambda model: model.first_use, default=None)
    if newest is None:
        return list(models.values()), {}
    replaced: Replaced = {
        id(root): (model.root, model)
        for model, root in models.items()
        if 0 < model.last_use < newest.first_use
        and (model in trained or type(root) is type(models[newest]))
    }
    in_use = [root for root in models.values() if id(root) not in replaced]
    optimizers = list(model_data.optimizers.entries.items())
    replaced |= {key: it for key, it in optimizers if 0 < it[1].last_use < newest.first_use}
    return in_use, replaced
