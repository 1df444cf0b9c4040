"""Loops on PyTorch whose shape misleads. Usage: shapes_torch.py FUNCTION"""

import multiprocessing
import os
import queue
import select
import subprocess
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

from clocks import WaitClock, time_alone, train_in_epochs, train_on_stream
from kit import HOME, crunch, dispatch, encoded, picture, tell

# isort: split
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset
from torch_models import learner, perceptron


class Made(Dataset):
    def __init__(self, length, make):
        self.length, self.make = length, make

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.make(index)


def simulate(index):
    crunch(4)
    return torch.ones(64, 64)


def crowded_cores():
    """Nobody waits, but the step's threads need every core, and the workers take some."""
    cores = len(os.sched_getaffinity(0))
    torch.set_num_threads(cores)
    step, blank = learner(perceptron(64, 768)), torch.ones(4 * cores, 64, 64)
    alone, clock = time_alone(lambda: step(blank)), WaitClock()
    clock.begin_epoch()
    for batch in DataLoader(Made(1_000_000, simulate), 4 * cores, num_workers=cores):
        with clock:
            step(batch)
        if clock.done:
            break
    truth = clock.figures(clock.waits)
    waited = truth.pop("lost")
    slowed = round((1 - waited) / truth["batches_per_second"] / alone, 2)
    tell(**truth, waited=waited, step_slowed_by=slowed, workers=cores, costly="simulate")


class Replay:
    def __init__(self, clock):
        self.clock, self.rng = clock, np.random.default_rng(0)
        self.memory = list(self.rng.random((5000, 64), np.float32))

    def draw(self):
        self.clock.asked()
        rows = [self.memory[self.rng.integers(len(self.memory))].clip(0.1, 0.9) for _ in range(768)]
        batch = torch.from_numpy(np.stack(rows))
        self.clock.arrived()
        return batch


def three_call_sites():
    """No loader object. Two models and a check each draw their own batches from a replay buffer."""
    clock, critic, actor = WaitClock(), perceptron(64, 192), perceptron(64, 128)
    replay, train_critic, train_actor = Replay(clock), learner(critic), learner(actor)
    while not clock.done:
        for _ in range(3):
            train_critic(replay.draw())
        states = replay.draw()
        train_actor(states)
        with torch.inference_mode():
            actor(replay.draw())
    clock.tell(workers=0)


def measure_loudness(seed):
    crunch(12)
    return np.random.default_rng(seed).random(16_384, np.float32)


def add_reverb(clip):
    return np.convolve(clip, clip[:512], "same")[:4096].reshape(64, 64) / 512


def pool_before_training():
    """Processes prepare the clips and then idle. The loader has no workers."""
    with ProcessPoolExecutor(2) as pool:
        clips = list(pool.map(measure_loudness, range(256)))
        loader = DataLoader(Made(len(clips), lambda index: add_reverb(clips[index])), 8, shuffle=True)
        train_in_epochs(loader, learner(perceptron(64, 256)), workers=0, costly="add_reverb")


class Clips:
    """It reads everything as it is made."""

    def __init__(self):
        self.clips = [measure_loudness(seed) for seed in range(384)]

    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        return add_reverb(self.clips[index % len(self.clips)])


def built_in_the_loop():
    """The line that asks for batches first builds the dataset, which takes longer than loading ever does."""
    clock, step = WaitClock(), learner(perceptron(64, 256))
    clock.begin_epoch()
    for batch in DataLoader(Clips(), 8):
        with clock:
            step(batch)
        if clock.done:
            break
    clock.tell(workers=0, costly="add_reverb")


def look_up(index):
    crunch(0.5)
    return index


def render(index):
    crunch(4)
    return torch.ones(64, 64)


def serial_stage():
    """The cheap stage has three threads, and the costly one has one."""
    from torchdata import nodes

    node = nodes.ParallelMapper(nodes.IterableWrapper(range(1_000_000)), look_up, num_workers=3)
    node = nodes.ParallelMapper(node, render, num_workers=1)
    loader = nodes.Loader(nodes.Mapper(nodes.Batcher(node, 8), torch.stack))
    train_on_stream(loader, learner(perceptron(64, 256)), costly="render")


def few_shots():
    """A loop over steps, which starts its three batches again whenever they run out."""
    loader = DataLoader(Made(3, simulate), num_workers=1, persistent_workers=True)
    step, clock, batches = learner(perceptron(64, 64)), WaitClock(), iter(())
    while not clock.done:
        try:
            batch = next(batches)
        except StopIteration:
            clock.epochs += 1
            batches = iter(loader)
            batch = next(batches)
        with clock:
            step(batch)
    clock.tell(workers=1, costly="simulate")


def zipped():
    """Two loaders of one kind feed each step, and only the first is slow."""
    clock, step = WaitClock(), learner(perceptron(64, 256))
    slow = DataLoader(Made(240, simulate), 8, num_workers=1)
    quick = DataLoader(Made(240, lambda index: torch.ones(64, 64)), 8, num_workers=1)
    while not clock.done:
        clock.begin_epoch()
        for pair in zip(slow, quick):
            with clock:
                step(torch.cat(pair))
    clock.tell(workers=1, costly="simulate")


