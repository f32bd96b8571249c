"""A cached function takes the model, so its cache keeps the model of every fold.

https://github.com/meta-pytorch/torchtune/issues/904
"""

import functools

from parts import *


def trained_weights(model):
    return [weight for weight in model.parameters() if weight.requires_grad]


if not CURED:
    trained_weights = functools.lru_cache(trained_weights)  # culprit


def train_fold():
    model = large_model()
    optimizer = torch.optim.SGD(trained_weights(model))  # culprit
    for _ in range(5):
        update(optimizer, model(batch(8)).mean())


for _ in range(8):
    train_fold()
