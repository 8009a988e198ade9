"""`check`: every reason why data does not fit a model, also for data that cannot be loaded."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nextbatch import frameworks
from nextbatch.contract import DataSignature, Finding, Report, ReportBuilder, examine
from nextbatch.core.errors import NextbatchError, shown
from nextbatch.core.field import Field
from nextbatch.core.trees import Array, Tree, map_tree, named_leaves
from nextbatch.dataset import Dataset, encoder_of
from nextbatch.features.encoder import Encoder
from nextbatch.loader.batch_options import OutputOptions
from nextbatch.loader.fitting import signature_of
from nextbatch.loader.padding import fit_and_pad
from nextbatch.loading import load
from nextbatch.sources.arrays import as_trees


def check(data: Any, y: Any = None, *, model: Any, loss: Any = None) -> Report:
    """Say whether the data fits a model: every problem with its cause and fix, and what would be adapted.

    Nothing is raised, and neither the data nor the model is changed. Print the Report to read it.

    Args:
        data: A Dataset, or anything that `load` takes, such as a batch that was cut by hand.
        y: The labels, unless `data` is a Dataset.
        model: The model, or a `Spec` of its shapes.
        loss: The loss or its name, if the model does not know it.

    Example:
        >>> model = nextbatch.Spec((None, 10), (None, 2), "categorical_crossentropy")
        >>> nextbatch.check(np.zeros((4, 10)), [0, 1, 1, 0], model=model).ok
        True
        >>> report = nextbatch.check(np.zeros((4, 10)), [0, 1, 1], model=model)
        >>> print(report.problems[0].cause)
        x has 4 rows, but y has 3 labels; each row needs one
    """
    report = ReportBuilder()
    try:
        encoder = _encoder(data, y, report)
        if isinstance(encoder, Finding):
            signature = _signature_apart(data, y, encoder, report)
            report.extend(examine(signature, frameworks.describe(model, loss, signature)).report)
        else:
            options = OutputOptions(model=model, loss=loss)
            fitted, _ = fit_and_pad(encoder, signature_of(encoder), options)
            report.extend(fitted.fit.report)
            encoder.refuse_label_among_features()
    except NextbatchError as error:
        report.problems.append(Finding.from_error(error))
    return report.build()


def _encoder(data: Any, y: Any, report: ReportBuilder) -> Encoder | Finding:
    """That of the data, or why it cannot be loaded."""
    if isinstance(data, Dataset):
        if y is not None:
            report.refuse("a Dataset brings its own labels, but y was given too", "`check(data, model=...)`")
        return encoder_of(data)
    try:
        return encoder_of(load(data, y))
    except (NextbatchError, OSError) as error:
        return Finding.from_error(error)


def _signature_apart(data: Any, y: Any, refusal: Finding, report: ReportBuilder) -> DataSignature:
    """x and y are loaded apart, so that a fault in one or between them hides nothing else."""
    data, y = as_trees(data, y)
    rows = _count_rows(data, y, report)
    x_fields, sample = _x_alone(data, report)
    y_fields = _y_alone(y.T if _on_its_side(y, rows) else y, report)
    if report.ok:
        report.problems.append(refusal)
    return DataSignature(x_fields, y_fields, rows, sample)


def _count_rows(x: Any, y: Any, report: ReportBuilder) -> int:
    """The rows of x, after reporting what is wrong with the counts."""
    counts = {name: _length(part) for name, part in named_leaves(x, "x")}
    rows = next(iter(counts.values()), None)
    if rows == 0:
        report.refuse(
            "x is empty: it has no rows. A slice such as data[:i * batch_size] makes an empty batch "
            "when i is 0, and so does one that starts past the end",
            "slice with `data[i * batch_size:(i + 1) * batch_size]`, "
            "or let `nextbatch.load(x, y).next_batch(batch_size)` cut the batches",
        )
    for name, part in named_leaves(y, "y"):
        count = _length(part)
        if rows is None or count == rows:
            continue
        if count is None:
            label = shown(np.asarray(part).tolist())
            report.refuse(
                f"{name} is a single scalar, {label}, but x has {rows} rows, and each needs a label",
                f"if these are {rows} samples, give {rows} labels, such as `y = np.full({rows}, y)`; "
                "if they are one sample, `x, y = np.asarray(x)[None], [y]`",
            )
        else:
            fix = "build x and y from the same rows, and cut both with one slice, `x[a:b], y[a:b]`"
            if _on_its_side(part, rows):
                fix = f"its rows are in the second axis, so transpose it: `{name} = {name}.T`"
            elif _on_its_side(x, count):
                fix = "x is the wrong way round, with its rows in the second axis, so transpose it: `x = x.T`"
            report.refuse(f"x has {rows} rows, but {name} has {count} labels; each row needs one", fix)
    return rows or 0


def _on_its_side(array: Any, rows: int) -> bool:
    return getattr(array, "shape", ())[1:] == (rows,) and len(array) != rows


def _length(part: Any) -> int | None:
    try:
        return None if isinstance(part, str | bytes) else len(part)
    except TypeError:
        return None


def _x_alone(x: Any, report: ReportBuilder) -> tuple[Tree[Field], Callable[[int], list[Array]]]:
    parts = [part for _, part in named_leaves(x, "x")]
    if parts and all(_length(part) == 0 for part in parts):
        if any(np.ndim(part) < 2 for part in parts):
            return None, lambda count: []
        x = map_tree(lambda part: np.zeros((1, *np.shape(part)[1:]), np.float32), x)  # it still has a shape
    try:
        encoder = encoder_of(load(x))
    except (NextbatchError, OSError) as error:
        report.problems.append(Finding.from_error(error))
        return None, lambda count: []
    return encoder.x_fields(), encoder.some_samples


def _y_alone(y: Any, report: ReportBuilder) -> Tree[Field]:
    y = map_tree(lambda part: [part] if _length(part) is None else part, y)
    counts = {_length(part) for _, part in named_leaves(y, "y")}
    count = counts.pop() if len(counts) == 1 else None
    if not count:
        return None
    try:
        return encoder_of(load(np.zeros((count, 1), np.uint8), y)).y_fields()
    except NextbatchError as error:
        report.problems.append(Finding.from_error(error))
        return None
