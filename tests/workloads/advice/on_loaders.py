"""Checks of advice on workers, epochs, samplers and passing batches."""

import concurrent.futures
import itertools
import multiprocessing
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pyarrow
import torch
from checking import (
    Items,
    arguments,
    check,
    each_rank,
    item,
    loader_of,
    require,
    run,
    same,
    same_distribution,
    two_epochs,
    value,
)
from pieces import PIECES, RULES, Piece
from torch.utils import data
from torch.utils.data import DataLoader, default_collate, get_worker_info


class Stream(data.IterableDataset):
    """One rank's items, in a random order if `shuffles`, and split among workers if `splits`."""

    def __init__(self, rank, work, splits=False, shuffles=False):
        self.rank, self.work, self.splits, self.shuffles = rank, work, splits, shuffles

    def __iter__(self):
        numbers, worker = list(range(self.rank, 26, 2)), get_worker_info()
        if self.splits and worker:
            numbers = numbers[worker.id :: worker.num_workers]
        if self.shuffles:
            random.shuffle(numbers)
        return map(self.work, numbers)


def items_in(batches):
    """The items of some batches, whatever their order."""
    return sorted((pair for batch in batches for pair in zip(*batch)), key=lambda pair: pair[1])


def indexed_workers(code):
    def train(**options):
        return each_rank(lambda rank: two_epochs(loader_of(Items(item), rank, **options)))

    same(train(num_workers=0), train(**arguments(code[0])))


for name in ("more_workers", "more_workers_if_indexed"):
    check(name, unsafe={0: "num_workers=2, sampler=None, shuffle=True"})(indexed_workers)


@check(
    "more_stream_workers",
    unsafe=[
        {0: "stream.work = prepare; loader = DataLoader(stream, batch_size, num_workers=2)"},
        # Splitting a stream that may be split already loses items.
        {
            0: "class Split(IterableDataset):\n"
            "    __iter__ = lambda _: map(prepare, itertools.islice(stream, get_worker_info().id, None, 2))\n"
            "loader = DataLoader(Split(), batch_size, num_workers=2)"
        },
    ],
)
def stream_workers(code):
    for rank, splits in itertools.product(range(2), (False, True)):
        expected = items_in(DataLoader(Stream(rank, item), 4))
        stream = Stream(rank, int, splits, shuffles=True)
        for epoch in two_epochs(run(code[0], stream=stream, prepare=item, batch_size=4)["loader"]):
            same(expected, items_in(epoch))
    same(expected, items_in(DataLoader(Stream(1, item, splits=True), 4, **arguments(code[1]))))


@check("more_other_workers", "more_shards", unsafe={1: "2"})
def shards(code):
    """Each worker of each rank takes shards from one common list."""
    count = value(code[1], world_size=2)

    class Shards(Stream):
        def __iter__(self):
            worker = get_worker_info()
            for shard in range(2 * self.rank + worker.id, count, 2 * worker.num_workers):
                yield from map(item, range(shard, 24, count))

    ranks = each_rank(lambda rank: list(DataLoader(Shards(rank, item), 3, **arguments(code[0]))))
    same(items_in(DataLoader(Items(item), 3)), items_in(ranks[0] + ranks[1]))
    require(len(ranks[0]) == len(ranks[1]), "the ranks' epochs differ in length")


def epoch_with_workers(size):
    return [[np.asarray(part) for part in batch] for batch in DataLoader(Items(item), size, num_workers=1)]


@check("leave_the_daemon", unsafe={0: "multiprocessing.Pool(1)"})
def daemons(code):
    with value(code[0], concurrent=concurrent, multiprocessing=multiprocessing) as pool:
        try:
            (batches,) = pool.map(epoch_with_workers, [3])
        except AssertionError as error:
            require(False, error)
    same(epoch_with_workers(3), batches)


