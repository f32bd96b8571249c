"""A model's hook refers to the model, so each trial's model waits for the garbage collector.

https://github.com/pytorch/pytorch/issues/46386
"""

import weakref

from parts import *


class Counted(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.calls = large_model(), 0  # culprit
        owner = weakref.proxy(self) if CURED else self

        def count(*_):
            owner.calls += 1

        self.register_forward_hook(count)  # culprit

    def forward(self, x):
        return self.layers(x)


def trial():
    model, optimizer = trainable(Counted())  # culprit
    for _ in range(5):
        update(optimizer, model(batch(8)).mean())


for _ in range(8):
    trial()
