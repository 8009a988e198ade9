"""A TF1 autoencoder trains through feed_dict on a wide CSV file of nine-digit integers, without labels."""

import tempfile
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

import nextbatch

ROWS, COLUMNS, HIDDEN = 600, 1000, 8


def write_wide_file(path):
    """A row counter under '#', then columns that depend on a few hidden causes."""
    rng = np.random.default_rng(0)
    values = 5e8 + 2e7 * rng.normal(size=(ROWS, 4)) @ rng.normal(size=(4, COLUMNS))
    header = ",".join(["#", *(f"c{column}" for column in range(COLUMNS))])
    np.savetxt(path, np.column_stack([np.arange(ROWS), values]), "%d", ",", header=header, comments="")


with tempfile.TemporaryDirectory() as folder, tf.Graph().as_default(), tf.Session() as session:
    path = Path(folder, "wide.csv")
    write_wide_file(path)

    x = tf.placeholder(tf.float32, [None, COLUMNS])
    encoder = tf.Variable(tf.random_normal([COLUMNS, HIDDEN], stddev=0.01, seed=0))
    decoder = tf.Variable(tf.random_normal([HIDDEN, COLUMNS], stddev=0.01, seed=1))
    loss = tf.reduce_mean(tf.square(x @ encoder @ decoder - x))
    step = tf.train.AdamOptimizer(0.002).minimize(loss)
    session.run(tf.global_variables_initializer())

    # Unscaled, float32 would round the values and the loss would explode; the report says so.
    print(nextbatch.check(path, model=x), end="\n\n")

    data = nextbatch.load(path, scale="standard")
    losses = []
    for _ in range(150):
        batch_x, _ = data.next_batch(64, model=x)
        losses.append(session.run([step, loss], {x: batch_x})[1])
    print(f"loss {losses[0]:.3f} at the start, {losses[-1]:.3f} at the end")
