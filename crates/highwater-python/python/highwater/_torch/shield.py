"""Keeps Highwater's own Python from harming a job: from raising, and from being compiled."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from torch._C._dynamo import eval_frame
from torch.compiler import is_compiling

from .. import _native
from .._errors import hide_own_frame, raise_if_interruption, text_of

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
            raise_if_interruption(error)
            _native.warn(
                "python_hooks",
                f"some figures may be missing, because Highwater's {function.__qualname__} failed "
                f"with {text_of(error)}. Training goes on",
            )
            return None

    return never_compiled(call, nor_its_callees=True)


@shielded
def failure_text(error: BaseException) -> str | None:
    """`None` for the exception with which checkpointing ends a layer's second run early."""
    return None if type(error).__name__ == "_StopRecomputationError" else text_of(error)


class Call:
    """What Highwater does at the end of one of PyTorch's calls. Subclasses define the methods."""

    # If there is one, it runs while the regions that the call has entered are still open.
    before_leaving: Any = None
    # Runs once they are closed, with the text of the call's error or `None`.
    after_leaving: Any
    # Whether `after_leaving` has anything to do after a call that succeeds.
    follows_success = True


def measured(
    function: Callable[..., Any], begin: Callable[[tuple[Any, ...], dict[str, Any]], Call | None]
) -> Any:
    """Wraps a function of PyTorch's, whose arguments, result and errors pass through untouched.

    `begin` sees the arguments. The phases and modules that it enters end with the call, even if an
    interruption strikes in between.
    """

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return function(*args, **kwargs)
        since, call, failure = _native.last_token(), None, None
        try:
            call = begin(args, kwargs) if _native.is_active() else None
            return function(*args, **kwargs)
        except BaseException as error:
            hide_own_frame(error)
            failure = failure_text(error)
            raise
        finally:
            try:
                if call is not None and call.before_leaving is not None:
                    call.before_leaving()
            finally:
                _native.leave_since(since, failure)
            if call is not None and (call.follows_success or failure is not None):
                call.after_leaving(failure)

    return never_compiled(wrapper)


def preceded(
    function: Callable[..., Any], prepare: Callable[[list[Any], dict[str, Any]], None]
) -> Any:
    """Wraps a function.

    The shielded `prepare` runs first, measured or not, and may change the arguments.
    """

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        arguments = list(args)
        try:
            if not is_compiling():
                prepare(arguments, kwargs)
            return function(*arguments, **kwargs)
        except BaseException as error:
            hide_own_frame(error)
            raise

    return never_compiled(wrapper)


def followed(function: Callable[..., Any], finish: Callable[..., None]) -> Any:
    """Wraps a function. The shielded `finish` gets the arguments of each call that has returned."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            result = function(*args, **kwargs)
            if not is_compiling():
                finish(*args, **kwargs)
            return result
        except BaseException as error:
            hide_own_frame(error)
            raise

    return never_compiled(wrapper)
