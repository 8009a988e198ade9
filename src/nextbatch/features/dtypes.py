"""The dtype of each array of x and y: float32, unless that would change a value."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from nextbatch.core.errors import DataError, Fix, shown
from nextbatch.core.projection import Projection, is_whole
from nextbatch.core.ranges import FLOAT32_EXACT, Ranges
from nextbatch.core.trees import Array
from nextbatch.core.upgrades import START_AFRESH, Change
from nextbatch.features.recipe import ArrayRecipe
from nextbatch.sources.roles import ColumnGroup
from nextbatch.sources.source import Source, arrays_for

_ROWS_SAMPLED, _CELLS_SAMPLED, _FEWEST_SAMPLED, _STRETCHES = 1 << 16, 1 << 20, 256, 16
# Among that many amounts of about a billion, float32 merges a few in a thousand, which does no harm.
_MERGED_BY_CHANCE = 0.01
_FLOAT32, _FLOAT64, _INT32, _INT64 = map(np.dtype, ("float32", "float64", "int32", "int64"))


class Dtypes:
    """Chooses them for recipes that are otherwise complete."""

    def __init__(self, source: Source) -> None:
        self._source, self._schema = source, source.schema
        self.changes: list[Change] = []  # from release 0.1.0

    def of_labels(self, group: ColumnGroup, array: ArrayRecipe) -> np.dtype[Any]:
        own = array.columns[0].dtype
        if _is_scaled(array):
            return self._scaled_dtype(group, array)
        if array.categories and (group.array_shape is not None or array.size == 1):
            return _INT64
        if group.array_shape is not None:
            return np.dtype(own)
        dtype = self._of_table_labels(group)
        return own if dtype.kind == "f" and own is not None else dtype  # columns of an array keep its dtype

    def of_features(self, group: ColumnGroup, array: ArrayRecipe, is_one_hot: Array) -> np.dtype[Any]:
        if _is_scaled(array):
            return self._scaled_dtype(group, array)
        if group.array_shape is not None:
            return np.dtype(array.columns[0].dtype)
        if is_one_hot.all():  # such a column delivers only 0 and 1, whatever it held
            return _FLOAT32
        slots = self._schema.slots(np.asarray(group.positions)[~is_one_hot])
        return self._compared_dtype(self._treated_ranges(group, array, ~is_one_hot), slots, "x")

    def _scaled_dtype(self, group: ColumnGroup, array: ArrayRecipe) -> np.dtype[Any]:
        """float32, unless that would change a value in one of the columns that are not scaled."""
        columns = array.columns
        if any(column.buckets >= FLOAT32_EXACT for _, column in columns.single_columns()):
            return _FLOAT64
        is_unscaled = np.zeros(len(columns), bool)
        for treatment, positions in array.treatments.groups(columns):
            is_unscaled[positions] = not treatment.scale
        is_unscaled[array.coded_columns] = False
        if not is_unscaled.any():
            return _FLOAT32
        slots = self._schema.slots(np.asarray(group.positions)[is_unscaled])
        ranges = self._treated_ranges(group, array, is_unscaled)
        dtype = self._table_dtype(
            replace(ranges, missing=ranges.missing + 1), slots
        )  # which rules out integers
        return _FLOAT64 if dtype == _FLOAT32 and self._merges(ranges, slots) else dtype

    def _treated_ranges(self, group: ColumnGroup, array: ArrayRecipe, is_chosen: Array) -> Ranges:
        """Of some of an array's columns, as far as they decide its dtype."""
        columns = array.columns
        fill, drops = np.full(columns.slot_count, np.nan), np.zeros(columns.slot_count, bool)
        for treatment, positions in array.treatments.groups(columns):
            if isinstance(treatment.missing, int | float):
                fill[columns.slots(positions)] = treatment.missing
            drops[columns.slots(positions)] = treatment.missing == "drop"
        places = columns.slots(np.flatnonzero(is_chosen))
        ranges = self._ranges_for_dtype(self._schema.slots(group.positions)[places])
        if drops.any():
            ranges = replace(ranges, missing=np.where(drops[places], 0, ranges.missing))
        if np.isnan(fill).all():
            return ranges
        filled = ranges.with_fill(np.where(ranges.missing > 0, fill[places], np.nan))
        return replace(
            ranges, rounds32=filled.rounds32, released32=filled.released32, overflows32=filled.overflows32
        )

    def _of_table_labels(self, group: ColumnGroup) -> np.dtype[Any]:
        slots = self._schema.slots(group.positions)
        ranges = self._ranges_for_dtype(slots)
        ranges = replace(ranges, missing=np.zeros_like(ranges.missing))  # a missing label is refused
        return _INT64 if is_whole(ranges) else self._compared_dtype(ranges, slots, "y")

    def _ranges_for_dtype(self, slots: Array) -> Ranges:
        """Fractions of a second do not make it fine to round a date by minutes."""
        ranges = self._source.ranges(slots)
        is_date = np.isin(slots, self._schema.slots(self._schema.positions_of_kind("date")))
        is_rounded = is_date & ranges.fractional & (ranges.largest > FLOAT32_EXACT)
        return replace(
            ranges, rounds32=ranges.rounds32 | is_rounded, released32=ranges.released32 | is_rounded
        )

    def _compared_dtype(self, ranges: Ranges, slots: Array, role: Literal["x", "y"]) -> np.dtype[Any]:
        """The dtype of a table's columns. It is noted if release 0.1.0 chose another."""
        dtype = self._table_dtype(ranges, slots)
        has_own_dtype = self._schema.are_arrays
        if dtype == _FLOAT32 and not has_own_dtype and self._merges(ranges, slots):
            dtype = _FLOAT64
        was_float32 = not ranges.released32.any() and not ranges.overflows32.any()
        if was_float32 != (dtype == _FLOAT32) and not has_own_dtype:
            old = "float32" if was_float32 else "float64"
            step = Fix(f'pass dtype="{old}" to batches or next_batch') if role == "x" else START_AFRESH
            self.changes.append(Change(f"{role} has become {dtype}", step, is_of_x_dtype=role == "x"))
        return dtype

    def _merges(self, ranges: Ranges, slots: Array) -> bool:
        large = slots[ranges.fractional & (ranges.largest > FLOAT32_EXACT)]
        return len(large) > 0 and _float32_merges(self._source, large)

    def _table_dtype(self, ranges: Ranges, slots: Array) -> np.dtype[Any]:
        """float32, unless that would change a value."""
        if not ranges.rounds32.any() and not ranges.overflows32.any():
            return _FLOAT32
        if is_whole(ranges):
            return _INT32 if ranges.low.min() >= -(2**31) and ranges.high.max() < 2**31 else _INT64
        if not ranges.rounds64.any():
            return _FLOAT64
        large, inexact = ranges.rounds64.argmax(), (ranges.fractional | (ranges.missing > 0)).argmax()
        name = self._schema.column_at(slots[large]).name
        why = f"column {shown(self._schema.column_at(slots[inexact]).name)} has fractions or missing cells"
        if ranges.largest[large] >= 2**63:
            why = "some are past int64"
        fix = Fix({"drop": [name]}, " if it is an id, or ", {"text": [name]}, " for codes")
        if is_whole(ranges[large : large + 1]):
            own_array = f"an array of its own: features={{'ids': [{name!r}], 'rest': [...]}}"
            fix = Fix(fix, ", or ", Fix.described(own_array, {"features": ...}))
        raise DataError.of(
            f"column {shown(name)} has integers that float64 would change, and {why}, so no dtype holds all",
            where=self._source.name,
            fix=fix,
        )


def _is_scaled(array: ArrayRecipe) -> bool:
    """An input of codes alone counts too if `scale=` is for all, as it did in release 0.1.0."""
    return any(treatment.scale for treatment, _ in array.treatments.groups(array.columns))


def _float32_merges(source: Source, slots: Array) -> bool:
    """Whether it would merge a column's values, where it no longer holds whole units. A sample tells."""
    count = min(len(source), _ROWS_SAMPLED, max(_CELLS_SAMPLED // len(slots), _FEWEST_SAMPLED))
    # In stretches, since the values that lie close together are often in neighbouring rows.
    stretches = np.arange(count) * _STRETCHES // count
    rows = np.arange(count) + stretches * (len(source) - count) // (_STRETCHES - 1)
    projections = [Projection(slots, _FLOAT64)]
    (values,) = source.reader(rows, projections, arrays_for(projections, count))()
    values = np.sort(np.where(np.abs(values) > FLOAT32_EXACT, values, np.nan), axis=0)
    differ = values[1:] > values[:-1]
    narrow = values.astype(np.float32)
    merged = differ & (narrow[1:] == narrow[:-1])
    return bool((merged.sum(axis=0) > _MERGED_BY_CHANCE * differ.sum(axis=0)).any())
