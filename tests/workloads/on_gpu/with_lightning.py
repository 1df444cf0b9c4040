"""A ResNet-50 under Lightning's defaults: with_lightning.py WORKERS [cured]."""

import sys

import lightning
import torch
import torchvision
from gpu_clock import Clock
from photos import photos


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torchvision.models.resnet50()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1e-4)

    def training_step(self, batch, _):
        loss = torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])
        self.log("loss", loss, prog_bar="cured" not in sys.argv)
        return loss

    def on_train_start(self):
        self.clock = Clock()

    def on_before_batch_transfer(self, batch, _):
        self.clock.arrived()
        return batch

    def on_train_batch_end(self, *_):
        self.trainer.should_stop = self.clock.done
        self.clock.asked()


model = Classifier()
lightning.Trainer(max_epochs=1, logger=False, enable_checkpointing=False).fit(model, photos(int(sys.argv[1])))
print()
model.clock.tell()
