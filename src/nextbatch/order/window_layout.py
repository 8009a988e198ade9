"""Windows over unbroken stretches of rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from nextbatch.core.counting import expand
from nextbatch.core.trees import Array


@dataclass(frozen=True)
class WindowShape:
    length: int
    horizon: int  # 0 where there are no labels
    stride: int

    @property
    def span(self) -> int:
        """The rows from a window's first to its label."""
        return self.length + self.horizon


@dataclass(frozen=True)
class Runs:
    """Runs of consecutive rows, one after the other."""

    firsts: Array
    sizes: Array

    @classmethod
    def covering(cls, starts: Array, length: int) -> tuple[Self, Array]:
        """The `length` rows from each start on, shared by neighbours, and each start's place among them."""
        gaps = np.diff(starts, append=starts[-1:] + length)
        added = np.where((gaps < 0) | (gaps > length), length, gaps)
        places = added.cumsum() - added
        opens_run = np.ones(len(starts), bool)
        opens_run[1:] = (added != gaps)[:-1]
        return cls(starts[opens_run], np.diff(places[opens_run], append=added.sum())), places

    def __len__(self) -> int:
        return int(self.sizes.sum())

    def __add__(self, other: "Runs") -> "Runs":
        return Runs(np.append(self.firsts, other.firsts), np.append(self.sizes, other.sizes))

    def rows(self, at_once: int) -> Iterator[Array]:
        """All of them, in pieces of at most `at_once`."""
        if len(self) <= at_once:
            yield expand(self.firsts, self.sizes)
            return
        ends = self.sizes.cumsum()
        starts = ends - self.sizes
        for start in range(0, int(ends[-1]), at_once):
            stop = start + at_once
            own = slice(ends.searchsorted(start, side="right"), starts.searchsorted(stop))
            clipped = np.maximum(starts[own], start)
            yield expand(self.firsts[own] + clipped - starts[own], np.minimum(ends[own], stop) - clipped)


class WindowLayout:
    """Where the windows lie among rows that are cut into stretches."""

    def __init__(self, shape: WindowShape, stretch_starts: Array, rows: int) -> None:
        self.shape = shape
        lengths = np.diff(stretch_starts, append=rows)
        self.longest_stretch = int(lengths.max())
        counts = np.maximum((lengths - shape.span) // shape.stride + 1, 0)
        self.first_starts = stretch_starts[counts > 0]
        self._ends = counts.cumsum()
        self._origins = stretch_starts - (self._ends - counts) * shape.stride
        self.count = int(self._ends[-1])

    def starts(self, windows: Array) -> Array:
        """The first row of each window."""
        stretches = self._ends.searchsorted(windows, side="right") if len(self._ends) > 1 else 0
        return np.asarray(windows * self.shape.stride + self._origins[stretches])
