"""What a Dataset shares with all of its parts: the source, and the way back to its unread columns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nextbatch.core.errors import DataError, shown
from nextbatch.core.options import ReadOptions, Reference, find
from nextbatch.core.trees import Array
from nextbatch.features.dtypes import exact_dtype, is_whole
from nextbatch.sources.row_store import Kept
from nextbatch.sources.samples import Groups
from nextbatch.sources.selection import Selection
from nextbatch.sources.source import Source


@dataclass(eq=False)
class Origin:
    source: Source
    options: ReadOptions
    reopen: Callable[[ReadOptions], Source] | None  # None where every column is read anyway
    kept: Kept = field(default_factory=Kept)

    def column(self, rows: Selection, reference: Reference) -> Array:
        """A column's values as the source spells them."""
        rows, position = self._with_column(rows, reference, "column")
        column, slots = rows.source.columns[position], rows.source.slots([position])
        ranges = rows.source.ranges_of(slots)
        whole = is_whole(ranges)
        if ranges.rounds64.any() and not whole:
            texts = self.reopen and self.reopen(self._alone(column.name, as_text=True))
            return (
                replace(self, source=texts).column(rows.over(texts), reference)
                if texts
                else _floats(rows, slots)
            )
        values = np.concatenate(list(rows.values(slots, np.int64 if whole else np.float64)))
        values = values[:, 0] if column.width == 1 else values
        if column.kind == "text":
            return np.array([*column.texts, None], object)[
                np.where(values == values, values, -1).astype(np.int64)
            ]
        if column.kind == "date":
            with np.errstate(invalid="ignore"):
                stamps = np.rint(values * 1e6).astype(np.int64).view("datetime64[us]")
            return np.where(values == values, stamps, np.datetime64("NaT"))
        return values.astype(bool) if column.kind == "boolean" and whole else values

    def groups(self, rows: Selection, by: Any, option: str) -> Groups:
        """The rows grouped by a column, or by an array with a value for each of them."""
        if not isinstance(by, str | int | np.integer):
            return _groups_of_array(np.asarray(by), rows.count, option)
        by = by if isinstance(by, str) else int(by)
        rows, position = self._with_column(rows, by, option)
        column, slots = rows.source.columns[position], rows.source.slots([position])
        ranges = rows.source.ranges_of(slots)
        if column.width > 1:
            raise DataError.of(f"{option}= names {shown(column.name)}, which has {column.width} values a row")
        if ranges.missing[0] and (row := rows.first(slots, np.isnan)[0]) >= 0:
            found = f"{option}= names {shown(column.name)}, which is missing here"
            raise DataError.of(found, where=rows.where(row), fix="fill it in, or take the row out")
        return Groups.of(_flat(rows.values(slots, exact_dtype(ranges))), exact_dtype(ranges))

    def _with_column(self, rows: Selection, reference: Reference, option: str) -> tuple[Selection, int]:
        source = self.source
        (position,) = find([reference], [column.name for column in source.columns], option, source.name)
        if source.columns[position].kind not in ("unread", "hash") or self.reopen is None:
            return rows.over(source), position
        as_text = source.columns[position].kind == "hash"
        return rows.over(self.reopen(self._alone(source.columns[position].name, as_text))), position

    def _alone(self, name: str, as_text: bool) -> ReadOptions:
        text = [name] if as_text else self.options.text
        return replace(
            self.options,
            features=[name],
            label=(),
            drop=(),
            optional=(),
            hash={},
            kinds={},
            text=text,
            lenient=True,
        )


def _flat(pieces: Iterator[Array]) -> Iterator[Array]:
    return (piece[:, 0] for piece in pieces)


def _floats(rows: Selection, slots: Array) -> Array:
    return np.concatenate(list(_flat(rows.values(slots, np.float64))))


def _groups_of_array(values: Array, count: int, option: str) -> Groups:
    if values.shape != (count,):
        found = f"{option}= takes a column or {count:,} values, one a row, not shape {values.shape}"
        raise DataError.of(found)
    codes = np.unique(values.astype(str) if values.dtype == object else values, return_inverse=True)[1]
    return Groups.of([codes], codes.dtype)
