"""Windows over the rows of a selection, which cross no file, series or gap."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import xxhash

from nextbatch.core.counting import pieces
from nextbatch.core.errors import DataError
from nextbatch.core.trees import Array
from nextbatch.order.shuffle import Mixing
from nextbatch.order.window_layout import WindowLayout, WindowShape
from nextbatch.sources.groups import Groups, groups_of, names_a_column
from nextbatch.sources.selection import Selection
from nextbatch.sources.source import Source
from nextbatch.storage.spill import pieces_of, take_rows

_LONGEST_POOLED_WINDOW = 1 << 14  # cells; past this, the overlap between blocks would outweigh them
_LONG_STRETCH = (
    16  # rows; from here on, knowing where each stretch starts takes less room than a list of rows
)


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
        if names_a_column(group):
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


class Windows(Selection):
    """A sample for each window. As a selection it is their label rows, and x gets the rows before each."""

    def __init__(self, rows: Selection, shape: WindowShape, series: Series | None) -> None:
        super().__init__(rows.source, rows.resources)
        self.is_whole, self.steps = False, (shape.length,)
        self.label_row_is_in_x = shape.horizon == 0
        self.shape, self.series, self._rows = shape, series, rows
        if series is None:
            self.ordered, starts = rows, np.append(0, _breaks(rows, _is_jump))
        else:
            self.ordered, starts = _in_series_order(rows, series)
        self.layout = WindowLayout(shape, starts, len(rows))
        if not self.layout.count:
            raise DataError.of(
                f"a window needs {shape.span} rows in a row, label included, but the longest unbroken "
                f"stretch has {self.layout.longest_stretch}",
                fix="a shorter length, or larger parts",
            )

    def __len__(self) -> int:
        return self.layout.count

    def source_rows(self, rows: Array) -> Array:
        return self.ordered.source_rows(self.layout.starts(rows) + self.shape.span - 1)

    def over(self, source: Source) -> Selection:
        return Windows(self._rows.over(source), self.shape, self.series)

    @property
    def feature_rows(self) -> Selection:
        return self._rows

    def description(self) -> dict[str, Any]:
        stretches = xxhash.xxh3_64_hexdigest(json.dumps(self.layout.first_starts.tolist()).encode())
        windows = [self.shape.length, self.shape.horizon, self.shape.stride, stretches]
        return self.ordered.description() | {"rows": len(self), "windows": windows}

    def mixing(self) -> Mixing | None:
        cells = self.schema.cells
        if self.ordered.can_be_read_in_any_order or self.shape.span * cells > _LONGEST_POOLED_WINDOW:
            return None
        new_cells = cells * min(self.shape.stride, self.shape.span)
        return Mixing.choose(len(self), new_cells, self.resources.memory)


class _Stretches(Selection):
    """Some rows in the order of their series, as stretches of a list that all folds share."""

    def __init__(self, rows: Selection, members: Array, starts: Array, first_places: Array) -> None:
        super().__init__(rows.source, rows.resources, kept=rows.kept)
        self.is_whole = False
        self._rows, self._members, self._starts, self._first_places = rows, members, starts, first_places

    def __len__(self) -> int:
        return len(self._rows)

    def source_rows(self, rows: Array) -> Array:
        stretches = self._starts.searchsorted(rows, side="right") - 1
        places = rows - self._starts[stretches] + self._first_places[stretches]
        return take_rows(self._members, places).astype(np.int64)

    def over(self, source: Source) -> Selection:
        return _Stretches(self._rows.over(source), self._members, self._starts, self._first_places)


def _in_series_order(rows: Selection, series: Series) -> tuple[Selection, Array]:
    """The rows, series after series, and where each run of them begins that nothing interrupts.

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

    starts = np.union1d(groups.sizes.cumsum() - groups.sizes, _breaks(ordered, passes_unknown_row))
    if rows.is_whole:
        return ordered, starts
    own_places = (take_rows(series.places, rows.source_rows(piece)) for piece in pieces(len(rows)))
    places = groups.in_group_order(own_places, dtype)
    jumps = [
        piece[1:][_is_jump(take_rows(places, piece).astype(np.int64))]
        for piece in _overlapping_pieces(len(rows))
    ]
    starts = np.union1d(starts, np.concatenate(jumps))
    if len(starts) * _LONG_STRETCH > len(rows):
        return ordered, starts
    return _Stretches(rows, series.groups.members, starts, take_rows(places, starts).astype(np.int64)), starts


def _breaks(ordered: Selection, is_break: Callable[[Array], Array]) -> Array:
    """The rows that begin a file, or that `is_break` parts from the one before. It gets source rows."""
    file_starts = np.array(ordered.source.file_starts)
    found = []
    for piece in _overlapping_pieces(len(ordered)):
        rows = ordered.source_rows(piece)
        changes_file = np.diff(file_starts.searchsorted(rows, side="right")) != 0
        found.append(piece[1:][changes_file | is_break(rows)])
    return np.concatenate(found)


def _is_jump(numbers: Array) -> Array:
    return np.asarray(np.diff(numbers) > 1)


def _overlapping_pieces(count: int) -> Iterator[Array]:
    """Each with the first number of the next."""
    return (np.append(piece, min(piece[-1] + 1, count - 1)) for piece in pieces(count))
