"""Loaders that no rule knows, feeding a model that computes. Usage: homegrown.py FUNCTION [fed]"""

import collections
import io
import itertools
import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Client, Listener
from queue import Queue

import numpy as np
import torch
from kit import HOME, Clock, dispatch, leave
from parts import Net, learn
from tqdm import tqdm

WAVES = np.random.default_rng(0).standard_normal((16, 160_000))
DEPTHS = {"starved": 2, "fed": 24}


def spectrogram(wave):
    frames = np.lib.stride_tricks.sliding_window_view(wave, 512)[::256]
    return np.abs(np.fft.rfft(frames))[:32, :32].astype(np.float32)


def fit(batches, how="starved", **truth):
    model, clock = Net(DEPTHS[how]), Clock()
    for _number, batch in enumerate(tqdm(batches, file=io.StringIO())):
        with clock:
            learn(model, batch)
        if clock.done:
            break
    clock.tell(**truth)


def read():
    yield from itertools.cycle(WAVES)


def trim(waves):
    for wave in waves:
        yield wave[:120_000]


def equalise(waves):
    for wave in waves:
        yield wave.argsort()[:64] / len(wave)


def group(items):
    while True:
        yield torch.from_numpy(np.stack([next(items) for _ in range(8)])).float()


def stages():
    """The cost is in the body of a generator in the middle of the chain."""
    fit(group(equalise(trim(read()))), workers=0, costly="equalise")


def mapped():
    fit(group(map(spectrogram, trim(read()))), workers=0, costly="spectrogram")


class Corpus:
    def sample(self):
        return np.stack([spectrogram(wave) for wave in WAVES])


class Experiment:
    def __init__(self):
        self.corpus, self.model, self.clock = Corpus(), Net(), Clock()

    def run(self):
        while not self.clock.done:
            inputs = self.corpus.sample()
            with self.clock:
                self.model.zero_grad()
                loss = self.model(inputs)
                loss.backward()


def method():
    experiment = Experiment()
    experiment.run()
    experiment.clock.tell(workers=0, costly="spectrogram")


class Feeder:
    def __init__(self):
        self.ready = Queue(2)
        threading.Thread(target=self._worker_loop, daemon=True).start()

    def _worker_loop(self):
        while True:
            self.ready.put(Corpus().sample())

    def __iter__(self):
        return self

    def __next__(self):
        return self.ready.get()


def feeder(how="starved"):
    fit(Feeder(), how, workers=1, costly="spectrogram")


class Lookahead:
    def __init__(self, pool):
        self.pool = pool

    def __iter__(self):
        pending = collections.deque()
        while True:
            pending.append(self.pool.submit(Corpus().sample))
            if len(pending) > 2:
                yield pending.popleft().result()


def futures(how="starved"):
    with ThreadPoolExecutor(1) as pool:
        fit(Lookahead(pool), how, workers=1, costly="spectrogram")


class Server(multiprocessing.Process):
    def __init__(self, pipe):
        super().__init__(daemon=True)
        self.pipe = pipe

    def run(self):
        while True:
            self.pipe.send(Corpus().sample())


def namesake_trainer():
    """Here it is the training loop that has the name of PyTorch's worker."""

    def _worker_loop(pipe):
        model, clock = Net(2), Clock()
        while not clock.done:
            batch = pipe.recv()
            with clock:
                learn(model, batch)
        clock.tell(workers=1, costly="spectrogram")

    ours, theirs = multiprocessing.Pipe(duplex=False)
    Server(theirs).start()
    _worker_loop(ours)


def stock(shelf):
    for wave in itertools.cycle(WAVES):
        shelf.put(np.stack([spectrogram(wave) for _ in range(10)]))


def process_queue():
    """Without a timeout, `get` waits in the call that reads. Each wait is as short as a hand-over can be."""
    shelf = multiprocessing.Queue(2)
    multiprocessing.Process(target=stock, args=(shelf,), daemon=True).start()
    model, clock = Net(1), Clock()
    while not clock.done:
        batch = shelf.get()
        with clock:
            learn(model, batch)
    clock.tell(workers=1, costly="spectrogram")


def serve(listener):
    with listener.accept() as client:
        try:
            while True:
                client.send(Corpus().sample())
        except ConnectionError:
            pass


def daemon():
    """The producer is an orphan, reached through a socket."""
    listener = Listener(str(HOME / "socket"))
    if os.fork() == 0:
        if os.fork() == 0:
            serve(listener)
        os._exit(0)
    os.wait()
    with Client(listener.address) as server:
        fit((server.recv() for _ in itertools.count()), workers=1, costly="spectrogram")


if __name__ == "__main__":
    dispatch(globals())
    leave()
