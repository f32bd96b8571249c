"""Finds two slips in how a model is set up for training: weights that aren't frozen though no
optimizer holds them, and checkpointing that eval mode turns off.
"""

import re
import weakref
from collections import Counter
from typing import Any

from torch import Tensor
from torch._C import DisableTorchFunction
from torch.nn import Module

from .. import _native
from .facts import MOST_LISTED, Facts, size, tell
from .identity_map import IdentityMap
from .method_hooks import fields_of
from .models import Models
from .shield import measured, shielded

SWITCH = re.compile(r"_?(use_|enable_)?(grad_|gradient_|activation_)?checkpoint(ing|_activations)?")


def untrained_weights(
    layers: list[tuple[Module, str]], held: dict[int, Tensor], models: Models
) -> list[dict[str, object]]:
    found: dict[int, tuple[str, int]] = {}
    for module, path in layers:
        for weight in list(module._parameters.values()):
            is_free = weight is not None and id(weight) not in held and weight.requires_grad
            if is_free and weight.is_leaf and weight.grad is not None:
                found[id(weight)] = (re.sub(r"(?<![^.])\d+(?![^.])", "*", path), size([weight]))
    # An optimizer may hold float32 copies of the weights, which get these gradients.
    copies = size(it for key, it in held.items() if models.weight_names.get(key) is None)
    if copies * 2 >= sum(each for _, each in found.values()):
        return []
    alike = sorted(Counter(found.values()).items(), key=lambda it: -it[0][1] * it[1])
    return [{"layer": it[0], "bytes": it[1], "count": count} for it, count in alike[:MOST_LISTED]]


class Slips:
    def __init__(self, models: Models) -> None:
        self.models = models
        # The outermost module that is set to checkpoint and its path, and whether it was in eval mode.
        self.switched_on: tuple[weakref.ref[Module], str] | None = None
        self.is_skipping = False
        # The line that has last put each module into eval mode.
        self.eval_lines: IdentityMap[str | None] = IdentityMap()
        self.plain_train = Module.train
        self.train = Module.train = measured(Module.train, self.note_mode)

    @shielded
    def note_mode(self, args: tuple[Any, ...], options: dict[str, Any]) -> None:
        if False in (*args[1:2], options.get("mode")) and args[0]._modules:
            self.eval_lines.put(args[0], _native.user_line())

    @shielded
    def look(self, facts: Facts, optimizers: list[object]) -> None:
        """Looks at the models of a described step, at its update."""
        groups = (group for it in optimizers for group in fields_of(it).get("param_groups", ()))
        held = {id(weight): weight for group in groups for weight in group["params"]}
        layers: list[tuple[Module, str]] = []
        # For each model, whether each of its trainable weights is in an optimizer.
        trained: dict[int, set[bool]] = {key: set() for key in facts.models}
        with DisableTorchFunction():
            for module in self.models.layers.owners():
                layer = self.models.layers.get(id(module))
                if isinstance(module, Module) and layer and id(layer.model.root()) in trained:
                    layers.append((module, layer.path))
                    weights = (it for it in module._parameters.values() if it is not None)
                    trained[id(layer.model.root())] |= {
                        id(it) in held for it in weights if it.requires_grad
                    }
            tell(untrained=untrained_weights(layers, held, self.models))
        lines = (facts.models[key] for key, answers in trained.items() if answers == {False})
        facts.set_call("untrained_model", next(lines, None))
        switched_on = [
            (module, path)
            for module, path in layers
            if any(it is True and SWITCH.fullmatch(key) for key, it in fields_of(module).items())
        ]
        if switched_on:
            module, path = min(switched_on, key=lambda it: (it[0].training, len(it[1])))
            self.switched_on = (weakref.ref(module), path)
        elif Module.train is self.train:
            # Some loops change the mode in every step, and needn't pay for the hook.
            Module.train = self.plain_train

    @shielded
    def check_mode(self, facts: Facts) -> None:
        module = self.switched_on[0]() if self.switched_on else None
        if self.switched_on and module is not None and not module.training and not self.is_skipping:
            self.is_skipping = True
            facts.set_call("eval_mode", self.eval_lines.get(id(module)))
            tell(skips_checkpointing=self.switched_on[1])
            if not facts.is_described:
                tell(checkpointing="off")
