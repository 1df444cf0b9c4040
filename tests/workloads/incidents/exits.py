"""Scripts that leave a producer behind, in the way that the first argument says.

A comment `# NAME` marks the line to be blamed. Each prints `ready` as it ends.
"""

import concurrent.futures
import multiprocessing
import queue
import sys
import threading
import time

KIND = sys.argv[1]
forking = multiprocessing.get_context("fork")
batches = queue.Queue(2) if KIND in ("thread", "executor", "uploads") else forking.Queue(2)


def produce(count=sys.maxsize):
    for _ in range(count):
        batches.put(bytes(1 << 20))  # producer


def finish_up():
    time.sleep(3600)


if KIND == "executor":
    concurrent.futures.ThreadPoolExecutor(1).submit(produce)
elif KIND == "process":
    forking.Process(target=produce).start()
elif KIND in ("joined", "drains"):
    producer = forking.Process(target=produce, args=(3,))
    producer.start()
else:
    threading.Thread(target=produce, daemon=KIND == "uploads").start()

batches.get()
print("ready", flush=True)
if KIND == "joined":
    producer.join()
# In these two, what waits at its exit has good reason to.
if KIND == "uploads":
    threading.Thread(target=finish_up).start()
if KIND == "drains":
    finish_up()
