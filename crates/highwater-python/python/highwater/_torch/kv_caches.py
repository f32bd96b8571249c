"""Names the tensors in the `Cache` objects of transformers."""

import weakref
from types import ModuleType
from typing import Any

from torch import Tensor

from .. import _native
from .method_hooks import MethodHooks, fields_of

NAME = "KV cache"

# The growth of named memory is no leak, but a pile of old requests' caches is one. So only the
# caches that were used last keep the name: enough for two models with an encoder each.
NAMED_CACHES = 4


class NamedCache:
    """The tensors that have been named for one cache. They may outlive it."""

    def __init__(self, cache: object) -> None:
        self.cache = weakref.ref(cache)
        # By the layer's `id`.
        self.tensors: dict[int, list[weakref.ref[Tensor]]] = {}

    def name(self, layers: list[object]) -> None:
        """A tensor that needs a gradient is left out: in training, keys and values are activations."""
        for layer in layers:
            named = self.tensors[id(layer)] = []
            for value in list(fields_of(layer).values()):
                if issubclass(type(value), Tensor) and not value.requires_grad:
                    named.append(weakref.ref(value))
                    _native.mark_named(value, NAME)

    def take_name_back(self) -> None:
        for references in list(self.tensors.values()):
            for reference in references:
                if (tensor := reference()) is not None:
                    _native.unmark(tensor)


# The last used is at the end.
_named: list[NamedCache] = []
_hooks = MethodHooks()


def layers_of(cache: object) -> list[object]:
    layers = None if cache is None else fields_of(cache).get("layers")
    return layers if type(layers) is list else []


def name_layers(cache: object, layers: list[object]) -> None:
    """It runs for each layer of each token, so the cache that was used last is found first."""
    if _named and _named[-1].cache() is cache:
        _named[-1].name(layers)
        return
    known = next((named for named in _named if named.cache() is cache), None)
    named = known or NamedCache(cache)
    in_order = [*(other for other in _named if other is not named), named]
    _named[:] = in_order[-NAMED_CACHES:]
    for old in in_order[:-NAMED_CACHES]:
        old.take_name_back()
    named.name(layers if known else layers_of(cache))


def after_update(cache: object, args: tuple[Any, ...], options: dict[str, Any]) -> None:
    index = args[2] if len(args) > 2 else options.get("layer_idx")
    if type(index) is int:
        name_layers(cache, layers_of(cache)[index : index + 1])


def after_reordering(cache: object, *_arguments: object) -> None:
    name_layers(cache, layers_of(cache))


def install(module: ModuleType) -> None:
    _hooks.after(module.Cache, "update", after_update)
    _hooks.after(module.Cache, "reorder_cache", after_reordering)
