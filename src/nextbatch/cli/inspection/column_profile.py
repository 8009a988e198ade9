"""The columns that are read: their ranges over all rows, and a bounded random sample of their values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nextbatch.cli.inspection.summaries import summarised, summary_names
from nextbatch.core.projection import Projection
from nextbatch.core.trees import Array, leaves
from nextbatch.features.encoder import Encoder
from nextbatch.features.recipe import ArrayRecipe

_SAMPLE_CELLS = 4_000_000  # 32 MB as float64
_FEWEST_SAMPLED = 16  # rows, however wide they are
_MOST_SAMPLED = 5000  # rows; more would not change a histogram
_INTEGERS_A_BAR = 10  # with fewer, one integer more or less in a bar would show
_NUMBER_KINDS = ("integer", "float")


@dataclass(frozen=True)
class Distribution:
    counts: Array  # from the lowest value to the highest; for text, the commonest first
    texts: Sequence[str] = ()


class ColumnProfile:
    """Every attribute has an entry a slot of the source, so each value of a list or an array is a column.

    Pictures and sequences have a few that sum them up.
    """

    def __init__(self, encoder: Encoder) -> None:
        self.rows = summarised(encoder.samples)
        schema = self.rows.schema
        slots = np.arange(schema.slot_count)
        self._owners = [column for column in schema for _ in range(column.width)]
        self.names = [name for column in schema if column.width for name in column.slot_names]
        self.is_summary = np.zeros(len(slots), bool)  # such as a picture's mean, which no model gets
        for position, column in encoder.samples.schema.single_columns():
            for slot, name in zip(schema.slots([position]), summary_names(column), strict=False):
                self.names[slot], self.is_summary[slot] = name, True
        self.unread = [schema.names[position] for position in schema.positions_of_kind("unread")]
        self.is_of_arrays = encoder.samples.schema.are_arrays
        self.ranges = self.rows.ranges(slots)
        # Integers past 2**53 may differ although their float64 ranges do not.
        self.varies = (self.ranges.low < self.ranges.high) | self.ranges.rounds64

        kinds = np.array([column.kind for column in self._owners])
        number_kinds = np.where(self.ranges.fractional, "float", "integer")
        self.kinds = np.where(kinds == "number", number_kinds, kinds)
        self.is_number = np.isin(self.kinds, _NUMBER_KINDS)

        self.is_feature, self.is_label, self.is_coded = np.zeros((3, len(slots)), bool)
        self.is_filled, self.is_scaled = np.zeros((2, len(slots)), bool)
        self.divisors = np.ones(len(slots))  # NaN where the scaling is more than a division
        for arrays, has_role in ((encoder.x, self.is_feature), (encoder.y, self.is_label)):
            for array in leaves(arrays):
                own_slots = schema.slots(array.positions)
                has_role[own_slots] = True
                if not self.is_summary[own_slots].any():
                    self.is_coded[own_slots] = array.recipe.coded_slots
        for array in leaves(encoder.x):
            own_slots = schema.slots(array.positions)
            filled, scaled = _treated(array.recipe)
            if self.is_summary[own_slots].any():
                filled, scaled = filled.any(), scaled.any()
            else:
                self.divisors[own_slots] = _divisors(array.recipe)
            self.is_filled[own_slots], self.is_scaled[own_slots] = filled, scaled

        size = min(max(_SAMPLE_CELLS // schema.cells, _FEWEST_SAMPLED), _MOST_SAMPLED, len(self.rows))
        self.sampled_rows = np.sort(np.random.default_rng(0).choice(len(self.rows), size, replace=False))
        self.sample = np.empty((size, len(slots)))
        self.rows.reader(self.sampled_rows, [Projection(slots, self.sample.dtype)], [self.sample])()

    def __len__(self) -> int:
        return len(self.names)

    def role(self, slot: int) -> str:
        if self.is_label[slot]:
            return "label"
        return "feature" if self.is_feature[slot] else "unused"

    def texts(self, slot: int) -> Sequence[str]:
        return self._owners[slot].texts

    def option_names(self, slots: Array) -> list[str] | None:
        """The names by which `drop=` knows the slots; None if one is only a part of a column."""
        owners = [self._owners[slot] for slot in slots]
        if any(owner.width != 1 for owner in owners):
            return None
        return [owner.name for owner in owners]

    def distribution(self, slot: int, bins: int) -> Distribution:
        """A histogram of the column's sampled values."""
        values = self.sample[:, slot]
        values = values[np.isfinite(values)]
        if not len(values):
            return Distribution(np.zeros(0, np.int64))
        if self.kinds[slot] == "text":
            codes, counts = np.unique(values.astype(np.int64), return_counts=True)
            commonest = np.argsort(-counts, kind="stable")[:bins]
            return Distribution(counts[commonest], [self.texts(slot)[code] for code in codes[commonest]])
        low, high = self.ranges.low[slot], self.ranges.high[slot]
        if not np.isfinite([low, high]).all():
            low, high = values.min(), values.max()
        if self.kinds[slot] in ("integer", "boolean") and high - low < _INTEGERS_A_BAR * bins:
            # Bars of unequally many integers would show a comb that is not in the data.
            width = np.ceil((high - low + 1) / bins)
            counts = np.bincount(
                ((values - low) // width).astype(np.int64), minlength=int((high - low) // width) + 1
            )
            return Distribution(counts)
        half_span = high / 2 - low / 2  # halved, so that it cannot overflow
        share = (values / 2 - low / 2) / (half_span or 1)
        return Distribution(np.histogram(share.clip(0, 1), bins, (0, 1))[0])


def _treated(array: ArrayRecipe) -> tuple[Any, Any]:
    """For each slot, whether a missing cell gives no NaN, and whether it is scaled."""
    filled = array.takes_nulls()
    if array.scaling is not None:
        filled |= ~np.isnan(array.scaling.fill)
    for position in array.coded_columns:
        filled[array.columns.first_slots[position]] |= array.columns[position].name in array.filled
    return filled, array.rescaled


def _divisors(array: ArrayRecipe) -> Array:
    if array.scaling is None:
        return np.ones(array.columns.slot_count)
    divisors = np.where(array.scaling.shift == 0, np.abs(array.scaling.divisor), np.nan)
    if array.logarithm is not None:
        divisors[array.logarithm.places] = np.nan
    return divisors
