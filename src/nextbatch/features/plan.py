"""An Output bound to a source: what to read, and what is left to do to a chunk afterwards."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nextbatch.cells.categories import cleaned, padded_places
from nextbatch.core.errors import warn
from nextbatch.core.schema import Column, Projection
from nextbatch.core.trees import Array
from nextbatch.features.dtypes import exact_dtype
from nextbatch.features.output import Output
from nextbatch.sources.source import Source


@dataclass(frozen=True)
class Recode:
    """From the values that a source gives for one column to their codes."""

    place: int
    values: Array  # sorted
    codes: Array
    unseen: int
    missing: float

    def __call__(self, given: Array) -> Array:
        other = np.where(given == given, self.unseen, self.missing)
        if not len(self.values):
            return other
        at = np.minimum(self.values.searchsorted(given), len(self.values) - 1)
        return np.where(self.values[at] == given, self.codes[at], other)


def positions_of(output: Output, source: Source) -> list[int]:
    """Where the source has the output's columns."""
    by_name = {column.name: position for position, column in enumerate(source.columns)}
    return [by_name[column.name] for column in output.columns]


class Plan:
    def __init__(self, output: Output, source: Source, fills: bool = False) -> None:
        self.output, self._source = output, source
        positions = positions_of(output, source)
        self.slots = source.slots(positions)
        self.size = math.prod(output.shape)
        self.recodes: list[Recode] = []
        self._projections: dict[np.dtype[Any], Projection] = {}
        self._one_hot: list[tuple[int, int]] = []  # place, number of categories
        self._scaling = output.scaling and replace(output.scaling, fill=output.scaling.fill.copy())
        self._renumbers = False
        place = 0
        for position in positions:
            if output.is_coded(column := source.columns[position]):
                self._bind_codes(column, place, fills)
            place += column.width

    @property
    def is_direct(self) -> bool:
        """Whether the source's own read gives the values, leaving only the shape."""
        return not self.recodes and not self._one_hot

    def projection(self, dtype: np.dtype[Any]) -> Projection:
        """What to read, for `finish` to give `dtype`. Equal requests are one object, as kept copies need."""
        if not self.is_direct and (dtype != np.float32 or self._renumbers):
            dtype = exact_dtype(self._source.ranges_of(self.slots))
        if dtype not in self._projections:
            self._projections[dtype] = Projection(
                self.slots, dtype, self._scaling if self._changes_values() else None
            )
        return self._projections[dtype]

    def finish(self, values: Array, dtype: np.dtype[Any]) -> Array:
        """Turn freshly read values, slots on the last axis, into the output. It changes `values`."""
        lead = values.shape[:-1]
        if not self.is_direct:
            values = values.reshape(math.prod(lead), values.shape[-1])
            for recode in self.recodes:
                codes = recode(values[:, recode.place])
                values[:, recode.place] = codes if values.dtype.kind == "f" else np.nan_to_num(codes, nan=-1)
            values = self._expand(values, dtype) if self._one_hot else values.astype(dtype, copy=False)
        return values.reshape(*lead, *self.output.shape)

    def _changes_values(self) -> bool:
        if (scaling := self._scaling) is None:
            return False
        if scaling.rescaled.any():
            return True
        return bool((~np.isnan(scaling.fill) & (self._source.ranges_of(self.slots).missing > 0)).any())

    def _bind_codes(self, column: Column, place: int, fills: bool) -> None:
        categories = self.output.categories.get(column.name)
        if column.name in self.output.one_hot:
            self._one_hot.append((place, len(self.output.categories[column.name])))
        if column.kind in ("text", "hash") and fills and self._scaling:
            self._scaling.fill[place] = len(column.texts) + column.buckets
        if categories is None or categories is column.texts or column.kind == "hash":
            return
        count = len(categories)
        missing = count - (categories[-1] is None) if fills and count else 0 if fills else np.nan
        if column.kind == "text":
            values, codes = (
                np.arange(len(column.texts) + 1),
                np.append(_codes_of(column.texts, categories), missing),
            )
            if np.array_equal(values[: len(values) - (not fills)], codes[: len(values) - (not fills)]):
                return
        else:
            known = {
                key: code for code, value in enumerate(categories) if (key := _number(value)) is not None
            }
            values, codes = np.array(sorted(known)), np.array([known[value] for value in sorted(known)])
            self._renumbers = True
        self.recodes.append(Recode(place, values, codes, count, missing))

    def _expand(self, values: Array, dtype: np.dtype[Any]) -> Array:
        wide = np.zeros((len(values), self.size), dtype)
        flat, row_starts = wide.reshape(-1), np.arange(len(wide)) * wide.shape[1]
        origin = target = 0
        for place, count in self._one_hot:
            wide[:, target : target + place - origin] = values[:, origin:place]
            target += place - origin
            known = np.flatnonzero((values[:, place] >= 0) & (values[:, place] < count))
            flat[row_starts[known] + target + values[known, place].astype(np.int64)] = 1
            origin, target = place + 1, target + count
        wide[:, target:] = values[:, origin:]
        return wide


def _codes_of(texts: Sequence[str], categories: Sequence[Any]) -> Array:
    codes = {str(value): code for code, value in enumerate(categories) if value is not None}
    # A text that is no category as it stands finds one that differs only in the spaces round it.
    if padded_places(list(codes)):
        if "" in cleaned(list(filter(None, codes))):
            warn(
                "a category is only spaces, but such cells are read as missing, so none gets its code",
                fix="give those cells a name, in the data and in the recipe",
            )
        codes = {name.strip(): code for name, code in codes.items()} | codes
    unseen = len(categories)
    if padded_places(list(texts)):
        texts = [text if text in codes else text.strip() for text in texts]
    return np.array([codes.get(text, unseen) for text in texts], np.float64)


def _number(value: Any) -> float | None:
    """A class as the number that it names, so that `classes=["1", "2"]` finds numeric labels."""
    try:
        return float(value) if isinstance(value, str) else value + 0
    except (TypeError, ValueError):
        return None
