"""Loops that train a transformer, each in its own way: language.py LOOP [NUMBER]."""

import itertools
import sys
import tempfile
import time

import numpy as np
import torch
from gpu_clock import Clock
from torch import nn
from torch.utils.data import DataLoader, Dataset

NUMBER = int(sys.argv[2]) if len(sys.argv) > 2 else 0
WORDS, LENGTH, BATCH = 4096, 512, 16


class Sentences(Dataset):
    def __init__(self, seconds, size=10**6):
        self.seconds, self.size = seconds, size

    def __len__(self):
        return self.size

    def __getitem__(self, _):
        end = time.thread_time() + self.seconds
        while time.thread_time() < end:
            sum(range(1000))
        return torch.randint(WORDS, (LENGTH,))


class Model(nn.Module):
    def __init__(self, depth=4):
        super().__init__()
        layers = [nn.TransformerEncoderLayer(768, 12, batch_first=True) for _ in range(depth)]
        self.layers = nn.Sequential(nn.Embedding(WORDS, 768), *layers, nn.Linear(768, WORDS))

    def forward(self, words):
        return nn.functional.cross_entropy(self.layers(words).flatten(0, 1), words.flatten())


def sentences(seconds, workers, size=10**6):
    return DataLoader(Sentences(seconds, size), BATCH, num_workers=workers, pin_memory=True)


def update(words):
    model(words.cuda(non_blocking=True)).backward()
    optimizer.step()
    optimizer.zero_grad()


def timed(clock, batches):
    clock.asked()
    for batch in batches:
        clock.arrived()
        yield batch
        if clock.done:
            return
        clock.asked()


def no_loader():
    """A function cuts each batch from a mapped file, after NUMBER milliseconds of waiting for storage."""
    with tempfile.NamedTemporaryFile() as file:
        np.random.randint(WORDS, size=10**7, dtype=np.uint16).tofile(file.name)

        def get_batch():
            data = np.memmap(file.name, np.uint16, "r")
            time.sleep(NUMBER / 1000)
            starts = np.random.randint(len(data) - LENGTH, size=BATCH)
            return torch.from_numpy(np.stack([data[at : at + LENGTH] for at in starts]).astype(np.int64))

        clock = Clock()
        while not clock.done:
            clock.asked()
            words = get_batch()
            clock.arrived()
            update(words.pin_memory())
    return clock


def read_in_the_step():
    """The loader keeps up, but one line of the step reads a large file and copies it to the GPU."""
    with tempfile.NamedTemporaryFile() as file:
        np.ones(30 << 20, np.float32).tofile(file.name)
        clock = Clock()
        for words in timed(clock, sentences(0, 2)):
            with clock.at("other"):
                torch.from_numpy(np.fromfile(file.name, np.float32)).cuda()  # read
            update(words)
    return clock


def resumed():
    """It throws away the batches that an earlier run has seen."""
    clock = Clock()
    for words in timed(clock, itertools.islice(sentences(0.004, 8), 250, None)):
        update(words)
    return clock


def freeing():
    clock = Clock()
    for words in timed(clock, sentences(0, 2)):
        update(words)
        with clock.at("free"):
            torch.cuda.empty_cache()  # free
    return clock


def recorded():
    """torch.compile turns the model into CUDA graphs."""
    model.compile(mode="reduce-overhead")
    for _ in range(4):
        update(torch.zeros(BATCH, LENGTH).long())
    clock = Clock(warm=True)
    for words in timed(clock, sentences(0.002, NUMBER)):
        update(words)
    return clock


def short_epochs():
    """Workers start anew for every 20 batches."""
    clock, loader = Clock(), sentences(0.003, 4, size=20 * BATCH)
    for words in timed(clock, itertools.chain.from_iterable(itertools.repeat(loader))):
        update(words)
    return clock


def accelerated():
    """accelerate's loader copies each batch, and there waits for the step before."""
    import accelerate

    accelerator, clock = accelerate.Accelerator(), Clock()
    for words in timed(clock, accelerator.prepare(sentences(0.004, NUMBER))):
        update(words)
    return clock


torch.set_num_threads(1)
torch.set_float32_matmul_precision("high")
model = Model(1 if sys.argv[1] == "recorded" else 4).cuda()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
globals()[sys.argv[1]]().tell()
