"""What the programs with a bug share. With `--cured`, each does what its cure says."""

import sys

import torch
from torch import nn

CURED = "--cured" in sys.argv
STEPS = 40

torch.manual_seed(0)


def network(blocks=2, outputs=1):
    """Each block keeps 1 KiB for each row of the batch."""
    layers = [(nn.Linear(16, 256), nn.ReLU(), nn.Linear(256, 16)) for _ in range(blocks)]
    return nn.Sequential(*(layer for block in layers for layer in block), nn.Linear(16, outputs))


def large_model():
    """It has 2 MiB of weights."""
    return nn.Sequential(nn.Linear(16, 1 << 14), nn.ReLU(), nn.Linear(1 << 14, 16))


def trainable(model):
    return model, torch.optim.SGD(model.parameters(), lr=1e-3)


def batch(rows=1024):
    return torch.rand(rows, 16)


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def refuse_if(condition):
    """Runs out of memory on any machine."""
    if condition:
        torch.empty(1 << 47)
