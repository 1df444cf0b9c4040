"""A hand-made training loop that waits twice a step, and then collects garbage beside a busy thread."""

import gc
import hashlib
import sys
import threading
import time

EPOCHS, BATCHES = 3, 60


class Feed:
    def __init__(self, source):
        self.source, self.served = source, 0

    def __iter__(self):
        return self

    def __next__(self):
        if self.served == BATCHES:
            time.sleep(0.1)
            raise StopIteration
        time.sleep(0.003)
        self.served += 1


def relay(feed):
    yield from feed


def step():
    until = time.thread_time() + 0.002
    while time.thread_time() < until:
        pass
    time.sleep(0.004)


def bystander(done):
    block = bytes(1 << 24)
    while not done.is_set():
        hashlib.sha256(block)


def sweep():
    kept, done = [[] for _ in range(500_000)], threading.Event()
    threading.Thread(target=bystander, args=[done]).start()
    until = time.thread_time() + 0.4
    while time.thread_time() < until:
        gc.collect()
    done.set()
    return kept


print("ready", flush=True)
if "--wait" in sys.argv:
    input()
time.sleep(0.3)
for _ in range(EPOCHS):
    for _ in enumerate(relay(Feed(sys.argv))):
        step()
sweep()
