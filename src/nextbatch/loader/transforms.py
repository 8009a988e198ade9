"""Fits what a user's transform returns to a model.

The transform gets what it would get without a model. It is tried once before the first batch, on a few rows.
An array that it provably leaves alone is checked over all rows, and any other over those few.
"""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from nextbatch import frameworks
from nextbatch.contract import DataSignature, Fit, Report, ReportBuilder, examine
from nextbatch.contract.adaptation import Step
from nextbatch.contract.report import Unchecked, error_text
from nextbatch.core.errors import ShapeError
from nextbatch.core.field import Field
from nextbatch.core.ranges import Ranges
from nextbatch.core.trees import Array, Tree, leaves, map_tree, named_leaves, rebuild
from nextbatch.frameworks import integer_trials
from nextbatch.loader.batch_options import OutputOptions, Transform
from nextbatch.loader.transform_calls import as_batch, for_batches

_TRIAL_ROWS = 31  # enough to see most classes, and few enough for a transform that reads files
_WIDE = np.dtype(np.int64)
_SUBJECT = "what the transform returns"
_TENSORS = {"torch": "torch", "jax": "jax", "jaxlib": "jax", "tensorflow": "tf"}  # package, and its `to=`


@dataclass(frozen=True)
class _ArrayFit:
    """The way of one returned array to the model. Each batch is checked, since the trial saw only one."""

    key: str
    tried_as: Step  # its shape and dtype in the trial
    step: Step

    def __call__(self, given: Any) -> Any:
        array = _as_array(given)
        if array is None:
            return given
        self._check_labels(array)
        cast = self._cast(array)
        if cast is array and not self.step.changes:
            return given
        fitted = self._changed(cast)
        framework = _TENSORS.get(type(given).__module__.partition(".")[0])
        convert = frameworks.converter(framework or "numpy")
        return fitted if convert is None else convert(fitted)

    def _check_labels(self, array: Array) -> None:
        if self.step.classes is not None and array.shape[1:] == self.tried_as.shape:
            self.step.refuse_other_classes(array, f"the transform returned the label {{}} in {self.key}")
        becomes_class_numbers = math.prod(self.step.shape) < math.prod(self.tried_as.shape)
        if becomes_class_numbers and not np.isin(array, (0, 1)).all():
            raise ShapeError.of(
                f"the transform returned rows of {self.key} that are not one-hot, "
                "but the loss takes one class a row",
                fix="use a loss that takes rows of probabilities",
            )

    def _cast(self, array: Array) -> Array:
        dtype = self.step.read
        are_floats = array.dtype.kind == dtype.kind == "f"
        if array.dtype == dtype or (dtype == self.tried_as.read and not are_floats):
            return array
        with np.errstate(invalid="ignore", over="ignore"):
            cast = array.astype(dtype)
        if dtype.kind != "f" and (cast != array).any():
            raise ShapeError.of(
                f"the transform returned {array[cast != array][0]} in {self.key}, which {dtype} cannot hold",
                fix=f"return values that suit {dtype}, which the model or its loss takes",
            )
        return cast

    def _changed(self, array: Array) -> Array:
        try:
            return self.step(array)
        except ValueError as error:
            raise ShapeError.of(
                f"the transform returned rows of shape {array.shape[1:]} in {self.key}, but at first "
                f"{self.tried_as.shape}, which were changed to {self.step.shape} for the model",
                fix="let the transform return the shape that the model takes",
            ) from error


@dataclass(frozen=True)
class _SideFit:
    """For all of x, or all of y."""

    arrays: tuple[tuple[int, _ArrayFit], ...]  # each with its position among the returned leaves
    form: Tree[str]  # in which they are delivered

    def __call__(self, returned: Tree[Any]) -> Tree[Any]:
        given = leaves(returned)
        if len(given) != len(self.arrays):
            return returned
        return rebuild(self.form, (fit(given[position]) for position, fit in self.arrays))


@dataclass(frozen=True)
class ResultFit:
    """Fits each pair that the transform returns. A side that is None is passed on as it is."""

    report: Report
    x: _SideFit | None = None
    y: _SideFit | None = None
    min_rows: int = 1
    bfloat16: tuple[int, ...] = ()  # as in Fit

    def __call__(self, x: Any, y: Any) -> tuple[Any, Any]:
        return x if self.x is None else self.x(x), y if self.y is None else self.y(y)


