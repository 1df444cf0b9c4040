"""What the jobs of known truth share: a clock, pictures, a home directory and offline settings.

Import it before any library that reads these settings. JOB_SECONDS changes how long a job trains.
"""

import atexit
import io
import json
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

# Spawned workers import this module again, and must find the same directory.
if "JOB_HOME" not in os.environ:
    os.environ["JOB_HOME"] = tempfile.mkdtemp(prefix="job")
    atexit.register(shutil.rmtree, os.environ["JOB_HOME"], ignore_errors=True)
HOME = Path(os.environ["JOB_HOME"])
tempfile.tempdir = str(HOME)
os.environ.update(
    HOME=str(HOME),
    TMPDIR=str(HOME),
    HF_HOME=str(HOME / "hf"),
    HF_HUB_OFFLINE="1",
    HF_DATASETS_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_DATASETS_DISABLE_PROGRESS_BARS="1",
    LITDATA_DISABLE_VERSION_CHECK="1",
    NO_ALBUMENTATIONS_UPDATE="1",
    NO_GCE_CHECK="true",
    AWS_EC2_METADATA_DISABLED="true",
)


class Clock:
    """Times a training loop. `with clock:` goes around each step, and all other time is lost."""

    def __init__(self, seconds=5.0):
        self.seconds = float(os.environ.get("JOB_SECONDS", seconds))
        self.loader, self.passes = "train", 0
        # Each mark ends a stretch of time, and says whose it was and how it ended.
        self.marks = []

    def __enter__(self):
        self.marks.append((time.perf_counter(), self.loader, "batch"))

    def __exit__(self, *_):
        self.marks.append((time.perf_counter(), self.loader, "step"))

    start_step, end_step = __enter__, __exit__

    def switch(self, loader):
        """From now on, time belongs to `loader`."""
        if self.marks:
            self.marks.append((time.perf_counter(), self.loader, "switch"))
        self.loader = loader

    @property
    def done(self):
        return len(self.marks) > 2 and self.marks[-1][0] - self.marks[0][0] >= self.seconds

    def epochs(self, least=2):
        """Counts whole epochs until the time is up."""
        while self.passes < least or not self.done:
            self.passes += 1
            yield self.passes

    def figures(self, loader=None, batch_size=None):
        """From the run's first batch to its last, for one loader or for all."""
        last = max(index for index, mark in enumerate(self.marks) if mark[2] == "batch")
        pairs = zip(self.marks, self.marks[1 : last + 1])
        spans = [(end - start, how) for (start, *_), (end, whose, how) in pairs if loader in (None, whose)]
        wall = sum(seconds for seconds, _ in spans)
        rate = sum(how == "batch" for _, how in spans) / wall
        lost = sum(seconds for seconds, how in spans if how != "step") / wall
        items = {"items_per_second": round(rate * batch_size, 3)} if batch_size else {}
        return {"lost": round(lost, 4), "batches_per_second": round(rate, 3), **items}

    def tell(self, batch_size=None, **facts):
        epochs = {"epochs": self.passes} if self.passes else {}
        tell(**self.figures(batch_size=batch_size), **epochs, **facts)


def tell(**truth):
    print("TRUTH", json.dumps({**truth, "pid": os.getpid()}), flush=True)


def train(loader, step, seconds=5.0, **truth):
    """The usual loop, over whole epochs. A sleep stands for the GPU."""
    clock = Clock(seconds)
    for _ in clock.epochs():
        for _batch in loader:
            with clock:
                time.sleep(step)
    clock.tell(**truth)


def train_on_stream(loader, step, seconds=5.0, **truth):
    """A loop that calls next() on one iterator, which must outlast it."""
    clock, batches = Clock(seconds), iter(loader)
    while not clock.done:
        _batch = next(batches)
        with clock:
            time.sleep(step)
    clock.tell(**truth)


def dispatch(functions):
    """Calls the function that the first argument names, with the other arguments."""
    name, *arguments = sys.argv[1:]
    functions[name.replace("-", "_")](*arguments)


def leave():
    """Exits at once. A daemon thread that is inside PyTorch when the interpreter ends aborts the process."""
    for child in multiprocessing.active_children():
        child.kill()
    shutil.rmtree(HOME, ignore_errors=True)
    os._exit(0)


ANGLES = np.tile(np.linspace(0, 100, 100), 200)


def crunch(units):
    """A fixed amount of work, about a millisecond a unit, which stays in the cache and frees the GIL."""
    for left in range(round(80_000 * units), 0, -len(ANGLES)):
        np.sin(ANGLES[:left])


def picture(size=(500, 375), seed=0):
    pixels = np.random.default_rng(seed).integers(0, 255, (24, 32, 3), dtype=np.uint8)
    return Image.fromarray(pixels).resize(size, Image.BICUBIC)


def encoded(image, kind="JPEG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def jpegs(count=16, size=(500, 375)):
    return [encoded(picture(size, seed), quality=90) for seed in range(count)]


def decode(data):
    return Image.open(io.BytesIO(data)).convert("RGB")


def heavy_blur(image):
    return image.filter(ImageFilter.GaussianBlur(4))


def to_array(image):
    return np.asarray(image.resize((64, 64), Image.NEAREST), dtype=np.float32) / 255


def write_video(path, frames=90, keyframe_every=250):
    import av

    scene = np.asarray(picture((640, 360)))
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", 30, {"preset": "ultrafast", "g": str(keyframe_every)})
        stream.width, stream.height, stream.pix_fmt = 640, 360, "yuv420p"
        for index in range(frames):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(scene, 3 * index, 1), format="rgb24")))
        file.mux(stream.encode())
    return str(path)


def documents(count, words):
    """Random texts, whose words are w0 to w4999."""
    numbers = np.random.default_rng(0).integers(0, 5000, (count, words)).tolist()
    return [" ".join(f"w{number}" for number in row) for row in numbers]


def word_tokenizer():
    """For those texts, in the tokenizers 1.0 of the `torch` environment."""
    import tokenizers

    words = {word: number for number, word in enumerate(["?", *(f"w{n}" for n in range(5000))])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, unk_token="?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return tokenizer.compile()
