"""What `load` refuses, or drops on request, once it knows each column's role."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from nextbatch.core.counting import tally
from nextbatch.core.errors import DataError, listed, nearest, shown, warn
from nextbatch.core.schema import Projection
from nextbatch.core.trees import Array, leaves
from nextbatch.features.output import Output
from nextbatch.features.plan import Plan, positions_of
from nextbatch.features.recipe import Recipe
from nextbatch.sources.selection import Selection
from nextbatch.sources.source import Source


def complete_rows(rows: Selection, positions: Sequence[int]) -> Selection:
    """The rows with no missing cell in these columns."""
    slots = rows.source.slots(positions)
    missing = rows.source.ranges_of(slots).missing
    if not missing.any():
        return rows
    projection = Projection(slots[missing > 0], np.dtype(np.float64))
    kept = rows.narrowed(
        rows.sweep([projection], lambda numbers, arrays: numbers[~np.isnan(arrays[0]).any(axis=1)])
    )
    if not kept.count:
        worst = rows.source.column_at(slots[missing.argmax()]).name
        raise DataError.of(
            f'missing="drop" leaves no rows; column {shown(worst)} alone lacks {missing.max():,} cells',
            where=rows.source.name,
            fix=f'drop=[{worst!r}], or missing="mean"',
        )
    return kept


def check_labels(rows: Selection, output: Output, may_be_missing: bool) -> None:
    """Refuse a missing label, and one that is not among the classes."""
    source, plan = rows.source, Plan(output, rows.source)
    if not may_be_missing and (lacking := source.ranges_of(plan.slots).missing).any():
        row, place, _ = rows.first(plan.slots, np.isnan)
        if row >= 0:
            others = f", and in {lacking[place] - 1:,} more rows" if lacking[place] > 1 else ""
            raise DataError.of(
                f"the label {shown(source.column_at(plan.slots[place]).name)} is missing here{others}",
                where=rows.where(row),
                fix='missing="drop" leaves out the rows with a missing cell',
            )
    for recode in plan.recodes:
        slot = plan.slots[recode.place : recode.place + 1]
        dtype = plan.projection(output.dtype).dtype
        given = tally(rows.values(slot, dtype))[0]
        if len(unseen := given[recode(given) == recode.unseen]):
            column = source.column_at(slot[0])
            classes = output.categories[column.name]
            spelt = [column.texts[int(value)] if column.kind == "text" else _plain(value) for value in unseen]
            close = nearest(str(spelt[0]), map(str, classes))
            hint = f"; is {shown(spelt[0])} meant to be {shown(close[0])}?" if close else ""
            raise DataError.of(
                f"the labels {listed(spelt)} are not among the classes {listed(classes, 20)}{hint}",
                where=rows.where(rows.first(slot, unseen[0].__eq__, dtype)[0]),
                fix="correct the labels, or name every class in classes= where the training data is loaded",
            )


def warn_of_twin_classes(output: Output) -> None:
    """ "yes" beside "Yes." would train as two classes. Single letters may well differ only in case."""
    for name, classes in output.categories.items():
        seen: dict[str, str] = {}
        for text in (label for label in classes if isinstance(label, str) and len(label) > 1):
            if (
                twin := seen.setdefault(unicodedata.normalize("NFKC", text).casefold().strip(" ."), text)
            ) != text:
                warn(
                    f"the label {shown(name)} has both {shown(twin)} and {shown(text)}, which become two "
                    "classes. Fix: spell them alike, or list every class in classes= if they do differ"
                )
                return


def unnamed_columns(source: Source) -> int:
    """How many columns are known only by their positions."""
    return sum(column.name == str(position) for position, column in enumerate(source.columns))


def check_columns(source: Source, recipe: Recipe, outputs: Sequence[Output], stray_labels: bool) -> None:
    """Refuse data whose columns are not those of a recipe."""
    found = {column.name: column for column in source.columns if column.width}
    wanted = {column.name: column for output in outputs for column in output.columns}
    fix = "give it the columns that the training data had"
    if stray_labels:
        raise DataError.of(
            "y was given, but the recipe has no labels of that form", fix="pass them as in training"
        )
    # Without names, one column more or less may shift all the others. Only a last label can be absent.
    count, expected = unnamed_columns(source), recipe.unnamed_columns
    labels = [column.name for output in leaves(recipe.y) for column in output.columns]
    if expected and count != expected and labels != [str(position) for position in range(count, expected)]:
        counts = f"the training data had {expected} columns without names, but this has {count}"
        raise DataError.of(counts, where=source.name, fix=fix)
    for name, column in wanted.items():
        if name in found and found[name].kind == "text" != column.kind:
            has = f"{shown(name)} holds text, but in the recipe it is numbers"
            raise DataError.of(has, where=source.name, fix="pass it as the training data had it")
        if name not in found or found[name].width != column.width:
            has = f"{found[name].width} values a row" if name in found else "no such column"
            wants = f"the recipe has {shown(name)} with {column.width} values a row"
            raise DataError.of(f"{wants}, but this data has {has}", where=source.name, fix=fix)


def check_arrays(source: Source, recipe: Recipe) -> None:
    """Refuse arrays whose axes are not those of a recipe. A flat row has no axes to confuse."""
    arrays, outputs = leaves(source.stored[0]) if source.stored else [], leaves(recipe.x)
    for stored, output in zip(arrays, outputs, strict=False) if len(arrays) == len(outputs) else ():
        found, known = (
            [axis for axis in shape or () if axis > 1] for shape in (stored.shape, output.array_shape)
        )
        if len(found) > 1 and found not in (known, [axis for axis in output.shape if axis > 1]):
            raise DataError.of(
                f"its rows have shape {stored.shape}, but those of the training data had "
                f"{output.array_shape or output.shape}",
                where=source.name,
                fix="move its axes to the same places, as with np.moveaxis(x, 1, -1)",
            )


def check_dtype(rows: Selection, output: Output) -> None:
    """Refuse values that a recipe's dtype cannot hold."""
    source, dtype, scaling = rows.source, output.dtype, output.scaling
    slots, plain = source.slots(positions_of(output, source)), ~output.coded_slots
    if dtype.kind == "c" or (scaling and scaling.rescaled.any()):
        return
    ranges = source.ranges_of(slots)
    if dtype.kind == "f":
        low, high = -float(np.finfo(dtype).max), float(np.finfo(dtype).max)
        unfit = plain & (ranges.largest > high)
        if (rounded := plain & (ranges.rounds32 if dtype.itemsize < 8 else ranges.rounds64)).any():
            warn(
                f"{source.name}: the recipe's {dtype} rounds integers in column "
                f'{shown(source.column_at(slots[rounded.argmax()]).name)}. Fix: batches(dtype="float64")'
            )
    else:
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        unfit = plain & (ranges.fractional | (ranges.low < low) | (ranges.high > high)) | (ranges.missing > 0)
    # Filling goes through float64, which integers past 2**53 would not survive.
    fill = (
        np.where(plain, scaling.fill, 0)
        if scaling and not ranges.rounds64.any()
        else np.full(len(slots), np.nan)
    )

    def misfits(values: Array) -> Array:
        values = np.where(np.isnan(values), fill[unfit], values)
        beyond = (values < low) | (values > high)
        return np.asarray(
            beyond & np.isfinite(values) if dtype.kind == "f" else beyond | (values != np.trunc(values))
        )

    row, place, value = rows.first(slots[unfit], misfits) if unfit.any() else (-1, -1, 0)
    if row >= 0:
        name = source.column_at(slots[unfit][place]).name
        raise DataError.of(
            f"column {shown(name)} holds {'a missing cell' if value != value else _plain(value)}, which the "
            f"recipe's {dtype} cannot",
            where=rows.where(row),
            fix='correct it, or load the training data with scale="standard" and missing="mean"',
        )


def _plain(value: float) -> float:
    return int(value) if float(value).is_integer() and abs(value) < 2**64 else float(value)
