"""The test calls `model.eval()` and keeps only numbers, but each of its passes builds a graph.

https://github.com/jhjacobsen/invertible-resnet/issues/15
"""

from parts import *

model, optimizer = trainable(network(blocks=6))


def test():
    model.eval()
    total = 0
    for _ in range(3):
        with torch.set_grad_enabled(not CURED):
            output = model(batch())  # culprit
        total += output.mean().item()
    model.train()


for step in range(STEPS):
    update(optimizer, model(batch(256)).mean())
    if step % 10 == 9:
        test()  # culprit
