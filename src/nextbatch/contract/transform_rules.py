"""Which problems a `transform=` may mend. It is tried on a few rows, and only when there are problems."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from nextbatch.contract.adaptation import Fit
from nextbatch.contract.report import ReportBuilder
from nextbatch.core.trees import Array, Tree, leaves, map_tree, rebuild

Transform = Callable[[Any, Any], Any]


@contextmanager
def random_state_kept() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def defer_to_transform(
    transform: Transform,
    fit: Fit,
    sample: list[Array],
    *,
    shapes: ReportBuilder,
    values: ReportBuilder,
    labels: ReportBuilder,
) -> None:
    """Turn problems into notes, except those about what the transform provably leaves alone."""
    with np.errstate(all="ignore"):
        arrays = [rows.astype(dtype) for rows, dtype in zip(sample, fit.dtypes, strict=True)]
    if fit.adapt:
        arrays = fit.adapt(arrays)
    untouched = _try_transform(transform, fit, arrays)
    if not untouched.shapes:
        _defer(shapes)
    if not untouched.values:
        _defer(values)
    if not untouched.labels:
        _defer(labels)


class _Untouched(NamedTuple):
    """What a transform is proven to leave alone."""

    shapes: bool  # of x
    values: bool  # of x
    labels: bool


def _try_transform(transform: Transform, fit: Fit, arrays: list[Array]) -> _Untouched:
    # An array that is read-only and comes back as the same object was not changed. A transform that works in
    # place fails on those, so x and then y are unlocked in turn.
    for lock_x, lock_y in ((True, True), (False, True), (True, False), (False, False)):
        remaining = iter(arrays)
        x = _copy(rebuild(fit.x, remaining), lock_x)
        y = _copy(rebuild(fit.y, remaining), lock_y)
        old_x, old_y, old_shapes = leaves(x), leaves(y), _shapes(x)
        try:
            with random_state_kept():
                new_x, new_y = transform(x, y)
        except Exception:
            continue
        return _Untouched(
            shapes=_shapes(new_x) == old_shapes,
            values=lock_x and _same(new_x, old_x),
            labels=lock_y and _same(new_y, old_y),
        )
    return _Untouched(shapes=False, values=False, labels=False)


def _defer(report: ReportBuilder) -> None:
    for problem in report.problems:
        report.note(f"left to the transform: {problem.cause}")
    report.problems.clear()


def _copy(tree: Tree[Array], locked: bool) -> Tree[Array]:
    copies = map_tree(np.array, tree)
    for array in leaves(copies):
        array.flags.writeable = not locked
    return copies


def _shapes(tree: Tree[Any]) -> Tree[str]:
    return map_tree(lambda array: str(getattr(array, "shape", None)), tree)


def _same(new: Tree[Any], old: list[Array]) -> bool:
    return [id(array) for array in leaves(new)] == [id(array) for array in old]
