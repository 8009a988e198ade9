"""What a Dataset counts: rows, or windows over them, and the classes that they fall in."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nextbatch.core.counting import by_value, tally
from nextbatch.core.trees import Array
from nextbatch.order.windows import Windows
from nextbatch.sources.selection import Selection, pieces, pieces_of
from nextbatch.storage.spill import Spill, spilled, take_rows


@dataclass(frozen=True, eq=False)
class Samples:
    rows: Selection
    windows: Windows | None = None

    @property
    def count(self) -> int:
        return self.rows.count if self.windows is None else self.windows.count

    def cover(self, samples: Array) -> tuple[Array, Array | None]:
        """The source's rows that the samples need, and where each window starts among them."""
        if self.windows is None or not len(samples):
            return self.rows.rows(samples), None if self.windows is None else samples
        numbers, starts = self.windows.shape.cover(self.windows.starts(samples))
        return self.rows.rows(numbers), starts

    @cached_property
    def label_rows(self) -> Selection:
        """The row that holds each sample's label."""
        if (windows := self.windows) is None:
            return self.rows
        return self.rows.narrowed(
            windows.starts(piece) + windows.shape.span - 1 for piece in pieces(self.count)
        )


class Groups:
    """Samples grouped by a value each: a class, a patient, a file."""

    def __init__(self, per_sample: Array, values: Array, sizes: Array) -> None:
        self._per_sample, self.values, self.sizes = per_sample, values, sizes

    @classmethod
    def of(cls, values: Iterable[Array], dtype: np.dtype, limit: float = np.inf) -> "Groups":
        """It gives up once there are more than `limit` distinct values; only `values` then means anything."""
        spill = Spill(dtype)

        def kept() -> Iterator[Array]:
            for piece in values:
                spill.append(piece)
                yield piece

        distinct, sizes = tally(kept(), limit)
        return cls(spill.finish(), distinct, sizes)

    def codes(self) -> Iterator[Array]:
        """Each sample's position in `values`, in pieces."""
        return (self.values.searchsorted(piece) for piece in pieces_of(self._per_sample))

    def codes_at(self, samples: Array) -> Array:
        return self.values.searchsorted(take_rows(self._per_sample, samples))

    @cached_property
    def firsts(self) -> Array:
        """The first sample of each group."""
        firsts, done = np.full(len(self.values), -1), 0
        for codes in self.codes():
            new = np.flatnonzero(firsts[codes] < 0)
            found, at = np.unique(codes[new], return_index=True)
            firsts[found] = done + new[at]
            done += len(codes)
            if firsts.min() >= 0:
                break
        return firsts

    @cached_property
    def members(self) -> Array:
        """All samples, group after group, each group in its own order."""
        dtype = np.uint32 if len(self._per_sample) < 2**32 else np.int64
        if len(self.sizes) == 1:
            return spilled(pieces(len(self._per_sample)), dtype)
        spill, filled, done = Spill(dtype), self.sizes.cumsum() - self.sizes, 0
        for codes in self.codes():
            for code, positions in by_value(codes):
                spill.append(positions + done, at=int(filled[code]))
                filled[code] += len(positions)
            done += len(codes)
        return spill.finish()