def logging_thread():
    """A thread writes a picture now and then. The loader has no workers."""

    def log():
        while True:
            encoded(picture((200, 200)), "PNG")
            time.sleep(0.3)

    threading.Thread(target=log, daemon=True).start()
    loader = DataLoader(Made(1_000_000, simulate), 8)
    train_on_stream(loader, learner(perceptron(64, 256)), workers=0, costly="simulate")


def mount_archive():
    select.select([], [], [], 2.0)


class Shards(IterableDataset):
    def __iter__(self):
        for shard in range(1_000_000):
            if shard == 5:
                mount_archive()
            yield from torch.ones(64, 64, 64)


def cold_shard():
    """The loader is far ahead, but for one shard that takes two seconds to open."""
    loader = DataLoader(Shards(), 8, num_workers=1)
    train_on_stream(loader, learner(perceptron(64, 768)), workers=1, costly="mount_archive")


class Ahead(DataLoader):
    """The trainer opens the loader, and another thread asks it."""

    def __iter__(self):
        batches, ready = super().__iter__(), queue.Queue(1)

        def fill():
            for batch in batches:
                ready.put(batch)
            ready.put(None)

        threading.Thread(target=fill, daemon=True).start()
        return iter(ready.get, None)


def opened_for_a_thread():
    train_in_epochs(Ahead(Made(400, lambda index: torch.ones(64, 64)), 8), learner(perceptron(64, 768)))


def piped():
    """The batches come through a pipe, from a program that mostly sleeps."""
    size, step, clock = 512 * 64 * 4, learner(perceptron(64, 256)), WaitClock()
    script = f"while head -c {size} /dev/zero; do sleep 0.03; done"
    with subprocess.Popen(script, shell=True, stdout=subprocess.PIPE) as source:
        while not clock.done:
            data = source.stdout.read(size)
            with clock:
                step(torch.frombuffer(bytearray(data), dtype=torch.float32).view(-1, 64))
    clock.tell()


def two_lines():
    """No loader object. One line picks rows of a table, and a cheaper one makes them a tensor."""
    import pandas as pd

    table = pd.DataFrame(np.ones((50_000, 64), np.float32)).assign(user=np.arange(50_000) % 100)
    step, clock = learner(perceptron(64, 512)), WaitClock()
    while not clock.done:
        rows = table.groupby("user").sample(5)
        batch = torch.tensor(rows.drop(columns="user").to_numpy())
        with clock:
            step(batch)
    clock.tell(workers=0)


def random_tasks():
    """Each step draws one of three loaders."""
    step, clock, rng = learner(perceptron(64, 768)), WaitClock(), np.random.default_rng(0)
    tasks = [iter(DataLoader(Made(1_000_000, lambda index: torch.ones(64, 64)), 8)) for _ in range(3)]
    while not clock.done:
        batch = next(tasks[rng.integers(3)])
        with clock:
            step(batch)
    clock.tell(workers=0)


def shared_lock():
    """Both workers read under one lock, so that a third would gain nothing."""
    lock = multiprocessing.Lock()

    def read(index):
        with lock:
            time.sleep(0.006)
        return torch.ones(64, 64)

    loader = DataLoader(Made(1_000_000, read), 8, num_workers=2)
    train_on_stream(loader, learner(perceptron(64, 512)), workers=2)


def download(index):
    time.sleep(0.002)
    return {"rows": torch.ones(64, 64)}


def accumulating():
    """The Trainer takes all of an update's batches before it steps on any. The worker could keep up."""
    import transformers

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = perceptron(64, 768)

        def forward(self, rows):
            return {"loss": self.layers(rows).square().mean()}

    class TimedTrainer(transformers.Trainer):
        def get_batch_samples(self, *arguments):
            clock.asked()
            batches = super().get_batch_samples(*arguments)
            clock.arrived()
            self.control.should_training_stop = clock.done
            return batches

    clock, each = WaitClock(), 16
    settings = transformers.TrainingArguments(
        str(HOME),
        gradient_accumulation_steps=each,
        dataloader_num_workers=1,
        use_cpu=True,
        report_to=[],
        save_strategy="no",
        disable_tqdm=True,
    )
    TimedTrainer(Net(), settings, train_dataset=Made(100_000, download)).train()
    truth = clock.figures(clock.waits)
    tell(**truth | {key: each * truth[key] for key in ("batches", "batches_per_second")}, workers=1)


def submitted_steps():
    """The loop takes the batches, and an executor's threads take turns to step on them."""
    step, threads = learner(perceptron(64, 2048)), ThreadPoolExecutor(3)
    list(threads.map(time.sleep, [0.01] * 3))
    loader = DataLoader(Made(100_000, lambda _: torch.ones(64)), 32)
    train_on_stream(loader, lambda batch: threads.submit(step, batch).result())


def second_model():
    """Now and then a thread trains another model, from a loader of its own."""

    def train_aside():
        step = learner(perceptron(64, 64))
        for batch in DataLoader(Made(100_000, lambda _: torch.ones(64)), 8):
            step(batch)
            time.sleep(0.05)
            if ended.is_set():
                return

    ended = threading.Event()
    threading.Thread(target=train_aside).start()
    loader = DataLoader(Made(100_000, lambda index: add_reverb(measure_loudness(index))), 8)
    train_on_stream(loader, learner(perceptron(64, 1024)), workers=0)
    ended.set()


dispatch(globals())
