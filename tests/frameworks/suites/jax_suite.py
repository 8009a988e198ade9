import pickle
from functools import partial

import equinox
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
        (embedding(59), THREE, ["id 59 (row 11, column 4)", "Embed(60, ...)"]),
        (lambda x: jnp.ones((59, 3))[x].sum(axis=1), THREE, ["id 59 (row 11, column 4)"]),
        (lambda x: jax.nn.log_softmax(x @ WEIGHTS, axis=0), THREE, ["mixes rows"]),
        (lambda x: x @ np.ones((12, 3)), THREE, ["transpose"]),
        (lambda x: jax.nn.sigmoid(x @ WEIGHTS), THREE, ["sigmoid", "takes logits"]),
        (lambda x: x @ WEIGHTS, THREE / 2, ["optax.squared_error"]),
    ],
)
def test_a_model_that_cannot_fit_is_refused(model, y, words):
    message = refusal(numbers(12, 5), y, model=model, loss=LOSS)
    assert [word for word in words if word not in message] == []


def test_a_bare_equinox_model_is_checked_under_vmap():
    model = equinox.nn.MLP(5, 3, 4, 1, key=jax.random.key(0))
    data = nextbatch.load(numbers(12, 5), THREE)
    assert data.batches(4, model=jax.vmap(model), loss=LOSS).report.notes == []
    with pytest.warns(NextbatchWarning, match="vmap"):
        x, y = data.next_batch(4, model=model, loss=LOSS, to="jax")
    assert LOSS(jax.vmap(model)(x), y).shape == (4,)
    assert "classes=" in refusal(numbers(12, 5), THREE + 1, model=model, loss=LOSS)
    assert "vmap" in refusal(numbers(12, 7), THREE, model=model, loss=LOSS)
    table = jax.vmap(equinox.nn.Embedding(2, 3, key=jax.random.key(0)))
    assert "id 2 (row 2)" in refusal(THREE, model=table)


def test_integers_become_floats_only_if_they_must():
    rngs, pixels = nnx.Rngs(0), numbers(12, 5).astype("uint8")
    dense = nnx.Linear(5, 3, rngs=rngs)
    assert delivered(pixels, model=dense)[0].dtype == np.uint8
    assert delivered(pixels, model=nnx.Sequential(nnx.Dropout(0.5, rngs=rngs), dense))[0].dtype == np.float32
    with pytest.warns(NextbatchWarning, match="scale="):
        assert delivered(pixels + HUGE, model=dense)[0].dtype == np.float32


class Normalising(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.Dense(3)(linen.BatchNorm(use_running_average=False)(x))


def test_batch_norm_in_training_mode_is_not_taken_for_mixing():
    assert nextbatch.check(numbers(12, 5), THREE, model=Normalising(), loss=LOSS).notes == []


@pytest.mark.parametrize("ending", [jax.nn.sigmoid, jnp.tanh, jax.nn.relu])
def test_targets_out_of_reach_are_refused(ending):
    def model(x):
        return ending(x @ WEIGHTS[:, 0])

    assert "never reach" in refusal(numbers(12, 5), numbers(12) - 6, model=model, loss=optax.l2_loss)


def test_a_custom_loss_gets_the_shape_on_which_it_does_not_broadcast():
    options = {"model": lambda x: x @ WEIGHTS[:, :1], "loss": lambda out, y: jnp.mean((out - y) ** 2)}
    assert delivered(numbers(12, 5), numbers(12), **options)[1].shape == (12, 1)


@pytest.mark.parametrize("gap", [np.nan, np.inf])
def test_a_gap_passes_only_if_it_is_filled_before_it_meets_a_weight(gap):
    x = np.where(numbers(12, 5) == 33, gap, 1)
    assert nextbatch.check(x, model=lambda x: jnp.nan_to_num(x, posinf=0) @ WEIGHTS).ok
    assert "row 6" in refusal(x, model=lambda x: jnp.nan_to_num(x @ WEIGHTS))


def test_scaled_ids_are_refused():
    def model(x):
        return jnp.ones((3, 2))[x[:, 1].astype(int)] * x[:, :1]

    x = np.column_stack([numbers(12) / 12, THREE])
    assert nextbatch.check(x, model=model).ok
    assert "column 1" in refusal(x / 2, model=model)


def test_bfloat16_comes_only_where_float32_would_fail():
    kernel = jnp.ones((2, 1, 3), jnp.bfloat16)
    data = nextbatch.load(numbers(12, 1, 5))
    assert data.next_batch(4, model=lambda x: x * kernel[0, 0, 0], to="jax")[0].dtype == "float32"
    x, _ = data.next_batch(4, model=lambda x: jax.lax.conv(x, kernel, (1,), "SAME"), to="jax")
    assert x.dtype == jnp.bfloat16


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
