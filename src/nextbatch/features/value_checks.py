"""What `load` refuses in the rows, or drops on request, once it knows each column's role."""

import unicodedata
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from nextbatch.core.errors import DataError, Fix, listed, nearest, shown, warn
from nextbatch.core.projection import Projection, exact_dtype
from nextbatch.core.trees import Array
from nextbatch.features.array_encoder import ArrayEncoder, plain_number
from nextbatch.features.recipe import ArrayRecipe
from nextbatch.features.scaling import check_logarithm
from nextbatch.features.treatments import Missing, also_dropping
from nextbatch.sources.selection import Selection
from nextbatch.sources.sequences import steps_of

_MOST_KEYWORDS = 100  # with more distinct texts a column holds names or prose, where case may well differ


def complete_rows(rows: Selection, positions: Sequence[int] | Array) -> Selection:
    """The rows with no missing cell in these columns."""
    for position in np.intersect1d(positions, rows.schema.positions_of_kind("sequence")).tolist():
        rows = _with_complete_steps(rows, position)
    slots = rows.schema.slots(positions)
    missing = rows.source.ranges(slots).missing
    if not missing.any():
        return rows
    kept = rows.narrowed(rows.complete_rows(slots[missing > 0]))
    if not len(kept):
        worst = rows.schema.column_at(slots[missing.argmax()]).name
        raise DataError.of(
            f'missing="drop" leaves no rows; column {shown(worst)} alone lacks {missing.max():,} cells',
            where=rows.name,
            fix=Fix({"drop": [worst]}, ", or ", {"missing": "mean"}),
        )
    return kept


def _with_complete_steps(rows: Selection, position: int) -> Selection:
    column = rows.schema[position]
    sequences, steps = column.sequences, steps_of(rows, column.name)
    assert sequences is not None
    if not steps.ranges(np.arange(steps.schema.slot_count)).missing.any():
        return rows

    def complete(numbers: Array, references: Array) -> Array:
        return numbers[[bool((row == row).all()) for row in sequences.rows(references[:, 0])]]

    references = Projection(rows.schema.slots([position]), sequences.reference_dtype)
    kept = rows.narrowed(rows.sweep(references, complete))
    if not len(kept):
        cause = f'missing="drop" leaves no rows; each has a missing value in {shown(column.name)}'
        raise DataError.of(cause, where=rows.name, fix=Fix("fill them instead: ", {"missing": "mean"}))
    return kept


def check_labels(rows: Selection, recipe: ArrayRecipe, are_an_array: bool, missing: Missing = None) -> None:
    """Refuse a missing label, and one that is not among the classes. An array of amounts may have gaps."""
    encoder = ArrayEncoder(recipe, rows.source)
    if recipe.categories or not are_an_array:
        _refuse_missing_labels(rows, encoder.slots[~recipe.takes_nulls()], missing)
    if encoder.multi_hot is not None:
        _refuse_unknown_tags(rows, encoder, encoder.multi_hot.strangers)
    for unseen in encoder.unseen(rows):
        classes, spelt = recipe.categories[unseen.column.name], unseen.spelt()
        close = nearest(str(spelt[0]), map(str, classes))
        hint = f"; is {shown(spelt[0])} meant to be {shown(close[0])}?" if close else ""
        first = rows.first(unseen.slot, partial(np.equal, unseen.values[0]), unseen.values.dtype)
        assert first is not None
        raise DataError.of(
            f"the labels {listed(spelt)} are not among the classes {listed(classes, 20)}{hint}",
            where=rows.where(first.row),
            fix="correct the labels, or name every class in classes= where the training data is loaded",
        )


def _refuse_unknown_tags(rows: Selection, encoder: ArrayEncoder, strangers: Mapping[int, str]) -> None:
    if strangers and (cell := rows.first(encoder.slots, lambda texts: np.isin(texts, list(strangers)))):
        (tags,) = encoder.recipe.categories.values()
        raise DataError.of(
            f"the tag {shown(strangers[int(cell.value)])} is not among the classes {listed(tags, 20)}",
            where=rows.where(cell.row),
            fix="correct it, or name every tag in classes= where the training data is loaded",
        )


def refuse_twin_classes(recipe: ArrayRecipe, vouched_for: Collection[str], is_only_label: bool) -> None:
    for name, classes in recipe.categories.items():
        if name not in vouched_for and (twins := _twins(classes)):
            if is_only_label:
                as_they_are = Fix({"classes": "sorted"})
            elif recipe.array_shape is None:
                as_they_are = Fix({"text": [name]})
            else:
                as_they_are = Fix("pass that label as numbers")
            raise DataError.of(
                f"the label {shown(name)} has both {twins}, which would become two classes",
                fix=Fix("spell them alike; or, if they do differ, ", as_they_are),
            )


def warn_of_twin_categories(recipe: ArrayRecipe, vouched_for: Collection[str]) -> None:
    for name, categories in recipe.categories.items():
        if name not in vouched_for and len(categories) <= _MOST_KEYWORDS and (twins := _twins(categories)):
            warn(
                f"column {shown(name)} has both {twins}, which become two categories",
                fix="spell them alike, or name the column in text= if they do differ",
            )
            return


