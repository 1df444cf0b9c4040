"""Times the steps of a real container from between them, so that their stacks stay as they are."""

import time

import numpy as np
import truth
from PIL import Image

_last = 0.0


def tick(step=None):
    """Charges the time since the last tick to `step`."""
    global _last
    if step:
        truth.add(step, _last)
    _last = time.thread_time()


class Tick:
    def __init__(self, step=None):
        self.step = step

    def __call__(self, *data):
        tick(self.step)
        return data[0] if len(data) == 1 else data


def timed(steps, make=Tick):
    """`steps` with ticks between them. Each is a transform, or a pair of its row's name and it."""
    out = [make(None)]
    for step in steps:
        name, transform = step if isinstance(step, tuple) else (type(step).__name__, step)
        out += [transform, make(name)]
    return out


def repeat(work, seconds):
    """Runs `work` for `seconds` of CPU time, after one call for the imports that libraries put off."""
    work()
    truth.totals.clear()
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        work()


def pixels(size):
    return np.random.default_rng(0).integers(0, 256, (size, size, 3), dtype=np.uint8)


def picture(size):
    return Image.fromarray(pixels(size // 8)).resize((size, size))


def burn(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(5000))


def word_tokenizer():
    import tokenizers

    words = {word: number for number, word in enumerate(["?", *(f"w{n}" for n in range(5000))])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, unk_token="?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return tokenizer.compile()
