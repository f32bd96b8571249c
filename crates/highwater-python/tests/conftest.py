"""Each test trains in a process of its own, since a process has one session for life.

HIGHWATER_TEST_DEVICE=cuda runs the same tests on a GPU, and those marked `gpu` too.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

DEVICE = os.environ.get("HIGHWATER_TEST_DEVICE", "cpu")
SCRIPTS = Path(__file__).parent / "scripts"
LAUNCHERS = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "SLURM_", "HIGHWATER_", "OTEL_")
# What `show` imports once, before it forks the scripts that need it.
TORCH = ("torch._dynamo",)
LIBRARIES = ("lightning", "torchmetrics", "transformers.models.gpt2.modeling_gpt2")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU, which tests/gpu torch looks for")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and DEVICE != "cuda":
        pytest.skip("needs a GPU; run tests/gpu torch")


def tool(name):
    """The wheel's command, or else the one on the PATH."""
    return shutil.which(name, path=Path(sys.executable).parent) or name


def own_environment(folder):
    inherited = {key: text for key, text in os.environ.items() if not key.startswith(LAUNCHERS)}
    return inherited | {
        "HIGHWATER_DIR": str(folder / "status"),
        "PYTHONPATH": os.pathsep.join([str(SCRIPTS), os.environ.get("PYTHONPATH", "")]),
        "DEVICE": DEVICE,
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }


@dataclass
class Run:
    process: subprocess.CompletedProcess
    statuses: list
    script: Path

    @property
    def status(self):
        (status,) = self.statuses
        return status

    @property
    def device(self):
        device = self.status["devices"][0]
        assert device["device"].startswith(DEVICE)
        return device

    @property
    def printed(self):
        """What the script has printed last, as JSON."""
        return json.loads(self.process.stdout.splitlines()[-1])

    def scopes(self, phase):
        return {row["scope"]: row for row in self.device["scopes"] if row["phase"] == phase}

    def findings(self, kind):
        return [found for found in self.device.get("findings", []) if found["kind"] == kind]

    def named(self, name):
        return sum(it["bytes"] for it in self.device.get("named", []) if it["name"] == name)

    def graph_pools(self):
        return self.named("CUDA graph pools")

    def without_workspaces(self, model):
        """On a GPU, cuBLAS's workspaces are among the other model data."""
        other = model.get("other", 0) - self.named("cuBLAS workspaces")
        return {kind: size for kind, size in (model | {"other": other}).items() if size}

    def line_of(self, text):
        lines = self.script.read_text().splitlines()
        return f"{self.script.name}:{next(n for n, line in enumerate(lines, 1) if text in line)}"


@pytest.fixture
def train(tmp_path_factory):
    """Runs a script that can use all of scripts/small_model.py."""

    def run(body, *arguments, via=("-m", "highwater"), code=0, quiet=True, **environment):
        folder = tmp_path_factory.mktemp("übung")
        script = folder / "train.py"
        script.write_text("from small_model import *\n" + textwrap.dedent(body))
        environment = own_environment(folder) | environment
        command = [sys.executable, *via, script, *arguments]
        process = subprocess.run(
            command,
            env=environment,
            cwd=folder,
            capture_output=True,
            text=True,
            timeout=900,
            check=False,
        )
        print(process.stdout, process.stderr)
        assert process.returncode == code
        statuses = [json.loads(path.read_text()) for path in folder.glob("status/*/status.json")]
        if quiet:
            assert not any(count for each in statuses for count in each["problems"].values())
        return Run(process, statuses, script)

    return run


@pytest.fixture(scope="session")
def show(tmp_path_factory):
    """Runs a program, and returns its exit status and what `show --json` says of it."""
    servers = {}

    def server_for(script):
        uses_library = re.search(
            "^from (lightning|torchmetrics|transformers)", script.read_text(), re.MULTILINE
        )
        modules = TORCH + LIBRARIES if uses_library else TORCH
        if modules not in servers:
            servers[modules] = subprocess.Popen(
                [sys.executable, SCRIPTS / "fork_server.py", *modules],
                env=own_environment(tmp_path_factory.mktemp("server")),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        return servers[modules]

    def run(script, *arguments):
        server, folder = server_for(script), tmp_path_factory.mktemp("run")
        print(json.dumps([str(folder), str(script), *arguments]), file=server.stdin, flush=True)
        status = int(server.stdout.readline())
        print((folder / "output").read_text())
        command = [tool("highwater-report"), "show", "--json", folder / "status"]
        return status, json.loads(subprocess.check_output(command))

    yield run
    for server in servers.values():
        server.communicate()
