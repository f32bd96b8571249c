"""`highwater-report` and the live page on the ranks of a real torchrun."""

import contextlib
import http.client
import json
import re
import socket
import subprocess
import time

import pytest
from conftest import DEVICE, own_environment, tool

# A rendezvous through a file keeps torchrun from listening on every interface.
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=3", "--rdzv-backend=c10d"]
TORCHRUN += ["--rdzv-conf=store_type=file", "--rdzv-endpoint=launch", "--local-addr=127.0.0.1"]


def live_page(folder, once):
    """The words on the exporter's page, as soon as they match a pattern."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [tool("highwater-exporter"), "--web.listen-address", address, "--no-collector.gpu"]
    exporter, words = subprocess.Popen(command, env=own_environment(folder)), ""
    try:
        for _ in range(900):
            with contextlib.suppress(OSError):
                connection = http.client.HTTPConnection(address)
                connection.request("GET", "/")
                main = connection.getresponse().read().decode().split("<main>")[1]
                words = " ".join(re.sub("<.*?>", " ", main, flags=re.DOTALL).split())
            if re.search(once, words):
                return words
            time.sleep(0.1)
        pytest.fail(f"The page never matched {once}: {words}")
    finally:
        exporter.terminate()
        exporter.wait()


@pytest.mark.skipif(DEVICE != "cpu", reason="the ranks use the host's memory")
def test_the_rank_that_ran_out_comes_before_those_that_it_took_along(train):
    run = train(
        """
        import os, time
        import torch.distributed as dist

        rank = int(os.environ["RANK"])
        dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=3)
        wrapped = nn.parallel.DistributedDataParallel(model)
        optimizer = torch.optim.AdamW(wrapped.parameters())
        for _ in range(3):
            iterate(wrapped, optimizer, x)
        dist.barrier()
        if rank == 0:
            time.sleep(600)
        if rank == 1:
            dist.recv(torch.empty(1), src=2)
        torch.empty(1 << 50)
        """,
        via=[*TORCHRUN, "-m", "highwater"],
        code=1,
        TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1",
    )

    def report(*arguments):
        command = [tool("highwater-report"), *arguments]
        environment = own_environment(run.script.parent)
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    shown = json.loads(report("show", "--json").stdout)
    endings = [(it["rank"], it["exit"]["reason"]) for it in shown["ranks"]]
    assert (shown["rank"], endings[0]) == (2, (2, "oom"))
    # Rank 1 either sees its peer go, or is killed first.
    assert sorted(endings[1:]) in ([(0, "killed"), (1, end)] for end in ("error", "killed"))
    checked = report("check", "--max-peak", "1TiB")
    assert checked.returncode == 1
    assert checked.stdout.startswith("FAIL    rank 2: the run ran out of memory")

    page = live_page(run.script.parent, once="ranks 0-1: killed|rank 0: killed")
    assert re.match(r"Needs attention .*, rank 2 of 3 pid \d+ Died .*? out of memory", page)
    assert "Rank 2 was the first of 3 ranks to fail." in page
    assert page.count("Died") == page.count("was allocated at that moment") == 1
