"""`from_pretrained` returns a model in eval mode, where its checkpointing does nothing.

https://github.com/victorchall/EveryDream2trainer/pull/246
"""

from parts import *
from transformers import GPT2Config, GPT2Model

sizes = {"n_embd": 16, "n_layer": 6, "n_head": 1, "vocab_size": 64, "n_positions": 32}
no_dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
GPT2Model(GPT2Config(**sizes, **no_dropout, use_cache=False)).save_pretrained("saved")

model, optimizer = trainable(GPT2Model.from_pretrained("saved"))  # culprit
model.gradient_checkpointing_enable()  # culprit
if CURED:
    model.train()
for _ in range(8):
    update(optimizer, model(torch.randint(64, (16, 32))).last_hidden_state.mean())  # culprit
