"""Four forked workers: one leaks beside a greater churn, one churns, one reads a shared list, one is steady.

Each does a fixed amount per second of wall time, so that a loaded machine changes little.
"""

import json
import multiprocessing
import time

STEPS = 200
kept = []
shared = [str(number) * 4 for number in range(600_000)]


def remember(_):
    kept.append(b"x" * (300 << 10))


def scratch(step):
    if step % 20 == 0:
        bytearray(40 << 20)


def browse(step):
    part = len(shared) // STEPS
    sum(len(text) for text in shared[step * part : (step + 1) * part])


def count(_):
    sum(range(100_000))


class Compose:
    def __init__(self, steps):
        self.steps = steps

    def __call__(self):
        for number in range(STEPS):
            for step in self.steps:
                step(number)
            time.sleep(0.04)


jobs = {"leak": [scratch, remember], "churn": [scratch], "copy_on_write": [browse], "steady": [count]}
workers = {
    name: multiprocessing.get_context("fork").Process(target=Compose(steps)) for name, steps in jobs.items()
}
for worker in workers.values():
    worker.start()
for worker in workers.values():
    worker.join()
print(json.dumps({name: worker.pid for name, worker in workers.items()}))
