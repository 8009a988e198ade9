"""One array's recipe at work on one source: what to read, and what is left to do to a chunk afterwards."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nextbatch.core.counting import tally
from nextbatch.core.errors import DataError, shown
from nextbatch.core.projection import Projection, Rewrite, Scaling, exact_dtype
from nextbatch.core.schema import Column, Schema
from nextbatch.core.trees import Array
from nextbatch.core.upgrades import START_AFRESH, Change
from nextbatch.features.recipe import ArrayRecipe
from nextbatch.features.recodings import CodeFinder, NullBucket, Recoding, TextRecodings
from nextbatch.features.tags import MultiHot
from nextbatch.sources.selection import Selection
from nextbatch.sources.source import Source


@dataclass(frozen=True)
class Unseen:
    """The distinct values of one column that training did not have."""

    column: Column
    slot: Array
    values: Array  # as the source reads them
    rows: int

    def spelt(self) -> list[Any]:
        if self.column.kind == "text":
            return [self.column.texts[int(value)] for value in self.values]
        return list(map(plain_number, self.values))


def plain_number(value: float) -> float:
    """As the user would write it."""
    return int(value) if float(value).is_integer() and abs(value) < 2**64 else float(value)


def code_of_value(recipe: ArrayRecipe, column: Column, value: float) -> int:
    """For a value as the source that has this column reads it."""
    if column.kind == "hash":
        return int(value)
    categories = recipe.categories[column.name]
    category = column.texts[int(value)] if column.kind == "text" else value
    return categories.index(category) if category in categories else len(categories)


@dataclass(frozen=True, eq=False)
class _LogarithmCheck:
    """A rewrite that changes nothing. The user's code may give values that no earlier check has seen."""

    places: Array
    columns: Schema

    @property
    def digest(self) -> bytes:
        return b"above -1"

    def __call__(self, values: Array) -> None:
        are_too_low = (values[:, self.places] <= -1).any(axis=0)
        if are_too_low.any():
            name = self.columns.column_at(self.places[are_too_low][0]).name
            raise DataError.of(
                f'"log1p" needs values above -1, but in a row that your code gave, column {shown(name)} '
                "comes to it with -1 or less",
                fix="correct the code, or scale that column another way",
            )


