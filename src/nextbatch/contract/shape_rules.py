"""The rules for x's shape and for the batch size."""

from nextbatch.contract.adaptation import Step
from nextbatch.contract.report import ReportBuilder
from nextbatch.contract.reshaping import reshape_for
from nextbatch.contract.signatures import DataSignature, ModelInput, ModelSignature
from nextbatch.contract.wrong_shapes import WrongShape
from nextbatch.core.field import Field


def fit_shape(field: Field, model_input: ModelInput, data: DataSignature, report: ReportBuilder) -> Step:
    """The step that gives the field the model's input shape; after a refusal, one that does nothing."""
    unchanged = Step(field.dtype, field.shape)
    if model_input.shape is None:
        return unchanged
    reshaping = reshape_for(field, model_input)
    if reshaping is None:
        report.problems.append(WrongShape(field, model_input, data).explain())
        return unchanged
    step = reshaping.step
    if step.changes:
        report.adapted(f"{field.key}: rows of shape {field.shape} become {step.shape} ({reshaping.how})")
    elif field.is_windows and len(field.shape) == 2 and model_input.channel_axis == 0:
        steps, features = field.shape
        report.warn(
            f"the model's convolution takes the {steps} steps of a window for its channels, "
            f"and slides along the {features} features instead of along time",
            f"build it for {features} channels, and the windows are turned to suit it",
        )
    return step


def check_batch_size(model_input: ModelInput, data: DataSignature, report: ReportBuilder) -> None:
    """An input shape such as (32, 10) takes only batches of 32 rows."""
    if not model_input.shape or model_input.shape[0] is None:
        return
    fixed, rows = model_input.shape[0], data.rows
    cause = f"the model's input {model_input.shape} fixes the batch size at {fixed}"
    free = f"free the batch axis: {model_input.declaration.format((None, *model_input.shape[1:]))}"
    fix = f"`batches({fixed}, drop_last=True)`, or {free}" if fixed <= rows else free
    if data.batch_size is None:  # no batches have been asked for yet, so nothing is proven
        if rows % fixed:
            report.note(f"{cause}, and {rows} rows leave a short batch of {rows % fixed}", fix)
        elif rows == fixed:
            report.note(f"{cause}, which is the row count; no other batch would fit", free)
    elif data.batch_size != fixed and fixed == rows:
        report.refuse(f"{cause}, which is the row count, but the batches have {data.batch_size} rows", free)
    elif data.batch_size != fixed:
        report.refuse(f"{cause}, but the batches have {data.batch_size} rows", fix)
    elif data.short_batch:
        report.refuse(f"{cause}, but {rows} rows leave a short last batch", fix)


def fit_min_rows(data: DataSignature, model: ModelSignature, report: ReportBuilder) -> int:
    """The fewest rows that a batch may have. torch's BatchNorm cannot train on one."""
    if model.min_rows == 1 or data.batch_size is None:
        return 1
    if min(data.batch_size, data.rows) < model.min_rows:
        if model.training:
            report.refuse(
                "the batches have 1 row, which the model's BatchNorm refuses in training",
                "`batches(32)` of more rows, or to predict, `model.eval()` first",
            )
        return 1
    if data.short_batch and data.rows % data.batch_size == 1:
        report.adapted("a last batch of 1 row, which BatchNorm would refuse, joins the batch before it")
    return model.min_rows
