"""A small model whose sizes are easy to work out, and which knows nothing of Highwater."""

import json
import os

import torch
from torch import nn

DEVICE = os.environ["DEVICE"]
BATCH, WIDTH, HIDDEN = 2048, 64, 256


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(WIDTH, HIDDEN)
        self.act = nn.ReLU(inplace=True)
        self.down = nn.Linear(HIDDEN, WIDTH)

    def forward(self, x):
        return x + self.down(self.act(self.up(x)))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([Block(), Block()])
        self.head = nn.Linear(WIDTH, 1)
        self.call = lambda block, x: block(x)

    def forward(self, x):
        for block in self.blocks:
            x = self.call(block, x)
        return self.head(x).square().mean()


def size(tensors):
    return sum(tensor.nbytes for tensor in tensors if tensor.device.type == DEVICE)


def sizes(model, optimizer):
    return {
        "parameters": size(model.parameters()),
        "gradients": size(weight.grad for weight in model.parameters()),
        "optimizer": size(t for state in optimizer.state.values() for t in state.values()),
    }


def host(status):
    return next(device for device in status["devices"] if device["device"] == "cpu")


def tell(**figures):
    print(json.dumps(figures))


def iterate(model, optimizer, x):
    optimizer.zero_grad()
    loss = model(x)
    loss.backward()
    optimizer.step()
    return loss.item()


torch.manual_seed(0)
model = Model().to(DEVICE)
x = torch.randn(BATCH, WIDTH, device=DEVICE)
