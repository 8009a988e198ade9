"""The rules for the values of y: whether they are classes that the model has, or lie where its loss needs."""

import re
from collections import Counter
from itertools import chain

import numpy as np

from nextbatch.contract.losses import Loss
from nextbatch.contract.report import ReportBuilder, load_with
from nextbatch.contract.signatures import Row
from nextbatch.contract.value_rules import first_wrong, number_text
from nextbatch.contract.wording import Wording
from nextbatch.core.errors import Fix, listed, plural, shown
from nextbatch.core.field import Field
from nextbatch.core.trees import Array

_MOST_DISTINCT = 100_000  # labels are counted no further, since that many are quantities
_RENUMBER = load_with(classes="sorted")
_TAG_MARKS, _WORD_MARKS = ("|", ";", ","), (" ", "/", "+")  # the second are found in single names too
_LARGE_TARGET, _SMALL_TARGET = 100, 0.01  # a hundred times what a new model gives, and a hundredth
_SKEWED = 10  # times the lowest, which only amounts with a long tail reach
_NEEDS_POSITIVE = re.compile("logarithmic|msle|poisson")
_RELATIVE = re.compile("percentage|mape")  # such a loss divides by y, which must not be moved towards 0


def _described(field: Field, labels: Array) -> str:
    """The labels' range and count."""
    if field.classes is not None:
        return f"{field.key} has {len(field.classes)} classes ({listed(list(field.classes))})"
    if len(labels) == 1:
        return f"{field.key} has only the label {number_text(float(labels[0]))}"
    count = f"over {_MOST_DISTINCT}" if len(labels) > _MOST_DISTINCT else len(labels)
    span = f"from {number_text(float(labels[0]))} to {number_text(float(labels[-1]))}"
    return f"{field.key} has {count} distinct labels, {span}"


def _distinct_labels(field: Field, ignored: int | None = None) -> Array:
    """The finite labels, sorted. The counting stops soon after _MOST_DISTINCT."""
    seen: Array | None = None
    for chunk in field.chunks():
        seen = np.unique(chunk) if seen is None else np.union1d(seen, chunk)
        if len(seen) > _MOST_DISTINCT:
            break
    labels = np.empty(0) if seen is None else seen.astype(np.float64)
    kept: Array = labels[np.isfinite(labels) & (labels != ignored)]
    return kept


def check_classes(
    field: Field, units: int | None, words: Wording, report: ReportBuilder, ignored: int | None = None
) -> bool:
    """Whether every label is one of the model's classes, 0 to `units` - 1."""
    labels = _distinct_labels(field, ignored)
    if not len(labels):
        return True
    lowest, highest = labels[0], labels[-1]
    has = _described(field, labels)
    takes = "classes count from 0"
    if units:
        takes = f"the model's {units} outputs stand for the classes 0 to {units - 1}"

    if (labels % 1).any():
        fix = Fix(
            f"if they are quantities, give the model 1 output unit and {words.number_loss}; "
            "if they are classes, number them with ",
            _RENUMBER,
        )
        report.refuse(f"{has}, some of them fractional, but {takes}", fix)
        return False

    skipping = _fix_for_marker(labels, units, words)
    # Labels that nextbatch numbered itself cannot be numbered any better.
    if units and (len(labels) > units or (field.classes is not None and highest >= units)):
        if lowest == 0 and highest == len(labels) - 1:
            numbering = Fix(" (they are numbered well, so classes= would not help)")
        else:
            numbering = Fix(" and number them with ", _RENUMBER)
        fix = Fix(
            f"give the model {len(field.classes or labels)} output units",
            numbering,
            f"; if the labels are quantities, one unit and {words.number_loss}",
            skipping,
        )
        report.refuse(f"{has}, but {takes}", fix)
        return False

    if lowest < 0 or (units and highest >= units):
        report.refuse(f"{has}, but {takes}", Fix("number them from 0 with ", _RENUMBER, skipping))
        return False

    if units and len(labels) < units and not field.is_sample:
        _note_unused(field, labels, units, report)
    return True


