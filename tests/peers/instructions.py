"""Counts the instructions that Highwater adds to a step of each loop in `loops.py`.

Usage: instructions.py FOLDER [LOOP...]. It needs valgrind and a C compiler, runs on the CPU, and
leaves callgrind's profiles in the folder. The count is the training thread's, which repeats. The
other threads work by the clock, so `cost.py` times them.
"""

import ctypes
import gc
import os
import re
import subprocess
import sys
from pathlib import Path

STEPS = {"gpt2": 2, "lora": 2, "generation": 64, "gru": 2, "mlp": 128}
# The lowest round counts, since a search for holders also goes by the clock.
ROUNDS = 3
# The first steps are described, and `cost.py` counts them.
FIRST_STEPS = 10
REQUESTS = """
#include <valgrind/callgrind.h>
void begin(void) { CALLGRIND_START_INSTRUMENTATION; }
void end(void) { CALLGRIND_DUMP_STATS; }
"""


def total(profile: Path) -> int:
    found = re.search(r"^totals: (\d+)", profile.read_text(), re.MULTILINE)
    assert found
    return int(found[1])


def count(name: str, way: str, folder: Path) -> float:
    """Returns the instructions of one step, which a forked child takes."""
    import loops

    if (child := os.fork()) == 0:
        step = getattr(loops, name)()
        step()
        if way == "highwater":
            import highwater

            highwater.status()
        for _ in range(max(FIRST_STEPS, STEPS[name])):
            step()
        gc.freeze()
        callgrind = ctypes.CDLL(f"{folder}/requests.so")
        callgrind.begin()
        for _ in range(ROUNDS):
            for _ in range(STEPS[name]):
                step()
            callgrind.end()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    profile = min(folder.glob(f"{child}.*-01"), key=total)
    profile = profile.rename(folder / f"{name}-{way}")
    for other in folder.glob(f"{child}[.-]*"):
        other.unlink()
    return total(profile) / STEPS[name]


def run_under_callgrind(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", f"-o{folder}/requests.so"]
    subprocess.run(compiler, input=REQUESTS, text=True, check=True)
    options = ["-q", "--tool=callgrind", "--instr-atstart=no", "--separate-threads=yes"]
    command = ["valgrind", *options, f"--callgrind-out-file={folder}/%p"]
    fixed = {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    environment = os.environ | fixed | {"IS_UNDER_CALLGRIND": "1"}
    os.execvpe(command[0], [*command, sys.executable, *sys.argv], environment)


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1]).resolve()
    if "IS_UNDER_CALLGRIND" not in os.environ:
        run_under_callgrind(folder)
    for name in sys.argv[2:] or STEPS:
        plain, measured = (count(name, way, folder) for way in ("plain", "highwater"))
        added = measured - plain
        print(
            f"{name}: {added:+,.0f} on {plain:,.0f}, {added / plain:+.1%}", flush=True
        )


if __name__ == "__main__":
    main()
