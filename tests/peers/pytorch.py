"""What Highwater, and PyTorch's own ways of watching memory, add to a step of GPT-2 small.

Each way takes turns with the plain step, and the table gives the median difference.
It needs torch, transformers and an optimized build of the package `highwater`, and
downloads nothing. Arguments pick PyTorch's ways by a part of their names.

Highwater can't be switched off in a process, and two processes differ by more than it
costs. So several plain processes take turns, half of them then start Highwater, and
the figure is how far that changes the difference between the halves.
"""

import contextlib
import functools
import math
import random
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import highwater
import torch
import transformers
from torch.distributed._tools.mem_tracker import MemTracker

ROUNDS = 5
STEPS = 4
PROCESSES = 4
# What the processes are asked to time, in which unit, and how often. On the smaller batch the host
# sets the pace of the forward pass, and on the larger one the GPU does.
QUESTIONS = [
    ("step of 4x256", "ms", 60),
    ("step of 8x256", "ms", 6),
    ("module", "us", 6),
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
        elif question == "start":
            highwater.watch(trainer.model, trainer.optimizer)
            trainer.milliseconds()
            print(len(highwater.status()["devices"][0]["scopes"]), flush=True)
        else:
            print(microseconds_for_each_module(), flush=True)


def ask(process: subprocess.Popen[str], what: str) -> float:
    assert process.stdin and process.stdout
    print(what, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def take_turns(processes: list[subprocess.Popen[str]]) -> list[tuple[float, ...]]:
    """For each question: the second half's time, what the first adds, and its variance."""
    answers: list[tuple[float, ...]] = []
    half = len(processes) // 2
    for what, _, rounds in QUESTIONS:
        plain, added = [], []
        for _ in range(rounds):
            order = random.sample(processes, len(processes))
            times = {each: ask(each, what) for each in order}
            plain.append(statistics.mean(times[each] for each in processes[half:]))
            added.append(statistics.mean(times[each] for each in processes[:half]))
            added[-1] -= plain[-1]
        # Resampling gives the variance of a median.
        medians = [statistics.median(random.choices(added, k=rounds)) for _ in range(999)]
        answers.append(
            (*map(statistics.median, (plain, added)), statistics.variance(medians))
        )
    return answers


def compare_highwater() -> None:
    command, pipe = [sys.executable, __file__, "--serve"], subprocess.PIPE
    with contextlib.ExitStack() as stack:
        processes = [
            stack.enter_context(
                subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
            )
            for _ in range(PROCESSES)
        ]
        before = take_turns(processes)
        for each in processes[: PROCESSES // 2]:
            if not ask(each, "start"):
                sys.exit("Highwater has measured no layer")
        after = take_turns(processes)
    for (what, unit, _), first, second in zip(QUESTIONS, before, after):
        plain, added = second[0], second[1] - first[1]
        reach = 1.96 * math.sqrt(first[2] + second[2])
        print(
            f"Highwater, each {what}: {added:+.2f} ± {reach:.2f} {unit} on {plain:.1f} "
            f"{unit} ({added / plain:+.2%} ± {reach / plain:.2%}); "
            f"the halves differed by {first[1]:+.2f} {unit} without it",
            flush=True,
        )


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