def _twins(values: Sequence[Any]) -> str | None:
    """Such as "yes" and "Yes.", in words. Single letters may well differ only in case."""
    seen: dict[str, str] = {}
    for text in (value for value in values if isinstance(value, str) and len(value) > 1):
        twin = seen.setdefault(unicodedata.normalize("NFKC", text).casefold().strip(" ."), text)
        if twin != text:
            return f"{shown(twin)} and {shown(text)}"
    return None


def check_dtype(rows: Selection, recipe: ArrayRecipe) -> None:
    """Refuse values that the dtype, which was chosen for other values, cannot hold."""
    dtype, scaling = recipe.dtype, recipe.scaling
    plain = ~recipe.coded_slots & ~recipe.rescaled
    check_logarithm(rows, recipe)
    if dtype.kind == "c" or (dtype.kind == "f" and not plain.any()):
        return
    slots = rows.schema.slots(rows.schema.positions(recipe.columns))
    ranges = rows.source.ranges(slots)
    low, high = _limits(dtype)
    if dtype.kind == "f":
        suspect = plain & (ranges.largest > high)
        rounded = plain & (ranges.rounds32 if dtype.itemsize < 8 else ranges.rounds64)
        if rounded.any():
            name = rows.schema.column_at(slots[rounded.argmax()]).name
            cause = f"the recipe's {dtype} rounds integers in column {shown(name)}"
            warn(cause, where=rows.name, fix='batches(dtype="float64")')
    else:
        beyond = ranges.fractional | (ranges.low < low) | (ranges.high > high)
        suspect = (plain & beyond) | ((ranges.missing > 0) & ~recipe.takes_nulls())
    if not suspect.any():
        return
    fill = np.full(len(slots), np.nan)
    # Filling goes through float64, which integers past 2**53 would not survive.
    if scaling is not None and not ranges.rounds64.any():
        fill = np.where(plain, scaling.fill, 0)

    def does_not_fit(values: Array) -> Array:
        values = np.where(np.isnan(values), fill[suspect], values)
        outside = (values < low) | (values > high)
        if dtype.kind == "f":
            return np.asarray(outside & np.isfinite(values))
        return np.asarray(outside | (values != np.trunc(values)))

    if cell := rows.first(slots[suspect], does_not_fit):
        name = rows.schema.column_at(slots[suspect][cell.place]).name
        held = "a missing cell" if np.isnan(cell.value) else plain_number(cell.value)
        raise DataError.of(
            f"column {shown(name)} holds {held}, which the recipe's {dtype} cannot",
            where=rows.where(cell.row),
            fix='correct it, or load the training data with scale="standard" and missing="mean"',
        )


def check_nulls(rows: Selection, recipe: ArrayRecipe) -> None:
    """Refuse a null that stands for a marker of training, where it cannot be given that marker's code."""
    if not recipe.nulls:
        return
    all_slots = rows.schema.slots(rows.schema.positions(recipe.columns))
    is_read_as_integers = exact_dtype(rows.source.ranges(all_slots)).kind == "i"  # which have no NaN
    for name, nulls in recipe.nulls.items():
        if not recipe.knows_null(name):
            why = f"{listed(nulls)} were categories of their own, and it is not clear which this was"
        elif is_read_as_integers and recipe.null_is_a_category(name):
            why = f"{listed(nulls)} was a category, and a null cannot be read beside integers past 2**53"
        else:
            continue
        slot = rows.schema.slots([rows.schema.names.index(name)])
        if rows.source.ranges(slot).missing[0] and (gap := rows.first(slot, np.isnan)):
            raise DataError.of(
                f"column {shown(name)} is missing here, but in training {why}",
                where=rows.where(gap.row),
                fix="load the file itself, or read it with pandas.read_csv(..., keep_default_na=False)",
            )


def _refuse_missing_labels(rows: Selection, slots: Array, asked: Missing) -> None:
    missing = rows.source.ranges(slots).missing if len(slots) else np.zeros(0)
    if missing.any() and (gap := rows.first(slots, np.isnan)):
        name = rows.schema.column_at(slots[gap.place]).name
        others = f", and in {missing[gap.place] - 1:,} more rows" if missing[gap.place] > 1 else ""
        which = "the rows with a missing cell" if asked is None else "those rows"
        fix = Fix({"missing": also_dropping(asked, name)}, f" leaves out {which}")
        raise DataError.of(
            f"the label {shown(name)} is missing here{others}", where=rows.where(gap.row), fix=fix
        )


def _limits(dtype: np.dtype[Any]) -> tuple[float, float]:
    if dtype.kind == "f":
        return -float(np.finfo(dtype).max), float(np.finfo(dtype).max)
    if dtype.kind == "b":
        return 0, 1
    return np.iinfo(dtype).min, np.iinfo(dtype).max
