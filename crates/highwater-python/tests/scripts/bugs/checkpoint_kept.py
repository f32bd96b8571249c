"""The script resumes from a checkpoint, which then stays in a global variable.

https://github.com/karpathy/nanoGPT/pull/236
"""

from parts import *

model, optimizer = trainable(large_model())
torch.save({"model": model.state_dict(), "step": 7}, "saved.pt")

checkpoint = torch.load("saved.pt")  # culprit
model.load_state_dict(checkpoint["model"])
first = checkpoint["step"]
if CURED:
    del checkpoint
for _ in range(first, STEPS):
    update(optimizer, model(batch(8)).mean())
