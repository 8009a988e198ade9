"""Windows over the rows of a Dataset, which cross no file, group or gap."""

import numbers
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from nextbatch.core.counting import by_value
from nextbatch.core.errors import DataError
from nextbatch.core.trees import Array
from nextbatch.dataset.origin import Origin
from nextbatch.order.windows import Windows, WindowShape
from nextbatch.sources.samples import Groups, Samples
from nextbatch.sources.selection import Selection, pieces
from nextbatch.storage.spill import Spill, take_rows


@dataclass(frozen=True, eq=False)
class Windowing:
    shape: WindowShape
    series: Groups | None  # of all the source's rows
    blind: Array  # rows that are not in the Dataset and whose series is unknown; they interrupt every series

    @classmethod
    def of(cls, origin: Origin, rows: Selection, shape: WindowShape, group: Any) -> "Windowing":
        if group is None:
            return cls(shape, None, np.empty(0, np.int64))
        own = origin.groups(rows, group, "group")
        if rows.is_whole:
            return cls(shape, own, np.empty(0, np.int64))
        with suppress(DataError):  # the other rows may lack a group
            if isinstance(group, str | numbers.Integral):
                whole = origin.groups(Selection(origin.source, rows.resources), group, "group")
                return cls(shape, whole, np.empty(0, np.int64))
        codes = np.full(origin.source.rows, -1)
        codes[rows.rows(np.arange(rows.count))] = np.concatenate(list(own.codes()))
        return cls(shape, Groups.of([codes], codes.dtype), np.flatnonzero(codes < 0))

    def series_of(self, rows: Selection) -> Groups | None:
        if (series := self.series) is None:
            return None
        return Groups.of(
            (series.codes_at(rows.rows(piece)) for piece in pieces(rows.count)), np.dtype(np.int64)
        )

    def over(self, rows: Selection) -> Samples:
        """The rows in series order, and windows on each stretch of them that nothing interrupts."""
        own = self.series_of(rows)
        ordered = (
            rows
            if own is None
            else rows.narrowed(take_rows(own.members, piece).astype(np.int64) for piece in pieces(rows.count))
        )
        turns = self._turns() if own is not None and not rows.is_whole else None
        file_starts = np.array(rows.source.file_starts)
        starts = [np.zeros(1, np.int64)]
        for piece in pieces(rows.count):
            places = np.append(piece, min(piece[-1] + 1, rows.count - 1))
            at = ordered.rows(places)
            breaks = np.diff(file_starts.searchsorted(at, side="right")) != 0
            if self.series is not None:
                breaks |= np.diff(self.series.codes_at(at)) != 0
            if not rows.is_whole:
                breaks |= np.diff(self.blind.searchsorted(at)) != 0
                breaks |= np.diff(at if turns is None else take_rows(turns, at)) > 1
            starts.append(places[1:][breaks])
        windows = Windows(self.shape, np.concatenate(starts), rows.count)
        if not windows.count:
            raise DataError.of(
                f"a window needs {self.shape.span} rows in a row, label included, but the longest unbroken "
                f"stretch has {windows.longest_stretch}",
                fix="a shorter length, or larger parts",
            )
        return Samples(ordered, windows)

    def _turns(self) -> Array:
        """Each row's place when all are sorted by series, where a row that was left out shows as a jump."""
        assert self.series is not None
        spill, seen = Spill(np.int64), self.series.sizes.cumsum() - self.series.sizes
        for codes in self.series.codes():
            turns = np.empty(len(codes), np.int64)
            for code, positions in by_value(codes):
                turns[positions] = seen[code] + np.arange(len(positions))
                seen[code] += len(positions)
            spill.append(turns)
        return spill.finish()
