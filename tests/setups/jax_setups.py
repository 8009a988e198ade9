"""Set-ups with plain JAX, Flax, Equinox and Optax: first the valid ones, then the mistakes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import equinox
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen, nnx

from nextbatch import load
from setups.table import (
    APPLIED_TWICE,
    COUNTED_FROM_ONE,
    MINUS_ONE,
    MULTI_HOT,
    OUT_OF_REACH,
    ROWS_MIX,
    Setup,
    Step,
    Table,
    f32,
    fractions,
    integers,
    labels,
    multi_hot,
    numbers,
    one_hot,
    padded_ids,
    pixels,
    signs,
    soft_labels,
    targets,
    windows_by_hand,
)

table = Table()
valid, mistake = table.valid, table.mistake

SPARSE = optax.softmax_cross_entropy_with_integer_labels


@dataclass
class Model:
    """What the user passes as `model=`, and the same as `apply(params, x)` for taking gradients."""

    given: Any
    params: Any
    apply: Callable


def built(build):
    return build()  # every key is explicit


def our_batch(setup):
    return setup.batch_of_nextbatch(model=setup.model.given, to="jax")


def train(setup, x, y):
    def objective(params, x, y):
        predict = partial(setup.model.apply, params)
        if setup.objective:
            return setup.objective(predict, x, y)
        return jnp.mean(setup.loss(predict(x), y))

    @jax.jit
    def step(params, x, y):
        optimizer = optax.sgd(0.1)
        loss, gradients = jax.value_and_grad(objective)(params, x, y)
        updates, _ = optimizer.update(gradients, optimizer.init(params))
        return loss, optax.apply_updates(params, updates)

    loss, params = step(setup.model.params, x, y)
    return Step(float(loss), weights(setup.model.params), weights(params))


def weights(params):
    return np.concatenate([np.asarray(leaf, float).ravel() for leaf in jax.tree.leaves(params)])


def key():
    return jax.random.key(0, impl="rbg")  # compiles several times faster than the default


def plain(apply, *shape, dtype=np.float32):
    """A function of one array of weights, and x."""
    params = jnp.asarray(np.random.default_rng(4).normal(0, 0.3, shape).astype(dtype))
    return Model(partial(apply, params), params, apply)


def linear(inputs, outputs, last=lambda out: out):
    return plain(lambda w, x: last(x @ w), inputs, outputs)


def from_linen(module, x):
    params = jax.jit(module.init)(key(), x)
    return Model(partial(module.apply, params), params, module.apply)


def from_nnx(module):
    def apply(params, x):
        graph, _, rest = nnx.split(module, nnx.Param, ...)
        return nnx.merge(graph, params, rest, copy=True)(x)

    return Model(module, nnx.state(module, nnx.Param), apply)


def from_equinox(module, wrap=jax.vmap):
    params, rest = equinox.partition(module, equinox.is_inexact_array)
    return Model(wrap(module), params, lambda params, x: wrap(equinox.combine(params, rest))(x))


def nnx_bag_of_words(vocabulary):
    return from_nnx(nnx.Sequential(nnx.Embed(vocabulary, 3, rngs=nnx.Rngs(key())), lambda x: x.mean(axis=1)))


class Cnn(linen.Module):
    @linen.compact
    def __call__(self, pictures):
        features = linen.relu(linen.Conv(2, (3, 3))(pictures / 255))
        return linen.Dense(4)(features.mean(axis=(1, 2)))


# Valid: plain functions


@valid
def float64_table_and_integer_labels():
    return Setup((numbers(5), labels(3)), linear(5, 3), SPARSE)


@valid
def integer_labels_for_a_one_hot_loss():
    x = numbers(5)
    return Setup((x, labels(3)), linear(5, 3), optax.softmax_cross_entropy, by_hand=(x, one_hot(3)))


@valid
def soft_labels_for_kl_divergence():
    return Setup((numbers(5), soft_labels(3)), linear(5, 3, jax.nn.log_softmax), optax.kl_divergence)


@valid
def multi_label():
    return Setup((numbers(5), multi_hot(4)), linear(5, 4), optax.sigmoid_binary_cross_entropy)


@valid
def flat_labels_for_one_logit():
    x, y = numbers(5), labels(2)
    return Setup((x, y), linear(5, 1), optax.sigmoid_binary_cross_entropy, by_hand=(x, y[:, None]))


@valid
def hinge_with_signs():
    return Setup((numbers(5), signs()), plain(lambda w, x: x @ w, 5), optax.hinge_loss)


@valid
def custom_loss_that_squeezes():
    return Setup((numbers(5), targets()), linear(5, 1), lambda out, y: jnp.mean((out.squeeze() - y) ** 2))


@valid
def custom_poisson_loss_that_needs_a_column():
    x, y = numbers(5), integers(9)
    return Setup(
        (x, y), linear(5, 1), lambda out, y: jnp.mean(jnp.exp(out) - y * out), by_hand=(x, y[:, None])
    )


@valid
def custom_loss_that_indexes_with_its_labels():
    def loss(log_probabilities, y):
        return -log_probabilities[jnp.arange(len(y)), y].mean()

    return Setup((numbers(5), labels(3)), linear(5, 3, jax.nn.log_softmax), loss)


@valid
def dict_of_ids_and_a_boolean_mask():
    def apply(words, x):
        return jnp.sum(words[x["tokens"]], axis=1, where=~x["padding"][..., None])

    tokens = padded_ids(20, 6)
    return Setup(({"tokens": tokens, "padding": tokens == 0}, labels(3)), plain(apply, 20, 3), SPARSE)


@valid
def ensemble_through_vmap():
    def loss(members, y):
        return jax.vmap(SPARSE, in_axes=(0, None))(members, y).mean()

    model = plain(lambda w, x: jax.vmap(lambda member: x @ member)(w), 4, 5, 3)
    return Setup((numbers(5), labels(3)), model, loss)


@valid
def scan_over_time_first_windows():
    def apply(w, x):
        def step(state, now):
            return jnp.tanh(state + now @ w), None

        return jax.lax.scan(step, jnp.zeros((len(x), 1)), x.swapaxes(0, 1))[0]

    series, target = numbers(3), fractions()
    by_hand = windows_by_hand(series, target, 6)
    return Setup(load(series, target).windows(6), plain(apply, 3, 1), optax.l2_loss, by_hand)


@valid
def contrastive_loss_of_embeddings():
    return Setup((numbers(5), labels(4)), linear(5, 3), optax.ntxent)


@valid
def ctc():
    def objective(predict, x, y):
        return optax.ctc_loss(predict(x), jnp.zeros(x.shape[:2]), y, (y == 0).astype(float)).mean()

    return Setup((numbers(7, 4), padded_ids(6, 3)), linear(4, 6), optax.ctc_loss, objective=objective)


@valid
def bfloat16_weights_and_a_cast_inside():
    model = plain(lambda w, x: (x.astype(w.dtype) @ w).astype(jnp.float32), 5, 3, dtype=jnp.bfloat16)
    return Setup((numbers(5), labels(3)), model, SPARSE)


# Valid: Flax and Equinox


@valid
def linen_with_uint8_pictures():
    x = pixels(6, 6, 3)
    return Setup((x, labels(4)), from_linen(Cnn(), x), SPARSE)


@valid
def linen_segmentation():
    x = fractions(6, 6, 3)
    return Setup((x, integers(4, 6, 6)), from_linen(linen.Conv(4, (1, 1)), x), SPARSE)


@valid
def linen_autoencoder_through_a_transform():
    x = fractions(5)
    model = from_linen(linen.Sequential([linen.Dense(2), linen.Dense(5), linen.sigmoid]), x)
    return Setup((x, None), model, optax.squared_error, by_hand=(x, x), transform=lambda x, _: (x, x))


@valid
def nnx_with_batch_norm_and_dropout():
    rngs = nnx.Rngs(key())
    stack = nnx.BatchNorm(5, rngs=rngs), nnx.Dropout(0.2, rngs=rngs), nnx.Linear(5, 3, rngs=rngs)
    return Setup((numbers(5), labels(3)), from_nnx(nnx.Sequential(*stack)), SPARSE)


@valid
def nnx_embedding_of_ids_stored_as_floats():
    tokens, y = padded_ids(20, 6), labels(3)
    return Setup((tokens.astype(float), y), nnx_bag_of_words(20), SPARSE, by_hand=(tokens, y))


@valid
def equinox_under_vmap():
    return Setup((numbers(5), labels(3)), from_equinox(equinox.nn.Linear(5, 3, key=key())), SPARSE)


@valid
def equinox_with_a_scalar_output():
    model = from_equinox(equinox.nn.Linear(5, "scalar", key=key()))
    return Setup((numbers(5), targets(1)), model, optax.huber_loss, by_hand=(numbers(5), targets()))


@valid
def bytes_that_the_function_centres():
    model = plain(lambda w, x: (x - 127) / 128 @ w, 5, 3)
    return Setup((pixels(5), labels(3)), model, SPARSE, (f32(pixels(5)), labels(3)))


@valid
def bytes_whose_bits_the_function_shifts():
    return Setup((pixels(5), labels(3)), plain(lambda w, x: (x >> 6) @ w, 5, 3), SPARSE)


@valid
def counts_for_weights_that_take_the_dtype_of_x():
    model = plain(lambda w, x: x @ w.astype(x.dtype), 5, 3)
    return Setup((integers(9, 5), labels(3)), model, SPARSE, (f32(integers(9, 5)), labels(3)))


# Mistakes


@mistake(COUNTED_FROM_ONE)
def labels_from_one():
    """The label 3 indexes past the logits, and the loss is NaN."""
    return Setup((numbers(5), labels(3) + 1), linear(5, 3), SPARSE)


@mistake("softmax", APPLIED_TWICE)
def softmax_before_a_loss_on_logits():
    """The loss applies a second softmax, which flattens the gradients."""
    return Setup((numbers(5), labels(3)), linear(5, 3, jax.nn.softmax), SPARSE)


@mistake("sigmoid", APPLIED_TWICE)
def sigmoid_before_a_loss_on_logits():
    """After two sigmoids no probability is below one half."""
    return Setup((numbers(5), multi_hot(4)), linear(5, 4, jax.nn.sigmoid), optax.sigmoid_binary_cross_entropy)


@mistake(ROWS_MIX + "|axis=(0|1|-1)")
def log_softmax_over_the_batch():
    """A row's scores depend on the rest of its batch, and a row alone scores 0 for every class."""
    return Setup((numbers(5), labels(3)), linear(5, 3, partial(jax.nn.log_softmax, axis=0)), SPARSE)


