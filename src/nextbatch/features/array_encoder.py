"""One array's recipe at work on one source: what to read, and what is left to do to a chunk afterwards."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nextbatch.cells import markers
from nextbatch.cells.categories import as_id, as_seen, may_have_look_alikes
from nextbatch.core.counting import tally
from nextbatch.core.errors import shown
from nextbatch.core.projection import Projection, Scaling, exact_dtype
from nextbatch.core.schema import Column
from nextbatch.core.trees import Array
from nextbatch.core.upgrades import START_AFRESH, Change
from nextbatch.features.recipe import ArrayRecipe
from nextbatch.sources.selection import Selection
from nextbatch.sources.source import Source


@dataclass(frozen=True)
class Recoding:
    """From the values that a source gives for one column to the recipe's codes."""

    place: int  # among the array's slots
    values: Array  # sorted
    codes: Array
    unseen_code: int
    missing_code: float

    def __call__(self, given: Array) -> Array:
        otherwise = np.where(given == given, self.unseen_code, self.missing_code)
        if not len(self.values):
            return otherwise
        nearest = np.minimum(self.values.searchsorted(given), len(self.values) - 1)
        return np.where(self.values[nearest] == given, self.codes[nearest], otherwise)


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


class ArrayEncoder:
    """`fills` says that a missing category gets a code, as other missing cells get a value."""

    def __init__(self, recipe: ArrayRecipe, source: Source, fills: bool = False) -> None:
        self.recipe, self._source, self._fills = recipe, source, fills
        self.positions = source.schema.positions(recipe.columns)
        self.slots = source.schema.slots(self.positions)
        self.recodings: list[Recoding] = []
        self._one_hot: list[tuple[int, int]] = []  # place, number of categories
        self._null_buckets: list[tuple[int, int]] = []  # place, the bucket that a null gets there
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
        """Whether the source's own read gives the values, leaving only the shape."""
        return not self.recodings and not self._one_hot and not self._null_buckets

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
            if (_codes_of(strangers, categories) < len(categories)).any():
                what = f"texts in column {shown(column.name)} find their categories in other spellings"
                yield Change(what, START_AFRESH)

    def projection(self, dtype: np.dtype[Any]) -> Projection:
        """What to read, for `finish` to give `dtype`."""
        if dtype not in self._projections:
            read_as = dtype
            if not self.is_direct and (dtype != np.float32 or self._recodes_numbers):
                read_as = exact_dtype(self._source.ranges(self.slots))
            self._projections[dtype] = Projection(self.slots, read_as, self._needed_scaling())
        return self._projections[dtype]

    def finish(self, values: Array, dtype: np.dtype[Any]) -> Array:
        """Turn freshly read values, slots on the last axis, into the array. It changes `values`."""
        leading_axes = values.shape[:-1]
        if not self.is_direct:
            values = values.reshape(math.prod(leading_axes), values.shape[-1])
            for place, bucket in self._null_buckets:
                values[np.isnan(values[:, place]), place] = bucket
            for recoding in self.recodings:
                codes = recoding(values[:, recoding.place])
                values[:, recoding.place] = (
                    codes if values.dtype.kind == "f" else np.nan_to_num(codes, nan=-1)
                )
            values = self._expand(values, dtype) if self._one_hot else values.astype(dtype, copy=False)
        return values.reshape(*leading_axes, *self.recipe.shape)

    def unseen(self, rows: Selection) -> Iterator[Unseen]:
        """The values in these rows that the recipe has no code for, by column."""
        for recoding in self.recodings:
            slot = self.slots[recoding.place : recoding.place + 1]
            column = rows.schema.column_at(slot[0])
            if column.kind == "text" and recoding.unseen_code not in recoding.codes[: len(column.texts)]:
                continue  # which spares a pass
            dtype = self.projection(self.recipe.dtype).dtype
            values, counts = tally(piece[piece == piece] for piece in rows.values(slot, dtype))
            is_unseen = recoding(values) == recoding.unseen_code
            if is_unseen.any():
                yield Unseen(column, slot, values[is_unseen], int(counts[is_unseen].sum()))

    def _needed_scaling(self) -> Scaling | None:
        scaling = self._scaling
        if scaling is None or scaling.rescaled.any():
            return scaling
        gets_filled = ~np.isnan(scaling.fill) & (self._source.ranges(self.slots).missing > 0)
        return scaling if gets_filled.any() else None

    def _add_coded_column(self, column: Column, place: int) -> None:
        null_bucket = self.recipe.code_of_null(column.name) if column.kind == "hash" else None
        if null_bucket is not None:
            if self._source.ranges(self.slots[place : place + 1]).missing[0]:
                self._null_buckets.append((place, null_bucket))
        elif self._fills and self._scaling is not None and column.kind in ("text", "hash"):
            # The source then reads a missing cell as one more text, or one more bucket.
            self._scaling.fill[place] = len(column.texts) + column.buckets
        categories = self.recipe.categories.get(column.name)
        if categories is None:
            return
        if column.name in self.recipe.one_hot:
            self._one_hot.append((place, len(categories)))
        if column.kind == "text" and categories is not column.texts:
            self._add_text_recoding(column, categories, place)
        elif column.kind not in ("text", "hash"):
            self._add_number_recoding(column, categories, place)

    def _add_text_recoding(self, column: Column, categories: Sequence[Any], place: int) -> None:
        missing_code, unseen_code = self._missing_code(column.name, categories), len(categories)
        codes = _codes_of(column.texts, categories)
        if self.recipe.knows_null(column.name):
            for position in markers.among(column.texts).values():
                if codes[position] == unseen_code:
                    codes[position] = missing_code
        if self._fills:
            codes = np.append(codes, missing_code)
        values = np.arange(len(codes))
        gives_nulls_a_code = not self._fills and not np.isnan(missing_code)
        if gives_nulls_a_code or not np.array_equal(values, codes):
            self.recodings.append(Recoding(place, values, codes, unseen_code, missing_code))

    def _add_number_recoding(self, column: Column, categories: Sequence[Any], place: int) -> None:
        numbers = map(_number, categories)
        code_of = {number: code for code, number in enumerate(numbers) if number is not None}
        values = sorted(code_of)
        codes = np.array([code_of[value] for value in values])
        missing_code = self._missing_code(column.name, categories)
        self.recodings.append(Recoding(place, np.array(values), codes, len(categories), missing_code))
        self._recodes_numbers = True

    def _missing_code(self, name: str, categories: Sequence[Any]) -> float:
        """A null is the category that its marker was. Else filling makes it the last, or an unseen one."""
        code = self.recipe.code_of_null(name)
        if code is not None:
            return code
        if not self._fills:
            return np.nan
        if len(categories) and categories[-1] is None:
            return len(categories) - 1
        return len(categories)

    def _expand(self, values: Array, dtype: np.dtype[Any]) -> Array:
        wide = np.zeros((len(values), self.recipe.size), dtype)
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
    unseen = len(categories)
    found = np.array([codes.get(text, unseen) for text in texts], np.float64)
    strangers = np.flatnonzero(found == unseen).tolist()
    if strangers:
        # A text that is no category as it stands finds one that is only spelt otherwise.
        alike = codes
        if _may_have_other_spellings(codes):
            alike = {_usual_spelling(name): code for name, code in codes.items()} | codes
        if alike is not codes or _may_have_other_spellings(texts):
            for place in strangers:
                trimmed = texts[place].strip()
                found[place] = alike.get(trimmed, alike.get(_usual_spelling(trimmed), unseen))
    return found


def _usual_spelling(text: str) -> str:
    return as_id(as_seen(text.strip()))


def _may_have_other_spellings(texts: Iterable[str]) -> bool:
    """Most ids have no white space, point or accent, which is quick to see."""
    joined = "".join(texts)
    return "." in joined or joined.split(maxsplit=1) != [joined] or may_have_look_alikes(joined)


def _number(value: Any) -> float | None:
    """A class as the number that it names, so that `classes=["1", "2"]` finds numeric labels."""
    if not isinstance(value, str):
        return int(value) if isinstance(value, bool) else value
    try:
        return float(value)
    except ValueError:
        return None
