"""How the cells of a line reach the arrays of some projections."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nextbatch.core.projection import Projection
from nextbatch.core.trees import Array
from nextbatch.sources.csv.kernels import interface
from nextbatch.sources.csv.kernels.interface import DTYPES
from nextbatch.sources.csv.kernels.vectors import VECTOR_WIDTH
from nextbatch.sources.csv.parser import NO_REQUEST, Parser, ParseSettings, widths_of


class ColumnMap:
    """A parser for just the columns that the projections need, and the runs of cells that go to each."""

    def __init__(self, settings: ParseSettings, projections: Sequence[Projection]) -> None:
        # A slot is one value of a row, so a column of lists has several.
        widths = widths_of(settings.wanted)
        ends = widths.cumsum()
        first_slots = ends - widths
        all_columns = [ends.searchsorted(projection.slots, side="right") for projection in projections]
        needed = np.unique(np.concatenate(all_columns))
        self.parser = Parser(settings.dialect, settings.wanted[needed], settings.options)

        all_cells = []
        for projection, columns in zip(projections, all_columns, strict=True):
            place_in_list = projection.slots - first_slots[columns]
            all_cells.append(self.parser.places[needed.searchsorted(columns)] + place_in_list)
        self.runs = Runs(projections, all_cells)


class Runs:
    """What the kernel needs to write each projection from its cells of a row."""

    def __init__(self, projections: Sequence[Projection], all_cells: Sequence[Array]) -> None:
        tables, scalings, scaled_cells = [], [], 0
        for projection, cells in zip(projections, all_cells, strict=True):
            tables.append(_runs_of(cells, projection, scaled_cells))
            scaling = projection.scaling
            if scaling is not None:
                scalings.append(np.array([scaling.fill, scaling.shift, scaling.divisor]))
                scaled_cells += len(cells)
        self._runs = np.concatenate([*tables, NO_REQUEST.runs])
        self._projection_of_run = np.arange(len(tables)).repeat([len(table) for table in tables])
        padding = np.ones((3, VECTOR_WIDTH))  # the last vector loads past the end
        self.scaling = np.concatenate([*scalings, padding], axis=1)

    def table(self, arrays: Sequence[Array]) -> Array:
        """The kernel's table for writing into an array for each projection."""
        addresses = np.array([array.ctypes.data for array in arrays], np.int64)
        runs = self._runs.copy()
        runs[:, interface.RUN_ADDRESS] += addresses[self._projection_of_run]
        return runs


def _runs_of(cells: Array, projection: Projection, scaling_place: int) -> Array:
    """The stretches of neighbours among `cells`. Their addresses count from the output's start."""
    dtype = written_dtype(projection)
    starts = np.append(0, np.flatnonzero(np.diff(cells) != 1) + 1)
    runs = np.empty((len(starts), interface.RUN_FIELDS), np.int64)
    runs[:, interface.RUN_FIRST_CELL] = cells[starts]
    runs[:, interface.RUN_CELLS] = np.diff(starts, append=len(cells))
    runs[:, interface.RUN_ADDRESS] = starts * dtype.itemsize
    runs[:, interface.RUN_ROW_BYTES] = len(cells) * dtype.itemsize
    runs[:, interface.RUN_DTYPE] = DTYPES.index(dtype)
    if projection.scaling is None:
        runs[:, interface.RUN_SCALING] = interface.UNSCALED
    else:
        runs[:, interface.RUN_SCALING] = scaling_place + starts
    return runs


def written_dtype(projection: Projection) -> np.dtype[Any]:
    """What the kernel writes. Rarer dtypes are cast from it afterwards."""
    if projection.dtype in DTYPES:
        return projection.dtype
    if projection.dtype == np.uint64 and projection.scaling is None:
        return np.dtype(np.int64)  # float64 would round the large ones
    return np.dtype(np.float64)


def written_arrays(projections: Sequence[Projection], into: Sequence[Array]) -> list[Array]:
    """What the kernel writes to: each array of `into`, or a stand-in where it cannot write the dtype."""
    dtypes = map(written_dtype, projections)
    return [
        out if out.dtype == dtype else np.empty(out.shape, dtype)
        for out, dtype in zip(into, dtypes, strict=True)
    ]


def cast_written(written: Sequence[Array], into: Sequence[Array]) -> None:
    for values, out in zip(written, into, strict=True):
        if values is not out:
            with np.errstate(invalid="ignore"):
                out[:] = values
