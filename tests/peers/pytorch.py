"""What Highwater, and PyTorch's own ways of watching memory, add to a step of GPT-2 small.

Each way takes turns with the plain step, and the table gives the median difference.
It needs torch, transformers and an optimized build of the package `highwater`, and
downloads nothing. Arguments pick PyTorch's ways by a part of their names.

Highwater can't be switched off in a process, so measured processes take turns with plain ones.
There are several of each, which shows how much processes differ by themselves.
"""

import contextlib
import functools
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers
from torch.distributed._tools.mem_tracker import MemTracker

ROUNDS = 5
STEPS = 4
PROCESSES = 3
# What the processes are asked to time, in which unit, and how often. On the smaller batch the host
# can set the pace, and on the larger one the GPU does.
QUESTIONS = [
    ("step of 4x256", "ms", 10),
    ("step of 8x256", "ms", 4),
    ("module", "us", 3),
]
Way = Callable[[], contextlib.AbstractContextManager[None]]


class Trainer:
    def __init__(self) -> None:
        config = transformers.GPT2Config(use_cache=False)
        self.model = transformers.GPT2LMHeadModel(config).cuda()
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        self.tokens = torch.randint(config.vocab_size, (4, 256), device="cuda")
        self.after_step: Callable[[], None] = lambda: None
        self.layers = [
            module
            for module in self.model.modules()
            if list(module.parameters(recurse=False))
        ]

    def milliseconds(self) -> float:
        """The median of a few steps, after one that isn't counted."""
        times = []
        for _ in range(STEPS + 1):
            torch.cuda.synchronize()
            began = time.perf_counter()
            self.model(self.tokens, labels=self.tokens).loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.after_step()
            torch.cuda.synchronize()
            times.append((time.perf_counter() - began) * 1e3)
        return statistics.median(times[1:])

    @contextlib.contextmanager
    def hooks(self, hook: Callable[..., None]) -> Iterator[None]:
        with contextlib.ExitStack() as handles:
            for layer in self.layers:
                handles.enter_context(layer.register_forward_pre_hook(hook))
                handles.enter_context(layer.register_forward_hook(hook))
                handles.enter_context(layer.register_full_backward_pre_hook(hook))
                handles.enter_context(layer.register_full_backward_hook(hook))
            yield

    @contextlib.contextmanager
    def mem_tracker(self) -> Iterator[None]:
        tracker = MemTracker()
        tracker.track_external(self.model, self.optimizer)
        self.after_step = tracker.reset_mod_stats
        with tracker:
            yield
        self.after_step = lambda: None


def read_and_reset(*_: Any) -> None:
    torch.cuda.synchronize()
    torch.cuda.max_memory_allocated()
    torch.cuda.reset_peak_memory_stats()


@contextlib.contextmanager
def polling(seconds: float) -> Iterator[None]:
    stop = threading.Event()

    def poll() -> None:
        while not stop.is_set():
            torch.cuda.memory_allocated()
            time.sleep(seconds)

    thread = threading.Thread(target=poll)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextlib.contextmanager
def history(context: str | None) -> Iterator[None]:
    torch.cuda.memory._record_memory_history(context=context, max_entries=100_000)
    yield
    torch.cuda.memory._record_memory_history(enabled=None)


def microseconds_for_each_module() -> float:
    """Forward and backward through modules that do almost nothing, on the host."""
    layers = [torch.nn.ReLU() for _ in range(100)]
    model = torch.nn.Sequential(torch.nn.Linear(1, 1), *layers)
    optimizer = torch.optim.SGD(model.parameters())
    one, times = torch.ones(1), []
    for _ in range(150):
        began = time.perf_counter()
        model(one).backward()
        times.append((time.perf_counter() - began) * 1e6 / len(layers))
        optimizer.step()
    return statistics.median(times)


def serve() -> None:
    """Answers each line of standard input with a timing."""
    trainer = Trainer()
    tokens = trainer.tokens
    batches = {"step of 4x256": tokens, "step of 8x256": tokens.repeat(2, 1)}
    for question in map(str.strip, sys.stdin):
        if question in batches:
            trainer.tokens = batches[question]
            print(trainer.milliseconds(), flush=True)
        else:
            print(microseconds_for_each_module(), flush=True)


def ask(process: subprocess.Popen[str], what: str) -> float:
    assert process.stdin and process.stdout
    print(what, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def compare_highwater() -> None:
    launchers = {"plain": [], "Highwater": ["-m", "highwater"]}
    with contextlib.ExitStack() as stack:
        processes = [
            (name, stack.enter_context(start_server(launcher)))
            for _ in range(PROCESSES)
            for name, launcher in launchers.items()
        ]
        for what, unit, rounds in QUESTIONS:
            timings = [
                [ask(each, what) for _, each in processes] for _ in range(rounds)
            ]
            medians: dict[str, list[float]] = {name: [] for name in launchers}
            for (name, _), own in zip(processes, zip(*timings)):
                medians[name].append(round(statistics.median(own), 2))
            plain, measured = map(statistics.mean, medians.values())
            print(
                f"Highwater, each {what}: {measured - plain:+.2f} {unit} on {plain:.1f} "
                f"{unit} ({measured / plain - 1:+.1%}); each process: {medians}",
                flush=True,
            )


def start_server(launcher: list[str]) -> subprocess.Popen[str]:
    command = [sys.executable, *launcher, __file__, "--serve"]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)


def main(wanted: list[str]) -> None:
    compare_highwater()
    trainer = Trainer()
    hooks = 4 * len(trainer.layers)
    ways: dict[str, Way] = {
        "nothing (the noise)": contextlib.nullcontext,
        "empty module hooks": functools.partial(trainer.hooks, lambda *_: None),
        "hooks that synchronize, read and reset": functools.partial(
            trainer.hooks, read_and_reset
        ),
        "a thread that polls without pause": functools.partial(polling, 1e-10),
        "_record_memory_history, no stacks": functools.partial(history, None),
        "_record_memory_history, stacks": functools.partial(history, "all"),
        "MemTracker": trainer.mem_tracker,
    }
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}")
    print(f"GPT-2 small, batch 4x256, {len(trainer.layers)} layers, {hooks} hooks")
    for name, way in ways.items():
        if wanted and not any(word in name for word in wanted):
            continue
        plain, added = [], []
        for _ in range(ROUNDS):
            plain.append(trainer.milliseconds())
            with way():
                added.append(trainer.milliseconds() - plain[-1])
        step, cost = statistics.median(plain), statistics.median(added)
        print(
            f"{name}: {cost:+.2f} ms on {step:.1f} ms ({cost / step:+.1%}), "
            f"{cost / hooks * 1e3:+.1f} us a hook; "
            f"rounds {min(added):+.2f} to {max(added):+.2f} ms",
            flush=True,
        )


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["--serve"] else main(sys.argv[1:])
