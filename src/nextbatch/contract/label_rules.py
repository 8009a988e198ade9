"""The rules for y: the form in which each loss takes its labels, and the last layer that suits it."""

import math
from dataclasses import dataclass

import numpy as np

from nextbatch.contract.adaptation import Step
from nextbatch.contract.report import ReportBuilder, load_with
from nextbatch.contract.shape_rules import Row, aligned, reshape, squeezed
from nextbatch.contract.signatures import Dtype, ModelOutput, Shape
from nextbatch.contract.value_rules import (
    MOST_DISTINCT,
    check_cast,
    check_finite,
    distinct,
    is_one_hot,
    locate,
    narrowed,
    number,
)
from nextbatch.core.errors import Fix, listed
from nextbatch.core.schema import Field
from nextbatch.core.trees import Array

_INDEX = np.dtype(np.int64)


def fit_labels(field: Field, port: ModelOutput, report: ReportBuilder, *, narrow: bool, remedy: str) -> Step:
    """The step that gives the labels the form that the loss takes; after a refusal, one that does nothing."""
    takes = port.loss.takes
    keep = f"`keep = ~np.isnan({field.key}).reshape(len({field.key}), -1).any(axis=1)`"
    fix = f"leave those rows out: {keep}, `x, y = x[keep], y[keep]`"
    gaps = ReportBuilder()
    check_finite(field, gaps, takes_nan=False, nan_fix=fix)
    # A custom loss may mask them.
    (report.notes if takes == "anything" else report.problems).extend(gaps.problems)
    rules = _Labels(field, port, report, narrow, remedy, gaps.ok or takes == "anything")
    step: Step | None = getattr(rules, f"for_{takes}")()
    return step if step and rules.sound else rules.start


