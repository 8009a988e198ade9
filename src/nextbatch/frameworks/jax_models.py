"""The signature of a JAX function or a Flax module, from tracing it."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.experimental import checkify

from nextbatch.contract import DataSignature
from nextbatch.contract.signatures import Activation, ModelInput, ModelOutput, ModelSignature
from nextbatch.core.trees import Array, Tree, leaves, map_tree
from nextbatch.frameworks.jax_batches import narrows
from nextbatch.frameworks.probing import NonsenseRun, Probe, TrialResult, call, outputs_of

_SUM_TOLERANCE = 1e-5  # float32 probabilities add up to 1 about this well
_SATURATED = 1e-4  # a value this near to 0 or 1 says nothing of the activation that gave it

# What tracing raises for a function whose path depends on the values of x.
_NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


def describe(model: Any, loss: Any, data_signature: DataSignature) -> ModelSignature:
    probe = _JaxProbe(_pure(model), data_signature, loss)
    signature = probe.signature()
    outputs = signature.outputs
    if (
        isinstance(outputs, ModelOutput)
        and outputs.shape
        and outputs.loss.takes in ("index", "one_hot", "binary")
    ):
        outputs = replace(outputs, activation=probe.ending())
    return replace(signature, outputs=outputs, narrow=narrows())


def _pure(model: Any) -> Callable[[Any], Any]:
    """The model as a function of x that leaves its state, random streams included, as it was."""
    nnx, linen = sys.modules.get("flax.nnx"), sys.modules.get("flax.linen")
    if nnx and isinstance(model, nnx.Module):
        return lambda x: call(nnx.clone(model), model.__call__, x)
    if not (linen and isinstance(model, linen.Module)):
        return lambda x: call(model, model, x)
    if model.scope is not None:  # it is bound to its parameters
        return lambda x: call(model, model.__call__, x)

    def with_fresh_parameters(*arguments: Any, **keywords: Any) -> Any:
        output, _parameters = model.init_with_output(jax.random.key(0), *arguments, **keywords)
        return output

    return lambda x: call(with_fresh_parameters, model.__call__, x)


class _JaxProbe(Probe):
    def __init__(self, function: Callable[[Any], Any], data_signature: DataSignature, loss: Any) -> None:
        super().__init__(data_signature, loss)
        self.function = function
        self._looks_up = False  # it has an embedding, or indexes by x in some other way
        if not narrows():
            self.integers = np.dtype(np.int64)
            if any(field.dtype == np.float64 for field in self.fields):
                self.floats = np.dtype(np.float64)

    def run(self, x: Tree[Array]) -> TrialResult:
        try:
            # A new function each time, since JAX caches the trace of one that it has seen.
            traced, result = jax.make_jaxpr(lambda x: self.function(x), return_shape=True)(x)
        except _NEEDS_VALUES:
            return TrialResult(outputs_of(self._on_values(x), _output))
        steps = list(_equations(traced.jaxpr))
        convolutions = [step for step in steps if step.primitive.name == "conv_general_dilated"]
        if convolutions:
            first = convolutions[0]
            batch_axis = first.params["dimension_numbers"].lhs_spec[0]
            if first.invars[0].aval.shape[batch_axis] % self.rows != 0:
                raise NonsenseRun("its convolution takes the whole batch for one sample, so x lacks an axis")
        loops = [step for step in steps if step.primitive.name == "scan" and step.params["length"] > 1]
        if any(map(self._runs_across_rows, loops)):
            raise NonsenseRun(
                "its recurrent layer takes a batch's rows for steps; a table needs `data.windows(length)`"
            )
        self._looks_up = any(step.primitive.name == "gather" for step in steps)
        return TrialResult(outputs_of(result, _output), bool(convolutions or loops))

    def inspect(self, inputs: list[ModelInput]) -> list[ModelInput]:
        if not self._looks_up:
            return inputs
        # JAX answers an index out of range with NaN or the nearest row, and no error.
        checked = checkify.checkify(self.function, errors=checkify.index_checks)
        try:
            message = checked(map_tree(jax.numpy.asarray, self.feed(self.extremes())))[0].get()
        except Exception as error:
            self.remarks.note(f"the model's look-ups could not be checked ({type(error).__name__})")
            return inputs
        if message:
            largest = int(max(field.ranges().high.max() for field in self.fields))
            self.values.refuse(
                f"x has ids up to {largest}, and some are beyond the model's embedding: {message.strip()}",
                f"give the embedding a row for each id: `Embed({largest + 1}, ...)`",
            )
        return [replace(model_input, takes_large=True) for model_input in inputs]

    def ending(self) -> Activation | None:
        """What the outputs show. Values that merely lie in 0..1 could be small logits."""
        values = np.asarray(leaves(self._on_values(self.feed(self.sample)))[0], np.float64)
        if values.ndim < 2 or not np.isfinite(values).all():
            return None
        if values.shape[-1] == 1:
            # A sigmoid that large inputs saturate also gives only ones, but not for inputs of 0.
            calm = self._on_values(self.feed([np.zeros_like(rows) for rows in self.sample]))
            if (values == 1).all() and (np.asarray(calm) == 1).all():
                return "softmax"
        elif (values >= 0).all() and np.allclose(values.sum(axis=-1), 1, atol=_SUM_TOLERANCE):
            # Saturated sigmoids can add up to 1 too.
            return "softmax" if ((values > _SATURATED) & (values < 1 - _SATURATED)).any() else None
        elif (values <= 0).all() and np.allclose(np.exp(values).sum(axis=-1), 1, atol=_SUM_TOLERANCE):
            return "log_softmax"
        return "linear" if (values < 0).any() or (values > 1).any() else None

    def _runs_across_rows(self, loop: Any) -> bool:
        """Whether a loop takes a step for each row, and carries one state from row to row."""
        body = loop.params["jaxpr"]
        shapes = [result.aval.shape for result in loop.outvars]
        carried = [
            shape
            for shape, inner in zip(shapes, body.out_avals, strict=True)
            if shape and shape == inner.shape
        ]
        return (
            loop.params["length"] == self.rows
            and bool(carried)
            and all(self.rows not in shape for shape in carried)
        )

    def _on_values(self, x: Tree[Array]) -> Any:
        return self.function(map_tree(jax.numpy.asarray, x))


def _output(array: Any) -> ModelOutput:
    return ModelOutput(tuple(array.shape))


def _equations(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        for value in equation.params.values():
            inner = getattr(value, "jaxpr", value)
            if hasattr(inner, "eqns"):
                yield from _equations(inner)
