"""A model and the data as the rules see them. A Spec gives the model's, as does each framework's reader."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from nextbatch.contract.losses import Loss
from nextbatch.contract.report import ReportBuilder
from nextbatch.contract.wording import KERAS, Wording
from nextbatch.core.field import Field
from nextbatch.core.trees import Array, Tree

Shape: TypeAlias = tuple[int | None, ...]  # as a model declares it, with None for an axis of any length
Row: TypeAlias = tuple[int, ...]  # the shape of one row of the data
Dtype: TypeAlias = np.dtype[Any]
LayerKind = Literal["recurrent", "convolution"]
Activation = Literal["linear", "softmax", "log_softmax", "sigmoid", "tanh", "relu"]

ASK_FOR_SPEC = "describe the model by its shapes: `model=nextbatch.Spec(input, output, loss)`"


@dataclass(frozen=True)
class ModelInput:
    """What is known of one of the model's inputs."""

    shape: Shape | None = None  # batch axis first; None if unknown
    dtype: Dtype | None = None  # None takes the data's own
    bfloat16: bool = False  # NumPy lacks it, so `dtype` is float32 and the framework casts that
    name: str = ""
    layer: LayerKind | None = None  # what the axes are known to be for
    channel_axis: int | None = None  # within a row, of that layer's channels or features: 0 or -1
    vocabulary: int | None = None  # the size of the embedding that reads it
    takes_nan: bool = False
    takes_infinity: bool = False
    takes_large: bool = False  # it holds ids, or the model scales it or is blind to scale
    declaration: str = "declare the input as `{}`"  # the fix that gives the model another input shape
    # What the model can be built for, so that a fix offers no other shape: the axes that its first layer
    # needs in a row, and whether the layers take a row of that many axes.
    axes: int | None = None
    builds: Callable[[Row], bool] | None = None


@dataclass(frozen=True)
class ModelOutput:
    """What is known of one of the model's outputs, and of the loss that compares it with labels."""

    shape: Shape | None = None  # batch axis first; None if unknown
    loss: Loss = field(default_factory=Loss)
    activation: Activation | None = None
    softmax_axis: int | None = None  # within a row of several axes, the one along which it adds up to 1
    keeps_logits: bool = False  # the loss finds the logits behind the activation, as on TensorFlow
    bfloat16: bool = False  # the loss takes floats only as that
    name: str = ""
    floats: Dtype | None = field(default_factory=lambda: np.dtype(np.float32))  # None keeps the data's own
    fed_as: Dtype | None = None  # the dtype of the placeholder that takes the labels
    classes: tuple[Any, ...] | None = None  # those that a fitted classifier knows


@dataclass(frozen=True)
class ModelSignature:
    """What a model takes and gives, whichever framework it is from."""

    inputs: Tree[ModelInput] = None  # None if nothing is known
    outputs: Tree[ModelOutput] = None
    min_rows: int = 1  # in a batch
    training: bool = False  # known to be in training mode, where `min_rows` binds
    narrow: bool = False  # it runs on JAX without 64-bit types
    words: Wording = KERAS
    # What looking at the model found: about x's shapes, about x's values, and about the model itself.
    shapes: ReportBuilder = field(default_factory=ReportBuilder)
    values: ReportBuilder = field(default_factory=ReportBuilder)
    remarks: ReportBuilder = field(default_factory=ReportBuilder)


@dataclass(frozen=True)
class DataSignature:
    """The data, and the batches that were asked of it."""

    x: Tree[Field]
    y: Tree[Field]
    rows: int
    sample: Callable[..., list[Array]]  # from a count, that many rows of each leaf; dtypes may follow
    batch_size: int | None = None  # None in `check`
    short_batch: bool = False  # the last batch has fewer rows than the others
    is_weighted: bool = False  # each batch has the rows' weights after x and y


def is_bfloat16(dtype: object) -> bool:
    """For a name, or the dtype of any framework."""
    return _dtype_name(dtype) == "bfloat16"


def _dtype_name(dtype: object) -> str:
    name = getattr(dtype, "name", None) or getattr(dtype, "__name__", dtype)
    return str(name).removeprefix("torch.")


def number_dtype(name: object) -> Dtype | None:
    """A framework's dtype as NumPy's. Floats that NumPy lacks are fed as float32; text gives None."""
    word = _dtype_name(name)
    if word.startswith(("bfloat", "float8")):
        return np.dtype(np.float32)
    if word.startswith(("float", "int", "uint", "bool")):
        return np.dtype(word)
    return None
