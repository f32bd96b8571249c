"""`itertools.cycle` makes a loader endless by keeping every batch that it has yielded.

https://github.com/pytorch/pytorch/issues/23900
"""

import itertools

from parts import *


class Images(torch.utils.data.Dataset):
    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        return batch(256)


def forever(loader):
    while True:
        yield from loader


loader = torch.utils.data.DataLoader(Images(), batch_size=4)
batches = forever(loader) if CURED else itertools.cycle(loader)  # culprit
model, optimizer = trainable(network())
for _ in range(STEPS):
    update(optimizer, model(next(batches)).mean())  # culprit
