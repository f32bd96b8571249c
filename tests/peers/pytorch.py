"""What Highwater, and PyTorch's own ways of watching memory, add to a step of GPT-2 small.

Each of PyTorch's ways takes turns with the plain step of transformers' model, and the
table gives the median difference. Arguments pick those ways by a part of their names.
It needs torch, transformers and an optimized build of the package `highwater`, and
downloads nothing.
"""

import contextlib
import functools
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import highwater_cost
import torch
from gpt2 import Trainer, of_transformers
from torch.distributed._tools.mem_tracker import MemTracker

ROUNDS = 5
Way = Callable[[], contextlib.AbstractContextManager[None]]


@contextlib.contextmanager
def hooked(layers: list[torch.nn.Module], hook: Callable[..., None]) -> Iterator[None]:
    with contextlib.ExitStack() as handles:
        for layer in layers:
            handles.enter_context(layer.register_forward_pre_hook(hook))
            handles.enter_context(layer.register_forward_hook(hook))
            handles.enter_context(layer.register_full_backward_pre_hook(hook))
            handles.enter_context(layer.register_full_backward_hook(hook))
        yield


@contextlib.contextmanager
def mem_tracker(trainer: Trainer) -> Iterator[None]:
    tracker = MemTracker()
    tracker.track_external(trainer.model, trainer.optimizer)
    trainer.after_step = tracker.reset_mod_stats
    with tracker:
        yield
    trainer.after_step = lambda: None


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


def main(wanted: list[str]) -> None:
    highwater_cost.compare()
    trainer = Trainer(of_transformers)
    modules = trainer.model.modules()
    layers = [module for module in modules if list(module.parameters(recurse=False))]
    hooks = 4 * len(layers)
    ways: dict[str, Way] = {
        "nothing (the noise)": contextlib.nullcontext,
        "empty module hooks": functools.partial(hooked, layers, lambda *_: None),
        "hooks that synchronize, read and reset": functools.partial(
            hooked, layers, read_and_reset
        ),
        "a thread that polls without pause": functools.partial(polling, 1e-10),
        "_record_memory_history, no stacks": functools.partial(history, None),
        "_record_memory_history, stacks": functools.partial(history, "all"),
        "MemTracker": functools.partial(mem_tracker, trainer),
    }
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}")
    print(f"GPT-2 small, batch 4x256, {len(layers)} layers, {hooks} hooks")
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
    main(sys.argv[1:])
