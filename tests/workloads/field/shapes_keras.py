"""A Keras model whose first layers augment its pictures. Usage: shapes_keras.py tensorflow|torch

TensorFlow compiles those layers into the step, so that no clock can time them.
"""

import os
import sys

from clocks import WaitClock
from kit import tell

os.environ.update(KERAS_BACKEND=sys.argv[1], OMP_NUM_THREADS="1", TF_NUM_INTRAOP_THREADS="1")

import keras  # noqa: E402
import numpy as np  # noqa: E402

layers, loading, augmenting = keras.layers, WaitClock(), WaitClock()
augmentation = keras.Sequential([layers.RandomRotation(0.1), layers.RandomZoom(0.1)])
model = keras.Sequential(
    [
        keras.Input((64, 64, 3)),
        augmentation,
        layers.Conv2D(16, 3),
        layers.GlobalMaxPooling2D(),
        layers.Dense(1),
    ]
)
model.compile("sgd", "mse")
if sys.argv[1] == "torch":
    augmentation.register_forward_pre_hook(augmenting.asked)
    augmentation.register_forward_hook(augmenting.arrived)
timer = keras.callbacks.LambdaCallback(
    on_train_batch_begin=lambda batch, logs: loading.arrived(),
    on_train_batch_end=lambda batch, logs: loading.asked(),
)
model.fit(np.ones((1600, 64, 64, 3), np.float32), np.ones(1600), 16, verbose=0, callbacks=[timer])
if sys.argv[1] == "torch":
    tell(**loading.figures(loading.waits + augmenting.waits))
else:
    # The first step compiles.
    del loading.waits[0]
    tell(batches_per_second=loading.figures([])["batches_per_second"])
