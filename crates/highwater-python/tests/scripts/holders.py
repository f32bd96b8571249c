"""Loops that keep memory in one way each. `# stores` marks the line that stores.

Each runs in a forked child, with a status directory of its name, so that torch is imported once.
"""

import collections
import copy
import functools
import gc
import os
import sys
import time
import traceback
import weakref

import highwater
import torch
import torch._dynamo
from torch import nn

DEVICE = os.environ["DEVICE"]
CASES = {}


def case(function):
    CASES[function.__name__] = function


def network(width=256):
    return nn.Sequential(nn.Linear(16, width), nn.Tanh(), nn.Linear(width, 16)).to(DEVICE)


def batch(rows=256):
    return torch.rand(rows, 16, device=DEVICE)


def block():
    return torch.ones(1 << 16, device=DEVICE)


def steps(count=30, model=None, rows=256):
    """Trains, and yields the model after each step."""
    model = model or network()
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(count):
        model(batch(rows)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        yield model


@case
def slices():
    firsts = []
    for _ in steps():
        firsts.append(block()[:4])  # stores


@case
def closure_of_a_hook():
    def spy_on(layer):
        seen = {}

        def remember(_layer, _inputs, output):
            seen[f"secret {len(seen)}"] = output.detach()  # stores

        layer.register_forward_hook(remember)

    model = network()
    spy_on(model[1])
    collections.deque(steps(model=model), 0)


@case
def default_argument():
    def log(value, lines=[]):  # noqa: B006
        lines.append(value)  # stores

    for _ in steps():
        log(block())


@case
def branch_that_runs():
    kept = []
    for model in steps():
        if not model.training:
            kept.append(None)
        else:
            kept.append(block())  # stores


@case
def context_of_a_function():
    class Doubled(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.scratch = block()
            return 2 * x

    total = 0
    for model in steps():
        total = total + Doubled.apply(model[0].bias).sum()  # stores


@case
def global_of_a_library():
    import fsspec

    fsspec.SAMPLES = []
    for _ in steps():
        fsspec.SAMPLES.append(block())  # stores


@case
def retry_in_the_handler():
    def fail(model):
        hidden = model(batch(8192))
        hidden.new_empty(1 << 47)

    model = network()
    collections.deque(steps(5, model), 0)
    try:
        fail(model)
    except RuntimeError:
        collections.deque(steps(10, model), 0)  # stores


@case
def old_model():
    first = network(1 << 13)  # stores
    collections.deque(steps(8, first, 4), 0)
    collections.deque(steps(8, network(1 << 13), 4), 0)


@case
def running_out():
    outputs = []
    for model in steps(3):
        outputs.append(model(batch(4096)))  # stores
    model[1].forward = lambda x: x.new_empty(1 << 47)
    model(batch())


@case
def ensemble():
    members = [list(steps(5, network(1 << 13), 4))[-1] for _ in range(6)]
    with torch.no_grad():
        sum(member(batch(4)) for member in members)


@case
def bounded_deque():
    buffer = collections.deque(maxlen=1000)
    for _ in steps():
        buffer.append(block())


@case
def ring_of_a_list():
    class Ring:
        def __init__(self):
            self.capacity, self.items, self.next = 1000, [], 0

        def push(self, item):
            if self.next >= len(self.items):
                self.items.append(item)
            else:
                self.items[self.next] = item
            self.next = (self.next + 1) % self.capacity

    ring = Ring()
    for _ in steps():
        ring.push(block())


@case
def list_that_drops_its_oldest():
    recent = []
    for _ in steps():
        recent.append(block())
        if len(recent) > 1000:
            recent.pop(0)


@case
def list_made_at_full_length():
    slots = [None] * 1000
    for step, _ in enumerate(steps()):
        slots[step] = block()


@case
def best_weights():
    model = network(1 << 13)
    best = copy.deepcopy(model.state_dict())
    collections.deque(steps(10, model, 4), 0)
    model.load_state_dict(best)


@case
def one_large_tensor():
    for step, model in enumerate(steps()):
        if step == 10:
            with torch.no_grad():
                table = model[0](batch(4096))
        latest = block().repeat(16)
    del latest, table


@case
def hostile_objects():
    """The search calls none of their methods, and keeps none of them."""
    calls = []

    def note(*_):
        calls.append(traceback.format_stack())
        raise RuntimeError

    names = "__getattribute__ __len__ __iter__ __repr__ __eq__ __hash__ __bool__ __getitem__"
    methods = dict.fromkeys(names.split(), note)
    meta = type("Meta", (type,), methods)
    properties = dict.fromkeys(
        ["__dict__", "__class__", "nbytes", "base", "grad_fn"], property(note)
    )
    bases = (object, list, dict, tuple, collections.deque, bytes, Exception, functools.partial)
    objects = [
        meta("Hostile", (base,), methods | properties)(*[print] * (base is functools.partial))
        for base in bases
    ]
    tensor = block().as_subclass(type("Spy", (torch.Tensor,), {"__torch_function__": note}))
    with torch.autograd.graph.saved_tensors_hooks(lambda it: it.detach(), note):
        packed = block().requires_grad_().exp()
    kept, names_before = [], locals()
    count = len(names_before)
    gc.disable()
    for _ in steps():
        passing = block()
        gone = weakref.ref(passing.untyped_storage())
        kept.append(block())  # stores
        highwater._start.session().catch_up()
        del passing
        assert gone() is None
    assert (calls, len(names_before), gc.isenabled()) == ([], count, False)
    del objects, tensor, packed


@case
def huge_heap():
    """A search stops in time, and still finds a holder beside millions of objects."""
    from highwater._torch.holders.search import Holders

    def timed(*arguments):
        start = time.thread_time()
        search(*arguments)
        print(time.thread_time() - start)

    search, Holders.search = Holders.search, timed
    tree = [[[[[n] for n in range(30)] for _ in range(30)] for _ in range(30)] for _ in range(20)]
    kept = []
    for _ in steps():
        kept.append(block())  # stores
    del tree


def run(name):
    os.environ["HIGHWATER_DIR"] = os.path.abspath(name)
    os.dup2(os.open(f"{name}.out", os.O_WRONLY | os.O_CREAT), 1)
    highwater.status()
    try:
        CASES[name]()
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


if __name__ == "__main__":
    for name in CASES:
        if child := os.fork():
            os.waitpid(child, 0)
        else:
            status = run(name)
            sys.stdout.flush()
            os._exit(status)
