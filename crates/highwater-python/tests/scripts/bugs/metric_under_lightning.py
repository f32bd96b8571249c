"""A Lightning module computes its metric by hand after each validation, and doesn't reset it.

https://github.com/Lightning-AI/torchmetrics/issues/2921
"""

from lightning_parts import Module, fit
from parts import *
from torchmetrics.classification import BinaryPrecisionRecallCurve


class Detector(Module):
    def __init__(self):
        super().__init__()
        self.curve = BinaryPrecisionRecallCurve()

    def validation_step(self, x):
        self.curve.update(self.network(x).sigmoid(), (x > 0).long())  # culprit

    def on_validation_epoch_end(self):
        if CURED:
            self.curve.reset()


fit(Detector())
