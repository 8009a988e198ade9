"""The rules for y: the form in which each loss takes its labels."""

import math
from dataclasses import replace
from typing import TypeVar

import numpy as np

from nextbatch.contract import label_values
from nextbatch.contract.adaptation import NO_CLASS, Step
from nextbatch.contract.last_layer_rules import check_reach, refuse_softmax_axis
from nextbatch.contract.loss_trials import form_for_loss
from nextbatch.contract.losses import Loss
from nextbatch.contract.report import ReportBuilder, load_with
from nextbatch.contract.reshaping import aligned, reshape, squeezed
from nextbatch.contract.signatures import Dtype, ModelOutput, Row, Shape
from nextbatch.contract.value_rules import check_cast, check_finite, narrowed
from nextbatch.contract.wording import Wording
from nextbatch.core.errors import Fix
from nextbatch.core.field import Field

_INDEX = np.dtype(np.int64)  # of class numbers
Size = TypeVar("Size", bound=int | None)


def fit_labels(
    field: Field,
    model_output: ModelOutput,
    words: Wording,
    report: ReportBuilder,
    *,
    narrow: bool,
    widen: str,
) -> Step:
    """The step that gives the labels the form that the loss takes; after a refusal, one that does nothing.

    `narrow` asks for JAX's 32-bit types, and `widen` is the fix for a cast that would spoil a value.
    """
    is_finite = _check_finite_labels(field, model_output.loss, report)
    form = _LabelForm(field, model_output, words, report, narrow=narrow, widen=widen, is_finite=is_finite)
    rule = {
        "index": form.for_index,
        "one_hot": form.for_one_hot,
        "binary": form.for_binary,
        "sign": form.for_sign,
        "exact_sign": form.for_exact_sign,
        "numbers": form.for_numbers,
        "classes": form.for_classes,
        "placeholder": form.for_placeholder,
        "anything": form.for_anything,
    }[model_output.loss.takes]
    step = rule()
    if step is None or not is_finite:
        return form.unchanged
    if field.padding is not None:
        _report_padding(field, step, model_output.loss, words, report)
    if model_output.shape is None and model_output.loss.takes not in ("anything", "placeholder"):
        report.unchecked(
            f"{field.key} against the model's output",
            f"the model's output for one row is unknown, so {field.key} is held only against the loss",
        )
    return replace(step, bfloat16=model_output.bfloat16)


def _report_padding(field: Field, step: Step, loss: Loss, words: Wording, report: ReportBuilder) -> None:
    """For ragged labels."""
    if loss.ignored is not None and loss.takes == "index":
        report.adapted(f"{field.key}: rows are padded with {loss.ignored}, which {loss.name} skips")
        return
    if step.ignored == NO_CLASS:
        report.adapted(f"{field.key}: the padding becomes rows of zeros, which mark no class")
        return
    fix = "mask those steps in the model or in your loop; `batches(..., lengths=True)` says which they are"
    if loss.takes == "index" and words.ignoring:
        fix = f"give the loss {words.ignoring.format(-1)}; or {fix}"
    cause = f"{field.key} is padded with {field.padding}"
    if step.classes is not None and field.padding not in step.classes:
        report.refuse(f"{cause}, which is not one of the model's {len(step.classes)} classes", fix)
    else:
        report.note(f"{cause}, which the loss takes for a label unless it is masked", fix)


def _check_finite_labels(field: Field, loss: Loss, report: ReportBuilder) -> bool:
    """False if the labels are refused for NaN or infinity."""
    keep = f"`keep = ~np.isnan({field.key}).reshape(len({field.key}), -1).any(axis=1)`"
    gaps = ReportBuilder()
    check_finite(field, gaps, f"leave those rows out: {keep}, `x, y = x[keep], y[keep]`")
    if loss.takes == "anything":  # a custom loss may mask them
        report.notes += gaps.problems
        return True
    report.problems += gaps.problems
    return gaps.ok


