import subprocess

import pytest
from conftest import tool

TRAINED = """
    import highwater, sys
    from os import _exit
    highwater.watch(model)
    optimizer = torch.optim.SGD(model.parameters())
    iterate(model, optimizer, x)
    tell(**sizes(model, optimizer))
    sys.stdout.flush()
"""


@pytest.mark.parametrize("via", [(), ("-m", "highwater")])
@pytest.mark.parametrize(
    "ending, code",
    [("sys.exit(1)", 1), ("raise SystemExit('no')", 1), ("sys.exit()", 0), ("os._exit(0)", 0)],
)
def test_the_exit_status_decides(train, via, ending, code):
    run = train(f"{TRAINED}    {ending}", via=via, code=code)
    ending = run.status["exit"]
    assert (ending["reason"], ending.get("code")) == (
        ("unknown", 1) if code else ("finished", None)
    )
    assert run.device["model"]["parameters"] == run.printed["parameters"]


def test_an_exit_that_answers_ctrl_c_is_an_interruption(train):
    body = """
    try:
        raise KeyboardInterrupt
    except KeyboardInterrupt:
        sys.exit(1)
    """
    run = train(TRAINED + body, code=1)
    command = [tool("highwater-report"), "show", run.script.parent / "status"]
    assert "Ended   interrupted" in subprocess.check_output(command, text=True)


def test_a_gpu_that_refuses_the_context_is_not_taken_for_the_host(train):
    run = train('raise RuntimeError("CUDA error: out of memory")', code=1, DEVICE="cpu")
    assert (run.status["exit"]["reason"], run.status["devices"][0]["ooms"]) == ("oom", 0)
    command = [tool("highwater-report"), "show", run.script.parent / "status"]
    told = subprocess.check_output(command, text=True) + run.process.stderr
    assert "CUDA error: out of memory" in told and "Cure" not in told


def test_an_immediate_exit_that_was_imported_by_name_keeps_its_status(train):
    assert train(f"{TRAINED}    _exit(5)", code=5).status["exit"]["code"] == 5


def test_an_immediate_exit_waits_for_no_hang(train):
    hang = "highwater._ending.before_exit = lambda: __import__('time').sleep(3600)"
    assert train(f"{TRAINED}    {hang}; os._exit(6)", code=6).status["exit"] is None


def test_an_error_that_a_console_has_handled_is_no_ending(train):
    run = train(f"{TRAINED}    import code; code.InteractiveInterpreter().runsource('1 / 0')")
    assert run.status["exit"]["reason"] == "finished"


@pytest.mark.parametrize(
    "work, scope",
    [
        ("model(x); x.new_empty(1 << 47)", ""),
        ("model.head.forward = lambda x: x.new_empty(1 << 47); model(x)", "head"),
    ],
)
@pytest.mark.parametrize("code", [0, 1])
def test_a_refusal_that_a_wrapper_prints_is_the_ending_if_the_job_fails(train, work, scope, code):
    body = f"""
    try:
        {work}
    except RuntimeError as error:
        print(error)
        sys.exit({code})
    """
    run = train(TRAINED + body, code=code)
    ending = run.status["exit"]
    if code == 0:
        assert ending["reason"] == "finished"
    else:
        assert (ending["reason"], ending["requested_bytes"], ending["code"]) == ("oom", 4 << 47, 1)
        assert (ending["step"], ending["location"]["scope"]) == (1, scope)


def test_text_that_is_no_unicode_is_kept_as_far_as_it_can_be(train):
    body = """
        import highwater
        name = os.fsdecode(b"caf\\xe9")
        highwater.name(name, x)
        with highwater.tag(name, name), highwater.step(), highwater.scope(name):
            raise OSError(name)
    """
    run = train(body, code=1)
    assert run.process.stderr.splitlines()[-1].startswith("OSError: caf")
    assert run.status["exit"]["location"]["scope"].startswith("caf\ufffd")
