"""Every kind of loader, each with steps of its own names. Prints all that tracing must not change."""

import copy
import hashlib
import os
import pickle
import random
import sys
import time
import traceback

import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, get_worker_info

# Spawned workers import this file too, and can do without the seconds that these take.
if __name__ == "__main__":
    from torchvision import datasets, transforms
    from torchvision.transforms import v2


class Compose:
    def __init__(self, steps):
        self.steps = steps

    def __call__(self, value):
        for step in self.steps:
            value = step(value)
        return value


class Noise:
    def __call__(self, value):
        return value + random.random()


class Spawned(Noise):
    pass


class Served(Noise):
    pass


class Kept(Noise):
    def __call__(self, value):
        return super().__call__(value) + 1


class Streamed(Noise):
    pass


class Rebuilt(Noise):
    pass


class Late:
    def __call__(self, value):
        # Holds the first batch back until the trainer has surely had the second.
        if value == 0:
            while not os.path.exists("overtaken"):
                time.sleep(0.01)
        elif value == 3:
            time.sleep(1)
            open("overtaken", "w").close()
        return value


class Fails:
    def __call__(self, value):
        raise ValueError("as it should")


def double(value):
    return 2 * value


def halve(value):
    return value / 2


class Numbers(Dataset):
    def __init__(self, count, transform):
        self.count, self.transform = count, transform

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.transform(float(index))


class Improvised(Numbers):
    def __getitem__(self, index):
        return self.finish(transforms.Compose([Rebuilt()])(halve(index)))

    def finish(self, value):
        return -value


class Stream(IterableDataset):
    transform = Compose([Streamed()])

    def __iter__(self):
        for index in range(7 if get_worker_info().id else 3):
            yield self.transform(index)


def show(name, loader, epochs=1):
    torch.manual_seed(1)
    random.seed(1)
    digest = hashlib.sha256()
    for _ in range(epochs):
        for batch in loader:
            for part in batch if isinstance(batch, list) else [batch]:
                digest.update(part.numpy().tobytes())
            # A checkpoint in the middle of an epoch.
            if name != "v1":
                digest.update(pickle.dumps(loader.dataset))
    print(name, digest.hexdigest())


def show_failure(workers):
    try:
        next(iter(DataLoader(Numbers(1, Compose([Fails()])), num_workers=workers)))
    except ValueError:
        print(traceback.format_exc())


def main():
    os.makedirs("images/cats", exist_ok=True)
    for number in range(12):
        Image.effect_mandelbrot((64, 48), (-2, -1, 1, 1), number + 2).save(f"images/cats/{number}.jpg")
    old = [
        transforms.RandomResizedCrop(16),
        transforms.RandomApply([transforms.ColorJitter(0.4)], p=1),
        transforms.ToTensor(),
        transforms.Lambda(lambda image: image + 1),
    ]
    photos = datasets.ImageFolder("images", transforms.Compose(old))
    show("v1", DataLoader(photos, batch_size=4, shuffle=True, num_workers=2), epochs=2)

    new = v2.Compose([v2.ToImage(), v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32), double])
    classes = dict(vars(v2.Transform))
    show("v2", DataLoader(Subset(datasets.ImageFolder("images", new), range(10)), batch_size=4))
    print(classes == dict(vars(v2.Transform)), type(copy.deepcopy(new).transforms[3]), type(halve))

    for method, step in [("spawn", Spawned()), ("forkserver", Served())]:
        numbers = Numbers(6, Compose([step]))
        show(method, DataLoader(numbers, batch_size=2, num_workers=1, multiprocessing_context=method))
    kept = DataLoader(Numbers(5, Kept()), batch_size=2, num_workers=2, persistent_workers=True)
    show("persistent", kept, epochs=3)
    show("iterable", DataLoader(Stream(), batch_size=2, num_workers=2))
    show("late", DataLoader(Numbers(4, Late()), num_workers=2))
    os.remove("overtaken")
    show("improvised", DataLoader(Improvised(9, None), batch_size=3))

    if sys.version_info >= (3, 11):
        show_failure(0)
        show_failure(1)
    print(getattr(sys.modules.get("sitecustomize"), "OWNER", None), sys.path)


if __name__ == "__main__":
    main()
