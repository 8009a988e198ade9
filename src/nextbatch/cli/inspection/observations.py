"""What could spoil training, each with its fix. All of it holds for every row, not only for the sample."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from nextbatch.cli.inspection.column_profile import ColumnProfile
from nextbatch.cli.inspection.ids_and_leaks import IdsAndLeaks
from nextbatch.cli.inspection.label_profile import LabelProfile
from nextbatch.cli.inspection.picture_detection import Pictures
from nextbatch.contract.value_rules import number_text
from nextbatch.core.errors import Fix, listed, plural, shown
from nextbatch.core.trees import Array, leaves, named_leaves
from nextbatch.features.encoder import Encoder
from nextbatch.features.sequence_encoder import rows_for

_FAR_APART = 1000  # the widest column's range over the narrowest's
_LOPSIDED = 10  # the largest class over the smallest
_MOST_IN_A_FIX = 12  # names; more would bury the message
_FEWEST_SORTED = 8  # fewer rows may be in order by chance
# How many times as often the label would change from row to row in a shuffled file.
_SORTED_RATIO = 3
_LONG_RUNS_RATIO = 10
_EXAMPLE_COLUMNS = 100  # in which an example of a rounded integer is looked for


@dataclass(frozen=True)
class Observation:
    kind: str  # for scripts
    cause: str
    fix: Fix | None = None
    slots: Array = field(default_factory=lambda: np.empty(0, np.int64))


def observe(
    encoder: Encoder,
    columns: ColumnProfile,
    labels: LabelProfile | None,
    patterns: IdsAndLeaks,
    pictures: Pictures | None,
) -> list[Observation]:
    """The gravest first."""
    texts = {name for one in leaves(encoder.x_fields()) for name in one.id_like}
    ids = np.union1d(patterns.ids, np.flatnonzero([name in texts for name in columns.names]))
    constant = ~columns.varies & np.isin(columns.ranges.missing, (0, len(columns.rows)))
    constant &= ~columns.is_summary
    useless = [
        ("equals_label", patterns.copies, "equal to the label in every row, so a model would only copy it"),
        ("reveals_label", patterns.stand_ins, "one value for each class, which gives the label away"),
        ("id_like", ids, "different in nearly every row, like an id; a model can only learn it by heart"),
        ("constant", np.flatnonzero(constant & columns.is_feature), "constant, so there is nothing to learn"),
    ]
    observations = [
        Observation(kind, f"{_named(columns, slots)}: {cause}", _drop(columns, slots, pictures), slots)
        for kind, slots, cause in useless
        if len(slots)
    ]
    observations += [*_not_finite(columns), *_not_finite_steps(encoder, columns)]
    if labels is not None:
        observations += [*_order(labels, len(columns.rows)), *_balance(labels)]
    observations += [*_large_integers(encoder, columns), *_scales(columns, ids)]
    if (
        pictures is not None
        and not columns.is_summary.any()
        and len(leaves(encoder.unfitted.x)[0].shape) == 1
    ):
        cause = f"The sampled rows look like pictures of {' x '.join(map(str, pictures.shape))} values"
        observations.append(Observation("pictures", cause, Fix({"shape": pictures.shape})))
    return observations


def _named(columns: ColumnProfile, slots: Array) -> str:
    names = listed([columns.names[slot] for slot in slots], 4)
    return f"Column {names}" if len(slots) == 1 else f"{len(slots):,} columns, {names}"


def _drop(columns: ColumnProfile, slots: Array, pictures: Pictures | None) -> Fix | None:
    names = columns.option_names(slots)
    if names is None or pictures is not None:  # a picture needs all of its pixels
        return None
    if len(names) > _MOST_IN_A_FIX:
        return Fix({"drop": [...]}, " with the names that --json lists")
    return Fix({"drop": names})


def _not_finite(columns: ColumnProfile) -> Iterator[Observation]:
    missing = np.where(columns.is_feature & ~columns.is_filled, columns.ranges.missing, 0)
    count = int(missing.sum())
    if count:
        slots = np.flatnonzero(missing)
        cells = f"{count:,} missing {plural('cell', count)}"
        cause = f"{_named(columns, slots)}: {cells}; x gets NaN there, and one NaN makes the loss NaN"
        fix = Fix({"missing": "mean"}, ", or ", {"missing": "drop"}, " to leave those rows out", quote="'")
        yield Observation("missing", cause, fix, slots)
    slots = np.flatnonzero((columns.ranges.missing > 0) & columns.is_label & ~columns.is_feature)
    if len(slots) and columns.is_of_arrays:  # those of a table are refused
        cause = f"{_named(columns, slots)}: missing labels, and one NaN makes the loss NaN"
        yield Observation("missing", cause, Fix("leave those rows out"), slots)
    slots = np.flatnonzero(np.isinf(columns.ranges.largest) & (columns.is_feature | columns.is_label))
    if len(slots):
        yield Observation(
            "infinite", f"{_named(columns, slots)}: infinite values", _as_missing(columns), slots
        )


def _not_finite_steps(encoder: Encoder, columns: ColumnProfile) -> Iterator[Observation]:
    for key, array in named_leaves(encoder.recipe.x, "x"):
        if array.padding is None:
            continue
        steps = rows_for(array, encoder.samples)
        ranges = steps.ranges(np.arange(steps.schema.slot_count))
        count = int(ranges.missing.sum())
        if count and (array.scaling is None or np.isnan(array.scaling.fill).all()):
            values = f"{count:,} missing {plural('value', count)}"
            cause = f"The steps of {key} have {values}, and one NaN makes the loss NaN"
            yield Observation("missing", cause, Fix({"missing": "mean"}, quote="'"))
        if np.isinf(ranges.largest).any():
            yield Observation("infinite", f"The steps of {key} have infinite values", _as_missing(columns))


def _as_missing(columns: ColumnProfile) -> Fix:
    if columns.is_of_arrays:
        return Fix("make them missing before you save the array: np.where(np.isinf(x), np.nan, x)")
    return Fix({"na_values": ["inf", "-inf"]}, " counts them as missing")


def _order(labels: LabelProfile, rows: int) -> Iterator[Observation]:
    changes = labels.rises + labels.falls
    if changes == 0:
        return
    if labels.groups is None:
        is_sorted = rows >= _FEWEST_SORTED and (labels.rises == 0 or labels.falls == 0)
        in_runs = False
    else:
        by_chance = rows * (1 - ((labels.groups.sizes / rows) ** 2).sum())
        is_sorted = changes == len(labels.classes) - 1 and by_chance >= _SORTED_RATIO * changes
        in_runs = by_chance >= _LONG_RUNS_RATIO * changes
    unfair = "so a slice of the file is no fair sample"
    fix = Fix("let data.batches() and data.split() shuffle; never cut batches or a test set by position")
    if is_sorted:
        yield Observation("sorted_by_label", f"The rows are sorted by label, {unfair}", fix)
    elif in_runs:
        yield Observation(
            "label_runs", f"The rows come in {changes + 1:,} long runs of one label, {unfair}", fix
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


def _large_integers(encoder: Encoder, columns: ColumnProfile) -> Iterator[Observation]:
    slots = np.flatnonzero(
        columns.ranges.rounds32
        & columns.is_feature
        & columns.is_number
        & ~columns.is_coded
        & ~columns.is_scaled
    )
    if not len(slots):
        return
    seen = columns.sample[:, slots[~columns.ranges.rounds64[slots]][:_EXAMPLE_COLUMNS]]
    changed = seen[(seen.astype(np.float32) != seen) & ~np.isnan(seen)]
    example = ""
    if len(changed):
        example = f" ({number_text(changed[0])} would become {number_text(float(np.float32(changed[0])))})"
    own_slots = columns.rows.schema.slots
    holders = [array for array in leaves(encoder.x) if np.isin(own_slots(array.positions), slots).any()]
    dtypes = {str(array.recipe.dtype) for array in holders}
    yield Observation(
        "float32_rounds",
        f"{_named(columns, slots)}: integers that float32 would change{example}, "
        f"so x is {' and '.join(sorted(dtypes))}",
        Fix("for a float32 model, ", {"scale": "standard"}, ", which scales before it rounds", quote="'"),
        slots,
    )


def _scales(columns: ColumnProfile, ids: Array) -> Iterator[Observation]:
    spans = (columns.ranges.high - columns.ranges.low) / columns.divisors  # as they are delivered
    spans = np.where(np.isnan(columns.divisors), 1, spans)
    measured = columns.is_feature & ~columns.is_coded & ~columns.is_summary
    measured &= (spans > 0) & np.isfinite(spans)
    slots = np.setdiff1d(np.flatnonzero(measured), ids)
    if not len(slots):
        return
    widest = slots[spans[slots].argmax()]
    narrowest = slots[spans[slots].argmin()]
    if spans[widest] >= _FAR_APART * spans[narrowest]:
        cause = (
            f"Scales are far apart: {shown(columns.names[widest])} spans {spans[widest]:.3g} and "
            f"{shown(columns.names[narrowest])} spans {spans[narrowest]:.3g}, "
            "so the wide columns drown the others"
        )
        yield Observation(
            "scales", cause, Fix({"scale": "standard"}, quote="'"), np.array([widest, narrowest])
        )
