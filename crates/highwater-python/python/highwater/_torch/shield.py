"""Keeps Highwater's own Python from harming a job: from raising, and from being compiled."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from torch._C._dynamo import eval_frame

from .. import _native
from .._ending import text_of

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


def never_compiled(function: F, *, nor_its_callees: bool = False) -> F:
    """After a graph break, torch.compile would else compile `function` as a frame of its own."""
    action = eval_frame._FrameAction
    callees = action.SKIP if nor_its_callees else action.DEFAULT
    strategy = eval_frame._FrameExecStrategy(action.SKIP, callees)
    eval_frame.set_code_exec_strategy(function.__code__, strategy)
    return function


def shielded(function: Callable[P, T]) -> Callable[P, T | None]:
    """Turns an error of `function` into one warning, and hides the call from torch.compile."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T | None:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            _native.warn(
                "python_hooks",
                f"some figures may be missing, because Highwater's {function.__qualname__} failed "
                f"with {text_of(error)}. Training goes on",
            )
            return None

    return never_compiled(call, nor_its_callees=True)


@shielded
def leave_failed(since: int, error: BaseException) -> None:
    _native.leave_since(since, text_of(error))
