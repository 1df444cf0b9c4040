"""MMEngine's Runner. Usage: with_mmengine.py starved|fed"""

from clocks import WaitClock
from kit import HOME
from pictures import STARVED, Photos
from torch_models import convolutions

# isort: split
import torch
from mmengine.hooks import Hook
from mmengine.model import BaseModel
from mmengine.runner import Runner

clock = WaitClock()


class Classifier(BaseModel):
    def __init__(self):
        super().__init__()
        self.layers = convolutions(16 if STARVED else 64)

    def forward(self, images, labels, mode):
        return {"loss": torch.nn.functional.cross_entropy(self.layers(images), labels)}


class Timer(Hook):
    def before_train_epoch(self, runner):
        clock.begin_epoch()

    def before_train_iter(self, runner, **_):
        clock.arrived()

    def after_train_iter(self, runner, **_):
        clock.asked()


Runner(
    Classifier(),
    str(HOME / "work"),
    train_dataloader=torch.utils.data.DataLoader(Photos(), 8, num_workers=1, persistent_workers=True),
    train_cfg={"by_epoch": True, "max_epochs": 2},
    optim_wrapper={"optimizer": {"type": "SGD", "lr": 1e-3}},
    default_hooks={"checkpoint": None},
    custom_hooks=[Timer()],
    log_level="ERROR",
).train()
clock.tell(workers=1, costly="heavy_blur" if STARVED else None)
