"""A meter sums a statistic that has a graph, and that no backward pass frees.

https://github.com/visionml/pytracking/pull/313
"""

import collections

from parts import *


class Meter:
    total = count = 0

    def add(self, value):
        self.total += value  # culprit
        self.count += 1


model, optimizer = trainable(network(outputs=16))
meters = collections.defaultdict(Meter)
for _ in range(STEPS):
    x = batch()
    output = model(x)
    update(optimizer, (output - x).square().mean())
    overlap = (output.sigmoid() * x).mean()
    meters["overlap"].add(overlap.item() if CURED else overlap)  # culprit
