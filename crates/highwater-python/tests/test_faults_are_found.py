import pytest


def test_a_sum_of_losses_is_a_leak_of_graphs_until_it_is_dropped(train):
    run = train("""
        import highwater
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
        total = 0
        for _ in range(40):
            optimizer.zero_grad()
            loss = model(x[:8])
            (loss / 2).backward()
            optimizer.step()
            total += loss
        kept = host(highwater.status())
        del total
        tell(findings=kept["findings"], freed=kept["allocated"] - host(highwater.status())["allocated"])
    """)
    (leak,) = [finding for finding in run.printed["findings"] if finding["kind"] == "leak"]
    assert (leak["scope"], leak["source"]) == ("(autograd graph)", run.line_of("loss = model"))
    assert ".item()" in leak["cure"]
    assert run.printed["freed"] >= 30 * leak["bytes_per_step"]


def test_a_sum_of_losses_with_no_backward_pass_leaks_activations(train):
    run = train("""
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
        total = 0
        for _ in range(30):
            iterate(model, optimizer, x[:8])
            total += model.head(x + 1).square().mean()
    """)
    assert run.findings("leak")[0]["source"] == run.line_of("x + 1")


def test_sums_that_are_dropped_or_hold_numbers_are_no_leak(train):
    run = train("""
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
        total = recent = 0
        for step in range(60):
            optimizer.zero_grad()
            loss = model(x[:8])
            loss.backward()
            optimizer.step()
            total += loss.item()
            recent = loss + (recent if step % 10 else 0)
    """)
    findings = [found for device in run.status["devices"] for found in device.get("findings", [])]
    assert not [found for found in findings if found["kind"] == "leak"]


@pytest.mark.parametrize("has_cycle", [True, False])
def test_batches_are_a_leak_if_they_wait_for_the_garbage_collector(train, has_cycle):
    run = train(f"""
        import gc
        gc.disable()
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
        batches = []
        for step in range(1, 25):
            batch = [x.new_ones(1 << 18)]
            (batch if {has_cycle} else batches).append(batch)
            iterate(model, optimizer, x[:8])
            if step % 10 == 0:
                batches.clear()
                gc.collect(1)
    """)
    leaks = [("garbage" in it["text"].lower(), it["source"]) for it in run.findings("leak")]
    assert leaks == [(True, run.line_of("new_ones"))] * has_cycle


def test_a_weight_with_no_gradient_is_named(train):
    run = train("""
        model.forgotten = nn.Linear(256, 256).to(DEVICE)
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(5):
            iterate(model, optimizer, x)
    """)
    assert "forgotten.weight" in run.findings("no_gradient")[0]["text"]


@pytest.mark.parametrize("phase", ["forward", "backward"])
def test_a_refusal_names_its_size_and_layer(train, phase):
    run = train(
        f"""
        class Greedy(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                return x + 1 if "{phase}" == "backward" else x.new_empty(1 << 47)

            @staticmethod
            def backward(context, gradient):
                return gradient.new_empty(1 << 47)

        model.blocks[1].act.forward = Greedy.apply
        iterate(model, torch.optim.SGD(model.parameters()), x)
        """,
        code=1,
    )
    ending = run.status["exit"]
    assert (ending["reason"], ending["requested_bytes"]) == ("oom", 4 << 47)
    assert ending["location"] == {"phase": phase, "scope": "blocks.1.act"}
    assert run.device["ooms"] == 1


def test_a_line_of_generated_code_is_not_the_users(train, tmp_path):
    body = """
        generated = "def call(x): return x.new_empty(1 << 47)"
        exec(compile(generated, os.environ["TORCHINDUCTOR_CACHE_DIR"] + "/kernel.py", "exec"))
        model.head.forward = lambda x: call(x)
        model(x)
    """
    run = train(body, code=1, TORCHINDUCTOR_CACHE_DIR=str(tmp_path))
    assert run.findings("large_block")[0]["source"] == run.line_of("lambda x")
