"""Spends CPU time in MKL's and oneDNN's kernels, which have no CFI. Prints its pid once it is warm."""

import os
import sys
import time

import torch

torch.set_num_threads(1)
square, images = torch.rand(384, 384), torch.rand(8, 32, 48, 48)
weights = torch.rand(32, 32, 3, 3)


def multiply():
    square @ square


def convolve():
    torch.mkldnn_convolution(images, weights, None, (1, 1), (1, 1), (1, 1), 1)


convolve()
print(os.getpid(), flush=True)
end = time.process_time() + float(sys.argv[1])
while time.process_time() < end:
    multiply()
    convolve()
