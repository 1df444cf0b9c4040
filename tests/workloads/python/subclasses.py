"""Two sub-millisecond transforms that share one __call__ and cost 3:1, run by a forked worker.

Usage: subclasses.py CPU_SECONDS
"""

import multiprocessing
import random
import sys
import time
import zlib

import truth

BLOCK = bytes(40_000)


def checksum(rounds):
    for _ in range(rounds):
        zlib.adler32(BLOCK)  # line: native


class Step:
    def __call__(self, rounds):
        # Through C and back, so that the stack has two evaluation calls with known code between them.
        return sorted([rounds * self.cost], key=checksum)  # line: call


class Heavy(Step):
    cost = 3


class Light(Step):
    cost = 1


class Compose:
    def __init__(self, steps):
        self.steps = steps

    def __call__(self, rounds):
        for step in self.steps:
            start = time.thread_time()
            step(rounds)  # line: loop
            truth.add(type(step).__name__, start)


def work(seconds):
    pipeline = Compose([Heavy(), Light()])
    while time.thread_time() < seconds:
        # Uneven, so that the work cannot fall into step with the sampling period.
        pipeline(random.randint(5, 15))


if __name__ == "__main__":
    worker = multiprocessing.get_context("fork").Process(target=work, args=[float(sys.argv[1])])
    worker.start()
    worker.join()
    sys.exit(worker.exitcode)
