import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import highwater._compiler as compiler
import pytest

STEPS = """
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(2):
        iterate(model, optimizer, x)
"""


def test_arguments_output_and_exit_status_are_the_scripts_own(train):
    body = """
        import pickle, sys
        model.head(x)
        assert b"highwater" not in pickle.dumps(model.blocks)
        tell(arguments=sys.argv[1:], name=__name__, folder=sys.path[0] == os.getcwd())
        sys.exit(3)
    """
    run = train(body, "-h", "a b", code=3)
    assert run.printed == {"arguments": ["-h", "a b"], "name": "__main__", "folder": True}
    assert run.process.stderr == ""
    assert run.status["exit"]["code"] == 3


def test_a_traceback_has_no_frame_of_highwater(train):
    run = train("model(x[:, :3])", code=1)
    assert run.process.stderr.splitlines()[1].startswith(f'  File "{run.script}", line 2')
    assert "highwater/_" not in run.process.stderr
    assert run.status["exit"]["reason"] == "error"
    assert run.status["exit"]["location"]["scope"] == "blocks.0.up"


def test_with_no_compiler_steps_and_phases_work_with_one_warning(train, tmp_path):
    run = train(STEPS, quiet=False, CXX="/no/such/compiler", XDG_CACHE_HOME=str(tmp_path))
    (warning,) = [line for line in run.process.stderr.splitlines() if "highwater" in line.lower()]
    assert "install g++" in warning
    assert run.status["steps"] == 2
    assert {"forward", "backward", "optimizer"} <= {row["phase"] for row in run.device["phases"]}


def test_switched_off_it_leaves_no_trace(train):
    body = (
        STEPS
        + """
    import highwater
    highwater.watch(model)
    highwater.step()
    tell(is_wrapped=hasattr(torch.autograd._engine_run_backward, "__wrapped__"))
    """
    )
    run = train(body, HIGHWATER_DISABLED="1")
    assert (run.statuses, run.process.stderr) == ([], "")
    assert not run.printed["is_wrapped"] and train(body).printed["is_wrapped"]


@pytest.mark.parametrize("hook", ["wait()", "throw(Error())"])
def test_a_daemon_thread_may_be_inside_a_module_when_the_script_ends(train, hook):
    run = train(f"""
        import threading, time
        is_inside = threading.Event()
        def wait(*_):
            is_inside.set()
            while True:
                time.sleep(0.001)
        def throw(error):
            raise error
        class Error(Exception):
            __str__ = wait
        model.blocks[1].up.register_forward_hook(lambda *_: {hook})
        threading.Thread(target=model, args=[x], daemon=True).start()
        assert is_inside.wait(60)
        class Late:
            def __del__(self, sleep=time.sleep):
                sleep(0.1)
        json.keeps_python_shutting_down = Late()
    """)
    assert run.process.stderr == ""


def test_an_interruption_after_any_native_call_leaves_later_steps_measured(train):
    body = """
        import highwater, itertools, sys
        optimizer, x = torch.optim.SGD(model.parameters()), x[:2]
        def work():
            iterate(model, optimizer, x)
            with torch.no_grad():
                model(x)
        def interrupt(frame, event, function):
            if event == "c_return" and "_native" in str(function.__module__):
                if next(calls) == chosen:
                    raise KeyboardInterrupt
        for _ in range(4):
            work()
        counts = []
        for chosen in itertools.count():
            calls = itertools.count()
            try:
                sys.setprofile(interrupt)
                work()
                break
            except KeyboardInterrupt:
                pass
            finally:
                sys.setprofile(None)
            work()
            before = highwater.status()["steps"]
            work()
            status = highwater.status()
            rows = [row for row in status["devices"][0]["scopes"] if row["scope"] == "head"]
            counts.append([status["steps"] - before, *sorted(row["phase"] for row in rows)])
        tell(counts=counts)
    """
    counts = train(body).printed["counts"]
    assert len(counts) > 10
    assert counts == [[1, "backward", "eval", "forward"]] * len(counts)


