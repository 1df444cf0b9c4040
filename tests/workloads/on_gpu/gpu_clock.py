"""The truth of a job on a real GPU: when its kernels ran, by torch.profiler, and where its loop then was.

The profiler sees every kernel of the process, JAX's too. It slows launches, so a job that has
`unprofiled` among its arguments tells only its rate.
"""

import contextlib
import json
import os
import sys
import time

import numpy as np
import torch

SECONDS = float(os.environ.get("JOB_SECONDS", 5))
PROFILED = "unprofiled" not in sys.argv


class Clock:
    """Make one just before the loop. The truth leaves the first step out, unless the model is `warm`."""

    def __init__(self, warm=False):
        self.first = 0 if warm else 1
        if not torch.cuda.is_available():
            sys.exit("PyTorch finds no GPU that it can use")
        self.places = {"input": []}
        self.waits = self.places["input"]
        self.profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
        if PROFILED:
            self.profiler.start()
        self.asked()

    def asked(self):
        self.since = time.time_ns()

    def arrived(self):
        self.waits.append((self.since, time.time_ns()))

    @property
    def done(self):
        return len(self.waits) > 2 and self.waits[-1][1] - self.waits[1][1] >= SECONDS * 1e9

    @contextlib.contextmanager
    def at(self, place):
        start = time.time_ns()
        yield
        self.places.setdefault(place, []).append((start, time.time_ns()))

    def tell(self):
        first, last = self.waits[self.first][1], self.waits[-1][1]
        rate = round((len(self.waits) - self.first - 1) / (last - first) * 1e9, 3)
        shares = self.shares(first, last) if PROFILED else {}
        print("TRUTH", json.dumps({"batches_per_second": rate, **shares}), flush=True)

    def shares(self, first, last):
        def covered(spans):
            """For each microsecond of the run, whether it lies in one of `spans`."""
            inside = np.zeros((last - first) // 1000, bool)
            for start, end in spans:
                inside[max(0, (start - first) // 1000) : max(0, (end - first) // 1000)] = True
            return inside

        def share(inside):
            return round(float(inside.mean()), 4)

        self.profiler.stop()
        kernels, copies = [], []
        for event in self.profiler.profiler.kineto_results.events():
            if event.device_type() == torch.autograd.DeviceType.CUDA and not event.is_user_annotation():
                kind = copies if event.name().startswith("Memcpy") else kernels
                kind.append((event.start_ns(), event.start_ns() + event.duration_ns()))
        idle = ~covered(kernels)
        return {
            "lost": share(covered(self.waits)),
            "gpu_busy": share(~idle),
            "only_copying": share(idle & covered(copies)),
            "idle_in": {place: share(idle & covered(spans)) for place, spans in self.places.items()},
        }
