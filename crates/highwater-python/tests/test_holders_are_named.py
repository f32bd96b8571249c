"""Each loop of scripts/holders.py keeps memory in another way."""

import json
import re
import subprocess
import sys

import pytest
from conftest import SCRIPTS, own_environment

SCRIPT = SCRIPTS / "holders.py"

# The holder's path, and a part of its cure.
FAULTS = {
    "slices": ("firsts", "Store `.clone()`"),
    "closure_of_a_hook": ("seen", "Clear `seen`"),
    "default_argument": ("lines", "Clear `lines`"),
    "branch_that_runs": ("kept", "Clear `kept`"),
    "context_of_a_function": ("total", "`.detach()`"),
    "global_of_a_library": ("fsspec.SAMPLES", "Clear `fsspec.SAMPLES`"),
    "retry_in_the_handler": ("sys.exception()", "Leave the `except` block"),
    "old_model": ("first", "`del first`"),
    "running_out": ("outputs", "`torch.no_grad()`"),
    "hostile_objects": ("kept", "Clear `kept`"),
    "huge_heap": ("kept", "Clear `kept`"),
}
BUFFERS = [
    "bounded_deque",
    "ring_of_a_list",
    "list_that_drops_its_oldest",
    "list_made_at_full_length",
]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("holders")
    # On a GPU, cuBLAS's usual workspaces would be most of these small peaks.
    environment = own_environment(folder) | {"CUBLAS_WORKSPACE_CONFIG": ":16:8"}
    subprocess.run([sys.executable, SCRIPT], env=environment, cwd=folder, check=True)
    return folder


def device_of(runs, name):
    (path,) = runs.glob(f"{name}/*/status.json")
    status = json.loads(path.read_text())
    assert status["exit"]["reason"] == ("oom" if name == "running_out" else "finished")
    assert not any(status["problems"].values())
    return status["devices"][0]


def leaks_of(runs, name):
    return [it for it in device_of(runs, name)["findings"] if it["kind"] == "leak"]


def storing_line(name):
    text = SCRIPT.read_text()
    return text[: text.index("# stores", text.index(f"def {name}("))].count("\n") + 1


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_has_its_holder_its_line_and_a_cure_that_fits(runs, name):
    if name == "branch_that_runs" and not hasattr(sys, "monitoring"):
        pytest.skip("needs Python 3.12")
    (leak,), (path, cure) = leaks_of(runs, name), FAULTS[name]
    assert leak["holder"]["path"] == path
    assert leak["holder"]["source"].endswith(f"holders.py:{storing_line(name)}")
    assert cure in leak["cure"]


def test_a_saving_is_that_of_the_blocks_that_were_kept(runs):
    assert leaks_of(runs, "slices")[0]["saving"] == pytest.approx(29 * (256 << 10), rel=0.05)


@pytest.mark.parametrize("name", BUFFERS)
def test_a_buffer_that_fills_is_no_leak_and_gets_its_full_size(runs, name):
    assert not leaks_of(runs, name)
    (note,) = device_of(runs, name)["notes"]
    size = re.search(r"limit of 1000 items, which take about (\d+) MiB", note)[1]
    assert int(size) == pytest.approx(250, rel=0.05)


@pytest.mark.parametrize("name", ["ensemble", "best_weights"])
def test_weights_that_are_used_again_are_no_leak(runs, name):
    assert not leaks_of(runs, name)


def test_large_memory_from_an_earlier_step_gets_a_note_and_the_latest_output_none(runs):
    (note,) = device_of(runs, "one_large_tensor")["notes"]
    assert re.fullmatch(r"`table` \(.*holders.py:\d+\) keeps 4.00 MiB from earlier steps.", note)


def test_no_key_reaches_a_file(runs):
    files = [path.read_bytes() for path in runs.glob("closure_of_a_hook/*/*.json*")]
    assert any(b"seen" in it for it in files)
    assert not any(b"secret" in it for it in files)


def test_searches_are_few_and_end_at_their_limit_of_processor_time(runs):
    seconds = sorted(map(float, (runs / "huge_heap.out").read_text().split()))
    assert 0 < len(seconds) < 10
    assert seconds[len(seconds) // 2] < 0.05
