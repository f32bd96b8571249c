"""Trains once for each surprise, in a child of its own. The surprise comes in a late step.

Each child publishes to a folder with the surprise's name. In those named `NAME-recorded`, a
recording keeps the steps from being quiet.
"""

import os
import signal
import sys

import highwater
import torch
import torch._dynamo
from torch import nn
from torch.utils.checkpoint import checkpoint

DEVICE = os.environ["DEVICE"]
# A routine runs the late step, so none of Highwater's Python does.
STEPS, LATE_STEP = 24, 20


def surprise(phase):
    if step == LATE_STEP and name.endswith(phase):
        torch.empty(64 << 20, dtype=torch.uint8, device=DEVICE)
        if name.startswith("refusal"):
            torch.empty(1 << 50, dtype=torch.uint8, device=DEVICE)  # refused
        if name.startswith("kill"):
            os.kill(os.getpid(), signal.SIGKILL)


class Double(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        surprise("forward")
        return x * 2

    @staticmethod
    def backward(_, gradient):
        surprise("backward")
        return gradient * 2


class Odd(nn.Module):
    def forward(self, x):
        return Double.apply(x)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64)) for _ in range(3)
        )
        self.last = nn.Sequential(nn.Linear(64, 64), Odd(), nn.Flatten(0), nn.Tanh())

    def forward(self, x):
        chosen = [0, 1]
        if name == "branches":
            # The third expert first runs in a quiet step, and that step is the worst.
            chosen = [2, 0, 2, 1] if step == LATE_STEP else [step % 2]
        for expert in (self.experts[index] for index in chosen):
            if name == "checkpoints":
                x = checkpoint(expert, x, use_reentrant=expert is self.experts[1])
            else:
                x = expert(x)
        return self.last(x).square().mean()


for folder in sys.argv[1:]:
    if os.fork() == 0:
        break
    os.wait()
else:
    sys.exit()

name, _, is_recorded = folder.partition("-")
os.environ["HIGHWATER_DIR"] = folder
if is_recorded:
    os.environ["HIGHWATER_RECORD"] = f"{folder}.jsonl"
highwater.status()
model = Model().to(DEVICE)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(STEPS):
    if step == LATE_STEP and name == "hook":
        model.last[0].weight.register_post_accumulate_grad_hook(lambda _: None)
    model(torch.ones(64 + (step >= LATE_STEP), 64, device=DEVICE)).backward()
    optimizer.step()
    optimizer.zero_grad()
