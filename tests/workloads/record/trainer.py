"""A hand-made loader and its trainer, which times its own waits: trainer.py SECONDS ITEM_MS STEP_MS.

Two workers make a batch in ITEM_MS of CPU each. A step computes for half of STEP_MS and sleeps for the rest.
It prints the share of its time that the trainer spent getting batches.
"""

import multiprocessing
import random
import sys
import time
import zlib

TEXT = random.randbytes(1 << 12).hex().encode()


def compute(milliseconds):
    end = time.monotonic() + milliseconds / 1000
    while time.monotonic() < end:
        zlib.compress(TEXT)


def work(batches, milliseconds):
    while True:
        compute(milliseconds * random.uniform(0.5, 1.5))
        batches.put(0)


class Loader:
    def __init__(self, milliseconds):
        self.batches = multiprocessing.Queue(4)
        for _ in range(2):
            multiprocessing.Process(target=work, args=(self.batches, milliseconds), daemon=True).start()

    def __iter__(self):
        return self

    def __next__(self):
        return self.batches.get()


def train(seconds, item, step):
    loader, waited = Loader(item), 0.0
    began = asked = time.monotonic()
    for _ in loader:
        waited += time.monotonic() - asked
        compute(step / 2)
        time.sleep(step / 2000)
        asked = time.monotonic()
        if asked > began + seconds:
            return waited / (asked - began)


if __name__ == "__main__":
    print(train(*map(float, sys.argv[1:])))
