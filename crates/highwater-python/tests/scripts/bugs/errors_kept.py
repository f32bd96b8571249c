"""The loop skips batches that fail, and keeps their errors for a report.

https://github.com/pytorch/pytorch/issues/27600
"""

from parts import *

model, optimizer = trainable(network())
skipped = []


def train(is_bad):
    loss = model(batch()).mean()
    if is_bad:
        raise FloatingPointError("the loss is not finite")
    update(optimizer, loss)


for step in range(STEPS):
    try:
        train(step % 5 == 4)
    except FloatingPointError as error:
        skipped.append(str(error) if CURED else error)  # culprit
