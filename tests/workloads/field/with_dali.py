"""A DALI pipeline on the CPU, through its PyTorch iterator. Usage: with_dali.py starved|fed"""

import sys

from clocks import train_in_epochs
from kit import HOME, jpegs

# isort: split
from nvidia.dali import fn, pipeline_def
from nvidia.dali.plugin.pytorch import DALIGenericIterator
from torch_models import convolutions, learner

STARVED = sys.argv[1] == "starved"

paths = [HOME / f"{number}.jpg" for number in range(8)]
for path, content in zip(paths, jpegs(8, (1280, 960) if STARVED else (96, 96))):
    path.write_bytes(content)


@pipeline_def(batch_size=8, num_threads=1, device_id=None)
def photos():
    files, _ = fn.readers.file(files=[str(path) for path in paths] * 40, name="files")
    images = fn.resize(fn.decoders.image(files, device="cpu"), size=(64, 64))
    return fn.crop_mirror_normalize(images, std=255.0, mirror=fn.random.coin_flip())


loader = DALIGenericIterator(photos(), ["images"], reader_name="files", auto_reset=True)
step = learner(convolutions(16 if STARVED else 64))
train_in_epochs(loader, lambda outputs: step(outputs[0]["images"]))
