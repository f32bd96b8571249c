"""A replay buffer is one tensor, and assigning an action to it links in the action's graph.

https://github.com/oxwhirl/pymarl/pull/73
"""

from parts import *


class Memory:
    def __init__(self):
        self.actions = torch.zeros(8, 256, 1)

    def store(self, step, action):
        self.actions[step % 8] = action  # culprit


policy, optimizer = trainable(network())
memory = Memory()
for step in range(STEPS):
    with torch.set_grad_enabled(not CURED):
        action = policy(batch(256))
    memory.store(step, action)  # culprit
    update(optimizer, policy(batch(256)).mean())
