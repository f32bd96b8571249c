"""Compares what `highwater-report plan` and `fit` predict with real runs, and prints a table.

It needs the package `highwater` with its tools on the PATH. The GPU's models also need transformers,
peft and timm, and 8-bit state needs bitsandbytes. The exit status is 1 if a figure misses its target.
"""

import argparse
import importlib.util
import json
import multiprocessing
import multiprocessing.connection
import os
import statistics
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import plan_models

OUT_OF_MEMORY = 3
# The most error of each prediction of a peak.
ERRORS = {
    "8 times the batch": 0.03,
    "half the batch": 0.03,
    "checkpointing": 0.06,
    "fused": 0.03,
    "SGD": 0.03,
    "8-bit": 0.03,
    "autocast": 0.1,
    "bf16": 0.1,
    "2 shards": 0.1,
    "4 shards": 0.1,
}
MEDIAN_ERROR_OF_BATCH = 0.01
# The least share of the true largest batch.
SHARES = {"largest from plan": 0.9, "largest from fit": 0.9, "after a failure": 0.5}
# What a process takes of a GPU beside its tensors, with some to spare.
CONTEXT_BYTES = 2 << 30
Settings = dict[str, Any]


def flags(settings: Settings) -> list[str]:
    return [
        f"--{name}" if it is True else f"--{name}={it}"
        for name, it in settings.items()
        if it
    ]


def measure(arguments: list[str], folder: Path, variables: dict[str, str]) -> None:
    """Runs in a process of its own. On a GPU, the peak is PyTorch's own figure."""
    os.environ.update(variables, HIGHWATER_DIR=str(folder))
    import highwater
    import torch

    torch.set_num_threads(1)
    highwater.status()
    try:
        plan_models.train(arguments)
    except torch.OutOfMemoryError:
        sys.exit(OUT_OF_MEMORY)
    peak = highwater.status()["devices"][0]["lifetime_peak"]
    if torch.cuda.is_initialized():
        peak = torch.cuda.memory_stats()["requested_bytes.all.peak"]
    (folder / f"peak-{variables['RANK']}").write_text(str(peak))


@dataclass
class Bench:
    """Runs each variant of a model once, and only so many at a time."""

    device: str
    cap: int
    folder: Path
    slots: threading.Semaphore
    threads: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(512))
    runs: dict[Path, Future[int | None]] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def place(self, model: str, settings: Settings) -> Path:
        return self.folder / "".join([model, *sorted(flags(settings))])

    def peak(self, model: str, settings: Settings) -> int | None:
        """The real peak, or `None` if the job runs out of memory."""
        place = self.place(model, settings)
        with self.lock:
            if place not in self.runs:
                self.runs[place] = self.threads.submit(
                    self.run, model, dict(settings), place
                )
        return self.runs[place].result()

    def run(self, model: str, settings: Settings, place: Path) -> int | None:
        place.mkdir()
        ranks = settings.pop("shards", 1)
        settings |= {"device": self.device, "store": ranks > 1 and place / "store"}
        start = multiprocessing.get_context("forkserver").Process
        shared = {"WORLD_SIZE": str(ranks), "GLOO_SOCKET_IFNAME": "lo"}
        arguments = [model, *flags(settings)]
        processes = [
            start(target=measure, args=(arguments, place, shared | {"RANK": str(rank)}))
            for rank in range(ranks)
        ]
        with self.slots:
            with self.lock:
                for process in processes:
                    process.start()
            for process in processes:
                multiprocessing.connection.wait([process.sentinel])
        # Each start reads the others' exit codes, and a code that two threads read is lost.
        with self.lock:
            codes = {process.exitcode for process in processes}
        if codes == {OUT_OF_MEMORY}:
            return None
        assert codes == {0}, f"{place.name} has exited with {codes}"
        return max(int(file.read_text()) for file in place.glob("peak-*"))

    def trainer(self, model: str, settings: Settings) -> list[str]:
        script = [sys.executable, "-m", "highwater", plan_models.__file__]
        return [*script, model, *flags(settings | {"device": self.device})]

    def plan(self, model: str, settings: Settings, question: Settings) -> Any:
        (status,) = self.place(model, settings).glob("*/status.json")
        return report("plan", str(status.parent), "--json", *flags(question))


