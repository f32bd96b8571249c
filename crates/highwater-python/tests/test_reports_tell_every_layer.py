"""What `highwater-report` says of a script's folder, against sizes that are known by arithmetic."""

import json
import re
import signal
import subprocess

from conftest import DEVICE, tool

MIB = 1 << 20


def report(run, *arguments: str) -> str:
    program = tool("highwater-report")
    return subprocess.check_output([program, *arguments, run.script.parent / "status"], text=True)


def activations(run) -> dict:
    """The trainer's finding, which the reader must come to as well."""
    (told,) = run.findings("activations")
    found = json.loads(report(run, "show", "--json"))["findings"]
    assert told["text"] in [finding["text"] for finding in found]
    return told


def test_layers_whose_outputs_are_gone_at_the_peak_are_not_blamed(train) -> None:
    # Each tanh saves its output of 32 MiB. mean() saves nothing, so `wide` keeps none of its 640.
    run = train("""
        class Keeper(nn.Module):
            def forward(self, x):
                for _ in range(8):
                    x = x.tanh()
                return x

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.wide = nn.ModuleList(nn.Linear(16, 512) for _ in range(20))
                self.first, self.keeper = nn.Linear(16, 512), Keeper()

            def forward(self, x):
                return sum(wide(x).mean() for wide in self.wide) + self.keeper(self.first(x)).mean()

        net = Net().to(DEVICE)
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        for _ in range(2):
            net(torch.ones(16384, 16, device=DEVICE)).backward()
            optimizer.step()
    """)
    finding = activations(run)
    assert finding["scope"] == "keeper"
    assert "kept by keeper (256 MiB)" in finding["text"]
    assert "wide.*" not in finding["text"]


def test_one_large_layer_is_not_averaged_with_its_siblings(train) -> None:
    run = train("""
        class Layer(nn.Module):
            def __init__(self, rows):
                super().__init__()
                self.rows, self.weight = rows, nn.Parameter(torch.ones(256))

            def forward(self, x):
                kept = [(self.weight + x).expand(self.rows, 256).tanh() for _ in range(8)]
                return sum(each.sum() for each in kept) * 0

        net = nn.Sequential(*(Layer(24576 if n == 5 else 1024) for n in range(8))).to(DEVICE)
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        for _ in range(2):
            net(torch.ones((), device=DEVICE)).backward()
            optimizer.step()
    """)
    finding = activations(run)
    assert finding["scope"] == "5"
    # On a GPU, the peak comes after the backward pass has freed one of the layer's eight blocks.
    kept = 192 if DEVICE == "cpu" else 168
    others = r"\d \(Layer\) and its like \(\d . 8.00 MiB\)"
    assert re.search(rf"kept by 5 \(Layer\) with {kept} MiB, {others}", finding["text"])


DEEP = """
    class Layer(nn.Module):
        def __init__(self):
            super().__init__()
            self.attn = nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(4)))
            self.norm, self.mlp = nn.RMSNorm(WIDTH), Block()

        def forward(self, x):
            return self.mlp(x + self.attn(self.norm(x)))

    net = nn.ModuleDict({"layers": nn.Sequential(*(Layer() for _ in range(32)))})
    net.forward = lambda x: net["layers"](x)
    optimizer = torch.optim.AdamW(net.to(DEVICE).parameters())

    def iterate():
        net(torch.ones(256, WIDTH, device=DEVICE)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
"""


def test_a_folder_has_every_layer_of_a_deep_model_and_a_timeline(train) -> None:
    run = train(DEEP + "\n    for _ in range(3):\n        iterate()")
    assert len(run.device["scopes"]) == 200
    summary = json.loads(report(run, "show", "--json"))
    wanted = {
        (phase, f"layers.{layer}{part}")
        for phase in ("forward", "backward")
        for layer in range(32)
        for part in ("", ".attn.3", ".norm", ".mlp.up")
    }
    for tables in (summary, summary["latest_step"]):
        assert wanted <= {(row["phase"], row["scope"]) for row in tables["scopes"]}
        assert tables["scopes_omitted"] == 0
    page = report(run, "html", "-o", "-")
    assert f"Memory over step {summary['peak']['step']}" in page
    assert "layers.31.mlp.up" in page


def test_a_step_that_rises_and_is_killed_has_one_peak(train) -> None:
    script = """
        import pathlib, signal, time

        def wait_for_evidence_of_this_step():
            folder = pathlib.Path(os.environ["HIGHWATER_DIR"])
            files = lambda: folder.glob("*/evidence.jsonl")
            while not any(str(100 << 20) in file.read_text() for file in files()):
                time.sleep(0.1)

        model, x = Model().to(DEVICE), torch.ones(BATCH, WIDTH, device=DEVICE)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        model(x).sum().backward()
        optimizer.step()

        def call(block, x):
            if block is model.blocks[0]:
                kept.append(torch.empty(100 << 20, dtype=torch.uint8, device=DEVICE))
                wait_for_evidence_of_this_step()
                kept.append(torch.empty(200 << 20, dtype=torch.uint8, device=DEVICE))
                return block(x)
            os.kill(os.getpid(), signal.SIGKILL)

        kept, model.call = [], call
        model(x)
    """
    run = train(script, code=-signal.SIGKILL)
    summary = json.loads(report(run, "show", "--json"))
    peak = summary["peak"]["bytes"]
    assert peak > 300 * MIB
    assert all(row["peak_bytes"] == peak for row in summary["failure"]["tables"]["phases"])
    assert "of the peak so far, " in summary["findings"][0]["text"]
    page = report(run, "html", "-o", "-")
    (label,) = re.findall(r'class="peak-label"[^>]*>(\D+)([\d.]+) MiB', page)
    assert label[0] == "highest shown " or round(float(label[1])) == round(peak / MIB)
