"""What the causes share. A cause is a function that takes its variant:

slow    the finding must fire, at a line that ends in `# where: ` and the mark that jobs.toml gives
near    starved too, and alike in some way, but the finding must not fire
fixed   `slow` with the advice applied, and nothing else changed

Usage: SCRIPT CAUSE VARIANT [CAUSE VARIANT]...
Several share one import of PyTorch. Each then runs in a process of its own, whose pid is in its truth.
"""

import multiprocessing
import os
import sys
import tempfile

from kit import crunch, leave, train_on_stream

# isort: split
import torch
from torch.utils.data import DataLoader, Dataset

SECONDS = 2.0


def augment(units):
    crunch(units)


class Items(Dataset):
    """Calls `read` for each item, and then does `units` of work that no advice removes."""

    def __init__(self, read, units=0, length=1_000_000):
        self.read, self.units, self.length = read, units, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        item = self.read(index)
        augment(self.units)
        return item


def feed(read, batch_size=8, workers=1, **options):
    """As a rule one worker, whose other work alone starves the trainer a little. So the step caps no gain."""
    loader = DataLoader(Items(read, 16 / batch_size), batch_size, num_workers=workers, **options)
    train_on_stream(loader, 0.008, SECONDS, batch_size=batch_size)


def run(cause, variant):
    assert variant in ("slow", "near", "fixed"), variant
    os.chdir(tempfile.mkdtemp())
    # The variants are sized for two cores.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    torch.set_num_threads(1)
    cause(variant)


def main(causes):
    scenarios = [(causes[name.replace("-", "_")], how) for name, how in zip(sys.argv[1::2], sys.argv[2::2])]
    if len(scenarios) == 1:
        run(*scenarios[0])
        leave()
    for scenario in scenarios:
        process = multiprocessing.get_context("fork").Process(target=run, args=scenario)
        process.start()
        process.join()
        assert process.exitcode == 0, scenario
