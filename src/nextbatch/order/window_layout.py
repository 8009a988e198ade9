"""Windows over unbroken stretches of rows."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from nextbatch.core.counting import expand
from nextbatch.core.errors import DataError, shown
from nextbatch.core.options import whole_number
from nextbatch.core.trees import Array

_NEAR_LABELS = 16  # rows; for labels that lie closer, reading those between costs less than skipping them


@dataclass(frozen=True)
class WindowShape:
    length: int
    horizon: int | tuple[int, ...]  # 0 where there are no labels; several rise, and give y an axis
    stride: int

    @classmethod
    def of(cls, length: Any, horizon: Any, stride: Any) -> Self:
        """From a user's arguments."""
        if np.iterable(horizon) and not isinstance(horizon, str):
            steps = tuple(whole_number(step, "each step of horizon=", 0) for step in horizon)
            if not steps or list(steps) != sorted(set(steps)):
                raise DataError.of(
                    f"horizon={shown(horizon)} must name at least one step, each once and in rising order",
                    fix="horizon=range(1, 8) for the next seven rows",
                )
            horizon = steps
        else:
            horizon = whole_number(horizon, "horizon", 0)
        return cls(whole_number(length, "length", 1), horizon, whole_number(stride, "stride", 1))

    @property
    def horizons(self) -> tuple[int, ...]:
        return self.horizon if isinstance(self.horizon, tuple) else (self.horizon,)

    @property
    def label_steps(self) -> tuple[int, ...]:
        """The axes that a window's y has before those of a row."""
        return (len(self.horizon),) if isinstance(self.horizon, tuple) else ()

    @cached_property
    def label_offsets(self) -> Array:
        """How many rows after a window's first each of its labels lies."""
        return np.array([self.length - 1 + horizon for horizon in self.horizons])

    @cached_property
    def label_clusters(self) -> list[Array]:
        """`label_offsets`, cut where two lie far apart."""
        return np.split(self.label_offsets, np.flatnonzero(np.diff(self.label_offsets) > _NEAR_LABELS) + 1)

    @property
    def span(self) -> int:
        """The rows from a window's first to its last label."""
        return self.length + self.horizons[-1]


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
    """Where some windows start: in runs, within which each starts `stride` rows after the one before."""

    def __init__(self, shape: WindowShape, first_starts: Array, counts: Array) -> None:
        self.shape, self.first_starts, self.counts = shape, first_starts[counts > 0], counts[counts > 0]
        self._ends = self.counts.cumsum()
        self._origins = self.first_starts - (self._ends - self.counts) * shape.stride
        self.count = int(self.counts.sum())

    @classmethod
    def filling(cls, shape: WindowShape, stretch_starts: Array, rows: int) -> Self:
        """As many windows as fit into each stretch."""
        lengths = np.diff(stretch_starts, append=rows)
        return cls(shape, stretch_starts, np.maximum((lengths - shape.span) // shape.stride + 1, 0))

    @classmethod
    def at(cls, shape: WindowShape, all_starts: Iterable[Array]) -> Self:
        """The windows that start at these rows, which are given in pieces."""
        first_starts, counts = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        for starts in all_starts:
            opens_run = np.flatnonzero(np.diff(starts, prepend=starts[:1]) != shape.stride)
            first_starts.append(starts[opens_run])
            counts.append(np.diff(opens_run, append=len(starts)))
        return cls(shape, np.concatenate(first_starts), np.concatenate(counts))

    def starts(self, windows: Array) -> Array:
        """The first row of each window."""
        runs = self._ends.searchsorted(windows, side="right") if len(self._ends) > 1 else 0
        return np.asarray(windows * self.shape.stride + self._origins[runs])

    def cut_at(self, borders: Array) -> "WindowLayout":
        """The same windows, with a new run from each of these sorted rows on."""
        opens, stride = self._ends - self.counts, self.shape.stride
        passed = borders.searchsorted(self.first_starts, side="right")
        crossed = borders.searchsorted(self.starts(self._ends - 1), side="right") - passed
        distances = borders[expand(passed, crossed)] - self.first_starts.repeat(crossed)
        opens = np.union1d(opens, opens.repeat(crossed) + (distances + stride - 1) // stride)
        return WindowLayout(self.shape, self.starts(opens), np.diff(opens, append=self.count))

    def leading(self, passes: Callable[[Array], Array]) -> Array:
        """For each run, how many windows pass a test of their starts. Those that do must come first in it."""
        low, high = np.zeros_like(self.counts), self.counts.copy()
        while len(runs := np.flatnonzero(low < high)):  # a binary search in all runs at once
            middles = (low[runs] + high[runs]) // 2
            passed = passes(self.first_starts[runs] + middles * self.shape.stride)
            low[runs[passed]], high[runs[~passed]] = middles[passed] + 1, middles[~passed]
        return low

    def between(self, skipped: Array, kept: Array) -> "WindowLayout":
        """Of each run, the windows from number `skipped` to just before number `kept`."""
        return WindowLayout(self.shape, self.first_starts + skipped * self.shape.stride, kept - skipped)

    def compacted(self) -> tuple[Runs, "WindowLayout"]:
        """The rows that the windows cover, in rising order; and the same windows among just those rows."""
        order = self.first_starts.argsort(kind="stable")
        firsts = self.first_starts[order]
        stops = np.maximum.accumulate(firsts + (self.counts[order] - 1) * self.shape.stride + self.shape.span)
        opens = np.append(True, firsts[1:] > stops[:-1])
        covered = Runs(firsts[opens], stops[np.append(opens[1:], True)] - firsts[opens])
        moves = covered.sizes.cumsum() - covered.sizes - covered.firsts
        own_moves = moves[covered.firsts.searchsorted(self.first_starts, side="right") - 1]
        return covered, WindowLayout(self.shape, self.first_starts + own_moves, self.counts)
