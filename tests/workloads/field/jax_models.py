"""A small JAX model, whose steps run on one thread beside the loop, as they would on a GPU."""

import os

os.environ.update(
    JAX_PLATFORMS="cpu", NPROC="1", PJRT_NPROC="1", XLA_FLAGS="--xla_cpu_multi_thread_eigen=false"
)

import jax
import jax.numpy as jnp
import optax

WIDTH = 192
OPTIMIZER = optax.sgd(1e-3, momentum=0.9)


@jax.jit
def update(state, batch):
    def loss_of(weights):
        layer = lambda hidden, weight: (jnp.tanh(hidden @ weight), None)  # noqa: E731
        return jnp.square(jax.lax.scan(layer, batch.reshape(-1, WIDTH), weights)[0]).mean()

    weights, moments = state
    loss, gradient = jax.value_and_grad(loss_of)(weights)
    change, moments = OPTIMIZER.update(gradient, moments)
    return (optax.apply_updates(weights, change), moments), loss


class Model:
    """It takes any batch whose size is a multiple of WIDTH."""

    def __init__(self, depth):
        weights = jnp.tile(jnp.eye(WIDTH), (depth, 1, 1))
        self.state = weights, OPTIMIZER.init(weights)

    def step(self, batch):
        """Returns before the step has run. Reading the loss waits for it."""
        self.state, loss = update(self.state, batch)
        return loss
