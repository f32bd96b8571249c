"""Trainers that each get one finding. `cures.py CASE --cured` does what its cure says."""

import ctypes
import resource
import sys

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

M_MMAP_THRESHOLD, M_ARENA_MAX = -3, -8
CURED = "--cured" in sys.argv
torch.manual_seed(0)


class Stack(nn.Module):
    def __init__(self, width=32, hidden=256, blocks=6):
        super().__init__()
        self.gradient_checkpointing = False
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))
            for _ in range(blocks)
        )

    def forward(self, x):
        for block in self.blocks:
            is_on = self.gradient_checkpointing and self.training
            x = x + (checkpoint(block, x, use_reentrant=False) if is_on else block(x))
        return x


def train(model, rows=1024, width=32, passes=1, optimizer=None, steps=4):
    optimizer = optimizer or torch.optim.SGD(model.parameters())
    for _ in range(steps):
        for _ in range(passes):
            model(torch.rand(rows // passes, width)).mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def blocks_keep_activations():
    model = Stack()
    model.gradient_checkpointing = CURED
    train(model)


def many_passes_keep_activations():
    """A step has far more events than a trace takes, and its sixth batch is the largest."""
    model = Stack(blocks=24)
    model.gradient_checkpointing = CURED
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(3):
        for number in range(200):
            model(torch.rand(512 if number == 5 else 4, 32)).mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def checkpoints_already():
    model = Stack(width=128, hidden=64)
    model.gradient_checkpointing = True
    train(model, rows=4096, width=128, passes=2 if CURED else 1)


def left_in_eval_mode():
    model = Stack()
    model.gradient_checkpointing = True
    model.train(CURED)  # left_in_eval_mode
    train(model)


def backbone_is_not_frozen():
    backbone = Stack(hidden=1024)
    model = nn.Sequential(backbone.requires_grad_(not CURED), nn.Linear(32, 1))
    train(model, rows=256, optimizer=torch.optim.SGD(model[1].parameters()))


def only_the_input_layer_trains(passes=1):
    model = nn.Sequential(nn.Linear(32, 32), Stack().requires_grad_(not CURED))
    train(model, passes=passes, optimizer=torch.optim.SGD(model[0].parameters()))


def only_the_input_layer_accumulates():
    only_the_input_layer_trains(passes=2)


def table_is_never_read():
    table = None if CURED else torch.rand(1 << 20)  # table_is_never_read
    train(Stack(), rows=16)
    return table


def validation_builds_graphs():
    model = Stack()
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(2):
        train(model, rows=128, optimizer=optimizer)
        with torch.set_grad_enabled(not CURED):
            total = 0
            for _ in range(12):
                total += model(torch.rand(128, 32)).mean()  # validation_builds_graphs
        del total


def graph_is_retained():
    model = Stack()
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(4):
        loss = model(torch.rand(1024, 32)).mean()
        loss.backward(retain_graph=not CURED)  # graph_is_retained
        optimizer.step()
        optimizer.zero_grad()


def each_pass_retains_its_graph():
    model = Stack()
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(4):
        for _ in range(3):
            loss = model(torch.rand(1024, 32)).mean()
            loss.backward(retain_graph=not CURED)  # each_pass_retains_its_graph
        optimizer.step()
        optimizer.zero_grad()


def adam_makes_temporaries():
    model = nn.Sequential(*(nn.Linear(512, 512) for _ in range(3)))
    options = {"fused": True} if CURED else {"foreach": True}
    optimizer = torch.optim.Adam(model.parameters(), **options)  # adam_makes_temporaries
    train(model, rows=4, width=512, optimizer=optimizer)


def loss_copies_logits():
    body, head = nn.Embedding(100, 16), nn.Linear(16, 2048)
    optimizer = torch.optim.SGD([*body.parameters(), *head.parameters()])

    def loss_of(features, targets):
        return functional.cross_entropy(head(features), targets)

    def batch_loss():
        tokens = torch.randint(100, (1024,))
        parts = zip(
            body(tokens).chunk(8 if CURED else 1), tokens.chunk(8 if CURED else 1), strict=True
        )
        losses = (
            checkpoint(loss_of, *it, use_reentrant=False) if CURED else loss_of(*it) for it in parts
        )
        return sum(losses)

    for _ in range(3):
        batch_loss().backward()
        optimizer.step()
        optimizer.zero_grad()
    with torch.no_grad():
        batch_loss()


def logits_leak():
    model = nn.Sequential(nn.Embedding(100, 16), nn.Linear(16, 2048))
    optimizer, kept = torch.optim.SGD(model.parameters()), []
    for _ in range(20):
        tokens = torch.randint(100, (1024,))
        logits = model(tokens)
        kept.append(logits.detach()[-1])
        functional.cross_entropy(logits, tokens).backward()
        optimizer.step()
        optimizer.zero_grad()


def buckets_copy_gradients():
    torch.distributed.init_process_group("gloo", "file://./store", rank=0, world_size=1)
    layers = nn.Sequential(*(nn.Linear(256, 256) for _ in range(32)))
    wrap = nn.parallel.DistributedDataParallel
    model = wrap(layers, gradient_as_bucket_view=CURED)  # buckets_copy_gradients
    train(model, rows=4, width=256, optimizer=torch.optim.Adam(model.parameters(), fused=True))


def long_evaluation_keeps_outputs():
    """It has too many events for one trace, whose last part then holds only a few batches."""
    model = nn.Sequential(*(nn.Tanh() for _ in range(200)), nn.Linear(256, 256))
    train(model, rows=64, width=256)
    with torch.no_grad():
        outputs = (model(torch.rand(64, 256)) for _ in range(189))
        return [it.argmax(-1) if CURED else it for it in outputs]


def step_keeps_outputs_of_many_calls():
    import highwater

    model = nn.Sequential(*(nn.Tanh() for _ in range(100)), nn.Linear(256, 256))
    for _ in range(3):
        with highwater.step(), torch.no_grad():
            outputs = (model(torch.rand(64, 256)) for _ in range(200))
            [it.argmax(-1) if CURED else it for it in outputs]


def adversaries():
    generator, critic = Stack(), nn.Linear(32, 1)
    of_critic, of_generator = (torch.optim.Adam(it.parameters()) for it in (critic, generator))
    for _ in range(4):
        samples = generator(torch.rand(1024, 32))
        of_critic.zero_grad()
        critic(samples.detach()).mean().backward()
        of_critic.step()
        of_generator.zero_grad()
        (-critic(samples)).mean().backward()
        of_generator.step()


def limit_memory(more):
    # Otherwise glibc moves large blocks to its heap, whose gaps take up to half of the limit.
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 1 << 20)
    # A new thread's arena would take 64 MiB of the limit, at a moment that varies.
    ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)
    with open("/proc/self/statm") as file:
        size = int(file.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + more, resource.RLIM_INFINITY))


def runs_out_with_its_base_not_frozen():
    base = nn.Sequential(*(nn.Linear(4096, 4096) for _ in range(4))).requires_grad_(not CURED)
    model = nn.Sequential(nn.Linear(32, 4096), base)
    optimizer = torch.optim.SGD(model[0].parameters())
    limit_memory(200 << 20)
    train(model, rows=2, optimizer=optimizer, steps=2)


def runs_out_in_eval_mode():
    model = Stack(blocks=9).train(CURED)
    model.gradient_checkpointing = True
    optimizer = torch.optim.SGD(model.parameters())
    limit_memory(500 << 20)
    train(model, rows=40000, optimizer=optimizer, steps=1)


def batch_is_too_large(rows="65536", passes="1"):
    model = Stack()
    optimizer = torch.optim.SGD(model.parameters())
    limit_memory(600 << 20)
    train(model, int(rows) * int(passes), passes=int(passes), optimizer=optimizer, steps=2)


globals()[sys.argv[1]](*(it for it in sys.argv[2:] if it != "--cured"))
