"""The libraries that only the `field` environment has."""

import os

import numpy as np
from expect import drain, expect, run

os.environ.update(YOLO_OFFLINE="true", YOLO_CONFIG_DIR=os.getcwd())
ROWS = np.ones((10, 3), "float32")


def ultralytics():
    from ultralytics.data.build import InfiniteDataLoader

    drain(InfiniteDataLoader(ROWS, batch_size=4, num_workers=1), 2)
    expect("DataLoader <4 4 2> <4 4 2>", workers=1, batch_size=4)


def pyg():
    import torch

    # PyG needs these decorators, which newer versions of torch lack.
    for name in ("script", "interface"):
        vars(torch.jit).setdefault(name, lambda thing: thing)
    from torch_geometric.data import Data
    from torch_geometric.loader import DataLoader

    drain(DataLoader([Data(x=torch.ones(7, 3), y=torch.ones(1))] * 10, batch_size=4))
    expect("DataLoader <4 4 2>", collate="Collater")


def spdl():
    from spdl.dataloader import DataLoader
    from spdl.pipeline import PipelineBuilder

    drain(DataLoader(ROWS, batch_size=4, num_threads=2), 2)
    expect("SPDL <4 4 2> <4 4 2>", workers=2)
    pipeline = PipelineBuilder().add_source(ROWS).aggregate(4).add_sink(2).build(num_threads=1)
    with pipeline.auto_stop():
        drain(pipeline)
    expect("SPDL <? ? ?>")


def dali():
    from nvidia.dali import fn, pipeline_def
    from nvidia.dali.plugin.pytorch import DALIGenericIterator

    @pipeline_def(batch_size=4, num_threads=1, device_id=None)
    def noise():
        return fn.random.uniform(shape=[3])

    drain(DALIGenericIterator(noise(), ["rows"], size=12, auto_reset=True), 2)
    expect("DALI <4 4 4> <4 4 4>", batch_size=4)
    pipeline = noise()
    for _ in range(2):
        pipeline.run()
    expect("DALI ? ?", workers=1)


if __name__ == "__main__":
    run(globals())
