"""What a described step says of each block, against the same step at three times the batch."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import SCRIPTS, own_environment, tool

SIZE = 32


class Evidence:
    def __init__(self, folder):
        (file,) = Path(folder).glob("*/evidence.jsonl")
        self.folder = file.parent
        self.tables, main, *lines = map(json.loads, file.read_text().splitlines())
        self.measurements = main["device"]["measurements"]
        traces = (line["trace"] for line in lines if "trace" in line)
        self.traces = {it["kind"]: it for on, it in traces if on == main["device"]["device"]}

    def tensor(self, block):
        return self.tables["tensors"][block["tensor"]]

    def is_scratch(self, block):
        return self.tensor(block).get("is_bounded_scratch")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("batches")
    command = [sys.executable, SCRIPTS / "batches.py"]
    # Otherwise an import that asks for CUDA would keep it from the forked processes.
    environment = own_environment(folder) | {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
    printed = subprocess.check_output(command, cwd=folder, env=environment)
    folders = json.loads(printed)
    return lambda case: [Evidence(folders[f"{case} {size}"]) for size in (SIZE, 3 * SIZE)]


@pytest.mark.parametrize(
    ("case", "kind", "batch", "powers"),
    [
        ("language", "described", SIZE, {0, 1}),
        ("accumulation", "described", SIZE, {0, 1}),
        ("contrastive", "described", SIZE, {0, 1, 2}),
        ("sliced", "described", SIZE, {0, 1}),
        ("sequence first", "described", SIZE, {0, 1}),
        ("single", "described", 1, {0, 1}),
        ("evaluation", "worst", 100 * SIZE, {0, 1}),
    ],
)
def test_each_tensor_grows_by_its_power(runs, case, kind, batch, powers):
    small, large = (run.traces[kind] for run in runs(case))
    assert (small["batch"], large["batch"]) == (batch, 3 * batch)
    # A kernel's scratch space may grow in any way.
    tensors = [
        [it for it in run.traces[kind]["blocks"] if "tensor" in it and not run.is_scratch(it)]
        for run in runs(case)
    ]
    pairs = list(zip(*tensors, strict=True))
    assert {one["batch_power"] for one, _ in pairs} == powers
    wrong = sum(abs(one["bytes"] * 3 ** one["batch_power"] - two["bytes"]) for one, two in pairs)
    assert wrong < sum(two["bytes"] for _, two in pairs) / 200


def test_a_weights_cast_is_fixed_and_an_inputs_cast_grows(runs):
    run, _ = runs("autocast")
    trace = run.traces["described"]
    made = [it for it in trace["blocks"][trace["alive_at_start"] :] if "tensor" in it]
    cast = {"operation": "_to_copy", "shape": [SIZE, SIZE], "dtype": "bf16"}
    assert sorted(it["batch_power"] for it in made if run.tensor(it) == cast)[:3] == [0, 0, 1]


def test_only_what_nothing_reads_is_unread(runs):
    for case in ("language", "sliced"):
        blocks = runs(case)[0].traces["described"]["blocks"]
        unread = [it for it in blocks if it.get("is_unread") and "name" not in it]
        assert [it["bytes"] for it in unread] == [4 * 12345]


def test_a_refusal_in_the_first_step_has_its_tensor(runs):
    run, _ = runs("refusal")
    refused = run.traces["failed"]["refused"]
    assert run.tensor(refused)["shape"] == [SIZE, SIZE, 1 << 45]
    assert refused["batch_power"] == 1
    assert run.measurements["failure"]["request"]["tensor"] == f"f32 [32, 32, {1 << 45}]"
    assert run.measurements["facts"]["optimizers"][0]["state_copies"] == 2


def test_the_facts_tell_what_the_loop_does(runs):
    plain, recomputed, lowered, evaluated = (
        runs(case)[0].measurements["facts"]
        for case in ("language", "accumulation", "autocast", "evaluation")
    )
    assert (plain["checkpointing"], recomputed["checkpointing"]) == ("off", "on")
    assert (plain.get("autocast"), lowered["autocast"]) == (None, "bf16")
    assert (plain["layers"], plain["outputs"]) == ({"layers.": 2}, SIZE)
    assert evaluated["eval_batch"] == 100 * SIZE
    weight_bytes = 2 * 4 * (SIZE * SIZE + SIZE)
    assert lowered["optimizers"] == [
        {"name": "AdamW", "update": "foreach", "weight_bytes": weight_bytes, "state_copies": 2}
    ]
    lines = (SCRIPTS / "batches.py").read_text().splitlines()
    for call, text in [
        ("new_optimizer", "AdamW("),
        ("forward", "model(batch="),
        ("backward", "loss.backward()"),
        ("update", "optimizer.step()"),
    ]:
        assert text in lines[int(plain["calls"][call].rpartition(":")[2]) - 1]


def powers_of(run, kind, shape):
    blocks = (it for it in run.traces[kind]["blocks"] if "tensor" in it)
    return {it.get("batch_power") for it in blocks if run.tensor(it)["shape"] == shape}


def test_the_gathered_results_of_an_evaluation_are_fixed(runs):
    for run in runs("gathering"):
        assert powers_of(run, "worst", [600 * SIZE, SIZE]) == {0}


def test_what_comes_from_unseen_code_has_no_power_and_nothing_is_unread(runs):
    run, _ = runs("unseen")
    assert powers_of(run, "described", [SIZE, 700]) == {None}
    plan = subprocess.check_output([tool("highwater-report"), "plan", "--json", run.folder])
    assert json.loads(plan)["largest_batch"] is None
    assert not any(it.get("is_unread") for it in run.traces["described"]["blocks"])


def test_a_vector_of_features_is_no_batch(runs):
    run, _ = runs("one sample")
    assert "batch" not in run.traces["described"]
    assert run.measurements["facts"]["outputs"] == SIZE
    assert [scope["path"] for scope in run.tables["scopes"]] == ["0"]
