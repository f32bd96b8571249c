"""The teacher is in eval mode and its output is detached, but its pass still builds a graph.

https://github.com/haitongli/knowledge-distillation-pytorch/issues/25
"""

from parts import *

teacher = network(blocks=6).eval()
student, optimizer = trainable(network(blocks=1))
for _ in range(STEPS):
    x = batch()
    with torch.set_grad_enabled(not CURED):
        target = teacher(x)  # culprit
    update(optimizer, (student(x) - target.detach()).square().mean())
