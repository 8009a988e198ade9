"""One pass of all the rules, from the signatures of the data and the model to a Fit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nextbatch.contract import label_rules, last_layer_rules, shape_rules, value_rules
from nextbatch.contract.adaptation import Adapt, Fit, Step
from nextbatch.contract.pairing import pair, spread
from nextbatch.contract.report import Report, ReportBuilder, Unchecked
from nextbatch.contract.signatures import (
    DataSignature,
    Dtype,
    ModelInput,
    ModelOutput,
    ModelSignature,
    is_bfloat16,
)
from nextbatch.core.field import Field
from nextbatch.core.trees import Tree, leaves, map_tree

# How to get a wider dtype, by what asked for the narrow one. {} is the dtype that would do.
_WIDEN_DTYPE = "keep the values with `dtype='{}'`"
_WIDEN_MODEL = "let the model take {}"
_WIDEN_JAX = f"turn on JAX's 64-bit types, {value_rules.JAX_WIDE_TYPES}"
_NAME_FRAMEWORK = "name the framework: `batches(..., to='torch')`, `to='jax'` or `to='tf'`"


def examine(
    data_signature: DataSignature,
    model_signature: ModelSignature | None,
    *,
    dtype: Any = None,
    narrow: bool = False,
    has_bfloat16: bool = True,
) -> Fit:
    """The Fit, whose report says whether it may be used.

    `narrow` asks for JAX's 32-bit types. `has_bfloat16` is False if the batches stay NumPy's.
    """
    examination = _Examination(data_signature, model_signature, narrow, has_bfloat16)
    x = examination.fit_x(dtype)
    y = examination.fit_y()
    return replace(examination.as_fit(x, y), report=examination.report())


class _Examination:
    """Collects a Step for each array of the data, and all that the rules find on the way."""

    def __init__(
        self, data: DataSignature, model: ModelSignature | None, narrow: bool, has_bfloat16: bool
    ) -> None:
        self.data = data
        self.has_model = model is not None
        self.model = model or ModelSignature()
        self.narrow = narrow or self.model.narrow
        self.has_bfloat16 = has_bfloat16
        self.steps: dict[Field, Step] = {}
        # Findings are kept apart by what they concern, which is the order of the report.
        self.shapes = ReportBuilder()  # the shapes of x
        self.values = ReportBuilder()  # the values of x
        self.labels = ReportBuilder()  # the shapes and values of y
        self.setup = ReportBuilder()  # the options and the model itself
        self.shapes.extend(self.model.shapes)
        self.values.extend(self.model.values)

    def fit_x(self, dtype: Any) -> Tree[Field]:
        """Apply the rules for x, and give x arranged as the model takes it. `dtype` is the user's."""
        asked_dtypes = {}
        if self.data.x:
            asked_dtypes = dict(zip(leaves(self.data.x), spread(dtype, self.data.x, "dtype"), strict=True))
        x, model_inputs = pair(self.data.x, self.model.inputs, "x", self.shapes)
        if self.has_model and self.shapes.ok:
            self._note_unknown_inputs(leaves(x), model_inputs)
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
        steps = tuple((read.index(field), self.steps[field]) for field in delivered)
        adapt = None
        if delivered != read or any(step.changes for step in self.steps.values()):
            adapt = Adapt(steps)
        return Fit(
            dtypes=[self.steps[field].read for field in read],
            adapt=adapt,
            x=map_tree(lambda field: field.key, x),
            y=map_tree(lambda field: field.key, y),
            report=Report(),
            min_rows=shape_rules.fit_min_rows(self.data, self.model, self.setup),
            row_bytes=sum(step.row_bytes for step in self.steps.values()),
            steps=steps,
        )

    def report(self) -> Report:
        if not self.shapes.ok or self.model.shapes.notes:
            # x does not get through the model, which is reported. That y is unchecked too adds nothing.
            self.labels.notes = [note for note in self.labels.notes if not isinstance(note, Unchecked)]
        whole = ReportBuilder()
        for part in (self.shapes, self.values, self.labels, self.setup, self.model.remarks):
            whole.extend(part)
        if not self.has_model:
            whole.unchecked("the fit to a model", "no model was given", "`batches(..., model=model)`")
        return whole.build()

    def _fit_input(self, field: Field, model_input: ModelInput, asked_dtype: Any) -> Step:
        step = shape_rules.fit_shape(field, model_input, self.data, self.shapes)
        if self.has_model:
            value_rules.check_id_like(field, self.setup)
            value_rules.check_values(field, model_input, self.model.words, self.values)
        if self.shapes.ok:
            shape_rules.check_batch_size(model_input, self.data, self.setup)
        if asked_dtype is None:
            step = self._cast(field, step, model_input.dtype, _WIDEN_MODEL, self.values)
            return self._to_bfloat16(field, step) if model_input.bfloat16 else step
        dtype = value_rules.dtype_of(asked_dtype)
        step = self._cast(field, step, dtype, _WIDEN_DTYPE, self.setup)
        if is_bfloat16(asked_dtype):
            if not self.has_bfloat16:
                self.setup.refuse(
                    "dtype='bfloat16' needs a framework, since NumPy has no such type", _NAME_FRAMEWORK
                )
                return step
            step = self._to_bfloat16(field, step)
        asked = "bfloat16" if step.bfloat16 else str(dtype)
        taken = "bfloat16" if model_input.bfloat16 else str(model_input.dtype)
        if model_input.dtype is not None and taken != asked:
            self.setup.note(f"{field.key} is delivered as {asked}, as asked, but the model takes {taken}")
        return step

    def _to_bfloat16(self, field: Field, step: Step) -> Step:
        """For a step that gives float32."""
        if not self.has_bfloat16:
            self.setup.note(
                f"the model takes {field.key} as bfloat16, which NumPy lacks, so it is delivered as float32",
                _NAME_FRAMEWORK,
            )
            return step
        value_rules.check_bfloat16(field, self.values)
        self.values.adapted(f"{field.key}: float32 becomes bfloat16")
        return replace(step, bfloat16=True)

    def _note_unknown_inputs(self, fields: list[Field], model_inputs: Sequence[ModelInput | None]) -> None:
        if any(isinstance(note, Unchecked) for note in self.model.shapes.notes):
            return  # the model's reader has said why
        for field, model_input in zip(fields, model_inputs, strict=True):
            if model_input is None or model_input.shape is None:
                self.shapes.unchecked(
                    f"the shape of {field.key}", f"the shape that the model takes for {field.key} is unknown"
                )

    def _fit_output(self, field: Field, model_output: ModelOutput | None) -> Step:
        if not self.has_model:
            return self._cast(field, Step(field.dtype, field.shape), None, _WIDEN_JAX, self.labels)
        known = model_output or ModelOutput()
        known = replace(known, bfloat16=known.bfloat16 and self.has_bfloat16)
        words = self.model.words
        last_layer_rules.check_last_layer(known, words, self.setup)
        widen = _WIDEN_JAX if self.narrow else _WIDEN_MODEL
        return label_rules.fit_labels(field, known, words, self.labels, narrow=self.narrow, widen=widen)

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
