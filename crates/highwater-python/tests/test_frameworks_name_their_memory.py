"""What PyTorch and its libraries know about their memory, with no call from the user."""

import json

import pytest
from ranks import JOIN, LEAVE, RANKS, TORCHRUN

# Each rank checks its own figures, in the middle of its passes too.
LOOK = """
    import gc, highwater, sys

    def device():
        if DEVICE == "cuda":
            # NCCL holds a bucket until its watchdog has seen the reduction end.
            torch.cuda.synchronize()
            __import__("time").sleep(0.3)
            torch.cuda.empty_cache()
        return highwater.status()["devices"][0]

    def named(name):
        return sum(it["bytes"] for it in device()["named"] if it["name"] == name)

    def chunks(group):
        return [it for it in highwater.status()["chunks"]["map"] if it["group"] == group]

    def transitions(to):
        counts = highwater.status()["chunks"]["transitions"]
        assert not any(it["rejected"] for it in counts), counts
        return sum(it["made"] for it in counts if it["to"] == to)
"""


def on_all_ranks(train, body):
    run = train(JOIN + LOOK + body + LEAVE, via=TORCHRUN, TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1")
    assert len(run.statuses) == RANKS
    return run


def test_ddps_buckets_get_no_python_object(train):
    """The backend's thread would abort the process if it freed one while Python shuts down."""
    on_all_ranks(
        train,
        """
    wrapped = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(wrapped.parameters())
    for _ in range(3):
        iterate(wrapped, optimizer, x)
    whole = size(model.parameters())
    # NCCL may still hold the bucket of the first step.
    assert named("DDP buckets") in (whole, 2 * whole if DEVICE == "cuda" else whole)
    objects = (it for it in gc.get_objects() if type(it) is torch.Tensor)
    assert not [it for it in objects if it.nbytes == whole]
    """,
    )


def test_ddps_buckets_are_named_chunks_and_count_once(train):
    on_all_ranks(
        train,
        """
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
    whole, tensors = size(model.parameters()), len(list(model.parameters()))

    def reduce(seen, bucket):
        seen.append(bucket.buffer().nbytes)
        return allreduce_hook(None, bucket)

    for as_view in (False, True):
        seen, reduced = [], 0 if not as_view else transitions("ready_for_reduce")
        wrapped = nn.parallel.DistributedDataParallel(
            model, bucket_cap_mb=0.05, gradient_as_bucket_view=as_view
        )
        wrapped.register_comm_hook(seen, reduce)
        optimizer = torch.optim.SGD(wrapped.parameters())
        assert named("DDP buckets") == (0 if as_view else whole)
        for _ in range(3):
            seen.clear()
            optimizer.zero_grad()
            with wrapped.no_sync():
                wrapped(x).backward()
            loss = wrapped(x)
            # This pass isn't the model's, so it reduces nothing.
            torch.ones((), requires_grad=True).backward()
            loss.backward()
            optimizer.step()
            buckets = chunks("DDP buckets")
            assert [it["bytes"] for it in buckets] == [it["used_bytes"] for it in buckets] == seen
            assert {(it["state"], it["place"]) for it in buckets} == {("hold", "device")}
            assert named("DDP buckets") == (0 if as_view else whole)
            assert device()["model"]["gradients"] == whole
        assert len(seen) > 2 and wrapped._has_rebuilt_buckets
        assert transitions("ready_for_reduce") - reduced == 3 * tensors
        del wrapped, optimizer, loss
        model.zero_grad()
        gc.collect()
        assert not chunks("DDP buckets")

    sparse = nn.Sequential(nn.Embedding(8, 4, sparse=DEVICE == "cpu"), nn.Linear(4, 2)).to(DEVICE)
    wrapped = nn.parallel.DistributedDataParallel(sparse)
    for _ in range(3):
        wrapped(torch.arange(8, device=DEVICE)).sum().backward()
    dense = sparse[1] if DEVICE == "cpu" else sparse
    assert sum(it["bytes"] for it in chunks("DDP buckets")) == size(dense.parameters())
    dist.destroy_process_group()
        """,
    )


def test_fsdp2s_groups_are_gathered_used_released_and_reduced(train):
    on_all_ranks(
        train,
        """
    # Highwater hasn't imported FSDP, and still finds it.
    assert "torch.distributed.fsdp" not in sys.modules
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
    GATHERED, ranks = "FSDP gathered weights", dist.get_world_size()
    block = size(model.blocks[0].parameters()) // 2
    head, tensors = size(model.head.parameters()) // 2, len(list(model.parameters()))
    mesh = dist.device_mesh.init_device_mesh(DEVICE, (ranks,))
    for module in (*model.blocks, model):
        fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16))
    optimizer = torch.optim.AdamW(model.parameters())
    local = lambda tensors: [tensor.to_local() for tensor in tensors]
    stored = lambda tensors: sum(tensor.untyped_storage().nbytes() for tensor in tensors)
    looks = []

    def look(*_):
        states = [it["state"] for it in chunks(GATHERED)]
        whole = [*model.head.parameters(), *model.blocks[1].parameters()]
        looks.append((states, named(GATHERED), stored(whole)))

    def look_in_both_passes(_module, _inputs, output):
        look()
        output.register_hook(look)

    model.blocks[1].up.register_forward_hook(look_in_both_passes)
    for _ in range(3):
        # Gathered ahead of the call, the head's weights are in the model when Highwater looks.
        model.unshard()
        iterate(model, optimizer, x[:8])

    # The head has one row, which each further rank pads.
    gathered = chunks(GATHERED)
    assert [it["used_bytes"] for it in gathered] == [head, block, block]
    assert [it["bytes"] for it in gathered] == [head * ranks, block, block]
    assert {(it["state"], it["place"]) for it in gathered} == {("released", "none")}
    assert looks == [(["compute", "released", "compute"], *[head * ranks + block] * 2)] * 6, looks
    assert named(GATHERED) == 0
    assert transitions("ready_for_reduce") == 3 * tensors

    shards, weights = chunks("FSDP shards"), local(model.parameters())
    assert sum(it["used_bytes"] for it in shards) == size(weights)
    assert sum(it["bytes"] for it in shards) == stored(weights) == device()["model"]["parameters"]
    assert device()["model"]["gradients"] == stored(weights)
    dist.destroy_process_group()
        """,
    )


def test_a_missing_private_name_costs_one_warning(train):
    run = train(
        JOIN
        + """
    del dist.Reducer.get_backward_stats
    wrapped = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(wrapped.parameters())
    for _ in range(3):
        iterate(wrapped, optimizer, x)
    dist.destroy_process_group()
        """,
        quiet=False,
        RANK="0",
        WORLD_SIZE="1",
    )
    assert run.status["steps"] == 3
    assert sum(run.status["problems"].values()) == 1
    assert run.process.stderr.count("get_backward_stats") == 1


def test_a_moving_average_is_named_when_made_moved_and_called(train):
    train(
        LOOK
        + """
    whole = size(model.parameters())
    average = torch.optim.swa_utils.AveragedModel(model)
    assert named("moving average") == whole
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(3):
        iterate(model, optimizer, x)
        average.update_parameters(model)
        with torch.no_grad():
            average(x)
    assert (named("moving average"), device()["model"]["parameters"]) == (whole, whole)
    average.double()
    iterate(model, optimizer, x)
    assert (named("moving average"), device()["model"]["parameters"]) == (2 * whole, whole)
    del average
    iterate(model, optimizer, x)
    assert named("moving average") == 0
    pile = [torch.optim.swa_utils.AveragedModel(model) for _ in range(11)]
    assert (named("moving average"), device()["model"]["parameters"]) == (8 * whole, 4 * whole)
        """
    )


# The shape of transformers' classes, since the tests don't need that package.
CACHE_UTILS = """
import torch

class Layer:
    def __init__(self):
        self.keys = self.values = None

class Cache:
    def __init__(self):
        self.layers = [Layer()]

    def update(self, keys, values, layer_idx):
        layer = self.layers[layer_idx]
        if layer.keys is None:
            layer.keys, layer.values = keys[:0], values[:0]
        layer.keys, layer.values = torch.cat([layer.keys, keys]), torch.cat([layer.values, values])
        return layer.keys, layer.values

    def reorder_cache(self, order):
        for layer in self.layers:
            layer.keys, layer.values = layer.keys[order], layer.values[order]
"""


def test_a_kv_cache_is_named_and_a_pile_of_old_ones_is_a_leak(train):
    run = train(
        LOOK
        + f"""
    os.mkdir("transformers")
    open("transformers/__init__.py", "w").close()
    open("transformers/cache_utils.py", "w").write({json.dumps(CACHE_UTILS)})
    import importlib; importlib.invalidate_caches()
    from transformers.cache_utils import Cache

    class Attention(nn.Linear):
        def forward(self, x, cache):
            return cache.update(super().forward(x), super().forward(x), layer_idx=0)[0].sum()

    attention, cache = Attention(WIDTH, WIDTH).to(DEVICE), Cache()
    attention(x, cache)
    assert named("KV cache") == 0, "keys that need a gradient are activations"
    with torch.no_grad():
        cache = Cache()
        for tokens in (1, 2, 3):
            attention(x, cache)
            assert named("KV cache") == 2 * tokens * x.nbytes
        cache.reorder_cache(torch.arange(BATCH))
        assert named("KV cache") == 2 * x.nbytes
        del cache
        outliving = []
        for _ in range(9):
            cache = Cache()
            attention(x, cache)
            outliving.append(list(vars(cache.layers[0]).values()))
        assert named("KV cache") == 4 * 2 * x.nbytes
        del cache, outliving
        kept = []
        for _ in range(40):
            with highwater.step():
                kept.append(Cache())
                attention(x, kept[-1])
        assert named("KV cache") == 4 * 2 * x.nbytes
        torch.compile(attention, backend="eager", fullgraph=True)(x[:1], Cache())
        """
    )
    (leak,) = run.findings("leak")
    assert leak["bytes_per_step"] == pytest.approx(2 * 2048 * 64 * 4, rel=0.1)


@pytest.mark.gpu
def test_the_workspaces_of_cublas_are_what_clearing_them_frees(train):
    run = train(
        LOOK
        + """
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(3):
        iterate(model, optimizer, x)
    held = lambda: torch.cuda.memory_stats()["requested_bytes.all.current"]
    before, counted = held(), named("cuBLAS workspaces")
    torch._C._cuda_clearCublasWorkspaces()
    tell(counted=counted, freed=before - held(), left=named("cuBLAS workspaces"))
        """
    )
    assert run.printed["counted"] == run.printed["freed"] > 0
    assert run.printed["left"] == 0