def fit_result(data: DataSignature, fit: Fit, options: OutputOptions) -> ResultFit:
    """`fit` is how the data reaches the transform. The result's report has its findings too."""
    assert options.transform is not None
    report = ReportBuilder()
    report.extend(fit.report)
    report.notes = [note for note in report.notes if not isinstance(note, Unchecked)]  # "no model was given"
    trial = _try(options.transform, data, fit, report) if report.ok else None
    if trial is None:
        return ResultFit(report.build())

    x, x_arrays = _fields(trial.x, "x", trial, report)
    y, y_arrays = _fields(trial.y, "y", trial, report)
    arrays = x_arrays + y_arrays
    if not arrays:
        return ResultFit(report.build())
    keeps_row_count = len(arrays[0]) == trial.rows
    returned = DataSignature(
        x,
        y,
        data.rows,
        lambda count: [array[np.arange(count) % len(array)] for array in arrays],
        data.batch_size if keeps_row_count else None,
        data.short_batch,
    )
    model = frameworks.describe(options.model, options.loss, returned)
    narrow = frameworks.narrows(options.to)
    result = examine(returned, model, narrow=narrow, has_bfloat16=options.to != "numpy")
    if _are_rows_first(arrays, trial.rows):
        report.extend(result.report)
    else:
        result = _only_casts(result, returned)
        report.unchecked(
            _SUBJECT, "the transform's arrays do not all begin with the rows, so they are only cast"
        )

    fields, inputs = leaves(x) + leaves(y), len(x_arrays)
    fits = []
    for position, step in result.steps:
        field = fields[position]
        within_side = position if position < inputs else position - inputs
        fits.append((within_side, _ArrayFit(field.key, Step(field.dtype, field.shape), step)))
    skipped = len(leaves(trial.x)) - inputs  # the leaves of an x that is passed on as it is
    return ResultFit(
        report.build(),
        None if x is None else _SideFit(tuple(fits[:inputs]), result.x),
        None if y is None else _SideFit(tuple(fits[inputs:]), result.y),
        result.min_rows,
        tuple(position + skipped for position in result.bfloat16),
    )


class _Trial(NamedTuple):
    x: Any
    y: Any
    rows: int  # that went in
    given: list[tuple[Field, Array]]


def _try(transform: Transform, data: DataSignature, fit: Fit, report: ReportBuilder) -> _Trial | None:
    fields = leaves(data.x) + leaves(data.y)
    inputs = len(leaves(data.x))
    failure = None
    for rows in _trial_sizes(data, fields):
        sample = data.sample(rows, fit.dtypes)
        if fit.adapt is not None:
            sample = fit.adapt(sample)
        # An array that is read-only and comes back as the same object was not changed. A transform that works
        # in place fails on those, so x and then y are unlocked in turn.
        for lock_x, lock_y in ((True, True), (False, True), (True, False), (False, False)):
            arrays = [np.array(array) for array in sample]
            for position, array in enumerate(arrays):
                array.flags.writeable = not (lock_x if position < inputs else lock_y)
            try:
                result = _call(transform, data, fit, arrays)
            except Exception as error:
                failure = error
                continue
            # torch writes even to a read-only array.
            unchanged = [
                (field, array)
                for field, array, before in zip(fields, arrays, sample, strict=True)
                if np.array_equal(array, before, equal_nan=True)
            ]
            x, y, *_ = as_batch(result, data.is_weighted)
            trial = _Trial(x, y, rows, unchanged)
            for position in range(inputs):
                if _wraps_round(transform, data, fit, sample, position):
                    report.warn(
                        f"the transform gets {fields[position].key} as {sample[position].dtype}, and gives "
                        "other values than for wider numbers: they wrap round, as in `x - 128` on bytes",
                        "`batches(..., dtype='float32')`, or cast them first inside the transform",
                    )
            return trial
    assert failure is not None
    has = " and ".join(
        f"{field.key} as {dtype} rows of shape {field.shape}"
        for field, dtype in zip(fields, fit.dtypes, strict=True)
    )
    report.unchecked(
        _SUBJECT,
        f"the transform raised {error_text(failure)}, so nothing is fitted to the model. "
        f"It gets the batch as it would without a model: {has}",
        "to give it another form, `load(..., shape=...)`, `batches(..., dtype=...)` "
        "or `batches(..., one_hot=True)`",
        warn=True,
    )
    return None


