"""A wrapper remembers each array that its data set has returned.

https://github.com/msamogh/nonechucks/issues/13
"""

import time

import numpy
from parts import *


class Safe:
    def __init__(self, load):
        self.load, self.remembered = load, {}

    def __getitem__(self, index):
        if CURED:
            self.remembered.clear()
        if index not in self.remembered:
            self.remembered[index] = self.load(index)  # culprit
        return self.remembered[index]


images = Safe(lambda index: numpy.full((1 << 15, 16), index, "float32"))
model, optimizer = trainable(network())
for step in range(2 * STEPS):
    update(optimizer, model(torch.tensor(images[step][:64]).tanh()).mean())
    time.sleep(0.01)  # The sampler has to get a core on a busy machine.
