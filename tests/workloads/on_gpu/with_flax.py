"""A Flax model that a thread feeds through a queue: with_flax.py SECONDS_FOR_A_BATCH."""

import queue
import sys
import threading
import time

import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from gpu_clock import Clock


def produce():
    batch = np.random.rand(8192, 256).astype("float32")
    while True:
        end = time.thread_time() + float(sys.argv[1])
        while time.thread_time() < end:
            np.sort(batch[:256].ravel())
        batches.put(batch)


@nnx.jit
def update(model, optimizer, batch):
    loss, gradient = nnx.value_and_grad(lambda model: jnp.square(model(batch)).mean())(model)
    optimizer.update(model, gradient)
    return loss


batches, keys = queue.Queue(4), nnx.Rngs(0)
threading.Thread(target=produce, daemon=True).start()
wide = [layer for _ in range(16) for layer in (nnx.Linear(4096, 4096, rngs=keys), nnx.gelu)]
model = nnx.Sequential(nnx.Linear(256, 4096, rngs=keys), *wide)
optimizer = nnx.Optimizer(model, optax.adam(1e-5), wrt=nnx.Param)
clock = Clock()
while not clock.done:
    clock.asked()
    batch = batches.get()
    clock.arrived()
    loss = update(model, optimizer, batch)
loss.block_until_ready()
clock.tell()
