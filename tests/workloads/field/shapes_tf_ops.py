"""Pipelines of tf.data in whose work the trainer's thread has no part. Usage: shapes_tf_ops.py FUNCTION

TensorFlow has its default threads, so the step leaves its products of matrices to a pool.
"""

from clocks import StepClock, WaitClock, train_beside_workers
from kit import crunch, dispatch, jpegs, tell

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


def train_five_at_a_time(steps):
    clock = StepClock(lambda: float(update(blank)))
    while not clock.done:
        steps()
        clock.finished(clock.batches + 5)
    clock.tell(costly="crunch")


def looping_graph():
    """One call runs several steps, and the model's own threads run the Python that makes their batches."""

    def fields():
        while True:
            crunch(60)
            yield blank

    batches = tf.data.Dataset.from_generator(fields, output_signature=tf.TensorSpec(blank.shape)).take(5)

    @tf.function
    def epoch():
        for batch in batches:
            update(batch)

    train_five_at_a_time(epoch)


def steps_in_a_loop():
    """The trainer opens the iterator, and only the graph asks it. Batches are made ahead, but slowly."""

    def field(_index):
        crunch(50)
        return blank

    fields = tf.data.Dataset.range(1_000_000).map(lambda index: tf.py_function(field, [index], tf.float32))
    batches = iter(fields.map(lambda batch: tf.ensure_shape(batch, blank.shape)).prefetch(2))

    @tf.function
    def some_steps(batches):
        for _ in tf.range(5):
            update(next(batches))

    train_five_at_a_time(lambda: some_steps(batches))


def fit(batches, **facts):
    import keras

    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    clock = WaitClock()
    timer = keras.callbacks.LambdaCallback(on_train_batch_begin=lambda batch, logs: clock.arrived())
    model.fit(batches.map(lambda batch: (batch, batch[:, 0])), verbose=0, callbacks=[timer])
    # The first step compiles. The graph gets its own batches, so no clock can time those waits.
    del clock.waits[0]
    tell(batches_per_second=clock.figures([])["batches_per_second"], **facts)


def shuffling():
    """Slicing, shuffling and batching single rows is all the work, and no function is mapped over them."""
    fit(tf.data.Dataset.from_tensor_slices(blank[:, :8]).repeat(5000).shuffle(10_000).batch(4096))


def one_call_at_a_time():
    options = tf.data.Options()
    options.experimental_optimization.map_parallelization = False
    files = tf.data.Dataset.from_tensor_slices(jpegs(4, (2400, 1800))).repeat(120).with_options(options)
    fit(files.map(lambda file: tf.cast(tf.io.decode_jpeg(file)[:8, :8, 0], tf.float32)), costly="Loader")


dispatch(globals())
