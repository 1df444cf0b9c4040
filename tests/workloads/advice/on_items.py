"""Checks of advice on the work that is done for each item."""

import copy
import gc
import itertools
import pickle
import types

import datasets
import numpy as np
import pandas as pd
import tokenizers
import torch
from checking import (
    Items,
    check,
    each_rank,
    item,
    loader_of,
    require,
    run,
    same,
    same_distribution,
    same_items,
    two_epochs,
    value,
)
from kit import picture
from PIL import ImageFilter
from scipy import signal
from torchvision import transforms


def table():
    columns = {"wave": np.random.rand(24, 5).tolist(), "label": range(24), "name": list(map(str, range(24)))}
    return datasets.Dataset.from_dict({**columns, "weight": np.random.rand(24)})


@check("column-lookup", unsafe={0: "dataset.with_format('numpy')[index][name]"})
def columns(code):
    dataset, by_row = table(), code[0]
    same_items(
        lambda index: dataset["wave"][index],
        lambda index: value(by_row, dataset=dataset, index=index, name="wave"),
    )
    for name in ("label", "name", "weight"):
        before = [dataset[name][index] for index in range(24)]
        same(before, run(code[1], dataset=dataset, name=name)["values"])


@check("arrow-to-lists", unsafe={0: "dataset = dataset.with_format('numpy')"})
def arrays(code):
    old = table()
    for convert, dtype in ((np.array, np.float64), (torch.tensor, np.float32)):
        new = run(code[0], dataset=old, name="wave", dtype=dtype)["dataset"]
        assert isinstance(new[0]["wave"], np.ndarray)

        def read(dataset, convert=convert):
            return lambda index: sorted({**dataset[index], "wave": convert(dataset[index]["wave"])}.items())

        same_items(read(old), read(new))


@check("pandas-lookup", unsafe=[{0: "values = df[name].to_numpy()"}, {1: "values = df[name].to_dict()"}])
def frames(code):
    df = pd.DataFrame({"label": range(24), "weight": np.float32(0.1)}, index=[f"scan{n}" for n in range(24)])
    for name in df:
        same([df.iloc[index][name] for index in range(24)], list(run(code[0], df=df, name=name)["values"]))
        same({key: df.loc[key][name] for key in df.index}, run(code[1], df=df, name=name)["values"])


class Tokenizer:
    """The tokenizers library, with the __len__ that transformers adds."""

    def __init__(self):
        words = {f"w{number}": number for number in range(30)}
        self.inner = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "w0"))
        self.inner.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
        self.inner.add_tokens(["added"])
        self.inner.enable_padding()
        self.get_vocab = self.inner.get_vocab

    def __len__(self):
        return self.inner.get_vocab_size()


@check("vocabulary", unsafe={0: "vocab = tokenizer.get_vocab(False); size = len(vocab)"})
def vocabulary(code):
    tokenizer = Tokenizer()
    kept = run(code[0], tokenizer=tokenizer)
    same_items(
        lambda index: (tokenizer.get_vocab()[f"w{index}"], len(tokenizer)),
        lambda index: (kept["vocab"][f"w{index}"], kept["size"]),
    )


@check(
    "tokenising",
    unsafe=[
        {0: "stored = [pickle.dumps(np.array(text.ids)) for text in tokenizer.encode_batch(texts)]"},
        {0: "stored = [tokenize(text) for text in texts]", 1: "stored[index]"},
    ],
)
def tokenising(code):
    tokenizer = Tokenizer().inner
    texts = [" ".join(f"w{word}" for word in range(1, 3 + index)) for index in range(24)]

    def tokenize(text):
        return np.array(tokenizer.encode(text).ids)

    def masked(ids):
        ids[ids.argmax()] = 0
        return len(ids), ids.sum()

    stored, read = run(code[0], tokenize=tokenize, tokenizer=tokenizer, texts=texts)["stored"], code[1]
    same(tokenize(texts[0]), value(read, stored=stored, index=0))
    for index in (5, 5):
        same(masked(tokenize(texts[index])), masked(value(read, stored=stored, index=index)))
    same_items(
        lambda index: masked(tokenize(texts[index])),
        lambda index: masked(value(read, stored=stored, index=index)),
    )


