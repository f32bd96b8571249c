"""Finds the model that a module is a part of.

Some loops never call their model, but only its parts, as Lightning's `training_step` does.
"""

import weakref

from torch.compiler import is_dynamo_compiling
from torch.nn import Module
from torch.nn.modules.module import register_module_module_registration_hook

from .shield import never_compiled, shielded


class Parents:
    def __init__(self) -> None:
        self.parents: weakref.WeakKeyDictionary[Module, weakref.ref[Module]]
        self.parents = weakref.WeakKeyDictionary()

    def install(self) -> None:
        @never_compiled
        def hook(parent: Module, _name: str, child: Module | None) -> None:
            if not is_dynamo_compiling() and child is not None:
                self.note(parent, child)

        register_module_module_registration_hook(hook)

    @shielded
    def note(self, parent: Module, child: Module) -> None:
        # The first parent counts, since later ones are often slices or wrappers of the model.
        if self.parent_of(child) is None:
            self.parents[child] = weakref.ref(parent)

    def parent_of(self, child: Module) -> Module | None:
        reference = self.parents.get(child)
        parent = None if reference is None else reference()
        return parent if parent is not None and child in parent._modules.values() else None

    def root_of(self, module: Module) -> Module:
        # A module may hold its own parent.
        seen = {id(module)}
        while (parent := self.parent_of(module)) is not None and id(parent) not in seen:
            seen.add(id(parent))
            module = parent
        return module
