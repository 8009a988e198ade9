"""The rules for x."""

import numpy as np

from nextbatch.contract.misfits import explain
from nextbatch.contract.plan import Step
from nextbatch.contract.report import Report
from nextbatch.contract.reshaping import reshape
from nextbatch.contract.values import check_finite, columns_named, locate, number
from nextbatch.contract.wants import Input
from nextbatch.core.errors import listed
from nextbatch.core.schema import Field

# Well above pixels, years and most counts, which train tolerably as they are.
LARGE = 1e5


def fit_shape(field: Field, port: Input, rows: int, batch_size: int | None, report: Report) -> Step:
    step = Step(field.dtype, field.shape)
    if port.shape is None:
        return step
    found = reshape(step, port.shape[1:], port.layer)
    if found is None:
        report.problems.append(explain(field, port, port.shape, rows, batch_size))
        return step
    if found[0].changes:
        report.adapted(f"{field.key}: rows of shape {field.shape} become {found[0].shape} ({found[1]})")
    return found[0]


def check_batch_size(port: Input, rows: int, size: int | None, is_short: bool, report: Report) -> None:
    """`size` is None when no batches have been asked for yet, so that nothing is proven."""
    if not port.shape or (fixed := port.shape[0]) is None:
        return
    cause = f"the model's input {port.shape} fixes the batch size at {fixed}"
    free = f"free the batch axis: {port.declaration.format((None, *port.shape[1:]))}"
    fix = f"`batches({fixed}, drop_last=True)`, or {free}" if fixed <= rows else free
    if size is None:
        if rows % fixed:
            report.note(f"{cause}, and {rows} rows leave a short batch of {rows % fixed}", fix)
        elif rows == fixed:
            report.note(f"{cause}, which is the row count; no other batch would fit", free)
    elif size != fixed and fixed == rows:
        report.refuse(f"{cause}, which is the row count, but the batches have {size} rows", free)
    elif size != fixed:
        report.refuse(f"{cause}, but the batches have {size} rows", fix)
    elif is_short:
        report.refuse(f"{cause}, but {rows} rows leave a short last batch", fix)


def check_values(field: Field, port: Input, report: Report) -> None:
    fix = "fill them, `load(..., missing='mean')`, or leave those rows out, `load(..., missing='drop')`"
    check_finite(field, report, takes_nan=port.takes_nan, nan_fix=fix)
    if port.vocabulary is not None:
        ranges = field.ranges()
        check_ids(field, port.vocabulary, ranges.low.min(), ranges.high.max(), report)
        if spot := locate(field, ranges.fractional, lambda ids: ids % 1 > 0):
            report.refuse(
                f"an embedding reads {field.key}, but {spot} is not a whole number",
                "give the ids an input of their own: `load(..., features={'dense': [...], 'ids': [...]})`",
            )
    elif not port.takes_large and (port.dtype is None or port.dtype.kind == "f"):
        _note_large(field, report)


def check_ids(field: Field, vocabulary: int, low: float, high: float, report: Report) -> None:
    """`low` and `high` are the extreme ids that reach an embedding with `vocabulary` rows."""
    if low >= 0 and high < vocabulary:
        return
    worst, ranges = low if low < 0 else high, field.ranges()
    spot = locate(field, (ranges.low == worst) | (ranges.high == worst), lambda ids: ids == worst)
    fix = f"give the embedding {number(high + 1)} rows: `Embedding({number(high + 1)}, ...)`"
    if field.names and ranges.fractional.all():
        fix = f"keep ids from being scaled by reading them as codes: `load(..., text={list(field.names)!r})`"
    elif low < 0:
        fix = f"number the ids from 0: `{field.key} = {field.key} + {number(-low)}`"
    report.refuse(
        f"{field.key} has the id {spot or number(worst)}, but the model's embedding has {vocabulary} rows, "
        f"for ids 0 to {vocabulary - 1}",
        fix,
    )


def check_id_like(field: Field, report: Report) -> None:
    if names := list(field.id_like):
        report.refuse(
            f"the text in {listed(names)} differs in most rows, like names or ids; "
            "as codes it would only let the model learn rows by heart",
            f"`load(..., drop={names!r})`, or to keep the codes `load(..., text={names!r})`",
        )


def _note_large(field: Field, report: Report) -> None:
    if field.dtype.kind != "f" and field.dtype.itemsize <= 2:
        return
    largest = field.ranges().largest
    large = (largest > LARGE) & np.isfinite(largest)
    large[list(field.codes)] = False
    if large.any():
        columns = columns_named(field, np.flatnonzero(large))
        report.note(
            f"{field.key} reaches {number(largest[large].max())} in {columns}; "
            "features this large make the loss infinite or stall training",
            "`load(..., scale='standard')`",
            warn=True,
        )