DATASET = "dataset = get_worker_info().dataset; "
REOPEN = "dataset.file = open(dataset.file.name, 'rb'); "
RESEED = "dataset.rng = np.random.default_rng([{}, get_worker_info().seed])"


@check(
    "renew_in_workers",
    unsafe=[
        {0: DATASET + REOPEN},
        {0: DATASET + REOPEN + RESEED.format(0)},
        {0: DATASET + RESEED.format("dataset.rng.integers(2**63)")},
    ],
)
def renewing(code):
    renewal = code[0]
    Path("records").write_bytes(np.arange(24).repeat(2000).tobytes())

    def train(rank):
        def read(index):
            dataset.file.seek(16_000 * index)
            return index, np.frombuffer(dataset.file.read(8), int)[0], dataset.rng.random()

        dataset = Items(read)
        dataset.file, dataset.rng = open("records", "rb"), np.random.default_rng(rank)
        epochs = two_epochs(loader_of(dataset, rank, worker_init_fn=lambda _: run(renewal)))
        require(os.lseek(dataset.file.fileno(), 0, os.SEEK_CUR) == 0, "the workers share a file's position")
        return epochs[0] + epochs[1]

    indices, records, draws = map(torch.cat, zip(*itertools.chain(*each_rank(train))))
    same(indices, records)
    require(len(draws.unique()) == 48, "workers, epochs or ranks drew the same numbers")


@check(
    "prefetch_in_thread",
    unsafe={
        1: "def ahead(batches):\n"
        "    ready = __import__('queue').Queue(2)\n"
        "    threading.Thread(target=lambda: [*map(ready.put, batches), ready.put(0)], daemon=True).start()\n"
        "    while not isinstance(batch := ready.get(), int):\n"
        "        yield batch"
    },
)
def thread(code):
    def refilled():
        buffer = np.zeros(4)
        for number in range(6):
            buffer[:] = number
            yield buffer

    def train(batches):
        return [time.sleep(0.02) or batch.copy() for batch in batches]

    ahead = run(code[1])["ahead"]
    same(train(refilled()), train(value(code[0], ahead=ahead, batches=refilled())))
    same([None, [], 0], list(ahead([None, [], 0])))
    try:
        list(ahead(1 / number for number in (1, 0)))
    except ZeroDivisionError:
        return
    require(False, "an error ended the epoch in silence")


@check(
    "prefetch_in_processes",
    unsafe={0: "batches = DataLoader([*map(prepare, choices)], num_workers=2)"},
)
def processes(code):
    def choices(rank, epoch):
        yield from np.random.default_rng(epoch).permutation(24)[rank::2].reshape(3, 4)

    def prepare(choice):
        return {"x": choice.astype(np.float16), "names": tuple(map(str, choice))}

    for rank, epoch in itertools.product(range(2), repeat=2):
        batches = run(code[0], choices=choices(rank, epoch), prepare=prepare)["batches"]
        same([prepare(choice) for choice in choices(rank, epoch)], list(batches))


@check("use_operators", unsafe={0: "dataset = dataset.take(8).cache().repeat(3)"})
def operators(code):
    import tensorflow as tf

    calls = []

    def double(number):
        calls.append(number)
        return np.full(3, 2 * number, np.int16)

    mapped = tf.data.Dataset.range(24).map(lambda number: tf.numpy_function(double, [number], tf.int16), 2)
    before = list(mapped.as_numpy_iterator())
    for _ in range(2):
        stored = run(code[0], dataset=mapped, path="results", tf=tf)["dataset"]
        same(before, list(stored.as_numpy_iterator()))
    require(len(calls) == 48, "the function ran again")


@check("prefetch_in_pipeline", unsafe={0: "dataset.shuffle(8, seed=0).prefetch(2)"})
def pipelines(code):
    import tensorflow as tf

    dataset = tf.data.Dataset.range(24).batch(3)
    same(list(dataset.as_numpy_iterator()), list(value(code[0], dataset=dataset, tf=tf).as_numpy_iterator()))


