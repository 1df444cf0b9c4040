"""A loop with no loader object, which cuts its batches from an array. Usage: no_loader.py starved|fed"""

import sys

from clocks import WaitClock

# isort: split
import numpy as np
import torch
from torch_models import learner, perceptron

STARVED = sys.argv[1] == "starved"
rng = np.random.default_rng(0)
signal = rng.random(1_000_000, np.float32)


def spectra(starts):
    return np.stack([np.abs(np.fft.rfft(signal[start : start + 8192]))[:256] / 4096 for start in starts])


def windows(starts):
    return signal[starts[:, None] + np.arange(256)]


cut, step = spectra if STARVED else windows, learner(perceptron(256, 512 if STARVED else 1024))
clock = WaitClock()
while not clock.done:
    batch = torch.from_numpy(cut(rng.integers(len(signal) - 8192, size=256)))
    with clock:
        step(batch)
clock.tell(workers=0, costly="spectra" if STARVED else None)
