import keras
import numpy as np
import pytest
import tensorflow as tf
from fitting_helpers import assert_fresh_epochs, numbered_rows, numbers

import nextbatch


@pytest.mark.parametrize("device", [None, "/CPU:0"])
def test_tensors_keep_their_values(device):
    x, y = nextbatch.load(np.array([[2**33 + 5]])).next_batch(1, to="tf", device=device)
    assert (tf.is_tensor(x), int(x[0, 0]), y) == (True, 2**33 + 5, None)


def test_a_tf_dataset_has_a_length_and_reshuffles():
    dataset = numbered_rows().batches(8).to_tf()
    assert len(dataset) == 7
    assert dataset.element_spec[0] == tf.TensorSpec((None, 1), tf.float32)
    assert_fresh_epochs([[int(row[0]) for x, _ in dataset for row in x] for _ in range(3)])


@pytest.mark.filterwarnings("error::UserWarning")
def test_keras_trains_and_predicts_from_a_tf_dataset():
    first, second = keras.Input((1,)), keras.Input((1,))
    model = keras.Model([first, second], keras.layers.Dense(1, kernel_initializer="ones")(first + second))
    model.compile(keras.optimizers.SGD(0.0), "mse")
    x = numbers(20, 1)
    model.fit(nextbatch.load((x, x), x).batches(8, model=model).to_tf(), epochs=2, shuffle=False, verbose=0)
    assert int(model.optimizer.iterations) == 6
    unlabelled = nextbatch.load((x, x)).batches(8, model=model, shuffle=False).to_tf()
    np.testing.assert_array_equal(model.predict(unlabelled, verbose=0), 2 * x)


def test_bfloat16_can_be_asked_for():
    assert nextbatch.load(numbers(4, 2)).next_batch(2, to="tf", dtype=tf.bfloat16)[0].dtype == tf.bfloat16


def test_looking_at_a_model_that_samples_leaves_the_random_state_alone():
    model = keras.Sequential(
        [keras.Input((2,)), keras.layers.Lambda(lambda x: x + tf.random.normal(tf.shape(x)))]
    )
    draws = []
    for looks in (False, True):
        tf.random.set_seed(0)
        if looks:
            assert nextbatch.check(numbers(4, 2), model=model).ok
        draws.append(model(numbers(3, 2)).numpy())
    np.testing.assert_array_equal(*draws)