@check("move_to_workers", unsafe={0: "collate_fn=lambda items: collate([work(item) for item in items])"})
def moving(code):
    def work(batch):
        return [batch[0] - batch[0].mean(), batch[1]]

    before = [[work(batch) for batch in epoch] for epoch in two_epochs(loader_of(Items(item), 0))]
    options = arguments(code[0], work=work, collate=default_collate)
    same(before, two_epochs(loader_of(Items(item), 0, **options)))


def shared_epoch(code, options):
    make, store, load = code.splitlines()

    class Shuffled(Items):
        def set_epoch(self, epoch):
            self.epoch = epoch

        def current(self):
            return self.epoch

        def __getitem__(self, index):
            return self.current(), random.Random(self.current()).sample(range(24), 24)[index]

    class Shared(Shuffled):
        def __init__(self, read):
            super().__init__(read)
            run(make, self=self)

        def set_epoch(self, epoch):
            run(store, self=self, epoch=epoch)

        def current(self):
            return run(load, self=self)["epoch"]

    def train(loader):
        return [
            loader.dataset.set_epoch(epoch) or loader.sampler.set_epoch(epoch) or list(loader)
            for epoch in range(3)
        ]

    before = each_rank(lambda rank: train(loader_of(Shuffled(None), rank, num_workers=0)))
    same(before, each_rank(lambda rank: train(loader_of(Shared(None), rank, **options))))


UNSHARED = {0: "self.epoch = 0\nself.epoch = epoch\nepoch = self.epoch"}


@check("share_epoch_state", "persistent_workers", unsafe=UNSHARED)
def persistent(code):
    shared_epoch(code[0], arguments(code[1]))


@check("share_epoch_state", "start_workers_once", unsafe=UNSHARED)
def built_once(code):
    shared_epoch(code[0], {"persistent_workers": True})


@check(
    "chain_epochs",
    unsafe={
        0: "dataset = loader.dataset\n"
        "sampler = RandomSampler(dataset, num_samples=epochs * len(dataset))\n"
        "batches = iter(DataLoader(dataset, 4, sampler=sampler, **options))"
    },
)
def chaining(code):
    for rank, drop_last in itertools.product(range(2), (False, True)):
        loader = loader_of(Items(item, 27), rank, drop_last=drop_last, num_workers=0)
        before = two_epochs(loader)
        names = run(
            code[0], loader=loader, epochs=2, start=loader.sampler.set_epoch, options={"num_workers": 2}
        )
        after = [list(value(code[1], **names)) for _ in range(2)]
        same((before, []), (after, list(names["batches"])))


@check("repeat_in_loader", unsafe={0: "all_epochs = lambda: list(one_epoch(0)) * epochs"})
def repeating(code):
    def one_epoch(rank, epoch):
        order = np.random.default_rng(epoch).permutation(26)[rank::2][get_worker_info().id :: 2]
        return [order[start : start + 4].tolist() for start in range(0, len(order), 4)]

    def batches(make):
        class Batches(data.IterableDataset):
            def __iter__(self):
                return iter(make())

        return list(DataLoader(Batches(), None, num_workers=2))

    for rank in range(2):
        before = [batches(lambda rank=rank, epoch=epoch: one_epoch(rank, epoch)) for epoch in range(2)]
        names = run(code[0], epochs=2, one_epoch=lambda epoch, rank=rank: one_epoch(rank, epoch))
        same(sorted(before[0] + before[1]), sorted(batches(names["all_epochs"])))


@check("one_iterator", unsafe={0: "batches = iter(loader); next(batches); batch = next(batches)"})
def one_iterator(code):
    loader = loader_of(Items(item), 1)
    same(next(iter(loader)), run(code[0], loader=loader)["batch"])
    # The other cure changes the data, and must give whole epochs of this rank's items.
    make, take, function = Piece.snippets(PIECES["one_iterator"].changing)
    names = run(function + "\n" + make, loader=loader)
    steps = [value(take, **names) for _ in range(6)]
    same(two_epochs(loader), [steps[:3], steps[3:]])


