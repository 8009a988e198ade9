"""How the cells of a line reach the arrays of some projections."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from nextbatch.core.schema import Projection
from nextbatch.core.trees import Array
from nextbatch.sources.csv.kernels.interface import DTYPES
from nextbatch.sources.csv.parser import Parser, ParseSettings, widths_of


class ColumnMap:
    def __init__(self, settings: ParseSettings, projections: Sequence[Projection]) -> None:
        widths = widths_of(settings.wanted)
        ends = widths.cumsum()
        owners = [ends.searchsorted(projection.slots, side="right") for projection in projections]
        needed = np.unique(np.concatenate(owners))
        self.parser = Parser(settings.dialect, settings.wanted[needed], settings.options)
        runs, scalings, place = [], [], 0
        for number, (projection, owner) in enumerate(zip(projections, owners, strict=True)):
            cells = self.parser.places[needed.searchsorted(owner)] + projection.slots - (ends - widths)[owner]
            size, dtype = written_dtype(projection).itemsize, DTYPES.index(written_dtype(projection))
            for start, stop in pairwise([0, *(np.flatnonzero(np.diff(cells) != 1) + 1).tolist(), len(cells)]):
                scaled = -1 if projection.scaling is None else place + start
                runs.append(
                    (cells[start], stop - start, start * size, len(cells) * size, dtype, scaled, number)
                )
            if projection.scaling is not None:
                scalings.append(
                    np.array([projection.scaling.fill, projection.scaling.shift, projection.scaling.divisor])
                )
                place += len(cells)
        table = np.array(runs, np.int64)
        self._runs, self._pick_of_run = np.ascontiguousarray(table[:, :-1]), table[:, -1]
        self.scaling = np.concatenate([*scalings, np.ones((3, 8))], axis=1)  # spare lanes load past the end

    def runs(self, arrays: Sequence[Array]) -> Array:
        """The kernel's table for writing into an array for each projection."""
        runs = self._runs.copy()
        runs[:, 2] += np.array([array.ctypes.data for array in arrays])[self._pick_of_run]
        return runs


def written_dtype(projection: Projection) -> np.dtype[Any]:
    """What the kernel writes. Rarer dtypes are cast from it afterwards."""
    if projection.dtype in DTYPES:
        return projection.dtype
    return np.dtype(np.int64 if projection.dtype == np.uint64 and projection.scaling is None else np.float64)