def _fix_for_marker(labels: Array, units: int | None, words: Wording) -> str:
    """One label far from the others, such as 255 in a mask or -1 for padding, may stand for no class."""
    outside = labels[(labels < 0) | (labels >= (units or np.inf))]
    # The label `units` itself, or -1 beside only 1, is more likely a way of counting.
    if len(outside) != 1 or outside[0] == units or 0 not in labels or not words.ignoring:
        return ""
    marker = number_text(outside[0])
    return f"; if {marker} marks what has no label, give the loss {words.ignoring.format(marker)}"


def check_between(field: Field, low: int, loss: str, words: Wording, report: ReportBuilder) -> bool:
    """Whether the labels lie in `low`..1, as a loss for two classes needs."""
    ranges = field.ranges()
    if ranges.low.min() >= low and ranges.high.max() <= 1:
        return True
    labels = _distinct_labels(field)
    if not len(labels) or (labels[0] >= low and labels[-1] <= 1):
        return True  # only infinities are outside, and they are reported as such
    if len(ranges.low) > 1:
        span = f"({field.key} - {number_text(labels[0])})" if labels[0] < 0 else field.key
        fix = f"bring them into 0..1: `{field.key} = {span} / {number_text(labels[-1] - min(labels[0], 0))}`"
    elif len(labels) <= 2:
        fix = Fix("number them 0 and 1 with ", _RENUMBER)
    else:
        fix = Fix(
            f"for classes, give the model {len(labels)} output units, {words.class_loss} and ",
            _RENUMBER,
            f"; for quantities, {words.number_loss}",
        )
    report.refuse(f"{_described(field, labels)}, but {loss} takes labels from {low} to 1", fix)
    return False


def check_signs(field: Field, loss: str, words: Wording, report: ReportBuilder) -> bool:
    """Whether every label is -1 or 1. Such a loss multiplies by the label, so it learns nothing from a 0."""
    labels = _distinct_labels(field)
    if np.isin(labels, (-1, 1)).all():
        return True
    fix = f"end the model in {words.binary_loss}"
    if len(labels) > 2:
        fix = f"give the model {len(labels)} output units and {words.class_loss}"
    elif field.classes is None:
        fix = f"`{field.key} = np.where({field.key} == {number_text(labels[-1])}, 1, -1)`, or {fix}"
    report.refuse(f"{_described(field, labels)}, but {loss} takes only the labels -1 and 1", fix)
    return False


def check_not_negative(field: Field, loss: str, words: Wording, report: ReportBuilder) -> bool:
    negative = first_wrong(field, field.ranges().low < 0, lambda values: values < 0)
    if negative:
        report.refuse(
            f"{field.key} has the negative value {negative}, but {loss} takes probabilities",
            f"for -1/+1 rows, `{field.key} = {field.key} > 0`; for quantities, {words.number_loss}",
        )
    return negative is None


def check_one_class_a_row(
    field: Field, shape: Row, axis: int, chooser: str, words: Wording, report: ReportBuilder
) -> bool:
    """Whether no row, seen in `shape`, marks several classes along `axis`. `chooser` can pick only one."""
    if not _holds_zeros_and_ones(field):
        return True
    start = 0
    for chunk in field.chunks():
        marks = _marks(field, chunk, shape, axis).reshape(len(chunk), -1).max(axis=1)
        if (marks > 1).any():
            row = int((marks > 1).argmax())
            report.refuse(
                f"{field.key} is multi-hot: {field.where(start + row)} has {int(marks[row])} labels at once, "
                f"but {chooser} shares out one label a row",
                f"for several labels a row, end the model in {words.binary_loss}",
            )
            return False
        start += len(chunk)
    return True


def check_not_joined(field: Field, report: ReportBuilder) -> bool:
    """Whether the classes are no joins of one another, such as "a", "a|b" and "b|c". Those are tags."""
    classes = [name for name in field.classes or () if isinstance(name, str)]
    for separator in _TAG_MARKS + _WORD_MARKS:
        parts = [set(map(str.strip, name.split(separator))) - {""} for name in classes]
        uses = Counter(chain.from_iterable(parts))
        joins = [
            name
            for name, own in zip(classes, parts, strict=True)
            if len(own) > 1 and max(map(uses.__getitem__, own)) > 1
        ]
        # "New York" beside "York" is chance, but few words that make many classes are not.
        if joins and (separator in _TAG_MARKS or len(uses) < len(classes)):
            report.refuse(
                f"the labels of {field.key}, such as {shown(joins[0])}, look like several tags in one, but "
                "each distinct text would be a class of its own",
                Fix(
                    load_with(tags=separator),
                    "; or, if they are single classes, `batches(..., one_hot=True)`",
                ),
            )
            return False
    return True


