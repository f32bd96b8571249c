"""The settings that the cures name exist in the libraries whose tables they stand in."""

import inspect
import re
from pathlib import Path

import pytest

ADVICE = Path(__file__).parents[2] / "highwater-analysis/src/words/advice.rs"


def code_in(table: str) -> list[str]:
    text = ADVICE.read_text().split(f"const {table}: Advice")[1].split("\n};")[0]
    return re.findall("`([^`]+)`", text.replace('\\"', '"'))


def settings_in(table: str) -> set[str]:
    """The keywords, and the names with an underscore that stand alone."""
    code = "\n".join(code_in(table))
    return {*re.findall(r"(\w+)=", code), *re.findall(r"^[a-z]+_\w+$", code, re.MULTILINE)}


def values_of(setting: str, table: str) -> set[str]:
    return set(re.findall(rf'{setting}="([^"]+)"', " ".join(code_in(table))))


def names_of(*kinds) -> set[str]:
    return {name for kind in kinds for name in (*inspect.signature(kind).parameters, *dir(kind))}


def test_pytorch():
    import torch
    from torch.utils.checkpoint import checkpoint

    kinds = (torch.optim.AdamW, torch.Tensor.backward, torch.nn.parallel.DistributedDataParallel)
    others = {"fully_shard", "PYTORCH_CUDA_ALLOC_CONF"}
    assert settings_in("PYTORCH") - names_of(checkpoint, *kinds) == others


def test_transformers():
    transformers = pytest.importorskip("transformers")
    from transformers.training_args import OptimizerNames

    known = names_of(
        transformers.TrainingArguments, transformers.Trainer, transformers.PretrainedConfig
    )
    assert settings_in("TRANSFORMERS") - known <= {"dtype"}
    assert (
        {"adamw_torch_fused"}
        < values_of("optim", "TRANSFORMERS")
        <= {it.value for it in OptimizerNames}
    )
    assert hasattr(transformers.PreTrainedModel, "gradient_checkpointing_enable")


def test_lightning():
    lightning = pytest.importorskip("lightning")
    import torch
    from lightning.pytorch.strategies import FSDPStrategy

    of_torch = (
        torch.utils.data.DataLoader,
        torch.optim.AdamW,
        torch.nn.parallel.DistributedDataParallel,
    )
    assert settings_in("LIGHTNING") <= names_of(
        lightning.Trainer, lightning.LightningModule, FSDPStrategy, *of_torch
    )
    allowed = str(inspect.signature(lightning.Trainer).parameters["precision"])
    assert [repr(it) in allowed for it in values_of("precision", "LIGHTNING")] == [True, True]
