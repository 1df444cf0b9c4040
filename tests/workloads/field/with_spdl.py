"""An SPDL pipeline of threads. Usage: with_spdl.py starved|fed"""

import itertools
import sys

from clocks import train_on_stream
from kit import decode, jpegs, to_array

# isort: split
import numpy as np
import torch
from PIL import Image
from spdl.pipeline import PipelineBuilder
from torch_models import convolutions, learner

STARVED = sys.argv[1] == "starved"


def straighten(image):
    return image.rotate(7, Image.BICUBIC)


def stack(images):
    return torch.from_numpy(np.stack([to_array(image) for image in images])).permute(0, 3, 1, 2)


pipeline = (
    PipelineBuilder()
    .add_source(itertools.cycle(jpegs(8, (400, 300) if STARVED else (80, 80))))
    .pipe(decode)
    .pipe(straighten, concurrency=2)
    .aggregate(8)
    .pipe(stack)
    .add_sink(2)
    .build(num_threads=2)
)
step = learner(convolutions(16 if STARVED else 64))
with pipeline.auto_stop():
    train_on_stream(pipeline, step, costly="straighten" if STARVED else None)
