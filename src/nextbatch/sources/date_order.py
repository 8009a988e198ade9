"""Refuses to take the order of the rows for time, where their dates say otherwise."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from nextbatch.cells.times import DAY
from nextbatch.core.counting import stable_order
from nextbatch.core.errors import DataError, shown
from nextbatch.core.ranges import Ranges
from nextbatch.core.trees import Array
from nextbatch.sources.groups import with_column
from nextbatch.sources.selection import Selection
from nextbatch.sources.series import Series
from nextbatch.sources.sorting import overlapping_pieces
from nextbatch.sources.times import (
    has_dates,
    is_time_of_day,
    may_be_compact_dates,
    readings_of_texts,
    seconds_of_dates,
)
from nextbatch.storage.spill import spilled, take_rows

_AS_THEY_STAND = "time=False takes the rows as they stand"
_MOST_TIES = 0.25  # of the steps. Two series that take turns have half, and repeated records far fewer
_DOTTED_CLOCK = re.compile(r"\d\d\.\d\d(\.\d\d)?")  # it is read as text, which sorts as the times do
_NAME_OF_HOURS = re.compile(r"hour|hora|heure|stunde|clock|\b(hr?|hh|time)\b", re.IGNORECASE)
# Numbers are taken for time where a word of their name and their range both fit. A countdown has only one.
_WORDS_FOR_TIMESTAMPS = {"at", "date", "datetime", "epoch", "time", "timestamp", "ts", "unix", "unixtime"}
_WORDS_FOR_YEARS = {"année", "anno", "ano", "año", "date", "jahr", "period", "year", "yr"}
_NUMBERS_OF_TIME = [
    (_WORDS_FOR_YEARS, 1500, 2200),
    *((_WORDS_FOR_TIMESTAMPS, 3e8 * unit, 5e9 * unit) for unit in (1, 1e3, 1e6, 1e9)),  # s, ms, us and ns
]
_UNITS_AND_ZONES = {"", "gmt", "ms", "ns", "s", "sec", "seconds", "stamp", "us", "utc"}
_BETWEEN_WORDS = re.compile(r"[\W\d_]+|(?<=[a-z])(?=[A-Z])")
_MOST_NAMED = 8  # such columns to look at, since each may take a pass and a wide table has time_1 to time_999


class _Course(NamedTuple):
    """How a column of dates runs from row to row."""

    name: str
    rises: bool
    first_fall: int | None  # a row
    first_tie: int | None  # a row with the date of the one before it, if that is common

    @property
    def is_in_order(self) -> bool:
        return self.rises and self.first_fall is None

    @property
    def only_falls(self) -> bool:
        return not self.rises and self.first_fall is not None


def refuse_reordered_rows(rows: Selection) -> None:
    for places in overlapping_pieces(0 if rows.is_whole else len(rows)):
        if (np.diff(rows.source_rows(places)) <= 0).any():
            raise DataError.of(
                "windows need consecutive rows, but a subset or a fold has put these in another order",
                fix="say what orders them: data.windows(length, time=...)",
            )


def refuse_windows_against_dates(rows: Selection, series: Series | None) -> None:
    """Dates that never change, such as the day on which a shop opened, say nothing either way."""
    falling, tied, file_starts = [], [], np.array(rows.source.file_starts)
    for name, dates in _date_columns(rows):
        course = _course(name, dates(), rows, series, file_starts)
        if course.first_fall is not None:
            falling.append(course)
        elif course.rises and course.first_tie is None:
            return
        elif course.rises:
            for moments in _with_each_clock(rows, name, dates):
                finer = _course(name, moments, rows, series, file_starts)
                if finer.is_in_order and finer.first_tie is None:
                    return
            tied.append(course)
    if tied:
        name, _, _, row = tied[0]
        tells_apart = "the column that tells them apart" if series is None else "all that tell them apart"
        raise DataError.of(
            f"this row has the same {shown(name)} as the one before it, and so have many others, so the "
            "windows may mix several series that take turns",
            where=rows.where(row or 0),
            fix=f"if there are several, name {tells_apart} in group=; if it is one series, {_AS_THEY_STAND}",
        )
    if falling := falling or _unsorted_numbers(rows, series, file_starts):
        name, _, row, _ = falling[0]
        series_too = "" if series is not None else ", with group= if there are several series"
        raise DataError.of(
            f"windows take the rows in their order, but {shown(name)} goes back in time here",
            where=rows.where(row or 0),
            fix=f"time={shown(name)} sorts them by it{series_too}; {_AS_THEY_STAND}",
        )


def refuse_split_against_dates(rows: Selection) -> None:
    """For a split by position, whose first part would be the future."""
    falling, as_one_file = [], np.zeros(1, np.int64)
    for name, dates in _date_columns(rows):
        course = _course(name, dates(), rows, None, as_one_file)
        if course.is_in_order:
            return
        if course.only_falls:
            falling.append(course)
    numbers = _number_courses(rows, None, as_one_file)
    if falling := falling or [course for course in numbers if course.only_falls]:
        name = shown(falling[0].name)
        raise DataError.of(
            f"the newest rows come first, by {name}, so a split by position would train on the future and "
            "validate on the past",
            fix=f"time={name} cuts by it; {_AS_THEY_STAND}",
        )


def _unsorted_numbers(rows: Selection, series: Series | None, file_starts: Array) -> list[_Course]:
    """A `year_built` may well go up and down, and so counts only if it never rises. A `year` may not."""
    courses = list(_number_courses(rows, series, file_starts))
    if falling := [course for course in courses if course.only_falls]:
        return falling
    if any(course.is_in_order for course in courses):
        return []
    return [course for course in courses if course.first_fall is not None and _names_a_moment(course.name)]


def _number_courses(rows: Selection, series: Series | None, file_starts: Array) -> Iterator[_Course]:
    """Of what seem to be years and Unix times. That is a guess, so they never vouch against real dates."""
    names = [*rows.source.index_levels, *([] if rows.schema.are_arrays else rows.schema.names)]
    for name in islice(filter(_spans_of_time, dict.fromkeys(names)), _MOST_NAMED):
        with suppress(DataError):
            read_rows, column, slots = with_column(rows, name, "time")
            if column.kind != "number" or column.width != 1:
                continue
            ranges = read_rows.source.ranges(slots)
            if any(low <= ranges.low[0] and ranges.high[0] <= high for low, high in _spans_of_time(name)):
                yield _course(name, _numbers(read_rows, slots), rows, series, file_starts)


def _words(name: str) -> set[str]:
    return {word.lower() for word in _BETWEEN_WORDS.split(name)}


def _spans_of_time(name: str) -> list[tuple[float, float]]:
    words = _words(name)
    return [(low, high) for telling, low, high in _NUMBERS_OF_TIME if words & telling]


def _names_a_moment(name: str) -> bool:
    """Such as `timestamp_ms` and `sent_at`, but not `response_time_ns`."""
    return (
        name.lower().endswith("_at")
        or _words(name) <= _WORDS_FOR_TIMESTAMPS | _WORDS_FOR_YEARS | _UNITS_AND_ZONES
    )


def _date_columns(rows: Selection) -> Iterator[tuple[str, Callable[[], Iterator[Array]]]]:
    """Each one's name, and what gives its seconds in pieces. Dropped ones come last, as each takes a pass."""
    schema, source = rows.schema, rows.source
    kept = [] if schema.are_arrays else schema.positions_of_kind("date").tolist()
    kept += _number_columns(rows, may_be_compact_dates)
    levels = [name for name in source.index_levels if name not in schema.names]
    name_of = schema.names.__getitem__
    for reference in [*map(name_of, kept), *levels, *map(name_of, source.unread_dates())]:
        with suppress(DataError):  # it may have been dropped because it cannot be read
            read_rows, column, slots = with_column(rows, reference, "time")
            if has_dates(read_rows, column, slots):
                yield column.name, partial(seconds_of_dates, read_rows, column, slots)
            for seconds in readings_of_texts(
                column, rows.resources
            ):  # either may be the one that is in order
                yield column.name, partial(_looked_up, read_rows, slots, np.append(seconds, np.nan))


