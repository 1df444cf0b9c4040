"""Waits, and then runs two steps that together last about one tick. Usage: after_a_wait.py SECONDS"""

import json
import random
import sys
import time


def spin():
    end = time.perf_counter() + 0.002
    while time.perf_counter() < end:
        pass


def first():
    spin()


def second():
    spin()


spent, end = {"first": 0.0, "second": 0.0}, time.monotonic() + float(sys.argv[1])
while time.monotonic() < end:
    time.sleep(random.uniform(0.001, 0.003))
    for step in (first, second):
        start = time.thread_time()
        step()
        spent[step.__name__] += time.thread_time() - start
print(json.dumps(spent))
