"""Trains each case at two batch sizes, in forked processes. It prints where their evidence is."""

import functools
import json
import os
import sys
import traceback

import numpy
import torch
import torch._dynamo  # Each optimizer would import it anew.
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.checkpoint import checkpoint

DEVICE = os.environ["DEVICE"]
# Every size is the same, so that no block can be told by its size.
SIZE = 32


class Language(nn.Module):
    def __init__(self, call=lambda layer, x: layer(x)):
        super().__init__()
        self.words, self.places = nn.Embedding(SIZE * SIZE, SIZE), nn.Embedding(SIZE, SIZE)
        layer = functools.partial(nn.TransformerEncoderLayer, SIZE, 2, SIZE, batch_first=True)
        self.layers = nn.ModuleList([layer(), layer()])
        self.head = nn.Linear(SIZE, SIZE)
        self.call = call

    def forward(self, batch):
        x = self.words(batch["tokens"]) + self.places(torch.arange(SIZE, device=DEVICE))
        for layer in self.layers:
            x = self.call(layer, x)
        return self.head(x)


def language_loss(model, size):
    tokens, labels = (torch.randint(SIZE, (size, SIZE)).to(DEVICE) for _ in range(2))
    return cross_entropy(model(batch={"tokens": tokens}).flatten(0, 1), labels.flatten())


def mlp():
    return nn.Sequential(nn.Linear(SIZE, SIZE), nn.GELU(), nn.Linear(SIZE, SIZE))


def mlp_loss(model, size):
    return model(torch.randn(size, SIZE, device=DEVICE)).square().mean()


def contrastive_loss(model, size):
    one, other = (model(torch.randn(size, SIZE, device=DEVICE)) for _ in range(2))
    distances = (one[:, None] - other[None]).square().sum(-1)
    return cross_entropy(one @ other.T - distances, torch.arange(size, device=DEVICE))


def sliced_loss(model, size):
    if not hasattr(model, "data_set"):
        model.data_set = torch.randn(1000, SIZE, device=DEVICE)
    return model(model.data_set[7 : 7 + size]).square().mean()


def sequence_first():
    return nn.TransformerEncoderLayer(SIZE, 2, SIZE)


def sequence_first_loss(model, size):
    return model(torch.randn(20, size, SIZE, device=DEVICE)).mean()


def train(build, loss_of, size, passes=1, has_autocast=False):
    model = build().to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    unread = torch.ones(12345, device=DEVICE)
    for _ in range(3):
        for _ in range(passes):
            with torch.autocast(DEVICE, torch.bfloat16, enabled=has_autocast):
                loss = loss_of(model, size)
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return model, unread


def evaluate(size):
    model, _ = train(mlp, mlp_loss, 4)
    with torch.no_grad():
        for _ in range(2):
            mlp_loss(model.eval(), 100 * size)


def gather(size):
    model, _ = train(mlp, mlp_loss, 4)
    with torch.no_grad():
        batches = torch.randn(600 * SIZE, SIZE, device=DEVICE).split(size)
        return torch.cat([model.eval()(batch) for batch in batches])


def unseen_loss(model, size):
    """Inductor's code allocates like this, and fills the tensor with no operation."""
    guards = torch._C._dynamo.guards
    allocate = guards._empty_strided_cuda if DEVICE == "cuda" else guards._empty_strided_cpu
    output = model(torch.randn(size, SIZE, device=DEVICE))
    return output.mean() + allocate((size, 700), (700, 1), torch.float32).sign().isnan().sum()


def one_sample_loss(model, size):
    return model(torch.randn(SIZE, device=DEVICE)).mean()


def wrapped():
    return nn.DataParallel(nn.Sequential(nn.Linear(SIZE, numpy.int64(SIZE))))


def refuse(size):
    class Greedy(nn.Linear):
        def forward(self, x):
            return super().forward(x)[:, :, None].expand(-1, -1, 1 << 45).contiguous()

    train(lambda: Greedy(SIZE, SIZE), mlp_loss, size)


recomputed = functools.partial(Language, functools.partial(checkpoint, use_reentrant=False))
CASES = {
    "language": lambda size: train(Language, language_loss, size),
    "accumulation": lambda size: train(recomputed, language_loss, size, passes=2),
    "contrastive": lambda size: train(mlp, contrastive_loss, size),
    "sliced": lambda size: train(mlp, sliced_loss, size),
    "sequence first": lambda size: train(sequence_first, sequence_first_loss, size),
    "single": lambda size: train(mlp, mlp_loss, size // SIZE),
    "autocast": lambda size: train(mlp, mlp_loss, size, has_autocast=True),
    "evaluation": evaluate,
    "gathering": gather,
    "unseen": lambda size: train(mlp, unseen_loss, size),
    "one sample": lambda size: train(wrapped, one_sample_loss, size),
    "refusal": refuse,
}

folders = {}
for name, case in CASES.items():
    for size in (SIZE, 3 * SIZE):
        folder = folders[f"{name} {size}"] = os.path.abspath(f"{name} {size}")
        if os.fork() == 0:
            os.environ["HIGHWATER_DIR"] = folder
            import highwater

            highwater.status()
            try:
                case(size)
            except RuntimeError:
                traceback.print_exc()
            sys.exit()
        os.wait()
print(json.dumps(folders))