def _numbers(rows: Selection, slots: Array) -> Iterator[Array]:
    return map(np.ravel, rows.values(slots, np.float64))


def _looked_up(rows: Selection, slots: Array, by_code: Array) -> Iterator[Array]:
    """The last is for a missing cell."""
    return (
        by_code[np.nan_to_num(codes[:, 0], nan=-1).astype(np.int64)]
        for codes in rows.values(slots, np.float64)
    )


def _with_each_clock(
    rows: Selection, name: str, dates: Callable[[], Iterator[Array]]
) -> Iterator[Iterator[Array]]:
    """The dates, with each column added that may be the time of day."""
    schema, units = rows.schema, rows.source.inferred.get("units", {})
    hours = [schema.names[at] for at in _number_columns(rows, _may_be_hours)]
    # A dropped column takes a pass, so only the next one is read.
    after = schema.names[schema.names.index(name) + 1 :][:1] if name in schema.names else []
    for reference in dict.fromkeys([*units, *hours, *after]):
        with suppress(DataError):
            read_rows, column, slots = with_column(rows, reference, "time")
            if column.width != 1:
                continue
            ranges = read_rows.source.ranges(slots)
            is_dotted = column.kind == "text" and all(map(_DOTTED_CLOCK.fullmatch, column.texts))
            is_hour = column.kind == "number" and _are_hours(column.name, ranges)
            if is_dotted or is_hour or is_time_of_day(read_rows.source, column):
                clock = spilled(_numbers(read_rows, slots), np.float64, rows.resources)
                yield _added(dates(), clock, DAY / (ranges.high[0] + 1))


