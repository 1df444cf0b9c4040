"""The libraries of the `loaders` environment."""

import os
import sys

import numpy as np
from expect import drain, expect, run

os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", HF_HUB_OFFLINE="1", KERAS_HOME=os.getcwd())
ROWS, LABELS = np.ones((10, 3), "float32"), np.ones((10, 1), "float32")


def torch_loader(**options):
    from torch.utils.data import DataLoader

    return DataLoader(list(zip(ROWS, LABELS)), batch_size=4, **options)


def accelerate():
    from accelerate import Accelerator

    drain(Accelerator(cpu=True).prepare(torch_loader(num_workers=1)), 2)
    expect("DataLoader <4 4 2> <4 4 2>", workers=1, batch_size=4, dataset="list")


def torchdata():
    from torchdata import nodes
    from torchdata.stateful_dataloader import StatefulDataLoader

    stateful = StatefulDataLoader(ROWS, batch_size=4, num_workers=1)
    next(iter(stateful))
    stateful.load_state_dict(stateful.state_dict())
    drain(stateful, 2)
    expect("DataLoader <4 <4 2> <4 4 2>", workers=1)
    mapped = nodes.ParallelMapper(nodes.IterableWrapper(ROWS), abs, num_workers=2)
    drain(nodes.Loader(nodes.Prefetcher(nodes.Batcher(mapped, 4, drop_last=False), 2)), 2)
    expect("nodes.Loader <4 4 2> <4 4 2>", workers=2, batch_size=4)


def webdataset():
    import webdataset as wds

    def pipeline():
        return wds.DataPipeline(lambda: zip(ROWS, LABELS), wds.batched(4))

    drain(pipeline())
    expect("WebDataset <? ? ?>", stream=1)
    drain(wds.WebLoader(pipeline(), batch_size=None, num_workers=1).with_epoch(2), 2)
    expect("DataLoader <? ?> <? ?>", workers=1, stream=1)


def grain():
    import grain

    source = grain.MapDataset.source(ROWS)
    drain(source.map(np.abs).batch(4), 2)
    expect("Grain <4 4 2> <4 4 2>", batch_size=4)
    workers = grain.MultiprocessingOptions(num_workers=2)
    drain(source.to_iter_dataset().batch(3).mp_prefetch(workers))
    expect("Grain <3 3 2 2>", batch_size=3, workers=2)
    sampler = grain.samplers.IndexSampler(10, num_epochs=1)
    drain(grain.DataLoader(data_source=ROWS, sampler=sampler, operations=[grain.transforms.Batch(5)]))
    expect("Grain <5 5>", workers=0, dataset="ndarray")


def tensorflow():
    import tensorflow as tf

    batches = tf.data.Dataset.from_tensor_slices(ROWS).batch(4).prefetch(1)
    drain(batches)
    drain(batches.as_numpy_iterator())
    # A graph's calls cannot be marked, and those that trace it must not be.
    opened = iter(batches)
    tf.function(lambda: next(opened) + next(iter(batches)))()
    expect("tf.data <4 4 2> <4 4 2> <", batch_size=4, stream=1)
    drain(batches.unbatch().take(2))
    expect("tf.data <? ?>", batch_size=None)


def keras():
    backend = os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    import keras

    def sized(marks):
        return marks if backend != "tensorflow" else marks.translate(str.maketrans("42", "??"))

    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(ROWS, LABELS, batch_size=4, epochs=2, validation_data=(ROWS[:4], LABELS[:4]), verbose=0)
    expect(sized("Keras <4 4 2> <4 4 2>"), batch_size=4)
    expect(sized("Keras <4> <4>"))
    # Its length is found by running out.
    model.fit(((ROWS, LABELS) for _ in range(3)), shuffle=False, verbose=0)
    model.evaluate(ROWS, LABELS, batch_size=4, verbose=0)
    expect("Keras <? ? ?>")
    expect(sized("Keras <4 4 2>"))
    expect("Keras 9 steps", optimizer="SGD")
    if backend == "torch":
        expect("autograd 9 backward")


def keras_over_torch():
    import keras

    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.evaluate(torch_loader(num_workers=1), verbose=0)
    expect("DataLoader <4 4 2>", workers=1)


def start_ray():
    sys.path.append(os.path.join(os.path.dirname(__file__), "../loaders"))
    from with_ray import start_ray

    return start_ray()


def ray_data():
    numbers = start_ray().data.range(10, override_num_blocks=1)
    for _ in range(2):
        drain(numbers.iter_batches(batch_size=4))
    expect("Ray Data <4 4 2> <4 4 2>", batch_size=4, prefetch=1)


def ray_train():
    start_ray()
    from ray.train import RunConfig, ScalingConfig
    from ray.train.torch import TorchTrainer

    def train():
        import ray.train
        from torch.utils.data import DataLoader

        list(DataLoader(range(8), batch_size=4 + 4 * ray.train.get_context().get_world_rank()))

    storage = RunConfig(storage_path=os.getcwd())
    TorchTrainer(train, scaling_config=ScalingConfig(num_workers=2), run_config=storage).fit()
    expect("DataLoader <4 4>", rank="0", world_size="2")
    expect("DataLoader <8>", rank="1", world_size="2")


def lightning():
    """Its launcher starts the second rank. Both inherit the variables of a Slurm job of one task."""
    import lightning
    import torch
    from lightning.pytorch.plugins.environments import LightningEnvironment

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(3, 1)

        def training_step(self, batch):
            return self.layer(batch[0]).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    options = {"accelerator": "cpu", "strategy": "ddp", "plugins": [LightningEnvironment()], **quiet}
    trainer = lightning.Trainer(devices=2, max_epochs=2, **options)
    trainer.fit(Model(), torch_loader())
    place = {"rank": str(trainer.global_rank), "world_size": "2"}
    # It counts the batches, and so never asks for one too many.
    expect("DataLoader <4 1 <4 1", **place)
    expect("torch.optim 4 steps", **place)
    expect("autograd 4 backward", **place)


if __name__ == "__main__":
    run(globals())
