"""Warnings, numbers for loggers, and the report in a notebook."""

import html
import importlib.util
import re

import pytest
from conftest import own_environment

MIB = 1 << 20
LEAK = """
    import sys, highwater
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    kept = []
    for step in range(60):
        iterate(model, optimizer, x[:8])
        kept.append(x.new_ones(1 << 18))
        if step < LEAK_BEGINS:
            kept.clear()
        if step % 10 == 9:
            highwater.status()
    print("done", file=sys.stderr)
    tell(metrics=highwater.metrics(), device=highwater.status()["devices"][0])
"""


def needs(package):
    reason = f"needs {package}; run tests/run torch"
    return pytest.mark.skipif(importlib.util.find_spec(package) is None, reason=reason)


def test_a_leak_gets_one_warning_while_the_job_runs(train):
    run = train("    LEAK_BEGINS = 0" + LEAK)
    running, _ = run.process.stderr.split("done")
    assert run.process.stderr.count("highwater: warning:") == 1
    assert f"`kept` ({run.line_of('kept.append')}) keeps 1.00 MiB more a step" in running
    assert "Cure: Clear `kept`" in running
    steps = int(re.search(r"is full in about (\d+) steps", running)[1])
    metrics = run.printed["metrics"]
    # The host's free memory changes with the machine's other work.
    assert steps == pytest.approx(run.printed["device"]["headroom"] / MIB, rel=0.9)
    assert (metrics["highwater/faults"], metrics["highwater/leak_bytes_per_step"]) == (1, MIB)


def test_a_healthy_job_prints_nothing_and_its_metrics_are_those_of_its_status(train):
    run = train("    LEAK_BEGINS = 60" + LEAK)
    assert "highwater" not in run.process.stderr
    metrics, device = run.printed["metrics"], run.printed["device"]
    assert metrics["highwater/peak_bytes"] == device["lifetime_peak"]
    assert metrics["highwater/step_peak_bytes"] == device["last_step"]["peak"]
    assert metrics["highwater/faults"] == 0
    assert "highwater/steps_left" not in metrics


@needs("ipykernel")
def test_a_notebook_shows_the_page_with_the_holder(tmp_path):
    from jupyter_client.manager import start_new_kernel

    environment = own_environment(tmp_path) | {"IPYTHONDIR": str(tmp_path)}
    manager, client = start_new_kernel(startup_timeout=600, env=environment, cwd=str(tmp_path))

    def cell(code):
        messages = []
        reply = client.execute_interactive(code, output_hook=messages.append, timeout=600)
        assert reply["content"]["status"] == "ok", reply["content"]
        return [it["content"]["data"] for it in messages if it["msg_type"] == "execute_result"]

    try:
        cell("%load_ext highwater")
        assert cell("import sys; 'torch' in sys.modules") == [{"text/plain": "False"}]
        cell("from small_model import *\noptimizer = torch.optim.SGD(model.parameters())")
        cell("pictures = []")
        cell(
            "for _ in range(30):\n"
            "    iterate(model, optimizer, x[:8])\n"
            "    pictures.append(x.new_ones(1 << 18))"
        )
        (shown,) = cell("import highwater\nhighwater.report()")
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    page = html.unescape(
        re.fullmatch('<iframe [^>]*srcdoc="([^"]*)"></iframe>', shown["text/html"])[1]
    )
    assert page.lower().startswith("<!doctype html>")
    assert "pictures" in page
    assert re.search(
        r"`pictures` \([^)]*3\) keeps 1.00 MiB more", " ".join(shown["text/plain"].split())
    )
