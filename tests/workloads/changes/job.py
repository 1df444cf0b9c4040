"""Loaders whose settings are arguments, so that a predicted change can really be made."""

import argparse
import os
import queue
import random
import socket
import socketserver
import threading
import time

from kit import Clock, crunch, decode, documents, jpegs, to_array, word_tokenizer

# isort: split
import numpy as np

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("kind", choices=["synthetic", "vision", "text", "remote", "threads"])
parser.add_argument("--workers", type=int, required=True)
parser.add_argument("--cores", type=int, default=2, help="binds the job, as taskset does")
parser.add_argument("--step", type=float, default=5, help="ms for which the trainer sleeps")
parser.add_argument("--step-work", type=float, default=0, help="ms for which the trainer computes")
parser.add_argument("--work", type=float, default=0, help="ms of CPU time in the row Warp, for each item")
parser.add_argument("--other-work", type=float, default=0, help="the same in the row Tint")
parser.add_argument("--python", type=float, default=0, help="the same in the row Count, which holds the GIL")
parser.add_argument("--sleep", type=float, default=0, help="ms in the row Fetch")
parser.add_argument("--uneven", action="store_true", help="one batch in seven takes five times as long")
parser.add_argument("--epoch", type=int, help="batches in an epoch [default: one that does not end]")
parser.add_argument("--init", type=float, default=0, help="ms for which a new worker sleeps")
parser.add_argument("--persistent", action="store_true")
parser.add_argument("--without", help="a transform to leave out")
OPTIONS = parser.parse_args()
BATCH = 4


def compute(milliseconds, work=lambda: crunch(0.1)):
    """Works by the thread's clock, so that the cost stays the same while a shared machine's speed drifts."""
    end = time.thread_time() + milliseconds / 1000
    while time.thread_time() < end:
        work()


class Fetch:
    def __call__(self, weight):
        if OPTIONS.sleep:
            time.sleep(weight * OPTIONS.sleep / 1000)


class Warp:
    def __call__(self, weight):
        compute(weight * OPTIONS.work)


class Tint:
    def __call__(self, weight):
        compute(weight * OPTIONS.other_work)


class Count:
    def __call__(self, weight):
        compute(weight * OPTIONS.python, lambda: sum(number & 3 for number in range(3000)))


class Compose:
    steps = [Fetch(), Warp(), Tint(), Count()]

    def __call__(self, index):
        weight = 5 if OPTIONS.uneven and index // BATCH % 7 == 3 else 1
        for step in self.steps:
            step(weight)
        return np.zeros(64, np.float32)


def synthetic():
    return Compose()


def vision():
    import torch
    from torchvision import transforms as t

    steps = [
        t.RandomResizedCrop(224, scale=(0.5, 0.6)),
        t.RandomHorizontalFlip(),
        t.ColorJitter(0.4, 0.4, 0.4, 0.1),
        t.GaussianBlur(5),
        t.ToTensor(),
        t.Normalize([0.5] * 3, [0.2] * 3),
    ]
    torch.manual_seed(0)
    files, transform = jpegs(), t.Compose([step for step in steps if type(step).__name__ != OPTIONS.without])
    return lambda index: transform(decode(files[index % len(files)]))


def text():
    tokenizer, texts = word_tokenizer(), documents(16, 20_000)

    class Tokenize:
        def __call__(self, text):
            return tokenizer.encode(text).ids

    class Mask:
        def __call__(self, tokens):
            return [0 if random.random() < 0.15 else token for token in tokens]

    class Compose:
        steps = [step for step in [Tokenize(), Mask()] if type(step).__name__ != OPTIONS.without]

        def __call__(self, index):
            item = texts[index % len(texts)]
            for step in self.steps:
                item = step(item)
            return np.array(item[:512])

    return Compose()


def remote():
    """Pictures from a server of the job's own, which answers after `--sleep`."""
    picture = jpegs(1, (320, 240))[0]

    class Store(socketserver.BaseRequestHandler):
        def handle(self):
            time.sleep(OPTIONS.sleep / 1000)
            self.request.sendall(picture)

    socketserver.ThreadingTCPServer.request_queue_size = 64
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Store)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def download(_index):
        with socket.create_connection(server.server_address) as connection, connection.makefile("rb") as file:
            return to_array(decode(file.read()))

    return download


def torch_loader(make):
    import torch

    class Items(torch.utils.data.Dataset):
        def __len__(self):
            return BATCH * (OPTIONS.epoch or 100_000)

        def __getitem__(self, index):
            return make(index)

    torch.set_num_threads(1)
    return torch.utils.data.DataLoader(
        Items(),
        BATCH,
        num_workers=OPTIONS.workers,
        persistent_workers=OPTIONS.persistent,
        worker_init_fn=lambda _: time.sleep(OPTIONS.init / 1000),
    )


def thread_loader(make):
    ready = queue.Queue(2 * OPTIONS.workers)

    def work():
        while True:
            ready.put([make(index) for index in range(BATCH)])

    for _ in range(OPTIONS.workers):
        threading.Thread(target=work, daemon=True).start()
    while True:
        yield ready.get()


def main():
    if OPTIONS.kind == "threads":
        loader = thread_loader(Compose())
    else:
        loader = torch_loader(globals()[OPTIONS.kind]())
    clock = Clock(3.5)
    for _ in clock.epochs(least=2 if OPTIONS.epoch else 1):
        for _batch in loader:
            with clock:
                compute(OPTIONS.step_work)
                time.sleep(OPTIONS.step / 1000)
            if clock.done and not OPTIONS.epoch:
                break
    clock.tell(BATCH, workers=OPTIONS.workers)


os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: OPTIONS.cores])
main()
