"""Keeps the parameters, gradients and optimizer state of the known models counted."""

from weakref import WeakKeyDictionary

import torch
from torch.nn import Module
from torch.optim import Optimizer

from .. import _native
from .tensors import mark, mark_weight, tensors_in

# Looking at every tensor takes about a millisecond, and the shim reports new gradients by itself.
FIRST_STEPS = 3
STEPS_BETWEEN_LOOKS = 64


def weights_of(optimizer: Optimizer) -> list[torch.Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def note_gradient(weight: torch.Tensor, name: str) -> None:
    gpu = weight.device.index if weight.is_cuda else None
    size = sum(part.nbytes for part in tensors_in(weight))
    _native.note_gradient(gpu, name, size, weight.grad is not None)


class ModelData:
    """The known models and optimizers. It keeps none of them alive."""

    def __init__(self, has_shim: bool) -> None:
        self.has_shim = has_shim
        # Each model has the prefix of its weights' names.
        self.models: WeakKeyDictionary[Module, str] = WeakKeyDictionary()
        # Each optimizer has the names of the weights that have had no gradient yet, by their `id`.
        self.optimizers: WeakKeyDictionary[Optimizer, dict[int, str]] = WeakKeyDictionary()
        self.sampled_gpus: set[int] = set()
        # Whether every tensor is looked at in this step.
        self.is_due = True
        # FSDP makes the gradients of its shards outside the autograd engine.
        self.is_sharded = False

    def add_model(self, model: Module, prefix: str) -> None:
        self.models[model] = prefix
        self.mark_model(model)

    def mark_model(self, model: Module) -> None:
        weights = list(model.parameters())
        self.is_sharded |= any(hasattr(weight, "__tensor_flatten__") for weight in weights)
        for weight in weights:
            mark_weight(weight)
        mark(list(model.buffers()), "other")
        if not self.has_shim:
            for gpu in {weight.device.index for weight in weights if weight.is_cuda}:
                if gpu not in self.sampled_gpus:
                    self.sampled_gpus.add(gpu)
                    _native.sample_whole_gpu(gpu)

    def mark_optimizer(self, optimizer: Optimizer) -> None:
        for weight in weights_of(optimizer):
            mark_weight(weight)
        mark(optimizer.state, "optimizer")

    def before_step(self, step: int) -> None:
        self.is_due = step < FIRST_STEPS or step % STEPS_BETWEEN_LOOKS == 0
        if self.is_due:
            for model in list(self.models):
                self.mark_model(model)

    def before_update(self, optimizer: Optimizer) -> None:
        is_new = optimizer not in self.optimizers
        if is_new:
            self.optimizers[optimizer] = self.names_of_trained(optimizer)
        if is_new or self.is_due or self.is_sharded:
            self.mark_optimizer(optimizer)
        if waiting := self.optimizers[optimizer]:
            for weight in weights_of(optimizer):
                if id(weight) in waiting and weight.grad is not None:
                    note_gradient(weight, waiting.pop(id(weight)))
                elif id(weight) in waiting and is_new:
                    note_gradient(weight, waiting[id(weight)])

    def after_update(self, optimizer: Optimizer, known_states: int) -> None:
        if self.is_due or len(optimizer.state) != known_states:
            mark(optimizer.state, "optimizer")

    def names_of_trained(self, optimizer: Optimizer) -> dict[int, str]:
        names = {
            id(weight): name
            for model, prefix in self.models.items()
            for name, weight in model.named_parameters(prefix)
        }
        number = len(self.optimizers) + 1
        return {
            id(weight): names.get(id(weight), f"weight {place} of optimizer {number}")
            for place, weight in enumerate(weights_of(optimizer))
            if weight.requires_grad
        }
