"""Keeps the parameters, gradients and optimizer state of the known models counted."""

from dataclasses import dataclass, field

import torch
from torch._C import DisableTorchFunction
from torch.nn import Module
from torch.optim import Optimizer

from .. import _native
from . import averages, ddp
from .identity_map import IdentityMap
from .models import Models
from .shield import shielded
from .slips import Slips
from .tensors import mark, mark_weights, tensors_in


def weights_of(optimizer: Optimizer) -> list[torch.Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


@dataclass
class KnownOptimizer:
    number: int
    weights: _native.Weights = field(default_factory=_native.Weights)
    # As of its last update: its number of groups, or 0 before the first, and `unseen_gradients`.
    groups: int = 0
    unseen_gradients: int = 0
    # How many calls of models had come before that update.
    last_use: int = 0


class ModelData:
    """The known models and optimizers. It looks at their tensors only when something has changed."""

    def __init__(self, has_shim: bool, sees_assignments: bool) -> None:
        self.has_shim = has_shim
        self.sees_assignments = sees_assignments
        self.models = Models(has_shim)
        self.slips = Slips(self.models)
        self.optimizers: IdentityMap[KnownOptimizer] = IdentityMap()
        self.optimizer_count = 0

    def forget(self) -> None:
        for table in (self.models.layers, self.models.weight_names, self.optimizers):
            table.clear()
        averages.forget()

    def known(self, optimizer: Optimizer) -> KnownOptimizer:
        if known := self.optimizers.get(id(optimizer)):
            return known
        self.optimizer_count += 1
        return self.optimizers.put(optimizer, KnownOptimizer(self.optimizer_count))

    def mark_replaced(self) -> None:
        """Counts the tensors that have taken the place of freed model data."""
        if keys := _native.take_replaced():
            self.mark_owners(keys)

    @shielded
    def mark_owners(self, keys: set[int]) -> None:
        for key in keys:
            averages.mark(key)
            ddp.note_freed(key)
            if isinstance(module := self.models.layers.owner(key), Module):
                self.models.mark_layer(module)
            elif isinstance(optimizer := self.optimizers.owner(key), Optimizer):
                self.mark_optimizer(optimizer)

    def mark_optimizer(self, optimizer: Optimizer) -> None:
        # A model's weights are its layers' to watch.
        names, weights = self.models.weight_names, self.known(optimizer).weights
        loose = [weight for weight in weights_of(optimizer) if names.get(id(weight)) is None]
        mark_weights(loose, weights, id(optimizer))
        mark(optimizer.state, "optimizer", id(optimizer))

    def before_update(self, optimizer: Optimizer) -> None:
        """This thread is about to use the gradients, so it may read them."""
        self.mark_replaced()
        known, unseen = self.known(optimizer), _native.unseen_gradients()
        known.last_use = self.models.calls
        is_new = known.groups != len(optimizer.param_groups)
        if not is_new and known.unseen_gradients == unseen and self.sees_assignments:
            return
        known.groups, known.unseen_gradients = len(optimizer.param_groups), unseen
        if is_new:
            self.mark_optimizer(optimizer)
        with DisableTorchFunction():
            for place, weight in enumerate(weights_of(optimizer)):
                gradient = weight.grad if weight.is_leaf else None
                if gradient is not None:
                    _native.note_gradient_of(weight)
                    mark(gradient, "gradients")
                if is_new and weight.requires_grad:
                    name = self.models.weight_names.get(id(weight))
                    known.weights.add_trained(
                        weight,
                        weight.device.index if weight.is_cuda else None,
                        name or f"weight {place} of optimizer {known.number}",
                        sum(part.numel() * part.itemsize for part in tensors_in(weight)),
                        gradient is not None,
                    )
