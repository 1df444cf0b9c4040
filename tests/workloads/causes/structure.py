"""Causes in how the loader is set up and driven. See scenario.py."""

import ctypes
import itertools
import multiprocessing
import os
import queue
import random
import subprocess
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from kit import Clock, crunch
from scenario import SECONDS, Items, main
from torch.utils import data
from torch.utils.data import DataLoader


def fit(loader, step, whole_epochs=False, batches_per_epoch=None, batch_size=None):
    clock = Clock(SECONDS)
    for _ in clock.epochs(least=2 if whole_epochs else 1):
        for _batch in itertools.islice(loader, batches_per_epoch):  # where: loop
            with clock:
                time.sleep(step)
            if clock.done and not whole_epochs:
                break
    clock.tell(batch_size)


def napping(seconds):
    def download(index):
        time.sleep(seconds)
        return index

    return download


def no_workers(variant):
    """Near: both cores are busy already."""
    workers, units = {"slow": (0, 4), "near": (2, 12), "fixed": (2, 4)}[variant]
    fit(DataLoader(Items(int, units), 8, num_workers=workers), 0.025)


def too_few_workers(variant):
    workers, units = {"slow": (1, 5), "near": (3, 15), "fixed": (2, 5)}[variant]
    fit(DataLoader(Items(int, units), 8, num_workers=workers), 0.01)


def no_workers_in_short_epochs(variant):
    """Starting workers for each epoch might cost what they gain. Near: both cores are busy already."""
    workers, units = {"slow": (0, 4), "near": (2, 12), "fixed": (2, 4)}[variant]
    loader = DataLoader(Items(int, units, 64), 4, num_workers=workers, persistent_workers=workers > 0)
    fit(loader, 0.008, whole_epochs=True)


def inner_workers(variant):
    """The dataset takes from a loader that it opened as it was made, as TorchIO's Queue does."""
    workers, units = {"slow": (1, 20), "near": (3, 60), "fixed": (2, 20)}[variant]
    volumes = iter(DataLoader(Items(int, units), None, num_workers=workers))
    fit(DataLoader(Items(lambda _: next(volumes)), 2), 0.01)


def inner_pool(variant):
    """The dataset takes from a pool, which is no loader of any library's."""
    workers, units = {"slow": (1, 20), "near": (3, 60), "fixed": (2, 20)}[variant]
    with multiprocessing.Pool(workers) as pool:
        volumes = pool.imap(crunch, [units] * 5000)
        fit(DataLoader(Items(lambda _: next(volumes) or 0), 2), 0.01)


def workers_behind_tf_data(variant):
    """tf.data only reads a generator around a DataLoader, and has no map that could be given more calls."""
    import tensorflow as tf

    workers, units = {"slow": (1, 5), "near": (3, 15), "fixed": (2, 5)}[variant]
    batches = iter(DataLoader(Items(int, units), 8, num_workers=workers))
    fit(tf.data.Dataset.from_generator(lambda: (batch.numpy() for batch in batches), tf.int64), 0.01)


def one_trial(variant):
    """Its backward pass shows that it trains, and does not work for the process that awaits it."""
    torch.ones(1, requires_grad=True).backward()
    no_workers(variant)


def daemonic_trainer(variant):
    """One trial of a sweep. Workers would fail to start in the pool's process."""
    fork = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(1, fork) if variant != "slow" else fork.Pool(1) as pool:
        list(pool.map(one_trial, [variant]))


def programs_without_workers(variant):
    """Each program is over in a sampling period or two, and all its time is CPU time."""
    workers, size = {"slow": (0, 200), "near": (3, 600), "fixed": (2, 200)}[variant]
    Path("noise").write_bytes(random.randbytes(1000 * size))
    fit(DataLoader(Items(lambda _: os.system("gzip < noise > /dev/null")), 4, num_workers=workers), 0.005)


def programs_under_signal(variant):
    """That source misses much of a short program. The wait for it is CPU time all the same."""
    workers, size = {"slow": (0, 100), "near": (3, 400), "fixed": (2, 100)}[variant]
    Path("noise").write_bytes(random.randbytes(1000 * size))
    items = Items(lambda _: len(subprocess.check_output(["gzip", "-c", "noise"])))
    fit(DataLoader(items, 8, num_workers=workers), 0.005)