def new_record():
    arrays = {"mask": np.zeros(3, np.uint8), "image": torch.zeros(2).half(), "depth": np.ones(4)}
    return {"boxes": [{"xy": (1.0, 2)}], **arrays}


@check("deep-copy", unsafe={0: "copy.copy(record)"})
def shared_arrays(code):
    record = new_record()
    same_copies(code[0], record=record, unchanged=[record["depth"]])


@check("deep-copy#2", unsafe={0: "copy.deepcopy(record, {id(tensor): tensor for tensor in tensors})"})
def cloned_tensors(code):
    record = new_record()
    same_copies(code[0], record=record, tensors=[record["image"]])


@check("deep-copy#3", unsafe={1: "copy.copy(record)"})
def unpickled(code):
    same_copies(code[1], **run(code[0], record=new_record()))


def same_copies(make, **names):
    original = new_record()

    def shifted(mine, index):
        mine["boxes"][0]["xy"] += (index,)
        mine["mask"] += 1
        mine["image"] += 1
        return mine["boxes"][0]["xy"][:3], mine["mask"].copy(), mine["image"].clone(), mine["depth"].copy()

    same_items(
        lambda index: shifted(copy.deepcopy(original), index),
        lambda index: shifted(value(make, **names), index),
    )


@check("random-choice", unsafe=[{0: "rng.choice"}, {0: "np.random.default_rng().choice"}])
def choices(code):
    typed, rng = compile(code[0], "advice", "eval"), np.random.default_rng()

    def choose(*args, **options):
        return value(typed, rng=rng)(*args, **options)

    for options in ({}, {"replace": False}, {"replace": False, "p": [0.6, 0.2, 0.1, 0.1]}):
        same(np.random.choice(4, 2, **options).dtype, choose(4, 2, **options).dtype)

    def train(rank):
        torch.manual_seed(rank)
        epochs = two_epochs(loader_of(Items(lambda _: choose(2**40, 2, replace=True)), rank))
        return torch.cat(epochs[0] + epochs[1])

    draws = torch.cat(each_rank(train))
    require(len(draws.unique()) == draws.numel(), "workers, epochs or ranks drew the same numbers")
    same(draws[:24], train(0))
    for options in ({}, {"replace": False}, {"replace": False, "p": [0.6, 0.2, 0.1, 0.1]}):
        both = ([tuple(draw(4, 2, **options)) for _ in range(2000)] for draw in (np.random.choice, choose))
        same_distribution(*both)


@check(
    "filter-design",
    unsafe={
        0: "taps = signal.firwin(8821, 1 / 441, window=('kaiser', 5.0))\n"
        "resample = lambda x, up, down: signal.resample_poly(x, up, down, window=taps)"
    },
)
def filters(code):
    resample = run(code[0], signal=signal)["resample"]
    rates = [(160, 441), (16_000, 44_100), (3, 1), (8000, 8000)]
    for (up, down), dtype in itertools.product(rates, (np.float32, np.float64, np.int16, np.complex64)):
        clip = (1000 * np.random.rand(900)).astype(dtype)
        same(signal.resample_poly(clip, up, down), resample(clip, up, down))


@check("filter-design#2", unsafe={0: "resampler = lambda *_: torchaudio.transforms.Resample(3, 2)"})
def resamplers(code):
    """torchaudio is not installed, so a stand-in takes Resample's first two arguments."""

    def make(orig_freq, new_freq):
        return lambda wave: signal.resample_poly(wave, new_freq, orig_freq)[:8]

    torchaudio = types.SimpleNamespace(transforms=types.SimpleNamespace(Resample=make))
    names, call, wave = run(code[0], torchaudio=torchaudio), code[1], np.random.rand(60)
    same_items(
        lambda index: make(3 + index % 2, 2)(wave),
        lambda index: value(call, rate=3 + index % 2, new_rate=2, wave=wave, **names),
    )


PICTURES = [picture((32, 24), seed) for seed in range(24)]


