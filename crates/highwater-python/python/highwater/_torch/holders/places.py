"""The way to an object in the code's own names, and what lies at its end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

Held = Literal["data", "models_in_use", "old_models", "traceback"]
Keeper = Literal["variable", "cache", "cycle", "endless_iterator", "hooks", "metric"]

# Stands for any index or key, since those may be private.
ITEM = "[…]"
LONGEST_PATH = 160


class Place:
    """A variable, an attribute or the items of a collection.

    `owner` is what has the name: an object, a function's code, or a module's globals.
    """

    items: int | None = None
    limit: int | None = None
    # Whether this is the holder of all that lies beyond it, so that paths end here.
    is_final = False
    keeper: Keeper = "variable"
    # Whether a library's collection here has grown, although no search has looked into it before.
    has_grown = False
    # The line to change, if no line stores into it.
    source: str | None = None
    # The line to name if none is found that stores into it.
    definition: str | None = None
    # Other names by which the user's code may speak of it.
    aliases: Sequence[str] = ()

    def __init__(self, parent: "Place | None", name: str, owner: Any = None) -> None:
        self.parent, self.name, self.owner = parent, name, owner

    def child(self, name: object, owner: Any = None) -> "Place":
        if self.is_final:
            return self
        return Place(self, name if type(name) is str and name.isidentifier() else ITEM, owner)

    def end_as(self, keeper: Keeper) -> "Place":
        """Makes this the holder of all beyond it, unless it is one already."""
        if not self.is_final:
            self.is_final, self.keeper = True, keeper
        return self

    def names(self) -> Iterator["Place"]:
        """The places on the way here that have a name, from the last to the first."""
        place: Place | None = self
        while place is not None:
            if place.name != ITEM:
                yield place
            place = place.parent

    def is_private(self) -> bool:
        """Whether the way here leads through a library's own variables or attributes."""
        return any(it.name[:1] == "_" or it.name.endswith("()") for it in self.names())

    def path(self) -> str:
        parts: list[str] = []
        place = next(self.names(), None)
        while place is not None and place.parent is not None:
            parts.append(ITEM if place.name == ITEM else f".{place.name}")
            place = place.parent
        path = "".join([place.name if place else "", *reversed(parts)])
        return path if len(path) <= LONGEST_PATH else f"…{path[-LONGEST_PATH:]}"


class Use(Protocol):
    """When a model or an optimizer was last used."""

    last_use: int


@dataclass(eq=False)
class Holding:
    """What one search has found at one path. Sizes from a sample are scaled up to the whole."""

    path: str
    place: Place
    keeper: Keeper = "variable"
    items: int | None = None
    limit: int | None = None
    held: Held = "data"
    # By their GPU and address: the bytes, and how many of them its tensors cover.
    blocks: dict[tuple[int | None, int], tuple[float, float | None]] = field(default_factory=dict)
    object_bytes: float = 0
    objects_per_step: float = 0
    # The autograd nodes that are still to be looked at, each with its scale.
    nodes: list[tuple[Any, float]] = field(default_factory=list)
    graphs: int = 0
    state_dicts: float = 0
    replaced: list[Use] = field(default_factory=list)

    def size(self) -> float:
        return sum(size for size, _ in self.blocks.values())

    def is_one_state_dict(self) -> bool:
        """A checkpoint may have the weights of a few models, such as a GAN's and their averages."""
        return 0 < self.state_dicts <= 4
