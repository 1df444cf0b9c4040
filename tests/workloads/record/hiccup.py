"""A loader thread without any library, which stalls once for some seconds. It prints when, as Unix time."""

import queue
import sys
import threading
import time

STALL = float(sys.argv[1])


def reconnect():
    print("ready", flush=True)
    print(time.time(), flush=True)
    time.sleep(STALL)


def augment():
    end = time.thread_time() + 0.01
    while time.thread_time() < end:
        pass


def produce(batches):
    for number in range(120):
        if number == 60:
            reconnect()
        augment()
        batches.put(number)


batches = queue.Queue(2)
threading.Thread(target=produce, args=(batches,), daemon=True).start()
for _ in range(120):
    batch = batches.get()
    time.sleep(0.03)
