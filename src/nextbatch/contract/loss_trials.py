"""Finds the form of y that a custom loss takes, by running the loss on a few labels in each form.

The predictions are made up, in the shape of the model's output. A loss that compares each prediction with its
own label changes when the labels alone change places. One that broadcasts `(n,)` against `(n, 1)` compares
every prediction with every label, and so does not.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nextbatch.contract.losses import Loss
from nextbatch.contract.report import ReportBuilder, error_text, load_with
from nextbatch.contract.reshaping import aligned, squeezed
from nextbatch.contract.signatures import Dtype, Row
from nextbatch.contract.value_rules import number_text
from nextbatch.core.errors import Fix
from nextbatch.core.field import Field
from nextbatch.core.trees import Array

_FEWEST_ROWS = 5  # more than a loss that unpacks several outputs would take for its parts
_ROWS_SEARCHED = 256  # of the first chunk, for labels that differ
_SAME = 1e-5  # float32 sums of the same terms in another order agree this well


class LabelForm(NamedTuple):
    shape: Row
    dtype: Dtype


def form_for_loss(
    field: Field, output: Row, loss: Loss, floats: Dtype, report: ReportBuilder
) -> LabelForm | None:
    """The labels' own form, unless the loss fails or broadcasts on it. None if no form is known to work."""
    trials = _Trials(field, output, loss, floats)
    working = [form for form in trials.forms() if trials.runs(form, trials.labels)]
    if not working:
        trials.explain_failure(report)
        return None
    for form in working:
        if trials.pairs_rows(form):
            return form
    trials.check_broadcast(working[0], report)
    return working[0]


