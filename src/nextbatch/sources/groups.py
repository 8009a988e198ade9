"""One column as the data had it at `load`: its own values, or the rows grouped by it."""

import numbers
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, reduce
from itertools import chain, count
from typing import Any, Self

import numpy as np

from nextbatch.core.counting import next_places, pieces, tally
from nextbatch.core.errors import DataError, shown
from nextbatch.core.options import Reference, find
from nextbatch.core.projection import exact_dtype, is_whole
from nextbatch.core.ranges import FLOAT64_EXACT
from nextbatch.core.resources import Resources
from nextbatch.core.schema import Column
from nextbatch.core.trees import Array
from nextbatch.sources.row_keys import in_row_order
from nextbatch.sources.selection import Selection
from nextbatch.storage.spill import Spill, pieces_of, spilled, take_rows

_NO_RESOURCES = Resources(memory=0)
_SORTED_AT_ONCE = 1 << 21  # samples
_TEXTS_AT_ONCE = 1 << 12
_MOST_COLUMNS = 8  # a longer list of texts is sooner an array of the wrong length


class Groups:
    """Samples grouped by a value each: a class, a patient, a series."""

    def __init__(self, per_sample: Array, values: Array, sizes: Array, resources: Resources) -> None:
        self._per_sample, self.values, self.sizes = per_sample, values, sizes
        self._resources = resources  # for the arrays that may have to lie on disk

    @classmethod
    def of(
        cls,
        values: Iterable[Array],
        dtype: np.dtype[Any],
        limit: float = np.inf,
        resources: Resources = _NO_RESOURCES,
    ) -> Self:
        """It gives up once there are more than `limit` distinct values; only `values` then means anything."""
        spill = Spill(dtype, resources)

        def noted() -> Iterator[Array]:
            for piece in values:
                spill.append(piece)
                yield piece

        distinct, sizes = tally(noted(), limit)
        return cls(spill.finish(), distinct, sizes, resources)

    def crossed(self, other: "Groups") -> "Groups":
        """The same samples, grouped by both values at once."""
        pairs = zip(self.codes(), other.codes(), strict=True)
        codes = (own * len(other.values) + others for own, others in pairs)
        return Groups.of(codes, np.dtype(np.int64), resources=self._resources)

    def codes(self) -> Iterator[Array]:
        """Each sample's position in `values`, in pieces."""
        return map(self._codes_of, pieces_of(self._per_sample))

    def codes_at(self, samples: Array) -> Array:
        return self._codes_of(take_rows(self._per_sample, samples))

    @cached_property
    def firsts(self) -> Array:
        """The first sample of each group."""
        firsts, done, found = np.full(len(self.values), -1), 0, 0
        for codes in self.codes():
            new = np.flatnonzero(firsts[codes] < 0)
            new_codes, first_of_each = np.unique(codes[new], return_index=True)
            firsts[new_codes] = done + new[first_of_each]
            done += len(codes)
            found += len(new_codes)
            if found == len(firsts):
                break
        return firsts

    @cached_property
    def members(self) -> Array:
        """All samples, group after group, each group in its own order."""
        dtype = np.uint32 if len(self._per_sample) < 2**32 else np.int64
        if len(self.sizes) == 1:
            return spilled(pieces(len(self._per_sample)), dtype, self._resources)
        return self.in_group_order(pieces(len(self._per_sample)), dtype)

    def in_group_order(self, values: Iterable[Array], dtype: Any) -> Array:
        """A value for each sample, given in `pieces`, in the order of `members`."""
        return spilled(self._sorted_pieces(values, dtype), dtype, self._resources)

    def places(self) -> Array:
        """Each sample's place among `members`."""
        free = self._starts()

        def places_of(codes: Array) -> Array:
            order, sorted_places = next_places(codes, free)
            places = np.empty(len(codes), np.int64)
            places[order] = sorted_places
            return places

        return spilled(map(places_of, self.codes()), np.int64, self._resources)

    def _sorted_pieces(self, values: Iterable[Array], dtype: Any) -> Iterator[Array]:
        """Many samples are first dealt to buckets of places, so that no single one is written to disk."""
        total, free = len(self._per_sample), self._starts()
        bucket_starts = np.arange(0, total, _SORTED_AT_ONCE)
        filled = bucket_starts.copy()
        samples, offsets = Spill(dtype, self._resources), Spill(np.uint32, self._resources)
        for codes, own_values in zip(self.codes(), values, strict=True):
            order, places = next_places(codes, free)
            bounds = np.append(places.searchsorted(bucket_starts), len(places))
            for bucket in np.flatnonzero(np.diff(bounds)).tolist():
                own = slice(bounds[bucket], bounds[bucket + 1])
                samples.append(own_values[order[own]], at=int(filled[bucket]))
                offsets.append(places[own] - bucket_starts[bucket], at=int(filled[bucket]))
                filled[bucket] += own.stop - own.start
        all_samples, all_offsets = samples.finish(), offsets.finish()
        for start, stop in zip(bucket_starts.tolist(), filled.tolist(), strict=True):
            members = np.empty(stop - start, dtype)
            for piece in pieces(stop - start):
                members[take_rows(all_offsets, start + piece)] = take_rows(all_samples, start + piece)
            yield members

    def _codes_of(self, values: Array) -> Array:
        first, last = self.values[0], self.values[-1]
        if np.can_cast(values.dtype, np.int64) and int(last) - int(first) + 1 == len(self.values):
            return values.astype(np.int64) - int(first)  # none is skipped
        return self.values.searchsorted(values)

    def _starts(self) -> Array:
        return np.asarray(self.sizes.cumsum() - self.sizes)


