"""A Lightning module collects its validation's outputs, and leaves out the call that clears them.

https://github.com/Lightning-AI/pytorch-lightning/pull/16520
"""

from lightning_parts import Module, fit
from parts import *


class Classifier(Module):
    def __init__(self):
        super().__init__()
        self.validation_outputs = []

    def validation_step(self, x):
        self.validation_outputs.append(self.network(x))  # culprit

    def on_validation_epoch_end(self):
        self.log("mean", self.validation_outputs[-1].mean())
        if CURED:
            self.validation_outputs.clear()


fit(Classifier())
