"""The loops that the benchmarks time. Each function builds a model, and returns one step of it."""

import os
from collections.abc import Callable
from typing import Any

import peft
import torch
import transformers
from torch import nn
from transformers import GPT2LMHeadModel, LlamaForCausalLM

Step = Callable[[], object]

# This check leaves CUDA unstarted, so that the benchmarks can fork.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SMALL_VOCABULARY = 128


def training(model: nn.Module, tokens: torch.Tensor) -> Step:
    weights = [weight for weight in model.train().parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, foreach=True)

    def step() -> None:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
            loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def thin_gpt2(**options: Any) -> nn.Module:
    return GPT2LMHeadModel(
        transformers.GPT2Config(
            n_embd=24,
            vocab_size=SMALL_VOCABULARY,
            bos_token_id=0,
            eos_token_id=0,
            **options,
        )
    )


def gpt2() -> Step:
    """GPT-2's graph on tensors so small that the host sets the pace."""
    with torch.device(DEVICE):
        tokens = torch.randint(SMALL_VOCABULARY, (2, 16))
        return training(thin_gpt2(use_cache=False), tokens)


def lora() -> Step:
    """The same for a llama of eight layers, with LoRA on each linear layer."""
    shape = transformers.LlamaConfig(
        vocab_size=SMALL_VOCABULARY,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=8,
        num_attention_heads=4,
        use_cache=False,
    )
    adapters = peft.LoraConfig(r=8, target_modules="all-linear")
    with torch.device(DEVICE):
        model = peft.get_peft_model(LlamaForCausalLM(shape), adapters)
        return training(model, torch.randint(SMALL_VOCABULARY, (2, 16)))


def generation() -> Step:
    """One token of GPT-2, with a KV cache that starts afresh after 64 tokens."""
    with torch.device(DEVICE):
        model, token = thin_gpt2().eval(), torch.zeros(1, 1, dtype=torch.long)
    cache = None

    def step() -> None:
        nonlocal token, cache
        with torch.no_grad():
            output = model(token, past_key_values=cache, use_cache=True)
        token, cache = output.logits[:, -1:].argmax(-1), output.past_key_values
        if cache.get_seq_length() == 64:
            cache = None

    return step


def gru() -> Step:
    """A training step whose loop calls a GRU cell 64 times."""
    with torch.device(DEVICE):
        cell, inputs = nn.GRUCell(32, 32), torch.randn(64, 8, 32)
    optimizer = torch.optim.AdamW(cell.parameters())

    def step() -> None:
        state = None
        for item in inputs:
            state = cell(item, state)
        torch.sum(state).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def mlp() -> Step:
    """Two linear layers and SGD, on the CPU. Few steps are shorter."""
    model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1))
    optimizer, inputs = torch.optim.SGD(model.parameters(), 1e-3), torch.randn(8, 16)

    def step() -> None:
        model(inputs).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def busy() -> Step:
    """GPT-2 small at a batch that keeps the GPU busy. Three processes must have room for it."""
    with torch.device(DEVICE):
        model = GPT2LMHeadModel(transformers.GPT2Config(use_cache=False))
        return training(model, torch.randint(model.config.vocab_size, (8, 1024)))
