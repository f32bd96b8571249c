"""What a collector on this machine receives from a script that knows nothing of Highwater."""

import collections
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from ranks import JOIN, RANKS, TORCHRUN

otlp = pytest.importorskip(
    "opentelemetry.proto.collector.trace.v1.trace_service_pb2", reason="needs opentelemetry-proto"
)

Span = collections.namedtuple("Span", "name id parent trace fields")

TRAIN = """
    def run(model):
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
        for _ in range(21):
            iterate(model, optimizer, x[:64])
"""


def values(attributes):
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in attributes}


@pytest.fixture
def collector():
    """The variable that names a collector, and the spans that this receives."""
    spans = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            for batch in otlp.ExportTraceServiceRequest.FromString(body).resource_spans:
                for it in batch.scope_spans[0].spans:
                    fields = values(batch.resource.attributes) | values(it.attributes)
                    spans.append(Span(it.name, it.span_id, it.parent_span_id, it.trace_id, fields))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever).start()
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "OTEL_BSP_EXPORT_TIMEOUT": "0",
            "HIGHWATER_TRACE_EVERY": "10",
        }
        yield variables, spans
        server.shutdown()


def named(spans, name):
    return [span for span in spans if span.name == name]


def test_each_rank_exports_its_steps_scopes_and_chunk_transitions(train, collector):
    variables, spans = collector
    body = JOIN + TRAIN + "\n    run(nn.parallel.DistributedDataParallel(model))"
    body += "\n    dist.destroy_process_group()"
    run = train(body, via=TORCHRUN, TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1", **variables)
    assert {span.fields["service.name"] for span in spans} == {"train.py"}
    assert len(run.statuses) == RANKS
    for status in run.statuses:
        own = [span for span in spans if span.fields["rank"] == status["rank"]]
        steps = {span.trace: span.fields["step"] for span in named(own, "step")}
        assert sorted(steps.values()) == list(range(21))
        for name in ("forward", "backward", "optimizer"):
            assert {span.trace for span in named(own, name)} == set(steps)
        for name in ("forward blocks.1.up", "backward blocks.1.up", "chunk.reduce"):
            assert {steps[span.trace] for span in named(own, name)} == {0, 1, 2, 3, 4, 10, 20}

        layer = named(own, "forward blocks.1.up")[-1]
        assert layer.parent == named(own, "forward blocks.1")[-1].id
        assert layer.fields["memory.end_bytes"] - layer.fields["memory.start_bytes"] == 64 * 256 * 4
        changes = [it.fields for it in named(own, "chunk.transition") if it.trace == layer.trace]
        # The model has five linear layers, each with a weight and a bias.
        assert [it["chunk.group"] for it in changes if it["to"] == "ready_for_reduce"] == 10 * [
            "DDP buckets"
        ]


def test_a_forked_trainer_exports_its_steps_up_to_the_one_that_fails(train, collector):
    variables, spans = collector
    body = """
    def fail():
        run(model)
        model(x[:, :3])

    child = torch.multiprocessing.get_context("fork").Process(target=fail)
    child.start()
    child.join()
    tell(pid=child.pid)
    """
    run = train(TRAIN + body, DEVICE="cpu", **variables)
    assert [span.fields["process.pid"] for span in named(spans, "step")] == 22 * [
        run.printed["pid"]
    ]


def test_no_thread_is_started_without_a_collector(train, collector):
    body = """
    run(model)
    tell(threads=[open(f"/proc/self/task/{n}/comm").read() for n in os.listdir("/proc/self/task")])
    """
    assert "highwater-otlp\n" in train(TRAIN + body, **collector[0]).printed["threads"]
    assert "highwater-otlp\n" not in train(TRAIN + body).printed["threads"]
