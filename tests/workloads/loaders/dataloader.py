"""PyTorch's DataLoader in many loops. Usage: dataloader.py FUNCTION [ARGUMENT]"""

import collections
import io
import itertools
import time

import numpy as np
import torch
from kit import Clock, decode, dispatch, heavy_blur, jpegs, to_array, train, train_on_stream
from parts import Net, Photos, Scans, learn
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info
from tqdm import tqdm


def starved(start_method="fork"):
    loader = DataLoader(Photos(), 8, num_workers=2, multiprocessing_context=start_method)
    train_on_stream(loader, 0.01, batch_size=8, workers=2, epochs=1, costly="heavy_blur")


def fed():
    loader = DataLoader(Photos(), 4, num_workers=2)
    train_on_stream(loader, 0.06, batch_size=4, workers=2, epochs=1, costly="heavy_blur")


def real_step(depth):
    model, clock = Net(int(depth)), Clock()
    for images, _labels in tqdm(DataLoader(Scans(), 4, shuffle=True, num_workers=1), file=io.StringIO()):
        with clock:
            learn(model, images)
        if clock.done:
            break
    clock.tell(4, workers=1, epochs=1, costly="Tilt")


def epochs(kind):
    workers = 0 if kind == "none" else 2
    loader = DataLoader(Photos(96), 8, True, num_workers=workers, persistent_workers=kind == "persistent")
    train(loader, 0.02, batch_size=8, workers=workers, costly="heavy_blur")


def refill():
    """The workers keep up within an epoch, but each epoch starts with an empty queue."""
    loader = DataLoader(Photos(16 * 6), 16, shuffle=True, num_workers=2, persistent_workers=True)
    train(loader, 0.09, batch_size=16, workers=2, costly="heavy_blur")


def refill_cycled():
    def cycle(loader):
        while True:
            clock.passes += 1
            yield from loader

    model, clock = Net(12), Clock()
    for images, _ in cycle(DataLoader(Scans(20), 4, num_workers=1, persistent_workers=True)):
        with clock:
            learn(model, images)
        if clock.done:
            break
    clock.tell(4, workers=1, costly="Tilt")


def new_iterator():
    def forever(loader):
        while True:
            yield next(iter(loader))

    loader = DataLoader(Photos(20_000, blur=False), 16, shuffle=True, num_workers=2)
    train_on_stream(forever(loader), 0.05, batch_size=16, workers=2)


def new_iterator_in_loop():
    loader = DataLoader(Scans(1000), 4, shuffle=True, num_workers=1, persistent_workers=True)
    model, clock = Net(), Clock()
    while not clock.done:
        images, _ = next(iter(loader))
        with clock:
            learn(model, images)
    clock.tell(4, workers=1, costly="Tilt")


class Batches(Dataset):
    def __init__(self):
        self.files = jpegs(8)

    def __len__(self):
        return 100_000

    def __getitem__(self, index):
        return np.stack([to_array(heavy_blur(decode(file))) for file in self.files])


def unbatched():
    train_on_stream(DataLoader(Batches(), None, num_workers=2), 0.01, workers=2, costly="heavy_blur")


def read_signals():
    rng = np.random.default_rng(0)
    yield from itertools.cycle([rng.random(100_000) for _ in range(4)])


def rank_filter(signals):
    for signal in signals:
        yield signal.argsort()[:256]


def in_groups(items, size):
    while True:
        yield np.stack(list(itertools.islice(items, size)))


class Signals(IterableDataset):
    def __iter__(self):
        return in_groups(rank_filter(read_signals()), 16)


def unbatched_generators():
    model, clock = Net(2), Clock()
    for _number, batch in enumerate(DataLoader(Signals(), batch_size=None, num_workers=1)):
        with clock:
            learn(model, batch)
        if clock.done:
            break
    clock.tell(workers=1, costly="rank_filter")


