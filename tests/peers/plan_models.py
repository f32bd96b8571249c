"""Trains one model for a few steps, for `plan_accuracy.py`. No model needs a download."""

import argparse
import functools
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.checkpoint import checkpoint

STEPS = 3
Inputs = dict[str, Tensor]


@dataclass
class Job:
    build: Callable[[], nn.Module]
    # Makes a batch of a size, on the host.
    data: Callable[[int], Inputs]
    loss: Callable[[nn.Module, Inputs], Tensor]
    batch: int
    # The repeated block. The last `*` stands for a number.
    blocks: str


def tokens(length: int, vocabulary: int) -> Callable[[int], Inputs]:
    return lambda batch: {
        name: torch.randint(5, vocabulary, (batch, length)) for name in "xy"
    }


def classified(*shape: int) -> Callable[[int], Inputs]:
    return lambda batch: {
        "x": torch.randn(batch, *shape),
        "y": torch.randint(10, (batch,)),
    }


def plain_loss(model: nn.Module, inputs: Inputs) -> Tensor:
    return cross_entropy(model(inputs["x"]).flatten(0, -2), inputs["y"].flatten())


def text_loss(model: nn.Module, inputs: Inputs) -> Tensor:
    return model(input_ids=inputs["x"], labels=inputs["y"]).loss


def image_loss(model: nn.Module, inputs: Inputs) -> Tensor:
    return model(pixel_values=inputs["x"], labels=inputs["y"]).loss


def pretrained_kind(kind: str, head: str, **settings: Any) -> Callable[[], nn.Module]:
    def build() -> nn.Module:
        import transformers

        config = getattr(transformers, f"{kind}Config")(use_cache=False, **settings)
        return getattr(transformers, kind + head)(config)

    return build


llama = pretrained_kind(
    "Llama",
    "ForCausalLM",
    vocab_size=32000,
    hidden_size=1024,
    intermediate_size=4096,
    num_hidden_layers=6,
    num_attention_heads=16,
    num_key_value_heads=4,
)


def lora_llama() -> nn.Module:
    from peft import LoraConfig, get_peft_model

    return get_peft_model(llama(), LoraConfig(r=16, target_modules="all-linear"))


def timm_model(name: str) -> nn.Module:
    import timm

    return timm.create_model(name)


class Transformer(nn.Module):  # type: ignore[misc]
    def __init__(self, vocabulary: int, length: int, width: int, depth: int) -> None:
        super().__init__()
        self.words, self.places = (
            nn.Embedding(vocabulary, width),
            nn.Embedding(length, width),
        )
        layer = functools.partial(
            nn.TransformerEncoderLayer, batch_first=True, norm_first=True
        )
        self.blocks = nn.Sequential(
            *(layer(width, 4, 4 * width, 0.0) for _ in range(depth))
        )
        self.head = nn.Linear(width, vocabulary)

    def forward(self, x: Tensor) -> Tensor:
        places = self.places(torch.arange(x.size(1), device=x.device))
        return self.head(self.blocks(self.words(x) + places))


def stack(
    first: nn.Module, block: Callable[[], list[nn.Module]], *last: nn.Module
) -> nn.Module:
    model = nn.Sequential()
    model.first = first
    model.blocks = nn.Sequential(*(nn.Sequential(*block()) for _ in range(4)))
    model.last = nn.Sequential(*last)
    return model


def mlp() -> nn.Module:
    def block() -> list[nn.Module]:
        return [nn.LayerNorm(256), nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 256)]

    return stack(nn.Linear(256, 256), block, nn.Linear(256, 10))


def convnet() -> nn.Module:
    def block() -> list[nn.Module]:
        return [nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.SiLU()]

    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10)]
    return stack(nn.Conv2d(3, 16, 3, padding=1), block, *head)


