"""Each explanation registers a hook, which keeps the explainer and the activation that it copied.

https://github.com/jacobgil/pytorch-grad-cam/issues/132
"""

from parts import *


class Explainer:
    def __init__(self, layer):
        self.activation = None
        self.handle = layer.register_forward_hook(self.save)  # culprit

    def save(self, _layer, _inputs, output):
        self.activation = output.detach().clone()  # culprit


model = network()
for _ in range(STEPS):
    explainer = Explainer(model[1])  # culprit
    model.zero_grad()
    model(batch(128)).mean().backward()
    if CURED:
        explainer.handle.remove()
