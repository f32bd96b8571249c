"""A small language model with a leak, for docs/memory-too-high.md. Each flag applies one cure."""

import argparse

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--clone", action="store_true", help="copy the slice that the history keeps")
parser.add_argument("--checkpoint", action="store_true", help="recompute the blocks in backward")
flags = parser.parse_args()

WORDS, WIDTH = 256, 32


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.up = nn.Linear(WIDTH, 8 * WIDTH)
        self.down = nn.Linear(8 * WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.down(nn.functional.gelu(self.up(x)))


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(WORDS, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(4))
        self.head = nn.Linear(WIDTH, WORDS)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens)
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False) if flags.checkpoint else block(x)
        return self.head(x)


model = Model()
optimizer = torch.optim.AdamW(model.parameters())
history = []
for _ in range(25):
    tokens = torch.randint(WORDS, (8, 129))
    logits = model(tokens[:, :-1])
    loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    last = logits[0, -1].detach()
    history.append(last.clone() if flags.clone else last)
