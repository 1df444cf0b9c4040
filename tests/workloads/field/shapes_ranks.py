"""Jobs of several ranks. Usage: shapes_ranks.py FUNCTION"""

import os
import random
import subprocess
import sys
import time

from clocks import SECONDS, WaitClock
from kit import HOME, dispatch

os.environ["GLOO_SOCKET_IFNAME"] = "lo"


def supervise():
    """A launcher of the user's own, which polls its two ranks at a steady rate."""
    command = [sys.executable, __file__, "one-slow-disk"]
    ranks = [subprocess.Popen(command, env={**os.environ, "RANK": rank, "WORLD_SIZE": "2"}) for rank in "01"]
    while None in [rank.poll() for rank in ranks]:
        time.sleep(0.04)
    sys.exit(any(rank.returncode for rank in ranks))


def read_record(delay):
    if delay:
        time.sleep(delay)
    return [0.5] * 64


def train(delays, workers, meeting="env://"):
    """`delays` gives, for a rank, how long each of its batches takes to read."""
    import torch
    from torch_models import learner, perceptron

    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=size)

    class Records(torch.utils.data.IterableDataset):
        def __iter__(self):
            for delay in delays(rank):
                yield torch.tensor(read_record(delay)).repeat(512, 1)

    step = learner(torch.nn.parallel.DistributedDataParallel(perceptron(64, 384)))
    loader = torch.utils.data.DataLoader(Records(), batch_size=None, num_workers=workers)
    clock = WaitClock()
    torch.distributed.barrier()
    for _ in range(2):
        clock.begin_epoch()
        for batch in loader:
            with clock:
                step(batch)
    clock.tell_for_ranks(workers=workers, costly="read_record")


def one_slow_disk():
    steps = 3 + round(12 * SECONDS)
    train(lambda rank: [0.035 if rank == 0 else 0.002] * steps, 1, f"file://{HOME}/meeting")


def scattered_misses():
    """Each rank misses a cache now and then, sometimes together with another."""

    def delays(rank):
        chance = random.Random(rank)
        return [0.06 if chance.random() < 0.08 else 0 for _ in range(3 + round(12 * SECONDS))]

    train(delays, 0)


dispatch(globals())
