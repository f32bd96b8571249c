"""Most steps are quiet: their scopes take no readings. A recorded run has none, and is the control."""

import json
import shutil
import subprocess
import sys

import pytest
from conftest import SCRIPTS, own_environment, tool

SPIKES = ["spike_forward", "spike_backward"]
REFUSALS = ["refusal_forward", "refusal_backward"]
KILLS = ["kill_forward", "kill_backward"]
COMPARED = [*SPIKES, *REFUSALS, "branches", "hook", "checkpoints"]
LATE_STEP = 20


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("surprises")
    names = [*KILLS, *COMPARED, *(f"{name}-recorded" for name in COMPARED)]
    command = [sys.executable, shutil.copy(SCRIPTS / "surprises.py", folder), *names]
    subprocess.run(command, env=own_environment(folder), cwd=folder, check=True, timeout=900)
    return folder


def status(folder, name):
    (file,) = folder.glob(f"{name}/*/status.json")
    return json.loads(file.read_text())


def place_of(name):
    return {"scope": "last.1", "class": "Odd", "phase": name.split("_")[1]}


def rows(moment):
    """A quiet backward pass doesn't see a layer that neither allocates nor frees."""
    changes = (row for row in moment["scopes"] if row["growth"] or row["retained"])
    return {(row["phase"], row["scope"]): row for row in (*changes, *moment.get("unscoped", []))}


def figures(moment):
    names = ("allocated", "model", "origins", "location", "step", "phases")
    return {name: moment[name] for name in names} | rows(moment)


@pytest.mark.parametrize("name", [*SPIKES, "branches", "hook"])
def test_the_worst_and_the_last_step_have_the_figures_of_a_recorded_run(folder, name):
    quiet, recorded = (status(folder, it)["devices"][0] for it in (name, f"{name}-recorded"))
    assert quiet["worst"]["step"] == LATE_STEP
    assert figures(quiet["worst"]) == figures(recorded["worst"])
    assert quiet["last_step"] == recorded["last_step"]
    assert rows(quiet) == rows(recorded)
    if name in SPIKES:
        assert quiet["worst"]["location"] == place_of(name)


def test_only_the_recorded_run_has_seen_every_operation(folder):
    def has_row_of_view(name):
        scopes = status(folder, name)["devices"][0]["scopes"]
        return any((row["scope"], row["phase"]) == ("last.2", "backward") for row in scopes)

    assert has_row_of_view("branches-recorded") and not has_row_of_view("branches")


def test_layers_that_run_again_count_in_their_backward_rows(folder):
    quiet, recorded = (
        status(folder, name)["devices"][0] for name in ("checkpoints", "checkpoints-recorded")
    )
    assert quiet["last_step"] == recorded["last_step"]
    for layer in ("experts.0", "experts.0.0", "experts.1.1", "experts.1.2"):
        found, wanted = (rows(device)["backward", layer] for device in (quiet, recorded))
        assert (found["peak"], found["retained"]) == (wanted["peak"], wanted["retained"])


@pytest.mark.parametrize("name", REFUSALS)
def test_a_refusal_names_its_layer_and_line(folder, name):
    quiet, recorded = (status(folder, it) for it in (name, f"{name}-recorded"))
    assert quiet["exit"]["reason"] == "oom"
    assert quiet["exit"]["location"] == place_of(name)
    failure, control = (it["devices"][0]["failure"] for it in (quiet, recorded))
    lines = (SCRIPTS / "surprises.py").read_text().splitlines()
    assert lines[int(failure["source"].split(":")[-1]) - 1].endswith("# refused")
    assert (failure["requested_bytes"], quiet["devices"][0]["ooms"]) == (1 << 50, 1)
    assert figures(failure["moment"]) == figures(control["moment"])


@pytest.mark.parametrize("name", KILLS)
def test_a_kill_names_its_phase_and_layer(folder, name):
    command = [tool("highwater-report"), "show", "--json", folder / name]
    ending = json.loads(subprocess.check_output(command))["exit"]
    assert (ending["phase"], ending["scope"]) == (name.split("_")[1], "last.1")
    assert ending["step"] == LATE_STEP
