"""Tells the core what the loop already does, so that no cure advises it.

The models are looked at only in described stretches, and once in each.
"""

import json
import re
import sys
import threading
from collections import Counter
from collections.abc import Iterable
from types import FrameType
from typing import Any, Literal

import torch
from torch._C import DisableTorchFunction
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from .. import _native
from .identity_map import IdentityMap
from .places import note_launched
from .shield import shielded
from .tensors import tensors_in
from .walk import is_compiled, walk

Call = Literal[
    "forward",
    "backward",
    "update",
    "new_optimizer",
    "evaluate",
    "unused_graph",
    "graph_in_evaluation",
    "retain_graph",
    "eval_mode",
    "untrained_model",
]

# By how the names of the modules begin that run their loops.
LIBRARIES = {
    "transformers.trainer": "transformers",
    "lightning.pytorch.": "lightning",
    "pytorch_lightning.": "lightning",
}
DTYPES = {torch.float64: "f64", torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}
SHARDED = {"FSDPModule", "FullyShardedDataParallel"}
# The values of state for each value of a weight, and the settings that each add one.
STATE_COPIES: dict[str, tuple[int, tuple[str, ...]]] = {
    "SGD": (0, ("momentum",)),
    "RMSprop": (1, ("momentum", "centered")),
    **dict.fromkeys(["Adagrad", "ASGD", "Lion", "Muon"], (1, ())),
    **dict.fromkeys(["Adam", "AdamW"], (2, ("amsgrad",))),
    **dict.fromkeys(["Adadelta", "Adamax", "NAdam", "RAdam", "Rprop"], (2, ())),
}
NUMBERED_LAYER = re.compile(r"((?:[^.\d][^.]*\.)*)\d+")
MOST_LISTED = 64
# A net widens if its last layer's largest weight is so many times that of its first.
WIDENING = 8
MOST_MODELS = MOST_OPTIMIZERS = 16


def tell(**facts: object) -> None:
    """Replaces these fields of the core's `Facts`."""
    # A layer's size may be an integer of NumPy.
    _native.update_facts(json.dumps(facts, default=int))


def size(weights: Iterable[torch.Tensor]) -> int:
    # A tracer would record the question for the size of a tensor whose shape is symbolic.
    parts = (it for it in tensors_in(list(weights)) if not it._has_symbolic_sizes_strides)
    return sum(part.numel() * part.itemsize for part in parts)


def running_library() -> str | None:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        name = str(frame.f_globals.get("__name__"))
        for prefix, library in LIBRARIES.items():
            if name.startswith(prefix):
                return library
        frame = frame.f_back
    return None


def optimizer_facts(optimizer: Optimizer, groups: list[dict[str, Any]]) -> dict[str, object]:
    weights = [weight for group in groups for weight in group["params"] if weight.requires_grad]
    name, settings = type(optimizer).__name__, groups[0]
    facts: dict[str, object] = {"name": name, "weight_bytes": size(weights)}
    if settings.get("fused"):
        facts["update"] = "fused"
    elif "foreach" in settings:
        is_default = settings["foreach"] is None and not settings.get("differentiable")
        is_foreach = settings["foreach"] or (is_default and all(it.is_cuda for it in weights))
        facts["update"] = "foreach" if is_foreach else "single"
    if name in STATE_COPIES:
        copies, options = STATE_COPIES[name]
        facts["state_copies"] = copies + sum(bool(settings.get(option)) for option in options)
    return facts


def checkpoint_methods(module: Module) -> list[str]:
    """The methods by which transformers and timm turn checkpointing on."""
    kind = type(module)
    if getattr(kind, "supports_gradient_checkpointing", None) is True:
        return ["gradient_checkpointing_enable", *([] if vars(module)["training"] else ["train"])]
    return ["set_grad_checkpointing"] if hasattr(kind, "set_grad_checkpointing") else []


