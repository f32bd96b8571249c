"""How the tests start several ranks, and how those join."""

from conftest import DEVICE

# NCCL takes one rank for each GPU.
RANKS = 2 if DEVICE == "cpu" else 1

# A rendezvous through a file keeps torchrun from listening on every interface.
TORCHRUN = [
    *("-m", "torch.distributed.run", f"--nproc-per-node={RANKS}", "--rdzv-backend=c10d"),
    *("--rdzv-conf=store_type=file", "--rdzv-endpoint=launch", "--local-addr=127.0.0.1"),
    *("-m", "highwater"),
]

JOIN = """
    import torch.distributed as dist
    dist.init_process_group(
        "gloo" if DEVICE == "cpu" else "nccl",
        init_method=f"file://{os.getcwd()}/rendezvous",
        rank=int(os.environ["RANK"]),
        world_size=int(os.environ["WORLD_SIZE"]),
    )
"""

# PyTorch aborts if a thread of gloo frees one of the script's tensors while Python shuts down.
LEAVE = """
    print(end="", flush=True)
    os._exit(0)
"""
