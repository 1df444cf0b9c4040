"""Lightning, with a training and a validation loader. Usage: with_lightning.py FUNCTION [train|val]"""

import time

from kit import Clock, dispatch

# isort: split
import lightning
import torch
from parts import Net, Photos, Scans
from torch.utils.data import DataLoader


class Timer(lightning.Callback):
    """The time between two steps belongs to the loader of the second."""

    def __init__(self):
        self.clock = Clock()

    def on_train_batch_start(self, *_):
        self.clock.loader = "train"
        self.clock.start_step()

    def on_validation_batch_start(self, *_):
        self.clock.loader = "val"
        self.clock.start_step()

    def on_train_batch_end(self, *_):
        self.clock.end_step()

    on_validation_batch_end = on_train_batch_end

    def on_train_epoch_end(self, trainer, _module):
        self.clock.passes += 1
        trainer.should_stop = self.clock.done


def fit(module, workers, costly, **data):
    timer = Timer()
    lightning.Trainer(
        max_epochs=1000,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        callbacks=[timer],
    ).fit(module, **data)
    each = [{**timer.clock.figures(name, 8), "workers": count} for name, count in workers.items()]
    timer.clock.tell(8, costly=costly, loaders=each)


class Sleeper(lightning.LightningModule):
    def __init__(self, seconds):
        super().__init__()
        self.head, self.seconds = torch.nn.Linear(3, 1), seconds

    def training_step(self, images, _number):
        time.sleep(self.seconds["train"])
        return self.head(images[:, 0, 0]).mean()

    def validation_step(self, _images, _number):
        time.sleep(self.seconds["val"])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def loaders(starved):
    train, val = (DataLoader(Photos(240, name == starved), 8, num_workers=2) for name in ["train", "val"])
    module = Sleeper({"train": 0.04, "val": 0.04, starved: 0.01})
    fit(module, {"train": 2, "val": 2}, "heavy_blur", train_dataloaders=train, val_dataloaders=val)


class Learner(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = Net(8)

    def training_step(self, images, _number):
        return self.net(images)

    def validation_step(self, batch, _number):
        self.net(batch[0])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1e-4)


class Data(lightning.LightningDataModule):
    def train_dataloader(self):
        return DataLoader(Photos(96, blur=False), 8, shuffle=True, num_workers=1, persistent_workers=True)

    def val_dataloader(self):
        return DataLoader(Scans(128), 8)


def data_module():
    fit(Learner(), {"train": 1, "val": 0}, "Tilt", datamodule=Data())


if __name__ == "__main__":
    dispatch(globals())
