"""From columns to row-major arrays, in the narrowest dtypes that change no value."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from nextbatch.core.ranges import FLOAT32_EXACT, FLOAT64_EXACT, Ranges
from nextbatch.core.trees import Array
from nextbatch.sources.tables.parts import Cells

# A tile stays in the CPU's cache. Its odd length keeps its rows from competing for the same cache lines.
_TILE_COLUMNS, _TILE_CELLS = 64, 64 * 4099
_FEW_COLUMNS = 4  # NumPy copies such short rows more slowly than one column after another


@dataclass(frozen=True, slots=True)
class Need:
    """What a dtype must hold: floats of some size (NaN is one), and a span of integers."""

    floats: int = 0
    low: int = 0
    high: int = 0

    @classmethod
    def of(cls, cells: Cells) -> "Need":
        if cells.kind == "text":
            return cls()  # known only once all texts are
        if cells.values.dtype.kind == "f":
            return cls(floats=max(4, cells.values.itemsize))
        gaps = cells.missing is not None and bool(cells.missing.any())
        return cls(4 * gaps, int(cells.values.min(initial=0)), int(cells.values.max(initial=0)))

    def __or__(self, other: "Need") -> "Need":
        return Need(max(self.floats, other.floats), min(self.low, other.low), max(self.high, other.high))

    @property
    def largest(self) -> int:
        return max(-self.low, self.high)

    @property
    def dtype(self) -> np.dtype[Any]:
        for small in () if self.floats else (np.uint8, np.int16):
            if np.iinfo(small).min <= self.low and self.high <= np.iinfo(small).max:
                return np.dtype(small)
        if self.floats <= 4 and self.largest <= FLOAT32_EXACT:
            return np.dtype(np.float32)  # what is usually asked for, and so needs no cast
        if self.floats:
            return np.dtype(np.float64)
        return np.dtype(np.int32 if self.largest < 2**31 else np.int64)


def layout(roles: Sequence[Sequence[int]], needs: dict[int, Need]) -> list[tuple[list[int], np.dtype[Any]]]:
    """The columns and dtype of each array: one for each role, and more only where no dtype holds them all."""
    packed = []
    for positions in roles:
        with_floats = any(needs[position].floats for position in positions)
        apart = {at for at in positions if with_floats and needs[at].largest > FLOAT64_EXACT}
        groups = [at for at in positions if at not in apart], sorted(apart)
        packed += [(group, reduce(or_, (needs[at] for at in group)).dtype) for group in groups if group]
    return packed


def pack(columns: Sequence[Array], rows: slice, out: Array) -> Ranges:
    """Lay some rows of the columns side by side in `out`, and measure them while they are at hand."""
    measured, slot, position = [], 0, 0
    while position < len(columns):
        run = 0
        while position + run < len(columns) and run < _TILE_COLUMNS and columns[position + run].ndim == 1:
            run += 1
        if run:
            width = run
            ranges = _transpose(columns[position : position + run], rows, out[:, slot : slot + width])
        else:
            width = columns[position].shape[1]
            out[:, slot : slot + width] = columns[position][rows]
            ranges = Ranges.of(out[:, slot : slot + width])
        measured.append(ranges)
        slot, position = slot + width, position + max(run, 1)
    return Ranges.side_by_side(measured)


def _transpose(columns: Sequence[Array], rows: slice, out: Array) -> Ranges:
    step = _TILE_CELLS // len(columns) | 1
    scratch = np.empty(len(columns) * min(step, len(out)), out.dtype)
    measured = []
    for start in range(0, len(out), step):
        target = out[start : start + step]
        taken = slice(rows.start + start, rows.start + start + len(target))
        flat = np.concatenate(
            [column[taken] for column in columns], out=scratch[: target.size], casting="unsafe"
        )
        tile = flat.reshape(len(columns), len(target))
        if len(columns) > _FEW_COLUMNS:
            target[:] = tile.T
        else:
            for place, values in enumerate(tile):
                target[:, place] = values
        measured.append(Ranges.of(tile.T))
    return reduce(Ranges.merged, measured)