def piped_programs(variant):
    """Each item is read piece by piece from a program, which is forked with the trainer's frames."""
    workers, size = {"slow": (0, 1000), "near": (3, 3000), "fixed": (2, 1000)}[variant]
    Path("noise").write_bytes(random.randbytes(1000 * size))

    def read(_index):
        options = {"stdout": subprocess.PIPE, "preexec_fn": lambda: crunch(1)}
        with subprocess.Popen(["gzip", "-c", "noise"], **options) as program:
            return sum(map(len, iter(lambda: program.stdout.read(200_000), b"")))

    fit(DataLoader(Items(read), 1, num_workers=workers), 0.005)


def threads_for_each_item(variant):
    """The threads are over within a sampling period."""
    workers, units = {"slow": (0, 6), "near": (3, 18), "fixed": (2, 6)}[variant]

    def read(index):
        thread = threading.Thread(target=crunch, args=[units])
        thread.start()
        thread.join()
        return index

    fit(DataLoader(Items(read), 8, num_workers=workers), 0.005)


def worker_restarts(variant):
    """Near: one long epoch, whose workers start once."""
    length, units = (1_000_000, 10) if variant == "near" else (48, 1)
    options = {"worker_init_fn": lambda _: crunch(150), "persistent_workers": variant == "fixed"}
    loader = DataLoader(Items(int, units, length), 4, num_workers=1, **options)
    fit(loader, 0.015, whole_epochs=variant != "near")


def epoch_hook(variant):
    """Keras restarts its workers too, but the time goes on the dataset's own hook. Near: on downloads."""
    os.environ["KERAS_BACKEND"] = "torch"
    import keras

    class Pairs(keras.utils.PyDataset):
        def __len__(self):
            return 10

        def __getitem__(self, _index):
            time.sleep(0.1 if variant == "near" else 0.01)
            return np.ones((8, 4), np.float32), np.ones(8, np.float32)

        def on_epoch_end(self):
            for _ in range({"slow": 8, "near": 0, "fixed": 4}[variant]):
                sum(number * number for number in range(800_000))  # where: epoch-hook

    clock = Clock(SECONDS)

    def end_step(*_, logs):
        clock.end_step()
        model.stop_training = clock.done

    timer = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda *_, logs: clock.start_step(), on_train_batch_end=end_step
    )
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(Pairs(workers=2), epochs=1000, verbose=0, callbacks=[timer])
    clock.tell()


def short_epochs(variant):
    """Four workers keep up, but their first batches come together and late. Near: two do not keep up."""
    items = Items(napping(0.02), length=64 if variant != "near" else 10_000)
    sampler = data.RandomSampler(items, num_samples=len(items) * (1000 if variant == "fixed" else 1))
    loader = DataLoader(
        items, 8, sampler=sampler, num_workers=2 if variant == "near" else 4, persistent_workers=True
    )
    fit(loader, 0.045, whole_epochs=variant == "slow")


def new_iterator(variant):
    """Near: a new one only when the last has run out."""
    loader = DataLoader(Items(int, 10 if variant == "near" else 2, 160), 4, shuffle=True, num_workers=1)
    batches, clock = iter(()), Clock(SECONDS)
    while not clock.done:
        if variant == "slow" or next(batches, None) is None:
            batches = iter(loader)  # where: new-iterator
            next(batches)  # where: new-iterator
        with clock:
            time.sleep(0.02)
    clock.tell()


class Shards(data.IterableDataset):
    def __init__(self, count):
        self.count = count

    def __iter__(self):
        me = data.get_worker_info()
        for _shard in range(me.id, self.count, me.num_workers):
            yield from map(napping(0.01), range(100_000))


def too_few_shards(variant):
    """Near: as few shards, and no more workers than that."""
    shards, workers = {"slow": (2, 4), "near": (2, 2), "fixed": (4, 4)}[variant]
    fit(DataLoader(Shards(shards), 8, num_workers=workers), 0.01)


class HardExamples(data.Sampler):
    def __init__(self, sort_once):
        self.losses, self.sort_once = np.random.rand(1_000_000), sort_once

    def __iter__(self):
        order = None
        while True:
            if order is None or not self.sort_once:
                order = self.losses.argsort()  # where: slow-sampler
            yield [int(order[-random.randint(1, 1000)]) for _ in range(8)]


def slow_sampler(variant):
    items = Items(int, 6 if variant == "near" else 0.5)
    fit(DataLoader(items, batch_sampler=HardExamples(variant != "slow"), num_workers=1), 0.02)