def note_scale(field: Field, loss: Loss, report: ReportBuilder) -> None:
    """A new model gives outputs of about 1, and its steps are too small to get far from there."""
    if _NEEDS_POSITIVE.search(loss.name.lower()):
        if (lowest := field.ranges().low.min()) < 0:
            report.warn(
                f"{field.key} goes down to {number_text(lowest)}, but {loss.name} needs 0 or more",
                "give it the labels unscaled or only divided; or use a loss such as the mean squared error",
            )
        return
    if not field.can_be_scaled or not loss.is_distance or _RELATIVE.search(loss.name.lower()):
        return
    ranges = field.ranges()
    low, high, largest = float(ranges.low.min()), float(ranges.high.max()), float(ranges.largest.max())
    if not (_LARGE_TARGET < largest < np.inf or 0 < largest < _SMALL_TARGET):
        return
    fix = load_with(scale_label="standard")
    if low >= 0 and high > _SKEWED * max(low, 1):
        fix = Fix(fix, ", or for amounts such as prices ", load_with(scale_label=["log1p", "standard"]))
    report.note(
        f"{field.key} runs from {number_text(low)} to {number_text(high)}, but a new model's outputs are "
        "about 1, so it would learn slowly or not at all",
        Fix(fix, "; `recipe.decode` turns predictions back"),
    )


def check_known(field: Field, known: tuple[object, ...] | None, report: ReportBuilder) -> None:
    """A scikit-learn classifier takes any whole numbers, and once fitted only those it has seen."""
    labels = _distinct_labels(field)
    if (labels % 1).any():
        report.refuse(
            f"{_described(field, labels)}, some of them fractional, but the estimator is a classifier",
            Fix("use a regressor, or number the classes with ", _RENUMBER),
        )
        return
    if known is None:
        return
    unseen = [int(label) for label in labels if label not in known]
    if not unseen:
        return
    if field.classes is not None and set(field.classes) <= set(known):
        fix = "deliver the names: `batches(..., transform=lambda x, y: (x, np.array(data.classes)[y]))`"
    else:
        fix = "fit a fresh one: `model = sklearn.base.clone(model)`"
    report.refuse(
        f"{field.key} has the labels {listed(unseen)}, but the estimator was fitted on {listed(known)}", fix
    )


def _note_unused(field: Field, labels: Array, units: int, report: ReportBuilder) -> None:
    unused = np.setdiff1d(np.arange(units), labels)
    needed = max(len(field.classes or ()), int(labels[-1]) + 1, 2)
    report.note(
        f"the model has {units} output units, but {_described(field, labels)}; "
        f"no label uses {plural('unit', len(unused))} {listed(unused.tolist())}",
        f"if the data has no other classes, {needed} units are enough" if needed < units else None,
    )


def is_one_hot(field: Field, shape: Row, axis: int) -> bool:
    """Whether each row, seen in `shape`, has exactly one 1 along `axis` and 0 elsewhere."""
    if not _holds_zeros_and_ones(field):
        return False
    if field.padding is not None and shape[axis] not in field.shape[1:]:  # that axis is time
        return False
    return all((_marks(field, chunk, shape, axis) == 1).all() for chunk in field.chunks())


def _marks(field: Field, chunk: Array, shape: Row, axis: int) -> Array:
    """The sums along `axis` of rows that are seen in `shape`. The chunks of ragged labels are steps."""
    if field.padding is not None:
        return np.asarray(chunk.reshape(len(chunk), -1).sum(axis=1))
    return np.asarray(chunk.reshape(-1, *shape).sum(axis=axis % len(shape) + 1))


def _holds_zeros_and_ones(field: Field) -> bool:
    ranges = field.ranges()
    if ranges.fractional.any() or ranges.missing.any():
        return False
    return bool(ranges.low.min() >= 0 and ranges.high.max() <= 1)
