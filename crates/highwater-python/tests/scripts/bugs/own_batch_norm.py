"""A batch norm that is written by hand updates its moving variance inside the graph.

https://github.com/d2l-ai/d2l-en/pull/1342
"""

from parts import *


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.moving_variance = torch.ones(16)

    def forward(self, x):
        centred = x - x.mean(0)
        variance = centred.square().mean(0)
        latest = variance.detach() if CURED else variance
        self.moving_variance = 0.9 * self.moving_variance + 0.1 * latest  # culprit
        return centred / (variance + 1e-5).sqrt()


model, optimizer = trainable(nn.Sequential(network(outputs=16), Norm(), nn.Linear(16, 1)))
for _ in range(STEPS):
    update(optimizer, model(batch()).square().mean())
