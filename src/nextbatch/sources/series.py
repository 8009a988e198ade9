"""Puts rows in the order that windows run over: series after series, each by position or by time."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from nextbatch.core.counting import pieces
from nextbatch.core.errors import DataError, shown
from nextbatch.core.trees import Array
from nextbatch.order.frequency import Frequency
from nextbatch.order.window_layout import Runs
from nextbatch.sources.groups import Groups, groups_of, names_columns
from nextbatch.sources.selection import Selection
from nextbatch.sources.sorting import never_falls, overlapping_pieces, sorted_by
from nextbatch.sources.source import Source
from nextbatch.sources.times import Times
from nextbatch.storage.spill import Spill, pieces_of, spilled, take_rows

# Rows. From here on, knowing where each stretch starts takes less room than a list of rows.
_LONG_STRETCH = 16


@dataclass(frozen=True, eq=False)
class Series:
    """The series that each row of a source belongs to. Every part of a split shares it."""

    groups: Groups
    unknown_rows: Array  # left out of the Dataset, and of no known series, so that they interrupt them all

    @classmethod
    def of(cls, rows: Selection, group: Any) -> Self:
        own, none = groups_of(rows, group, "group"), np.empty(0, np.int64)
        if rows.is_whole:
            return cls(own, none)
        if names_columns(group, len(rows)):
            with suppress(DataError):  # the other rows may lack a group
                return cls(groups_of(rows.widened(), group, "group"), none)
        codes = np.full(len(rows.source), -1)
        codes[rows.source_rows(np.arange(len(rows)))] = np.concatenate(list(own.codes()))
        return cls(
            Groups.of(pieces_of(codes), codes.dtype, resources=rows.resources), np.flatnonzero(codes < 0)
        )

    def within(self, rows: Selection) -> Groups:
        """Just these rows, grouped by series."""
        codes = (self.groups.codes_at(rows.source_rows(piece)) for piece in pieces(len(rows)))
        return Groups.of(codes, np.dtype(np.int64), resources=rows.resources)

    @cached_property
    def places(self) -> Array:
        """Each row's place when all are sorted by series, where a row that was left out shows as a jump."""
        return self.groups.places()


@dataclass(frozen=True, eq=False)
class SeriesOrder:
    """Rows in the order that windows run over, cut into stretches that no window may cross."""

    rows: Selection
    stretch_starts: Array
    series_starts: Array  # each is the start of a stretch too
    series: Series | None
    times: Times | None = None
    frequency: Frequency | None = None

    @classmethod
    def by_position(cls, rows: Selection, series: Series | None) -> Self:
        """A stretch ends with its series, with its file, and at a row that was left out."""
        if series is None:
            starts = np.append(0, _breaks(rows, _is_jump))
            return cls(rows, starts, starts[:1], None)
        return cls(*_in_series_order(rows, series), series)

    @classmethod
    def by_time(cls, rows: Selection, series: Series | None, times: Times, freq: Any) -> Self:
        """A stretch ends with its series, and at a gap. Without `freq`, only left-out rows make gaps."""
        frequency = None if freq is None else times.frequency(freq)
        if rows.is_whole or frequency is not None:
            timeline = _Timeline.of(rows, series, times)
            breaks = timeline.gaps(frequency, rows.source, series is not None)
        else:
            if not times.is_a_column:
                raise DataError.of(
                    "some rows were left out, and an array of times cannot say where they are missing",
                    fix="add freq=, so that gaps show; or name a column in time=",
                )
            timeline, breaks = _Timeline.of(rows.widened(), series, times).only(rows)
            breaks = np.append(breaks, timeline.gaps(None, rows.source, series is not None))
            if series is not None and len(series.unknown_rows):
                breaks = np.append(breaks, timeline.passing(np.sort(times.at(series.unknown_rows))))
        ordered = rows
        if not (rows.is_whole and never_falls(timeline.source_rows)):
            ordered = Selection(rows.source, rows.resources, timeline.source_rows, rows.kept)
        starts = np.union1d(timeline.series_starts, breaks)
        return cls(ordered, starts, timeline.series_starts, series, times, frequency)

    @property
    def longest_stretch(self) -> int:
        return int(np.diff(self.stretch_starts, append=len(self.rows)).max())

    def over(self, source: Source) -> "SeriesOrder":
        return replace(self, rows=self.rows.over(source))

    def with_times(self, times: Times) -> "SeriesOrder":
        """For a cut by times that did not make this order, but agree with it."""
        for places in overlapping_pieces(len(self.rows)):
            moments = times.at(self.rows.source_rows(places))
            falls = places[1:][(moments[1:] < moments[:-1]) & ~times.are_unknown(moments[1:])]
            if len(falls := np.setdiff1d(falls, self.stretch_starts)):
                raise DataError.of(
                    "time= goes back here, but the windows were made in another order",
                    where=self.rows.where(int(falls[0])),
                    fix="give it to windows, whose splits then cut by it: data.windows(length, time=...)",
                )
        return replace(self, times=times)


