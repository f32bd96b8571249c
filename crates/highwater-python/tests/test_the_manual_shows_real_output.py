"""Runs the manual's commands for examples/train.py, and compares the `text` block that follows each.

In such a block, `…` stands for any output.
"""

import re
import subprocess
import sys
from pathlib import Path

from conftest import own_environment

ROOT = Path(__file__).parents[3]
EXAMPLE = re.compile(r"```sh\n([^`]*examples/train\.py[^`]*)```\s*```text\n(.*?)```", re.DOTALL)


def is_excerpt(shown, real):
    pieces = (re.escape(" ".join(piece.split())) for piece in shown.split("…"))
    return re.search(".*?".join(pieces), " ".join(real.split()))


def test_in_the_tutorial_and_the_readme(tmp_path):
    pages = "".join((ROOT / page).read_text() for page in ("docs/memory-too-high.md", "README.md"))
    examples = EXAMPLE.findall(pages)
    assert len(examples) >= 3
    environment = own_environment(tmp_path)
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
    for commands, shown in examples:
        command = ["bash", "-ec", commands]
        real = subprocess.check_output(command, env=environment, cwd=ROOT, text=True)
        assert is_excerpt(shown, real), f"{commands}prints\n{real}"


def test_a_wrong_figure_or_order_is_noticed():
    real = "Peak    10.2 MiB in forward,\n  step 3"
    assert is_excerpt("Peak 10.2 MiB … step 3", real)
    assert not any(is_excerpt(wrong, real) for wrong in ("Peak 10.3 MiB", "step 3 … Peak"))
