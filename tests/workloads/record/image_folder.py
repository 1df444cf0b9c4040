"""A torchvision loader that logs its steps' CPU time: image_folder.py CPU_SECONDS.

With CPU_SECONDS of 0 it prints "ready" once its workers run, and reads the seconds from standard input.
"""

import mmap
import multiprocessing
import sys
import time
from pathlib import Path

import photos
import torch
import truth
from torch.utils.data import DataLoader, IterableDataset, default_collate
from torchvision import datasets, transforms


class FreshMemory:
    def __call__(self, image):
        with mmap.mmap(-1, 1 << 20, flags=mmap.MAP_PRIVATE) as fresh:
            for at in range(0, len(fresh), 4096):
                fresh[at] = 1
        return image


class Compose(transforms.Compose):
    def __call__(self, image):
        for transform in self.transforms:
            start = time.thread_time()
            image = transform(image)
            truth.add(type(transform).__name__, start)
        return image


def load(path):
    start = time.thread_time()
    image = datasets.folder.pil_loader(path)
    truth.add("Loader", start)
    return image


def collate(items):
    start = time.thread_time()
    batch = default_collate(items)
    truth.add("Collation", start)
    return batch


class Timed(IterableDataset):
    def __iter__(self):
        go.wait()
        index, end = 0, time.thread_time() + seconds.value / 2
        while time.thread_time() < end:
            index += 1
            yield folder[index % len(folder)]


photos.write(Path("photos"), 8)
steps = [
    transforms.RandomResizedCrop(224),
    transforms.RandomHorizontalFlip(),
    FreshMemory(),
    transforms.ToTensor(),
    transforms.Normalize([0.5] * 3, [0.25] * 3),
]
folder = datasets.ImageFolder("photos", Compose(steps), loader=load)
seconds, go = multiprocessing.RawValue("d", float(sys.argv[1])), multiprocessing.Event()
torch.set_num_threads(1)
batches = iter(DataLoader(Timed(), 16, num_workers=2, collate_fn=collate, multiprocessing_context="fork"))
if seconds.value == 0:
    print("ready", flush=True)
    seconds.value = float(input())
go.set()
for _ in batches:
    pass
