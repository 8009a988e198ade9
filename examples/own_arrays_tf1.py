"""A TF1 network with placeholders (?, 10) and (?, 2) trains from ten-number vectors and 0/1 labels."""

import numpy as np
import tensorflow.compat.v1 as tf

import nextbatch

rng = np.random.default_rng(0)
vectors = rng.normal(size=(1000, 10)).tolist()
labels = [int(sum(vector) > 0) for vector in vectors]

with tf.Graph().as_default(), tf.Session() as session:
    x = tf.placeholder(tf.float32, [None, 10])
    y = tf.placeholder(tf.float32, [None, 2])
    logits = x @ tf.Variable(tf.zeros([10, 2])) + tf.Variable(tf.zeros([2]))
    loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits_v2(labels=y, logits=logits))
    step = tf.train.GradientDescentOptimizer(0.5).minimize(loss)
    session.run(tf.global_variables_initializer())

    # A batch cut by hand with data[:i * batch_size] is empty when i is 0.
    print(nextbatch.check(vectors[:0], labels[:0], model=(x, y)), end="\n\n")

    data = nextbatch.load(vectors, labels)
    for _ in range(200):
        batch_x, batch_y = data.next_batch(50, model=(x, y))  # the labels arrive one-hot
        session.run(step, {x: batch_x, y: batch_y})

    accuracy = np.mean(session.run(logits, {x: vectors}).argmax(axis=1) == labels)
    print(f"accuracy {accuracy:.3f} after {data.epochs_completed} epochs")
