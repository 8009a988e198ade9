"""A model described by its shapes."""

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nextbatch.contract.losses import Loss, named_loss
from nextbatch.contract.pairing import spread
from nextbatch.contract.signatures import ModelInput, ModelOutput, ModelSignature, Shape
from nextbatch.contract.value_rules import dtype_of
from nextbatch.core.errors import ShapeError
from nextbatch.core.trees import Tree, leaves, map_tree, rebuild


@dataclass(frozen=True)
class Spec:
    """A model described by shapes, batch axis first and None where an axis is free.

    `input` and `output` are each a shape, or a dict or tuple of shapes. `loss` takes Keras's names, and
    without it the labels must fit `output` as they would a placeholder. `dtype` is the input's. With several
    inputs or outputs, `dtype` and `loss` may be dicts or tuples too.

        Spec((None, 28, 28, 1), (None, 10), "sparse_categorical_crossentropy")
    """

    input: Any
    output: Any = None
    loss: Any = None
    dtype: Any = "float32"

    def __post_init__(self) -> None:
        # A mistake in the Spec is raised on the line that makes it.
        self.signature(None, lambda loss: named_loss(loss) if isinstance(loss, str) else Loss())

    def __hash__(self) -> int:
        return hash(str(self.loss))

    def signature(self, loss: Any, read_loss: Callable[[Any], Loss]) -> ModelSignature:
        inputs, outputs = _shapes(self.input, "input"), _shapes(self.output, "output")
        dtypes = [None if each is None else dtype_of(each) for each in spread(self.dtype, inputs, "dtype")]
        floats = np.dtype(np.float64 if any(str(each) == "float64" for each in dtypes) else np.float32)
        losses = spread(self.loss if loss is None else loss, outputs or _Declared(None), "loss")

        def output(declared: _Declared, loss: Any) -> ModelOutput:
            if loss is None and declared.shape is not None:
                return ModelOutput(declared.shape, Loss(takes="placeholder"), floats=floats)
            return ModelOutput(declared.shape, read_loss(loss), floats=floats)

        return ModelSignature(
            rebuild(inputs, map(lambda each, dtype: ModelInput(each.shape, dtype), leaves(inputs), dtypes)),
            rebuild(outputs, map(output, leaves(outputs), losses)),
        )


@dataclass(frozen=True)
class _Declared:
    """A shape as one leaf of a tree, which a bare tuple could not be."""

    shape: Shape | None


def _shapes(given: Any, name: str) -> Tree[_Declared]:
    def declared(shape: Any) -> _Declared:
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

    if isinstance(given, Mapping):
        return map_tree(declared, dict(given))
    if isinstance(given, tuple | list) and given and all(isinstance(each, Iterable) for each in given):
        return map_tree(declared, tuple(given))
    return declared(given)