class LazySampler(data.RandomSampler):
    def __iter__(self):
        rng = random.Random(torch.randint(2**62, (), generator=self.generator).item())
        count = len(self.data_source)
        for drawn in range(len(self)):
            at = drawn % count
            if at == 0:
                moved = {}
            pick = rng.randrange(at, count)
            yield moved.get(pick, pick)
            moved[pick] = moved.pop(at, at)


def huge_sampler(variant):
    items = Items(int, 3, 10_000) if variant == "near" else Items(int, 0, 6_000_000)
    sampler = (LazySampler if variant == "fixed" else data.RandomSampler)(items)
    fit(DataLoader(items, 8, sampler=sampler, num_workers=1), 0.01, True, 40)


class DistinctSampler(data.WeightedRandomSampler):
    def __iter__(self):
        drawn, weights = {}, self.weights
        while True:
            more = torch.multinomial(weights, 2 * len(self), True, generator=self.generator)
            drawn.update(dict.fromkeys(more.tolist()))
            if len(drawn) >= len(self):
                return iter(list(drawn)[: len(self)])
            weights = weights.index_fill(0, more, 0)


def weighted_sampler(variant):
    items = Items(int, 3, 10_000) if variant == "near" else Items(int, 0, 8_000_000)
    kind = DistinctSampler if variant == "fixed" else data.WeightedRandomSampler
    sampler = kind(torch.rand(len(items)), 8 * 30, replacement=False)
    fit(DataLoader(items, 8, sampler=sampler, num_workers=1, persistent_workers=True), 0.01, True)


def row_by_row(variant):
    """Near: the rows are in memory too, but each needs work of its own."""
    table = data.TensorDataset(torch.rand(60_000, 12), torch.rand(60_000, 4), torch.arange(60_000))
    rows, _ = data.random_split(table, [50_000, 10_000])
    if variant == "fixed":
        rows.__getitems__ = rows.__getitem__
        loader = DataLoader(rows, 2000, shuffle=True, collate_fn=data.default_convert)
    elif variant == "near":
        loader = DataLoader(Items(rows.__getitem__, 2, len(rows)), 16, shuffle=True)
    else:
        loader = DataLoader(rows, 2000, shuffle=True)
    fit(loader, 0.008)


def collated_lists(variant):
    """default_collate turns lists into a tensor for each position. Near: it stacks large tensors."""
    tokens = list(range(4096))
    item = {"slow": tokens, "near": torch.rand(500_000), "fixed": np.array(tokens)}[variant]
    loader = DataLoader([{"input_ids": item}] * 100_000, 16)
    fit((list(batch["input_ids"].unbind(1)) for batch in loader) if variant == "fixed" else loader, 0.008)


def batch_transfer(variant):
    """Near: one tiny tensor, at a rate at which passing it on is all the work."""
    if variant == "near":
        return fit(DataLoader(Items(lambda _: torch.zeros(1)), None, num_workers=1), 0)
    pieces = torch.zeros(40, 16)
    items = Items(lambda _: pieces.clone() if variant == "fixed" else [row.clone() for row in pieces], 10)
    fit(DataLoader(items, None, num_workers=1), 0.004)


def loader_overhead(variant):
    """Batches of one tiny tensor, which cost more to pass on than to make. Near: they are costly to make."""
    size = 2 if variant == "fixed" else 1
    items = Items(lambda _: torch.zeros(1), 10 if variant == "near" else 0)
    fit(DataLoader(items, size, num_workers=1), 0, batch_size=size)


def ordered_delivery(variant):
    """Near: items that are as slow on average, and even."""

    def download(index):
        time.sleep(0.034 if variant == "near" else 0.25 if index % 11 == 0 else 0.012)
        return index

    fit(DataLoader(Items(download), None, num_workers=3, in_order=variant != "fixed"), 0.002)


def short_queue(variant):
    """Near: the worker could not keep up with any queue."""
    items = Items(napping(0.1 if variant == "near" else 0.012))
    batches = iter(DataLoader(items, None, num_workers=1, prefetch_factor=12 if variant != "slow" else 2))
    weight, clock = torch.ones(1, requires_grad=True), Clock(SECONDS)
    weight.backward()
    while not clock.done:
        _batches = list(itertools.islice(batches, 12))  # where: short-queue
        with clock:
            time.sleep(0.2)
            (2 * weight).backward()
    clock.tell()


