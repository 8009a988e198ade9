"""`time=`: the moment of each row, from a column or an array, and the moments at which a split cuts."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from nextbatch.cells import dates
from nextbatch.cells.times import DAY
from nextbatch.cells.times import UNIT as SECONDS
from nextbatch.core.counting import pieces
from nextbatch.core.errors import DataError, Fix, shown
from nextbatch.core.projection import exact_dtype, is_whole
from nextbatch.core.ranges import Ranges
from nextbatch.core.resources import Resources
from nextbatch.core.schema import Column
from nextbatch.core.trees import Array
from nextbatch.order import split
from nextbatch.order.frequency import Frequency
from nextbatch.sources.groups import names_a_column, names_columns, with_column
from nextbatch.sources.row_keys import in_row_order
from nextbatch.sources.selection import Selection
from nextbatch.sources.sorting import overlapping_pieces, sorted_by
from nextbatch.sources.source import Source
from nextbatch.sources.tables.parts import Part, RowGroup, of_objects
from nextbatch.sources.tables.table import Table
from nextbatch.sources.tables.table_source import open_in_memory, options_for_one_column
from nextbatch.storage.spill import pieces_of, spilled, take_rows

_NO_TIME = np.iinfo(np.int64).min  # NumPy's own NaT


@dataclass(frozen=True, eq=False)
class Times:
    """A moment for each row of a source. Every part of a split shares it."""

    values: Array  # int64, or float64 for fractions; dates in microseconds. Unknown ones are the lowest.
    are_dates: bool
    is_a_column: bool  # an array says nothing of the rows that were left out

    @classmethod
    def of(cls, rows: Selection, time: Any) -> Self:
        """Each of these rows must have one."""
        if time is True:
            raise DataError.of("time=True does not say where the times are", fix='name a column: time="date"')
        if names_columns(time, len(rows)):
            columns = [time] if names_a_column(time) else time
            times = cls(*_of_columns(rows.widened(), columns), is_a_column=True)
            known = " & ".join(f"~np.isnan(data.column({shown(column)}))" for column in columns)
            fix = f"take the row out: data = data.subset({known})"
        else:
            own, are_dates = _of_array(in_row_order(rows, time, "time"), rows)
            values = np.full(len(rows.source), _unknown(own.dtype))
            values[rows.source_rows(np.arange(len(rows)))] = own
            times = cls(values, are_dates, is_a_column=False)
            fix = "take the row out, with data.subset"
        for piece in pieces(len(rows)):
            unknown = times.are_unknown(times.at(rows.source_rows(piece)))
            if unknown.any():
                where = rows.where(int(piece[unknown.argmax()]))
                raise DataError.of("time= has no value here", where=where, fix=f"fill it in, or {fix}")
        return times

    def at(self, source_rows: Array) -> Array:
        return take_rows(self.values, source_rows)

    def within(self, rows: Selection) -> Iterator[Array]:
        """Those of these rows, in pieces."""
        return (self.at(rows.source_rows(piece)) for piece in pieces(len(rows)))

    def are_unknown(self, moments: Array) -> Array:
        return np.asarray(moments == _unknown(self.values.dtype))

    def frequency(self, freq: Any) -> Frequency:
        if self.are_dates:
            return Frequency.of_dates(freq)
        return Frequency.of_numbers(freq, are_whole=self.values.dtype.kind == "i")

    def spelt(self, moment: Any) -> str:
        if not self.are_dates:
            return str(moment)
        return str(np.datetime_as_string(np.datetime64(int(moment), "us"), unit="auto"))

    def cuts(self, rows: Selection, counts: Sequence[int] | Array) -> Array:
        """The first moment of each part but the first, so that the parts have about these many rows."""
        (moments,) = sorted_by(
            spilled(self.within(rows), self.values.dtype, rows.resources), [], rows.resources
        )
        return take_rows(moments, split.between_moments(np.asarray(moments), np.asarray(counts)))


def may_be_compact_dates(ranges: Ranges) -> Array:
    return np.asarray(
        (ranges.low >= dates.FIRST_COMPACT) & (ranges.high <= dates.LAST_COMPACT) & ~ranges.fractional
    )


def has_dates(rows: Selection, column: Column, slots: Array) -> bool:
    """Numbers count as dates if each is a day, as 20240131 is."""
    if column.width != 1 or column.kind != "number":
        return column.width == 1 and column.kind == "date"
    if not may_be_compact_dates(rows.source.ranges(slots))[0]:
        return False
    return all(map(dates.are_compact, rows.values(slots, np.float64)))


def seconds_of_dates(rows: Selection, column: Column, slots: Array) -> Iterator[Array]:
    """In pieces."""
    all_values = map(np.ravel, rows.values(slots, np.float64))
    return all_values if column.kind == "date" else map(dates.of_compact, all_values)


def is_time_of_day(source: Source, column: Column) -> bool:
    return bool(source.inferred.get("units", {}).get(column.name) == SECONDS)


def _unknown(dtype: np.dtype[Any]) -> Any:
    return -np.inf if dtype.kind == "f" else _NO_TIME


def _of_columns(rows: Selection, references: Sequence[Any]) -> tuple[Array, bool]:
    """One column, or a date and the time of day."""
    days, are_dates = _of_column(rows, references[0])
    if len(references) == 1:
        return days, are_dates
    read_rows, column, slots = with_column(rows, references[1], "time")
    if len(references) > 2 or not are_dates or not is_time_of_day(read_rows.source, column):
        raise DataError.of(
            "time= takes one column, or two: a date, and then a time of day such as 18:00:00",
            fix='make one array of other columns: time=12 * data.column("year") + data.column("month"), or '
            'time=data.column("date") + data.column("hour").astype("timedelta64[h]")',
        )
    seconds = spilled(map(np.ravel, read_rows.values(slots, np.float64)), np.float64, rows.resources)

    def moments(days: Array, seconds: Array) -> Array:
        clock = _microseconds(seconds)
        return np.where(np.minimum(days, clock) == _NO_TIME, _NO_TIME, days + clock)

    return spilled(map(moments, pieces_of(days), pieces_of(seconds)), np.int64, rows.resources), True


def _of_column(rows: Selection, reference: Any, may_be_categories: bool = True) -> tuple[Array, bool]:
    """All its values, and whether they are dates. Those that are read as categories count all the same."""
    rows, column, slots = with_column(
        rows, reference if isinstance(reference, str) else int(reference), "time"
    )
    if column.kind == "text" and may_be_categories:
        with suppress(DataError):  # the refusal below names the column
            of_codes, are_dates = _of_objects([*column.texts, None], rows.resources)
            codes = (np.nan_to_num(values[:, 0], nan=-1) for values in rows.values(slots, np.float64))
            return spilled(
                (of_codes[own.astype(np.int64)] for own in codes), of_codes.dtype, rows.resources
            ), are_dates
        if readings_of_texts(column, rows.resources):
            raise DataError.of(
                f"the dates in {shown(column.name)}, such as {shown(column.texts[0])}, may begin with the "
                "day or with the month",
                fix=Fix(
                    "load(..., ", {"dayfirst": True}, ") if it is the day, or else ", {"dayfirst": False}
                ),
            )
    if column.kind not in ("date", "number") or column.width != 1:
        holds = {"text": "text", "boolean": "booleans"}.get(column.kind, "several values a row")
        raise DataError.of(
            f"time= takes dates or numbers, but {shown(column.name)} is read as {holds}",
            fix="name a column of dates such as 2024-01-31, or pass an array with the time of each row",
        )
    if has_dates(rows, column, slots):
        moments = map(_microseconds, seconds_of_dates(rows, column, slots))
        return spilled(moments, np.int64, rows.resources), True
    ranges = rows.source.ranges(slots)
    dtype = np.dtype(np.float64 if ranges.fractional.any() else np.int64)
    read_as = exact_dtype(ranges) if is_whole(ranges) else np.dtype(np.float64)
    numbers = (_as_moments(values[:, 0], dtype) for values in rows.values(slots, read_as))
    values = spilled(numbers, dtype, rows.resources)
    if is_time_of_day(rows.source, column):
        _refuse_passing_midnight(values, rows)
    elif dtype.kind == "f" and all(map(_look_like_months, pieces_of(values))):
        raise DataError.of(
            f"time= names {shown(column.name)}, whose months such as 01.2020 are read as fractions",
            fix="write them as 2020-01, or pass an array with the time of each row",
        )
    return values, False


def _look_like_months(numbers: Array) -> bool:
    """Sorted as fractions, every January would come before any February."""
    months, fractions = np.divmod(numbers[np.isfinite(numbers)], 1)
    years = np.rint(fractions * 10_000)
    return bool(((months >= 1) & (months <= 12) & (years >= 1900) & (years < 2100)).all())


def _refuse_passing_midnight(seconds: Array, rows: Selection) -> None:
    """The clock of a night's recording only rises, but for a drop at midnight, and ends below its start."""
    first, last = take_rows(seconds, np.array([0, len(seconds) - 1]))
    midnight = None
    for places in overlapping_pieces(len(seconds) if first > last >= 0 else 0):
        steps = np.diff(take_rows(seconds, places))
        if ((steps < 0) & (steps > -DAY / 2)).any():
            return
        if midnight is None and (steps < 0).any():
            midnight = int(places[1:][steps < 0][0])
    if midnight is not None:
        raise DataError.of(
            "time= is a time of day that passes midnight here, so the morning would come first",
            where=rows.where(midnight),
            fix='add the date, as in time=["date", "clock"]; time=False takes the rows as they stand',
        )


