"""Steps through the assembly and JIT kernels of real libraries: `libraries.py PART...`."""

import ctypes
import io
import sys

import numpy
import torch
from PIL import Image


def mkl():
    small, large = torch.rand(24, 24), torch.rand(64, 64)
    return lambda: (
        small @ small,
        large.T @ large,
        small.double() @ small.double(),
        small.exp(),
        small.tanh(),
    )


def onednn():
    images, weights = torch.rand(2, 16, 10, 10), torch.rand(16, 16, 3, 3)
    return lambda: torch.mkldnn_convolution(images, weights, None, (1, 1), (1, 1), (1, 1), 1)


def openblas():
    square = numpy.ones((40, 40), numpy.float32)
    return lambda: (square @ square.copy(), square @ square[0], numpy.linalg.inv(numpy.eye(12)))


def jpeg():
    def round_trip():
        file = io.BytesIO()
        Image.new("RGB", (32, 32), "teal").save(file, "JPEG")
        Image.open(file).load()

    return round_trip


torch.set_num_threads(1)
capture = ctypes.PyDLL("./capture.so")
capture.capture_open()
# Holding the work keeps its JIT code mapped until the memory is written.
works = [globals()[part]() for part in sys.argv[1:]]
for work in works:
    work()
    capture.capture_steps(1)
    work()
    capture.capture_steps(0)
capture.capture_close()