class Stretches(Selection):
    """Some runs of another selection's rows, one after the other."""

    def __init__(self, rows: Selection, runs: Runs) -> None:
        super().__init__(rows.source, rows.resources, kept=rows.kept)
        self.is_whole = False
        self._rows, self._runs, self._count = rows, runs, len(runs)
        self._ends = runs.sizes.cumsum()
        self._moves = runs.firsts - (self._ends - runs.sizes)

    def __len__(self) -> int:
        return self._count

    def source_rows(self, rows: Array) -> Array:
        return self._rows.source_rows(rows + self._moves[self._ends.searchsorted(rows, side="right")])

    def over(self, source: Source) -> Selection:
        return Stretches(self._rows.over(source), self._runs)


def marks_of(rows: Selection) -> Array:
    """For each row of the source, whether it is among these."""
    marks = np.zeros(len(rows.source), bool)
    for piece in pieces(len(rows)):
        marks[rows.source_rows(piece)] = True
    return marks


def listed_rows(rows: Selection) -> Array:
    """The source's number for each of these rows."""
    dtype = np.uint32 if len(rows.source) < 2**32 else np.int64
    return spilled(map(rows.source_rows, pieces(len(rows))), dtype, rows.resources)


@dataclass(frozen=True, eq=False)
class _Timeline:
    """Rows sorted by series, and then by time."""

    source_rows: Array
    moments: Array
    series_starts: Array
    times: Times

    @classmethod
    def of(cls, rows: Selection, series: Series | None, times: Times) -> Self:
        """All is carried along while sorting, since looking it up afterwards would jump about in files."""
        resources = rows.resources
        moments = (
            times.values if rows.is_whole else spilled(times.within(rows), times.values.dtype, resources)
        )
        if series is None:
            moments, source_rows = sorted_by(moments, [listed_rows(rows)], resources)
            return cls(source_rows, moments, np.zeros(1, np.int64), times)
        codes = spilled(
            (series.groups.codes_at(rows.source_rows(piece)) for piece in pieces(len(rows))),
            np.min_scalar_type(len(series.groups.values)),
            resources,
        )
        moments, source_rows, codes = sorted_by(moments, [listed_rows(rows), codes], resources)
        groups = Groups.of(pieces_of(codes), codes.dtype, resources=resources)
        source_rows = groups.in_group_order(pieces_of(source_rows), source_rows.dtype)
        moments = groups.in_group_order(pieces_of(moments), moments.dtype)
        return cls(source_rows, moments, groups.sizes.cumsum() - groups.sizes, times)

    def only(self, rows: Selection) -> tuple["_Timeline", Array]:
        """Just these rows; and the places among them that follow a moment which only other rows have."""
        marks, resources = marks_of(rows), rows.resources
        source_rows, moments = Spill(self.source_rows.dtype, resources), Spill(self.moments.dtype, resources)
        sizes, breaks = np.zeros(len(self.series_starts), np.int64), []
        kept, moments_seen, last_rank = 0, 0, 0
        for places in pieces(len(self.moments)):
            own_rows, own_moments = take_rows(self.source_rows, places), take_rows(self.moments, places)
            before = take_rows(self.moments, np.maximum(places - 1, 0))
            ranks = moments_seen + (own_moments != before).cumsum()
            is_kept = marks[own_rows]
            source_rows.append(own_rows[is_kept])
            moments.append(own_moments[is_kept])
            series = self.series_starts.searchsorted(places[is_kept], side="right") - 1
            np.add.at(sizes, *np.unique(series, return_counts=True))
            kept_ranks = np.append(last_rank, ranks[is_kept])
            breaks.append(kept + np.flatnonzero(np.diff(kept_ranks) > 1))
            kept, moments_seen, last_rank = kept + len(series), ranks[-1], kept_ranks[-1]
        starts = (sizes.cumsum() - sizes)[sizes > 0]
        return _Timeline(source_rows.finish(), moments.finish(), starts, self.times), np.concatenate(breaks)

    def passing(self, others: Array) -> Array:
        """The places that one of these sorted moments parts from the place before."""
        found = []
        for places in overlapping_pieces(len(self.moments)):
            moments = take_rows(self.moments, places)
            found.append(
                places[1:][others.searchsorted(moments[:-1], "right") < others.searchsorted(moments[1:])]
            )
        return np.concatenate(found)

    def gaps(self, frequency: Frequency | None, source: Source, has_series: bool) -> Array:
        """The places that follow a gap. Two rows of a series that lie too close are refused."""
        found = [np.empty(0, np.int64)]
        for places in overlapping_pieces(len(self.moments)):
            moments = take_rows(self.moments, places)
            too_close = moments[1:] == moments[:-1]
            if frequency is not None:
                too_close |= frequency.too_close(moments)
                found.append(places[1:][frequency.gaps(moments)])
            suspects = places[1:][too_close]
            starts = self.series_starts.take(self.series_starts.searchsorted(suspects), mode="clip")
            if len(wrong := suspects[starts != suspects]):
                raise self._too_close(int(wrong[0]), frequency, source, has_series)
        return np.concatenate(found)

    def _too_close(
        self, place: int, frequency: Frequency | None, source: Source, has_series: bool
    ) -> DataError:
        pair = np.array([place - 1, place])
        other, where = map(source.where, take_rows(self.source_rows, pair).tolist())
        earlier, later = map(self.times.spelt, take_rows(self.moments, pair))
        by_group = "if the rows are of several series, name the column that tells them apart in group="
        if has_series:
            by_group = "if it takes several columns to tell the series apart, name them all: group=[...]"
        if frequency is None or earlier == later:
            if self.times.are_dates and "T" not in later:
                by_group += '; if the time of day has a column of its own, name both: time=["date", "clock"]'
            elif not self.times.are_dates:
                by_group += (
                    '; join several columns of time: time=12 * data.column("year") + data.column("month")'
                )
            return DataError.of(
                f"one series has two rows at {later}: this one, and {other}",
                where=where,
                fix=f"{by_group}; else keep one row for each moment, with data.subset. Local times "
                "repeat when the clocks go back, unless they have their offset, such as +01:00",
            )
        return DataError.of(
            f"{later} follows {earlier} ({other}) in one series, sooner than "
            f"freq={shown(frequency.given)} allows",
            where=where,
            fix=f"give the step that the rows have in freq=, or leave it out; {by_group}",
        )


