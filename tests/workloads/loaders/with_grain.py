"""Grain. Usage: with_grain.py FUNCTION [processes|threads]"""

import time

from kit import Clock, decode, dispatch, heavy_blur, jpegs, to_array, train_on_stream

# isort: split
import grain
import numpy as np
from absl import flags


class Decode(grain.transforms.Map):
    def map(self, item):
        return decode(item)


class HeavyBlur(grain.transforms.Map):
    def map(self, item):
        return heavy_blur(item)


class ToArray(grain.transforms.Map):
    def map(self, item):
        return to_array(item)


def in_batches(data, workers, size):
    threads = 2 if workers == "threads" else 1
    data = data.to_iter_dataset(grain.ReadOptions(num_threads=threads, prefetch_buffer_size=32)).batch(size)
    return data if workers == "threads" else data.mp_prefetch(grain.MultiprocessingOptions(num_workers=2))


def classes(workers):
    data = grain.MapDataset.source(jpegs()).shuffle(0).repeat().map(Decode()).map(HeavyBlur()).map(ToArray())
    train_on_stream(in_batches(data, workers, 16), 0.02, batch_size=16, workers=2, costly="HeavyBlur")


def synthesise(pitch):
    return np.arange(200_000.0) * pitch


def distort(wave, rng):
    return np.sin(wave + rng.random())[:256]


def functions(workers):
    data = grain.MapDataset.range(1, 1000).seed(0).repeat().map(synthesise).random_map(distort)
    clock = Clock()
    for _number, _batch in enumerate(in_batches(data, workers, 16)):
        with clock:
            time.sleep(0.01)
        if clock.done:
            break
    clock.tell(16, workers=2, costly="distort")


def dataloader():
    loader = grain.DataLoader(
        data_source=jpegs(),
        sampler=grain.samplers.IndexSampler(16, shuffle=True, seed=0),
        operations=[Decode(), HeavyBlur(), ToArray(), grain.transforms.Batch(16)],
        worker_count=2,
    )
    train_on_stream(loader, 0.02, batch_size=16, workers=2, costly="HeavyBlur")


if __name__ == "__main__":
    flags.FLAGS.mark_as_parsed()
    dispatch(globals())
