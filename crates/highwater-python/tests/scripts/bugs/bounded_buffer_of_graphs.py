"""A bounded buffer of experience holds each state together with the graph that made it.

https://github.com/Metta-AI/metta/pull/1139
"""

import collections

from parts import *

Transition = collections.namedtuple("Transition", "state reward")
policy, optimizer = trainable(network())
experience = collections.deque(maxlen=12)
for _ in range(STEPS):
    with torch.set_grad_enabled(not CURED):
        state = policy(batch(256))
    experience.append(Transition(state, 1.0))  # culprit
    update(optimizer, policy(batch(256)).mean())