class Archives(data.IterableDataset):
    def __init__(self, opening, reading):
        self.opening, self.reading = opening, reading

    def __iter__(self):
        while True:
            time.sleep(self.opening)
            yield from map(napping(self.reading), range(20))


def joint_stalls(variant):
    """Both workers open their next shards at once. Near: their items are as slow on average, and even."""
    shards = Archives(0, 0.025) if variant == "near" else Archives(0.3, 0)
    fit(DataLoader(shards, None, num_workers=2, prefetch_factor=32 if variant == "fixed" else 2), 0.008)


class Shuffled(data.IterableDataset):
    def __init__(self, length, passes):
        self.length, self.passes = length, passes

    def __iter__(self):
        for _ in range(self.passes):
            buffer = []
            for item in map(napping(0.005), range(self.length)):
                buffer.append(item)
                if len(buffer) > 40:
                    yield buffer.pop(random.randrange(len(buffer)))
            yield from buffer


def shuffle_buffer(variant):
    """A worker that lives on refills its buffer in each epoch. Near: one long epoch, with a shorter step."""
    items = Shuffled(1_000_000 if variant == "near" else 50, 1000 if variant == "fixed" else 1)
    prefetch = 30 if variant == "fixed" else 2
    loader = DataLoader(items, None, num_workers=1, persistent_workers=True, prefetch_factor=prefetch)
    fit(loader, 0.002 if variant == "near" else 0.007, whole_epochs=variant == "slow")


def limited_cpus(variant):
    """Near: as narrow, but with one worker."""
    if variant != "fixed":
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    fit(DataLoader(Items(int, 5), 8, num_workers=1 if variant == "near" else 2), 0.005)


def count_bigrams(tokens):
    return len({pair for pair in zip(tokens, tokens[1:])})  # where: gil


def gil(variant):
    """Near: threads whose work frees the GIL."""
    tokens = list(range(100)) * 12_000
    context = multiprocessing.get_context("fork")
    worker, ready = (
        (context.Process, context.Queue(4)) if variant == "fixed" else (threading.Thread, queue.Queue(4))
    )

    def work():
        while True:
            ready.put(crunch(40) if variant == "near" else count_bigrams(tokens))

    for _ in range(2):
        worker(target=work, daemon=True).start()
    fit((ready.get() for _ in itertools.count()), 0.002)


def gil_of_the_step(variant):
    """One thread keeps up, but slows a step that often needs the GIL. Near: its work frees the GIL."""
    tokens, context = list(range(100)) * 2_000, multiprocessing.get_context("fork")
    worker, ready = (
        (context.Process, context.Queue(4)) if variant == "fixed" else (threading.Thread, queue.Queue(4))
    )

    def work():
        while True:
            ready.put(crunch(40) if variant == "near" else count_bigrams(tokens))

    for _ in range(2 if variant == "fixed" else 1):
        worker(target=work, daemon=True).start()
    model, clock = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(8))), Clock(SECONDS)
    while not clock.done:
        ready.get()
        with clock:
            model(torch.ones(8)).sum().backward()
    clock.tell()


def no_prefetch(variant):
    """Near: a thread prefetches, and is too slow."""
    units, ready, clock = 60 if variant == "near" else 20, queue.Queue(2), Clock(SECONDS)

    def make_batches():
        while True:
            yield [Items(int, units / 4)[index] for index in range(4)]

    def fill():
        for batch in make_batches():
            ready.put(batch)

    if variant != "slow":
        threading.Thread(target=fill, daemon=True).start()
    for _batch in make_batches() if variant == "slow" else iter(ready.get, None):  # where: no-prefetch
        with clock:
            time.sleep(0.03)
        if clock.done:
            break
    clock.tell()


def competing_pools(variant):
    """Near: larger products, on one thread in each worker."""
    if variant != "slow":
        # What OPENBLAS_NUM_THREADS=1 would do, had NumPy not been imported already.
        (library,) = Path(np.__file__).parent.with_name("numpy.libs").glob("libscipy_openblas*")
        ctypes.CDLL(str(library)).scipy_openblas_set_num_threads64_(1)
    matrix = np.random.rand(*[600 if variant == "near" else 300] * 2)

    def project(_index):
        return float((matrix @ matrix).sum())  # where: competing-pools

    fit(DataLoader(Items(project, 10), None, num_workers=2), 0.002)


if __name__ == "__main__":
    main(globals())
