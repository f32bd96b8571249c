"""Each trainer of scripts/cures.py runs as it is, and then with its first cure applied."""

import re

import pytest
from conftest import SCRIPTS

SCRIPT = SCRIPTS / "cures.py"

# The first finding's level and kind, and words of its cure.
CASES = {
    "blocks_keep_activations": ("option", "activations", "each of `blocks.*`"),
    "many_passes_keep_activations": ("option", "activations", "each of `blocks.*`"),
    "checkpoints_already": ("option", "activations", "a batch of 2048, not 4096"),
    "left_in_eval_mode": ("fault", "checkpointing_off", "`.train()`"),
    "backbone_is_not_frozen": ("fault", "unused_gradients", "`requires_grad_(False)`"),
    "only_the_input_layer_trains": ("fault", "unused_gradients", "`requires_grad_(False)`"),
    "only_the_input_layer_accumulates": ("fault", "unused_gradients", "`requires_grad_(False)`"),
    "table_is_never_read": ("option", "untracked_weights", "Drop it"),
    "validation_builds_graphs": ("fault", "graph_kept", "`torch.no_grad()`"),
    "long_evaluation_keeps_outputs": ("fault", "results_kept", "`.argmax(-1)`"),
    "step_keeps_outputs_of_many_calls": ("fault", "results_kept", "`.argmax(-1)`"),
    "graph_is_retained": ("fault", "graph_kept", "`retain_graph=True`"),
    "each_pass_retains_its_graph": ("fault", "graph_kept", "`retain_graph=True`"),
    "adam_makes_temporaries": ("option", "optimizer_temporaries", "`fused=True`"),
    "loss_copies_logits": ("option", "large_block", "8 slices"),
    "buckets_copy_gradients": ("option", "gradient_copies", "`gradient_as_bucket_view=True`"),
}


def levels(summary):
    return [finding["level"] for finding in summary["findings"]]


@pytest.mark.parametrize("case", CASES)
def test_the_first_cure_saves_what_it_says(show, case):
    (_, before), (status, after) = show(SCRIPT, case), show(SCRIPT, case, "--cured")
    level, kind, words = CASES[case]
    finding = before["findings"][0]
    assert (finding["level"], finding["kind"]) == (level, kind)
    assert words in finding["cure"]
    saved = before["highest_bytes"] - after["highest_bytes"]
    assert finding["saving_bytes"] == pytest.approx(saved, rel=0.05)
    assert status == 0
    assert "fault" not in levels(after)
    for number, line in enumerate(SCRIPT.read_text().splitlines(), 1):
        if line.endswith(f"# {case}"):
            assert f"cures.py:{number}" in f"{finding['source']} {finding['cure']}"


@pytest.mark.parametrize(
    ("case", "words"),
    [("blocks_keep_activations", "checkpoint"), ("adam_makes_temporaries", "fused")],
)
def test_no_cure_advises_what_the_loop_does(show, case, words):
    _, summary = show(SCRIPT, case, "--cured")
    assert summary["finished_steps"] == 4
    assert not [it for it in summary["findings"] if words in it["cure"]]


def test_a_sliced_loss_is_not_said_to_save_the_logits_that_leak(show):
    _, summary = show(SCRIPT, "logits_leak")
    leak, *others = summary["findings"]
    assert leak["holder"]["path"] == "kept"
    # A step has the logits, their log-softmax, and the gradient of each.
    assert all(it["saving_bytes"] <= 4 * 1024 * 2048 * 4 for it in others if "slices" in it["cure"])


def test_a_gans_graph_may_outlive_the_critics_update(show):
    status, summary = show(SCRIPT, "adversaries")
    assert (status, summary["finished_steps"]) == (0, 4)
    assert "fault" not in levels(summary)
    assert "graph_kept" not in [finding["kind"] for finding in summary["findings"]]


def test_a_job_that_ran_out_runs_with_the_batch_that_it_is_told(show):
    status, summary = show(SCRIPT, "batch_is_too_large")
    cause = summary["findings"][0]
    assert (status, cause["level"], cause["kind"]) == (1, "fault", "batch")
    assert levels(summary).count("fault") == 1
    batch, passes = re.search(r"batch of (\d+), not 65536.* (\d+) passes", cause["cure"]).groups()
    assert int(batch) * int(passes) >= 65536
    assert show(SCRIPT, "batch_is_too_large", batch, passes)[0] == 0


@pytest.mark.parametrize(
    ("case", "kind"),
    [
        ("runs_out_with_its_base_not_frozen", "unused_gradients"),
        ("runs_out_in_eval_mode", "checkpointing_off"),
    ],
)
def test_a_slip_that_ends_the_first_step_is_its_cause(show, case, kind):
    status, summary = show(SCRIPT, case)
    cause = summary["findings"][0]
    assert (status, cause["level"], cause["kind"]) == (1, "fault", kind)
    assert show(SCRIPT, case, "--cured")[0] == 0
