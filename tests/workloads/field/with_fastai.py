"""fastai's Learner, with its own loader and optimizer. Usage: with_fastai.py starved|fed"""

from clocks import WaitClock
from pictures import STARVED, Photos
from torch_models import convolutions

# isort: split
import torch

# This fastai needs a decorator that this PyTorch has dropped.
torch.jit.script = lambda function: function

from fastai.callback.core import Callback, CancelValidException  # noqa: E402
from fastai.data.core import DataLoaders  # noqa: E402
from fastai.data.load import DataLoader  # noqa: E402
from fastai.learner import Learner  # noqa: E402

clock = WaitClock()


class Timer(Callback):
    def before_train(self):
        clock.begin_epoch()

    def before_batch(self):
        clock.arrived()

    def after_batch(self):
        clock.asked()

    def before_validate(self):
        raise CancelValidException


loaders = DataLoaders(*(DataLoader(Photos(), bs=8, num_workers=1) for _ in range(2)), device="cpu")
learner = Learner(loaders, convolutions(16 if STARVED else 64), torch.nn.CrossEntropyLoss(), cbs=Timer())
with learner.no_logging():
    learner.fit(2)
clock.tell(workers=1, costly="heavy_blur" if STARVED else None)