class _LabelForm:
    """A `for_` method for each kind of loss. It gives the step for the labels, or refuses and gives None."""

    def __init__(
        self,
        field: Field,
        model_output: ModelOutput,
        words: Wording,
        report: ReportBuilder,
        *,
        narrow: bool,
        widen: str,
        is_finite: bool,
    ) -> None:
        self.field = field
        self.model_output = model_output
        self.words = words
        self.report = report
        self.narrow = narrow
        self.widen = widen
        self.is_finite = is_finite
        self.loss = model_output.loss
        self.row = field.shape
        self.unchanged = Step(field.dtype, field.shape)
        # The shape of the model's output for one row; None if it is unknown.
        self.output: Shape | None = None if model_output.shape is None else model_output.shape[1:]
        self.floats = model_output.fed_as or model_output.floats or field.dtype

    def for_index(self) -> Step | None:
        """A class number for each prediction, as sparse_categorical_crossentropy takes."""
        dtype = self.model_output.fed_as or _INDEX
        if not self.output:
            return self._for_index_of_unknown_width(dtype)
        as_numbers = self._as_class_numbers(self.output)
        if as_numbers is not None:
            shape, axis = as_numbers
            units = self.output[axis]
            self._check_class_axis(self.output, axis)
            # A single unit is the fault of the last layer, and is reported as such.
            if units != 1 and not self._are_classes(units, self.loss.ignored):
                return None
            step = replace(self.unchanged, classes=range(units) if units else None, ignored=self.loss.ignored)
            return self._deliver(step.reshaped(shape), dtype)
        rows = aligned(self.row, self.output)
        if rows is None:
            return self._refuse_shape(self.output)
        axis = self.loss.class_axis % len(rows)
        self._check_one_hot_axis(rows)
        may_turn_soft = self.loss.soft and self.field.is_sample  # as mixup makes some batches
        if label_values.is_one_hot(self.field, rows, axis) and not may_turn_soft:
            return self._from_one_hot(rows, axis, _without_axis(rows, axis), dtype)
        if self.loss.soft:
            return self._probabilities(rows)
        self.report.refuse(
            f"{self.field.key} has rows of shape {self.row} that are not one-hot, but {self.loss.name} "
            "takes one class number a row",
            f"for soft labels, {self.words.soft_loss}; for several labels a row, "
            f"end the model in {self.words.binary_loss}",
        )
        return None

    def _for_index_of_unknown_width(self, dtype: Dtype) -> Step | None:
        if self.output is None and self.loss.soft and self.row and self.field.ranges().fractional.any():
            return self._deliver(self.unchanged, self.floats)
        if self._rows_are_one_hot():
            return self._from_one_hot(squeezed(self.row), axis=0, shape=(), dtype=dtype)
        if not self._are_classes(None, self.loss.ignored):
            return None
        step = replace(self.unchanged, ignored=self.loss.ignored)
        return self._deliver(step.reshaped(squeezed(self.row)), dtype)

    def for_one_hot(self) -> Step | None:
        """A row of probabilities for each prediction, as categorical_crossentropy takes."""
        output = self.output
        if not output or output[self.loss.class_axis] is None:
            if squeezed(self.row):
                return self._probabilities(self.row)
            if self.field.classes is None:
                self.report.unchecked(
                    f"{self.field.key} against the model's output",
                    f"{self.loss.name} takes one-hot labels, but the model's width is unknown",
                    "give it: `model=nextbatch.Spec(input, output=(None, classes), loss=...)`",
                )
                return self._deliver(self.unchanged, self.field.dtype)
            output = (len(self.field.classes),)
        shape = aligned(self.row, output)
        if shape is not None:
            if output[-1] == 1:
                return self.unchanged  # a single unit is the fault of the last layer
            self._check_one_hot_axis(shape)
            return self._probabilities(shape)
        if self._as_class_numbers(output):
            return self._to_one_hot(output)
        return self._refuse_shape(output)

    def for_binary(self, low: int = 0) -> Step | None:
        """A value from `low` to 1 for each output, as binary_crossentropy takes."""
        step = self._shaped_like_output()
        has_a_sigmoid_for_each = step is None and low == 0 and self.model_output.activation != "softmax"
        if has_a_sigmoid_for_each and not label_values.check_not_joined(self.field, self.report):
            return None
        if step is not None:
            if not label_values.check_between(self.field, low, self.loss.name, self.words, self.report):
                return None
            ends_in_softmax = self.model_output.activation == "softmax"
            if ends_in_softmax and not self._has_one_class_a_row(step.shape, "the model's softmax"):
                return None
            return self._deliver(step, self.floats)
        assert self.output is not None
        has_one_unit = self.output in ((), (1,))
        if has_one_unit and squeezed(self.row) == (2,) and self._rows_are_one_hot():
            return self._from_one_hot((2,), axis=0, shape=(1,) * len(self.output), dtype=self.floats)
        # 0/1 for many sigmoid units is one target of several, not one class of many.
        if low == 0 and len(self.output) == 1 and self._as_class_numbers(self.output):
            names_classes = self.field.classes is not None or self.field.ranges().high.max() > 1
            if names_classes or self.output[-1] == 2 or self.model_output.activation == "softmax":
                return self._to_one_hot(self.output)
        return self._refuse_shape(self.output)

    def for_sign(self) -> Step | None:
        """A value from -1 to 1 for each output, as hinge takes."""
        return self.for_binary(low=-1)

    def for_exact_sign(self) -> Step | None:
        """-1 or 1 for each output, as SoftMarginLoss takes."""
        step = self._shaped_like_output()
        if step is None:
            return self._refuse_shape(self.output or ())
        if self.is_finite and not label_values.check_signs(
            self.field, self.loss.name, self.words, self.report
        ):
            return None
        return self._deliver(step, self.floats)

    def for_numbers(self) -> Step | None:
        """Any number for each output, as mse takes."""
        if self.field.classes is not None and len(self.field.classes) > 2:
            self.report.note(
                f"{self.field.key} numbers {len(self.field.classes)} classes, "
                f"which {self.loss.name} treats as quantities",
                f"unless their order means something, {self.words.class_loss}",
            )
        step = self._shaped_like_output()
        if step is None:
            return self._refuse_shape(self.output or ())
        check_reach(self.field, self.model_output, self.report)
        label_values.note_scale(self.field, self.loss, self.report)
        return self._deliver(step, self.floats)

    def for_classes(self) -> Step | None:
        """Any whole numbers, as a scikit-learn classifier takes."""
        if self.output == () and self._rows_are_one_hot():
            return self._from_one_hot(squeezed(self.row), axis=0, shape=(), dtype=_INDEX)
        step = self._shaped_like_output()
        if step is None:
            return self._refuse_shape(self.output or ())
        label_values.check_known(self.field, self.model_output.classes, self.report)
        return self._deliver(step, self.field.dtype)

    def for_placeholder(self) -> Step | None:
        """Whatever has the output's shape, as a TF1 placeholder takes."""
        step = self._shaped_like_output()
        if step is not None:
            return self._deliver(step, self.floats)
        assert self.output is not None
        takes_class_numbers = self.output == () or (self.output == (1,) and self.floats.kind != "f")
        if takes_class_numbers and self._rows_are_one_hot():
            return self._from_one_hot(
                squeezed(self.row), axis=0, shape=(1,) * len(self.output), dtype=self.floats
            )
        if self.output and self.output[-1] not in (None, 1) and self._as_class_numbers(self.output):
            return self._to_one_hot(self.output)
        return self._refuse_shape(self.output)

    def for_anything(self) -> Step | None:
        """A custom loss may mean any form, so the labels change only where a trial shows that they must."""
        key, name = self.field.key, self.loss.name
        output = self._output_for_these_labels()
        if self.loss.run is None or output is None:
            self._note_unknown_loss()
            self._warn_of_broadcast()
            return self._deliver(self.unchanged, self.field.dtype)
        form = form_for_loss(self.field, output, self.loss, self.floats, self.report)
        if form is None:
            if self.report.ok:
                self._warn_of_broadcast()
            return self._deliver(self.unchanged, self.field.dtype)
        self.report.unchecked(
            f"what the loss means by {key}",
            f"the loss {name} runs on {key}, but what it asks of the labels and of the last layer is unknown",
        )
        return self._deliver(self.unchanged.reshaped(form.shape), form.dtype)

    def _output_for_these_labels(self) -> Row | None:
        """The output's shape for one row. A free axis is as long as the labels' own."""
        if self.output is None:
            return None
        sizes = []
        for axis, size in enumerate(self.output):
            if size is None and axis >= len(self.row):
                return None
            sizes.append(self.row[axis] if size is None else size)
        return tuple(sizes)

    def _note_unknown_loss(self) -> None:
        key = self.field.key
        why = f"nothing is known of the loss {self.loss.name}" if self.loss.name else "no loss was given"
        cause = f"{why}, so {key} is neither encoded nor checked against the model's outputs"
        fix = None
        if not self.loss.name and self._can_name_loss():
            fix = f"name the loss, such as {self.words.number_loss}"
        self.report.unchecked(f"{key} against the loss", cause, fix)

    def _warn_of_broadcast(self) -> None:
        """For labels that stay as they are, though only axes of length 1 part them from the output."""
        if self.output is None or aligned(self.row, self.output) in (None, self.row):
            return
        if self._can_name_loss():
            self.report.warn(
                f"{self.field.key} has the shape {(None, *self.row)} and the model's output "
                f"{(None, *self.output)}, and many losses broadcast the two without an error",
                f"name the loss as your loop calls it on the output and y, such as {self.words.number_loss}",
            )

    def _can_name_loss(self) -> bool:
        return "loss=" in self.words.number_loss  # placeholders and estimators take none

    def _rows_are_one_hot(self) -> bool:
        row = squeezed(self.row)
        return len(row) == 1 and label_values.is_one_hot(self.field, row, axis=0)

    def _shaped_like_output(self) -> Step | None:
        if self.output is None:
            return self.unchanged
        if self.output == (None,) and not self.row:
            return self.unchanged.reshaped((1,))
        reshaping = reshape(self.unchanged, self.output)
        return None if reshaping is None else reshaping.step

    def _as_class_numbers(self, output: Shape) -> tuple[Row, int] | None:
        """The row as one class number for each prediction, and the output's class axis."""
        # A loop may move the class axis of a sequence's predictions before it calls the loss.
        for axis in (self.loss.class_axis % len(output), len(output) - 1):
            shape = aligned(self.row, _without_axis(output, axis))
            if shape is not None:
                return shape, axis
        return None

    def _check_class_axis(self, output: Shape, axis: int) -> None:
        """The labels are class numbers, and leave that axis of the output for the classes."""
        softmax_axis = self.model_output.softmax_axis
        if softmax_axis is not None and aligned(self.row, _without_axis(output, softmax_axis)) is None:
            refuse_softmax_axis(self.model_output, axis, self.report)
        if axis != self.loss.class_axis % len(output):
            self.report.unchecked(
                f"the axis that {self.loss.name} takes for the classes",
                f"the model's output {(None, *output)} has its classes last, "
                f"but {self.loss.name} looks for them along axis 1",
                "in your loop, call it as `loss(output.movedim(-1, 1), y)`, or flatten both",
            )

    def _check_one_hot_axis(self, rows: Row) -> None:
        softmax_axis, axis = self.model_output.softmax_axis, self.loss.class_axis % len(rows)
        if softmax_axis is None or softmax_axis == axis:
            return
        marks_classes = label_values.is_one_hot(self.field, rows, axis)
        if marks_classes and not label_values.is_one_hot(self.field, rows, softmax_axis):
            refuse_softmax_axis(self.model_output, axis, self.report)

    def _to_one_hot(self, output: Shape) -> Step | None:
        as_numbers = self._as_class_numbers(output)
        assert as_numbers is not None
        shape, axis = as_numbers
        width = output[axis]
        self._check_class_axis(output, axis)
        if not width or not self._are_classes(width):
            return None
        self.report.adapted(f"{self.field.key}: class labels become one-hot rows of width {width}")
        step = self.unchanged.read_as(_INDEX).reshaped(shape).to_one_hot(width, self._narrowed(self.floats))
        new_axis = len(shape)
        step = replace(step, classes=range(width), ignored=None if self.field.padding is None else NO_CLASS)
        return step if axis == new_axis else step.moved(new_axis, axis)

    def _from_one_hot(self, rows: Row, axis: int, shape: Row, dtype: Dtype) -> Step:
        """From rows of the shape `rows`, one-hot along `axis`, to class numbers of the shape `shape`."""
        self.report.adapted(f"{self.field.key}: one-hot rows of width {rows[axis]} become class numbers")
        blank = None if self.field.padding is None else self.loss.ignored
        return self.unchanged.reshaped(rows).to_index(axis, blank).reshaped(shape).cast(self._narrowed(dtype))

    def _probabilities(self, shape: Row) -> Step | None:
        if self.field.horizons and squeezed(self.row) == (self.field.horizons,):
            self.report.refuse(
                f"{self.field.key} has a label for each of {self.field.horizons} steps, but {self.loss.name} "
                "would take them for the probabilities of as many classes",
                "give the model a row of class scores for each step, "
                "or forecast one step: `windows(..., horizon=1)`",
            )
            return None
        if not label_values.check_not_negative(self.field, self.loss.name, self.words, self.report):
            return None
        if not self._has_one_class_a_row(shape, self.loss.name):
            return None
        return self._deliver(self.unchanged.reshaped(shape), self.floats)

    def _has_one_class_a_row(self, shape: Row, chooser: str) -> bool:
        if not shape:
            return True
        return label_values.check_one_class_a_row(
            self.field, shape, self.loss.class_axis, chooser, self.words, self.report
        )

    def _are_classes(self, units: int | None, ignored: int | None = None) -> bool:
        return label_values.check_classes(self.field, units, self.words, self.report, ignored)

    def _deliver(self, step: Step, dtype: Dtype) -> Step | None:
        """Add the cast to the step, if it is safe, and report what changes."""
        dtype = self._narrowed(dtype)
        if not self.is_finite or not check_cast(self.field, dtype, self.report, self.widen):
            return None
        if step.changes:
            self.report.adapted(f"{self.field.key}: rows of shape {self.row} become {step.shape}")
        if self.model_output.bfloat16:
            self.report.adapted(f"{self.field.key}: {self.field.dtype} becomes bfloat16")
        elif dtype != self.field.dtype:
            self.report.adapted(f"{self.field.key}: {self.field.dtype} becomes {dtype}")
        return step.read_as(dtype)

    def _narrowed(self, dtype: Dtype) -> Dtype:
        return narrowed(dtype) if self.narrow else dtype

    def _refuse_shape(self, output: Shape) -> Step | None:
        key = self.field.key
        targets = math.prod(self.row)
        units = output[self.loss.class_axis] if output else 1
        gives = f"the model's output is {(None, *output)}"
        if len(output) > 1 and len(squeezed(self.row)) < len(output):
            cause = f"{key} has rows of shape {self.row}, but {gives}: a prediction for each step or pixel"
            fix = f"end the model in one prediction a row: {self.words.one_prediction}"
        elif targets == 1:
            cause = (
                f"{key} has 1 target a row, but {gives}, and all {units} outputs would learn that one value"
            )
            fix = Fix(
                "give the model 1 output unit, or ",
                self._other_horizons(output) or Fix(f"name {units} targets, ", load_with(label=[...])),
                f"; if the labels are classes, {self.words.class_loss}",
            )
        elif self._rows_are_one_hot():
            cause = f"{key} is one-hot for {targets} classes, but {gives}, for {units}"
            fix = f"give the model {targets} output units"
            if units and units > targets:
                fix += f", or pass class numbers: `{key} = {key}.reshape(len({key}), -1).argmax(axis=1)`"
        else:
            cause = f"{key} has rows of shape {self.row}, {targets} target values, but {gives}"
            fix = Fix(
                f"make the output `{(None, *self.row)}`, or ",
                self._other_horizons(output) or Fix("choose the targets: ", load_with(label=[...])),
            )
        self.report.refuse(cause, fix)
        return None

    def _other_horizons(self, output: Shape) -> str | None:
        """For the labels of windows, the `horizon=` that would give this output, if there is one."""
        if not self.field.horizons or None in output:
            return None
        steps, left_over = divmod(math.prod(filter(None, output)) * self.field.horizons, math.prod(self.row))
        if left_over or steps in (0, self.field.horizons):
            return None
        if steps == 1:
            return "forecast one step: `windows(..., horizon=1)`"
        return f"forecast {steps} steps: `windows(..., horizon=range(1, {steps + 1}))`"


def _without_axis(row: tuple[Size, ...], axis: int) -> tuple[Size, ...]:
    return row[:axis] + row[axis + 1 :]
