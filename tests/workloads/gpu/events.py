"""Gives PyTorch the pretend driver's events.

As a script, it gets a batch in each of several situations, and prints how many events the probe queued.
"""

import ctypes
import json
import os
import threading
import time

import torch
from cuda import runtime

driver = ctypes.CDLL("./libevents.so")
context, capturing, recorded = (
    ctypes.c_long.in_dll(driver, name) for name in ["context", "capturing", "recorded"]
)
stream = 0
torch._C._cuda_getCurrentRawStream = lambda _: stream


def start_cuda():
    torch.cuda._initialized = True


def backward():
    torch.ones(1, requires_grad=True).backward()


def count(situation):
    # A pause after one slow measurement would hide this one.
    time.sleep(0.3)
    before = recorded.value
    next(batches)
    counts[situation] = recorded.value - before


if __name__ == "__main__":
    runtime.start(1)
    batches, counts = iter(torch.utils.data.DataLoader(range(100))), {}
    backward()
    count("before CUDA")
    start_cuda()
    count("before a backward pass")
    backward()
    count("idle")
    runtime.launch(500_000)
    count("busy")
    thread = threading.Thread(target=count, args=["on another thread"])
    thread.start()
    thread.join()
    capturing.value = 7
    count("beside a capture")
    stream = 7
    count("in a capture")
    capturing.value = -1
    count("on another stream")
    stream, context.value = 0, 0
    count("with no context")
    context.value = 2
    count("after a reset")
    backward()
    count("after a reset and a backward pass")
    if not os.fork():
        backward()
        count("in a forked child")
        os._exit(0)
    assert os.wait()[1] == 0 and driver.capture_mode() == 0
    print(json.dumps(counts))
