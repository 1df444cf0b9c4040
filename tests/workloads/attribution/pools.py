"""A transform that runs on a thread pool, between two that do not. Usage: pools.py POOL"""

import sys
import time

import numpy as np
from clock import burn, pixels, word_tokenizer


class Compose:
    def __init__(self, *steps):
        self.steps = steps

    def __call__(self):
        for step in self.steps:
            step()


class Parallel:
    def __init__(self, work):
        self.work = work

    def __call__(self):
        self.work()


class Serial:
    def __call__(self):
        burn(0.004)


def openmp():
    import torch

    torch.set_num_threads(2)
    matrix = torch.rand(512, 512)
    return lambda: matrix @ matrix


def aten():
    import torch

    torch.set_num_threads(1)
    values = torch.rand(1 << 16)
    out = torch.empty_like(values)
    return lambda: [torch.sigmoid(values, out=out) for _ in range(100)]


def openblas():
    matrix = np.random.default_rng(0).random((400, 400))
    return lambda: matrix @ matrix


def opencv():
    import cv2

    cv2.setNumThreads(2)
    # On some of Intel's CPUs, IPP runs this filter on one thread.
    cv2.ipp.setUseIPP(False)
    image = pixels(512)
    return lambda: cv2.bilateralFilter(image, 9, 50, 50)


def rayon():
    texts = [" ".join(f"w{number * line % 10007}" for number in range(400)) for line in range(256)]
    tokenizer = word_tokenizer()
    return lambda: tokenizer.encode_batch(texts)


pipeline = Compose(Serial(), Parallel(globals()[sys.argv[1]]()), Serial())
end = time.thread_time() + 1.5, time.process_time() + 4
while time.thread_time() < end[0] and time.process_time() < end[1]:
    pipeline()
