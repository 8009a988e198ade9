"""Fills a row store with the values that a scan converts anyway, so that a file in memory is parsed once."""

from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from nextbatch.core.projection import Projection, row_bytes
from nextbatch.core.schema import WIDE_CELLS
from nextbatch.core.threads import in_order
from nextbatch.core.trees import Array
from nextbatch.sources.csv.column_map import ColumnMap
from nextbatch.sources.csv.kernels.gather import translate
from nextbatch.sources.csv.kernels.interface import Request
from nextbatch.sources.csv.parser import NO_REQUEST, ParseSettings, read_only
from nextbatch.sources.row_store import RowStore, StoredArray
from nextbatch.sources.source import arrays_for

_FLOAT32 = np.dtype(np.float32)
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
        self._threads = settings.options.resources.threads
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
        if not options.values_unchanged or not has_one_role_each:
            return None
        if len(wanted) >= WIDE_CELLS or wanted["length"].any():
            return None
        layout = [Projection(slots, _FLOAT32) for slots in roles]
        capacity = int(file_bytes // max(settings.dialect.usual_row_bytes, 1) * _SPARE)
        if capacity * row_bytes(layout) > options.resources.memory:
            return None
        return cls(settings, layout, capacity, piece_bytes)

    @property
    def is_alive(self) -> bool:
        return self._store is not None

    def start(self) -> None:
        self._store, self._stretches = RowStore.empty(self._layout, self._capacity), []

    def give_up(self) -> None:
        self._store, self._waiting = None, deque()

    def request(self) -> tuple[Request, list[Array]]:
        """Where the kernel is to write one piece, whose place among the rows is not yet known."""
        self._copy_waiting()
        rows = self._piece_rows
        arrays = arrays_for(self._layout, len(rows))
        return NO_REQUEST._replace(rows=rows, targets=rows, runs=self._column_map.runs.table(arrays)), arrays

    def add(self, arrays: Sequence[Array], rows: int, thread: int) -> None:
        """The next piece of the file."""
        start, stop = self._rows, self._rows + rows
        if stop > self._capacity:
            self.give_up()
        if self._store is not None:
            for stored, array in zip(self._store.arrays, arrays, strict=True):
                self._waiting.append((stored.values[start:stop], array[:rows]))
            self._stretches.append(_Stretch(start, stop, thread))

    def note_texts(self, slots: Sequence[int], owners: Sequence[Array], ranks: Sequence[Array]) -> None:
        """For each thread: the slot of each of its entries, and the entry's rank among that slot's texts."""
        self._text_slots, self._entries = slots, list(zip(owners, ranks, strict=True))

    def finish(self, meanings: Mapping[int, Array]) -> list[StoredArray]:
        """The rows, or no arrays if it gave up. `meanings` has the value of each text of each slot."""
        self._copy_waiting()
        if self._store is None:
            return []
        stored_arrays = [
            StoredArray(stored.values[: self._rows], stored.holds) for stored in self._store.arrays
        ]
        if self._text_slots:
            self._translate(stored_arrays, meanings)
        return stored_arrays

    @property
    def _rows(self) -> int:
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
        joined = np.concatenate([[np.nan], *of_slots]).astype(_FLOAT32)
        firsts = np.zeros(WIDE_CELLS + 1, np.int64)  # markers belong to no slot, and so mean NaN
        firsts[list(self._text_slots)] = np.cumsum([1, *map(len, of_slots[:-1])])
        of_thread = [joined[firsts[np.minimum(slots, WIDE_CELLS)] + ranks] for slots, ranks in self._entries]
        jobs = []
        for stored in stored_arrays:
            places = np.flatnonzero(np.isin(stored.holds.slots, self._text_slots))
            if len(places):
                for start, stop, thread in self._stretches:
                    jobs.append(partial(translate, stored.values[start:stop], places, of_thread[thread]))
        list(in_order(jobs, self._threads))
