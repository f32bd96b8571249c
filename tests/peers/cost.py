"""What Highwater, and PyTorch's own history, add to a step of each loop in `loops.py`.

Usage: cost.py [--steps N] [LOOP...]. It needs transformers, peft and an optimized build of the
package `highwater`, and downloads nothing.

Highwater can't be switched off in a process, and two processes differ by more than it costs. So two
processes take turns on the same cores, first both without it, and the figure is how far its start
changes their ratio. The first one also takes turns with PyTorch's history switched on. A third, the
control, starts nothing, and two more the hooks of `floor.cpp`. The clock is the CPU time of all
of a process's threads, except for the loop `busy`, which needs the GPU to itself and is timed by the wall.
"""

import argparse
import ctypes
import multiprocessing
import os
import random
import statistics
import sys
import sysconfig
import threading
import time
from collections import defaultdict
from multiprocessing.connection import Connection
from pathlib import Path

import loops
import torch

# The steps of one turn, and how many times `--steps` the loop takes.
LOOPS = {
    "gpt2": (5, 1),
    "lora": (5, 1),
    "generation": (16, 2),
    "gru": (10, 2),
    "mlp": (500, 100),
    "busy": (5, 1),
}
HISTORIES = {"history": None, "history with stacks": "all"}
FLOORS = ["floor: blocks", "floor: layers"]
# The control, the floors and the histories do nothing rare, so they take only one turn in so many.
RARER = 4
# CU_CTX_SCHED_BLOCKING_SYNC
BLOCKING_WAITS = 4


def own_threads() -> str:
    """Their processor time, between the turns too."""
    seconds: defaultdict[str, float] = defaultdict(float)
    for file in Path("/proc/self/task").glob("*/stat"):
        name, _, rest = file.read_text().partition("(")[2].rpartition(")")
        if name.startswith("highwater"):
            seconds[name] += sum(map(int, rest.split()[11:13])) / os.sysconf(
                "SC_CLK_TCK"
            )
    return ", ".join(f"{spent:.2f} s ({name})" for name, spent in seconds.items())


def build_floor() -> Path:
    """Importing these parts of the package starts nothing."""
    from highwater._torch.libraries import build_for_torch, cuda_headers

    cuda = cuda_headers() if loops.DEVICE == "cuda" else None
    source = Path(__file__).with_name("floor.cpp").read_text()
    python = f"-I{sysconfig.get_paths()['include']}"
    return Path(build_for_torch("floor", source, cuda, [python]))


def start(tool: str, floor: Path) -> None:
    if tool == "highwater":
        import highwater

        highwater.status()
    elif tool in FLOORS:
        library = ctypes.PyDLL(str(floor))
        library.follow_blocks()
        if tool == FLOORS[-1]:
            library.follow_layers(ctypes.py_object(torch.nn.Module._call_impl))


def serve(name: str, tool: str, floor: Path, requests: Connection) -> None:
    """Takes a turn for each way that it is sent, and answers with a step's seconds."""
    if loops.DEVICE == "cuda":
        # A wait for the GPU would otherwise spin, and count as the host's work.
        driver = ctypes.CDLL("libcuda.so.1")
        assert (
            driver.cuInit(0)
            == driver.cuDevicePrimaryCtxSetFlags_v2(0, BLOCKING_WAITS)
            == 0
        )
    torch.set_num_threads(1)
    # Any real trainer has a second thread, and glibc's allocator takes no locks without one.
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    step, steps = getattr(loops, name)(), LOOPS[name][0]
    clock = time.perf_counter if name == "busy" else time.process_time
    while way := requests.recv():
        if way == "start":
            start(tool, floor)
            requests.send(0)
            continue
        if way in HISTORIES:
            torch.cuda.memory._record_memory_history(
                context=HISTORIES[way], stacks="python", max_entries=100_000
            )
        began = clock()
        for _ in range(steps):
            step()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        ended = clock()
        if way in HISTORIES:
            torch.cuda.memory._record_memory_history(enabled=None)
        requests.send((ended - began) / steps)
    if "highwater" in sys.modules:
        print(f"{name}: in all, Highwater's threads took {own_threads()}", flush=True)


