"""A pipeline without torch whose steps log their own CPU time: steps.py CPU_SECONDS [WORKERS] [METHOD].

With CPU_SECONDS of 0 it prints "ready", waits for a line, and then works for as many seconds as that says.
"""

import mmap
import multiprocessing
import os
import random
import sys
import time
import zlib

import truth

TEXT = os.urandom(1 << 14).hex().encode()
ZERO = os.open("/dev/zero", os.O_RDONLY)


class Spin:
    def __call__(self, item):
        for _ in range(self.rounds):
            item += 1
        return item


class Heavy(Spin):
    rounds = 18000


class Light(Spin):
    rounds = 6000


class Compress:
    def __call__(self, item):
        zlib.compress(TEXT[: random.randrange(10000, 30000)])
        return item


class Faults:
    def __call__(self, item):
        with mmap.mmap(-1, 1 << 20, flags=mmap.MAP_PRIVATE) as fresh:
            for at in range(0, len(fresh), 4096):
                fresh[at] = 1
        return item


class Reads:
    buffer = bytearray(1 << 20)

    def __call__(self, item):
        for _ in range(12):
            os.readv(ZERO, [self.buffer])
        return item


class Compose:
    def __init__(self, transforms):
        self.transforms = transforms

    def __call__(self, item):
        for transform in self.transforms:
            start = time.thread_time()
            item = transform(item)
            truth.add(type(transform).__name__, start)
        return item


def work(seconds, go):
    go.wait()
    pipeline = Compose([Heavy(), Faults(), Light(), Reads(), Compress()])
    end = time.thread_time() + seconds.value
    while time.thread_time() < end:
        pipeline(0)


if __name__ == "__main__":
    total, count, method = (sys.argv[1:] + [None, None])[:3]
    context, count = multiprocessing.get_context(method or "fork"), int(count or 2)
    seconds, go = context.RawValue("d"), context.Event()
    workers = [context.Process(target=work, args=(seconds, go)) for _ in range(count)]
    for worker in workers:
        worker.start()
    if float(total) == 0:
        print("ready", flush=True)
        total = input()
    seconds.value = float(total) / count
    go.set()
    for worker in workers:
        worker.join()
