"""Native code runs the steps of a settled loop. A run in which Python sees every call is the control."""

import json
import shutil
import subprocess
import sys

import pytest
from conftest import SCRIPTS, own_environment

LOOPS = [
    *("plain", "inference", "accumulation", "teacher", "two_calls", "inner_update"),
    *("error", "skipped", "retained", "scope", "tag", "helper"),
    *("momentum", "group", "replaced", "second_optimizer", "eval_mode", "unused_graph"),
]
LATE_STEP = 100


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("routines")
    command = [sys.executable, shutil.copy(SCRIPTS / "routines.py", folder), *LOOPS]
    subprocess.run(command, env=own_environment(folder), cwd=folder, check=True, timeout=900)
    return folder


def figures(folder):
    (file,) = folder.glob("*/status.json")
    status = json.loads(file.read_text())
    device = status["devices"][0]
    moment = ("allocated", "model", "origins", "location", "step", "scopes", "tags")
    return {
        "counts": [status[name] for name in ("steps", "failed_steps", "problems")],
        "worst": {name: device["worst"].get(name) for name in moment},
        "findings": [(it["kind"], it.get("source")) for it in device.get("findings", [])],
        "failure": (device["failure"] or {}).get("moment", {}).get("location"),
    } | {name: device[name] for name in ("model", "last_step", "scopes", "lifetime_phases")}


@pytest.mark.parametrize("name", LOOPS)
def test_the_figures_are_those_of_the_control(folder, name):
    assert figures(folder / f"{name}-routine") == figures(folder / f"{name}-python")


@pytest.mark.parametrize("name", LOOPS)
def test_python_sees_few_steps_of_a_settled_loop(folder, name):
    def seen(way):
        steps = map(int, (folder / f"{name}-{way}.seen").read_text().split())
        return {step for step in steps if LATE_STEP // 2 <= step < LATE_STEP}

    assert len(seen("python")) == LATE_STEP // 2
    assert len(seen("routine")) < LATE_STEP // 4


def test_no_routine_goes_backward_during_another_threads_search(train):
    run = train("""
        import threading, time
        from highwater import _start
        holders, overlaps = _start.session().loops.holders, []
        model.head.weight.register_hook(lambda _: overlaps.append(holders.searching.locked()))
        optimizer = torch.optim.SGD(model.parameters(), 0.0)
        for step in range(110):
            model(x[:4]).backward()
            if step == 100:
                holders.searching.acquire()
                _start._native.halt_routines()
                threading.Timer(0.5, holders.searching.release).start()
            optimizer.step()
        tell(overlaps=sum(overlaps))
    """)
    assert run.printed == {"overlaps": 0}


def test_ctrl_c_during_the_hand_over_leaves_no_step_open(train):
    run = train("""
        import highwater, sys
        from highwater import _start
        loop, interruptions = _start.session().loops.current(), []

        def interrupt(frame, event, function):
            if event == "c_return" and function.__name__ == "stop" and not interruptions:
                interruptions.append(step)
                raise KeyboardInterrupt

        optimizer = torch.optim.SGD(model.parameters(), 0.0)
        for step in range(120):
            loss = model(x[:4])
            try:
                if step >= 100 and loop.is_lent:
                    sys.setprofile(interrupt)
                    with highwater.scope("late"):
                        pass
            except KeyboardInterrupt:
                pass
            sys.setprofile(None)
            loss.backward()
            optimizer.step()
        tell(interruptions=len(interruptions))
    """)
    assert (run.printed["interruptions"], run.status["steps"]) == (1, 120)
