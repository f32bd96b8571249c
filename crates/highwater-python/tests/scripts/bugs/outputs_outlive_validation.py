"""A loop drops its validation's outputs only when the next validation starts.

https://github.com/Lightning-AI/pytorch-lightning/issues/5735
"""

from parts import *


class Validation:
    @torch.no_grad()
    def run(self, model):
        self.outputs = []
        for _ in range(12):
            self.outputs.append(model(batch()))  # culprit
        score = sum(output.mean().item() for output in self.outputs)
        if CURED:
            self.outputs.clear()
        return score


model, optimizer = trainable(network(blocks=6, outputs=64))
validation = Validation()
for step in range(STEPS):
    update(optimizer, model(batch()).mean())
    if step % 10 == 4:
        validation.run(model)
