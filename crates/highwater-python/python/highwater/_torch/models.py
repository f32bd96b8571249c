"""The known models: it names their layers, counts their tensors, and keeps none of them alive."""

import weakref
from dataclasses import dataclass

import torch
from torch.nn import Module

from .. import _native
from . import averages, fsdp, integrations
from .identity_map import IdentityMap
from .parents import Parents
from .prefixes import Prefix, Prefixes
from .tensors import mark, mark_weights
from .walk import class_name, is_compiled, walk

# A replaced tensor is found at once. Only one that a layer gains waits for the next search, and
# searches are at least this many calls apart, or as many as the model has layers.
CALLS_BETWEEN_SEARCHES = 64
# As the run goes on, they come to be this many times further apart.
LATE_SPACING = 16


def has_weights(module: Module) -> bool:
    parts = (part for part, _ in walk(module, "", set()))
    return any(weight is not None for part in parts for weight in list(part._parameters.values()))


@dataclass(eq=False)
class Model:
    root: weakref.ref[Module]
    prefix: Prefix
    # The first search comes soon, since some layers make tensors in their first call.
    calls_until_search: int = 2
    # The numbers of its first and its latest call, among the calls of all models.
    first_use: int = 0
    last_use: int = 0


class Layer:
    def __init__(self, module: Module, model: Model) -> None:
        self.model = model
        self.path = ""
        self.name = _native.ModuleName(id(module))
        self.weights = _native.Weights()
        # Whether it has been called in training mode.
        self.has_trained = False


class Models:
    def __init__(self, has_shim: bool) -> None:
        self.has_shim = has_shim
        self.layers: IdentityMap[Layer] = IdentityMap()
        # By the weight's `id`.
        self.weight_names: IdentityMap[str] = IdentityMap()
        self.parents = Parents()
        self.prefixes = Prefixes()
        self.sampled_gpus: set[int] = set()
        self.calls = 0

    def add(self, root: Module) -> None:
        """Names the model's layers. A second model's names begin with its class."""
        parts = {id(module): self.layers.get(id(module)) for module, _ in walk(root, "", set())}
        known = (layer.model for layer in parts.values() if layer is not None)
        # A wrapper such as DDP's takes the place of the model inside it.
        inner = next((it for it in known if it.root() is None or id(it.root()) in parts), None)
        prefix = inner.prefix if inner else self.prefixes.take(class_name(root))
        model = Model(weakref.ref(root), prefix)
        for module, path in walk(root, prefix.text, set()):
            self.name_layer(module, path, model)
            self.mark_layer(module)

    def name_layer(self, module: Module, path: str, model: Model) -> None:
        layer = self.layers.get(id(module)) or self.layers.put(module, Layer(module, model))
        layer.model, layer.path = model, path
        if path.rpartition(".")[2].isdigit():
            _native.name_class(path, type(module).__name__)
        compiled = is_compiled(module)
        layer.name.set(path or ("compiled" if compiled else ""), compiled)

    def mark_layer(self, module: Module) -> None:
        """Counts the module's own tensors."""
        layer = self.layers.get(id(module))
        if layer is None or averages.has_layer(module):
            return
        # `functional_call` puts other tensors in the parameters' places for a while.
        kind = torch.Tensor if isinstance(module, torch.jit.ScriptModule) else torch.nn.Parameter
        parameters = list(module._parameters.items())
        named = {name: fsdp.at_rest(it) for name, it in parameters if isinstance(it, kind)}
        weights = _native.Weights()
        mark_weights(list(named.values()), weights, id(module))
        layer.weights = weights
        for name, weight in named.items():
            self.weight_names.put(module, f"{layer.path}.{name}".lstrip("."), id(weight))
        mark(list(module._buffers.values()), "other", id(module))
        if not self.has_shim:
            gpus = {weight.device.index for weight in named.values() if weight.is_cuda}
            for gpu in gpus - self.sampled_gpus:
                self.sampled_gpus.add(gpu)
                _native.sample_whole_gpu(gpu)

    def search(self, start: Module, path: str, model: Model) -> int:
        """Names the new layers from `start` on, and counts all tensors. Returns the layers' number."""
        seen: set[int] = set()
        for module, own_path in walk(start, path, seen):
            if self.layers.get(id(module)) is None:
                self.name_layer(module, own_path, model)
            self.mark_layer(module)
        return len(seen)

    def note_child(self, parent: Module, name: str, child: Module) -> None:
        """Takes in a module that is about to be put into another."""
        integrations.install_imported()
        self.parents.note(parent, name, child)
        layer = self.layers.get(id(parent))
        if layer is not None and self.layers.get(id(child)) is None:
            self.search(child, f"{layer.path}.{name}".lstrip("."), layer.model)

    def note_call(self, module: Module) -> Layer | None:
        """Takes in a module that no other has called. Returns `None` if it is in no model."""
        integrations.install_imported()
        layer = self.layers.get(id(module))
        if layer is None and has_weights(module):
            self.add(list(self.parents.outward_from(module))[-1])
            layer = self.layers.get(id(module))
        if layer is None:
            return None
        model = layer.model
        model.last_use = self.calls = self.calls + 1
        model.first_use = model.first_use or self.calls
        model.calls_until_search -= 1
        if model.calls_until_search <= 0:
            root = model.root()
            start, path = (module, layer.path) if root is None else (root, model.prefix.text)
            least = max(self.search(start, path, model), CALLS_BETWEEN_SEARCHES)
            model.calls_until_search = min(max(least, self.calls // 2), least * LATE_SPACING)
        return layer
