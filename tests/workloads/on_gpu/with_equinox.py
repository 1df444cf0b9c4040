"""An Equinox model on a generator's batches: with_equinox.py SECONDS_FOR_A_BATCH. Each step is waited for."""

import sys
import time

import equinox
import jax
import numpy as np
from gpu_clock import Clock


def batches():
    batch = np.random.rand(16384, 256).astype("float32")
    while True:
        end = time.thread_time() + float(sys.argv[1])
        while time.thread_time() < end:
            np.sort(batch[:256].ravel())
        yield batch


@equinox.filter_jit
def update(model, batch):
    gradient = equinox.filter_grad(lambda model: (jax.vmap(model)(batch) ** 2).mean())(model)
    return equinox.apply_updates(model, jax.tree.map(lambda part: -1e-5 * part, gradient))


model, clock = equinox.nn.MLP(256, 1, 4096, 8, key=jax.random.key(0)), Clock()
for batch in batches():
    clock.arrived()
    model = update(model, batch)
    if clock.done:
        break
    clock.asked()
clock.tell()