@dataclass
class _Trials:
    field: Field
    output: Row  # the shape of the model's output for one row
    loss: Loss
    floats: Dtype

    def __post_init__(self) -> None:
        # A count that is no axis's length keeps a wrong form from running by chance.
        rows = _FEWEST_ROWS
        while rows in self.field.shape + self.output:
            rows += 1
        self.labels = _varied_labels(self.field, rows)
        self.zeros_and_ones = np.zeros(self.labels.shape, np.int64)
        self.zeros_and_ones[:2] = 1
        # Such values are valid as logits, as probabilities and as quantities.
        self.predictions = (
            np.random.default_rng(0).uniform(0.1, 0.9, (rows, *self.output)).astype(self.floats)
        )
        self._errors: dict[LabelForm, Exception] = {}  # the first on each form

    def forms(self) -> list[LabelForm]:
        """As they are, then in another dtype, then with axes of length 1 added or dropped."""
        row, own = self.field.shape, self.field.dtype
        ranges = self.field.ranges()
        dtypes = [own, self.floats]
        if not ranges.fractional.any() and not ranges.missing.any():
            # A loss that looks its labels up needs integers, and one that takes floats often takes both.
            dtypes.insert(2 if own.kind == "f" else 1, np.dtype(np.int64))
        shapes = [row, aligned(row, self.output), squeezed(row)]
        # A column spreads each label over all outputs. That suits quantities, as for several quantiles, but
        # would let class numbers pass for one-hot rows.
        if ranges.fractional.any() or any(self.runs(LabelForm(row, dtype), self.labels) for dtype in dtypes):
            shapes.append((*squeezed(row), 1))
        forms = [LabelForm(shape, dtype) for shape in shapes if shape is not None for dtype in dtypes]
        return list(dict.fromkeys(forms))

    def runs(self, form: LabelForm, labels: Array) -> bool:
        return self._value(form, labels) is not None

    def pairs_rows(self, form: LabelForm) -> bool:
        """Whether the loss is seen to depend on which label goes with which prediction."""
        # Labels that all lie above the predictions give one absolute error in any order, so others are tried.
        for labels in (self.labels, self.zeros_and_ones, self.zeros_and_ones + 1):
            # One shift alone may happen to give the same sum.
            if any(self._differ(form, labels, np.roll(labels, shift, axis=0)) for shift in (1, 2)):
                return True
        return False

    def check_broadcast(self, form: LabelForm, report: ReportBuilder) -> None:
        """No form pairs the rows. With one value a row, that is a broadcast, unless the loss ignores y."""
        if not squeezed(self.output) and self._differ(form, self.zeros_and_ones, 1 - self.zeros_and_ones):
            report.refuse(
                f"the loss {self.loss.name} broadcasts the model's output {(None, *self.output)} against "
                f"{self.field.key}, in any shape: it compares each prediction with every label of the batch",
                "inside the loss, give both one shape: `y = y.reshape(prediction.shape)`",
            )

    def explain_failure(self, report: ReportBuilder) -> None:
        key, name = self.field.key, self.loss.name
        forms = self.forms()
        for_small_labels = [form for form in forms if self.runs(form, self.zeros_and_ones)]
        error = self._errors.get((for_small_labels or forms)[0])
        said = "its value is not finite" if error is None else error_text(error)
        like_output = LabelForm(self.output, self.floats)
        if for_small_labels:
            ranges = self.field.ranges()
            span = f"from {number_text(ranges.low.min())} to {number_text(ranges.high.max())}"
            if ranges.missing.any():
                span += " and NaN"
            report.refuse(
                f"the loss {name} takes the labels 0 and 1 for the model's output {(None, *self.output)}, "
                f"but not those of {key}, {span}: {said}",
                Fix(
                    "if they are classes, give the model a unit for each and number them with ",
                    load_with(classes="sorted"),
                    "; if not, leave out the rows whose labels the loss cannot take",
                ),
            )
        elif self.runs(like_output, self.predictions):
            report.refuse(
                f"the loss {name} takes labels in the shape of the model's output, {(None, *self.output)}, "
                f"but {key} has rows of shape {self.field.shape}: {said}",
                f"for class labels, `batches(..., one_hot=True)`; "
                f"or make the output {(None, *self.field.shape)}",
            )
        else:
            report.unchecked(
                f"{key} against the loss",
                f"the loss {name} could not be tried on {key} ({said}), so {key} is delivered as it is",
                "pass as `loss=` a function of just the model's output and y",
            )

    def _differ(self, form: LabelForm, labels: Array, others: Array) -> bool:
        one, other = self._value(form, labels), self._value(form, others)
        return one is not None and other is not None and not np.isclose(one, other, rtol=_SAME, atol=0)

    def _value(self, form: LabelForm, labels: Array) -> float | None:
        """The loss of the batch; None if it fails, or is not finite."""
        assert self.loss.run is not None
        try:
            with np.errstate(all="ignore"):
                y = labels.reshape(len(labels), *form.shape).astype(form.dtype)
                value = float(self.loss.run(self.predictions, y).sum())
        except Exception as error:
            self._errors.setdefault(form, error)
            return None
        return value if np.isfinite(value) else None


def _varied_labels(field: Field, rows: int) -> Array:
    """Rows of labels that differ, among them those with the lowest, the highest and a missing value."""
    ranges = field.ranges()
    wanted = [ranges.low.min(), ranges.high.max()]
    if ranges.missing.any():
        wanted.append(np.nan)
    found: list[Array] = []
    others: list[Array] = []
    for chunk in field.chunks():
        flat = chunk.reshape(len(chunk), -1)
        if not others:
            others = list({row.tobytes(): row for row in flat[:_ROWS_SEARCHED]}.values())
        for value in list(wanted):
            has_it = np.isclose(flat, value, atol=0, equal_nan=True).any(axis=1)
            if has_it.any():
                found.append(flat[has_it.argmax()].copy())
                wanted.remove(value)
        if not wanted:
            break
    labels = np.stack(found + others[:rows])
    # Each of a ragged array's is one step, which is repeated along its row.
    return np.stack([np.resize(labels[row % len(labels)], field.shape) for row in range(rows)])
