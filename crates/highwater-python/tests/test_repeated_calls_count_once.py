"""What rows retain under checkpointing, and in a loop that calls a model very often."""

from collections.abc import Callable

import pytest
from conftest import Run

FLOAT = 4
ACTIVATION = 2048 * 64 * FLOAT
UP, DOWN = (64 * 256 + 256) * FLOAT, (256 * 64 + 64) * FLOAT
AROUND_THE_LAYER = "model.call = recomputed"
INSIDE_THE_LAYER = """
        forward = Block.forward
        Block.forward = lambda block, x: recomputed(lambda x: forward(block, x), x)"""


@pytest.mark.parametrize("place", [AROUND_THE_LAYER, INSIDE_THE_LAYER], ids=["around", "inside"])
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_recomputed_layer_retains_only_its_gradients(
    train: Callable[..., Run], reentrant: bool, place: str
) -> None:
    run = train(f"""
        from torch.utils.checkpoint import checkpoint
        model.blocks.append(Block().to(DEVICE))
        recomputed = lambda call, x: checkpoint(call, x, use_reentrant={reentrant})
        {place}
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(3):
            iterate(model, optimizer, x.clone().requires_grad_())
    """)
    rows = run.scopes("backward")
    layer = rows["blocks.1"]
    # The layer gains its gradients, and loses the input that the checkpoint has kept, with the
    # random generator's state. What it recomputes is freed again.
    assert layer["retained"] == pytest.approx(UP + DOWN - ACTIVATION, abs=8192)
    parts = [row["retained"] for name, row in rows.items() if name.startswith("blocks.1.")]
    assert layer["retained"] == sum(parts) + layer.get("own_retained", layer["retained"])


def test_generation_retains_no_more_than_its_peak(train: Callable[..., Run]) -> None:
    run = train("""
        with torch.no_grad():
            for _ in range(300):
                model.blocks[0](x)
    """)
    worst = run.device["worst"]
    rows = worst["scopes"] + worst.get("unscoped", [])
    assert {row["scope"]: row["retained"] for row in rows}["blocks.0"] == ACTIVATION
    assert all(abs(row["retained"]) <= worst["allocated"] for row in rows)


def test_a_cells_late_calls_are_scopes_and_their_error_ends_the_step(train) -> None:
    script = """
        import highwater
        cell = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()).to(DEVICE)
        optimizer = torch.optim.SGD(cell.parameters(), 0.1)
        for step in range(8):
            state = x
            try:
                for call in range(10):
                    state = cell(state[:, 1:] if (step, call) == (6, 5) else state)
                with torch.no_grad():
                    cell(x)
            except RuntimeError:
                continue
            state.sum().backward()
            optimizer.step()
    """
    run = train(script)
    assert (run.status["steps"], run.status["failed_steps"]) == (7, 1)
    location = run.device["failure"]["moment"]["location"]
    assert (location["scope"], location["phase"]) == ("0", "forward")
    assert run.scopes("forward")["1"]["retained"] == 10 * 2048 * 64 * 4
    assert "1" in run.scopes("eval")
