"""The values that a scan converts anyway, kept as float32, so that a file in memory is parsed once."""

from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from nextbatch.core.buffers import allocate
from nextbatch.core.ranges import Ranges
from nextbatch.core.schema import WIDE_CELLS, Projection
from nextbatch.core.threads import in_order
from nextbatch.core.trees import Array
from nextbatch.sources.csv.column_map import ColumnMap
from nextbatch.sources.csv.kernels.gather import translate
from nextbatch.sources.csv.kernels.interface import Request
from nextbatch.sources.csv.parser import NO_REQUEST, ParseSettings, read_only

_FLOAT32 = np.dtype(np.float32)
_SPARE = 1.5  # for rows that are shorter than the first ones; pages that stay untouched cost nothing


class Harvest:
    """A text is held as its entry in the dictionary of the thread that met it, until all texts are known."""

    def __init__(self, settings: ParseSettings, roles: Sequence[Array], rows: int, piece_bytes: int) -> None:
        self._projections = [Projection(slots, _FLOAT32) for slots in roles]
        self._routes, self._threads = (
            ColumnMap(settings, self._projections),
            settings.options.resources.threads,
        )
        self._numbers = read_only(np.arange(piece_bytes // len(settings.dialect.names) + 2))
        self._capacity = int(rows * _SPARE) + len(self._numbers)
        self._tables: list[Array] = []
        self._waiting: deque[tuple[Array, Array]] = deque()
        self._owners: list[tuple[int, int, int]] = []  # first row, rows, thread
        self._entries: list[tuple[Array, Array]] = []
        self._text_slots: Sequence[int] = ()

    @classmethod
    def worth_trying(
        cls, settings: ParseSettings, roles: Sequence[Array], file_bytes: int, piece_bytes: int
    ) -> "Harvest | None":
        resources, slots = settings.options.resources, len(settings.wanted)
        rows = file_bytes // max(settings.dialect.usual_row_bytes, 1)
        plain = slots == sum(map(len, roles)) < WIDE_CELLS and not settings.wanted["length"].any()
        fits = rows * _SPARE * slots * _FLOAT32.itemsize <= resources.memory
        return cls(settings, roles, rows, piece_bytes) if resources.wants_values and plain and fits else None

    @property
    def is_alive(self) -> bool:
        return bool(self._tables)

    def start(self) -> None:
        self._tables = [
            np.empty((self._capacity, len(projection.slots)), _FLOAT32) for projection in self._projections
        ]
        self._owners = []

    def give_up(self) -> None:
        self._tables, self._waiting = [], deque()

    def request(self) -> tuple[Request, list[Array]]:
        """Where the kernel is to write one piece, whose place among the rows is not yet known."""
        self._copy_waiting()
        arrays = [
            allocate((len(self._numbers), len(projection.slots)), _FLOAT32)
            for projection in self._projections
        ]
        return NO_REQUEST._replace(
            rows=self._numbers, targets=self._numbers, runs=self._routes.runs(arrays)
        ), arrays

    def add(self, arrays: Sequence[Array], rows: int, thread: int) -> None:
        first = sum(self._owners[-1][:2]) if self._owners else 0
        if first + rows > self._capacity:
            self.give_up()
        self._waiting += [
            (table[first : first + rows], array[:rows])
            for table, array in zip(self._tables, arrays, strict=False)
        ]
        self._owners.append((first, rows, thread))

    def note_texts(self, slots: Sequence[int], owners: Sequence[Array], ranks: Sequence[Array]) -> None:
        """For each thread: the slot of each of its entries, and the entry's rank among that slot's texts."""
        self._text_slots, self._entries = slots, list(zip(owners, ranks, strict=True))

    def hand_over(
        self, projections: Sequence[Projection], ranges: Ranges, meanings: Mapping[int, Array]
    ) -> list[Array] | None:
        """The tables, once, if they answer these projections exactly."""
        self._copy_waiting()
        tables, rows = self._tables, sum(self._owners[-1][:2]) if self._owners else 0
        self.give_up()
        if not tables or len(projections) != len(self._projections):
            return None
        for projection, own in zip(projections, self._projections, strict=True):
            inexact = ranges.fractional[own.slots] | ranges.rounds32[own.slots]
            if (
                projection.scaling
                or not np.array_equal(projection.slots, own.slots)
                or (projection.dtype != _FLOAT32 and inexact.any())
            ):
                return None
        if self._text_slots:
            self._translate(tables, meanings)
        with np.errstate(invalid="ignore"):  # rows that `missing="drop"` leaves out may hold NaN
            return [
                table[:rows].astype(projection.dtype, copy=False)
                for table, projection in zip(tables, projections, strict=True)
            ]

    def _copy_waiting(self) -> None:
        """The workers do this, since touching new memory can cost more than parsing."""
        with suppress(IndexError):
            while True:
                target, values = self._waiting.popleft()
                target[:] = values

    def _translate(self, tables: Sequence[Array], meanings: Mapping[int, Array]) -> None:
        joined = np.concatenate([[np.nan], *(meanings[slot] for slot in self._text_slots)]).astype(_FLOAT32)
        firsts = np.zeros(WIDE_CELLS + 1, np.int64)  # markers belong to no slot, and so mean NaN
        firsts[list(self._text_slots)] = np.cumsum([1, *(len(meanings[slot]) for slot in self._text_slots)])[
            :-1
        ]
        values = [joined[firsts[np.minimum(owners, WIDE_CELLS)] + ranks] for owners, ranks in self._entries]
        jobs = (
            partial(translate, table[first : first + rows], places, values[thread])
            for table, projection in zip(tables, self._projections, strict=True)
            if len(places := np.flatnonzero(np.isin(projection.slots, self._text_slots)))
            for first, rows, thread in self._owners
        )
        list(in_order(jobs, self._threads))
