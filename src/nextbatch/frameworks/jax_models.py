"""The signature of a JAX function, or of a Flax or Equinox module, from tracing it and running the trace."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cache
from typing import Any

import jax
import numpy as np

from nextbatch.contract import DataSignature
from nextbatch.contract.signatures import ModelOutput, ModelSignature
from nextbatch.contract.wording import JAX
from nextbatch.core.trees import Array, Tree, leaves, map_tree, rebuild
from nextbatch.frameworks import jax_traces
from nextbatch.frameworks.handover import packages_of
from nextbatch.frameworks.jax_batches import narrows
from nextbatch.frameworks.probing import Probe
from nextbatch.frameworks.trials import Runner, Trial, call, parts_of, sample_of

# What tracing raises for a function whose path depends on the values of x.
_NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


def describe(model: Any, loss: Any, data_signature: DataSignature) -> ModelSignature:
    function = _pure(model)
    is_equinox = "equinox" in packages_of(model)
    probe = Probe(_JaxRunner(function, data_signature), data_signature, loss, JAX)
    signature = probe.signature()
    # Equinox's layers take one sample, and so do many functions. Flax's take a batch.
    might_take_one = is_equinox or (not probe.search.has_run and "flax" not in packages_of(model))
    if probe.search.found is None and might_take_one:
        mapped = Probe(_JaxRunner(jax.vmap(function), data_signature), data_signature, loss, JAX)
        for_one_sample = mapped.signature()
        if mapped.search.found is not None or (is_equinox and not probe.search.has_run):
            signature = for_one_sample
            signature.remarks.warn(
                "the model takes one sample and not a batch, so it was checked as `jax.vmap(model)`",
                "call it on a batch as `jax.vmap(model)(x)`, and pass `model=jax.vmap(model)`",
            )
    return replace(signature, narrow=narrows())


def _pure(model: Any) -> Callable[[Any], Any]:
    """The model in evaluation mode, as a function of x that leaves its state and random streams alone."""
    nnx, linen, equinox = (sys.modules.get(name) for name in ("flax.nnx", "flax.linen", "equinox"))

    def in_its_own_mode(x: Any) -> None:
        assert nnx is not None
        try:
            call(nnx.clone(model), model.__call__, x)
        except Exception as error:
            if "dtype" in str(error):  # any other, such as a lack of random keys, is not about x
                raise

    def on_a_clone(x: Any) -> Any:
        assert nnx is not None
        if any(array.dtype.kind in "iub" for array in leaves(x)):
            # Dropout takes integers only while it is switched off, so training mode is traced as well.
            jax.eval_shape(in_its_own_mode, x)
        clone = nnx.clone(model)
        clone.eval()
        return call(clone, model.__call__, x)

    def with_fresh_parameters(*arguments: Any, **keywords: Any) -> Any:
        output, _parameters = model.init_with_output(jax.random.key(0), *arguments, **keywords)
        return output

    if nnx and isinstance(model, nnx.Module):
        return on_a_clone
    if equinox and isinstance(model, equinox.Module):
        evaluating = equinox.nn.inference_mode(model)
        return lambda x: call(evaluating, evaluating.__call__, x)
    if not (linen and isinstance(model, linen.Module)):
        return lambda x: call(model, model, x)
    if model.scope is not None:  # it is bound to its parameters
        return lambda x: call(model, model.__call__, x)
    return lambda x: call(with_fresh_parameters, model.__call__, x)


def _without_batch_norm() -> AbstractContextManager[Any]:
    """Linen has no evaluation mode to switch to, and its BatchNorm mixes rows as it is meant to."""
    linen = sys.modules.get("flax.linen")
    if linen is None:
        return nullcontext()

    def skip(method: Any, arguments: Any, keywords: Any, context: Any) -> Any:
        if isinstance(context.module, linen.BatchNorm) and context.method_name == "__call__" and arguments:
            return arguments[0]
        return method(*arguments, **keywords)

    intercepting: AbstractContextManager[Any] = linen.intercept_methods(skip)
    return intercepting


class _JaxRunner(Runner):
    def __init__(self, function: Callable[[Any], Any], data_signature: DataSignature) -> None:
        super().__init__(data_signature.x, sample_of(data_signature))
        self.function = function
        self._traces: dict[tuple[Any, ...], tuple[Any, Tree[bool]]] = {}
        self.narrow = narrows()
        if not self.narrow:
            self.integers = np.dtype(np.int64)

    def tensor(self, array: Array, bfloat16: bool) -> Any:
        return jax.numpy.asarray(array.astype(jax.numpy.bfloat16) if bfloat16 else array)

    def run(self, x: Tree[Any]) -> Trial:
        try:
            closed, are_arrays = self._traced(x)
        except _NEEDS_VALUES:
            return self._on_values(x)
        except TypeError as error:
            # JAX promotes float32 for most operations, but not for a convolution.
            self.has_bfloat16 = self.has_bfloat16 or "bfloat16" in str(error)
            raise
        trace = closed.jaxpr

        @cache
        def values() -> list[Array | None]:
            results = iter(jax.core.eval_jaxpr(trace, closed.consts, *leaves(x)))
            return [np.asarray(next(results), np.float64) if each else None for each in leaves(are_arrays)]

        def output(is_array: bool) -> ModelOutput:
            if not is_array:
                return ModelOutput()
            result = next(remaining)
            return replace(_output(result.aval), activation=jax_traces.ending(trace, result))

        remaining = iter(trace.outvars)
        layer, channels = jax_traces.first_layer(trace)
        self.has_embedding = jax_traces.looks_up(trace)
        dtypes = {str(each.aval.dtype) for step in trace.eqns for each in step.outvars}
        return Trial(
            map_tree(output, are_arrays),
            values,
            lookups=lambda: jax_traces.lookups(closed, leaves(x)),
            spoils_weights=lambda: jax_traces.spoils_weights(closed, leaves(x)),
            is_coarse=bool(dtypes & {"float16", "bfloat16"}),
            layer=layer,
            channels=channels,
        )

    def _traced(self, x: Tree[Any]) -> tuple[Any, Tree[bool]]:
        """A trace from the leaves of x to the outputs that are arrays, and which of the outputs those are."""
        are_arrays: Tree[bool] = None

        def flat(*tracers: Any) -> list[Any]:
            nonlocal are_arrays
            with _without_batch_norm():
                parts = parts_of(self.function(rebuild(x, iter(tracers))))
            are_arrays = map_tree(lambda part: hasattr(part, "shape"), parts)
            return [part for part in leaves(parts) if hasattr(part, "shape")]

        arrays: list[Any] = leaves(x)
        key = tuple((array.shape, array.dtype) for array in arrays)
        if key not in self._traces:
            closed = jax.make_jaxpr(flat)(*arrays)
            self._traces[key] = (closed, are_arrays)
        return self._traces[key]

    def _on_values(self, x: Tree[Any]) -> Trial:
        parts = parts_of(self.function(x))
        arrays = [np.asarray(part, np.float64) if hasattr(part, "shape") else None for part in leaves(parts)]
        outputs = map_tree(lambda part: _output(part) if hasattr(part, "shape") else ModelOutput(), parts)
        return Trial(outputs, lambda: arrays)


def _output(array: Any) -> ModelOutput:
    floats = np.float64 if array.dtype == np.float64 and not narrows() else np.float32
    return ModelOutput(tuple(array.shape), floats=np.dtype(floats))
