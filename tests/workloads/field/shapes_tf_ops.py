"""tf.data on arrays in memory, so that no decoder gives its threads away. Usage: shapes_tf_ops.py FUNCTION

TensorFlow has its default threads, so the step leaves its products of matrices to a pool.
"""

from clocks import train_beside_workers
from kit import dispatch

# isort: split
import tensorflow as tf

weights = tf.Variable(tf.random.normal((768, 768), stddev=0.03))
blank = tf.fill((512, 768), 0.1)


@tf.function
def update(batch):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(tf.tanh(batch @ weights) @ weights))
    weights.assign_sub(1e-3 * tape.gradient(loss, weights))
    return loss


def train(batches, **facts):
    for _ in range(50):
        update(blank)
    train_beside_workers(batches.prefetch(2), lambda batch: float(update(batch)), blank, **facts)


def augmenting():
    def augment(picture):
        return tf.image.random_hue(tf.image.resize(picture, (512, 512)), 0.1)[::4, ::4]

    pictures = tf.data.Dataset.from_tensor_slices(tf.random.uniform((256, 32, 32, 3))).repeat()
    batches = pictures.map(augment, tf.data.AUTOTUNE).batch(8)
    train(batches.map(lambda batch: tf.reshape(batch, blank.shape)), costly="AdjustHue")


def filtering():
    """As for a mel spectrogram, the pipeline multiplies matrices too, in the step's pool."""
    filters = tf.random.normal((768, 4096))
    frames = tf.data.Dataset.from_tensors(blank[:32]).repeat()
    batches = frames.map(lambda clip: (clip @ filters)[:, :768], tf.data.AUTOTUNE).batch(16)
    train(batches.map(lambda batch: tf.reshape(batch, blank.shape)))


dispatch(globals())
