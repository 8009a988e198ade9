"""The MNIST tutorial's softmax regression, line by line, on a CSV file of pixels."""

import tempfile
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

import nextbatch

# Your own file goes here. This one has noisy copies of ten random pictures.
rng = np.random.default_rng(0)
digits = rng.integers(0, 10, 2000)
pixels = rng.integers(0, 156, (10, 784))[digits] + rng.integers(0, 100, (2000, 784))
folder = tempfile.TemporaryDirectory()
path = Path(folder.name, "digits.csv")
header = ",".join(["label", *(f"pixel{number}" for number in range(784))])
np.savetxt(path, np.column_stack([digits, pixels]), "%d", ",", header=header, comments="")

train, test = nextbatch.load(path, label="label", scale=255).split(0.9, 0.1)  # read_data_sets(...)

with folder, tf.Graph().as_default(), tf.Session() as session:
    x = tf.placeholder(tf.float32, [None, 784])
    y = tf.placeholder(tf.float32, [None, 10])
    logits = x @ tf.Variable(tf.zeros([784, 10])) + tf.Variable(tf.zeros([10]))
    loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits_v2(labels=y, logits=logits))
    step = tf.train.GradientDescentOptimizer(0.05).minimize(loss)
    share_right = tf.reduce_mean(tf.cast(tf.equal(tf.argmax(logits, 1), tf.argmax(y, 1)), tf.float32))
    session.run(tf.global_variables_initializer())

    for _ in range(5):
        for _ in range(len(train) // 100):  # mnist.train.num_examples
            batch_x, batch_y = train.next_batch(100, one_hot=True)  # mnist.train.next_batch(100)
            session.run(step, {x: batch_x, y: batch_y})

    images, labels = test.arrays(one_hot=True)  # mnist.test.images, mnist.test.labels
    accuracy = session.run(share_right, {x: images, y: labels})
    print(f"accuracy {accuracy:.3f} on {len(test)} test rows")
