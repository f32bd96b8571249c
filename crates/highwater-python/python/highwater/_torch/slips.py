"""Finds two slips in how a model is set up for training: weights that aren't frozen though no
optimizer holds them, and checkpointing that eval mode turns off.
"""

import re
import weakref
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from torch import Tensor
from torch._C import DisableTorchFunction
from torch.nn import Module

from .. import _native
from .facts import Facts, size, tell
from .identity_map import IdentityMap
from .method_hooks import fields_of
from .models import Models
from .shield import measured, shielded

MOST_MODULES = 1024
SWITCH = re.compile(r"_?(use_|enable_)?(grad_|gradient_|activation_)?checkpoint(ing|_activations)?")


def untrained_modules(
    layers: list[tuple[Module, str]], held: dict[int, Tensor], models: Models, is_early: bool
) -> dict[str, int]:
    """The outermost modules with no weight in an optimizer, and the bytes that get gradients there."""
    own: Counter[str] = Counter()
    trained: set[str] = set()
    seen: set[int] = set()
    for module, path in layers:
        for weight in filter(
            lambda it: it is not None and it.requires_grad, list(module._parameters.values())
        ):
            if id(weight) in held:
                trained.update(paths_down_to(path))
            elif weight.is_leaf and (is_early or weight.grad is not None):
                own[path] += 0 if id(weight) in seen else size([weight])
                seen.add(id(weight))
    # An optimizer may hold float32 copies of the weights, which get these gradients.
    copies = size(it for key, it in held.items() if models.weight_names.get(key) is None)
    if not held or copies * 2 >= own.total():
        return {}
    outermost: Counter[str] = Counter()
    for path, weight_bytes in own.items():
        if found := next((it for it in paths_down_to(path) if it and it not in trained), None):
            outermost[found] += weight_bytes
    return dict(outermost.most_common(MOST_MODULES))


def paths_down_to(path: str) -> Iterator[str]:
    """The paths of the modules around this one, from the outermost on, and then its own."""
    return accumulate(path.split("."), "{}.{}".format)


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
    def look(self, facts: Facts, optimizers: list[object], is_early: bool = False) -> None:
        """Looks at the models of a described step, at its update. The first step may run out before
        that, so it also gets an early look, when no weight has a gradient yet.
        """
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
            tell(untrained=untrained_modules(layers, held, self.models, is_early))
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
            self.check_mode(facts)
        elif Module.train is self.train and not is_early:
            # Some loops change the mode in every step, and needn't pay for the hook.
            Module.train = self.plain_train

    @shielded
    def check_mode(self, facts: Facts) -> None:
        if self.switched_on is None:
            return
        module, path = self.switched_on[0](), self.switched_on[1]
        is_skipping = module is not None and not module.training
        # A loop that is in eval mode only from each evaluation to its epoch's end has the fault too.
        if is_skipping != self.is_skipping and (is_skipping or facts.is_described):
            self.is_skipping = is_skipping
            facts.set_call("eval_mode", self.eval_lines.get(id(module)))
            tell(skips_checkpointing=path if is_skipping else None)
            if not facts.is_described:
                tell(checkpointing="off")
