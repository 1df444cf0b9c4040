"""A JAX model on batches from a DataLoader: with_jax.py WORKERS. As usual there, nothing waits for a step."""

import sys

import jax
import jax.numpy as jnp
from gpu_clock import Clock
from photos import photos

WIDTH, DEPTH = 2048, 24


@jax.jit
def update(weights, images):
    def loss_of(weights):
        patches = images.reshape(-1, 768) / 255
        layer = lambda hidden, weight: (jnp.tanh(hidden @ weight), None)  # noqa: E731
        return jnp.square(jax.lax.scan(layer, patches @ weights[0, :768], weights)[0]).mean()

    return weights - 1e-3 * jax.grad(loss_of)(weights)


weights = jax.random.normal(jax.random.key(0), (DEPTH, WIDTH, WIDTH)) / WIDTH**0.5
clock = Clock()
for images, _ in photos(int(sys.argv[1]), as_bytes=True, pin_memory=False):
    clock.arrived()
    weights = update(weights, images.numpy())
    if clock.done:
        break
    clock.asked()
weights.block_until_ready()
clock.tell()