def names_a_column(by: Any) -> bool:
    return isinstance(by, str | numbers.Integral)


def names_columns(by: Any, count: int) -> bool:
    """One or several. A list that is as long as the `count` rows has their values, and no names."""
    if isinstance(by, list | tuple) and 0 < len(by) <= _MOST_COLUMNS and len(by) != count:
        return all(isinstance(name, str) for name in by)
    return names_a_column(by)


def groups_of(rows: Selection, by: Any, option: str) -> Groups:
    """The rows grouped by one column or several, or by an array with a value for each of them."""
    if not names_a_column(by):
        if names_columns(by, len(rows)):
            return reduce(Groups.crossed, (groups_of(rows, name, option) for name in by))
        return _groups_of_array(_exact_array(in_row_order(rows, by, option)), rows, option)
    rows, column, slots = _with_exact_column(rows, by if isinstance(by, str) else int(by), option)
    if column.sequences is not None:
        raise DataError.of(f"{option}= names {shown(column.name)}, whose rows are lists")
    if column.width > 1:
        raise DataError.of(f"{option}= names {shown(column.name)}, which has {column.width} values a row")
    ranges = rows.source.ranges(slots)
    if ranges.missing[0] and (gap := rows.first(slots, np.isnan)):
        cause = f"{option}= names {shown(column.name)}, which is missing here"
        raise DataError.of(cause, where=rows.where(gap.row), fix="fill it in, or take the row out")
    dtype = exact_dtype(ranges)
    return Groups.of((values[:, 0] for values in rows.values(slots, dtype)), dtype, resources=rows.resources)


def column_values(rows: Selection, reference: Reference) -> Array:
    """A column's values as the data spells them: numbers, booleans, dates or texts."""
    read_rows, column, slots = _with_exact_column(rows, reference, "column")
    if column.sequences is not None:
        references = np.concatenate(list(read_rows.values(slots, column.sequences.reference_dtype)))
        return np.fromiter(column.sequences.rows(references.reshape(-1)), object, len(references))
    ranges = read_rows.source.ranges(slots)
    whole = is_whole(ranges)
    values = np.concatenate(list(read_rows.values(slots, np.int64 if whole else np.float64)))
    if column.width == 1:
        values = values[..., 0]
    present = values == values
    if column.kind == "text":
        codes = np.where(present, values, len(column.texts)).astype(np.int64)
        if column.texts_spell != "text":
            return np.array(column.categories if present.all() else [*column.categories, np.nan])[codes]
        return np.fromiter(chain(column.texts, [None]), object, len(column.texts) + 1)[codes]
    if column.kind == "date":
        with np.errstate(invalid="ignore"):
            moments = np.rint(values * 1e6).astype(np.int64).view("datetime64[us]")
        return np.where(present, moments, np.datetime64("NaT"))
    return values.astype(bool) if column.kind == "boolean" and whole else values


