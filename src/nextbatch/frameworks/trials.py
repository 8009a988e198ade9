"""One run of a model on a few rows: what goes in, what is seen, and what each framework does to run it."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, NamedTuple

import numpy as np

from nextbatch.contract.adaptation import Step
from nextbatch.contract.reshaping import reshape
from nextbatch.contract.signatures import (
    Activation,
    DataSignature,
    Dtype,
    LayerKind,
    ModelInput,
    ModelOutput,
    Row,
)
from nextbatch.core.field import Field
from nextbatch.core.trees import Array, Tree, leaves, rebuild
from nextbatch.frameworks.random_states import random_state_kept

_FEWEST_ROWS = 3  # so that a row in the middle has one before it and one after it
_SAMPLE_ROWS = 8


class Reading(NamedTuple):
    """One way to feed an array of x to the model."""

    shape: Row
    dtype: Dtype
    bfloat16: bool = False  # `dtype` is then float32

    def apply(self, rows: Array) -> Array:
        reshaping = reshape(Step(rows.dtype, rows.shape[1:]), self.shape, "convolution")
        assert reshaping is not None
        with np.errstate(all="ignore"):
            return reshaping.step(rows).astype(self.dtype)


class Lookup(NamedTuple):
    """The ids that reached one embedding, flattened."""

    size: int  # its number of rows
    ids: Array
    is_strict: bool = True  # an id out of range is an error or NaN, and so cannot be meant


class Culprit(NamedTuple):
    """A layer that is seen to run across the rows of a batch."""

    cause: str
    fix: str


@dataclass
class Trial:
    """What one run showed. Values are fetched only when asked for, since JAX has yet to compute them."""

    outputs: Tree[ModelOutput] = None  # their shapes are those of the whole batch
    values: Callable[[], list[Array | None]] = list  # of each output, as float64; None if it is no array
    lookups: Callable[[], list[Lookup]] = list
    is_coarse: bool = False  # it computes in 16 bits
    layer: LayerKind | None = None  # the first convolution or recurrent layer that took part
    channels: int | None = None  # that this layer got
    culprit: Culprit | None = None
    scales_input: bool = False  # BatchNorm came before any other layer with weights
    is_random: bool = False  # it drew from a stream of random numbers that the rows share
    min_rows: int = 1  # that a batch needs in training
    # Whether NaN or infinity reached a layer with weights, whose gradient is then NaN whatever comes out.
    spoils_weights: Callable[[], bool] = bool


@dataclass
class Runner:
    """Runs a model on rows of x. Each framework supplies `tensor` and `run`, and may refine the rest."""

    x: Tree[Field]
    sample: list[Array]  # a few rows of each array of x
    channels_first: bool = False  # the framework's habit
    floats: Dtype = field(default_factory=lambda: np.dtype(np.float32))
    integers: Dtype = field(default_factory=lambda: np.dtype(np.int32))
    has_bfloat16: bool = False  # among its weights
    narrow: bool = False  # it has no 64-bit types
    has_embedding: bool = False
    nests_labels: bool = False  # the framework takes y in the outputs' dict or tuple, as Keras's `fit` does

    def __post_init__(self) -> None:
        self.fields = leaves(self.x)
        self.sample = [np.nan_to_num(rows, posinf=0, neginf=0) for rows in self.sample[: len(self.fields)]]
        # A count that is no axis's length tells the batch axis from the others.
        sizes = {size for each in self.fields for size in each.shape}
        self.rows = _FEWEST_ROWS
        while self.rows in sizes:
            self.rows += 1

    def tensor(self, array: Array, bfloat16: bool) -> Any:
        raise NotImplementedError

    def run(self, x: Tree[Any]) -> Trial:
        """Any error means that the model does not take this x."""
        raise NotImplementedError

    def declared(self, position: int) -> ModelInput | None:
        """The input as the first layer that received it, unchanged, declares it."""
        return None

    def endings_in_training(self, readings: list[Reading]) -> list[Activation | None] | None:
        """Each output's last activation, if the model's own code takes itself to be training."""
        return None

    def attempt(
        self, readings: list[Reading], arrays: list[Array] | None = None, rows: int | None = None
    ) -> Trial:
        """Run the model on the rows of `arrays`, by default the sample's, repeated to the trial's number."""
        tensors = []
        for reading, array in zip(readings, arrays or self.sample, strict=True):
            repeated = array[np.arange(rows or self.rows) % len(array)]
            tensors.append(self.tensor(reading.apply(repeated), reading.bfloat16))
        with random_state_kept():
            return self.run(rebuild(self.x, iter(tensors)))

    def lookups(self, readings: list[Reading], arrays: list[Array]) -> list[Lookup]:
        """The ids that reach the embeddings for these rows."""
        return self.attempt(readings, arrays).lookups()

    def extremes(self) -> list[Array]:
        """For each array, a row of every column's lowest value and a row of its highest."""
        arrays = []
        for each in self.fields:
            ranges = each.ranges()
            rows = np.nan_to_num(np.stack([ranges.low, ranges.high]), posinf=0, neginf=0)
            arrays.append(np.stack([np.resize(row, each.shape) for row in rows]))
        return arrays


def sample_of(data_signature: DataSignature) -> list[Array]:
    return data_signature.sample(_SAMPLE_ROWS) if data_signature.x else []


def call(model: Callable[..., Any], signature_of: Callable[..., Any], x: Any) -> Any:
    """Call a model as its parameters ask: with x whole, or with a dict or tuple spread over them.

    `signature_of` is the function that has those parameters, such as a torch Module's `forward`.
    """
    if not isinstance(x, dict | tuple):
        return model(x)
    try:
        parameters = inspect.signature(signature_of).parameters
    except (TypeError, ValueError):
        return model(x)
    kinds = {parameter.kind for parameter in parameters.values()}
    required = [each for each in parameters.values() if each.default is each.empty]
    if isinstance(x, dict) and (set(x) <= set(parameters) or kinds == {inspect.Parameter.VAR_KEYWORD}):
        return model(**x)
    if len(required) > 1 or (isinstance(x, tuple) and inspect.Parameter.VAR_POSITIONAL in kinds):
        return model(*leaves(x))
    return model(x)


def parts_of(result: Any) -> Tree[Any]:
    """What a model returned, one level deep. A part that is no array is an empty list."""

    def one(part: Any) -> Any:
        return part if hasattr(part, "shape") else []

    if is_dataclass(result) and not isinstance(result, Mapping) and not hasattr(result, "shape"):
        attributes = {each.name: getattr(result, each.name) for each in fields(result)}
        result = {name: part for name, part in attributes.items() if part is not None}
    if isinstance(result, Mapping):
        return {key: one(part) for key, part in result.items()}
    return tuple(map(one, result)) if isinstance(result, tuple | list) else one(result)
