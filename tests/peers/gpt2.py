"""GPT-2 small in two implementations, and a trainer that times its steps."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

VOCABULARY, POSITIONS, WIDTH, HEADS, BLOCKS = 50257, 1024, 768, 12, 12
STEPS = 4


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.mix = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.join = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH),
            nn.Linear(WIDTH, 4 * WIDTH),
            nn.GELU("tanh"),
            nn.Linear(4 * WIDTH, WIDTH),
        )

    def forward(self, x: Tensor) -> Tensor:
        heads = self.mix(x).unflatten(2, (3 * HEADS, -1)).transpose(1, 2).chunk(3, 1)
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.join(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Plain(nn.Module):  # type: ignore[misc]
    """It has only torch.nn's layers, and its forward pass keeps ahead of the GPU."""

    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Parameter(torch.zeros(POSITIONS, WIDTH))
        self.blocks = nn.Sequential(*(Block() for _ in range(BLOCKS)))
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.tokens.weight = self.head.weight

    def forward(self, tokens: Tensor, labels: Tensor) -> dict[str, Tensor]:
        x = self.tokens(tokens) + self.positions[: tokens.shape[1]]
        scores = self.head(self.norm(self.blocks(x))).flatten(0, 1)
        return {"loss": functional.cross_entropy(scores, labels.roll(-1, 1).flatten())}


def of_transformers() -> Any:
    """Its forward pass waits for the GPU, and at 4x256 the host then sets the pace."""
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False))


class Trainer:
    def __init__(self, build: Callable[[], nn.Module]) -> None:
        with torch.device("cuda"):
            self.model = build()
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        self.after_step: Callable[[], None] = lambda: None

    def milliseconds(self, batch: int = 4) -> float:
        """The median of a few steps, after one that isn't counted.

        Each step ends with a wait for the GPU, as in a loop that logs its loss.
        """
        tokens, times = torch.randint(VOCABULARY, (batch, 256), device="cuda"), []
        for _ in range(STEPS + 1):
            began = time.perf_counter()
            self.model(tokens, labels=tokens)["loss"].backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.after_step()
            torch.cuda.synchronize()
            times.append((time.perf_counter() - began) * 1e3)
        return statistics.median(times[1:])