def _call(transform: Transform, data: DataSignature, fit: Fit, arrays: list[Array]) -> Any:
    remaining = iter(arrays)
    weights = [np.ones(len(arrays[0]), np.float32)] if data.is_weighted else []
    # It gets the same random numbers in each trial.
    seeded = for_batches(transform, data.is_weighted, seed=0, epoch=0, rank=0, positions=[0])
    assert seeded is not None
    with frameworks.random_state_kept(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns of read-only arrays
        return seeded(rebuild(fit.x, remaining), rebuild(fit.y, remaining), *weights)


def _wraps_round(
    transform: Transform, data: DataSignature, fit: Fit, sample: list[Array], position: int
) -> bool:
    """Whether the transform's arithmetic overflows the small integers of that array."""
    given = sample[position]
    if given.dtype.kind not in "iu" or given.dtype.itemsize >= _WIDE.itemsize:
        return False

    def x_for(rows: Array) -> list[Array]:
        arrays = [np.array(array) for array in sample]
        arrays[position] = np.array(rows)
        x, *_ = _call(transform, data, fit, arrays)
        return [np.asarray(leaf).astype(np.float64) for leaf in leaves(x)]

    # Wider integers and not floats, which would also differ wherever the transform rounds on purpose.
    return integer_trials.differs_on(x_for, given, _WIDE) and integer_trials.is_repeatable(x_for, given)


def _trial_sizes(data: DataSignature, fields: list[Field]) -> Iterator[int]:
    """First a count that is no axis's length, and then, for a transform that needs it, the batch size."""
    size = data.batch_size or data.rows
    lengths = {length for field in fields for length in field.shape}
    rows = min(size, _TRIAL_ROWS)
    while rows in lengths and rows > 2:
        rows -= 1
    yield rows
    if rows != size:
        yield size


def _fields(
    returned: Any, name: str, trial: _Trial, report: ReportBuilder
) -> tuple[Tree[Field], list[Array]]:
    """One side of the result as the checks see it, and its arrays. None unless all are arrays of numbers."""
    fields, arrays = [], []
    for key, leaf in named_leaves(returned, name):
        array = _as_array(leaf)
        if array is None or not array.size:
            cause = f"the transform's {key} is a {type(leaf).__name__} that holds no batch of numbers"
            report.unchecked(_SUBJECT, f"{cause}, so {name} is passed on as it is")
            return None, []
        fields.append(_field(key, array, trial))
        arrays.append(array)
    changed = [field.key for field in fields if field.is_sample]
    if changed:
        keys = " and ".join(changed)
        cause = f"the transform changes {keys}, whose values were checked on only {trial.rows} rows"
        report.unchecked(f"most values of {name} after the transform", cause)
    return rebuild(returned, iter(fields)), arrays


def _field(key: str, array: Array, trial: _Trial) -> Field:
    is_windows = False
    for field, given in trial.given:
        if array is given and not given.flags.writeable:
            return replace(field, key=key, dtype=array.dtype)
        is_windows = is_windows or (field.is_windows and array.shape == given.shape)
    return Field(
        key,
        array.shape[1:],
        array.dtype,
        cache(lambda: Ranges.of(array.reshape(len(array), -1))),
        lambda: iter([array]),
        where=lambda row: f"row {row} of what the transform returned",
        is_windows=is_windows,
        is_sample=True,
    )


def _as_array(leaf: Any) -> Array | None:
    """An array of numbers, or a framework's tensor that NumPy can read."""
    if not getattr(leaf, "shape", None):
        return None
    try:
        array = np.asarray(leaf)
    except (TypeError, RuntimeError):  # it is on a GPU, or in bfloat16
        return None
    return array if array.dtype.kind in "biuf" else None


def _are_rows_first(arrays: list[Array], rows: int) -> bool:
    """A transform may add or drop rows. It may also put time first, or join the rows into one graph."""
    count = len(arrays[0])
    if any(len(array) != count for array in arrays):
        return False
    return count == rows or not any(array.shape[1:2] == (rows,) for array in arrays)


def _only_casts(fit: Fit, returned: DataSignature) -> Fit:
    """The Fit with each array in its own place and shape."""
    steps = []
    for position, field in enumerate(leaves(returned.x) + leaves(returned.y)):
        step = dict(fit.steps)[position]
        dtype = field.dtype if step.changes and field.dtype.kind != "f" else step.read
        steps.append((position, Step(dtype, field.shape, bfloat16=step.bfloat16)))
    x, y = (map_tree(lambda field: field.key, side) for side in (returned.x, returned.y))
    return replace(fit, steps=tuple(steps), x=x, y=y, min_rows=1)
