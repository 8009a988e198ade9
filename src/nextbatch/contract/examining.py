"""One pass of all the rules, from the signatures of the data and the model to a Fit."""

from dataclasses import replace
from typing import Any

from nextbatch.contract.adaptation import Adapt, Fit, Step
from nextbatch.contract.label_rules import check_last_layer, fit_labels
from nextbatch.contract.pairing import pair, spread
from nextbatch.contract.report import Report, ReportBuilder
from nextbatch.contract.shape_rules import check_batch_size, fit_shape
from nextbatch.contract.signatures import DataSignature, Dtype, ModelInput, ModelOutput, ModelSignature
from nextbatch.contract.transform_rules import Transform, defer_to_transform
from nextbatch.contract.value_rules import (
    JAX_WIDE_TYPES,
    check_cast,
    check_id_like,
    check_values,
    dtype_of,
    narrowed,
)
from nextbatch.core.schema import Field
from nextbatch.core.trees import leaves, map_tree

_ASK_DTYPE = "keep the values with `dtype='{}'`"
_ASK_MODEL = "let the model take {}"
_ASK_JAX = f"turn on JAX's 64-bit types, {JAX_WIDE_TYPES}"


def examine(
    data_signature: DataSignature,
    signature: ModelSignature | None,
    *,
    dtype: Any = None,
    narrow: bool = False,
    transform: Transform | None = None,
) -> Fit:
    """The Fit, whose report says whether it may be used. `narrow` asks for JAX's 32-bit types."""
    model = signature or ModelSignature()
    narrow = narrow or model.narrow
    # Problems are kept apart by what they concern, since a transform may mend one kind and not another.
    report, shapes, values, labels = ReportBuilder(), ReportBuilder(), ReportBuilder(), ReportBuilder()
    shapes.extend(model.shapes)
    values.extend(model.values)
    asked = dict(
        zip(
            leaves(data_signature.x),
            spread(dtype, data_signature.x, "dtype") if data_signature.x else [],
            strict=True,
        )
    )
    steps: dict[Field, Step] = {}

    x, ports = pair(data_signature.x, model.inputs, "x", shapes)
    for field, port in zip(leaves(x), ports, strict=True):
        known = port or ModelInput()
        step = fit_shape(field, known, data_signature.rows, data_signature.batch_size, shapes)
        if signature:
            check_id_like(field, report)
            check_values(field, known, values)
        if shapes.ok:
            check_batch_size(
                known, data_signature.rows, data_signature.batch_size, data_signature.short_batch, report
            )
        if asked[field] is None:
            steps[field] = _cast(field, step, known.dtype, narrow, _ASK_MODEL, values)
        else:
            chosen = dtype_of(asked[field])
            steps[field] = _cast(field, step, chosen, narrow, _ASK_DTYPE, report)
            if known.dtype is not None and known.dtype != chosen:
                report.note(
                    f"{field.key} is delivered as {chosen}, as asked, but the model takes {known.dtype}"
                )

    y, model_outputs = pair(data_signature.y, model.outputs, "y", labels)
    for field, model_output in zip(leaves(y), model_outputs, strict=True):
        if signature:
            check_last_layer(model_output or ModelOutput(), report)
            remedy = _ASK_JAX if narrow else _ASK_MODEL
            steps[field] = fit_labels(
                field, model_output or ModelOutput(), labels, narrow=narrow, remedy=remedy
            )
            if model_output:
                _note_unknown_loss(field, model_output, labels)
        else:
            steps[field] = _cast(field, Step(field.dtype, field.shape), None, narrow, _ASK_JAX, labels)

    fields = leaves(data_signature.x) + leaves(data_signature.y)
    order = [(fields.index(field), steps[field]) for field in leaves(x) + leaves(y)]
    is_plain = all(position == index and not step.changes for index, (position, step) in enumerate(order))
    fit = Fit(
        [steps[field].read for field in fields],
        None if is_plain else Adapt(tuple(order)),
        map_tree(lambda field: field.key, x),
        map_tree(lambda field: field.key, y),
        Report(),
        _min_rows(data_signature, model, report),
        sum(step.row_bytes for step in steps.values()),
    )
    if transform and not (shapes.ok and values.ok and labels.ok):
        defer_to_transform(
            transform, fit, data_signature.sample(), shapes=shapes, values=values, labels=labels
        )
    whole = ReportBuilder()
    for part in (shapes, values, labels, report, model.remarks):
        whole.extend(part)
    return replace(fit, report=whole.build())


def _cast(
    field: Field, step: Step, wanted: Dtype | None, narrow: bool, remedy: str, report: ReportBuilder
) -> Step:
    dtype = field.dtype if wanted is None else wanted
    if narrow and (narrowed(dtype) != dtype or (remedy is _ASK_MODEL and narrowed(field.dtype) == dtype)):
        dtype, remedy = narrowed(dtype), _ASK_JAX
    if dtype == field.dtype or not check_cast(field, dtype, report, remedy):
        return step
    report.adapted(f"{field.key}: {field.dtype} becomes {dtype}")
    return step.read_as(dtype)


def _note_unknown_loss(field: Field, model_output: ModelOutput, report: ReportBuilder) -> None:
    if model_output.loss.takes == "anything":
        why = (
            f"nothing is known of the loss {model_output.loss.name}"
            if model_output.loss.name
            else "no loss was given"
        )
        report.note(
            f"{why}, so {field.key} is neither encoded nor checked against the model's outputs",
            "name a standard loss that takes the same labels, such as `loss='mse'`",
        )


def _min_rows(data_signature: DataSignature, model: ModelSignature, report: ReportBuilder) -> int:
    if model.min_rows == 1 or data_signature.batch_size is None:
        return 1
    if min(data_signature.batch_size, data_signature.rows) < model.min_rows:
        if model.training:
            report.refuse(
                "the batches have 1 row, which the model's BatchNorm refuses in training",
                "`batches(32)` of more rows, or to predict, `model.eval()` first",
            )
        return 1
    if data_signature.short_batch and data_signature.rows % data_signature.batch_size == 1:
        report.adapted("a last batch of 1 row, which BatchNorm would refuse, joins the batch before it")
    return model.min_rows
