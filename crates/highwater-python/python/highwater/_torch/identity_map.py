"""A table that keeps nothing alive."""

import functools
import weakref
from typing import Generic, TypeVar

V = TypeVar("V")


class IdentityMap(Generic[V]):
    """Holds each value under an `id`, for as long as the value's owner lives.

    No Python runs when an owner dies. `weakref`'s own tables do run some, and Python drops the error
    of a signal handler that strikes there. They also call their keys' `__hash__` and `__eq__`.
    """

    def __init__(self) -> None:
        self.entries: dict[int, tuple[weakref.ref[object], V]] = {}

    def put(self, owner: object, value: V, key: int | None = None) -> V:
        """The key is the owner's `id`, unless one is given."""
        key = id(owner) if key is None else key
        remove = functools.partial(self.entries.pop, key)
        self.entries[key] = (weakref.ref(owner, remove), value)
        return value

    def get(self, key: int) -> V | None:
        entry = self.entries.get(key)
        return None if entry is None else entry[1]

    def owner(self, key: int) -> object:
        entry = self.entries.get(key)
        return None if entry is None else entry[0]()

    def owners(self) -> list[object]:
        owners = (reference() for reference, _ in list(self.entries.values()))
        return [owner for owner in owners if owner is not None]

    def __len__(self) -> int:
        return len(self.entries)

    def clear(self) -> None:
        self.entries.clear()

    def values(self) -> list[V]:
        return [value for _, value in list(self.entries.values())]

    def remove(self, key: int) -> None:
        self.entries.pop(key, None)
