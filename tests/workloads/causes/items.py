"""Causes in the work on each item. See scenario.py."""

import collections
import copy
import ctypes
import gc
import pickle
import random
import time

import numpy as np
import torch
from kit import crunch, documents, picture, train, train_on_stream, word_tokenizer
from PIL import Image
from scenario import SECONDS, Items, feed, main
from torch.utils.data import DataLoader


def garbage_collection(variant):
    """A shuffle buffer of parsed records. Near: as many strings, which the collector does not track."""
    buffer = collections.deque(maxlen=30)

    def parse(_index):
        if variant == "near":
            buffer.append([f"{word} {word}" for word in range(10_000)])
        else:
            buffer.append([{"span": [word]} for word in range(5000)])  # where: garbage-collection
        return len(buffer)

    def calm(_worker):
        gc.freeze()
        gc.set_threshold(1_000_000)

    feed(parse, worker_init_fn=calm if variant == "fixed" else None)


def explicit_collection(variant):
    """Near: it collects only the youngest objects, which costs next to nothing."""

    def read(index):
        if variant != "fixed":
            gc.collect(2 if variant == "slow" else 0)  # where: explicit-collection
        return index

    feed(read, 1)


def pandas_lookup(variant):
    """Near: pandas computes on each item's own series."""
    import pandas as pd

    names = [f"scan{number}" for number in range(2000)]
    table = pd.DataFrame({"age": range(2000), "site": "a", "weight": 0.5}, index=names)
    ages, series = table["age"].to_dict(), pd.Series(np.random.rand(1000))

    def read(index):
        name = names[index % 2000]
        if variant == "near":
            return series.rolling(50).median().sum()
        return int(ages[name] if variant == "fixed" else table.loc[name]["age"])  # where: pandas-lookup

    feed(read, 64 if variant == "near" else 512)


def tensor_from_list(variant):
    """Near: torch.tensor copies a large array."""
    frames = list(np.random.rand(100, 500).astype(np.float32))
    volume = np.random.rand(4_000_000).astype(np.float32)

    def read(_index):
        if variant == "slow":
            return torch.tensor(frames)[0]  # where: tensor-from-list
        return torch.tensor(volume if variant == "near" else np.array(frames))[0].clone()

    feed(read)


def deep_copy(variant):
    """Near: a shallow copy of something large."""
    record = {"boxes": [{"xywh": [1.0, 2.0, 3.0, box], "class": "cat"} for box in range(500)]}
    record["mask"] = np.ones(16_000_000 if variant == "near" else 16, np.uint8)
    stored = pickle.dumps(record)

    def read(_index):
        if variant == "near":
            return len(copy.copy(record["mask"]))
        mine = copy.deepcopy(record) if variant == "slow" else pickle.loads(stored)  # where: deep-copy
        return len(mine["boxes"])

    feed(read)


def tokenising(variant):
    """Near: the texts were tokenised beforehand, and masking them is costly."""
    tokenizer, texts = word_tokenizer(), documents(48, 20_000)

    def encode(index):
        return np.array(tokenizer.encode(texts[index]).ids[:256])  # where: tokenising

    def mask(index):
        return sum(token for token in tokens[index].tolist() * 200 if random.random() > 0.15)

    tokens = [] if variant == "slow" else [encode(index) for index in range(48)]
    read = {"slow": encode, "near": mask, "fixed": tokens.__getitem__}[variant]
    train(DataLoader(Items(read, 1, 48), 8, num_workers=1, persistent_workers=True), 0.004, SECONDS)


def vocabulary(variant):
    """The tokenizer builds a new dict for each call. Near: it encodes."""
    tokenizer, text = word_tokenizer(), documents(1, 20_000)[0]
    words = tokenizer.get_vocab()

    def read(_index):
        if variant == "near":
            return len(tokenizer.encode(text).ids)
        return (words if variant == "fixed" else tokenizer.get_vocab())["w7"]  # where: vocabulary

    feed(read, 32)


def arrow_to_lists(variant):
    """Near: the rows come as arrays, one call for each."""
    import datasets

    table = datasets.Dataset.from_dict({"wave": np.random.rand(16, 60_000)})
    table = table if variant == "slow" else table.with_format("numpy")

    def read(index):
        wave = table[index % 16]["wave"]  # where: arrow-to-lists
        return float(wave[0])

    feed(read, 128 if variant == "near" else 8)


def column_lookup(variant):
    """Near: the row is taken first, and then its column."""
    import datasets

    table = datasets.Dataset.from_dict({name: range(1000) for name in "abcdefgh"})
    labels = list(table["a"])

    def read(index):
        if variant == "near":
            return table[index % 1000]["a"]
        return (labels if variant == "fixed" else table["a"])[index % 1000]  # where: column-lookup

    feed(read, 256)


