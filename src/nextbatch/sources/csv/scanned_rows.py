"""Fills a row store with the values that a scan converts anyway, so that a file in memory is parsed once."""

from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from nextbatch.core.projection import Projection, is_whole, row_bytes
from nextbatch.core.ranges import FLOAT64_EXACT, Ranges
from nextbatch.core.schema import WIDE_CELLS
from nextbatch.core.threads import in_order
from nextbatch.core.trees import Array
from nextbatch.sources.csv.column_map import ColumnMap
from nextbatch.sources.csv.kernels import interface
from nextbatch.sources.csv.kernels.gather import translate
from nextbatch.sources.csv.kernels.interface import ColumnStatistics, Request
from nextbatch.sources.csv.parser import NO_REQUEST, ParseSettings, read_only
from nextbatch.sources.row_store import RowStore, StoredArray
from nextbatch.sources.source import arrays_for

_FLOAT32, _FLOAT64, _INT32, _INT64 = map(np.dtype, ("float32", "float64", "int32", "int64"))
# Where one column in so many is read, float64 adds little to the scan, and it holds large integers too.
_COLUMNS_PER_KEPT = 64
_SPARE = 1.5  # for rows that are shorter than the first ones; pages that stay untouched cost nothing


class _Stretch(NamedTuple):
    """The rows of one piece of the file, and the thread that scanned them."""

    start: int
    stop: int
    thread: int


class ScannedRows:
    """Until all texts are known, each is held as its entry in the dictionary of the thread that met it."""

    def __init__(
        self, settings: ParseSettings, layout: Sequence[Projection], capacity: int, piece_bytes: int
    ) -> None:
        self._layout, self._column_map = layout, ColumnMap(settings, layout)
        self._threads, self._places = settings.options.resources.threads, settings.parser.places
        self._piece_rows = read_only(np.arange(piece_bytes // len(settings.dialect.names) + 2))
        self._capacity = capacity + len(self._piece_rows)
        self._store: RowStore | None = None
        self._waiting: deque[tuple[Array, Array]] = deque()
        self._stretches: list[_Stretch] = []
        self._text_slots: Sequence[int] = ()
        self._entries: list[tuple[Array, Array]] = []

    @classmethod
    def worth_trying(
        cls, settings: ParseSettings, roles: Sequence[Array], file_bytes: int, piece_bytes: int
    ) -> "ScannedRows | None":
        """Only for narrow rows that fit in memory, and that batches are likely to take as they are."""
        options, wanted = settings.options, settings.wanted
        has_one_role_each = len(wanted) == sum(map(len, roles))
        if not options.values_unchanged or options.added_columns or not has_one_role_each:
            return None
        if len(wanted) >= WIDE_CELLS or wanted["length"].any():
            return None
        is_small_part = len(wanted) * _COLUMNS_PER_KEPT <= len(settings.dialect.names)
        layout = [Projection(slots, _FLOAT64 if is_small_part else _FLOAT32) for slots in roles]
        capacity = int(file_bytes // max(settings.dialect.usual_row_bytes, 1) * _SPARE)
        if capacity * row_bytes(layout) > options.resources.memory:
            return None
        return cls(settings, layout, capacity, piece_bytes)

    def start(self) -> None:
        self._store, self._stretches = RowStore.empty(self._layout, self._capacity), []

    def give_up(self) -> None:
        self._store, self._waiting = None, deque()

    def request(self) -> tuple[Request, list[Array]]:
        """Where the kernel is to write one piece, whose place among the rows is not yet known."""
        if self._store is None:
            return NO_REQUEST, []
        self._copy_waiting()
        rows = self._piece_rows
        arrays = arrays_for(self._layout, len(rows))
        return NO_REQUEST._replace(rows=rows, targets=rows, runs=self._column_map.runs.table(arrays)), arrays

    def add(self, arrays: Sequence[Array], rows: int, thread: int, statistics: ColumnStatistics) -> None:
        """The next piece. It gives up once there are integers that the stored dtype changes."""
        rounds = interface.ROUNDS32 if self._layout[0].dtype == _FLOAT32 else interface.ROUNDS64
        start, stop = self.rows, self.rows + rows
        if stop > self._capacity or (statistics.flags[self._places] & rounds).any():
            self.give_up()
        if self._store is not None:
            for stored, array in zip(self._store.arrays, arrays, strict=True):
                self._waiting.append((stored.values[start:stop], array[:rows]))
            self._stretches.append(_Stretch(start, stop, thread))

    def note_texts(self, slots: Sequence[int], owners: Sequence[Array], ranks: Sequence[Array]) -> None:
        """For each thread: the slot of each of its entries, and the entry's rank among that slot's texts."""
        self._text_slots, self._entries = slots, list(zip(owners, ranks, strict=True))

    def finish(self, meanings: Mapping[int, Array], ranges: Ranges) -> list[StoredArray]:
        """The rows, or no arrays if it gave up. `meanings` has the value of each text of each slot."""
        self._copy_waiting()
        if self._store is None:
            return []
        stored_arrays = [
            StoredArray(stored.values[: self.rows], stored.holds) for stored in self._store.arrays
        ]
        if self._text_slots:
            self._translate(stored_arrays, meanings)
        return [_as_usually_asked(stored, ranges[stored.holds.slots]) for stored in stored_arrays]

    @property
    def rows(self) -> int:
        return self._stretches[-1].stop if self._stretches else 0

    def _copy_waiting(self) -> None:
        """The workers do this, since touching new memory can cost more than parsing."""
        with suppress(IndexError):
            while True:
                target, values = self._waiting.popleft()
                target[:] = values

    def _translate(self, stored_arrays: Sequence[StoredArray], meanings: Mapping[int, Array]) -> None:
        """Replace each dictionary entry by the value of its text."""
        of_slots = [meanings[slot] for slot in self._text_slots]
        joined = np.concatenate([[np.nan], *of_slots], dtype=self._layout[0].dtype)
        firsts = np.zeros(WIDE_CELLS + 1, np.int64)  # markers belong to no slot, and so mean NaN
        firsts[list(self._text_slots)] = np.cumsum([1, *map(len, of_slots[:-1])])

        def values_of(slots: Array, ranks: Array) -> Array:
            return joined.take(firsts.take(slots, mode="clip") + ranks)

        of_thread = list(in_order((partial(values_of, *entries) for entries in self._entries), self._threads))
        jobs = []
        for stored in stored_arrays:
            places = np.flatnonzero(np.isin(stored.holds.slots, self._text_slots))
            if len(places):
                for start, stop, thread in self._stretches:
                    jobs.append(partial(translate, stored.values[start:stop], places, of_thread[thread]))
        list(in_order(jobs, self._threads))


def _as_usually_asked(stored: StoredArray, ranges: Ranges) -> StoredArray:
    """From float64 to the dtype that batches are likely to have. If they have another, it is parsed again."""
    if stored.holds.dtype != _FLOAT64:
        return stored
    if not ranges.rounds32.any():
        dtype = _FLOAT32
    elif not is_whole(ranges) or ranges.largest.max() >= FLOAT64_EXACT:
        dtype = _FLOAT64
    else:
        dtype = _INT32 if ranges.largest.max() < 2**31 else _INT64
    with np.errstate(over="ignore"):
        return StoredArray(stored.values.astype(dtype, copy=False), Projection(stored.holds.slots, dtype))
