"""An attribution removes its hooks from each model, but not the outputs that they have stored.

https://github.com/jmschrei/tangermeme/pull/84
"""

from parts import *


def remember(layer, _inputs, output):
    layer.output = output.detach()  # culprit


def attribute(model):
    handle = model[1].register_forward_hook(remember)
    torch.autograd.grad(model(x := batch().requires_grad_()).sum(), x)
    handle.remove()
    if CURED:
        del model[1].output


ensemble = [network(blocks=1) for _ in range(STEPS)]
for member in ensemble:
    attribute(member)
