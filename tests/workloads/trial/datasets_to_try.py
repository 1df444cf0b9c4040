"""Loaders that more or persistent workers would spoil, or not. Usage: datasets_to_try.py FUNCTION

Loading and steps are sleeps, so a busy machine changes no verdict.
"""

import os
import random
import sys
import time

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

weight = torch.zeros(1, requires_grad=True)
# What `Scheduled` reads, without any attribute of its own.
LEVEL = 0


def train(loader, before_epoch=lambda epoch: None, expected=None):
    for epoch in range(100_000):
        before_epoch(epoch)
        seen = []
        for numbers, _ in loader:
            seen += numbers.tolist()
            weight.sum().backward()
            time.sleep(0.002)
        assert expected is None or sorted(seen) == expected, seen


class Records(Dataset):
    def __len__(self):
        return 96

    def __getitem__(self, index):
        time.sleep(0.004)
        return index, self.value(index)

    def value(self, index):
        return torch.rand(3) + random.random() + np.random.rand()


class Fragile(Records):
    def value(self, index):
        worker = get_worker_info()
        if worker and worker.num_workers == 3:
            raise ValueError("no licence for a third reader")
        return super().value(index)


def plain():
    train(DataLoader(Fragile(), 4, shuffle=True), expected=list(range(96)))


class Remote(Records):
    def value(self, index):
        time.sleep(0.006)
        return index


def slow_step():
    """Three workers are enough for it."""
    for _ in range(100_000):
        for _ in DataLoader(Remote(), 4, num_workers=0):
            weight.sum().backward()
            time.sleep(0.015)


class Noisy(Records):
    generator = np.random.default_rng()

    def value(self, index):
        return self.generator.random(3)


def copied_generator():
    train(DataLoader(Noisy(), 4))


class Scheduled(Records):
    def value(self, index):
        return index + (LEVEL > 1000)


def scheduled():
    def raise_level(epoch):
        global LEVEL
        LEVEL = epoch

    train(DataLoader(Scheduled(), 4, num_workers=2), raise_level)


def scheduled_without_workers():
    """Each epoch's new workers see the level. Within an epoch they would not."""

    def raise_level(epoch):
        global LEVEL
        LEVEL = epoch

    train(DataLoader(Scheduled(), 4), raise_level)


class Opened(Records):
    file = None

    def value(self, index):
        self.file = self.file or open(__file__, "rb", buffering=0)
        self.file.seek(index + 1)
        return self.file.read(1)[0]


def opened_lazily():
    train(DataLoader(Opened(), 4))


class Unforkable(Opened):
    def value(self, index):
        if get_worker_info():
            time.sleep(3600)
        return super().value(index)


def unforkable():
    """Its open file makes workers need a run of their own, which hangs before its first batch."""
    train(DataLoader(Unforkable(), 4))


def opened_early():
    dataset = Opened()
    dataset.value(500)
    train(DataLoader(dataset, 4))


class Lines(IterableDataset):
    """It splits itself between two workers, and forgets to beyond that."""

    def __iter__(self):
        worker = get_worker_info()
        numbers = list(range(64))
        if worker and worker.num_workers == 2:
            numbers = numbers[32 * worker.id : 32 * worker.id + 32]
        random.shuffle(numbers)
        for number in numbers:
            time.sleep(0.004)
            yield number, random.random()


def stream():
    train(DataLoader(Lines(), 4, num_workers=1))


class Large(Records):
    def value(self, index):
        return torch.zeros(1 << 20, dtype=torch.uint8)


def large():
    train(DataLoader(Large(), 4, num_workers=1))


def ranks():
    """A rank that got other batches than the rest, or fewer, would fail or hang."""
    import torch.distributed as dist

    dist.init_process_group("gloo")
    dataset = Records()
    sampler = torch.utils.data.DistributedSampler(dataset, shuffle=False)
    loader = DataLoader(dataset, 4, sampler=sampler, num_workers=1)
    for epoch in range(100_000):
        for step, (numbers, _) in enumerate(loader):
            weight.sum().backward()
            mine = torch.tensor([epoch, step, int(numbers[0]) - int(os.environ["RANK"])])
            total = mine.clone()
            dist.all_reduce(total)
            assert torch.equal(total, 2 * mine), (total, mine)


globals()[sys.argv[1]]()