def random_choice(variant):
    """The legacy call shuffles all candidates to draw a few. Near: many random numbers that are needed."""
    choose = (
        np.random.Generator(np.random.get_bit_generator()).choice if variant == "fixed" else np.random.choice
    )

    def negatives(_index):
        if variant == "near":
            return np.random.normal(size=200_000)[:8]
        return choose(300_000, 8, replace=False)  # where: random-choice

    feed(negatives)


def filter_design(variant):
    """Resampling designs its filter anew for each clip. Near: long clips, and a filter made once."""
    from scipy import signal

    clip = np.random.rand(150_000 if variant == "near" else 2000)
    window = ("kaiser", 5.0) if variant == "slow" else signal.firwin(8821, 1 / 441, window=("kaiser", 5.0))

    def resample(_index):
        return signal.resample_poly(clip, 160, 441, window=window)[:64]  # where: filter-design

    feed(resample, 8 if variant == "near" else 64)


def feed_pictures(steps, size):
    from torchvision.transforms import v2

    image, transform = picture(size), v2.Compose([*steps, v2.PILToTensor()])

    def read(_index):
        return transform(image)  # where: transform

    feed(read, 4)


def late_crop(variant):
    """Near: the crop comes first, and the step after it is still costly."""
    from torchvision.transforms import v2

    rotate = v2.RandomRotation((10, 20), v2.InterpolationMode.BICUBIC)
    crop = v2.RandomCrop(400 if variant == "near" else 128)
    feed_pictures([rotate, crop] if variant == "slow" else [crop, rotate], (512, 512))


def late_resize(variant):
    """Near: the resize comes first, and leaves the picture large."""
    from torchvision.transforms import v2

    blur, resize = v2.GaussianBlur(9), v2.Resize(300 if variant == "near" else 96)
    feed_pictures([blur, resize] if variant == "slow" else [resize, blur], (320, 320))


def hue_jitter(variant):
    """Near: the other jitters, on a larger picture."""
    from torchvision.transforms import v2

    jitter = v2.ColorJitter(0.4, 0.4, 0.4, hue=0.1 if variant == "slow" else 0)
    feed_pictures([jitter], (700, 700) if variant == "near" else (320, 320))


class Compose:
    """Twenty steps of the same cost."""

    def __init__(self, units):
        angles = np.linspace(0, 100, round(80_000 * units))

        def __call__(_self):
            np.sin(angles)  # where: spread-cost

        self.steps = [type(f"Step{number}", (), {"__call__": __call__})() for number in range(20)]

    def __call__(self, index):
        for step in self.steps:
            step()
        return index


def warping(size):
    image = picture(size)

    def warp(_index):
        return image.rotate(9, Image.BICUBIC).width  # where: costly-transform

    return warp


def costly_transform(variant):
    """No rule knows this step, so the cure is to halve it. Near: many cheap steps."""
    feed(Compose(1) if variant == "near" else warping((512, 256 if variant == "fixed" else 512)), 4)


def spread_cost(variant):
    """Both cores are busy, and no step stands out. The cure is to halve all. Near: one does."""
    read = warping((512, 512)) if variant == "near" else Compose(0.5 if variant == "fixed" else 1)
    train_on_stream(DataLoader(Items(read), 2, num_workers=2), 0.002, SECONDS)


def blocked_step(variant):
    """A step sleeps, as a rate limit does. The cure is to halve that. Near: it computes as long."""

    def throttle(index):
        if variant == "near":
            crunch(10)
        else:
            time.sleep(0.005 if variant == "fixed" else 0.01)  # where: blocked-step
        return index

    feed(throttle, 4)


def allocator_churn(variant):
    """Blocks too large for any MALLOC_MMAP_THRESHOLD_. Near: it reads more of a buffer that it keeps."""
    size = 40 << 20
    kept = bytearray(b"\0" * size)
    if variant == "fixed":
        # What MALLOC_MMAP_MAX_=0 and MALLOC_TRIM_THRESHOLD_ would do, had the process not started already.
        mmap_max, trim_threshold = -4, -1
        ctypes.CDLL(None).mallopt(mmap_max, 0)
        ctypes.CDLL(None).mallopt(trim_threshold, 2_000_000_000)

    def scratch(_index):
        buffer = kept if variant == "near" else bytearray(size)  # where: allocator-churn
        return sum(buffer.find(1) for _ in range(8 if variant == "near" else 1))

    feed(scratch, 2)


if __name__ == "__main__":
    main(globals())