@dataclass
class _Labels:
    field: Field
    port: ModelOutput
    report: ReportBuilder
    narrow: bool
    remedy: str
    sound: bool

    def __post_init__(self) -> None:
        self.loss, self.row = self.port.loss, self.field.shape
        self.start = Step(self.field.dtype, self.row)
        self.out: Shape | None = None if self.port.shape is None else self.port.shape[1:]
        self.floats = self.port.fed_as or self.port.floats or self.field.dtype

    def for_index(self) -> Step | None:
        dtype = self.port.fed_as or _INDEX
        if not self.out:
            if self.out is None and self.loss.soft and self.field.ranges().fractional.any() and self.row:
                return self._deliver(self.start, self.floats)
            if len(squeezed(self.row)) == 1 and is_one_hot(self.field, squeezed(self.row), 0):
                return self._from_one_hot(squeezed(self.row), 0, (), dtype)
            good = check_classes(self.field, None, self.report, self.loss.ignored)
            return self._deliver(self.start.reshaped(squeezed(self.row)), dtype) if good else None
        if found := self._as_indices(self.out):
            shape, axis = found
            good = self.out[axis] == 1 or check_classes(
                self.field, self.out[axis], self.report, self.loss.ignored
            )
            return self._deliver(self.start.reshaped(shape), dtype) if good else None
        if (rows := aligned(self.row, self.out)) is None:
            return self._refuse_shape(self.out)
        axis = self.loss.class_axis % len(rows)
        if is_one_hot(self.field, rows, axis):
            return self._from_one_hot(rows, axis, rows[:axis] + rows[axis + 1 :], dtype)
        if self.loss.soft:
            return self._probabilities(rows)
        self.report.refuse(
            f"{self.field.key} has rows of shape {self.row} that are not one-hot, but {self.loss.name} "
            "takes one class number a row",
            "for soft labels, `loss='categorical_crossentropy'`; for several labels a row, "
            "`loss='binary_crossentropy'`",
        )
        return None

    def for_one_hot(self) -> Step | None:
        out = self.out
        if not out or out[self.loss.class_axis] is None:
            if squeezed(self.row):
                return self._probabilities(self.row)
            if self.field.classes is None:
                self.report.note(
                    f"{self.loss.name} takes one-hot labels, but the model's width is unknown",
                    "give it: `model=nextbatch.Spec(input, output=(None, classes), loss=...)`",
                )
                return self._deliver(self.start, self.field.dtype)
            out = (len(self.field.classes),)
        if (shape := aligned(self.row, out)) is not None:
            return self.start if out[-1] == 1 else self._probabilities(shape)
        return self._to_one_hot(out) if self._as_indices(out) else self._refuse_shape(out)

    def for_binary(self, low: int = 0) -> Step | None:
        if step := self._like_output():
            good = check_between(self.field, low, self.loss.name, self.report)
            return self._deliver(step, self.floats) if good else None
        assert self.out is not None
        if self.out in ((), (1,)) and squeezed(self.row) == (2,) and is_one_hot(self.field, (2,), 0):
            return self._from_one_hot((2,), 0, (1,) * len(self.out), self.floats)
        # 0/1 for many sigmoid units is one target of several, not one class of many.
        if low == 0 and len(self.out) == 1 and self._as_indices(self.out):
            names_classes = self.field.classes is not None or self.field.ranges().high.max() > 1
            if names_classes or self.out[-1] == 2 or self.port.activation == "softmax":
                return self._to_one_hot(self.out)
        return self._refuse_shape(self.out)

    def for_sign(self) -> Step | None:
        return self.for_binary(low=-1)

    def for_numbers(self) -> Step | None:
        if self.field.classes is not None and len(self.field.classes) > 2:
            self.report.note(
                f"{self.field.key} numbers {len(self.field.classes)} classes, "
                f"which {self.loss.name} treats as quantities",
                "unless their order means something, `loss='sparse_categorical_crossentropy'`",
            )
        step = self._like_output()
        return self._deliver(step, self.floats) if step else self._refuse_shape(self.out or ())

    def for_classes(self) -> Step | None:
        core = squeezed(self.row)
        if self.out == () and len(core) == 1 and is_one_hot(self.field, core, 0):
            return self._from_one_hot(core, 0, (), _INDEX)
        if (step := self._like_output()) is None:
            return self._refuse_shape(self.out or ())
        check_known(self.field, self.port.classes, self.report)
        return self._deliver(step, self.field.dtype)

    def for_placeholder(self) -> Step | None:
        if step := self._like_output():
            return self._deliver(step, self.floats)
        assert self.out is not None
        core, takes_index = (
            squeezed(self.row),
            self.out == () or (self.out == (1,) and self.floats.kind != "f"),
        )
        if takes_index and len(core) == 1 and is_one_hot(self.field, core, 0):
            return self._from_one_hot(core, 0, (1,) * len(self.out), self.floats)
        if self.out and self.out[-1] not in (None, 1) and self._as_indices(self.out):
            return self._to_one_hot(self.out)
        return self._refuse_shape(self.out)

    def for_anything(self) -> Step | None:
        """Any shape may be meant, so only `(n,)` against `(n, 1)`, which broadcasts silently, is mended."""
        shape = None if self.out is None else aligned(self.row, self.out)
        is_float = shape is not None or (self.field.dtype.kind == "f" and self.out is not None)
        step = self.start if shape is None else self.start.reshaped(shape)
        return self._deliver(step, self.floats if is_float else self.field.dtype)

    def _like_output(self) -> Step | None:
        if self.out is None:
            return self.start
        if self.out == (None,) and not self.row:
            return self.start.reshaped((1,))
        found = reshape(self.start, self.out)
        return found[0] if found else None

    def _as_indices(self, out: Shape) -> tuple[Row, int] | None:
        """The row as one class number for each prediction, and the output's class axis."""
        # A loop may move the class axis of a sequence's predictions before it calls the loss.
        for axis in (self.loss.class_axis % len(out), len(out) - 1):
            if (shape := aligned(self.row, out[:axis] + out[axis + 1 :])) is not None:
                return shape, axis
        return None

    def _to_one_hot(self, out: Shape) -> Step | None:
        found = self._as_indices(out)
        assert found is not None
        shape, axis = found
        width = out[axis]
        if not width or not check_classes(self.field, width, self.report):
            return None
        step = self.start.read_as(_INDEX).reshaped(shape).to_one_hot(width, self._final(self.floats))
        self.report.adapted(f"{self.field.key}: class labels become one-hot rows of width {width}")
        return step if axis == len(shape) else step.moved(len(shape), axis)

    def _from_one_hot(self, rows: Row, axis: int, shape: Row, dtype: Dtype) -> Step:
        self.report.adapted(f"{self.field.key}: one-hot rows of width {rows[axis]} become class numbers")
        return self.start.reshaped(rows).to_index(axis).reshaped(shape).cast(self._final(dtype))

    def _probabilities(self, shape: Row) -> Step | None:
        key = self.field.key
        if spot := locate(self.field, self.field.ranges().low < 0, lambda values: values < 0):
            self.report.refuse(
                f"{key} has the negative value {spot}, but {self.loss.name} takes probabilities",
                f"for -1/+1 rows, `{key} = {key} > 0`; for quantities, `loss='mse'`",
            )
            return None
        return self._deliver(self.start.reshaped(shape), self.floats)

    def _deliver(self, step: Step, dtype: Dtype) -> Step | None:
        key, dtype = self.field.key, self._final(dtype)
        if not self.sound or not check_cast(self.field, dtype, self.report, self.remedy):
            return None
        if step.changes:
            self.report.adapted(f"{key}: rows of shape {self.row} become {step.shape}")
        if dtype != self.field.dtype:
            self.report.adapted(f"{key}: {self.field.dtype} becomes {dtype}")
        return step.read_as(dtype)

    def _final(self, dtype: Dtype) -> Dtype:
        return narrowed(dtype) if self.narrow else dtype

    def _refuse_shape(self, out: Shape) -> Step | None:
        key, core, have = self.field.key, squeezed(self.row), math.prod(self.row)
        units = (out or (1,))[self.loss.class_axis]
        gives = f"the model's output is {(None, *out)}"
        if len(out) > 1 and len(core) < len(out):
            cause = f"{key} has rows of shape {self.row}, but {gives}: a prediction for each step or pixel"
            fix = "end the model in one prediction a row: `Flatten()`, pooling, or `return_sequences=False`"
        elif have == 1:
            cause = (
                f"{key} has 1 target a row, but {gives}, and all {units} outputs would learn that one value"
            )
            fix = Fix(
                f"give the model 1 output unit, or name {units} targets, ",
                load_with(label=[...]),
                "; if the labels are classes, `loss='sparse_categorical_crossentropy'`",
            )
        elif len(core) == 1 and is_one_hot(self.field, core, 0):
            cause = f"{key} is one-hot for {have} classes, but {gives}, for {units}"
            fix = f"give the model {have} output units"
            if units and units > have:
                fix += f", or pass class numbers: `{key} = {key}.reshape(len({key}), -1).argmax(axis=1)`"
        else:
            cause = f"{key} has rows of shape {self.row}, {have} target values, but {gives}"
            fix = Fix(
                f"make the output `{(None, *self.row)}`, or choose the targets: ", load_with(label=[...])
            )
        self.report.refuse(cause, fix)
        return None