@check("deeper_prefetch", unsafe={0: "in_order=False"})
def prefetching(code):
    def uneven(index):
        time.sleep(0.5 if index == 0 and get_worker_info() else 0)
        return item(index)

    same(
        list(DataLoader(Items(uneven), 4)),
        list(DataLoader(Items(uneven), 4, num_workers=2, **arguments(code[0]))),
    )


@check("sample_less_often", unsafe={"draw": "[first for first in [rng.choice(order, 4)] for _ in range(3)]"})
def sorting_once(code):
    scores = np.random.rand(24)
    draw = code.or_prose("draw", "[rng.choice(order, 4) for _ in range(3)]")
    for rank in range(2):
        rng = np.random.default_rng(rank)
        before = [rng.choice(scores.argsort()[rank::2], 4) for _ in range(3)]
        after = value(draw, rng=np.random.default_rng(rank), order=scores.argsort()[rank::2])
        same(*(list(DataLoader(Items(item), batch_sampler=batches)) for batches in (before, after)))


WITH_REPLACEMENT = "LazySampler = lambda dataset, *_, **__: RandomSampler(dataset, replacement=True)"


@check("lazy_random_sampler", unsafe={1: WITH_REPLACEMENT})
def lazy_random(code):
    lazy = run(code[1])["LazySampler"]
    dataset = Items(item, 101)
    loader = DataLoader(dataset, 4, num_workers=2, **arguments(code[0], LazySampler=lazy, dataset=dataset))
    for epoch in two_epochs(loader):
        same(items_in(DataLoader(dataset, 4)), items_in(epoch))
    for options in ({}, {"num_samples": 2}, {"num_samples": 5}):
        samplers = (kind(range(3), **options) for kind in (data.RandomSampler, lazy))
        same_distribution(*([tuple(sampler) for _ in range(3000)] for sampler in samplers))
    # Ranks that give their samplers generators of their own go on drawing apart.
    ranks = each_rank(lambda rank: list(lazy(dataset, generator=torch.Generator().manual_seed(rank))))
    require(ranks[0] != ranks[1], "both ranks got the same order")


@check("lazy_distributed_sampler", unsafe={0: WITH_REPLACEMENT})
def lazy_distributed(code):
    kinds = data.DistributedSampler, run(code[0])["LazySampler"]

    def train(kind, rank, length=27, ranks=2, workers=0, **options):
        dataset = Items(item, length)
        sampler = kind(dataset, ranks, rank, seed=7, **options)
        return two_epochs(DataLoader(dataset, 4, sampler=sampler, num_workers=workers))

    for rank in range(2):
        same(train(kinds[0], rank), train(kinds[1], rank, workers=2))
    for rank, length, shuffle, drop_last in itertools.product(range(5), (2, 10, 27), *[(False, True)] * 2):
        same(*(train(kind, rank, length, 5, shuffle=shuffle, drop_last=drop_last) for kind in kinds))


@check("lazy_indices", unsafe=[{0: "iter(order)"}, {0: "iter(RandomSampler(order, replacement=True))"}])
def lazy_indices(code):
    for order in (torch.randperm(24)[1::2], np.random.permutation(24)):
        same(order.tolist(), list(value(code[0], order=order)))


@check(
    "weighted-sampler",
    unsafe={0: "DistinctSampler = lambda weights, count, _: WeightedRandomSampler(weights, count, True)"},
)
def weighted(code):
    kinds = data.WeightedRandomSampler, run(code[0])["DistinctSampler"]
    for weights, count in (([5, 3, 1, 1, 0], 2), ([1000, 2, 1], 3)):
        samplers = (kind(weights, count, False) for kind in kinds)
        same_distribution(*([tuple(sampler) for _ in range(3000)] for sampler in samplers))


