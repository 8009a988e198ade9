"""The rules for labels that name classes."""

import numpy as np

from nextbatch.contract.report import Report
from nextbatch.contract.values import MOST_DISTINCT, distinct, number
from nextbatch.core.errors import listed
from nextbatch.core.schema import Field
from nextbatch.core.trees import Array

RENUMBER = "`load(..., classes='sorted')`"


def described(field: Field, labels: Array) -> str:
    """The labels' range and count."""
    if field.classes is not None:
        return f"{field.key} has {len(field.classes)} classes ({listed(list(field.classes))})"
    if len(labels) == 1:
        return f"{field.key} has only the label {number(float(labels[0]))}"
    count = f"over {MOST_DISTINCT}" if len(labels) > MOST_DISTINCT else len(labels)
    span = f"from {number(float(labels[0]))} to {number(float(labels[-1]))}"
    return f"{field.key} has {count} distinct labels, {span}"


def finite_labels(field: Field, ignored: int | None = None) -> Array:
    labels = distinct(field).astype(np.float64)
    kept: Array = labels[np.isfinite(labels) & (labels != ignored)]
    return kept


def check_classes(field: Field, units: int | None, report: Report, ignored: int | None = None) -> bool:
    """Whether every label is one of the model's classes, 0 to `units` - 1."""
    labels = finite_labels(field, ignored)
    if not len(labels):
        return True
    count, has = len(labels), described(field, labels)
    takes = (
        f"the model's {units} outputs stand for the classes 0 to {units - 1}"
        if units
        else "classes count from 0"
    )
    if (labels % 1).any():
        report.refuse(
            f"{has}, some of them fractional, but {takes}",
            "if they are quantities, give the model 1 output unit and `loss='mse'`; "
            f"if they are classes, number them with {RENUMBER}",
        )
    elif units and (count > units or (field.classes is not None and labels[-1] >= units)):
        needed = len(field.classes or labels)
        numbered = f" and number them with {RENUMBER}"
        if labels[0] == 0 and labels[-1] == count - 1:
            numbered = " (they are numbered well, so classes= would not help)"
        report.refuse(
            f"{has}, but {takes}",
            f"give the model {needed} output units{numbered}; "
            "if the labels are quantities, one unit and `loss='mse'`",
        )
    elif labels[0] < 0 or (units and labels[-1] >= units):
        report.refuse(f"{has}, but {takes}", f"number them from 0 with {RENUMBER}")
    else:
        if units and count < units:
            _note_unused(field, labels, units, report)
        return True
    return False


def check_between(field: Field, low: int, loss: str, report: Report) -> bool:
    """Whether the labels lie in `low`..1, as a loss for two classes needs."""
    ranges = field.ranges()
    if ranges.low.min() >= low and ranges.high.max() <= 1:
        return True
    labels = finite_labels(field)
    if not len(labels) or (labels[0] >= low and labels[-1] <= 1):
        return True  # only infinities are outside, and they are reported as such
    if len(ranges.low) > 1:
        span = f"({field.key} - {number(labels[0])})" if labels[0] < 0 else field.key
        fix = f"bring them into 0..1: `{field.key} = {span} / {number(labels[-1] - min(labels[0], 0))}`"
    elif len(labels) <= 2:
        fix = f"number them 0 and 1 with {RENUMBER}"
    else:
        fix = (
            f"for classes, give the model {len(labels)} output units, "
            f"`loss='sparse_categorical_crossentropy'` and {RENUMBER}; for quantities, `loss='mse'`"
        )
    report.refuse(f"{described(field, labels)}, but {loss} takes labels from {low} to 1", fix)
    return False


def check_known(field: Field, known: tuple[object, ...] | None, report: Report) -> None:
    """A scikit-learn classifier takes any whole numbers, and once fitted only those it has seen."""
    labels = finite_labels(field)
    if (labels % 1).any():
        report.refuse(
            f"{described(field, labels)}, some of them fractional, but the estimator is a classifier",
            f"use a regressor, or number the classes with {RENUMBER}",
        )
    elif known is not None and (new := [int(label) for label in labels if label not in known]):
        fix = "fit a fresh one: `model = sklearn.base.clone(model)`"
        if field.classes is not None and set(field.classes) <= set(known):
            fix = "deliver the names: `batches(..., transform=lambda x, y: (x, np.array(data.classes)[y]))`"
        report.refuse(
            f"{field.key} has the labels {listed(new)}, but the estimator was fitted on {listed(known)}", fix
        )


def _note_unused(field: Field, labels: Array, units: int, report: Report) -> None:
    unused = np.setdiff1d(np.arange(units), labels)
    needed = max(len(field.classes or ()), int(labels[-1]) + 1, 2)
    report.note(
        f"the model has {units} output units, but {described(field, labels)}; "
        f"no label uses unit{'s' * (len(unused) > 1)} {listed(unused.tolist())}",
        f"if the data has no other classes, {needed} units are enough" if needed < units else None,
    )
