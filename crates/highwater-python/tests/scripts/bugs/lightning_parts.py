"""What the programs that use Lightning share."""

import lightning
from parts import batch, network, trainable
from torch.utils.data import DataLoader


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = network(outputs=16)

    def training_step(self, x):
        return self.network(x).square().mean()

    def configure_optimizers(self):
        return trainable(self)[1]


def fit(module):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=8, **quiet)
    trainer.fit(module, *(DataLoader([batch()] * count, batch_size=None) for count in (5, 2)))
