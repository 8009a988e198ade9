"""The distinct texts of one column of a table, and how often each occurs."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count

import numpy as np

from nextbatch.core.trees import Array
from nextbatch.sources.tables.cells import Cells


class DistinctTexts:
    """Numbers texts as they come. One chunk that is in order already needs neither hashing nor sorting."""

    def __init__(self) -> None:
        self._only: Sequence[str] = ()
        self._index: dict[str, int] = defaultdict(count().__next__)
        self._counts = np.zeros(0, np.int64)

    def __len__(self) -> int:
        return len(self._only or self._index)

    def add(self, cells: Cells) -> None:
        if cells.ordered and not len(self):
            self._only, cells.ids = cells.texts, np.arange(len(cells.texts))
        ids = self.ids(cells)
        self._counts = np.pad(self._counts, (0, len(self) - len(self._counts)))
        np.add.at(self._counts, ids, np.bincount(cells.values, minlength=len(ids)))

    def ids(self, cells: Cells) -> Array:
        """The number of each of the chunk's texts."""
        if cells.ids is None:
            if self._only:
                self._index = defaultdict(count(len(self._only)).__next__, zip(self._only, count()))
                self._only = ()
            cells.ids = np.fromiter(map(self._index.__getitem__, cells.texts), np.int64, len(cells.texts))
        return cells.ids

    def in_order(self) -> tuple[list[str], Array, Array]:
        """The texts that some cell holds, sorted, with their numbers and their counts."""
        seen, ids = self._only or list(self._index), np.flatnonzero(self._counts)
        if not self._only:
            ids = np.array(sorted(ids.tolist(), key=seen.__getitem__))
        return np.fromiter(seen, object, len(seen))[ids].tolist(), ids, self._counts[ids]
