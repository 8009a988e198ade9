import pickle
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from fitting_helpers import delivered, numbers, refusal, run_example
from flax import linen, nnx

import nextbatch
from nextbatch import DataError, NextbatchWarning

THREE = np.arange(12) % 3
LOSS = optax.softmax_cross_entropy_with_integer_labels
WEIGHTS = np.random.default_rng(0).normal(size=(5, 3)) / 50
HUGE = np.array([[2**33 + 5]])


class Convolutional(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.Dense(3)(linen.Conv(2, (3, 3))(x).reshape(len(x), -1))


def applied(module, *shape):
    return partial(module.apply, module.init(jax.random.key(0), jnp.zeros(shape)))


def embedding(size):
    return nnx.Sequential(nnx.Embed(size, 3, rngs=nnx.Rngs(0)), lambda x: x.sum(axis=1))


def recurrent(features):
    return nnx.Sequential(
        nnx.RNN(nnx.GRUCell(features, 3, rngs=nnx.Rngs(0))), lambda x: x[:, -1] if x.ndim == 3 else x
    )


def branching(x):
    return x @ WEIGHTS if x.sum() > 0 else -x @ WEIGHTS


@pytest.mark.parametrize(
    ("model", "row", "becomes", "dtype"),
    [
        (jax.jit(lambda x: x @ WEIGHTS), (5,), (5,), "float32"),
        (branching, (5,), (5,), "float32"),
        (nnx.Linear(30, 3, rngs=nnx.Rngs(0)), (5, 6), (30,), "float32"),
        (Convolutional(), (6, 5), (6, 5, 1), "float32"),
        (applied(Convolutional(), 1, 6, 6, 1), (36,), (6, 6, 1), "float32"),
        (applied(Convolutional(), 1, 6, 5, 3), (3, 6, 5), (6, 5, 3), "float32"),
        (recurrent(5), (4, 5), (4, 5), "float32"),
        (recurrent(1), (5,), (5, 1), "float32"),
        (embedding(60), (5,), (5,), "int32"),
    ],
)
def test_batches_are_fitted(model, row, becomes, dtype):
    x, y = delivered(numbers(12, *row), np.eye(3)[THREE], model=model, loss=LOSS)
    assert (x.shape[1:], x.dtype) == (becomes, dtype)
    np.testing.assert_array_equal(y, THREE.astype("int32"), strict=True)


@pytest.mark.parametrize(
    ("model", "y", "words"),
    [
        (nnx.Linear(7, 3, rngs=nnx.Rngs(0)), THREE, ["(5,)", "7"]),
        (lambda x: x @ WEIGHTS, THREE + 1, ["classes="]),
        (lambda x: jax.nn.softmax(x @ WEIGHTS), THREE, ["takes logits"]),
        (recurrent(5), THREE, ["windows("]),
        (embedding(59), THREE, ["ids up to 59", "Embed(60, ...)"]),
        (lambda x: jnp.ones((59, 3))[x].sum(axis=1), THREE, ["ids up to 59"]),
    ],
)
def test_a_model_that_cannot_fit_is_refused(model, y, words):
    message = refusal(numbers(12, 5), y, model=model, loss=LOSS)
    assert [word for word in words if word not in message] == []


def test_looking_changes_no_state():
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(
        nnx.BatchNorm(5, rngs=rngs), nnx.Dropout(0.5, rngs=rngs), nnx.Linear(5, 3, rngs=rngs)
    )
    before = str(jax.tree.leaves(nnx.state(model)))
    assert "3 output units" in str(nextbatch.check(numbers(12, 5), THREE % 2, model=model, loss=LOSS))
    assert str(jax.tree.leaves(nnx.state(model))) == before


def test_wide_types_are_narrowed_when_they_fit():
    loader = nextbatch.load(numbers(12, 5), THREE).batches(
        12, to="jax", device=jax.devices()[0], shuffle=False
    )
    ((x, y),) = pickle.loads(pickle.dumps(loader))
    assert isinstance(x, jax.Array)
    assert (x.dtype, y.dtype, y.tolist()) == ("float32", "int32", THREE.tolist())
    with pytest.warns(NextbatchWarning, match="rounds"):
        nextbatch.load(HUGE.astype(float)).batches(1, to="jax")


def test_int64_is_never_wrapped():
    with pytest.raises(DataError, match="jax_enable_x64"):
        nextbatch.load(HUGE).batches(1, to="jax")
    with pytest.raises(DataError, match="wrap"):
        nextbatch.load([[1]]).next_batch(1, to="jax", transform=lambda x, y: (HUGE, y))
    with pytest.raises(DataError, match="wrap"):
        nextbatch.load(HUGE).batches(1, shuffle=False).to_keras()[0]
    with jax.enable_x64(True):
        assert nextbatch.load(HUGE).next_batch(1, to="jax")[0].tolist() == HUGE.tolist()


def test_the_example_learns():
    assert run_example("jax_classifier.py")["accuracy"] > 0.9
