"""Loops that feed JAX. Usage: shapes_jax.py FUNCTION [hidden|exposed]"""

import itertools
import queue
import threading

from clocks import StepClock, WaitClock, train_beside_workers
from kit import crunch, dispatch, leave

# isort: split
import jax
import jax.numpy as jnp
import numpy as np
from jax_models import WIDTH, Model
from torch.utils.data import DataLoader


class Fields:
    def __init__(self, length, cost):
        self.length, self.cost = length, cost

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return solve(self.cost)


def solve(cost):
    crunch(cost)
    return np.ones((64, WIDTH), np.float32)


def look_first():
    """One batch is taken to compile the model, from workers that then end. Training follows, and starves."""
    loader = DataLoader(Fields(320, 10), 8, num_workers=2, collate_fn=np.stack)
    model = Model(4)
    first = next(iter(loader))
    train_beside_workers(loader, lambda batch: float(model.step(batch)), first, workers=2, costly="solve")


def overlap(how):
    """The loop makes each batch itself while the last step still runs, which may hide all of that time."""
    model, blank = Model(24), np.ones((8, 64, WIDTH), np.float32)
    clock = StepClock(lambda: float(model.step(blank)), WaitClock())
    # A batch takes about half as long as a step, or over twice as long.
    cost = clock.step_seconds * 1000 / 8 * (0.5 if how == "hidden" else 2.5)
    running = None
    for number, batch in enumerate(DataLoader(Fields(1_000_000, cost), 8, collate_fn=np.stack)):
        # While the last step still runs, loading has held up nothing.
        if running is not None and running.is_ready():
            clock.loading.arrived()
        earlier, running = running, model.step(batch)
        if earlier is not None:
            earlier.block_until_ready()
            clock.finished(number)
        clock.loading.asked()
        if clock.done:
            break
    running.block_until_ready()
    clock.tell(batches=number + 1, workers=0, costly="solve")


def wide_step():
    """The step could use every core, but the loop takes one to make its batches."""

    @jax.jit
    def update(weights, batch):
        return weights - 1e-3 * jax.grad(lambda weights: jnp.tanh(batch @ weights).sum())(weights)

    weights, blank = jnp.ones((1024, 1024)), np.ones((512, 1024), np.float32)
    clock = StepClock(lambda: update(weights, blank).block_until_ready())
    fields = Fields(1_000_000, clock.step_seconds * 1000 * 2)
    for number, _ in enumerate(DataLoader(fields, 1, collate_fn=np.stack)):
        weights.block_until_ready()
        clock.finished(number)
        weights = update(weights, blank)
        if clock.done:
            break
    clock.tell(batches=number + 1, workers=0, costly="solve")


def short_steps():
    """No loader object. The loop waits for each step, which is over long before a sample is due."""

    @jax.jit
    def update(weights, batch):
        return weights - 1e-3 * jax.grad(lambda weights: jnp.tanh(batch @ weights).sum())(weights)

    def batches():
        while True:
            crunch(12)
            yield np.ones((256, 512), np.float32)

    weights, clock = update(jnp.ones((512, 512)), next(batches())), WaitClock()
    for batch in batches():
        with clock:
            weights = update(weights, batch).block_until_ready()
        if clock.done:
            break
    clock.tell(workers=0)


def jitted_augmentation():
    """The loader keeps up, but most of the device's time goes on a program that runs before the step."""
    model, blank = Model(2), np.ones((8, 64, WIDTH), np.float32)
    shuffle_rows = jax.jit(lambda key, batch: jax.random.permutation(key, batch, 2, independent=True))
    clock, key = StepClock(lambda: float(model.step(blank))), jax.random.key(0)
    for number, batch in enumerate(DataLoader([blank[0]] * 1_000_000, 8, collate_fn=np.stack)):
        key, drawn = jax.random.split(key)
        batch = shuffle_rows(drawn, batch)
        float(model.step(batch))
        clock.finished(number + 1)
        if clock.done:
            break
    # No sample tells that program from the step, so the time lost is not judged.
    clock.tell(lost=None, workers=0)


def augmenting_thread():
    """The queue is never empty, since its thread only hands the costly work to the step's device."""
    model, blank, ready = Model(2), np.ones((8, 64, WIDTH), np.float32), queue.Queue(2)

    def fill():
        for seed in itertools.count():
            ready.put(jax.random.gumbel(jax.random.key(seed), (8, *blank.shape)).max(0))

    threading.Thread(target=fill, daemon=True).start()
    clock = StepClock(lambda: float(model.step(blank)))
    while not clock.done:
        batch = ready.get()
        float(model.step(batch))
        clock.finished(clock.batches + 1)
    clock.tell(lost=None)
    leave()


def indexing():
    """No loader object. The loop cuts each batch out of an array on the device, for a very small model."""
    rows, model, clock = jnp.ones((4096, 16, WIDTH)), Model(1), WaitClock()
    float(model.step(rows[:8]))
    while not clock.done:
        for chosen in np.random.permutation(len(rows)).reshape(-1, 8):
            batch = rows[chosen]
            with clock:
                model.step(batch).block_until_ready()
    clock.tell(workers=0)


def converting():
    """No loader object. A generator hands out JAX's arrays, which it makes with a call like the model's."""
    model, clock = Model(4), WaitClock()

    def batches():
        while True:
            yield jnp.asarray(np.stack([solve(2) for _ in range(8)]), jnp.float16).astype(jnp.float32)

    float(model.step(next(batches())))
    for batch in batches():
        with clock:
            model.step(batch).block_until_ready()
        if clock.done:
            break
    clock.tell(workers=0)


def items_on_the_device():
    """The dataset computes with JAX, so the threads that run the step are busy throughout."""
    model, clock = Model(1), WaitClock()

    class Ranked(Fields):
        def __getitem__(self, index):
            ranked = jnp.sort(jnp.full((1024, WIDTH), float(index % 2)), axis=0)
            return np.asarray(ranked)[:64]

    float(model.step(np.ones((16, 64, WIDTH), np.float32)))
    for batch in DataLoader(Ranked(1_000_000, 0), 16, collate_fn=np.stack):
        with clock:
            model.step(batch).block_until_ready()
        if clock.done:
            break
    clock.tell(workers=0, costly="Ranked")


def simulator():
    """PyTorch trains on what a thread simulates with JAX, whose own threads then run no model."""
    import torch
    from torch_models import learner, perceptron

    simulate = jax.jit(lambda key: jnp.sort(jax.random.normal(key, (4096, 64)), axis=0))
    ready = queue.Queue(2)

    def fill():
        for seed in itertools.count():
            ready.put(torch.tensor(np.asarray(simulate(jax.random.key(seed)))[:256]))

    threading.Thread(target=fill, daemon=True).start()
    step, clock = learner(perceptron(64, 512)), WaitClock()
    while not clock.done:
        batch = ready.get()
        with clock:
            step(batch)
    clock.tell(workers=1)
    leave()


dispatch(globals())
