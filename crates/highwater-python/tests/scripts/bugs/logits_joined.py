"""An evaluation joins the logits of all its batches, although it needs only their best classes.

https://github.com/huggingface/transformers/issues/12878
"""

from parts import *

model, optimizer = trainable(network(outputs=256))


@torch.no_grad()
def evaluate():
    gathered = None
    for _ in range(16):
        logits = model(batch(512))
        kept = logits.argmax(-1) if CURED else logits
        gathered = kept if gathered is None else torch.cat([gathered, kept])  # culprit
    return len(gathered)


for step in range(STEPS):
    update(optimizer, model(batch(512)).mean())
    if step % 20 == 19:
        evaluate()