class ArrayEncoder:
    def __init__(self, recipe: ArrayRecipe, source: Source) -> None:
        self.recipe, self._source = recipe, source
        self.positions = source.schema.positions(recipe.columns)
        self.slots = source.schema.slots(self.positions)
        self.recodings: list[Recoding] = []
        self._one_hot: list[tuple[int, int]] = []  # place, number of categories
        self._null_buckets: list[NullBucket] = []
        self.multi_hot: MultiHot | None = None
        self._recodes_numbers = False
        self._scaling = recipe.scaling
        if self._scaling is not None:  # the fill of a coded column depends on the source
            self._scaling = replace(self._scaling, fill=self._scaling.fill.copy())
        self._projections: dict[np.dtype[Any], Projection] = {}
        for position in recipe.coded_columns:
            column = source.schema[self.positions[position]]
            self._add_coded_column(column, int(recipe.columns.first_slots[position]))

    @property
    def is_direct(self) -> bool:
        """Whether each value is the source's own, at most filled and scaled."""
        return not self.recodings and not self.recipe.one_hot and not self._null_buckets

    @property
    def values_in_a_chunk(self) -> int:
        """For each row."""
        return self.recipe.size

    def changes(self) -> Iterator[Change]:
        """To release 0.1.0, a text was unseen unless it was a category just as it stood."""
        for position in self.recipe.coded_columns:
            column = self._source.schema[self.positions[position]]
            categories = self.recipe.categories.get(column.name, ())
            strangers = list(set(column.texts).difference(map(str, categories)))
            if categories and (CodeFinder(self.recipe, column.name).find(strangers) < len(categories)).any():
                what = f"texts in column {shown(column.name)} find their categories in other spellings"
                yield Change(what, START_AFRESH)

    def projection(self, dtype: np.dtype[Any]) -> Projection:
        """What to read, for `finish` to give `dtype`."""
        if dtype not in self._projections:
            read_as = dtype
            if not self.is_direct and (dtype != np.float32 or self._recodes_numbers):
                is_scaled = self.recipe.rescaled.any()  # which gives fractions
                read_as = np.dtype(np.float64) if is_scaled else exact_dtype(self._source.ranges(self.slots))
            of_texts = [recoding for recoding in self.recodings if recoding.values is None]
            rewrites: list[Rewrite] = [
                *self._null_buckets,
                *(one for one in self.recodings if one not in of_texts),
            ]
            if of_texts:
                rewrites.append(TextRecodings(of_texts))
            rewritten_in = None
            if self.recipe.logarithm is not None:
                if self._source.is_sampled(self.slots):
                    rewrites.append(_LogarithmCheck(self.recipe.logarithm.places, self.recipe.columns))
                rewrites.append(self.recipe.logarithm)
                rewritten_in = np.dtype(np.float64)
            scaling = self._needed_scaling()
            self._projections[dtype] = Projection(self.slots, read_as, scaling, tuple(rewrites), rewritten_in)
        return self._projections[dtype]

    def finish(self, values: Array, dtype: np.dtype[Any]) -> Array:
        """Turn what the projection gave, slots on the last axis, into the array."""
        leading_axes = values.shape[:-1]
        if not self.is_direct:
            values = values.reshape(math.prod(leading_axes), values.shape[-1])
            if self.multi_hot is not None:
                values = self.multi_hot(values[:, 0], dtype)
            else:
                values = self._expand(values, dtype) if self._one_hot else values.astype(dtype, copy=False)
        return values.reshape(*leading_axes, *self.recipe.shape)

    def from_values(self, values: Array, dtype: np.dtype[Any]) -> Array:
        """The array for the source's own values, which no reader has prepared. It may change them."""
        projection = self.projection(dtype)
        if projection.scaling is not None:
            values = values.astype(np.float64, copy=False)
            projection.scaling.apply(values)
        values = values.astype(projection.as_read.dtype, order="C", copy=False)
        for rewrite in projection.rewrites:
            rewrite(values.reshape(-1, values.shape[-1]))
        return self.finish(values.astype(projection.dtype, copy=False), dtype)

    def unseen(self, rows: Selection) -> Iterator[Unseen]:
        """The values in these rows that the recipe has no code for, by column."""
        for recoding in self.recodings:
            slot = self.slots[recoding.place : recoding.place + 1]
            column = rows.schema.column_at(slot[0])
            if column.kind == "text" and recoding.unseen_code not in recoding.codes[: len(column.texts)]:
                continue  # which spares a pass
            dtype = self.projection(self.recipe.dtype).dtype
            values, counts = tally(piece[piece == piece] for piece in rows.values(slot, dtype))
            is_unseen = recoding.codes_of(values) == recoding.unseen_code
            if is_unseen.any():
                yield Unseen(column, slot, values[is_unseen], int(counts[is_unseen].sum()))

    def _needed_scaling(self) -> Scaling | None:
        scaling = self._scaling
        if scaling is None or self.recipe.rescaled.any():
            return scaling
        gets_filled = ~np.isnan(scaling.fill) & (self._source.ranges(self.slots).missing > 0)
        return scaling if gets_filled.any() else None

    def _add_coded_column(self, column: Column, place: int) -> None:
        recipe, name = self.recipe, column.name
        if recipe.tags is not None:
            self.multi_hot = MultiHot(column.texts, recipe.tags, recipe.categories[name])
            return
        null_bucket = recipe.code_of_null(name) if column.kind == "hash" else None
        if null_bucket is not None:
            if self._source.ranges(self.slots[place : place + 1]).missing[0]:
                self._null_buckets.append(NullBucket(place, null_bucket))
        elif name in recipe.filled and self._scaling is not None and column.kind in ("text", "hash"):
            # The source then reads a missing cell as its bucket, or as one more text.
            self._scaling.fill[place] = recipe.code_of_missing(name) if column.buckets else len(column.texts)
        categories = recipe.categories.get(name)
        if categories is None:
            return
        if name in recipe.one_hot:
            self._one_hot.append((place, len(categories)))
        if column.kind == "text" and (categories is not column.texts or recipe.filled.get(name) is not None):
            self._add_text_recoding(column, categories, place)
        elif column.kind not in ("text", "hash"):
            self._add_number_recoding(column, categories, place)

    def _add_text_recoding(self, column: Column, categories: Sequence[Any], place: int) -> None:
        missing_code, fills = self.recipe.code_of_missing(column.name), column.name in self.recipe.filled
        codes = CodeFinder(self.recipe, column.name).codes_of(column.texts)
        is_unchanged = np.array_equal(codes, np.arange(len(codes)))
        if not is_unchanged or (missing_code != len(codes) if fills else not np.isnan(missing_code)):
            self.recodings.append(Recoding(place, None, codes, len(categories), missing_code))

    def _add_number_recoding(self, column: Column, categories: Sequence[Any], place: int) -> None:
        numbers = map(_number, categories)
        code_of = {number: code for code, number in enumerate(numbers) if number is not None}
        values = sorted(code_of)
        codes = np.array([code_of[value] for value in values])
        missing_code = self.recipe.code_of_missing(column.name)
        self.recodings.append(Recoding(place, np.array(values), codes, len(categories), missing_code))
        self._recodes_numbers = True

    def _expand(self, values: Array, dtype: np.dtype[Any]) -> Array:
        wide = np.zeros((len(values), self.recipe.size), dtype)
        places, counts, targets, others = self._one_hot_layout
        for origin, target in others:
            wide[:, target] = values[:, origin]
        codes = values.take(places, axis=1)
        with np.errstate(invalid="ignore"):
            marks = codes.astype(np.int64) + targets + np.arange(0, wide.size, wide.shape[1])[:, None]
        wide.reshape(-1)[marks[(codes >= 0) & (codes < counts)]] = 1
        return wide

    @cached_property
    def _one_hot_layout(self) -> tuple[Array, Array, Array, list[tuple[slice, slice]]]:
        """The one-hot slots, their widths and their first places in a row; and where the other slots go."""
        places, counts = np.array(self._one_hot).T
        added = np.append(0, (counts - 1).cumsum())
        stretches = zip([0, *(places + 1)], [*places, len(self.slots)], added, strict=True)
        others = [(slice(a, b), slice(a + shift, b + shift)) for a, b, shift in stretches if a < b]
        return places, counts, places + added[:-1], others


def _number(value: Any) -> float | None:
    """A class as the number that it names, so that `classes=["1", "2"]` finds numeric labels."""
    if not isinstance(value, str):
        return int(value) if isinstance(value, bool) else value
    try:
        return float(value)
    except ValueError:
        return None