RENUMBER = load_with(classes="sorted")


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


def check_classes(field: Field, units: int | None, report: ReportBuilder, ignored: int | None = None) -> bool:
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
            Fix(
                "if they are quantities, give the model 1 output unit and `loss='mse'`; "
                "if they are classes, number them with ",
                RENUMBER,
            ),
        )
    elif units and (count > units or (field.classes is not None and labels[-1] >= units)):
        needed = len(field.classes or labels)
        numbered = Fix(" and number them with ", RENUMBER)
        if labels[0] == 0 and labels[-1] == count - 1:
            numbered = Fix(" (they are numbered well, so classes= would not help)")
        report.refuse(
            f"{has}, but {takes}",
            Fix(
                f"give the model {needed} output units",
                numbered,
                "; if the labels are quantities, one unit and `loss='mse'`",
            ),
        )
    elif labels[0] < 0 or (units and labels[-1] >= units):
        report.refuse(f"{has}, but {takes}", Fix("number them from 0 with ", RENUMBER))
    else:
        if units and count < units:
            _note_unused(field, labels, units, report)
        return True
    return False


def check_between(field: Field, low: int, loss: str, report: ReportBuilder) -> bool:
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
        fix = Fix("number them 0 and 1 with ", RENUMBER)
    else:
        fix = Fix(
            f"for classes, give the model {len(labels)} output units, "
            "`loss='sparse_categorical_crossentropy'` and ",
            RENUMBER,
            "; for quantities, `loss='mse'`",
        )
    report.refuse(f"{described(field, labels)}, but {loss} takes labels from {low} to 1", fix)
    return False


