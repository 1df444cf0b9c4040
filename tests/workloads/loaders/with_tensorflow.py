"""tf.data. Usage: with_tensorflow.py FUNCTION [fed]"""

import time

from kit import HOME, Clock, dispatch, jpegs, train_on_stream

# isort: split
import tensorflow as tf


def heavy_resize(image):
    return tf.image.resize(image, (400, 400), "lanczos5", antialias=True)


def resize(how="starved"):
    data = (
        tf.data.Dataset.from_tensor_slices(jpegs())
        .repeat()
        .map(lambda data: tf.io.decode_jpeg(data, 3), 2)
        .map(heavy_resize, 2)
        .map(lambda image: image[:64, :64] / 255)
        .batch(8)
        .prefetch(2)
    )
    train_on_stream(data, 0.01 if how == "starved" else 0.15, batch_size=8, costly="ScaleAndTranslate")


def records():
    """Large pictures from a TFRecord file, with nothing tuned, and a step that computes."""
    path = str(HOME / "pictures.tfrecord")
    with tf.io.TFRecordWriter(path) as file:
        for data in jpegs(8, (1600, 1200)):
            file.write(data)
    data = tf.data.TFRecordDataset(path).repeat().map(lambda data: tf.io.decode_jpeg(data, 3)[:32, :32])
    weights, clock = tf.random.normal((500, 500)), Clock()
    for _number, batch in enumerate(data.batch(16)):
        with clock:
            tf.reduce_sum(tf.tanh(weights @ weights) * tf.cast(batch[0, 0, 0, 0], tf.float32)).numpy()
            time.sleep(0.005)
        if clock.done:
            break
    clock.tell(16, costly="Loader")


if __name__ == "__main__":
    dispatch(globals())
