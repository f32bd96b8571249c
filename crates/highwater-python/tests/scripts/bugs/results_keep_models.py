"""Each trial of a search returns its model with its score, and the search keeps all results.

https://github.com/maxpumperla/hyperas/issues/16
"""

from parts import *


def objective():
    model, optimizer = trainable(large_model())
    for _ in range(5):
        loss = model(batch(8)).mean()
        update(optimizer, loss)
    return {"loss": loss.item(), "model": None if CURED else model}  # culprit


results = []
for _ in range(8):
    results.append(objective())  # culprit
