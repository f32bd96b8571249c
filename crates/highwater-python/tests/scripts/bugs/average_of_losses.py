"""An agent keeps a moving average of its loss, and computes it with tensors.

https://github.com/alexhernandezgarcia/gflownet/pull/133
"""

from parts import *


class Agent:
    def __init__(self):
        self.model, self.optimizer = trainable(network())
        self.smoothed = 0.0

    def train(self):
        for _ in range(STEPS):
            loss = self.model(batch()).square().mean()
            update(self.optimizer, loss)
            self.smoothed = 0.9 * self.smoothed + 0.1 * (loss.item() if CURED else loss)  # culprit


Agent().train()