IMAGES = classified(3, 224, 224)
# On a GPU, these run under bf16 autocast unless they are told otherwise.
LARGE = {
    "gpt2": Job(
        pretrained_kind("GPT2", "LMHeadModel"),
        tokens(256, 50000),
        text_loss,
        2,
        "transformer.h.*",
    ),
    "llama": Job(llama, tokens(256, 32000), text_loss, 4, "model.layers.*"),
    "lora": Job(
        lora_llama, tokens(500, 32000), text_loss, 2, "base_model.model.model.layers.*"
    ),
    "bert": Job(
        pretrained_kind("Bert", "ForMaskedLM"),
        tokens(128, 30000),
        text_loss,
        6,
        "bert.encoder.layer.*",
    ),
    "t5": Job(
        pretrained_kind("T5", "ForConditionalGeneration", decoder_start_token_id=0),
        tokens(128, 32000),
        text_loss,
        6,
        "*coder.block.*",
    ),
    "vit": Job(
        pretrained_kind("ViT", "ForImageClassification", num_labels=10),
        IMAGES,
        image_loss,
        8,
        "vit*.layer*.*",
    ),
    "resnet": Job(
        functools.partial(timm_model, "resnet50"), IMAGES, plain_loss, 16, "layer*.*"
    ),
    "swin": Job(
        functools.partial(timm_model, "swin_tiny_patch4_window7_224"),
        IMAGES,
        plain_loss,
        8,
        "layers.*",
    ),
    "opt": Job(
        pretrained_kind("OPT", "ForCausalLM"),
        tokens(200, 50000),
        text_loss,
        3,
        "model.decoder.layers.*",
    ),
    "bart": Job(
        pretrained_kind(
            "Bart", "ForConditionalGeneration", encoder_layers=3, decoder_layers=3
        ),
        tokens(96, 50000),
        text_loss,
        4,
        "model.*coder.layers.*",
    ),
    "convnext": Job(
        functools.partial(timm_model, "convnext_tiny"),
        IMAGES,
        plain_loss,
        8,
        "stages.*",
    ),
    "mixer": Job(
        functools.partial(timm_model, "mixer_b16_224"),
        IMAGES,
        plain_loss,
        8,
        "blocks.*",
    ),
}
# These have activations with the shapes of their weights, and a batch as large as another size.
SMALL = {
    "mlp": Job(mlp, classified(256), plain_loss, 256, "blocks.*"),
    "transformer": Job(
        functools.partial(Transformer, 256, 16, 64, 4),
        tokens(16, 256),
        plain_loss,
        16,
        "blocks.*",
    ),
    "convnet": Job(convnet, classified(3, 16, 16), plain_loss, 16, "blocks.*"),
}
JOBS = LARGE | SMALL


def new_optimizer(name: str, weights: list[Tensor]) -> torch.optim.Optimizer:
    if name == "sgd":
        return torch.optim.SGD(weights, lr=1e-4)
    if name == "8bit":
        import bitsandbytes

        return bitsandbytes.optim.AdamW8bit(weights, lr=1e-4)
    return torch.optim.AdamW(weights, lr=1e-4, fused=name == "fused" or None)


def shard(model: nn.Module, blocks: list[nn.Module], store: str) -> None:
    from torch.distributed.fsdp import fully_shard

    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    torch.distributed.init_process_group(
        "gloo", f"file://{store}", rank=rank, world_size=ranks
    )
    mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (ranks,))
    for module in [*blocks, model]:
        fully_shard(module, mesh=mesh)


def train(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=JOBS)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--checkpoint", action="store_true")
    parser.add_argument(
        "--optimizer", choices=["adamw", "fused", "sgd", "8bit"], default="adamw"
    )
    parser.add_argument(
        "--precision", choices=["f32", "autocast", "bf16"], default="f32"
    )
    parser.add_argument(
        "--store", help="the file through which the ranks of FSDP find each other"
    )
    parser.add_argument(
        "--cap", type=int, help="the most bytes that PyTorch may take of the GPU"
    )
    asked = parser.parse_args(arguments)
    job, device = JOBS[asked.model], asked.device
    if asked.cap:
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction(asked.cap / total)
    # Which of these kernels run depends on the processor, and the host's figures must not.
    torch.backends.mkldnn.enabled = False
    torch.backends.nnpack.set_flags(False)
    torch.manual_seed(0)
    dtype = torch.bfloat16 if asked.precision == "bf16" else torch.float32
    with torch.device(device):
        model = job.build().to(dtype).train()
    pattern = re.compile(
        re.escape(job.blocks[:-1]).replace(r"\*", r"(\w*|\.encoder)") + r"\d+"
    )
    blocks = [
        module for name, module in model.named_modules() if pattern.fullmatch(name)
    ]
    assert blocks, f"{asked.model} has no {job.blocks}"
    for block in blocks if asked.checkpoint else []:
        block.forward = functools.partial(
            checkpoint, block.forward, use_reentrant=False
        )
    if asked.store:
        shard(model, blocks, asked.store)
    optimizer = new_optimizer(
        asked.optimizer, [it for it in model.parameters() if it.requires_grad]
    )
    for _ in range(STEPS):
        inputs = {
            name: tensor.to(device, dtype if tensor.is_floating_point() else None)
            for name, tensor in job.data(asked.batch).items()
        }
        with torch.autocast(
            device, torch.bfloat16, enabled=asked.precision == "autocast"
        ):
            loss = job.loss(model, inputs)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    train()
