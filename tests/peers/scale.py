"""Times Highwater's start, first steps, exit and readers, on small inputs and on large ones.

Usage: scale.py [CASE:SIZE...]. It needs an optimized build of the package `highwater` with its two
programs, and runs on the CPU. Ten times the input should take at most ten times as long.
"""

import fcntl
import itertools
import json
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CASES = [
    "modules:150",
    "modules:5000",
    "modules:50000",
    "events:100000",
    "events:1000000",
    "ranks:128",
    "ranks:1024",
]
STEPS = 6
MODULES_IN_BLOCK = 10
MODULES_OF_RANK = 150


def train(case: str, size: int) -> None:
    """Prints the seconds of each part, and the time at which the exit begins."""
    import torch
    import torch._dynamo

    times = [time.time()]
    if "HIGHWATER_DIR" in os.environ:
        import highwater

        highwater.status()
    times.append(time.time())
    modules = {"modules": size, "ranks": MODULES_OF_RANK}.get(case, MODULES_IN_BLOCK)
    model = torch.nn.Sequential()
    for _ in range(modules // MODULES_IN_BLOCK):
        layers = (torch.nn.Linear(8, 8) for _ in range(MODULES_IN_BLOCK - 1))
        model.append(torch.nn.Sequential(*layers))
    optimizer, batch = torch.optim.SGD(model.parameters(), 0.0), torch.ones(64, 8)
    times.append(time.time())
    for _ in range(STEPS):
        loss = model(batch).sum()
        for _ in range(size // 2 if case == "events" else 0):
            batch.neg()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        times.append(time.time())
    if case == "ranks" and "HIGHWATER_DIR" in os.environ:
        # This leaves the folder of a trainer that is still running.
        time.sleep(3)
        print(json.dumps([*times, time.time()]), flush=True)
        os.kill(os.getpid(), 9)
    print(json.dumps([*times, time.time()]))


def wait(process: subprocess.Popen[str]) -> str:
    """Returns the process's peak memory."""
    return f"{os.wait4(process.pid, 0)[2].ru_maxrss / 1024:.0f} MiB"


def time_training(case: str, size: int, variables: dict[str, str]) -> str:
    command = [sys.executable, __file__, "--train", case, str(size)]
    own = {name: text for name, text in os.environ.items() if name != "HIGHWATER_DIR"}
    process = subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=own | variables
    )
    assert process.stdout
    *times, exit_began = json.loads(process.stdout.readline())
    memory = wait(process)
    start, build, *steps = (f"{b - a:.3f}" for a, b in itertools.pairwise(times))
    end = time.time() - exit_began
    return f"start {start}, model {build}, steps {' '.join(steps)}, exit {end:.2f} s; {memory}"


def copy_ranks(folder: Path, ranks: int) -> None:
    """Makes one trainer's folder the ranks of a run, which are alive for as long as this process."""
    (original,) = folder.iterdir()
    trainer = json.loads((original / "status.json").read_text())["trainer"]
    for rank in range(ranks):
        own = f"{rank:08x}"
        copy = shutil.copytree(original, folder / original.name.replace(trainer, own))
        for file in (copy / "status.json", copy / "evidence.jsonl"):
            text = (
                file.read_text()
                .replace(trainer, own)
                .replace('"rank":0', f'"rank":{rank}')
            )
            file.write_text(text.replace('"world_size":1', f'"world_size":{ranks}'))
        fcntl.flock(os.open(copy / "lock", os.O_RDWR), fcntl.LOCK_EX)
    shutil.rmtree(original)


def time_report(folder: Path, *arguments: str) -> str:
    began = time.time()
    process = subprocess.Popen(
        ["highwater-report", *arguments, folder], stdout=subprocess.DEVNULL, text=True
    )
    memory = wait(process)
    return f"{arguments[0]} {time.time() - began:.2f} s, {memory}"


def time_scrapes(folder: Path) -> str:
    command = [
        "highwater-exporter",
        "--web.listen-address=127.0.0.1:0",
        f"--status.dir={folder}",
    ]
    process, seconds = subprocess.Popen(command, stderr=subprocess.PIPE, text=True), []
    try:
        assert process.stderr
        addresses = (re.search(r"127\.0\.0\.1:\d+", line) for line in process.stderr)
        address = next(filter(None, addresses))[0]
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for _ in range(2):
            began = time.time()
            size = len(opener.open(f"http://{address}/metrics").read())
            seconds.append(f"{time.time() - began:.2f}")
    finally:
        process.terminate()
    return (
        f"two scrapes of {size / 2**20:.1f} MiB {' '.join(seconds)} s, {wait(process)}"
    )


def measure(name: str) -> str:
    case, size = name.split(":")[0], int(name.split(":")[1])
    with tempfile.TemporaryDirectory() as path:
        folder, lines = Path(path), [name]
        if case == "ranks":
            time_training(case, size, {"HIGHWATER_DIR": path})
            copy_ranks(folder, size)
        else:
            lines.append(f"plain: {time_training(case, size, {})}")
            lines.append(
                f"Highwater: {time_training(case, size, {'HIGHWATER_DIR': path})}"
            )
        commands = [("show",), ("plan",), ("html", "-o", "-")]
        lines.append("; ".join(time_report(folder, *command) for command in commands))
        return "\n  ".join([*lines, time_scrapes(folder)])


if __name__ == "__main__":
    if sys.argv[1:2] == ["--train"]:
        train(sys.argv[2], int(sys.argv[3]))
    else:
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // 2)) as pool:
            for result in pool.map(measure, sys.argv[1:] or CASES):
                print(result, flush=True)