def check_known(field: Field, known: tuple[object, ...] | None, report: ReportBuilder) -> None:
    """A scikit-learn classifier takes any whole numbers, and once fitted only those it has seen."""
    labels = finite_labels(field)
    if (labels % 1).any():
        report.refuse(
            f"{described(field, labels)}, some of them fractional, but the estimator is a classifier",
            Fix("use a regressor, or number the classes with ", RENUMBER),
        )
    elif known is not None and (new := [int(label) for label in labels if label not in known]):
        fix = "fit a fresh one: `model = sklearn.base.clone(model)`"
        if field.classes is not None and set(field.classes) <= set(known):
            fix = "deliver the names: `batches(..., transform=lambda x, y: (x, np.array(data.classes)[y]))`"
        report.refuse(
            f"{field.key} has the labels {listed(new)}, but the estimator was fitted on {listed(known)}", fix
        )


def _note_unused(field: Field, labels: Array, units: int, report: ReportBuilder) -> None:
    unused = np.setdiff1d(np.arange(units), labels)
    needed = max(len(field.classes or ()), int(labels[-1]) + 1, 2)
    report.note(
        f"the model has {units} output units, but {described(field, labels)}; "
        f"no label uses unit{'s' * (len(unused) > 1)} {listed(unused.tolist())}",
        f"if the data has no other classes, {needed} units are enough" if needed < units else None,
    )


_GIVES = {
    "linear": "logits (it ends in a linear layer)",
    "softmax": "probabilities (it ends in softmax)",
    "sigmoid": "probabilities (it ends in sigmoid)",
    "log_softmax": "log-probabilities (it ends in log_softmax)",
}
# Log-probabilities are valid logits.
_SUITS = {
    "logits": ("linear", "log_softmax"),
    "probabilities": ("softmax", "sigmoid"),
    "log-probabilities": ("log_softmax",),
}


def check_last_layer(port: ModelOutput, report: ReportBuilder) -> None:
    loss = port.loss
    units = None if port.shape is None else (port.shape[1:] or (1,))[loss.class_axis]
    binary = "end the model in one sigmoid unit with `loss='binary_crossentropy'`, or give it a unit a class"
    if units == 1 and port.activation in ("softmax", "log_softmax"):
        report.refuse("the model ends in softmax on 1 unit, which always gives 1, so it cannot learn", binary)
    elif units == 1 and port.shape and len(port.shape) > 1 and loss.takes in ("index", "one_hot"):
        report.refuse(
            f"the model has 1 output unit, but {loss.name} compares a unit for each class, as softmax does; "
            "with one, the loss is constant",
            binary,
        )
    elif loss.reads and port.activation and port.activation not in _SUITS[loss.reads]:
        ending = f"end the model in {'sigmoid' if loss.takes == 'binary' else _SUITS[loss.reads][0]}"
        if loss.reads == "logits":
            ending = f"remove the {port.activation} from the model"
        swaps = loss.instead and (loss.reads == "logits" or port.activation == "linear")
        report.refuse(
            f"the model gives {_GIVES[port.activation]}, but {loss.name} takes {loss.reads}; "
            "it would train badly, without an error",
            f"`{loss.instead}`, or {ending}" if swaps else ending,
        )
