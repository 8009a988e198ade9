"""How the cells of a line reach the arrays of some picks."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from nextbatch.schema import Array, Pick
from nextbatch.sources.csv.forms import Form
from nextbatch.sources.csv.kernels.shapes import DTYPES
from nextbatch.sources.csv.parser import Parser, widths_of


class Routes:
    def __init__(self, form: Form, picks: Sequence[Pick]) -> None:
        widths = widths_of(form.wanted)
        ends = widths.cumsum()
        owners = [ends.searchsorted(pick.slots, side="right") for pick in picks]
        needed = np.unique(np.concatenate(owners))
        self.parser = Parser(form.dialect, form.wanted[needed], form.options)
        runs, scalings, place = [], [], 0
        for number, (pick, owner) in enumerate(zip(picks, owners, strict=True)):
            cells = self.parser.places[needed.searchsorted(owner)] + pick.slots - (ends - widths)[owner]
            size, dtype = written_dtype(pick).itemsize, DTYPES.index(written_dtype(pick))
            for start, stop in pairwise([0, *(np.flatnonzero(np.diff(cells) != 1) + 1).tolist(), len(cells)]):
                scaled = -1 if pick.scaling is None else place + start
                runs.append(
                    (cells[start], stop - start, start * size, len(cells) * size, dtype, scaled, number)
                )
            if pick.scaling is not None:
                scalings.append(np.array([pick.scaling.fill, pick.scaling.shift, pick.scaling.divisor]))
                place += len(cells)
        table = np.array(runs, np.int64)
        self._runs, self._pick_of_run = np.ascontiguousarray(table[:, :-1]), table[:, -1]
        self.scaling = np.concatenate([*scalings, np.ones((3, 8))], axis=1)  # spare lanes load past the end

    def runs(self, arrays: Sequence[Array]) -> Array:
        """The kernel's table for writing into an array for each pick."""
        runs = self._runs.copy()
        runs[:, 2] += np.array([array.ctypes.data for array in arrays])[self._pick_of_run]
        return runs


def written_dtype(pick: Pick) -> np.dtype[Any]:
    """What the kernel writes. Rarer dtypes are cast from it afterwards."""
    if pick.dtype in DTYPES:
        return pick.dtype
    return np.dtype(np.int64 if pick.dtype == np.uint64 and pick.scaling is None else np.float64)