def test_another_tools_wrapper_of_modules_keeps_working(train):
    body = """
        import functools, highwater
        inner, calls = nn.Module._call_impl, []
        class Wrapper:
            def __get__(self, module, kind):
                return self if module is None else functools.partial(self, module)
            def __call__(self, *args, **kwargs):
                calls.append(1)
                return inner(*args, **kwargs)
        nn.Module._call_impl = Wrapper()
        highwater.watch(model)
        iterate(model, torch.optim.SGD(model.parameters()), x)
        tell(calls=len(calls))
    """
    run = train(body, via=())
    assert run.printed == {"calls": 10}
    assert "blocks.1.up" in run.scopes("backward")


@pytest.mark.skipif(sys.version_info < (3, 12), reason="Python 3.11 inlines such a call")
def test_a_module_with_its_own_way_of_being_called_stays_a_scope(train):
    run = train("""
        Block.__call__ = lambda self, x: self._call_impl(x)
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(50):
            iterate(model, optimizer, x[:2])
    """)
    assert "blocks.1" in run.scopes("forward")


def test_an_interruption_passes_through_the_modules(train):
    run = train("""
        def interrupt(*_):
            raise KeyboardInterrupt("mine")
        optimizer = torch.optim.SGD(model.parameters())
        hook = model.blocks[1].up.register_forward_hook(interrupt)
        try:
            iterate(model, optimizer, x)
        except KeyboardInterrupt as error:
            tell(text=str(error))
        hook.remove()
        iterate(model, optimizer, x)
    """)
    assert run.printed == {"text": "mine"}
    assert (run.status["steps"], run.status["failed_steps"]) == (1, 1)
    assert run.scopes("forward").keys() == run.scopes("backward").keys()
    assert {"blocks.1.up", "head"} <= run.scopes("forward").keys()


def test_eight_ranks_that_start_at_once_compile_once(tmp_path, monkeypatch):
    logger = tmp_path / "compiler"
    logger.write_text(f'#!/bin/sh\necho >>{tmp_path}/calls\nsleep 1\nexec c++ "$@"\n')
    logger.chmod(0o755)
    monkeypatch.setenv("CXX", str(logger))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    rank = """if True:
        import ctypes, highwater._compiler as compiler
        library = compiler.build("trial", "int answer() { return 7; }", ["-x", "c", "-"], "1")
        print(ctypes.CDLL(library).answer())
    """
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(subprocess.check_output, [[sys.executable, "-c", rank]] * 8)
    assert list(answers) == [b"7\n"] * 8
    assert (tmp_path / "calls").read_text() == "\n"


@pytest.mark.parametrize("kept", [0, 0.5, 0.99])
def test_a_cached_library_that_is_cut_short_is_built_again(tmp_path, monkeypatch, kept):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    build = lambda: compiler.build("trial", "int answer() { return 7; }", ["-x", "c", "-"], "1")
    library = build()
    os.truncate(library, int(library.stat().st_size * kept))
    load = f"import ctypes; print(ctypes.CDLL({str(build())!r}).answer())"
    assert subprocess.check_output([sys.executable, "-c", load]) == b"7\n"


@pytest.mark.parametrize(
    "private",
    [
        "torch._C._dynamo.eval_frame._FrameAction",
        "torch._C._current_graph_task_id",
        "torch.autograd._engine_run_backward",
    ],
)
@pytest.mark.parametrize("disabled", ["0", "1"])
def test_a_missing_private_name_costs_at_most_one_warning(train, private, disabled):
    body = f"""
        import highwater, torch._dynamo
        optimizer = torch.optim.SGD(model.parameters())
        del {private}
        highwater.watch(model, optimizer)
        highwater.track(x)
        highwater.name("batch", x)
        with highwater.step(), highwater.tag("a", 1), highwater.scope("all"), highwater.evaluate():
            print(model(x).ndim)
        highwater.status()
    """
    run = train(body, via=(), quiet=False, HIGHWATER_DISABLED=disabled)
    assert run.process.stdout == "0\n"
    assert len(run.process.stderr.splitlines()) == (disabled == "0")


