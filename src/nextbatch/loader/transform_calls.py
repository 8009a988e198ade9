"""How a user's transform is called: with the random numbers and the weights, if it asks for them."""

import inspect
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from nextbatch import frameworks
from nextbatch.core.errors import DataError
from nextbatch.core.trees import Array, leaves
from nextbatch.loader.batch_options import Batch, OutputOptions, Transform
from nextbatch.order.permutation import derive


def as_batch(result: Any, is_weighted: bool) -> Batch:
    """What a transform returned, checked."""
    if isinstance(result, tuple | list) and len(result) in ((2, 3) if is_weighted else (2,)):
        return tuple(result)
    parts = "x, y, weight" if is_weighted else "x, y"
    form = f"({parts})" if is_weighted else f"the pair ({parts})"
    cause = f"transform= must return {form}, but it returned {type(result).__name__}"
    raise DataError.of(cause, fix=f"transform=lambda {parts}: ({parts})")


def refuse_function_of_x(transform: Any) -> None:
    """Augmentation layers and most such functions take x alone."""
    is_layer = not {"keras", "tf_keras"}.isdisjoint(frameworks.packages_of(transform))
    positional = _positional_parameters(transform)
    if is_layer or (positional is not None and len(positional) < 2):
        call = "layer(x, training=True)" if is_layer else "function(x)"
        cause = "transform= is called with x and y, but this takes only x"
        raise DataError.of(cause, fix=f"transform=lambda x, y: ({call}, y)")


def for_batches(
    transform: Transform | None, is_weighted: bool, seed: int, epoch: int, rank: int, positions: Iterable[int]
) -> Transform | None:
    """A function of a batch's parts alone, to be called once for the batch at each position, in order."""
    if transform is None:
        return None
    called = transform
    if _takes_rng(transform):
        called = partial(_seeded, transform, (seed, epoch, rank), iter(positions))
    return partial(_past_the_weights, called) if is_weighted and not _takes_weights(transform) else called


def _seeded(
    transform: Transform, place: tuple[int, int, int], positions: Iterator[int], *batch: Any
) -> Batch:
    seed, epoch, rank = place
    return transform(
        *batch, rng=np.random.default_rng(derive(seed, epoch, next(positions), rank, "transform"))
    )


def _past_the_weights(transform: Transform, x: Any, y: Any, weights: Array) -> Batch:
    x, y = as_batch(transform(x, y), is_weighted=False)
    rows = {len(part) for part in leaves(y) or leaves(x) if getattr(part, "shape", ())}
    if others := rows - {len(weights)}:
        raise DataError.of(
            f"the transform made {max(others)} rows of {len(weights)}, so their weights no longer fit",
            fix="let it take the weights and return them too: transform=lambda x, y, weight: (x, y, weight)",
        )
    return x, y, weights


def _takes_weights(transform: Any) -> bool:
    """Whether it has a third parameter that nothing else fills."""
    positional = _positional_parameters(transform)
    if positional is None:
        return True
    others = positional[2:]
    if not others or others[0].name == "rng":
        return False
    return others[0].default is others[0].empty or others[0].name == "w" or "weight" in others[0].name


def _positional_parameters(transform: Any) -> list[inspect.Parameter] | None:
    """None if it takes any number of them, or does not say."""
    try:
        parameters = inspect.signature(getattr(transform, "forward", transform)).parameters.values()
    except (TypeError, ValueError):
        return None
    if any(one.kind is one.VAR_POSITIONAL for one in parameters):
        return None
    return [one for one in parameters if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)]


def _takes_rng(transform: Any) -> bool:
    """Not if the user has bound a generator of their own to it, as a default or with `partial`."""
    called = transform
    if isinstance(transform, partial):
        called = transform.func
    elif hasattr(transform, "forward"):  # a torch module passes on whatever it is called with
        transform = called = transform.forward
    # `signature` takes longer than a small batch does, and `next_batch` asks for each.
    function = called if hasattr(called, "__code__") else type(called).__call__
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None or "rng" not in code.co_varnames:
        return False
    parameter = inspect.signature(transform).parameters.get("rng")
    return parameter is not None and (parameter.default is None or parameter.default is parameter.empty)


def transform_key(options: OutputOptions) -> Any:
    """What tells two transforms apart. A lambda in a loop is a new object each time, with the same code."""
    transform = options.transform
    if transform is None or (options.model is None and options.loss is None):
        return transform is None  # with nothing to fit, any transform is as good as another
    function = transform.func if isinstance(transform, partial) else transform
    return getattr(function, "__code__", function)
