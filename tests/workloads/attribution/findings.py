"""Loaders that are slow for one reason each, and the same with the advice applied.

Usage: findings.py SCENARIO... where a scenario is a function below, with `+` appended for the fix.
Each runs in a process of its own, and prints its pid and its wait share by its own clock.
The trainer sleeps in place of a GPU step.
"""

import io
import json
import os
import sys
import threading
import time

import numpy as np
import torch
from clock import burn, picture
from PIL import Image


class Items(torch.utils.data.Dataset):
    def __init__(self, make, length):
        self.make, self.length = make, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.make(index)


def train(make, batches, step=0.0, epochs=1, **options):
    """Returns the share of time spent getting batches, from each epoch's first to its last."""
    loader = torch.utils.data.DataLoader(Items(make, batches), None, **options)
    waited = total = 0.0
    for _ in range(epochs):
        first = ready = None
        for _ in loader:
            now = time.perf_counter()
            if first is None:
                first = now
            else:
                waited += now - ready
            time.sleep(step)
            ready = time.perf_counter()
        total += now - first
    return waited / total


def augment(_):
    burn(0.02)
    return 0


def healthy(_):
    return train(lambda _: torch.rand(3, 64, 64), 8, step=0.3, num_workers=2)


def starved(_):
    return train(lambda _: burn(0.1) or 0, 25, step=0.04, num_workers=1)


def brisk(_):
    """Steps far shorter than the time between samples, so that taking batches over is most of the wait."""
    return train(lambda _: torch.zeros(3, 224, 224), 2000, step=0.003, num_workers=1)


def too_few_workers(fixed):
    return train(augment, 20, step=0.08, num_workers=2 * fixed)


def competing_pools(_):
    """Its fix is OPENBLAS_NUM_THREADS=1."""
    matrix = np.random.default_rng(0).random((300, 300))

    def project(_):
        burn(0.01)
        return float((matrix @ matrix).sum())

    return train(project, 60, num_workers=2)


def costly_transform(fixed):
    image = picture(1024)

    def rotate(_):
        return (image.resize((64, 64), Image.NEAREST) if fixed else image).rotate(9, Image.BICUBIC).width

    return train(rotate, 16, step=0.03, num_workers=1)


def decoding(fixed):
    file = io.BytesIO()
    picture(384 if fixed else 3072).save(file, "JPEG", quality=10)

    def load(_):
        image = Image.open(io.BytesIO(file.getvalue()))
        image.load()
        return augment(image)

    return train(load, 25, num_workers=1)


def slow_storage(fixed):
    """A FIFO that answers after 40 ms stands for a remote file."""
    path = f"storage-{fixed}"

    def serve():
        while True:
            with open(path, "wb", buffering=0) as file:
                time.sleep(0.04)
                file.write(b"item")
            time.sleep(0.001)

    if fixed:
        with open(path, "wb") as file:
            file.write(b"item")
    else:
        os.mkfifo(path)
        threading.Thread(target=serve, daemon=True).start()

    def read(_):
        with open(path, "rb") as file:
            size = len(file.read())
        burn(0.008)
        return size

    return train(read, 30, step=0.01, num_workers=1)


def worker_restarts(fixed):
    def prepare(_):
        burn(0.1)

    options = {"num_workers": 2, "worker_init_fn": prepare, "persistent_workers": fixed}
    return train(int, 6, step=0.03, epochs=4, **options)


def batch_transfer(fixed):
    def pieces(_):
        burn(0.01)
        return torch.zeros(100, 16) if fixed else [torch.zeros(16) for _ in range(100)]

    return train(pieces, 40 if fixed else 12, num_workers=1)


def allocator_churn(fixed):
    size = 40 << 20
    kept = bytearray(size)

    def scratch(_):
        return (kept if fixed else bytearray(size)).find(1)

    return train(scratch, 200 if fixed else 30, num_workers=1)


def limited_cpus(fixed):
    if not fixed:
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    return train(augment, 60, num_workers=2)


def ordered_delivery(fixed):
    def uneven(index):
        time.sleep(0.25 if index % 10 == 0 else 0.01)
        return 0

    return train(uneven, 80, num_workers=2, in_order=not fixed)


def main():
    torch.set_num_threads(1)
    for name in sys.argv[1:]:
        child = os.fork()
        if child == 0:
            share = globals()[name.rstrip("+").replace("-", "_")](name.endswith("+"))
            print(json.dumps({"name": name, "pid": os.getpid(), "wait_share": share}), flush=True)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0, name


main()
