"""One pass of all the rules, from the data's schema and a model's wants to a Fit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nextbatch.contract import inputs
from nextbatch.contract.casts import JAX_WIDE_TYPES, check_cast, dtype_of, narrowed
from nextbatch.contract.heads import check_head
from nextbatch.contract.labels import fit_labels
from nextbatch.contract.pairing import pair, spread
from nextbatch.contract.plan import Adapt, Fit, Step
from nextbatch.contract.report import Report
from nextbatch.contract.transforms import Transform, excuse
from nextbatch.contract.wants import Dtype, Input, Output, Wants
from nextbatch.core.schema import Field
from nextbatch.core.trees import Array, Tree, leaves, map_tree

_ASK_DTYPE = "keep the values with `dtype='{}'`"
_ASK_MODEL = "let the model take {}"
_ASK_JAX = f"turn on JAX's 64-bit types, {JAX_WIDE_TYPES}"


@dataclass(frozen=True)
class Offer:
    """The data, and the batches that were asked of it."""

    x: Tree[Field]
    y: Tree[Field]
    rows: int
    sample: Callable[[], list[Array]]  # the first rows of each leaf
    batch_size: int | None = None  # None in `check`
    short_batch: bool = False


def examine(
    offer: Offer,
    wants: Wants | None,
    *,
    dtype: Any = None,
    narrow: bool = False,
    transform: Transform | None = None,
) -> Fit:
    """The Fit, whose report says whether it may be used. `narrow` asks for JAX's 32-bit types."""
    model = wants or Wants()
    narrow = narrow or model.narrow
    # Problems are kept apart by what they concern, since a transform may mend one kind and not another.
    report, shapes, values, labels = Report(), Report(), Report(), Report()
    shapes.extend(model.shapes)
    values.extend(model.values)
    asked = dict(zip(leaves(offer.x), spread(dtype, offer.x, "dtype") if offer.x else [], strict=True))
    steps: dict[Field, Step] = {}

    x, ports = pair(offer.x, model.inputs, "x", shapes)
    for field, port in zip(leaves(x), ports, strict=True):
        known = port or Input()
        step = inputs.fit_shape(field, known, offer.rows, offer.batch_size, shapes)
        if wants:
            inputs.check_id_like(field, report)
            inputs.check_values(field, known, values)
        if shapes.ok:
            inputs.check_batch_size(known, offer.rows, offer.batch_size, offer.short_batch, report)
        if asked[field] is None:
            steps[field] = _cast(field, step, known.dtype, narrow, _ASK_MODEL, values)
        else:
            chosen = dtype_of(asked[field])
            steps[field] = _cast(field, step, chosen, narrow, _ASK_DTYPE, report)
            if known.dtype is not None and known.dtype != chosen:
                report.note(
                    f"{field.key} is delivered as {chosen}, as asked, but the model takes {known.dtype}"
                )

    y, heads = pair(offer.y, model.outputs, "y", labels)
    for field, head in zip(leaves(y), heads, strict=True):
        if wants:
            check_head(head or Output(), report)
            remedy = _ASK_JAX if narrow else _ASK_MODEL
            steps[field] = fit_labels(field, head or Output(), labels, narrow=narrow, remedy=remedy)
            if head:
                _note_unknown_loss(field, head, labels)
        else:
            steps[field] = _cast(field, Step(field.dtype, field.shape), None, narrow, _ASK_JAX, labels)

    fields = leaves(offer.x) + leaves(offer.y)
    order = [(fields.index(field), steps[field]) for field in leaves(x) + leaves(y)]
    is_plain = all(position == index and not step.changes for index, (position, step) in enumerate(order))
    fit = Fit(
        [steps[field].read for field in fields],
        None if is_plain else Adapt(tuple(order)),
        map_tree(lambda field: field.key, x),
        map_tree(lambda field: field.key, y),
        Report(),
        _min_rows(offer, model, report),
        sum(step.row_bytes for step in steps.values()),
    )
    if transform and not (shapes.ok and values.ok and labels.ok):
        excuse(transform, fit, offer.sample(), shapes=shapes, values=values, labels=labels)
    for part in (shapes, values, labels, report, model.remarks):
        fit.report.extend(part)
    return fit


def _cast(field: Field, step: Step, wanted: Dtype | None, narrow: bool, remedy: str, report: Report) -> Step:
    dtype = field.dtype if wanted is None else wanted
    if narrow and (narrowed(dtype) != dtype or (remedy is _ASK_MODEL and narrowed(field.dtype) == dtype)):
        dtype, remedy = narrowed(dtype), _ASK_JAX
    if dtype == field.dtype or not check_cast(field, dtype, report, remedy):
        return step
    report.adapted(f"{field.key}: {field.dtype} becomes {dtype}")
    return step.read_as(dtype)


def _note_unknown_loss(field: Field, head: Output, report: Report) -> None:
    if head.loss.takes == "anything":
        why = f"nothing is known of the loss {head.loss.name}" if head.loss.name else "no loss was given"
        report.note(
            f"{why}, so {field.key} is neither encoded nor checked against the model's outputs",
            "name a standard loss that takes the same labels, such as `loss='mse'`",
        )


def _min_rows(offer: Offer, model: Wants, report: Report) -> int:
    if model.min_rows == 1 or offer.batch_size is None:
        return 1
    if min(offer.batch_size, offer.rows) < model.min_rows:
        if model.training:
            report.refuse(
                "the batches have 1 row, which the model's BatchNorm refuses in training",
                "`batches(32)` of more rows, or to predict, `model.eval()` first",
            )
        return 1
    if offer.short_batch and offer.rows % offer.batch_size == 1:
        report.adapted("a last batch of 1 row, which BatchNorm would refuse, joins the batch before it")
    return model.min_rows
