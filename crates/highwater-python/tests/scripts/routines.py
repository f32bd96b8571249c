"""Runs each loop twice, in children of their own: with routines, and with Python seeing every call.

Something changes in a late step. Each child publishes to the folder `NAME-WAY`, and writes there how
many steps' first calls Highwater's Python has seen.
"""

import os
import sys
import threading
from pathlib import Path

import highwater
import torch
import torch._dynamo
from highwater import _start
from torch import nn

DEVICE = os.environ["DEVICE"]
STEPS, LATE_STEP = 120, 100


class Nesting(torch.optim.SGD):
    def step(self):
        if step >= LATE_STEP:
            super().step()


def iterate(is_late):
    rows = 512 if is_late else 64
    x = torch.ones(rows, 32, device=DEVICE)
    if optimizer is None:
        with torch.no_grad():
            output = model(x)
            return model(output) if name == "two_calls" and step >= LATE_STEP else output
    for _ in range(3 if name == "accumulation" else 1):
        output = model(x[:, 1:] if name == "error" and is_late else x)
        with torch.no_grad():
            target = teacher(x) if name == "teacher" else x
        loss = criterion(output, target)
        if name == "unused_graph" and step >= LATE_STEP:
            model(x)
        if name == "scope" and is_late:
            with highwater.scope("penalty"):
                loss = loss + output.exp().mean()
        if name == "retained" and is_late:
            loss.backward(retain_graph=True)
        loss.backward()
    if name == "helper" and is_late:
        helper = threading.Thread(target=teacher, args=(x,))
        helper.start()
        helper.join()
    if name != "skipped" or not is_late:
        optimizer.step()
    if name == "second_optimizer" and step >= LATE_STEP:
        teacher(x).sum().backward()
        second.step()
    optimizer.zero_grad()


def change():
    global second
    if name == "momentum":
        optimizer.param_groups[0]["momentum"] = 0.9
    elif name == "group":
        optimizer.add_param_group({"params": [nn.Parameter(torch.ones(999, device=DEVICE))]})
    elif name == "replaced":
        model[0].weight = nn.Parameter(torch.ones(256, 32, device=DEVICE))
    elif name == "second_optimizer":
        second = torch.optim.SGD(teacher.parameters(), 0.0)
    elif name == "eval_mode":
        model.eval()
        for _ in range(3):
            model(torch.ones(64, 32, device=DEVICE))
        model.train()


for folder in (f"{name}-{way}" for name in sys.argv[1:] for way in ("routine", "python")):
    if os.fork() == 0:
        break
    assert os.wait()[1] == 0
else:
    sys.exit()

name, way = folder.split("-")
os.environ["HIGHWATER_DIR"] = folder
loops = _start.session().loops
loops.has_routines = way == "routine"
seen, note_work = [], loops.rank.note_work
loops.rank.note_work = lambda: (seen.append(step), note_work())

model = nn.Sequential(nn.Linear(32, 256), nn.Tanh(), nn.Linear(256, 32)).to(DEVICE)
teacher, criterion = nn.Linear(32, 32).to(DEVICE), nn.MSELoss()
optimizer = None if name in ("inference", "two_calls") else torch.optim.SGD(model.parameters(), 0.0)
if name == "inner_update":
    optimizer = Nesting(model.parameters(), 0.0)

for step in range(STEPS):
    if step == LATE_STEP:
        change()
    try:
        if name == "tag" and step == LATE_STEP:
            with highwater.tag("shard", 7):
                iterate(True)
        else:
            iterate(step == LATE_STEP)
    except RuntimeError:
        assert (name, step) == ("error", LATE_STEP)
Path(f"{folder}.seen").write_text(" ".join(map(str, seen)))
