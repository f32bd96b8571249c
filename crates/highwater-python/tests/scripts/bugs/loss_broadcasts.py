"""The predictions are a column and the targets a row, so their difference is a square matrix.

https://github.com/pytorch/pytorch/issues/16045
"""

from parts import *

model, optimizer = trainable(nn.Linear(1, 1))
x = torch.ones(1 << 23, 1)
targets = x if CURED else x[:, 0]
update(optimizer, (model(x) - targets).mean())  # culprit
