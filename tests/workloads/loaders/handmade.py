"""Loaders of plain functions, with no framework and a sleep for a step. Usage: handmade.py FUNCTION [fed]"""

import itertools
import multiprocessing
import os
import pickle
import queue
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
from kit import HOME, Clock, decode, dispatch, heavy_blur, jpegs, to_array, train_on_stream

FILES = jpegs(8)
STEPS = {"starved": 0.015, "fed": 0.15}


def load(index):
    return to_array(heavy_blur(decode(FILES[index % len(FILES)])))


def get_batch(_number=0):
    return np.stack([load(index) for index in range(8)])


def batches():
    while True:
        yield get_batch()


def generator():
    train_on_stream(batches(), 0.02, workers=0, costly="heavy_blur")


def function():
    clock = Clock()
    while not clock.done:
        _batch = get_batch()
        with clock:
            time.sleep(0.02)
    clock.tell(workers=0, costly="heavy_blur")


def prefetch(source):
    ready = queue.Queue(4)

    def fill():
        for batch in source:
            ready.put(batch)

    threading.Thread(target=fill, daemon=True).start()
    while True:
        yield ready.get()


def thread(how="starved"):
    train_on_stream(prefetch(batches()), STEPS[how], workers=1, costly="heavy_blur")


def thread_pool():
    def pooled():
        with ThreadPoolExecutor(2) as pool:
            while True:
                yield np.stack(list(pool.map(load, range(16))))

    train_on_stream(pooled(), 0.02, workers=2, costly="heavy_blur")


def process_pool(how="starved"):
    clock = Clock()
    with ProcessPoolExecutor(2) as pool:
        pending = [pool.submit(get_batch) for _ in range(4)]
        while not clock.done:
            _batch = pending.pop(0).result()
            pending.append(pool.submit(get_batch))
            with clock:
                time.sleep(STEPS[how])
    clock.tell(workers=2, costly="heavy_blur")


def imap():
    clock = Clock()
    with multiprocessing.Pool(2) as pool:
        for _batch in pool.imap(get_batch, range(10_000)):
            with clock:
                time.sleep(0.01)
            if clock.done:
                break
    clock.tell(workers=2, costly="heavy_blur")


def _worker_loop(ready):
    """Named as PyTorch's is, by chance."""
    while True:
        ready.put(list(get_batch()))


def namesake():
    ready = multiprocessing.Queue(4)
    multiprocessing.Process(target=_worker_loop, args=(ready,), daemon=True).start()
    train_on_stream(iter(ready.get, None), 0.005, workers=1, costly="heavy_blur")


def sibling(how="starved"):
    """Starts a producer and a trainer side by side, joined by a named pipe."""
    os.mkfifo(HOME / "batches")
    producer = subprocess.Popen([sys.executable, __file__, "produce"])
    subprocess.run([sys.executable, __file__, "consume", how], check=True)
    producer.wait()


def produce():
    with open(HOME / "batches", "wb", buffering=0) as pipe:
        try:
            for batch in batches():
                pickle.dump(batch, pipe)
        except BrokenPipeError:
            pass


def consume(how):
    clock = Clock()
    with open(HOME / "batches", "rb") as pipe:
        while not clock.done:
            _batch = pickle.load(pipe)
            with clock:
                time.sleep(STEPS[how])
    clock.tell(workers=1, costly="heavy_blur")


def count_pairs(tokens):
    counts = {}
    for pair in zip(tokens, tokens[1:]):
        counts[pair] = counts.get(pair, 0) + 1
    return len(counts)


def gil(how="starved"):
    """Three threads of pure Python, of which one runs at a time."""
    ready, tokens, clock = queue.Queue(6), list(range(100)) * 5000, Clock()

    def work():
        for _ in itertools.count():
            ready.put(count_pairs(tokens))

    for _ in range(3):
        threading.Thread(target=work, daemon=True).start()
    while not clock.done:
        _batch = ready.get()
        with clock:
            time.sleep(0.002 if how == "starved" else 0.2)
    clock.tell(workers=3, costly="count_pairs")


if __name__ == "__main__":
    dispatch(globals())
