"""After its training, a model samples by rejection, and each accepted sample has its graph.

https://github.com/sbi-dev/sbi/issues/198
"""

from parts import *

flow, optimizer = trainable(network())
for _ in range(10):
    update(optimizer, flow(batch()).square().mean())


def sample():
    accepted = []
    for _ in range(STEPS):
        with torch.set_grad_enabled(not CURED):
            candidates = flow(batch(256))  # culprit
        accepted.append(candidates[candidates > candidates.median()])  # culprit
    return torch.cat(accepted)


sample()
