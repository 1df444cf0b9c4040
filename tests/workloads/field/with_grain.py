"""Grain feeds a JAX step, and the loop reads the loss only now and then. Usage: with_grain.py starved|fed"""

import sys

from clocks import StepClock, WaitClock
from kit import decode, heavy_blur, jpegs, to_array

# isort: split
from jax_models import Model

# isort: split
import grain
import numpy as np

STARVED = sys.argv[1] == "starved"

photos = grain.MapDataset.source(jpegs(16, (500, 375) if STARVED else (32, 32))).shuffle(0).repeat()
photos = photos.map(decode).map(heavy_blur).map(to_array)
loader = photos.to_iter_dataset(grain.ReadOptions(num_threads=1, prefetch_buffer_size=32)).batch(8)

model, blank = Model(8 if STARVED else 32), np.ones((8, 64, 64, 3), np.float32)
clock = StepClock(lambda: float(model.step(blank)), WaitClock())
for number, batch in enumerate(loader):
    with clock.loading:
        loss = model.step(batch)
        if number % 10 == 0:
            float(loss)
            clock.finished(number + 1)
    if clock.done:
        break
clock.tell(workers=1, costly="heavy_blur" if STARVED else None)
