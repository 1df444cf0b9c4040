"""A pipeline whose steps burn set amounts of CPU time: steps.py ITEMS BLUR_FACTOR."""

import random
import sys
import time


def burn(seconds):
    # Uneven lengths keep the steps from locking on to the sampling period.
    end = time.thread_time() + seconds * random.uniform(0.5, 1.5)
    while time.thread_time() < end:
        sum(range(500))


class Step:
    def __init__(self, milliseconds):
        self.seconds = milliseconds / 1000

    def __call__(self, item):
        burn(self.seconds)
        return item


class Crop(Step):
    pass


class Blur(Step):
    pass


class Flip(Step):
    pass


class Scale(Step):
    pass


class Compose:
    def __init__(self, steps):
        self.steps = steps

    def __call__(self, item):
        for step in self.steps:
            item = step(item)
        return item


if __name__ == "__main__":
    pipeline = Compose([Crop(3), Blur(3 * float(sys.argv[2])), Flip(2), Scale(2)])
    for item in range(int(sys.argv[1])):
        pipeline(item)
