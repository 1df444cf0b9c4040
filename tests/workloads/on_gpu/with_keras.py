"""Keras's fit() on a PyDataset with no workers: with_keras.py BACKEND SECONDS_FOR_A_BATCH."""

import os
import sys
import time

os.environ["KERAS_BACKEND"] = sys.argv[1]

import keras
import numpy as np
from gpu_clock import Clock


class Pictures(keras.utils.PyDataset):
    batch = np.random.rand(64, 128, 128, 3).astype("float32"), np.zeros(64, "int32")

    def __len__(self):
        return 100_000

    def __getitem__(self, _):
        end = time.thread_time() + float(sys.argv[2])
        while time.thread_time() < end:
            np.sort(self.batch[0][0].ravel())
        return self.batch


class Timed(keras.callbacks.Callback):
    """No callback brackets the wait for a batch, so this clock takes all idle time to be for data."""

    def on_train_batch_begin(self, *_, **__):
        clock.arrived()
        self.model.stop_training = clock.done
        clock.asked()


layers = keras.layers
wide = [layers.Conv2D(256, 3, padding="same", activation="relu") for _ in range(4)]
model = keras.Sequential(
    [keras.Input((128, 128, 3)), *wide, layers.GlobalAveragePooling2D(), layers.Dense(10)]
)
model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
clock = Clock()
model.fit(Pictures(), verbose=0, callbacks=[Timed()])
clock.tell()
