"""A perceptual loss goes through a second network, whose weights get gradients that nothing uses.

https://github.com/KupynOrest/DeblurGAN/issues/77
"""

from parts import *

generator, optimizer = trainable(network(outputs=16))
features = large_model().eval()  # culprit
if CURED:
    features.requires_grad_(False)
for _ in range(STEPS):
    sharp = batch(8)
    loss = (features(generator(sharp)) - features(sharp).detach()).square().mean()  # culprit
    update(optimizer, loss)
