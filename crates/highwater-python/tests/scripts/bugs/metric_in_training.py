"""A metric that keeps all its predictions is called in each step, and is never reset.

https://github.com/Lightning-AI/torchmetrics/issues/3294
"""

from parts import *
from torchmetrics.classification import BinaryAveragePrecision

model, optimizer = trainable(network(outputs=16))
precision = BinaryAveragePrecision()
for _ in range(STEPS):
    x = batch()
    scores = model(x)
    update(optimizer, scores.square().mean())
    precision.update(scores.detach().sigmoid(), (x > 0).long())  # culprit
    if CURED:
        precision.reset()
