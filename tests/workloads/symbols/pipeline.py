"""Two transforms, each of which runs its own library."""

import ctypes
import time

BLUR = ctypes.CDLL("./blur.so")
CROP = ctypes.CDLL("./crop.so")


class Blur:
    def __call__(self, item):
        BLUR.work()
        return item


class Crop:
    def __call__(self, item):
        CROP.work()
        return item


class Compose:
    def __init__(self, transforms):
        self.transforms = transforms

    def __call__(self, item):
        for transform in self.transforms:
            item = transform(item)
        return item


pipeline = Compose([Blur(), Crop()])
while time.process_time() < 1:
    pipeline(None)