class Worker:
    def __init__(self, name: str, tool: str, floor: Path) -> None:
        self.requests, theirs = multiprocessing.Pipe()
        # CUDA can't start in the fork of a process that has asked for it.
        context = multiprocessing.get_context("spawn")
        arguments = (name, tool, floor, theirs)
        self.process = context.Process(target=serve, args=arguments, daemon=True)
        self.process.start()
        theirs.close()

    def take_turn(self, way: str) -> float:
        self.requests.send(way)
        return float(self.requests.recv())


Pairs = list[tuple[float, float]]


def take_turns(
    plain: Worker, often: dict[str, Worker], rarely: dict[str, Worker], rounds: int
) -> dict[str, Pairs]:
    """For each way, the times of its turns and of the plain turns of the same rounds."""
    pairs = defaultdict(list)
    for number in range(rounds):
        ways = {"plain": plain} | often | (rarely if number % RARER == 0 else {})
        order = random.sample(list(ways), len(ways))
        times = {way: ways[way].take_turn(way) for way in order}
        for way, seconds in times.items():
            pairs[way].append((seconds, times["plain"]))
    return pairs


def ratio(pairs: Pairs) -> float:
    return sum(own for own, _ in pairs) / sum(plain for _, plain in pairs)


def median_ratio(pairs: Pairs) -> float:
    return statistics.median(own / plain for own, plain in pairs)


def describe(pairs: Pairs, before: Pairs, plain_seconds: float) -> str:
    """The mean counts the rare steps too. Its interval comes from resampling the rounds."""

    def added(is_resampled: bool = False) -> float:
        own, lag = pairs, before
        if is_resampled:
            own, lag = (random.choices(it, k=len(it)) for it in (pairs, before))
        return ratio(own) / median_ratio(lag) - 1

    reach = 1.96 * statistics.stdev(added(is_resampled=True) for _ in range(200))
    median = median_ratio(pairs) / median_ratio(before) - 1
    return (
        f"{added():+6.1%} ± {reach:.1%}, {added() * plain_seconds * 1e6:+,.1f} µs; "
        f"the median turn {median:+.1%}"
    )


def compare(name: str, cores: list[int], steps: int, floor: Path) -> None:
    os.sched_setaffinity(0, cores)
    tools = ["plain", "highwater", "control", *(FLOORS if name != "busy" else ())]
    rarely = {tool: Worker(name, tool, floor) for tool in tools}
    workers = list(rarely.values())
    plain, often = rarely.pop("plain"), {"highwater": rarely.pop("highwater")}
    rounds = max(RARER, steps * LOOPS[name][1] // LOOPS[name][0])
    take_turns(plain, often | rarely, {}, RARER)
    before = take_turns(plain, often | rarely, {}, max(RARER, rounds // RARER))
    for worker in workers:
        worker.take_turn("start")
    histories = dict.fromkeys(
        HISTORIES if loops.DEVICE == "cuda" and name != "mlp" else (), plain
    )
    after = take_turns(plain, often, rarely | histories, rounds)
    for worker in workers:
        worker.requests.send("")
        worker.process.join()
    seconds = statistics.mean(own for own, _ in after.pop("plain"))
    lines = [f"{name}: {rounds * LOOPS[name][0]:,} steps of {seconds * 1e3:.3f} ms"]
    for way in (*often, *rarely, *histories):
        lines.append(
            f"  {way:20}{describe(after[way], before.get(way, before['plain']), seconds)}"
        )
    print("\n".join(lines), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument(
        "loops", nargs="*", default=[name for name in LOOPS if name != "busy"]
    )
    arguments = parser.parse_args()
    print(f"PyTorch {torch.__version__} on {loops.DEVICE}", flush=True)
    cores = sorted(os.sched_getaffinity(0))
    # The loops run side by side if each can have a core for each pass, and one for Highwater.
    shares = [cores[first : first + 3] for first in range(0, len(cores) - 2, 3)] or [
        cores
    ]
    waiting, floor = list(arguments.loops), build_floor()
    while waiting:
        batch = [
            multiprocessing.get_context("fork").Process(
                target=compare, args=(waiting.pop(0), share, arguments.steps, floor)
            )
            for share in shares[: len(waiting)]
        ]
        for process in batch:
            process.start()
        for process in batch:
            process.join()
            assert process.exitcode == 0


if __name__ == "__main__":
    main()