def _added(all_dates: Iterator[Array], clock: Array, factor: float) -> Iterator[Array]:
    done = 0
    for dates in all_dates:
        yield dates + factor * take_rows(clock, done + np.arange(len(dates)))
        done += len(dates)


def _may_be_hours(ranges: Ranges) -> Array:
    return np.asarray((ranges.low >= 0) & (ranges.high <= 24))


def _are_hours(name: str, ranges: Ranges) -> bool:
    """Stores may be numbered 1 to 24 too, so only 0 to 23 needs no telling name."""
    is_a_whole_day = (ranges.low[0], ranges.high[0]) == (0, 23)
    return bool(_may_be_hours(ranges)[0] and (is_a_whole_day or _NAME_OF_HOURS.search(name)))


def _number_columns(rows: Selection, test: Callable[[Ranges], Array]) -> list[int]:
    """The positions of a table's columns of single numbers that pass a test of their ranges."""
    schema = rows.schema
    if schema.are_arrays:
        return []
    positions = schema.positions_of_single_numbers()
    if not len(positions):
        return []
    passes = test(rows.source.ranges(schema.slots(positions)))
    return list(positions[passes].tolist())


def _course(
    name: str, all_dates: Iterator[Array], rows: Selection, series: Series | None, file_starts: Array
) -> _Course:
    """A date is compared with the one before it in its series and file, and a file with the others."""
    count = 1 if series is None else len(series.groups.values)
    last_dates, last_files = np.full(count, np.nan), np.full(count, -1)
    periods = _Periods(len(file_starts) + 1)
    rises, first_fall, first_tie, ties, done = False, None, None, 0, 0
    for dates in all_dates:
        own = done + np.flatnonzero(dates == dates)
        dates, done = dates[own - done], done + len(dates)
        if not len(own):
            continue
        source_rows = rows.source_rows(own)
        codes = np.zeros(len(own), np.int64) if series is None else series.groups.codes_at(source_rows)
        files = file_starts.searchsorted(source_rows, "right")
        periods.add(own, files, dates)
        order = stable_order(codes)
        codes, dates, files = codes[order], dates[order], files[order]
        opens = np.diff(codes, prepend=-1) != 0
        earlier_dates = np.where(opens, last_dates[codes], np.roll(dates, 1))
        same_file = files == np.where(opens, last_files[codes], np.roll(files, 1))
        closes = np.roll(opens, -1)
        last_dates[codes[closes]], last_files[codes[closes]] = dates[closes], files[closes]
        rises = rises or bool((same_file & (dates > earlier_dates)).any())
        if first_fall is None and len(falls := own[order][same_file & (dates < earlier_dates)]):
            first_fall = int(falls.min())
        if len(tied := own[order][same_file & (dates == earlier_dates)]):
            first_tie, ties = first_tie or int(tied.min()), ties + len(tied)
        if rises and first_fall is not None:
            break
    if rises and first_fall is None:
        first_fall = periods.first_fall()
    return _Course(name, rises, first_fall, first_tie if ties > _MOST_TIES * done else None)


class _Periods:
    """The earliest and the latest date of each file."""

    def __init__(self, count: int) -> None:
        self._earliest, self._latest = np.full(count, np.inf), np.full(count, -np.inf)
        self._rows = np.zeros(count, np.int64)  # one of each

    def add(self, rows: Array, files: Array, dates: Array) -> None:
        starts = np.flatnonzero(np.diff(files, prepend=-1))
        own = files[starts]
        self._rows[own] = np.where(self._latest[own] > -np.inf, self._rows[own], rows[starts])
        self._earliest[own] = np.minimum(self._earliest[own], np.minimum.reduceat(dates, starts))
        self._latest[own] = np.maximum(self._latest[own], np.maximum.reduceat(dates, starts))

    def first_fall(self) -> int | None:
        """Files that overlap in time are series. Those that do not, as April and May, have to be in order."""
        dated = np.flatnonzero(self._latest > -np.inf)
        by_date = dated[self._earliest[dated].argsort()]
        if (self._earliest[by_date[1:]] <= self._latest[by_date[:-1]]).any():
            return None
        falls = dated[1:][np.diff(self._earliest[dated]) < 0]
        return int(self._rows[falls[0]]) if len(falls) else None
