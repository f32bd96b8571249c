"""What Highwater adds to a step of GPT-2 small, and to the call of a module.

Highwater can't be switched off in a process, and two processes differ by more than it
costs. So several plain processes take turns, half of them then start Highwater, and
the figure is how far that changes the difference between the halves.
"""

import contextlib
import math
import random
import statistics
import subprocess
import sys
import time
from typing import NamedTuple

import highwater
import torch
from gpt2 import Plain, Trainer, of_transformers

PROCESSES = 4
# What the processes are asked to time, in which unit, and how often.
QUESTIONS = [
    ("step of transformers' at 4x256", "ms", 36),
    ("step of transformers' at 8x256", "ms", 8),
    ("step of the plain one at 4x256", "ms", 16),
    ("module", "us", 8),
]


class Difference(NamedTuple):
    """The second half's time, what the first half adds, and the variance of that."""

    plain: float
    added: float
    variance: float


def microseconds_for_each_module() -> float:
    """Forward and backward through modules that do almost nothing, on the host."""
    layers = [torch.nn.ReLU() for _ in range(100)]
    model = torch.nn.Sequential(torch.nn.Linear(1, 1), *layers)
    optimizer = torch.optim.SGD(model.parameters())
    one, times = torch.ones(1), []
    for _ in range(100):
        began = time.perf_counter()
        model(one).backward()
        times.append((time.perf_counter() - began) * 1e6 / len(layers))
        optimizer.step()
    return statistics.median(times)


def serve() -> None:
    """Answers each line of standard input, which is `start` or a question's number."""
    stock, plain = Trainer(of_transformers), Trainer(Plain)
    answers = [
        stock.milliseconds,
        lambda: stock.milliseconds(batch=8),
        plain.milliseconds,
        microseconds_for_each_module,
    ]
    for line in map(str.strip, sys.stdin):
        if line == "start":
            for trainer in (stock, plain):
                highwater.watch(trainer.model, trainer.optimizer)
                trainer.milliseconds()
            print(len(highwater.status()["devices"][0]["scopes"]), flush=True)
        else:
            print(answers[int(line)](), flush=True)


def ask(process: subprocess.Popen[str], what: object) -> float:
    assert process.stdin and process.stdout
    print(what, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def take_turns(processes: list[subprocess.Popen[str]], question: int) -> Difference:
    half, rounds = len(processes) // 2, QUESTIONS[question][2]
    plain, added = [], []
    for _ in range(rounds):
        order = random.sample(processes, len(processes))
        times = {each: ask(each, question) for each in order}
        plain.append(statistics.mean(times[each] for each in processes[half:]))
        added.append(
            statistics.mean(times[each] for each in processes[:half]) - plain[-1]
        )
    # Resampling gives the variance of a median.
    medians = [statistics.median(random.choices(added, k=rounds)) for _ in range(999)]
    return Difference(
        statistics.median(plain), statistics.median(added), statistics.variance(medians)
    )


def compare() -> None:
    command, pipe = [sys.executable, __file__], subprocess.PIPE
    with contextlib.ExitStack() as stack:
        processes = [
            stack.enter_context(
                subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
            )
            for _ in range(PROCESSES)
        ]
        before = [take_turns(processes, each) for each in range(len(QUESTIONS))]
        for process in processes[: PROCESSES // 2]:
            if not ask(process, "start"):
                sys.exit("Highwater has measured no layer")
        for question, (what, unit, _) in enumerate(QUESTIONS):
            first, second = before[question], take_turns(processes, question)
            plain, added = second.plain, second.added - first.added
            reach = 1.96 * math.sqrt(first.variance + second.variance)
            print(
                f"Highwater, each {what}: {added:+.2f} ± {reach:.2f} {unit} "
                f"on {plain:.1f} {unit} ({added / plain:+.2%} ± {reach / plain:.2%}); "
                f"the halves differed by {first.added:+.2f} {unit} without it",
                flush=True,
            )


if __name__ == "__main__":
    serve()