@check(
    "hue-jitter", unsafe=[{0: "jitter(images)"}, {0: "transforms.ColorJitter(0.4, 0.4, 0.4, hue=0)(images)"}]
)
def hues(code):
    """The GPU runs the same tensor code as the CPU does here."""
    jitter = transforms.ColorJitter(0.4, 0.4, 0.4, 0.1)
    torch.manual_seed(1)
    before = torch.stack([transforms.ToTensor()(jitter(image)) for image in PICTURES])
    images = torch.stack([transforms.ToTensor()(image) for image in PICTURES])
    torch.manual_seed(1)
    after = value(code[0], jitter=jitter, images=images, transforms=transforms)
    same((before.dtype, before.shape), (after.dtype, after.shape))
    # Pillow rounds to a whole level after each of the four steps, and twice more for the hue.
    levels = 255 * (before - after).abs().mean((1, 2, 3)).max()
    require(levels < 4, f"a picture differs by {levels} levels on average")


def pictures_as_bytes(to_bytes, in_trainer):
    normalize = transforms.Normalize((0.5, 0.4, 0.3), (0.2, 0.3, 0.4))

    def batches(step):
        return list(loader_of(Items(lambda index: step(PICTURES[index])), 0))

    before = batches(transforms.Compose([transforms.ToTensor(), normalize]))
    after = batches(value(to_bytes, transforms=transforms))
    assert after[0].dtype == torch.uint8
    same(before, [run(in_trainer, images=images, normalize=normalize)["images"] for images in after])


@check("fewer_bytes", unsafe={1: "images = normalize(images.float())"})
def fewer_bytes(code):
    pictures_as_bytes(code[0], code[1])


@check("pin-memory", unsafe={1: "images = normalize(images.float())"})
def fewer_bytes_to_pin(code):
    pictures_as_bytes(code[0], code[1])


def stored_steps(code):
    """The fixed steps' results are stored, and the random step still runs for each item."""
    fixed, crop = (lambda image: image.filter(ImageFilter.GaussianBlur(2))), transforms.RandomCrop(8)
    first, rest = value(code.or_prose("split", "fixed, crop"), fixed=fixed, crop=crop)
    stored = [pickle.dumps(first(image)) for image in PICTURES]

    def train(read):
        torch.manual_seed(0)
        return two_epochs(loader_of(Items(lambda index: np.array(read(index))), 0))

    same(
        train(lambda index: crop(fixed(PICTURES[index]))),
        train(lambda index: rest(pickle.loads(stored[index]))),
    )


check("shrink_first", unsafe={"split": "lambda image: image, lambda image: fixed(crop(image))"})(stored_steps)


@check("collated-lists", unsafe=[{0: "torch.tensor(values)"}, {1: "tensor"}])
def lists(code):
    typed = code[0]
    for make in (lambda index: [index, 2**40, 3], lambda index: [index / 7, 0.1]):
        after = loader_of(Items(lambda index, make=make: value(typed, values=make(index))), 0)
        same(
            list(loader_of(Items(make), 0, num_workers=0)),
            [value(code[1], tensor=tensor) for tensor in after],
        )


@check("tensor-from-list", unsafe={0: "torch.from_numpy(np.array(values))"})
def tensors(code):
    rows = np.random.rand(3, 4)
    for values in (rows.tolist(), list(rows), list(rows.astype(np.float32)), [1, 2.5], [2**40], [True], []):
        before = torch.tensor(values)
        same(before, value(code[0], values=values, dtype=before.dtype))


@check("garbage-collection", unsafe={"init": "calm"})
def collections(code):
    typed, offsets = code[0], [0]

    def own(_worker):
        offsets[0] = 100

    def calm(_worker):
        run(typed)
        assert gc.get_freeze_count()

    added = value(code.or_prose("init", "lambda worker: (own(worker), calm(worker))"), own=own, calm=calm)
    dataset = Items(lambda index: item(index + offsets[0]))
    same(*(list(loader_of(dataset, 0, worker_init_fn=init)) for init in (own, added)))


@check(
    "pack_objects", unsafe={0: "packed = np.array([item[0] for item in items]); ends = 0", 1: "packed[index]"}
)
def packing(code):
    items = [(f"{index}.png", index, [0.5] * (index % 3)) for index in range(24)]
    names = run(code[0], items=items)
    same(
        items,
        [value(code[1], packed=names["packed"], ends=names["ends"], index=index) for index in range(24)],
    )