def report(*arguments: str) -> Any:
    done = subprocess.run(
        ["highwater-report", *arguments], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


class Comparison:
    """One model's predictions, each against a real run."""

    def __init__(self, bench: Bench, model: str) -> None:
        self.bench, self.model, self.job = bench, model, plan_models.JOBS[model]
        self.is_gpu = bench.device == "cuda"
        precision = "autocast" if self.is_gpu else "f32"
        self.base: Settings = {"batch": self.job.batch, "precision": precision}
        # The host's allocator has no cap, so there a batch fits if its peak does.
        self.capped = self.base | {"cap": self.is_gpu and bench.cap}
        self.capacity = {"capacity": not self.is_gpu and bench.cap}

    def error(self, question: Settings, seen: Settings | None = None) -> float:
        base = self.base | (seen or {})
        changed = {name: name == "checkpoint" or it for name, it in question.items()}
        real = self.bench.peak(self.model, base | changed)
        assert real and self.bench.peak(self.model, base)
        return float(
            self.bench.plan(self.model, base, question)["peak_bytes"] / real - 1
        )

    def fits(self, batch: int) -> bool:
        peak = self.bench.peak(self.model, self.capped | {"batch": batch})
        return peak is not None and peak <= self.bench.cap

    def planned(self) -> int:
        self.bench.peak(self.model, self.capped)
        return int(
            self.bench.plan(self.model, self.capped, self.capacity)["largest_batch"]
        )

    def true_largest(self) -> int:
        """Searches by real runs, from the prediction on, to within 2%."""
        low, high, stride = self.job.batch, max(self.planned(), self.job.batch + 1), 32
        while self.fits(high):
            low, high, stride = high, high + max(1, high // stride), max(1, stride // 2)
        while high - low > max(1, low // 50):
            middle = (low + high) // 2
            low, high = (middle, high) if self.fits(middle) else (low, middle)
        return low

    def share(self, batch: int) -> float:
        """The batch's share of the true largest. It is negative if the batch doesn't run."""
        share = batch / self.true_largest()
        return share if batch and self.fits(batch) else -share

    def fitted(self) -> int:
        trainer = self.bench.trainer(self.model, self.capped | {"batch": "{}"})
        with self.bench.slots:
            return int(
                report("fit", "--json", *flags(self.capacity), "--", *trainer)[
                    "largest"
                ]
            )

    def after_failure(self) -> int:
        settings = self.capped | {"batch": 4 * self.planned()}
        place = self.bench.place(self.model, settings | {"failing": True})
        environment = os.environ | {"HIGHWATER_DIR": str(place)}
        with self.bench.slots:
            trainer = self.bench.trainer(self.model, settings)
            done = subprocess.run(
                trainer, env=environment, capture_output=True, check=False
            )
        assert b"OutOfMemoryError" in done.stderr, done.stderr.decode()
        return int(
            self.bench.plan(self.model, settings | {"failing": True}, {})[
                "largest_batch"
            ]
        )

    def cells(self, has_all_rows: bool) -> dict[str, Callable[[], float]]:
        """A small batch hides the activations, so most changes start from a larger one."""
        batch = self.job.batch
        larger, plain = {"batch": 4 * batch}, {"batch": 2 * batch, "precision": "f32"}
        cells: dict[str, Callable[[], float]] = {
            "largest from plan": lambda: self.share(self.planned()),
            "8 times the batch": lambda: self.error({"batch": 8 * batch}),
            "half the batch": lambda: self.error({"batch": 2 * batch}, larger),
            "checkpointing": lambda: self.error(
                {"checkpoint": self.job.blocks}, larger
            ),
            "fused": lambda: self.error({"optimizer": "fused"}),
            "SGD": lambda: self.error({"optimizer": "sgd"}),
            "autocast": lambda: self.error({"precision": "autocast"}, plain),
            "bf16": lambda: self.error({"precision": "bf16"}, plain),
        }
        if self.is_gpu or has_all_rows:
            cells = {"largest from fit": lambda: self.share(self.fitted()), **cells}
        if self.is_gpu:
            cells["after a failure"] = lambda: self.share(self.after_failure())
            if importlib.util.find_spec("bitsandbytes"):
                cells["8-bit"] = lambda: self.error({"optimizer": "8bit"})
        elif has_all_rows:
            cells["2 shards"] = lambda: self.error({"shards": 2}, plain)
            cells["4 shards"] = lambda: self.error({"shards": 4}, plain)
        return cells


def cell(row: str, model: str, result: Future[float] | None) -> tuple[str, bool]:
    """A figure's text, and whether it meets its target."""
    if result is None:
        return "", True
    if error := result.exception():
        print(f"{model}, {row}: {error}", file=sys.stderr)
        return "none", False
    figure = result.result()
    if row in ERRORS:
        return f"{figure:+.1%}", abs(figure) <= ERRORS[row]
    return f"{abs(figure):.0%}" + ", ran out" * (figure < 0), figure >= SHARES[row]


def print_table(results: dict[str, dict[str, Future[float]]]) -> bool:
    """Returns whether all targets are met. A figure that misses its own is in bold."""
    print("| prediction |", " | ".join(results), "|\n|" + " --- |" * (len(results) + 1))
    is_good = True
    for row in [*ERRORS, *SHARES]:
        cells = [cell(row, model, rows.get(row)) for model, rows in results.items()]
        if any(text for text, _ in cells):
            texts = (text if is_met else f"**{text}**" for text, is_met in cells)
            print(f"| {row} |", " | ".join(texts), "|", flush=True)
        is_good &= all(is_met for _, is_met in cells)
    batches = (rows[row] for rows in results.values() for row in list(ERRORS)[:2])
    median = statistics.median(
        1 if it.exception() else abs(it.result()) for it in batches
    )
    print(f"\nThe median error for another batch is {median:.2%}.")
    return is_good and median <= MEDIAN_ERROR_OF_BATCH


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="*", help=f"any of {', '.join(plan_models.JOBS)}"
    )
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument(
        "--cap", type=int, metavar="MIB", help="the memory that a batch must fit"
    )
    parser.add_argument(
        "--keep", type=Path, help="a new folder for each run's evidence and peak"
    )
    asked = parser.parse_args()
    is_gpu = asked.device == "cuda"
    models = asked.models or list(plan_models.LARGE if is_gpu else plan_models.SMALL)
    cap, slots = (
        (asked.cap or (6144 if is_gpu else 64)) << 20,
        len(os.sched_getaffinity(0)),
    )
    imported = ["plan_models", "torch._dynamo", "torch.distributed.fsdp"]
    if is_gpu:
        query = [
            "nvidia-smi",
            "--query-gpu=memory.free",
            "--format=csv,noheader,nounits",
        ]
        slots = min(
            slots,
            (int(subprocess.check_output(query).split()[0]) << 20)
            // (cap + CONTEXT_BYTES),
        )
        imported += ["transformers.modeling_utils", "timm"]
    os.environ["PYTHONPATH"] = (
        f"{Path(__file__).parent}:{os.environ.get('PYTHONPATH', '')}"
    )
    # Otherwise an import that asks for CUDA would keep it from the forked runs.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    multiprocessing.set_forkserver_preload(imported)
    with tempfile.TemporaryDirectory() as scratch:
        folder = (asked.keep or Path(scratch) / "runs").absolute()
        folder.mkdir()
        bench = Bench(asked.device, cap, folder, threading.Semaphore(max(slots, 1)))
        # The first run compiles the shim for all.
        first = Comparison(bench, models[0])
        bench.peak(first.model, first.base)
        results = {
            model: {
                row: bench.threads.submit(work)
                for row, work in Comparison(bench, model)
                .cells(model == models[0])
                .items()
            }
            for model in models
        }
        sys.exit(0 if print_table(results) else 1)


if __name__ == "__main__":
    main()
