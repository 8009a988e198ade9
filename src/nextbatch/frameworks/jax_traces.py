"""Reads the trace of a JAX function: its first layer, its last activation and the ids that it looks up."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from nextbatch.contract.signatures import Activation, LayerKind
from nextbatch.frameworks.trials import Lookup

# Steps that do no more than call another trace with their own arguments.
_CALLS = {
    "jit",
    "pjit",
    "closed_call",
    "core_call",
    "custom_jvp_call",
    "custom_vjp_call",
    "checkpoint",
    "remat2",
}
_ONLY_MOVE_VALUES = {
    *("reshape", "squeeze", "transpose", "broadcast_in_dim", "convert_element_type", "copy"),
    *("slice", "dynamic_slice"),
}
_ACTIVATIONS: dict[str, Activation] = {
    "logistic": "sigmoid",
    "tanh": "tanh",
    "dot_general": "linear",
    "conv_general_dilated": "linear",
}


def steps_of(trace: Any) -> Iterator[Any]:
    """In order, and with those of the traces inside it."""
    for step in trace.eqns:
        yield step
        for value in step.params.values():
            inner = getattr(value, "jaxpr", value)
            if hasattr(inner, "eqns"):
                yield from steps_of(inner)


def first_layer(trace: Any) -> tuple[LayerKind | None, int | None]:
    """The first convolution or recurrent layer, and a convolution's channels."""
    for step in steps_of(trace):
        if step.primitive.name == "conv_general_dilated":
            channel_axis = step.params["dimension_numbers"].lhs_spec[1]
            return "convolution", step.invars[0].aval.shape[channel_axis]
        if step.primitive.name == "scan" and step.params["length"] > 1:
            return "recurrent", None
    return None, None


def looks_up(trace: Any) -> bool:
    """Whether it has an embedding, or indexes in some other way."""
    return any(step.primitive.name == "gather" for step in steps_of(trace))


def ending(trace: Any, result: Any) -> Activation | None:
    """The last operation that computed the variable `result`, if it is a known one."""
    step = _maker(trace, result)
    if step is None:
        return None
    name = step.primitive.name
    inner = _called(step)
    if inner is not None:
        return ending(inner.jaxpr, inner.jaxpr.outvars[step.outvars.index(result)])
    if name in _ONLY_MOVE_VALUES:
        return ending(trace, step.invars[0])
    if name == "add":  # a bias
        return "linear" if ending(trace, step.invars[0]) == "linear" else None
    if name == "max":
        constants = [each.val for each in step.invars if hasattr(each, "val")]
        return "relu" if constants and np.array_equal(constants[0], 0) else None
    if name == "div" and _is_made_by(trace, step.invars[0], "exp") and _is_sum(trace, step.invars[1]):
        return "softmax"
    return _ACTIVATIONS.get(name)


def _maker(trace: Any, variable: Any) -> Any:
    return next((step for step in reversed(trace.eqns) if any(out is variable for out in step.outvars)), None)


def _is_made_by(trace: Any, variable: Any, name: str) -> bool:
    step = _maker(trace, variable)
    return step is not None and step.primitive.name == name


def _is_sum(trace: Any, variable: Any) -> bool:
    while _is_made_by(trace, variable, "broadcast_in_dim"):
        variable = _maker(trace, variable).invars[0]
    return _is_made_by(trace, variable, "reduce_sum")


def _called(step: Any) -> Any:
    """The trace that the step calls, with its constants; None for any other step."""
    if step.primitive.name not in _CALLS:
        return None
    inner = step.params.get("jaxpr", step.params.get("call_jaxpr"))
    return inner if hasattr(inner, "consts") else None


def lookups(closed: Any, arguments: list[Any]) -> list[Lookup]:
    """JAX answers an id out of range with NaN or the nearest row, and no error, so the ids are computed."""
    found = []
    for step, (table, ids) in _steps_with_values(closed, arguments, {"gather"}):
        axes = step.params["dimension_numbers"].start_index_map
        # `jnp.take(mode="clip")` is meant. A look-up of one id under vmap clips too, but has more axes.
        if len(axes) == 1 and step.params["mode"] == jax.lax.GatherScatterMode.CLIP:
            continue
        fill = step.params["fill_value"]
        gives_nan = fill is not None and bool(np.isnan(fill))
        for place, axis in enumerate(axes):
            if step.params["slice_sizes"][axis] == 1:
                found.append(
                    Lookup(table.shape[axis], np.asarray(ids, np.int64)[..., place].ravel(), gives_nan)
                )
    return found


def spoils_weights(closed: Any, arguments: list[Any]) -> bool:
    """Whether NaN or infinity reaches a matrix product, a convolution or a recurrent layer."""
    steps = _steps_with_values(closed, arguments, {"dot_general", "conv_general_dilated", "scan"})
    floats = (each for _, given in steps for each in given if jax.numpy.issubdtype(each.dtype, np.floating))
    return not all(jax.numpy.isfinite(each).all() for each in floats)


def _steps_with_values(closed: Any, arguments: list[Any], names: set[str]) -> Iterator[tuple[Any, list[Any]]]:
    """Each step with one of those names, and the values that it is given."""
    trace = closed.jaxpr
    places = []
    for place, step in enumerate(trace.eqns):
        inner = _called(step)
        inside = [step] if inner is None else steps_of(inner.jaxpr)
        if any(each.primitive.name in names for each in inside):
            places.append(place)
    if not places:
        return
    steps = [trace.eqns[place] for place in places]
    # The trace, cut off at the last of those steps and made to give the arguments of each.
    wanted = [each for step in steps for each in step.invars]
    cut = trace.replace(
        eqns=trace.eqns[: places[-1]], outvars=wanted, debug_info=_renamed(trace, len(wanted))
    )
    values = iter(jax.core.eval_jaxpr(cut, closed.consts, *arguments))
    for step in steps:
        given = [jax.numpy.asarray(next(values)) for _ in step.invars]
        if step.primitive.name in names:
            yield step, given
        else:
            yield from _steps_with_values(_called(step), given, names)


def _renamed(trace: Any, results: int) -> Any:
    """Older versions of JAX insist on a name for each result of a trace."""
    if trace.debug_info is None:
        return None
    return trace.debug_info._replace(result_paths=("",) * results)
