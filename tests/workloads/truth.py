"""Logs the CPU time of a workload's own steps, for the tests to hold reports against.

Time a step from its caller, so that no wrapper stands between a container and its transforms:

    start = time.thread_time()
    image = transform(image)
    truth.add(type(transform).__name__, start)
"""

import atexit
import json
import multiprocessing.util
import os
import time

totals = {}
_owner = None


def add(step, start):
    """Charges the thread's CPU time since `start` to `step`."""
    global _owner
    spent = time.thread_time() - start
    if _owner != os.getpid():
        _owner = os.getpid()
        totals.clear()
        atexit.register(save)
        # Workers leave through os._exit, which skips atexit.
        multiprocessing.util.Finalize(None, save, exitpriority=0)
    totals[step] = totals.get(step, 0.0) + spent


def save():
    if _owner == os.getpid():
        with open(f"{_owner}.truth", "w") as log:
            json.dump(totals, log)
