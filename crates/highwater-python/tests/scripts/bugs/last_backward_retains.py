"""The last backward pass retains its graph too, which then lives through the next forward pass.

https://github.com/GBLin5566/toward-controlled-generation-of-text-pytorch/issues/9
"""

from parts import *

model, optimizer = trainable(network(blocks=4))
for _ in range(STEPS):
    optimizer.zero_grad()
    output = model(batch())  # culprit
    output.mean().backward(retain_graph=True)
    output.square().mean().backward(retain_graph=not CURED)  # culprit
    optimizer.step()