def one_shard():
    import datasets

    def augment(row):
        return {"x": float(np.sort(np.random.rand(120_000))[0])}

    stream = datasets.Dataset.from_dict({"i": range(100_000)}).to_iterable_dataset(num_shards=1).map(augment)
    loader = DataLoader(stream, 16, num_workers=2)
    train_on_stream(loader, 0.003, batch_size=16, workers=2, workers_without_data=1, costly="augment")


class Recordings(IterableDataset):
    """Two files, dealt out among the workers. Each item takes a while to arrive."""

    def __iter__(self):
        me = get_worker_info()
        for _file in ["left", "right"][me.id :: me.num_workers]:
            for index in range(100_000):
                yield fetch_remote(index, 0.01)


def fetch_remote(index, seconds):
    time.sleep(seconds)
    return index


def two_files():
    model, clock = Net(2), Clock()
    for batch in DataLoader(Recordings(), 8, num_workers=3):
        with clock:
            learn(model, batch)
        if clock.done:
            break
    clock.tell(8, workers=3, workers_without_data=1, costly="fetch_remote")


def validation():
    loaders = {
        "train": DataLoader(Scans(160), 4, shuffle=True, num_workers=1, persistent_workers=True),
        "val": DataLoader(Photos(80, blur=False), 4, num_workers=2),
    }
    model, clock = Net(2), Clock()
    for _ in clock.epochs():
        clock.switch("train")
        for images, _labels in loaders["train"]:
            with clock:
                learn(model, images)
        clock.switch("val")
        for images in loaders["val"]:
            with clock, torch.no_grad():
                model(images)
                time.sleep(0.03)
    each = [{**clock.figures(name, 4), "workers": loader.num_workers} for name, loader in loaders.items()]
    clock.tell(4, costly="Tilt", loaders=each)


class Hiccup(Dataset):
    def __len__(self):
        return 100_000

    def __getitem__(self, index):
        return fetch_remote(index, 2.1 if index == 30 else 0.005)


def stall():
    train_on_stream(DataLoader(Hiccup(), num_workers=1), 0.05, batch_size=1, workers=1, costly="fetch_remote")


def blur_in_loop():
    from torchvision.transforms import GaussianBlur

    blur, clock = GaussianBlur(9), Clock()
    data = torch.utils.data.TensorDataset(torch.rand(64, 3, 160, 160))
    for (images,) in DataLoader(data, 16, sampler=list(range(64)) * 1000, num_workers=1):
        images = blur(images)
        with clock:
            time.sleep(0.02)
        if clock.done:
            break
    clock.tell(16, workers=1, costly="GaussianBlur")


def augment_in_loop():
    from torchvision.transforms import v2

    augment = v2.Compose([v2.RandomHorizontalFlip(), v2.ColorJitter(hue=0.2)])
    batches = iter(DataLoader(range(100_000), 8))
    pictures, model, clock = torch.rand(64, 3, 128, 128), Net(), Clock()
    while not clock.done:
        images = augment(pictures[next(batches) % 64])
        with clock:
            learn(model, images)
    clock.tell(8, workers=0, costly="ColorJitter")


class Packer(IterableDataset):
    def __iter__(self):
        pool = collections.deque(maxlen=300_000)
        while True:
            pool.extend([[token, token] for token in range(20_000)])
            yield torch.zeros(8, 256)


def garbage():
    train_on_stream(DataLoader(Packer(), None, num_workers=1), 0.005, workers=1)


class Annotated(Photos):
    """`list_boxes` is cheap, but the collector mostly starts in it, and has a large heap to walk."""

    def __init__(self):
        super().__init__()
        self.recent = collections.deque(maxlen=40)

    def __getitem__(self, index):
        self.recent.append(list_boxes())
        return super().__getitem__(index)


def list_boxes():
    return [[box] for box in range(8000)]


def garbage_beside_work():
    loader = DataLoader(Annotated(), 4, num_workers=1)
    train_on_stream(loader, 0.01, batch_size=4, workers=1, costly="heavy_blur")


if __name__ == "__main__":
    dispatch(globals())
