"""Memory bugs from public trackers, each rewritten as a small program in scripts/bugs.

A program's docstring has the address of its report. `# culprit` marks the lines that are right to
name: the one to change, and the one that stores. The programs run on the CPU.
"""

import json
import re

import pytest
from conftest import SCRIPTS

# The patterns that the first fault's text, holder and cure must match. The cure's pattern is what
# the program does with `--cured`. A bug whose memory no variable keeps has no holder.
BUGS = {
    "array_of_a_slice": ("slice|view", "features", r"clone\(|copy\("),
    "attribution_leaves_tensors": ("grows|more", r"\.output", r"\bdel\b|[Cc]lear|None"),
    "average_of_losses": ("graph", "smoothed", r"item\(|detach\("),
    "bounded_buffer_of_graphs": ("graph", "experience", "no_grad"),
    "buffer_is_assigned_graphs": ("graph", "actions", "no_grad"),
    "cache_keeps_models": ("model", "trained_weights", "cache"),
    "cached_samples": ("grows|more", "__getitem__", "Take the cache off"),
    "checkpoint_kept": ("checkpoint|loaded", "checkpoint", r"\bdel\b|None"),
    "checkpointing_after_loading": ("[Cc]heckpointing", None, r"train\(\)"),
    "context_keeps_output": ("cycle|autograd|graph", "ctx|Square", "save_for_backward"),
    "endless_loader": ("grows|more", "batches", "cycle"),
    "errors_kept": ("traceback|exception", "skipped", r"str\(|message|traceback"),
    "eval_mode_alone": ("graph", None, "no_grad|inference_mode"),
    "gradient_with_graph": ("graph", None, r"autograd\.grad|create_graph"),
    "hook_collects_gradients": ("grows|more", "gradients", "[Cc]lear"),
    "hook_refers_to_model": ("cycle|collector", None, r"gc\.collect|cycle"),
    "hook_waits_for_backward": ("grows|more", "activations", r"[Cc]lear|eval\("),
    "hooks_never_removed": ("hook", "_forward_hooks", r"remove\("),
    "last_backward_retains": ("graph|activations", None, "retain_graph"),
    "logits_joined": ("evaluation", "gathered", "argmax|[Rr]educe"),
    "loss_broadcasts": (r"\[8388608, 8388608\]|broadcast", None, "shape|broadcast"),
    "loss_network_not_frozen": ("gradient", None, "requires_grad"),
    "memoized_arrays": ("grows|more", "remembered", "[Bb]ound|[Ll]imit|[Cc]lear"),
    "meter_takes_tensors": ("graph", r"\.total", r"item\(|detach\("),
    "metric_in_training": ("metric", "precision", r"reset\("),
    "metric_under_lightning": ("metric", "curve", r"reset\("),
    "outputs_outlive_validation": ("evaluation", r"\.outputs", r"[Cc]lear|\bdel\b"),
    "outputs_under_lightning": ("grows|more", "validation_outputs", "[Cc]lear"),
    "own_batch_norm": ("graph", "moving_", r"detach\(|no_grad"),
    "recursive_closure": ("cycle|collector", None, r"gc\.collect|cycle"),
    "results_keep_models": ("model", "results", "score|state_dict|[Kk]eep only|[Ss]tore only"),
    "retry_inside_except": ("traceback|exception|failed", None, "except"),
    "samples_keep_graphs": ("graph", "accepted", r"detach\(|no_grad|inference_mode"),
    "state_never_detached": ("graph", "hidden", r"detach\(|no_grad|inference_mode"),
    "state_with_retained_graph": ("graph", r"\.state", r"detach\("),
    "teacher_builds_graphs": ("graph", None, "no_grad|inference_mode"),
}

# The bugs that Highwater doesn't explain, with what it gets wrong.
MISSES = {
    "outputs_outlive_validation": "no fault",
    "own_batch_norm": "no fault",
}


@pytest.fixture(scope="module", params=BUGS)
def bug(request):
    return SCRIPTS / "bugs" / f"{request.param}.py"


@pytest.fixture(scope="module")
def twin(show, bug):
    status, summary = show(bug, "--cured")
    assert status == 0
    return summary


def faults_of(summary):
    return [finding for finding in summary["findings"] if finding["level"] == "fault"]


def test_every_program_is_in_the_table():
    programs = (SCRIPTS / "bugs").glob("*.py")
    assert {path.stem for path in programs} == {*BUGS, "parts", "lightning_parts"}


def test_the_cured_twin_has_no_fault(twin):
    assert not faults_of(twin)


def test_the_first_fault_explains_the_bug(request, show, bug, twin):
    if bug.stem in MISSES:
        request.applymarker(pytest.mark.xfail(reason=MISSES[bug.stem], strict=True))
    cause, holder, cure = BUGS[bug.stem]
    _, summary = show(bug)
    assert faults_of(summary), summary["findings"]
    fault = faults_of(summary)[0]
    lines_of_holders = [it["holder"]["source"] for it in faults_of(summary) if it["holder"]]
    assert len(lines_of_holders) == len(set(lines_of_holders)), summary["findings"]
    print(json.dumps(fault, indent=1, ensure_ascii=False))

    # The program's name tells its bug, and must not count as Highwater's words.
    text, advice = (fault[part].replace(bug.name, "") for part in ("text", "cure"))
    assert re.search(cause, text)
    assert holder is None or re.search(holder, (fault["holder"] or {}).get("path") or "")
    named = re.findall(rf"{bug.name}:(\d+)", json.dumps(fault))
    lines = bug.read_text().splitlines()
    assert any("# culprit" in lines[int(number) - 1] for number in named)
    assert re.search(cure, advice)
    if fault["saving_bytes"] is not None:
        saved = summary["highest_bytes"] - twin["highest_bytes"]
        assert fault["saving_bytes"] == pytest.approx(saved, rel=0.1)
