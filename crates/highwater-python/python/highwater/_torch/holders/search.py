"""Decides when to look for holders, looks within a time limit, and tells the core."""

import contextlib
import gc
import sys
import time
import weakref
from types import CodeType

from torch._C import DisableTorchFunction, TensorBase
from torch.nn import Module

from ... import _native
from ..model_data import ModelData
from ..shield import shielded
from ..walk import walk
from . import garbage, objects, roots
from .graphs import follow_graphs
from .places import Holding, Place, Use
from .reach import Reach
from .stores import Stores

# A search takes at most this much of its thread's processor time, in seconds.
TIME_LIMIT = 0.050
FIRST_STEP = FIRST_CALL = 4
# The core is asked when the steps have grown by this part, or after this many seconds.
STEPS_PART = 8
SECONDS = 2.0
# Only the holders that matter most get their lines.
HOLDERS_WITH_LINES = 4
MOST_VARIABLES = 256


class Holders:
    def __init__(self, model_data: ModelData) -> None:
        self.model_data = model_data
        self.forget()

    def forget(self) -> None:
        self.steps, self.due_step, self.due_at = 0, FIRST_STEP, float("inf")
        self.calls, self.due_call = 0, FIRST_CALL
        self.stores = Stores()
        self.lengths: dict[int, int] = {}
        self.variables: dict[int, weakref.ref[object]] = {}
        # By path: the step of the latest search, the objects' bytes, and their growth in a step.
        self.objects: dict[str, tuple[int, float, float]] = {}
        # By path: the replaced models, each with its last use.
        self.replaced: dict[str, list[tuple[Use, int]]] = {}
        self.is_line_open = False

    def note_step(self, has_failed: bool) -> None:
        """Call this just before a step ends."""
        self.steps, self.calls = self.steps + 1, 0
        if has_failed or self.steps >= self.due_step or time.monotonic() >= self.due_at:
            # A failed pass may still be alive when the next step ends.
            self.due_step = self.steps + 1 + (0 if has_failed else self.steps // STEPS_PART)
            self.due_at = time.monotonic() + SECONDS
            self.check(sys.exception() if has_failed else None)

    def note_call(self) -> None:
        """Call this before a model's call. Memory can pile up in an evaluation, or in a long step."""
        self.calls += 1
        if self.calls >= self.due_call:
            self.due_call *= 2
            self.check(None)

    def end(self, error: BaseException | None) -> None:
        self.check(error, is_last=True)

    @shielded
    def check(self, error: BaseException | None, is_last: bool = False) -> None:
        for path, uses in list(self.replaced.items()):
            if any(use.last_use != last_use for use, last_use in uses):
                _native.update_holder(path, held="models_in_use")
                del self.replaced[path]
        growth = _native.suspect_memory(is_last)
        if growth is None and not self.is_line_open:
            return
        # A collection would run finalizers, and free the garbage that the search is after.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            with DisableTorchFunction():
                self.search(error, growth or 0)
        finally:
            if was_collecting:
                gc.enable()

    def search(self, error: BaseException | None, growth: int) -> None:
        """Looks in ever less likely places, until it has found half of `growth`."""
        start = time.thread_time()
        gains: dict[Holding, int | None] = {}

        def until(share: float) -> float:
            """Each part may use what those before it have left."""
            return start + share * TIME_LIMIT

        def is_done(share: float) -> bool:
            reach.queue.clear()
            gains.update({it: self.report(it) for it in reach.holdings.values() if it not in gains})
            found = sum(gain or 0 for it, gain in gains.items() if it.held != "models_in_use")
            has_graphs = any(it.graphs >= FIRST_STEP for it in gains)
            return has_graphs or found >= growth / 2 or time.thread_time() >= until(share)

        in_use, replaced = sort_by_use(self.model_data)
        reach, frames = Reach(replaced, self.lengths), roots.running_frames(error)
        if replaced or len(in_use) > 1:
            add_models_in_use(reach, in_use)
        roots.add_users(reach, frames)
        self.remember_variables(reach)
        roots.add_errors(reach, error)
        reach.run(until(0.4))
        roots.add_libraries_frames(reach, frames)
        reach.run(until(0.5))
        follow_graphs(reach, self.steps, until(0.65))
        if not is_done(0.45):
            tables = (self.model_data.models.layers, self.model_data.optimizers)
            old = [it.entries[key][0] for it in tables for key in replaced if key in it.entries]
            seeds = [*self.variables.values(), *old]
            for heads, place in garbage.cycles(seeds, reach.seen):
                reach.add(heads, place)
                reach.run(until(0.7))
        if not is_done(0.7):
            roots.add_libraries_collections(reach, until(0.7))
            reach.run(until(0.8))
            is_done(1)
        self.lengths = reach.lengths
        weights = {it: gain + it.size() / 4 for it, gain in gains.items() if gain is not None}
        self.is_line_open = False
        for holding in sorted(weights, key=weights.__getitem__)[-HOLDERS_WITH_LINES:][::-1]:
            self.report_line(holding, reach, until(0.9))

    def remember_variables(self, reach: Reach) -> None:
        """What a function's variables hold now may be garbage at a later search."""
        variables = {key: it for key, it in self.variables.items() if it() is not None}
        for value, place, _, _ in reach.queue:
            is_local = type(place.owner) is CodeType and objects.is_users_class(type(value))
            # PyTorch refuses to swap a tensor that has a weak reference.
            if is_local and not objects.is_a(value, TensorBase) and len(variables) < MOST_VARIABLES:
                with contextlib.suppress(TypeError):
                    variables[id(value)] = weakref.ref(value)
        self.variables = variables

    def report(self, holding: Holding) -> int | None:
        """Returns how much it has grown since the first step, or `None` if it holds nothing."""
        if holding.object_bytes > 4096:
            step, before, rate = self.objects.get(holding.path, (self.steps, 0, 0))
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

    def report_line(self, holding: Holding, reach: Reach, deadline: float) -> None:
        found = self.stores.candidates(holding, reach.codes, deadline)
        if not found:
            return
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


def add_models_in_use(reach: Reach, models: list[Module]) -> None:
    """Claims their weights, which a list of models or an old optimizer may refer to as well."""
    holding = reach.holdings["", "variable"] = Holding("", Place(None, ""), held="models_in_use")
    for module, _ in (part for model in models for part in walk(model, "", set())):
        for weight in list(module._parameters.values()):
            if weight is not None:
                reach.seen[id(weight)] = weight
                reach.add_storage(weight, holding, 1, is_saved=False)


def sort_by_use(model_data: ModelData) -> tuple[list[Module], dict[int, Use]]:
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
    replaced: dict[int, Use] = {
        id(root): model
        for model, root in models.items()
        if 0 < model.last_use < newest.first_use
        and (model in trained or type(root) is type(models[newest]))
    }
    in_use = [root for root in models.values() if id(root) not in replaced]
    optimizers = list(model_data.optimizers.entries.items())
    replaced |= {key: it for key, (_, it) in optimizers if 0 < it.last_use < newest.first_use}
    return in_use, replaced
