"""One report names everything that keeps a tflearn model from its data; then the corrected model trains."""

import contextlib
import io
import tempfile

import numpy as np
import PIL.Image
import tensorflow.compat.v1 as tf
from tensorflow.python.util import nest

import nextbatch

# tflearn 0.5 imports two names that current TensorFlow and Pillow have replaced.
nest.is_sequence = nest.is_nested
PIL.Image.ANTIALIAS = PIL.Image.Resampling.LANCZOS
import tflearn  # noqa: E402


def network(input_shape, units, logs):
    net = tflearn.input_data(shape=input_shape)
    net = tflearn.fully_connected(net, 32, activation="relu")
    net = tflearn.fully_connected(net, units, activation="softmax")
    return tflearn.DNN(tflearn.regression(net, learning_rate=0.01), tensorboard_dir=logs)


rng = np.random.default_rng(0)
labels = rng.integers(2, size=200)
samples = rng.normal(size=(200, 4, 104)) + 0.5 * labels[:, None, None]

with tempfile.TemporaryDirectory() as logs:
    with tf.Graph().as_default():
        wrong = network([32, 4, 104, 1], units=10, logs=logs)
        report = nextbatch.check(samples[0], 1, model=wrong)
        print(report, end="\n\n")

    # (4, 104) was one sample. So: a label for each, no batch size in the shape, and a unit for each class.
    with tf.Graph().as_default():
        model = network([None, 4, 104, 1], units=2, logs=logs)
        x, y = nextbatch.load(samples, labels).next_batch(len(samples), model=model)
        with contextlib.redirect_stdout(io.StringIO()):  # tflearn prints every step
            model.fit(x, y, n_epoch=10, batch_size=50, snapshot_epoch=False)
        accuracy = model.evaluate(x, y)[0]
        print(f"accuracy {accuracy:.3f}")
