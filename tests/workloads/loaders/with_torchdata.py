"""torchdata. Usage: with_torchdata.py nodes thread|process, or with_torchdata.py stateful WORKERS"""

from kit import decode, dispatch, heavy_blur, jpegs, leave, to_array, train, train_on_stream

# isort: split
import numpy as np
from parts import Scans
from torchdata import nodes as tn
from torchdata.stateful_dataloader import StatefulDataLoader


def prepare(data):
    return to_array(heavy_blur(decode(data)))


def nodes(method):
    node = tn.IterableWrapper(jpegs() * 10_000)
    if method == "thread":
        node = tn.ParallelMapper(tn.Mapper(node, decode), heavy_blur, num_workers=2, method=method)
        node = tn.Mapper(node, to_array)
    else:
        node = tn.ParallelMapper(node, prepare, 2, method=method, multiprocessing_context="fork")
    node = tn.Prefetcher(tn.Mapper(tn.Batcher(node, 8), np.stack), 2)
    costly = "heavy_blur" if method == "thread" else "prepare"
    train_on_stream(tn.Loader(node), 0.01, batch_size=8, workers=2, costly=costly)


def stateful(workers):
    loader = StatefulDataLoader(Scans(160), 8, shuffle=True, num_workers=int(workers))
    train(loader, 0.01, batch_size=8, workers=int(workers), costly="Tilt")


if __name__ == "__main__":
    dispatch(globals())
    leave()
