"""Findings name the user's line from the project's root, and add what a reader needs beside it."""

import os
import subprocess
import sysconfig

import pytest
from test_reports_take_the_whole_run import tool

LIBRARY = """
import torch
from torch import nn

class Trainer:
    def __init__(self):
        self.model, self.history = nn.Linear(64, 512), []

    def remember(self, output):
        self.history.append(output.detach().clone())

    def train(self):
        optimizer = torch.optim.SGD(self.model.parameters())
        for _ in range(30):
            output = self.model(torch.randn(1024, 64))
            output.mean().backward()
            optimizer.step()
            self.remember(output)

def main():
    Trainer().train()
"""


@pytest.fixture
def installed(tmp_path):
    """The variables under which the package `trainers` is installed."""
    packages = sysconfig.get_path("purelib", "posix_user", {"userbase": tmp_path})
    (package := tmp_path / packages / "trainers").mkdir(parents=True)
    (package / "__init__.py").write_text(LIBRARY)
    (package / "__main__.py").write_text("from . import main\nmain()")
    return {"PYTHONUSERBASE": str(tmp_path), "PACKAGES": packages}


IMPORT = "import sys; sys.path.append(os.environ['PACKAGES']); import trainers"


def leak_of(run):
    (leak,) = (
        it
        for device in run.status["devices"]
        for it in device.get("findings", [])
        if it["kind"] == "leak"
    )
    return leak


def test_a_librarys_function_follows_the_users_only_line(train, installed):
    run = train(f"{IMPORT}\ntrainers.Trainer().train()", **installed)
    leak = leak_of(run)
    assert leak["source"] == "train.py:3"
    assert "train.py:3, in `Trainer.remember`" in leak["text"]


def test_a_launched_package_is_the_users_code(train, installed):
    by_function = train(f"{IMPORT}\ntrainers.main()", **installed)
    via = ("-m", "highwater", "-m", "trainers")
    path = os.pathsep.join([installed["PACKAGES"], os.environ.get("PYTHONPATH", "")])
    by_module = train("", via=via, **installed, PYTHONPATH=path)
    for run in (by_function, by_module):
        assert leak_of(run)["source"] == "trainers/__init__.py:10"


def test_a_notebooks_cell_and_a_layers_class_are_named(train):
    pytest.importorskip("IPython")
    run = train(
        """
        from IPython import InteractiveShell
        shell = InteractiveShell.instance(user_ns=globals())
        cells = [
            "import highwater; highwater.status()",
            "layers = [nn.Linear(WIDTH, 512), nn.GELU(), nn.Linear(512, 512), nn.GELU()]",
            "model, kept = nn.Sequential(*layers).to(DEVICE), []",
            "optimizer = torch.optim.SGD(model.parameters())",
            '''for _ in range(30):
                output = model(x)
                output.mean().backward()
                optimizer.step()
                kept.append(output.detach())''',
        ]
        for cell in cells:
            shell.run_cell(cell, store_history=True).raise_error()
        highwater.status()
    """,
        via=(),
        IPYTHONDIR="ipython",
    )
    assert "in 3 (GELU), at Cell In[5]:2" in leak_of(run)["text"]
    (folder,) = run.script.parent.glob("status/*/")
    shown = subprocess.check_output([tool("highwater-report"), "show", folder], text=True)
    assert "2 (Linear)" in shown and "*" not in shown
