"""A data set caches every sample that it has ever loaded.

https://github.com/MoonshotAI/Kimi-Audio/issues/117
"""

import functools

from parts import *


class Recordings(torch.utils.data.Dataset):
    def __len__(self):
        return 1_000_000

    @functools.lru_cache(maxsize=0 if CURED else None)  # culprit  # noqa: B019
    def __getitem__(self, index):
        return batch(256)  # culprit


model, optimizer = trainable(network())
for _, x in zip(range(STEPS), torch.utils.data.DataLoader(Recordings(), batch_size=4)):
    update(optimizer, model(x).mean())
