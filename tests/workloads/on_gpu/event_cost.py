"""What the probe's CUDA events add to a step of 20 ms in which the GPU runs out of work. Run it recorded.

It turns them on and off in turns, and times only the calls that the probe wraps.
"""

import json
import statistics
import sys
import time

import torch

STEP = 0.02
weight = torch.ones(1, device="cuda", requires_grad=True)
batches, gaps = iter(torch.utils.data.DataLoader(range(10**6))), sys.modules["_feedscope_probe.gaps"]
weight.sum().backward()
costs = {gaps.timer: [], None: []}
# Autograd's thread would wake at times that vary by more than is to be measured.
with torch.autograd.set_multithreading_enabled(False):
    # A pause after a measurement would end in the other turn, so each turn is long.
    for timer in [*costs] * 2:
        gaps.timer = timer
        for step in range(125):
            loss, began = weight.sum(), time.perf_counter()
            loss.backward()
            next(batches)
            # At first the probe spends the time that it has saved up.
            if step >= 25:
                costs[timer].append(time.perf_counter() - began)
            while time.perf_counter() < began + STEP:
                pass
on, off = map(statistics.mean, costs.values())
print("TRUTH", json.dumps({"share_of_step": (on - off) / STEP}))
