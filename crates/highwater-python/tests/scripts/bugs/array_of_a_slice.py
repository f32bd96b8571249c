"""An extractor keeps each first token as an array, which is a view of all the tokens.

https://github.com/ViCCo-Group/thingsvision/pull/150
"""

from parts import *


class Extractor:
    def __init__(self, model):
        self.model, self.features = model, []

    @torch.no_grad()
    def extract(self, x):
        token = self.model(x)[:, 0]
        self.features.append((token.clone() if CURED else token).numpy())  # culprit


extractor = Extractor(network(outputs=64))
for _ in range(STEPS):
    extractor.extract(batch().view(4, 256, 16))
