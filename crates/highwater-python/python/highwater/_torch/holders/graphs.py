"""Follows the holders' tensors through their autograd graphs, to the tensors that those have saved."""

import time
from collections import defaultdict, deque
from typing import Any

import torch
from torch._C import TensorBase

from ..nodes import class_of, earlier_nodes
from . import objects
from .objects import is_a
from .places import Holding
from .reach import Reach

# The holders take turns, so that each gets its share of the time.
NODES_IN_A_TURN = 32


def follow_graphs(reach: Reach, holdings: list[Holding], steps: int, deadline: float) -> None:
    # Autograd numbers the nodes in the order in which they are made.
    newest = torch._C._autograd._get_sequence_nr()
    per_step = max(newest / max(steps, 1), 1)
    saved_names: dict[type, list[str]] = {}
    steps_of: defaultdict[Holding, set[int]] = defaultdict(set)
    turns = deque((it, deque(it.nodes)) for it in holdings if it.nodes)
    while turns and time.thread_time() < deadline:
        holding, nodes = turns.popleft()
        for _ in range(min(NODES_IN_A_TURN, len(nodes))):
            node, scale = nodes.popleft()
            if reach.seen.get(~id(node)) is not None:
                continue
            reach.seen[~id(node)] = node
            base = class_of(node)
            if base not in saved_names:
                saved_names[base] = [name for name in vars(base) if name.startswith("_raw_saved_")]
            if (number := base._sequence_nr(node)) <= newest:
                steps_of[holding].add(int(number / per_step))
            kept = [it for name in saved_names[base] for it in saved_in(node, vars(base)[name])]
            if base is torch._C._FunctionBase:
                kept += [value for _, value in reach.fields(node)]
            elif objects.name_of(base) == "AccumulateGrad":
                kept.append(node.variable)
            for tensor in kept:
                if is_a(tensor, TensorBase) and not is_a(tensor, torch.nn.Parameter):
                    reach.add_storage(tensor, holding, scale, is_saved=True)
            nodes.extend((earlier, scale) for earlier in earlier_nodes(node))
        holding.graphs = len(steps_of[holding])
        if nodes:
            turns.append((holding, nodes))


def saved_in(node: Any, attribute: Any) -> list[Any]:
    """Reads saved tensors as they are stored. Unpacking one would run the user's hook."""
    try:
        saved = attribute.__get__(node)
        return [it.data for it in (saved if type(saved) is tuple else [saved]) if it is not None]
    except RuntimeError:
        # The backward pass has freed them.
        return []
