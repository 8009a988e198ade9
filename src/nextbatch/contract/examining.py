"""One pass of all the rules, from the signatures of the data and the model to a Fit."""

from dataclasses import replace
from typing import Any

from nextbatch.contract import label_rules, last_layer_rules, shape_rules, value_rules
from nextbatch.contract.adaptation import Adapt, Fit, Step
from nextbatch.contract.pairing import pair, spread
from nextbatch.contract.report import Report, ReportBuilder
from nextbatch.contract.signatures import DataSignature, Dtype, ModelInput, ModelOutput, ModelSignature
from nextbatch.contract.transform_rules import Transform, defer_to_transform
from nextbatch.core.field import Field
from nextbatch.core.trees import Tree, leaves, map_tree

# How to get a wider dtype, by what asked for the narrow one. {} is the dtype that would do.
_WIDEN_DTYPE = "keep the values with `dtype='{}'`"
_WIDEN_MODEL = "let the model take {}"
_WIDEN_JAX = f"turn on JAX's 64-bit types, {value_rules.JAX_WIDE_TYPES}"


def examine(
    data_signature: DataSignature,
    model_signature: ModelSignature | None,
    *,
    dtype: Any = None,
    narrow: bool = False,
    transform: Transform | None = None,
) -> Fit:
    """The Fit, whose report says whether it may be used. `narrow` asks for JAX's 32-bit types."""
    examination = _Examination(data_signature, model_signature, narrow)
    x = examination.fit_x(dtype)
    y = examination.fit_y()
    fit = examination.as_fit(x, y)
    shapes, values, labels = examination.shapes, examination.values, examination.labels
    if transform and not (shapes.ok and values.ok and labels.ok):
        defer_to_transform(
            transform, fit, data_signature.sample(), shapes=shapes, values=values, labels=labels
        )
    return replace(fit, report=examination.report())


class _Examination:
    """Collects a Step for each array of the data, and all that the rules find on the way."""

    def __init__(self, data: DataSignature, model: ModelSignature | None, narrow: bool) -> None:
        self.data = data
        self.has_model = model is not None
        self.model = model or ModelSignature()
        self.narrow = narrow or self.model.narrow
        self.steps: dict[Field, Step] = {}
        # Findings are kept apart by what they concern, since a transform may mend one kind and not another.
        self.shapes = ReportBuilder()  # the shapes of x
        self.values = ReportBuilder()  # the values of x
        self.labels = ReportBuilder()  # the shapes and values of y
        self.setup = ReportBuilder()  # the options and the model itself, which no transform can mend
        self.shapes.extend(self.model.shapes)
        self.values.extend(self.model.values)

    def fit_x(self, dtype: Any) -> Tree[Field]:
        """Apply the rules for x, and give x arranged as the model takes it. `dtype` is the user's."""
        asked_dtypes = {}
        if self.data.x:
            asked_dtypes = dict(zip(leaves(self.data.x), spread(dtype, self.data.x, "dtype"), strict=True))
        x, model_inputs = pair(self.data.x, self.model.inputs, "x", self.shapes)
        for field, model_input in zip(leaves(x), model_inputs, strict=True):
            self.steps[field] = self._fit_input(field, model_input or ModelInput(), asked_dtypes[field])
        return x

    def fit_y(self) -> Tree[Field]:
        """Apply the rules for y, and give y arranged as the model takes it."""
        y, model_outputs = pair(self.data.y, self.model.outputs, "y", self.labels)
        for field, model_output in zip(leaves(y), model_outputs, strict=True):
            self.steps[field] = self._fit_output(field, model_output)
        return y

    def as_fit(self, x: Tree[Field], y: Tree[Field]) -> Fit:
        """The Fit, as yet with an empty report."""
        read = leaves(self.data.x) + leaves(self.data.y)
        delivered = leaves(x) + leaves(y)
        adapt = None
        if delivered != read or any(step.changes for step in self.steps.values()):
            adapt = Adapt(tuple((read.index(field), self.steps[field]) for field in delivered))
        return Fit(
            dtypes=[self.steps[field].read for field in read],
            adapt=adapt,
            x=map_tree(lambda field: field.key, x),
            y=map_tree(lambda field: field.key, y),
            report=Report(),
            min_rows=shape_rules.fit_min_rows(self.data, self.model, self.setup),
            row_bytes=sum(step.row_bytes for step in self.steps.values()),
        )

    def report(self) -> Report:
        whole = ReportBuilder()
        for part in (self.shapes, self.values, self.labels, self.setup, self.model.remarks):
            whole.extend(part)
        return whole.build()

    def _fit_input(self, field: Field, model_input: ModelInput, asked_dtype: Any) -> Step:
        step = shape_rules.fit_shape(field, model_input, self.data, self.shapes)
        if self.has_model:
            value_rules.check_id_like(field, self.setup)
            value_rules.check_values(field, model_input, self.values)
        if self.shapes.ok:
            shape_rules.check_batch_size(model_input, self.data, self.setup)
        if asked_dtype is None:
            return self._cast(field, step, model_input.dtype, _WIDEN_MODEL, self.values)
        dtype = value_rules.dtype_of(asked_dtype)
        step = self._cast(field, step, dtype, _WIDEN_DTYPE, self.setup)
        if model_input.dtype is not None and model_input.dtype != dtype:
            self.setup.note(
                f"{field.key} is delivered as {dtype}, as asked, but the model takes {model_input.dtype}"
            )
        return step

    def _fit_output(self, field: Field, model_output: ModelOutput | None) -> Step:
        if not self.has_model:
            return self._cast(field, Step(field.dtype, field.shape), None, _WIDEN_JAX, self.labels)
        known = model_output or ModelOutput()
        last_layer_rules.check_last_layer(known, self.setup)
        widen = _WIDEN_JAX if self.narrow else _WIDEN_MODEL
        step = label_rules.fit_labels(field, known, self.labels, narrow=self.narrow, widen=widen)
        if model_output is not None:
            label_rules.note_unknown_loss(field, model_output.loss, self.labels)
        return step

    def _cast(
        self, field: Field, step: Step, wanted: Dtype | None, widen: str, report: ReportBuilder
    ) -> Step:
        """The step with a cast to `wanted` added, unless that would spoil a value."""
        dtype = field.dtype if wanted is None else wanted
        if self.narrow:
            jax_narrows_it = value_rules.narrowed(dtype) != dtype
            # A JAX model takes the 32-bit type only because JAX has no wider one.
            jax_narrowed_model = widen == _WIDEN_MODEL and value_rules.narrowed(field.dtype) == dtype
            if jax_narrows_it or jax_narrowed_model:
                dtype = value_rules.narrowed(dtype)
                widen = _WIDEN_JAX
        if dtype == field.dtype or not value_rules.check_cast(field, dtype, report, widen):
            return step
        report.adapted(f"{field.key}: {field.dtype} becomes {dtype}")
        return step.read_as(dtype)
