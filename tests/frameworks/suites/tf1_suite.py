"""TF1 graphs and tflearn. Importing tflearn turns eager mode off, so its tests come last."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from fitting_helpers import delivered, numbers, refusal, run_example

import nextbatch

X, TWO = numbers(12, 5), np.arange(12) % 2


@pytest.fixture
def graph():
    with tf.Graph().as_default() as graph:
        yield graph


def pair(y_shape, y_dtype="float32"):
    return tf.placeholder("float32", [None, 5]), tf.placeholder(y_dtype, y_shape)


@pytest.mark.parametrize(
    ("y", "shape", "dtype", "expected"),
    [
        (TWO, [None, 2], "float32", np.eye(2)[TWO]),
        (TWO, [None, 2], "int32", np.eye(2)[TWO]),
        (TWO + 0.5, [None, 1], "float64", TWO[:, None] + 0.5),
        (np.eye(2)[TWO], [None], "int32", TWO),
        (TWO, None, "float32", TWO),
    ],
)
def test_labels_fit_their_placeholder(graph, y, shape, dtype, expected):
    np.testing.assert_array_equal(
        delivered(X, y, model=pair(shape, dtype))[1], expected.astype(dtype), strict=True
    )


def test_labels_become_one_hot_only_if_all_are_classes(graph):
    assert "from 1 to 2" in refusal(X, TWO + 1, model=pair([None, 2]))
    assert "fractional" in refusal(X, TWO / 2, model=pair([None, 2]))


def test_ids_beyond_an_embedding_are_refused(graph):
    ids = tf.placeholder("int32", [None, 5])
    tf.nn.embedding_lookup(tf.Variable(tf.zeros([59, 2])), ids)
    assert "id 59" in refusal(X, model=ids)


def test_several_placeholders_take_a_dict(graph):
    inputs = {"a": tf.placeholder("float32", [None, 5, 1]), "b": tf.placeholder("int32", [None])}
    x, y = nextbatch.load({"a": X, "b": TWO}, TWO).next_batch(
        4, model=(inputs, tf.placeholder("float32", [None, 2]))
    )
    assert (x["a"].shape, x["b"].dtype, y.shape) == ((4, 5, 1), np.int32, (4, 2))


def test_the_mnist_tutorial_trains():
    assert run_example("mnist_tutorial_tf1.py")["accuracy"] > 0.95


def test_own_arrays_train():
    assert run_example("own_arrays_tf1.py")["accuracy"] > 0.95


def test_the_autoencoders_loss_is_finite_and_falls():
    losses = run_example("wide_csv_autoencoder_tf1.py")["losses"]
    assert np.isfinite(losses).all()
    assert losses[-1] < losses[0] / 4


@pytest.fixture(scope="module")
def example():
    return run_example("wrong_model_tflearn.py")


def test_one_report_names_every_fault_and_the_corrected_model_trains(example):
    words = ["scalar", "4 samples", "one sample", "32 looks like a batch size", "10 output units"]
    assert [word for word in words if word not in str(example["report"])] == []
    assert example["accuracy"] > 0.9


def test_a_tflearn_model_is_told_from_the_others_in_its_graph(example, graph, tmp_path):
    tflearn = example["tflearn"]

    def network(width, activation, **options):
        net = tflearn.fully_connected(tflearn.input_data([None, width]), 2, activation=activation)
        return tflearn.regression(net, **options)

    nets = [network(7, "linear"), network(5, "softmax", to_one_hot=True, n_classes=2)]
    logits, encoding = (tflearn.DNN(net, tensorboard_dir=str(tmp_path)) for net in nets)
    assert "loss='softmax_categorical_crossentropy'" in refusal(numbers(12, 7), TWO, model=logits)
    np.testing.assert_array_equal(delivered(X, TWO, model=encoding)[1], TWO.astype("float32"), strict=True)
    assert "classes=" in refusal(X, TWO + 1, model=encoding)


def test_each_suggested_input_shape_builds_with_conv_3d(example, tmp_path):
    tflearn = example["tflearn"]

    def network(shape):
        with tf.Graph().as_default():
            net = tflearn.conv_3d(tflearn.input_data(shape), 2, 3)
            net = tflearn.regression(tflearn.fully_connected(net, 2, activation="softmax"))
            return tflearn.DNN(net, tensorboard_dir=str(tmp_path))

    x = numbers(4, 104)
    (problem,) = nextbatch.check(x, model=network([32, 4, 104, 1])).problems
    shapes = [eval(part.split("`")[0]) for part in problem.fix.split("shape=")[1:]]
    for shape, rows in zip(shapes, [x, x[None]], strict=True):
        model = network(list(shape))
        assert model.predict(delivered(rows, model=model)[0]).shape == (len(rows), 2)
