"""Keras's fit(). Usage: with_keras.py jax|tensorflow|torch starved|fed"""

import os
import sys

from clocks import StepClock, WaitClock
from kit import decode, heavy_blur, jpegs, to_array

BACKEND, STARVED = sys.argv[1], sys.argv[2] == "starved"
# One thread, so that the step leaves the other core to the loader.
os.environ.update(
    KERAS_BACKEND=BACKEND,
    JAX_PLATFORMS="cpu",
    NPROC="1",
    PJRT_NPROC="1",
    XLA_FLAGS="--xla_cpu_multi_thread_eigen=false",
    OMP_NUM_THREADS="1",
    TF_NUM_INTRAOP_THREADS="1",
)

import keras  # noqa: E402
import numpy as np  # noqa: E402

LABELS = np.arange(8, dtype=np.int32)
loading = WaitClock()


class Photos(keras.utils.PyDataset):
    files = jpegs(8, (640, 480) if STARVED else (64, 64))

    def __len__(self):
        return 25 if STARVED else 60

    def __getitem__(self, index):
        loading.asked()
        images = [decode(file) for file in self.files]
        if STARVED:
            images = [heavy_blur(image) for image in images]
        batch = np.stack([to_array(image) for image in images])
        loading.arrived()
        return batch, LABELS


class TimeWaits(keras.callbacks.Callback):
    """On PyTorch, Keras gets each batch between these calls."""

    def __init__(self):
        self.clock = WaitClock()

    def on_epoch_begin(self, epoch, logs=None):
        self.clock.begin_epoch()

    def on_train_batch_begin(self, batch, logs=None):
        self.clock.arrived()

    def on_train_batch_end(self, batch, logs=None):
        self.clock.asked()

    def on_epoch_end(self, epoch, logs=None):
        self.model.stop_training = self.clock.done


class TimeSteps(keras.callbacks.Callback):
    """On the other backends, it gets the batch inside the step."""

    # As with Keras's own callbacks, the loop does not wait for a step's results. Another thread does.
    async_safe = True

    def __init__(self, model, data):
        batch, self.length = data[0], len(data)
        self.clock = StepClock(lambda: model.train_on_batch(*batch), loading)

    def on_train_batch_end(self, batch, logs=None):
        self.clock.finished(self.clock.epochs * self.length + batch + 1)

    def on_epoch_end(self, epoch, logs=None):
        self.clock.epochs += 1
        self.model.stop_training = self.clock.done


def main():
    layers, width = keras.layers, (12 if BACKEND == "torch" else 24) if STARVED else 48
    model = keras.Sequential(
        [
            keras.Input((64, 64, 3)),
            layers.Conv2D(width, 3, activation="relu"),
            layers.Conv2D(width, 3, 2, activation="relu"),
            layers.GlobalAveragePooling2D(),
            layers.Dense(8, activation="softmax"),
        ]
    )
    model.compile("sgd", "sparse_categorical_crossentropy")
    # With one worker, Keras starts none.
    data = Photos(workers=2 if BACKEND == "torch" else 1)
    timer = TimeWaits() if BACKEND == "torch" else TimeSteps(model, data)
    model.fit(data, epochs=1000, verbose=0, callbacks=[timer])
    workers = {"torch": 2, "jax": 0}.get(BACKEND)
    timer.clock.tell(workers=workers, costly="heavy_blur" if STARVED else None)


main()
