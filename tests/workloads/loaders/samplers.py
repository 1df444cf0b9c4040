"""Jobs whose sampler is the cost, while the workers idle. Usage: samplers.py FUNCTION"""

import itertools
import random
import time

import numpy as np
import torch
from kit import Clock, dispatch, train_on_stream
from parts import Net, learn
from torch.utils.data import DataLoader, Dataset, Sampler, WeightedRandomSampler


class Blanks(Dataset):
    def __init__(self, length):
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return torch.zeros(16)


class BucketSampler(Sampler):
    def __iter__(self):
        lengths = [random.random() for _ in range(200_000)]
        while True:
            yield sorted(range(200_000), key=lengths.__getitem__)[:16]


def buckets():
    loader = DataLoader(Blanks(200_000), batch_sampler=BucketSampler(), num_workers=2)
    train_on_stream(loader, 0.02, batch_size=16, workers=2, costly="Sampler")


def balanced_indices(labels):
    """A sampler that is only a generator."""
    for label in itertools.cycle(range(10)):
        yield int(np.random.choice(np.flatnonzero(labels == label)))


def balanced():
    labels, model, clock = np.random.randint(0, 10, 2_000_000), Net(), Clock()
    for batch in DataLoader(Blanks(len(labels)), 8, sampler=balanced_indices(labels)):
        with clock:
            learn(model, batch)
        if clock.done:
            break
    clock.tell(8, workers=0, costly="Sampler")


def huge_shuffle():
    loader = DataLoader(Blanks(10_000_000), 32, shuffle=True, num_workers=2, persistent_workers=True)
    clock = Clock()
    for _ in clock.epochs():
        for _batch in itertools.islice(loader, 40):
            with clock:
                time.sleep(0.01)
    clock.tell(32, workers=2, costly="Sampler")


def huge_weights():
    sampler = WeightedRandomSampler(torch.rand(8_000_000), 16 * 20, replacement=False)
    loader = DataLoader(Blanks(8_000_000), 16, sampler=sampler, num_workers=1, persistent_workers=True)
    model, clock = Net(), Clock()
    for _ in clock.epochs():
        for _number, batch in enumerate(loader):
            with clock:
                learn(model, batch)
    clock.tell(16, workers=1, costly="Sampler")


if __name__ == "__main__":
    dispatch(globals())