def _microseconds(seconds: Array) -> Array:
    return _as_moments(seconds * 1e6, np.dtype(np.int64))


def _as_moments(values: Array, dtype: np.dtype[Any]) -> Array:
    if values.dtype.kind != "f":
        return values.astype(dtype)
    values = values.astype(np.float64) if dtype.kind == "f" else np.rint(values)
    return np.where(np.isfinite(values), values, _unknown(dtype)).astype(dtype)


def _of_array(given: Any, rows: Selection) -> tuple[Array, bool]:
    has_zone = getattr(getattr(given, "dtype", None), "tz", None) is not None  # pandas would make objects
    values = np.asarray(given, "datetime64[us]" if has_zone else None)
    if values.shape != (len(rows),):
        fix = 'name the column: time="date"'
        if not values.ndim:
            fix += '; to cut at a moment of your choice, data.split(data.column("date") < moment)'
        cause = f"time= takes one column or {len(rows):,} values, one a row, not shape {values.shape}"
        raise DataError.of(cause, fix=fix)
    if values.dtype.kind in "Mm":
        return values.astype(f"{values.dtype.kind}8[us]").astype(np.int64), True
    if values.dtype.kind in "iuf":
        if dates.are_compact(values):
            return _microseconds(dates.of_compact(values)), True
        return _as_moments(values, np.dtype(np.float64 if values.dtype.kind == "f" else np.int64)), False
    return _of_objects(values.tolist(), rows.resources)


def readings_of_texts(column: Column, resources: Resources) -> list[Array]:
    """For texts such as 01/03/2015, the seconds of each with the day first, and with the month first."""
    readings = []
    for dayfirst in (True, False) if column.kind == "text" and dates.may_be_dates(column.texts) else ():
        with suppress(DataError):
            moments, are_dates = _of_objects(list(column.texts), resources, dayfirst)
            if are_dates:
                readings.append(np.where(moments == _NO_TIME, np.nan, moments / 1e6))
    return readings


def _of_objects(objects: list[Any], resources: Resources, dayfirst: bool | None = None) -> tuple[Array, bool]:
    options = replace(options_for_one_column("time", resources), dayfirst=dayfirst)
    table = open_in_memory(Table([_Objects(objects)], "time=", options), options)
    return _of_column(Selection(table, resources), "time", may_be_categories=False)


class _Objects(Part):
    """Texts or Python's dates as a table of one column, so that they mean what they would in a file."""

    def __init__(self, objects: list[Any]) -> None:
        self.name, self.names, self.rows, self._objects = "time=", ["time"], len(objects), objects

    def chunks(self, positions: Sequence[int], rows: int) -> Iterator[RowGroup]:
        yield self.rows, [partial(of_objects, self._objects)]
