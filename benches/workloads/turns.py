"""The classification loader, working only in every other 200 ms window: turns.py PHOTOS PARITY SECONDS.

It prints "ready", starts when it reads a line, and prints "rate IMAGES_PER_SECOND" of its own windows.
Two copies with different parities see the same machine, so their rates compare far better than two runs.
"""

import multiprocessing
import os
import sys
import time
from typing import Any

import classify
import torch
from torch.utils.data import DataLoader, get_worker_info
from torchvision import datasets

WINDOW = 0.2
BATCH = 32
# No item starts this close to a window's end, so that none runs into the other copy's. A batch's last
# item is followed by collation and by the trainer's work.
GUARD, LAST_GUARD = 0.012, 0.05
WARM_UP = 1.0
WORKERS = len(os.sched_getaffinity(0))


class TakingTurns(datasets.ImageFolder):
    last: float = 0.0

    def __getitem__(self, index: int) -> Any:
        now = time.monotonic()
        if self.last >= begin.value and now < begin.value + seconds:
            # From one item's start to the next: collation and passing batches count too.
            worker = get_worker_info().id
            counts[worker] += 1
            spent[worker] += now - self.last
        phase = (now - parity * WINDOW) % (2 * WINDOW)
        if phase > WINDOW - (LAST_GUARD if index % BATCH == BATCH - 1 else GUARD):
            time.sleep(2 * WINDOW - phase)
        self.last = time.monotonic()
        return super().__getitem__(index % len(self))


def pin(worker: int) -> None:
    """Workers that wake together may otherwise share one CPU for a while."""
    os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[worker]})


parity, seconds = int(sys.argv[2]), float(sys.argv[3])
begin = multiprocessing.RawValue("d")
counts, spent = multiprocessing.RawArray("d", WORKERS), multiprocessing.RawArray("d", WORKERS)
torch.manual_seed(0)
torch.set_num_threads(1)
dataset = TakingTurns(sys.argv[1], classify.make_transform())
options = {"num_workers": WORKERS, "multiprocessing_context": "fork", "worker_init_fn": pin}
loader = DataLoader(dataset, BATCH, sampler=range(10**9), **options)
print("ready", flush=True)
input()
begin.value = time.monotonic() + WARM_UP
for _ in loader:
    # Both copies work on until both have finished measuring.
    if time.monotonic() > begin.value + seconds + 2 * WINDOW:
        break
print("rate", sum(count / busy for count, busy in zip(counts, spent)), flush=True)