@check(
    "row-by-row",
    unsafe={1: "batch_size=None, sampler=BatchSampler(RandomSampler(dataset), 4, drop_last=False)"},
)
def whole_batches(code):
    table = data.TensorDataset(torch.rand(40, 3), torch.arange(40))
    rows = np.random.rand(27, 3)
    for dataset in (data.Subset(table, range(5, 32)), Items(lambda index: {"x": rows[index]}, 27)):

        def train(dataset=dataset, **options):
            return each_rank(lambda rank: two_epochs(loader_of(dataset, rank, **options)))

        before = train(num_workers=0)
        run(code[0], dataset=dataset)
        same(before, train(**arguments(code[1], dataset=dataset)))


@check("fewer_tensors", unsafe={0: "packed = tensors[:1]", 1: "tensors = torch.stack(packed)"})
def packing(code):
    ragged = Items(lambda index: torch.full((index % 3, 2), index, dtype=torch.int16))
    pack = code[0]
    loader = loader_of(ragged, 0, collate_fn=lambda tensors: run(pack, tensors=tensors)["packed"])
    after = [run(code[1], packed=packed)["tensors"] for packed in loader]
    same(list(loader_of(ragged, 0, collate_fn=list, num_workers=0)), after)


@check("fewer_objects", unsafe={1: "stacked"})
def stacking(code):
    arrays = [np.full((2, 3), number, np.uint8) for number in range(5)]
    same(arrays, value(code[1], **run(code[0], arrays=arrays)))


@check("fetch_two_batches", unsafe={1: "batches = loader"})
def two_batches(code):
    for rank in range(2):
        loader = loader_of(Items(item, 27), rank, **arguments(code[0]))
        same(
            list(loader_of(Items(item, 27), rank, num_workers=0)),
            list(run(code[1], loader=loader)["batches"]),
        )


@check("pass_batches_together", unsafe={"unpack": "[default_collate(group) for group in groups]"})
def batches_together(code):
    batches = Items(lambda index: default_collate([item(index), item(-index)]), 7)
    groups = DataLoader(batches, 3, collate_fn=list, num_workers=2)
    unpack = code.or_prose("unpack", "[batch for group in groups for batch in group]")
    same([batches[index] for index in range(7)], value(unpack, groups=groups))


def product_under(settings):
    """What a fresh process computes, with these variables in its environment."""
    script = "import numpy as np; x = np.arange(90_000.0).reshape(300, 300) % 7; print((x @ x).sum())"
    variables = dict(setting.split("=") for setting in settings.split())
    return subprocess.check_output([sys.executable, "-c", script], env={**os.environ, **variables})


@check("keep_freed_memory", unsafe={"item": "buffer"})
def allocator(code):
    same(product_under(""), product_under(code[0]))
    buffer = np.zeros(3, np.float32)

    def reusing(index):
        buffer[:] = index
        return value(code.or_prose("item", "buffer + 0"), buffer=buffer), index

    same(list(DataLoader(Items(item), 4)), list(DataLoader(Items(reusing), 4)))


@check("one_thread_each", unsafe={"more": "torch.set_default_dtype(torch.float64)"})
def one_thread(code):
    """The settings come from the rules for pools."""
    words = [
        word for rules in RULES for pool in rules.get("pool", []) for word in pool.get("setting", "").split()
    ]
    calls, variables = [word for word in words if "(" in word], [word for word in words if "=" in word]
    assert calls and variables
    same(product_under(""), product_under(" ".join(variables)))
    script = ";".join([*calls, code.or_prose("more", "")])

    def blur(index):
        return cv2.blur(np.eye(300, dtype=np.uint8) * index, (5, 5)), torch.ones(300, 300).sum()

    after = list(loader_of(Items(blur), 0, worker_init_fn=lambda _: run(script, cv2=cv2, pyarrow=pyarrow)))
    same(list(loader_of(Items(blur), 0)), after)
