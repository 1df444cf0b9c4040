"""Run under `feedscope record`, prints what the probe adds to the calls that it marks and to Python's start.

Each figure is the median difference between turns with and without the probe.
"""

from __future__ import annotations

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

TURNS, CALLS = 21, 1000


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def added(probed: Callable[[], object], plain: Callable[[], object]) -> float:
    return statistics.median(seconds(probed) - seconds(plain) for _ in range(TURNS))


def per_call(probed: Callable[[], object], plain: Callable[[], object]) -> float:
    def repeat(call: Callable[[], object]) -> None:
        for _ in range(CALLS):
            call()

    costs = []
    for _ in range(TURNS):
        # Lets the recorder empty the ring.
        time.sleep(0.02)
        costs.append(seconds(lambda: repeat(probed)) - seconds(lambda: repeat(plain)))
    return statistics.median(costs) / CALLS * 1e6


def starts() -> dict[str, float]:
    probe = Path(os.environ["PYTHONPATH"].split(":")[0])
    plain = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def milliseconds(flags: str) -> float:
        words = [sys.executable, flags, "-c", "import multiprocessing"]
        return 1e3 * added(lambda: subprocess.run(words), lambda: subprocess.run(words, env=plain))

    cached = milliseconds("-u")
    for cache in list(probe.rglob("__pycache__")):
        shutil.rmtree(cache)
    return {"Python's start": cached, "Python's start, with no bytecode cached (-B)": milliseconds("-uB")}


def calls() -> dict[str, float]:
    """The loaders do no work, which would drown the probe's in its noise."""
    import torch
    from timm.data.loader import PrefetchLoader
    from torch.utils.data import DataLoader, dataloader

    batch = [torch.ones(8, 3), torch.ones(8)]

    def generate(_: object) -> Iterator[Any]:
        while True:
            yield batch

    # Subclasses outside the script are hooked as they are made.
    library = {"__module__": "timm"}
    idle = type("Idle", (dataloader._BaseDataLoaderIter,), {"__next__": lambda _: batch, **library})
    loader = DataLoader(range(8), batch_size=8)
    loader._get_iterator = lambda: idle(loader)
    iterator, plain = iter(loader), vars(idle)["__next__"].__wrapped__
    generator: Any = iter(object.__new__(type("Idle", (PrefetchLoader,), {"__iter__": generate, **library})))

    descent: Any = type("Idle", (torch.optim.Optimizer,), {"step": lambda _: None, **library})
    optimizer, step = object.__new__(descent), descent.step

    return {
        "A DataLoader's batch": per_call(lambda: next(iterator), lambda: plain(iterator)),
        "A generator's batch": per_call(generator.__next__, generate(None).__next__),
        "An optimizer's step": per_call(lambda: step(optimizer), lambda: step.__wrapped__(optimizer)),
    }


print(json.dumps({"starts": starts(), "calls": calls(), "marks": 3 * TURNS * CALLS + 2}))
