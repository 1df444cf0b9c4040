"""Trains on the pretend GPU in one state after another: train.py SECONDS STATE...

For each it prints a line of JSON with its time on the wall clock, and what the device says of that time.
"""

import io
import json
import os
import sys
import time
from dataclasses import dataclass, replace

import events
import torch
from cuda import runtime
from PIL import Image, ImageFilter
from torch.utils.data import DataLoader, Dataset

ROCM = "ROCM" in os.environ


@dataclass
class State:
    """Times are in microseconds."""

    workers: int = 1
    loading: int = 1000
    kernels: int = 20
    kernel: int = 1500
    staging: int = 0
    syncs: bool = False
    # Python after the last launch, as an optimiser runs it.
    python: int = 0
    blurs: bool = False
    frees: int = 0
    # Python of the loop's own after each step, and a checkpoint of this length in every twentieth.
    tallies: int = 0
    saves: int = 0
    # The loader copies each batch to the GPU itself, and in that waits for the step before.
    moves: bool = False
    # A last kernel, which the backward pass queues.
    last: int = 0


STATES = {
    "starved": State(loading=75_000, syncs=True),
    "fed": State(kernel=5000, syncs=True),
    "hidden": State(workers=0, loading=15_000),
    "launch-bound": State(kernels=4000, kernel=2),
    "pageable": State(staging=24_000),
    "sync": State(syncs=True, python=20_000),
    "in-loop": State(kernel=300, blurs=True),
    "frees": State(frees=20_000),
    "mixed": State(workers=0, loading=25_000, syncs=True, tallies=15_000, saves=300_000),
    "moves": State(moves=True),
    "idle-early": State(workers=0, loading=30_000, kernels=4000, kernel=2, last=32_000),
}
CURES = {
    "starved": {"workers": 3},
    "hidden": {"workers": 2},
    "launch-bound": {"kernels": 2000, "kernel": 4},
    "pageable": {"staging": 12_000},
    "sync": {"syncs": False},
}
STATES.update({f"{name}-cured": replace(STATES[name], **cure) for name, cure in CURES.items()})


class Slow(Dataset):
    def __init__(self, state):
        self.state = state

    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        time.sleep(self.state.loading / 1e6)
        return index


class Net(torch.nn.Module):
    def forward(self, state):
        for _ in range(state.kernels):
            runtime.launch(state.kernel)  # where: launch-bound


class Update(torch.nn.Module):
    def forward(self, state):
        end = time.monotonic() + state.python / 1e6
        while time.monotonic() < end:
            pass


class Weights:
    def __init__(self, state):
        self.state = state

    def __reduce__(self):
        time.sleep(self.state.saves / 1e6)
        return int, ()


def move(items):
    return runtime.upload_with_rocm() if ROCM else runtime.upload(0, False)


def idle_seconds():
    """A clock that runs only while the GPU idles."""
    return time.monotonic() - runtime.busy_seconds()


def train(name, seconds):
    state, net, update, photo = STATES[name], Net(), Update(), Image.new("RGB", (900, 900))
    marks, tallied, saved, starved, asked = [], 0, 0, 0, idle_seconds()
    workers, collate = (0, move) if state.moves else (state.workers, list)
    for _ in DataLoader(Slow(state), num_workers=workers, collate_fn=collate):
        starved += idle_seconds() - asked
        marks.append((time.time(), runtime.busy_seconds(), tallied, saved, starved))
        if marks[-1][0] - marks[0][0] > seconds:
            break
        if state.blurs:
            photo.filter(ImageFilter.GaussianBlur(5))  # where: in-loop
        runtime.upload(state.staging, not state.staging)  # where: pageable
        net(state)
        if state.last:
            runtime.launch(state.last)
            events.start_cuda()
            events.backward()
        if state.syncs:
            runtime.item()  # where: sync
        update(state)
        if state.frees:
            runtime.release(state.frees)  # where: frees
        began = time.monotonic()
        if state.tallies:
            all(time.monotonic() < began + state.tallies / 1e6 for _ in range(10**9))  # where: mixed
        tallied, began = tallied + time.monotonic() - began, time.monotonic()
        if state.saves and len(marks) % 20 == 0:
            torch.save(Weights(state), io.BytesIO())
        saved, asked = saved + time.monotonic() - began, idle_seconds()
    # The recorder needs a moment to find the GPU, and the queue to fill.
    marks = marks[len(marks) // 5 :]
    (start, *before), (end, *after) = marks[0], marks[-1]
    rates = {
        key: (b - a) / (end - start)
        for key, a, b in zip(["busy", "other", "checkpoint", "data"], before, after)
    }
    rates["batches_per_second"] = (len(marks) - 1) / (end - start)
    print(json.dumps({"state": name, "start": start, "end": end, **rates}), flush=True)


torch.set_num_threads(1)
if ROCM:
    runtime.start_rocm()
else:
    runtime.start(1)
    time.sleep(1.5)
for name in sys.argv[2:]:
    train(name, float(sys.argv[1]))