def test_an_error_in_the_optimizers_hook_costs_one_warning(train):
    body = """
        class Odd(torch.optim.Optimizer):
            def step(self):
                print("stepped")
        optimizer = Odd(model.parameters(), {})
        optimizer.param_groups = [{}]
        optimizer.step()
    """
    run = train(body, quiet=False)
    assert (run.process.stdout, run.process.stderr.count("Training goes on")) == ("stepped\n", 1)


def test_the_optimizers_hooks_can_be_pickled_with_a_class(train):
    train("""
        import pickle
        optimizer = torch.optim.SGD(model.parameters())
        for method in (type(optimizer).step, optimizer.load_state_dict, torch.optim.Optimizer.__init__):
            # This is what dill and cloudpickle copy beside the code.
            cells = dict(zip(method.__code__.co_freevars, method.__closure__))
            (hook,) = [cell.cell_contents for name, cell in cells.items() if name != "function"]
            pickle.dumps(hook)
    """)


def test_watching_keeps_no_finished_trial_alive(train):
    body = """
        import gc, highwater, weakref
        def trial():
            model = Model().to(DEVICE)
            optimizer = torch.optim.Adam(model.parameters())
            scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
            highwater.watch(model, optimizer)
            optimizer.step(lambda: model.head(x).sum().backward())
            return [weakref.ref(it) for it in (model.head, optimizer, model.head.weight)]
        torch.optim.Adam([x])
        gc.disable()
        tell(alive=[it() is not None for _ in range(3) for it in trial()])
    """
    run = train(body, via=())
    assert run.printed["alive"] == [False] * 9
    assert run.status["steps"] == 3


def test_work_grows_no_faster_than_the_models_and_a_step_visits_no_weight(train):
    run = train("""
        import sys
        def calls_in(work):
            events = []
            def count(frame, event, _):
                # The search for holders is bounded by its time, which another test checks.
                file = frame.f_code.co_filename
                if f"{os.sep}highwater{os.sep}_" in file and not is_searching(frame):
                    events.append(event)
            def is_searching(frame):
                return frame is not None and (frame.f_code.co_name == "note_step" or is_searching(frame.f_back))
            sys.setprofile(count)
            work()
            sys.setprofile(None)
            return len(events)
        def population(size):
            models = [nn.Linear(WIDTH, 1, device=DEVICE) for _ in range(size)]
            optimizers = [torch.optim.SGD(each.parameters()) for each in models]
            return calls_in(lambda: [iterate(m, o, x[:1]) for m, o in zip(models, optimizers)])
        def steady_step(weights):
            model = nn.Linear(WIDTH, 1, device=DEVICE)
            model.unused = nn.ParameterList(torch.ones(1, device=DEVICE) for _ in range(weights))
            optimizer = torch.optim.Adam(model.parameters())
            return [calls_in(lambda: iterate(model, optimizer, x[:1])) for _ in range(5)][-1]
        population(3)
        tell(models=[population(50), population(400)], weights=[steady_step(1), steady_step(500)])
    """)
    few, many = run.printed["models"]
    assert 0 < many <= 8.1 * few
    assert len(set(run.printed["weights"])) == 1


