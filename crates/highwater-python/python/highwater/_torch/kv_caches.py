"""Has the tensors in the `Cache` objects of transformers named."""

from types import ModuleType

from .. import _native
from .shield import followed


def install(module: ModuleType) -> None:
    cache = module.Cache
    cache.update = followed(cache.update, _native.name_updated_layer)
    _native.hook_followed(cache.update, _native.name_updated_layer)
    cache.reorder_cache = followed(cache.reorder_cache, _native.name_all_layers)