def _in_series_order(rows: Selection, series: Series) -> tuple[Selection, Array, Array]:
    """The rows, series after series; where each run of them begins that nothing interrupts, and each series.

    All is carried along while sorting, since looking it up afterwards would jump about in files.
    """
    groups = series.groups if rows.is_whole else series.within(rows)
    dtype = np.uint32 if len(rows.source) < 2**32 else np.int64
    in_order = groups.members
    if not rows.is_whole:
        in_order = groups.in_group_order(map(rows.source_rows, pieces(len(rows))), dtype)
    ordered = Selection(rows.source, rows.resources, in_order, rows.kept)

    def passes_unknown_row(source_rows: Array) -> Array:
        return np.asarray(np.diff(series.unknown_rows.searchsorted(source_rows)) != 0)

    series_starts = groups.sizes.cumsum() - groups.sizes
    starts = np.union1d(series_starts, _breaks(ordered, passes_unknown_row))
    if rows.is_whole:
        return ordered, starts, series_starts
    own_places = (take_rows(series.places, rows.source_rows(piece)) for piece in pieces(len(rows)))
    places = groups.in_group_order(own_places, dtype)
    jumps = [
        piece[1:][_is_jump(take_rows(places, piece).astype(np.int64))]
        for piece in overlapping_pieces(len(rows))
    ]
    starts = np.union1d(starts, np.concatenate(jumps))
    if len(starts) * _LONG_STRETCH <= len(rows):  # as stretches of a list that all folds share
        runs = Runs(take_rows(places, starts).astype(np.int64), np.diff(starts, append=len(rows)))
        ordered = Stretches(Selection(rows.source, rows.resources, series.groups.members, rows.kept), runs)
    return ordered, starts, series_starts


def _breaks(ordered: Selection, is_break: Callable[[Array], Array]) -> Array:
    """The rows that begin a file, or that `is_break` parts from the one before. It gets source rows."""
    file_starts = np.array(ordered.source.file_starts)
    found = []
    for piece in overlapping_pieces(len(ordered)):
        rows = ordered.source_rows(piece)
        changes_file = np.diff(file_starts.searchsorted(rows, side="right")) != 0
        found.append(piece[1:][changes_file | is_break(rows)])
    return np.concatenate(found)


def _is_jump(numbers: Array) -> Array:
    return np.asarray(np.diff(numbers) > 1)
