"""maturin's build backend, after a step that puts Highwater's two commands into the wheel.

maturin can package a library or a crate's own binaries, but not those of another workspace.
`--config-settings profile=dev` builds everything without optimization.
"""

import json
import shutil
import subprocess
from pathlib import Path

import maturin

PROGRAMS = ["highwater-report", "highwater-exporter"]
HERE = Path(__file__).resolve().parent
SCRIPTS = HERE / "highwater.data/scripts"


def add_programs(profile: str) -> None:
    command = ["cargo", "build", "--locked", "--bins", f"--profile={profile}"]
    command += [f"--package={program}" for program in PROGRAMS]
    command += ["--message-format=json-render-diagnostics"]
    messages = subprocess.check_output(command, cwd=HERE.parents[2], text=True)
    SCRIPTS.mkdir(parents=True, exist_ok=True)
    for message in messages.splitlines():
        if executable := json.loads(message).get("executable"):
            shutil.copy(executable, SCRIPTS)


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    profile = (config_settings or {}).get("profile", "release")
    add_programs(profile)
    settings = {"maturin.build-args": f"--profile={profile}"}
    return str(maturin.build_wheel(wheel_directory, settings, metadata_directory))


def build_sdist(sdist_directory: str, config_settings: dict[str, str] | None = None) -> str:
    raise RuntimeError("the build needs the whole repository: install from git, or from a wheel")