def _with_exact_column(rows: Selection, reference: Reference, option: str) -> tuple[Selection, Column, Array]:
    """As text, if it has integers that no dtype holds."""
    read_rows, column, slots = with_column(rows, reference, option)
    ranges = read_rows.source.ranges(slots)
    if ranges.rounds64.any() and not is_whole(ranges):
        return with_column(rows, reference, option, as_text=True)
    return read_rows, column, slots


def with_column(
    rows: Selection, reference: Reference, option: str, as_text: bool = False
) -> tuple[Selection, Column, Array]:
    """The same rows in a source that has read the column, the column, and its slots there.

    A name that no column has may be that of a pandas index, or of a further array in the file.
    """
    others = {**rows.source.index_levels, **rows.source.named_arrays}
    if reference in rows.source.named_arrays:  # even "y", though another array may be the labels
        rows = rows.over(others[str(reference)]())
    elif isinstance(reference, str) and others and reference not in rows.schema.names:
        names = [*others, *rows.schema.names]
        (position,) = find([reference], names, option, rows.name)
        if position < len(others):
            rows = rows.over(others[names[position]]())
    (position,) = find([reference], rows.schema.names, option, rows.name)
    column = rows.schema[position]
    if as_text or column.kind in ("unread", "hash"):
        rows = rows.over(rows.source.with_column(position, as_text or column.kind == "hash"))
        position = rows.schema.names.index(column.name)
    return rows, rows.schema[position], rows.schema.slots([position])


def _exact_array(given: Any) -> Array:
    """NumPy would make floats of integers past int64, and give each text the room of the longest."""
    if str(getattr(given, "dtype", "")).startswith(("Int128", "UInt128", "String")) and hasattr(
        given, "to_list"
    ):
        given = given.to_list()  # from Polars
    if not isinstance(given, list | tuple):
        return np.asarray(given)
    if any(issubclass(kind, str | bytes) for kind in set(map(type, given))):
        return np.array(given, object)
    values = np.asarray(given)
    if values.dtype.kind == "f" and (abs(values) >= FLOAT64_EXACT).any():
        return np.array(given, object)
    return values


def _groups_of_array(values: Array, rows: Selection, option: str) -> Groups:
    if values.shape != (len(rows),):
        raise DataError.of(
            f"{option}= takes a column or {len(rows):,} values, one a row, not shape {values.shape}"
        )
    if values.dtype.kind in "biuf":
        return Groups.of(pieces_of(values), values.dtype, resources=rows.resources)
    if values.dtype.kind in "OUS":
        codes = _codes_of_texts(values)
    else:
        _, codes = np.unique(values, return_inverse=True)
    return Groups.of(pieces_of(codes), codes.dtype, resources=rows.resources)


def _codes_of_texts(values: Array) -> Array:
    """Each value's rank among the distinct texts that the values are written as."""
    numbers_of_texts: dict[str, int] = defaultdict(count().__next__)
    codes = np.empty(len(values), np.int64)
    for start in range(0, len(values), _TEXTS_AT_ONCE):
        piece = values[start : start + _TEXTS_AT_ONCE].tolist()
        if set(map(type, piece)) != {str}:
            piece = [value.decode("latin-1") if isinstance(value, bytes) else str(value) for value in piece]
        codes[start : start + len(piece)] = list(map(numbers_of_texts.__getitem__, piece))
    texts = list(numbers_of_texts)
    ranks = np.argsort(sorted(range(len(texts)), key=texts.__getitem__))
    return ranks[codes]
