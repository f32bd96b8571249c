"""Leaks that no tensor accounts for, each beside a healthy program that looks like it."""

import pytest

MIB = 1 << 20
LOOP = """
    import time
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    kept = []

    def loop(each, steps=range(96)):
        for step in steps:
            optimizer.zero_grad()
            iterate(model, optimizer, x[:8])
            each(step)
            time.sleep(0.01)  # The sampler has to get a core on a busy machine.
"""
WORKERS = """
    import numpy

    if HAS_OBJECTS:
        records = [bytes([n % 256]) * 3900 for n in range(48_000)]
    else:
        with open("records", "wb") as file:
            file.write(b"x" * 3900 * 48_000)
        records = numpy.memmap("records", mode="r", shape=(48_000, 3900))

    class Slices(torch.utils.data.Dataset):
        def __len__(self):
            return 96

        def __getitem__(self, index):
            return sum(int(records[n][0]) for n in range(index * 500, index * 500 + 500))

    loader = torch.utils.data.DataLoader(Slices(), num_workers=2, multiprocessing_context="fork")
    loop(lambda _: time.sleep(0.03), loader)
"""


def leaks(run):
    findings = [found for device in run.status["devices"] for found in device["findings"]]
    return [found for found in findings if found["kind"] == "leak"]


def the_leak(run, memory, bytes_per_step):
    (leak,) = leaks(run)
    assert leak.get("memory", "tensors") == memory
    assert leak["bytes_per_step"] == pytest.approx(bytes_per_step, rel=0.2)


def test_python_objects_that_pile_up_are_a_leak_of_the_process(train):
    run = train(LOOP + '    loop(lambda _: kept.append(bytearray(b"x") * (2 << 20)))')
    the_leak(run, "process", 2 * MIB)


def test_tensors_that_pile_up_on_the_host_are_one_leak(train):
    run = train(LOOP + "    loop(lambda _: kept.append(torch.ones(2 << 20, dtype=torch.uint8)))")
    the_leak(run, "tensors", 2 * MIB)


def test_a_leak_of_graphs_has_the_size_by_which_the_process_grows(train):
    body = """
    def resident():
        with open("/proc/self/status") as lines:
            return next(int(line.split()[1]) << 10 for line in lines if "RssAnon" in line)

    model = torch.nn.Linear(2, 2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    total, sizes = 0, []
    for _ in range(200):
        loss = model(torch.ones(2)).sum()
        for _ in range(300):
            loss = loss + 1
        loss.backward()
        optimizer.step()
        total += loss
        sizes.append(resident())
    # The first steps fill the holes that the imports have left in the heap.
    tell(rate=(sizes[-1] - sizes[-81]) / 80)
    """
    run = train(body)
    the_leak(run, "process", run.printed["rate"])


def test_holes_that_freed_blocks_leave_in_the_heap_are_no_leak(train):
    body = """
    import ctypes
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p

    def leave_holes(step):
        size = (64 << 10) + 256 * step  # Too large for any earlier hole.
        blocks = [libc.malloc(size) for _ in range(64)]
        for block in blocks:
            ctypes.memset(block, 1, size)
        for block in blocks:
            libc.realloc(ctypes.c_void_p(block), 8)

    loop(leave_holes)
    """
    run = train(LOOP + body)
    assert not leaks(run)
    assert any("holes" in note for device in run.status["devices"] for note in device["notes"])


def test_workers_that_copy_a_list_of_objects_leak(train):
    run = train(LOOP + "    HAS_OBJECTS = True" + WORKERS)
    the_leak(run, "workers", 500 * 3900)
    assert run.status["resident_peak"]["worker_count"] == 2


def test_workers_that_read_a_mapped_file_do_not(train):
    run = train(LOOP + "    HAS_OBJECTS = False" + WORKERS)
    assert not leaks(run)
    assert 0 < run.status["resident_peak"]["workers"] < 96 * MIB


def sums_up(card):
    parts = ["tensors", "cache", "graph_pools", "outside", "other_processes", "free"]
    return sum(card[part] for part in parts) == card["total"]


@pytest.mark.gpu
def test_pinned_copies_that_are_kept_leak_once(train):
    run = train(
        LOOP
        + """
    result = torch.ones(4 << 20, dtype=torch.uint8, device="cuda")
    loop(lambda _: kept.append(result.to("cpu", non_blocking=True)))
    """
    )
    the_leak(run, "pinned", 4 * MIB)
    assert run.status["resident_peak"]["pinned"] == pytest.approx(96 * 4 * MIB, rel=0.05)


@pytest.mark.gpu
def test_the_card_is_divided_as_cuda_sees_it_and_nccl_has_its_share(train):
    run = train(
        LOOP
        + """
    import highwater

    def outside():
        free, total = torch.cuda.mem_get_info()
        return total - free - torch.cuda.memory_reserved()

    torch.distributed.init_process_group("nccl", "file://" + __file__ + ".store", rank=0, world_size=1)
    time.sleep(2)
    before = outside()
    model = torch.nn.parallel.DistributedDataParallel(model)
    nccl = outside() - before
    loop(lambda _: x.to("cpu", non_blocking=True))
    time.sleep(2)
    card = highwater.status()["devices"][0]["card"]
    tell(card=card, nccl=nccl, outside=outside(), total=torch.cuda.mem_get_info()[1])
    torch.distributed.destroy_process_group()
    """
    )
    told, card = run.printed, run.printed["card"]
    assert sums_up(card)
    assert card["total"] == pytest.approx(told["total"], abs=4 * MIB)
    assert card["outside"] == pytest.approx(told["outside"], abs=32 * MIB)
    assert card["nccl"] == pytest.approx(told["nccl"], abs=64 * MIB)
    assert 200 * MIB < card["context"] <= card["outside"] - card["nccl"]
    assert not leaks(run)


@pytest.mark.gpu
def test_another_librarys_leak_is_outside_the_allocator(train):
    body = """
    import cupy
    size = torch.cuda.mem_get_info()[1] // 200 >> 21 << 21
    tell(size=size)
    loop(lambda _: kept.append(cupy.zeros(size, "uint8")), range(400))
    """
    run = train(LOOP + body, code=1)
    the_leak(run, "outside", run.printed["size"])
    card = run.device["failure"]["card"]
    assert sums_up(card)
    assert card["outside"] > 0.98 * card["total"]
    assert [found["kind"] for found in run.device["findings"]] == ["leak"]
    assert "outside the allocator" in run.process.stderr
