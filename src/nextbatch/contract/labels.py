"""The rules for y: the form that each kind of loss takes its labels in."""

import math
from dataclasses import dataclass

import numpy as np

from nextbatch.contract.casts import check_cast, narrowed
from nextbatch.contract.class_labels import check_between, check_classes, check_known
from nextbatch.contract.plan import Step
from nextbatch.contract.report import Report
from nextbatch.contract.reshaping import Row, aligned, reshape, squeezed
from nextbatch.contract.values import check_finite, is_one_hot, locate
from nextbatch.contract.wants import Dtype, Output, Shape
from nextbatch.core.schema import Field

_INDEX = np.dtype(np.int64)


def fit_labels(field: Field, port: Output, report: Report, *, narrow: bool, remedy: str) -> Step:
    """The step that gives the labels the form that the loss takes; after a refusal, one that does nothing."""
    takes = port.loss.takes
    keep = f"`keep = ~np.isnan({field.key}).reshape(len({field.key}), -1).any(axis=1)`"
    fix = f"leave those rows out: {keep}, `x, y = x[keep], y[keep]`"
    gaps = Report()
    check_finite(field, gaps, takes_nan=False, nan_fix=fix)
    # A custom loss may mask them.
    (report.notes if takes == "anything" else report.problems).extend(gaps.problems)
    rules = _Labels(field, port, report, narrow, remedy, gaps.ok or takes == "anything")
    step: Step | None = getattr(rules, f"for_{takes}")()
    return step if step and rules.sound else rules.start


@dataclass
class _Labels:
    field: Field
    port: Output
    report: Report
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
            fix = (
                f"give the model 1 output unit, or name {units} targets, `load(..., label=[...])`; "
                "if the labels are classes, `loss='sparse_categorical_crossentropy'`"
            )
        elif len(core) == 1 and is_one_hot(self.field, core, 0):
            cause = f"{key} is one-hot for {have} classes, but {gives}, for {units}"
            fix = f"give the model {have} output units"
            if units and units > have:
                fix += f", or pass class numbers: `{key} = {key}.reshape(len({key}), -1).argmax(axis=1)`"
        else:
            cause = f"{key} has rows of shape {self.row}, {have} target values, but {gives}"
            fix = f"make the output `{(None, *self.row)}`, or choose the targets: `load(..., label=[...])`"
        self.report.refuse(cause, fix)
        return None
