"""Decides where a thread's training steps begin and end."""

import sys
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, Protocol

from torch._C import _current_graph_task_id
from torch.nn import Module
from torch.optim import Optimizer

from .. import _native
from .facts import Facts
from .graphs import Graphs
from .holders.search import SECONDS, Holders
from .iterations import Iteration, Workload
from .models import Model
from .rank import Rank
from .shield import failure_text, shielded


def is_in_backward() -> bool:
    """Whether this thread is running an operation of a backward pass."""
    return bool(_current_graph_task_id() != -1)


def next_token() -> int:
    """An interruption can strike as a call returns, so a region's token is noted before it begins."""
    return _native.last_token() + 1


class Update(Protocol):
    """An optimizer's update, whose phase gives way to the passes that its closure runs."""

    marker: int

    def add(self, inner: Optimizer) -> None: ...
    def pause(self) -> None: ...
    def resume(self) -> None: ...


@dataclass(eq=False)
class OpenScope:
    name: str
    token: int


class Loops:
    """What the threads' loops share."""

    def __init__(self, holders: Holders, has_routines: bool) -> None:
        self.holders = holders
        self.has_routines = has_routines
        self.forget()

    def forget(self) -> None:
        _native.halt_routines()
        self.holders.forget()
        self.local = threading.local()
        self.rank = Rank()
        self.workload = Workload()
        self.facts = Facts()
        self.steps_begun = 0
        # The tags that each new step gets.
        self.tags: list[tuple[str, str]] = []
        # The loop that has begun the latest step. It ends with its thread.
        self.latest: weakref.ref[Loop] | None = None

    def current(self) -> "Loop":
        """This thread's loop, taken back from its routine."""
        loop: Loop | None = getattr(self.local, "loop", None)
        if loop is None:
            loop = self.local.loop = Loop(self)
        if loop.is_lent:
            loop.take_back()
        return loop

    @contextmanager
    def tagged(self, key: str, value: str) -> Iterator[None]:
        self.tags.append((key, value))
        _native.halt_routines()
        try:
            yield
        finally:
            self.tags.remove((key, value))


