"""Decides where the training loop's steps begin and end."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from .. import _native
from .._ending import text_of
from .shield import shielded


@dataclass(eq=False)
class OpenScope:
    name: str
    token: int


class Loop:
    """A step begins with a forward pass, and ends with an optimizer's update or by hand."""

    def __init__(self, before_step: Callable[[int], None]) -> None:
        self.before_step = before_step
        # The thread that has begun the latest step. Only its modules are scopes.
        self.thread = threading.get_ident()
        self.step: int | None = None
        self.steps_begun = 0
        self.is_stepped_by_hand = False
        # How many of the user's own phases are open.
        self.phases = 0
        self.scopes: list[OpenScope] = []
        # The tags that each new step gets.
        self.tags: list[tuple[str, str]] = []
        self.is_in_module = False
        self.is_in_backward = False
        self.is_in_update = False
        # The backward passes of the latest step.
        self.passes = 0
        # Whether `model.eval()` means evaluation. Some loops train in that mode.
        self.trusts_eval_mode = True

    def is_here(self) -> bool:
        """Whether the loop runs on this thread, or is free to move to it."""
        is_idle = self.step is None and not self.scopes and not self.phases
        return (is_idle or self.thread == threading.get_ident()) and _native.is_active()

    @shielded
    def begin_step(self) -> None:
        if self.step is None and not self.phases and self.is_here():
            self.thread = threading.get_ident()
            self.before_step(self.steps_begun)
            self.steps_begun, self.passes = self.steps_begun + 1, 0
            for key, value in self.tags:
                _native.tag(key, value)
            self.leave_scopes()
            self.step = _native.enter_step()
            self.enter_scopes_again()

    @shielded
    def end_step(self, error: str | None = None) -> None:
        if self.step is not None and self.is_here():
            self.leave_scopes(error)
            step, self.step = self.step, None
            _native.leave(step, error)
            self.enter_scopes_again()

    @shielded
    def end_own_step(self, error: BaseException | None = None) -> None:
        """Ends the step, unless the user marks the steps."""
        if not self.is_stepped_by_hand and not self.phases:
            self.end_step(None if error is None else text_of(error))

    def end_step_by_hand(self) -> None:
        self.is_stepped_by_hand = True
        self.end_step()

    @contextmanager
    def whole_step(self) -> Iterator[None]:
        self.begin_step()
        try:
            yield
        except Exception as error:
            self.end_step(text_of(error))
            raise
        finally:
            self.end_step()

    @contextmanager
    def tagged(self, key: str, value: str) -> Iterator[None]:
        self.tags.append((key, value))
        try:
            yield
        finally:
            self.tags.remove((key, value))

    def leave_scopes(self, error: str | None = None) -> None:
        """A step may begin or end inside the user's scopes, which then go on beyond that point."""
        for scope in reversed(self.scopes):
            _native.leave(scope.token, error)

    def enter_scopes_again(self) -> None:
        for scope in self.scopes:
            scope.token = _native.enter_scope(scope.name)

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        scope = OpenScope(name, _native.enter_scope(name))
        scopes = self.scopes if self.thread == threading.get_ident() else []
        scopes.append(scope)
        try:
            yield
        except Exception as error:
            _native.leave(scope.token, text_of(error))
            raise
        finally:
            scopes.remove(scope)
            _native.leave(scope.token)

    @contextmanager
    def phase(self, name: Literal["eval", "optimizer"]) -> Iterator[None]:
        token, count = _native.enter_phase(name), int(self.thread == threading.get_ident())
        self.phases += count
        try:
            yield
        except Exception as error:
            _native.leave(token, text_of(error))
            raise
        finally:
            self.phases -= count
            _native.leave(token)
