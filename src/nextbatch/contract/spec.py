"""A model described by its shapes."""

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nextbatch.contract.losses import Loss, named_loss
from nextbatch.contract.pairing import spread
from nextbatch.contract.signatures import ModelInput, ModelOutput, ModelSignature, Shape, is_bfloat16
from nextbatch.contract.value_rules import dtype_of
from nextbatch.core.errors import ShapeError
from nextbatch.core.trees import Tree, leaves, map_tree, rebuild


@dataclass(frozen=True)
class Spec:
    """Describes a model by its shapes. Pass it as `model=` if you have no model yet, or one that nextbatch
    cannot read. Your batches are then checked and adapted as they would be for the model itself.

    Args:
        input: The shape that the model takes. The first axis is the batch's rows, and None stands for any
            length, so `(None, 10)` is any number of rows of 10 numbers. For several inputs, give a dict or
            a tuple of shapes.
        output: The shape that the model gives, written like `input`. Leave it out to check only x.
        loss: The name that Keras has for the loss, such as "mse" or "categorical_crossentropy". It decides
            whether labels come as class numbers or as one-hot rows. Without it, the labels are given the
            shape of `output`. For several outputs, give one for all, or a dict or a tuple.
        dtype: The type of number that the model takes as its input. For several inputs, give one for all,
            or a dict or a tuple.

    Example:
        >>> model = nextbatch.Spec((None, 28, 28, 1), (None, 10), "categorical_crossentropy")
        >>> data = nextbatch.load(np.zeros((100, 784)), np.arange(100) % 10)
        >>> x, y = data.next_batch(32, model=model)
        >>> print(x.shape, x.dtype, y.shape)
        (32, 28, 28, 1) float32 (32, 10)
    """

    input: Any
    output: Any = None
    loss: Any = None
    dtype: Any = "float32"

    def __post_init__(self) -> None:
        # So that a mistake in the Spec is raised on the line that makes it.
        signature_of_spec(self, None, _read_named_loss)

    def __hash__(self) -> int:
        # The fields may be dicts, which have no hash.
        return hash(str(self.loss))


def signature_of_spec(spec: Spec, loss: Any, read_loss: Callable[[Any], Loss]) -> ModelSignature:
    """`loss`, if it is given, replaces the Spec's own. `read_loss` knows the frameworks' losses."""
    input_shapes = _declared_shapes(spec.input, "input")
    output_shapes = _declared_shapes(spec.output, "output")

    inputs = []
    floats = np.dtype(np.float32)
    for declared, given in zip(leaves(input_shapes), spread(spec.dtype, input_shapes, "dtype"), strict=True):
        dtype = None if given is None else dtype_of(given)
        inputs.append(ModelInput(declared.shape, dtype, is_bfloat16(given)))
        if dtype is not None and dtype == np.float64:
            floats = dtype

    outputs = []
    losses = spread(spec.loss if loss is None else loss, output_shapes, "loss")
    for declared, given in zip(leaves(output_shapes), losses, strict=True):
        if given is None and declared.shape is not None:
            outputs.append(ModelOutput(declared.shape, Loss(takes="placeholder"), floats=floats))
        else:
            outputs.append(ModelOutput(declared.shape, read_loss(given), floats=floats))

    return ModelSignature(rebuild(input_shapes, iter(inputs)), rebuild(output_shapes, iter(outputs)))


def _read_named_loss(loss: Any) -> Loss:
    return named_loss(loss) if isinstance(loss, str) else Loss()


@dataclass(frozen=True)
class _Declared:
    """A shape as one leaf of a tree, which a bare tuple could not be."""

    shape: Shape | None


def _declared_shapes(given: Any, name: str) -> Tree[_Declared]:
    if isinstance(given, Mapping):
        return map_tree(lambda shape: _declared_shape(shape, name), dict(given))
    if isinstance(given, tuple | list) and given and all(isinstance(each, Iterable) for each in given):
        return tuple(_declared_shape(shape, name) for shape in given)
    return _declared_shape(given, name)


def _declared_shape(shape: Any, name: str) -> _Declared:
    if shape is None:
        return _Declared(None)
    try:
        sizes = tuple(None if size in (None, -1) else operator.index(size) for size in shape)
    except TypeError:
        sizes = ()
    if not sizes or any(size is not None and size < 1 for size in sizes):
        raise ShapeError.of(
            f"the Spec's {name} is {shape!r}, which is not a shape",
            fix=f"give sizes with the batch axis first and None where free: `{name}=(None, 10)`",
        )
    return _Declared(sizes)
