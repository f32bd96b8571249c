import json
import socket
import subprocess
import sys
from pathlib import Path

PROGRAMS = Path(sys.executable).parent
STEPS = """
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        iterate(model, optimizer, x)
"""


def test_the_report_shows_a_script(train):
    run = train(STEPS)
    show = [PROGRAMS / "highwater-report", "show", run.script.parent / "status"]
    assert b"blocks.0.up" in subprocess.check_output(show)
    summary = json.loads(subprocess.check_output([*show, "--json"]))
    assert summary["peak"]["bytes"] == run.device["worst"]["allocated"]


def test_the_exporter_serves_a_running_script(train):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    scrape = """
    import contextlib, http.client, subprocess, sys, time
    exporter, metrics = subprocess.Popen([sys.argv[1], "--web.listen-address", sys.argv[2]]), ""
    for _ in range(600):
        with contextlib.suppress(OSError):
            connection = http.client.HTTPConnection(sys.argv[2])
            connection.request("GET", "/metrics")
            metrics = connection.getresponse().read().decode()
        if any(line.startswith("highwater_steps_total{") and line.endswith(" 3") for line in metrics.splitlines()):
            break
        time.sleep(0.1)
    exporter.terminate()
    tell(metrics=metrics.splitlines())
    """
    run = train(STEPS + scrape, PROGRAMS / "highwater-exporter", address)

    def value(name, *labels):
        lines = [line for line in run.printed["metrics"] if line.startswith(name + "{")]
        labels += (f'device="{run.device["device"]}"',)
        (line,) = [line for line in lines if all(label in line for label in labels)]
        return float(line.split()[-1])

    assert value("highwater_step_peak_bytes") == run.device["last_step"]["peak"]
    assert value("highwater_probe_info", 'probe="libtorch"') == 1
    assert value("highwater_step_peak_origin_bytes", 'origin="forward"') > 2048 * 256 * 4
    assert value("highwater_phase_peak_bytes", 'phase="backward"') > 0
