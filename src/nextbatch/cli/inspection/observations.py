"""What could spoil training, each with its fix. All of it holds for every row, not only for the sample."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from nextbatch.cli.inspection.column_profile import ColumnProfile
from nextbatch.cli.inspection.ids_and_leaks import IdsAndLeaks
from nextbatch.cli.inspection.label_profile import LabelProfile
from nextbatch.cli.inspection.picture_detection import Pictures
from nextbatch.contract.value_rules import number_text
from nextbatch.core.errors import Fix, listed, shown
from nextbatch.core.trees import Array, leaves
from nextbatch.dataset.view import View

_FAR_APART = 1000  # the widest column's range over the narrowest's
_LOPSIDED = 10  # the largest class over the smallest
_MOST_IN_A_FIX = 12
_FEWEST_SORTED = 8


@dataclass(frozen=True)
class Observation:
    kind: str  # for scripts
    cause: str
    fix: Fix | None = None
    slots: Array = field(default_factory=lambda: np.empty(0, np.int64))


def observe(
    view: View,
    columns: ColumnProfile,
    labels: LabelProfile | None,
    patterns: IdsAndLeaks,
    pictures: Pictures | None,
) -> list[Observation]:
    """The gravest first."""
    texts = {name for one in leaves(view.x_fields()) for name in one.id_like}
    ids = np.union1d(patterns.ids, np.flatnonzero([name in texts for name in columns.names]))
    constant = ~columns.varies & np.isin(columns.ranges.missing, (0, columns.rows.count))
    useless = [
        ("equals_label", patterns.copies, "equal to the label in every row, so a model would only copy it"),
        ("reveals_label", patterns.stand_ins, "one value for each class, which gives the label away"),
        ("id_like", ids, "different in nearly every row, like an id; a model can only learn it by heart"),
        ("constant", np.flatnonzero(constant & columns.is_feature), "constant, so there is nothing to learn"),
    ]
    found = [
        Observation(kind, f"{_named(columns, slots)}: {cause}", _drop(columns, slots, pictures), slots)
        for kind, slots, cause in useless
        if len(slots)
    ]
    found += _not_finite(columns, view.prepared.outline.fills)
    if labels is not None:
        found += [*_order(labels, columns.rows.count), *_balance(labels)]
    if view.prepared.outline.scale is None:
        found += [*_large_integers(view, columns), *_scales(columns, ids)]
    if pictures is not None and len(leaves(view.prepared.outline.x)[0].shape) == 1:
        cause = f"The sampled rows look like pictures of {' x '.join(map(str, pictures.shape))} values"
        found.append(Observation("pictures", cause, Fix({"shape": pictures.shape})))
    return found


def _named(columns: ColumnProfile, slots: Array) -> str:
    names = listed([columns.names[slot] for slot in slots], 4)
    return f"Column {names}" if len(slots) == 1 else f"{len(slots):,} columns, {names}"


def _drop(columns: ColumnProfile, slots: Array, pictures: Pictures | None) -> Fix | None:
    if pictures is not None or (names := columns.option_names(slots)) is None:
        return None
    if len(names) > _MOST_IN_A_FIX:
        return Fix({"drop": [...]}, " with the names that --json lists")
    return Fix({"drop": names})


def _not_finite(columns: ColumnProfile, fills: bool) -> Iterator[Observation]:
    missing = np.where(columns.is_feature, columns.ranges.missing, 0)
    if not fills and len(slots := np.flatnonzero(missing)):
        cells = f"{missing.sum():,} missing cell{'s' * int(missing.sum() > 1)}"
        cause = f"{_named(columns, slots)}: {cells}; x gets NaN there, and one NaN makes the loss NaN"
        yield Observation(
            "missing",
            cause,
            Fix({"missing": "mean"}, ", or ", {"missing": "drop"}, " to leave those rows out", quote="'"),
            slots,
        )
    if len(slots := np.flatnonzero(np.isinf(columns.ranges.largest) & columns.is_feature)):
        cause = f"{_named(columns, slots)}: infinite values"
        yield Observation(
            "infinite", cause, Fix({"na_values": ["inf", "-inf"]}, " counts them as missing"), slots
        )


def _order(labels: LabelProfile, rows: int) -> Iterator[Observation]:
    changes = labels.rises + labels.falls
    if labels.groups is None:
        is_sorted, in_runs = rows >= _FEWEST_SORTED and not (labels.rises and labels.falls), False
    else:
        by_chance = rows * (1 - ((labels.groups.sizes / rows) ** 2).sum())
        is_sorted = changes == len(labels.classes) - 1 and by_chance >= 3 * changes
        in_runs = by_chance >= 10 * changes
    if changes and (is_sorted or in_runs):
        how = "are sorted by label" if is_sorted else f"come in {changes + 1:,} long runs of one label"
        yield Observation(
            "sorted_by_label" if is_sorted else "label_runs",
            f"The rows {how}, so a slice of the file is no fair sample",
            Fix("let data.batches() and data.split() shuffle; never cut batches or a test set by position"),
        )


def _balance(labels: LabelProfile) -> Iterator[Observation]:
    if labels.groups is None:
        return
    sizes = labels.groups.sizes
    most, least = shown(labels.classes[sizes.argmax()]), shown(labels.classes[sizes.argmin()])
    if len(sizes) == 1:
        yield Observation(
            "one_class", f"Every row has the label {most}", Fix("check that this column is the label")
        )
    elif sizes.max() >= _LOPSIDED * sizes.min():
        cause = f"Class {most} has {sizes.max() // sizes.min():,} times the rows of class {least}"
        yield Observation("imbalanced", cause, Fix("data.batches(size, balance=True), or data.class_weights"))


def _large_integers(view: View, columns: ColumnProfile) -> Iterator[Observation]:
    if not len(
        slots := np.flatnonzero(
            columns.ranges.rounds32 & columns.is_feature & columns.is_number & ~columns.is_coded
        )
    ):
        return
    seen = columns.sample[:, slots[~columns.ranges.rounds64[slots]][:100]]
    changed = seen[(seen.astype(np.float32) != seen) & (seen == seen)]
    example = (
        f" ({number_text(changed[0])} would become {number_text(float(np.float32(changed[0])))})"
        if len(changed)
        else ""
    )
    dtypes = {str(plan.output.dtype) for plan in leaves(view.prepared.x) if np.isin(plan.slots, slots).any()}
    yield Observation(
        "float32_rounds",
        f"{_named(columns, slots)}: integers that float32 would change{example}, "
        f"so x is {' and '.join(sorted(dtypes))}",
        Fix("for a float32 model, ", {"scale": "standard"}, ", which scales before it rounds", quote="'"),
        slots,
    )


def _scales(columns: ColumnProfile, ids: Array) -> Iterator[Observation]:
    spans = columns.ranges.high - columns.ranges.low
    measured = columns.is_feature & ~columns.is_coded & (spans > 0) & np.isfinite(spans)
    if not len(slots := np.setdiff1d(np.flatnonzero(measured), ids)):
        return
    ends = slots[[spans[slots].argmax(), spans[slots].argmin()]]
    if spans[ends[0]] >= _FAR_APART * spans[ends[1]]:
        wide, narrow = (f"{shown(columns.names[slot])} spans {spans[slot]:.3g}" for slot in ends)
        cause = f"Scales are far apart: {wide} and {narrow}, so the wide columns drown the others"
        yield Observation("scales", cause, Fix({"scale": "standard"}, quote="'"), ends)