def model_facts(modules: list[tuple[Module, str]]) -> dict[str, object]:
    """The facts of the modules of all models that a training step calls."""
    dtypes: Counter[str | None] = Counter()
    layers: Counter[str] = Counter()
    facts: dict[str, object] = {}
    largest_weights: dict[str, int] = {}
    for module, path in modules:
        for weight in filter(lambda it: it is not None, module._parameters.values()):
            dtypes[DTYPES.get(weight.dtype)] += (weight_bytes := size([weight]))
            if weight.dim() > 1 and (layer := NUMBERED_LAYER.match(path)):
                largest_weights[layer[0]] = max(largest_weights.get(layer[0], 0), weight_bytes)
        if numbered := NUMBERED_LAYER.fullmatch(path):
            layers[numbered[1]] += 1
        if not facts.get("checkpoint_methods"):
            facts["checkpoint_methods"] = checkpoint_methods(module)
        if isinstance(module, torch.nn.Linear):
            facts["outputs"] = module.out_features
        if isinstance(module, DistributedDataParallel):
            facts["parallelism"] = "ddp"
        elif not SHARDED.isdisjoint(kind.__name__ for kind in type(module).__mro__):
            facts["parallelism"] = "fsdp"
        if is_compiled(module) or vars(module).get("_compiled_call_impl") is not None:
            facts["is_compiled"] = True
    dtype = max(dtypes, key=dtypes.__getitem__, default=None)
    widths = list(largest_weights.values())
    return facts | {
        "weights_dtype": dtype,
        "layers": dict(layers.most_common(MOST_LISTED)),
        "modules": sum(not isinstance(module, torch.nn.ModuleList) for module, _ in modules),
        "is_widening": len(widths) > 1 and widths[-1] >= WIDENING * widths[0],
    }


class Facts:
    def __init__(self) -> None:
        self.calls: dict[Call, str | None] = {}
        # By the `id` of their groups.
        self.optimizers: IdentityMap[dict[str, object]] = IdentityMap()
        self.training_threads: set[int] = set()
        self.is_checkpointing_known = False
        self.is_compiled = False
        # Whether the running step is described, that step, and the line that calls each model in it,
        # by the model's `id`.
        self.is_described = False
        self.step = -1
        self.models: dict[int, str | None] = {}
        self.weight_bytes = 0

    def note_call(self, call: Call) -> None:
        """Notes the user's line that first makes such a call."""
        if call not in self.calls:
            note_launched()
            self.calls[call] = None
            self.set_call(call, _native.user_line())

    def set_call(self, call: Call, line: str | None) -> None:
        if self.calls.get(call) != line:
            self.calls[call] = line
            tell(calls={name: line for name, line in self.calls.items() if line})

    @shielded
    def note_training(self, root: Module, prefix: str, step: int) -> None:
        """Takes in a call of the model `root` in a described step. Its layers' names begin with `prefix`."""
        if step != self.step:
            self.step, self.models, self.weight_bytes = step, {}, 0
            tell(library=running_library())
        if id(root) in self.models or len(self.models) == MOST_MODELS:
            return
        self.models[id(root)] = _native.user_line()
        modules = list(walk(root, prefix, set()))
        with DisableTorchFunction():
            # Of several models, the one with the most weights to train speaks for the loop.
            weights = (it for module, _ in modules for it in module._parameters.values())
            weight_bytes = size(it for it in weights if it is not None and it.requires_grad)
            if weight_bytes < self.weight_bytes:
                return
            self.weight_bytes, facts = weight_bytes, model_facts(modules)
        self.is_compiled = "is_compiled" in facts
        # The operations show autocast too, but not those of a compiled model.
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            facts["autocast"] = DTYPES.get(torch.get_autocast_dtype(device))
        tell(**facts)

    @shielded
    def note_optimizers(self, optimizers: Iterable[object]) -> None:
        """A wrapper has no groups of its own, or shares those of the optimizer inside it."""
        with DisableTorchFunction():
            for optimizer in optimizers:
                groups = vars(optimizer).get("param_groups")
                known = self.optimizers.owner(id(groups))
                has_room = known is None and len(self.optimizers) < MOST_OPTIMIZERS
                if groups and (has_room or known is optimizer):
                    self.optimizers.put(optimizer, optimizer_facts(optimizer, groups), id(groups))
        tell(optimizers=self.optimizers.values())

    def note_training_thread(self) -> None:
        self.training_threads.add(threading.get_ident())
        if len(self.training_threads) > 1:
            tell(trains_on_threads=True)

    def note_recomputation(self) -> None:
        """A module runs inside a backward pass."""
        if self.is_described:
            self.is_checkpointing_known = True
            tell(checkpointing="on")

    def note_backward(self) -> None:
        """A pass that stores gradients has ended. A compiled model recomputes its layers unseen."""
        if self.is_described and not self.is_checkpointing_known and not self.is_compiled:
            self.is_checkpointing_known = True
            tell(checkpointing="off")