class Loop:
    """A step begins with a forward pass, and ends with an optimizer's update or by hand."""

    def __init__(self, loops: Loops) -> None:
        self.loops = loops
        self.step: int | None = None
        self.iteration = Iteration(loops.workload)
        self.graphs = Graphs()
        self.is_stepped_by_hand = False
        # Whether a model has run outside a step since the user last marked one.
        self.has_unmarked_calls = False
        # Whether the user has marked the end of such calls, and the step is still to be counted.
        self.owes_step = False
        # Whether the marked steps run without gradients.
        self.marks_inference = False
        # Whether the thread has run an update or marked a step, and so is known to train.
        self.trains = False
        # How many of the user's own phases are open.
        self.phases = 0
        self.scopes: list[OpenScope] = []
        self.latest_update: Update | None = None
        # The backward passes since the last step ended.
        self.passes = 0
        # Whether `model.eval()` means evaluation. Some loops train in that mode.
        self.trusts_eval_mode = True
        # Native code that repeats this class's decisions, and whether it is doing so.
        self.routine = _native.Routine()
        self.is_lent = False
        # The models whose calls it knows, if the first of those calls has begun the latest step.
        self.known_models: set[Model] = set()

    def is_measured(self) -> bool:
        """False for a thread that may only be a helper in another thread's open step."""
        if self.trains or not self.loops.workload.trains():
            return True
        other = self.loops.latest() if self.loops.latest else None
        if other is None or other is self or self.step is not None:
            return True
        return other.step is None and not other.routine.is_in_step()

    def is_settled(self) -> bool:
        """Whether only an update or the user can end the open step, and no model's call."""
        if self.step is None or self.latest_update is not None or self.phases:
            return False
        has_one_optimizer = len(self.loops.workload.optimizers) == 1
        return self.is_stepped_by_hand or (has_one_optimizer and not self.iteration.is_complete)

    def lend_calls(self, module: Module, model: Model | None, has_begun_step: bool) -> None:
        """Lets the routine take the open step's further calls like this. A recurrent cell has many."""
        self.routine.know(module, type(module).__name__, not has_begun_step)
        if model is not None and (has_begun_step or self.known_models):
            self.known_models.add(model)
        if self.graphs.calls < self.graphs.unfollowed_calls() and self.is_settled():
            self.lend(0, 0, None)

    def lend_steps(self, passes: int, optimizer: Optimizer | None) -> None:
        """Lets the routine take steps like the one that has just ended, until a search is due."""
        loops, steps = self.loops, self.loops.holders.due_step - self.loops.holders.steps - 1
        is_marked = self.is_stepped_by_hand or self.phases or self.scopes or loops.tags
        is_watched = loops.facts.is_described or self.graphs.has_new_pass
        if (
            steps > 0
            and self.step is None
            and self.known_models
            and not is_marked
            and not is_watched
        ):
            self.lend(steps, passes, optimizer)

    def lend(self, steps: int, passes: int, optimizer: Optimizer | None) -> None:
        holders, self.is_lent = self.loops.holders, self.loops.has_routines
        if self.is_lent:
            now = (0, holders.calls, self.passes, self.graphs.calls)
            most = (steps, holders.due_call - 1, passes, self.graphs.unfollowed_calls())
            seconds = min(holders.due_at - time.monotonic(), SECONDS)
            self.routine.start(self.step, now, most, seconds, optimizer)
            # Another thread may have begun a search, and halted only the routines of that time.
            if holders.searching.locked():
                _native.halt_routines()

    def take_back(self) -> None:
        progress, was_between_steps = self.routine.progress(), self.step is None
        if progress is not None:
            # An interruption must not lose the step's token, so the routine keeps it until here.
            self.step, (steps, calls, self.passes, self.graphs.calls), all_calls = progress
        self.routine.stop()
        self.is_lent = False
        if progress is None:
            return
        loops, is_in_step = self.loops, self.step is not None
        if was_between_steps:
            loops.steps_begun += steps + is_in_step
            loops.workload.repeats += steps
            if is_in_step and calls == 0:
                # The routine has begun this step, and left its first call to Python.
                loops.workload.calls.clear()
        self.iteration.has_called_model |= is_in_step and self.graphs.calls + self.passes > 0
        loops.holders.steps, loops.holders.calls = loops.holders.steps + steps, calls
        for model in self.known_models:
            model.calls_until_search -= all_calls // len(self.known_models)

    def open_update(self) -> Update | None:
        update = self.latest_update
        return update if update is not None and _native.is_open(update.marker) else None

    @shielded
    def begin_step(self) -> None:
        if self.step is None and not self.phases:
            loops = self.loops
            loops.rank.note_work()
            loops.latest = weakref.ref(self)
            loops.steps_begun += 1
            self.known_models.clear()
            for key, value in loops.tags:
                _native.tag(key, value)
            self.leave_scopes()
            self.step = next_token()
            _native.enter_step()
            self.enter_scopes_again()

    @shielded
    def end_step(self, error: str | None = None, cause: BaseException | None = None) -> None:
        if self.is_lent:
            self.take_back()
        self.iteration.end()
        if self.step is not None:
            self.loops.holders.note_step(
                error is not None, sys.exception() if cause is None else cause
            )
            self.leave_scopes(error)
            step, self.step, self.passes = self.step, None, 0
            _native.leave(step, error)
            self.enter_scopes_again()

    def end_own_step(self, error: str | None = None, cause: BaseException | None = None) -> None:
        """Ends the step, unless the user marks the steps."""
        if not self.is_stepped_by_hand and not self.phases:
            self.end_step(error, cause)

    def mark_step(self) -> None:
        """`highwater.step()`. Only the next call tells whether it stands between two steps or in
        a `with` before one, so calls that began no step are counted then.
        """
        self.count_owed_step()
        self.owes_step = self.step is None and self.has_unmarked_calls
        self.is_stepped_by_hand, self.trains, self.has_unmarked_calls = True, True, False
        self.end_step()

    def count_owed_step(self) -> None:
        if self.owes_step:
            self.owes_step, self.marks_inference = False, True
            self.begin_step()
            self.end_step()

    def end(self, error: str | None) -> None:
        """The program ends. A step that only waited for the next iteration is finished."""
        self.graphs.end(self.loops.facts, error is not None)
        self.count_owed_step()
        if error is not None or self.iteration.is_complete:
            self.end_step(error)

    @contextmanager
    def whole_step(self) -> Iterator[None]:
        self.owes_step = False
        self.begin_step()
        try:
            yield
        except Exception as error:
            self.end_step(failure_text(error))
            raise
        finally:
            self.end_step()

    def leave_scopes(self, error: str | None = None) -> None:
        """A step may begin or end inside the user's scopes, which then go on beyond that point."""
        for scope in reversed(self.scopes):
            _native.leave(scope.token, error)

    def enter_scopes_again(self) -> None:
        for scope in self.scopes:
            scope.token = next_token()
            _native.enter_scope(scope.name)

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        scope = OpenScope(name, next_token())
        try:
            self.scopes.append(scope)
            _native.enter_scope(name)
            yield
        except Exception as error:
            self.leave_own(scope.token, failure_text(error))
            raise
        finally:
            self.scopes.remove(scope)
            self.leave_own(scope.token)

    @contextmanager
    def phase(self, name: Literal["eval", "optimizer"]) -> Iterator[None]:
        token = next_token()
        self.phases += 1
        try:
            _native.enter_phase(name)
            yield
        except Exception as error:
            self.leave_own(token, failure_text(error))
            raise
        finally:
            self.phases -= 1
            self.leave_own(token)

    def leave_own(self, token: int, error: str | None = None) -> None:
        """A generator may be closed on another thread, where the token means something else."""
        if self.loops.current() is self:
            _native.leave(token, error)
