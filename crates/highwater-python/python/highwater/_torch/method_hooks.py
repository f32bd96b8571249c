"""Runs Highwater's code after the methods of a library's class."""

from collections.abc import Callable
from typing import Any

from torch._C import DisableTorchFunction

from .. import _native
from .shield import followed, shielded

# It gets the method's object, its other arguments and its keywords.
Listener = Callable[[Any, tuple[Any, ...], dict[str, Any]], None]


def fields_of(value: object) -> dict[str, Any]:
    """An object's own attributes. No property or `__getattr__` of a subclass runs."""
    fields: dict[str, Any] = object.__getattribute__(value, "__dict__")
    return fields


class MethodHooks:
    """The hooks for one library. They rest on its private names, so an error turns them all off."""

    def __init__(self, forget: Callable[[], object] = lambda: None) -> None:
        self.forget = forget
        self.are_on = True

    def after(self, kind: type, name: str, listener: Listener) -> None:
        """Calls `listener` whenever the method has returned."""

        @shielded
        def finish(*args: Any, **options: Any) -> None:
            if args and _native.is_active():
                self.run(listener, args[0], args[1:], options)

        self.run(lambda: setattr(kind, name, followed(getattr(kind, name), finish)))

    def run(self, work: Callable[..., object], *args: object) -> None:
        if not self.are_on:
            return
        try:
            with DisableTorchFunction():
                work(*args)
        except Exception:
            self.are_on = False
            self.forget()
            raise
