"""A recurrent cell runs on and on, and its state keeps the graph of every earlier call.

https://github.com/pytorch/pytorch/issues/2198
"""

from parts import *

cell = nn.GRUCell(16, 32)
hidden = torch.zeros(256, 32)
for _ in range(STEPS):
    hidden = cell(batch(256), hidden)  # culprit
    if CURED:
        hidden = hidden.detach()
