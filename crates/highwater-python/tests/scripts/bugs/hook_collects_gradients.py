"""A backward hook appends the embedding's gradient to a list, of which only the last is read.

https://github.com/pytorch/pytorch/issues/4661
"""

from parts import *

model, optimizer = trainable(nn.Sequential(nn.Embedding(100, 16), network()))
gradients = []


def collect(_layer, _inputs, outputs):
    gradients.append(outputs[0])  # culprit


model[0].register_full_backward_hook(collect)
for _ in range(STEPS):
    if CURED:
        gradients.clear()
    update(optimizer, model(torch.randint(100, (1024,))).mean())
    saliency = gradients[-1].norm().item()
