"""The loop falls back to a smaller batch inside `except`, where the failed pass is still alive.

https://github.com/pytorch/pytorch/issues/18853
"""

from parts import *

model, optimizer = trainable(network())


def train(rows):
    for _ in range(STEPS):
        loss = model(batch(rows)).mean()
        refuse_if(rows > 1024)
        update(optimizer, loss)


has_failed = False
try:
    train(2048)  # culprit
except RuntimeError:  # culprit
    has_failed = True
    if not CURED:
        train(1024)  # culprit
if CURED and has_failed:
    train(1024)
