"""`backward(create_graph=True)` ties each input to its gradient, in a cycle that Python can't see.

https://github.com/pytorch/pytorch/issues/7343
"""

from parts import *

model, optimizer = trainable(network())
for _ in range(STEPS):
    x = batch(256).requires_grad_()  # culprit
    energy = model(x.tanh()).square().sum()  # culprit
    if CURED:
        (force,) = torch.autograd.grad(energy, x, create_graph=True)
    else:
        energy.backward(create_graph=True)  # culprit
        force = x.grad
    update(optimizer, force.square().mean() / 256)
