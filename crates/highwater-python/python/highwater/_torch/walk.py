"""Goes through a model's modules, and runs none of their code."""

import sys
from collections.abc import Iterator

from torch.nn import DataParallel, Module
from torch.nn.parallel import DistributedDataParallel


def is_compiled(module: Module) -> bool:
    dynamo = sys.modules.get("torch._dynamo.eval_frame")
    return dynamo is not None and isinstance(module, dynamo.OptimizedModule)


def is_wrapper(module: Module) -> bool:
    is_parallel = isinstance(module, DataParallel | DistributedDataParallel)
    return is_parallel or is_compiled(module) or type(module).__name__ == "_FabricModule"


def class_name(module: Module) -> str:
    """The name of the model's class, inside any wrappers."""
    inner = (part for part, _ in walk(module, "", set()) if not is_wrapper(part))
    return type(next(inner, module)).__name__


def walk(module: Module, path: str, seen: set[int]) -> Iterator[tuple[Module, str]]:
    """The module and all inside it, with their paths. A wrapper such as DDP's adds no name."""
    if id(module) in seen:
        return
    seen.add(id(module))
    yield module, path
    adds_name = not is_wrapper(module)
    for name, child in list(module._modules.items()):
        if child is not None:
            yield from walk(child, f"{path}.{name}".lstrip(".") if adds_name else path, seen)
