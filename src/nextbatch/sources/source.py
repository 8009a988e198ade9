"""What every source offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from nextbatch.core.counting import expand
from nextbatch.core.ranges import Ranges
from nextbatch.core.schema import Column, Projection, Stored
from nextbatch.core.trees import Array, Tree


class Source(ABC):
    """Rows of numbers with random access. It can be pickled, and read by many threads at once."""

    name: str  # for messages; never holds credentials
    rows: int  # at least 1
    columns: Sequence[Column]
    in_memory: bool  # any row is as quick to get as any other, and nothing is gained by a kept copy
    file_starts: Sequence[int] = (0,)  # the first row of each file
    understood: Sequence[str] = ()  # short phrases for repr: the format, the dialect
    stored: tuple[Tree[Stored], Tree[Stored]] | None = None  # x and y, where they came as arrays
    spelling: Mapping[str, Any] = MappingProxyType({})  # options that were inferred, such as dayfirst
    chosen = False  # features=, label= and drop= named the arrays of an .npz file, and so name no columns
    labels: Sequence[int] = ()  # the last columns, where they came as a y beside a table

    @abstractmethod
    def reading(
        self, rows: Array, projections: Sequence[Projection], into: list[Array] | None = None
    ) -> Callable[[], list[Array]]:
        """Prepare to read `rows` (int64; any order, repeats allowed; sorted runs are quickest).

        The result is called once, often on another thread, and gives a C-ordered array for each pick:
        those of `into`, or new ones.
        Small Python steps belong here, since that thread has to wait for the GIL at each of its own.
        """

    @abstractmethod
    def ranges(self) -> Ranges:
        """An entry a slot, over all rows. Measured at most once."""

    @abstractmethod
    def where(self, row: int) -> str:
        """A row in words: "train.csv, line 39" or "row 37"."""

    @abstractmethod
    def fingerprint(self) -> str:
        """A hash of the content, free of paths and times. Loader states store it, so it must never change."""

    def read(self, rows: Array, projections: Sequence[Projection]) -> list[Array]:
        return self.reading(rows, projections)()

    @cached_property
    def first_slots(self) -> Array:
        """The first slot of each column, and then the number of slots."""
        return np.cumsum([0, *(column.width for column in self.columns)], dtype=np.int64)

    @property
    def cells(self) -> int:
        """The values in a row, with one for each unread column."""
        return int(self.first_slots[-1]) + self._unread

    @property
    def row_bytes(self) -> float:
        """Roughly what reading a row takes, for progress bars."""
        return 4 * self.cells

    def slots(self, columns: Sequence[int]) -> Array:
        """The slots of some columns, in their order."""
        positions = np.array(columns, np.int64)
        firsts = self.first_slots[positions]
        widths = self.first_slots[positions + 1] - firsts
        return expand(firsts, widths)

    def already_read(self, projections: Sequence[Projection]) -> list[Array] | None:
        """All rows, if opening the source gave just these picks. They are handed over only once."""
        return None

    def take(self, table: Array, places: Array, out: Array) -> None:
        """Rows of a 2-D table that was read from this source."""
        table.take(places, 0, out, "clip")

    def ranges_of(self, slots: Array) -> Ranges:
        """A source that has to measure may leave the other slots alone."""
        return self.ranges()[slots]

    def column_at(self, slot: int) -> Column:
        return self.columns[int(self.first_slots.searchsorted(slot, side="right")) - 1]

    @cached_property
    def _unread(self) -> int:
        return int((np.diff(self.first_slots) == 0).sum())
