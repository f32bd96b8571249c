"""A hook saves inputs for the backward pass, also in an evaluation, which never takes them back.

https://github.com/meta-pytorch/opacus/issues/176
"""

from parts import *

model, optimizer = trainable(network())
layer = model[2]
layer.activations = []


def save(layer, inputs, _output):
    layer.activations.append(inputs[0].detach())  # culprit


def take(layer, _inputs, _outputs):
    layer.activations.pop()


layer.register_forward_hook(save)
layer.register_full_backward_hook(take)
for step in range(STEPS):
    update(optimizer, model(batch()).mean())
    if step % 4 == 3:
        with torch.no_grad():
            model(batch())  # culprit
        if CURED:
            layer.activations.clear()
