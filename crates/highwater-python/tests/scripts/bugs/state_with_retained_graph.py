"""A model carries its state between batches, and `retain_graph` silences the error about that.

https://github.com/sgadgil6/cnslab_fmri/issues/4
"""

from parts import *


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.RNNCell(16, 16)
        self.state = torch.zeros(512, 16)

    def forward(self, x):
        self.state = self.cell(x, self.state.detach() if CURED else self.state)  # culprit
        return self.state.square().mean()


model = Recurrent()
for _ in range(STEPS):
    model.zero_grad()
    model(batch(512)).backward(retain_graph=not CURED)  # culprit
    for weight in model.parameters():
        weight.data -= 0.01 * weight.grad