def test_an_untested_python_gets_a_plain_wrapper_and_the_same_figures(train):
    body = """
        import highwater._torch.session as session, highwater, sys
        if sys.argv[1] == "untested":
            session.TESTED_PYTHONS.clear()
        original = nn.Module._call_impl
        highwater.watch(model)
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(3):
            optimizer.zero_grad()
            slopes = torch.autograd.grad(model(x), list(model.parameters()))
            for weight, slope in zip(model.parameters(), slopes):
                weight.grad = slope
            optimizer.step()
        compiled = torch.compile(model, backend="eager", fullgraph=True)
        with torch.no_grad():
            compiled(x[:2])
        is_loaded = "/frames-" in open("/proc/self/maps").read()
        tell(is_wrapped=nn.Module._call_impl is not original, reads_frames=is_loaded)
    """
    native, plain = train(body, "tested", via=()), train(body, "untested", via=(), quiet=False)
    assert native.printed == {"is_wrapped": False, "reads_frames": True}
    assert plain.printed == {"is_wrapped": True, "reads_frames": False}
    assert plain.process.stderr.count("\n") == 1
    assert plain.device["model"] == native.device["model"]
    for phase in ("forward", "backward"):
        growth = [
            {k: row["growth"] for k, row in it.scopes(phase).items()} for it in (plain, native)
        ]
        assert growth[0] == growth[1] != {}


@pytest.mark.parametrize("arguments", [[], ["missing.py"], ["--unknown"]])
def test_a_wrong_command_line_is_explained(arguments):
    process = subprocess.run(
        [sys.executable, "-m", "highwater", *arguments], capture_output=True, check=False
    )
    assert process.returncode == 2
    assert b"usage:" in process.stderr or b"can't open missing.py" in process.stderr


def test_tracing_export_transforms_and_odd_tensors_work_as_without_it(train):
    body = """
        import copy, io
        block, rows = model.blocks[0], x[:4]
        forms = [
            torch.jit.script(block),
            torch.jit.trace(block, rows),
            torch.fx.symbolic_trace(block),
            torch.export.export(block, (rows,)).module(),
            copy.deepcopy(block),
            torch.vmap(block),
            torch.func.grad(lambda rows: block(rows).sum()),
        ]
        results = [form(rows).sum().item() for form in forms]
        copy.deepcopy(block).to("meta")(rows.to("meta")).sum().backward()

        table = nn.Embedding(10, 4, sparse=True, device=DEVICE)
        optimizer = torch.optim.SparseAdam(table.parameters())
        table(torch.tensor([1], device=DEVICE)).sum().backward()
        optimizer.step()
        torch.save(optimizer, io.BytesIO())

        optimizer = torch.optim.LBFGS(model.parameters(), max_iter=3)
        def penalized():
            optimizer.zero_grad()
            loss = model(rows)
            (slope,) = torch.autograd.grad(loss, model.head.weight, create_graph=True)
            (loss + slope.square().sum()).backward()
            return loss
        tell(results=results, losses=[optimizer.step(penalized).item() for _ in range(2)])
    """
    run = train(body)
    assert run.printed == train(body, via=()).printed
    assert run.status["steps"] == 3


def test_training_goes_on_after_a_caught_refusal_whose_tensors_are_freed_at_once(train):
    run = train("""
        import gc, highwater
        gc.disable()
        optimizer = torch.optim.SGD(model.parameters())
        allocated = lambda: highwater.status()["devices"][0]["allocated"]
        iterate(model, optimizer, x)
        optimizer.zero_grad()
        before = allocated()
        hook = model.head.register_forward_hook(lambda *_: x.new_empty(1 << 47))
        try:
            iterate(model, optimizer, x)
        except RuntimeError:
            hook.remove()
        tell(kept=allocated() - before)
        iterate(model, optimizer, x)
    """)
    assert run.printed["kept"] == 0
    assert (run.status["steps"], run.status["failed_steps"], run.device["ooms"]) == (2, 1, 1)
    assert run.status["exit"]["reason"] == "finished"


def test_a_very_deep_graph_is_freed_without_a_crash(train):
    script = """
        output = model(x)
        scale = torch.ones((), device=DEVICE, requires_grad=True)
        for _ in range(60_000):
            output = output * scale
        output.backward()
        del output
    """
    assert train(script).status["exit"]["reason"] == "finished"
