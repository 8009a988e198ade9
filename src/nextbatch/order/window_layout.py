"""Windows over unbroken stretches of rows."""

from dataclasses import dataclass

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

    def cover(self, starts: Array) -> tuple[Array, Array]:
        """The rows that windows at `starts` need, shared by neighbours, and each start's place there."""
        gaps = np.diff(starts, append=starts[-1:] + self.span)
        added = np.where((gaps < 0) | (gaps > self.span), self.span, gaps)
        return expand(starts, added), added.cumsum() - added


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