@mistake(MINUS_ONE)
def zeros_and_ones_for_a_hinge():
    """The loss multiplies by the label, so the rows of class 0 have no gradient."""
    return Setup((numbers(5), labels(2)), plain(lambda w, x: x @ w, 5), optax.hinge_loss)


@mistake(MULTI_HOT)
def multi_hot_labels_for_a_softmax_loss():
    """A softmax cannot give two classes a probability of 1 each."""
    return Setup((numbers(5), multi_hot(4)), linear(5, 4), optax.softmax_cross_entropy)


@mistake("tanh", OUT_OF_REACH)
def large_targets_for_a_tanh():
    """The output cannot leave -1..1."""
    return Setup((numbers(5), targets(3) * 20), linear(5, 3, jnp.tanh), optax.l2_loss)


@mistake(r"\b6\b", r"\b5\b", raises="contracting dimensions")
def one_column_too_many():
    return Setup((numbers(6), labels(3)), linear(5, 3), SPARSE)


@mistake("vmap", raises="contracting dimensions")
def equinox_without_vmap():
    model = from_equinox(equinox.nn.Linear(5, 3, key=key()), wrap=lambda module: module)
    return Setup((numbers(5), labels(3)), model, SPARSE)


@mistake("embed", r"\b2[01]\b")
def ids_beyond_an_embedding():
    """The id 20 is looked up as NaN."""
    return Setup((padded_ids(21, 6), labels(3)), nnx_bag_of_words(20), SPARSE)


@mistake("int32|x64|32-bit")
def ids_beyond_32_bits():
    """The ids wrap round before the model takes their remainder, so they land in the wrong buckets."""
    model = plain(lambda buckets, x: buckets[x % 19].sum(axis=1), 19, 3)
    return Setup((integers(20, 6) + 10**10, labels(3)), model, SPARSE)


@mistake(r"\binf\b|infinit")
def logarithm_of_zero_as_a_feature():
    """One step makes the weights NaN."""
    x = numbers(5)
    x[2, 1] = -np.inf
    return Setup((x, labels(3)), linear(5, 3), SPARSE)


@mistake("axis 1", "axis 2")
def log_softmax_along_the_steps():
    """The classes of a step do not compete."""
    model = linear(6, 3, partial(jax.nn.log_softmax, axis=1))
    return Setup((numbers(5, 6), integers(3, 5)), model, SPARSE)
