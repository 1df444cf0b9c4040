"""skorch's fit, on a dataset of pictures. Usage: with_skorch.py starved|fed"""

import sys

from clocks import WaitClock
from pictures import STARVED, Photos
from torch_models import convolutions

# isort: split
import torch

# skorch would import PyG, which needs a function that this PyTorch has dropped.
sys.modules["torch_geometric"] = None

import skorch  # noqa: E402

clock = WaitClock()


class Timer(skorch.callbacks.Callback):
    def on_epoch_begin(self, net, **_):
        clock.begin_epoch()

    def on_batch_begin(self, net, **_):
        clock.arrived()

    def on_batch_end(self, net, **_):
        clock.asked()


net = skorch.NeuralNet(
    convolutions(16 if STARVED else 64),
    torch.nn.CrossEntropyLoss,
    batch_size=8,
    max_epochs=1,
    train_split=None,
    iterator_train__num_workers=1,
    callbacks=[Timer()],
    verbose=0,
)
while not clock.done:
    net.partial_fit(Photos())
clock.tell(workers=1, costly="heavy_blur" if STARVED else None)
