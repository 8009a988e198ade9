"""How a file's rows are packed for the cache: the form of each slot, and the way back into a batch."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from nextbatch.core.buffers import allocate
from nextbatch.core.projection import Projection
from nextbatch.core.ranges import FLOAT64_EXACT, Ranges
from nextbatch.core.trees import Array
from nextbatch.sources.csv.column_map import Runs, written_dtype
from nextbatch.sources.csv.kernels import packed_rows
from nextbatch.sources.csv.kernels.interface import DTYPES
from nextbatch.sources.csv.kernels.packed_rows import FORMS, PADDING, WORD, Moves, Slab, Stored, pack, unpack
from nextbatch.sources.csv.kernels.vectors import VECTOR_WIDTH
from nextbatch.sources.csv.parser import NO_REQUEST, read_only
from nextbatch.sources.row_store import Reader
from nextbatch.sources.source import arrays_for

_FLOAT32, _INT64, _FLOAT64 = (FORMS.index(np.dtype(name)) for name in ("float32", "int64", "float64"))
_SIZES = np.array([form.itemsize for form in FORMS])
_LONG_RUN = 4 * VECTOR_WIDTH  # slots of one form that are worth a group of their own
_SLAB_CELLS = 2048  # they stay in the CPU's nearest cache


def forms_for(ranges: Ranges, projections: Sequence[Projection]) -> Array:
    """For each slot, the narrowest of FORMS, by position, from which the projections get every bit."""
    needs_all_digits = np.zeros(len(ranges.low), bool)
    is_int64 = np.zeros(len(ranges.low), bool)
    for projection in projections:
        if written_dtype(projection) == np.int64 and projection.scaling is None:
            is_int64[projection.slots] = True
        if written_dtype(projection) != np.float32:
            needs_all_digits[projection.slots] = True
        elif projection.scaling is not None:
            needs_all_digits[projection.slots[projection.scaling.rescaled]] = True
    loses_digits = ranges.fractional | ranges.rounds32
    forms = np.where(needs_all_digits & loses_digits, _FLOAT64, _FLOAT32).astype(np.uint8)
    forms[is_int64 & (ranges.largest >= FLOAT64_EXACT)] = _INT64
    is_whole = ~ranges.fractional & (ranges.missing == 0)
    for form in (np.int32, np.int16, np.uint16, np.int8, np.uint8):
        limits = np.iinfo(form)
        forms[is_whole & (ranges.low >= limits.min) & (ranges.high <= limits.max)] = FORMS.index(
            np.dtype(form)
        )
    return forms


def can_serve(forms: Array, ranges: Ranges, projections: Sequence[Projection]) -> bool:
    """Whether rows in these forms give every bit of the projections."""
    needed = forms_for(ranges, projections)
    suffices = (forms == needed) | ((forms == _FLOAT64) & (needed == _FLOAT32))
    return all(suffices[projection.slots].all() for projection in projections)


class RowPacker:
    """The layout of a packed row. Its values lie form after form, and within a form in the order of slots."""

    def __init__(self, forms: Array) -> None:
        self.forms = forms
        order = forms.argsort(kind="stable")
        sizes = _SIZES[forms[order]]
        self.offsets = np.empty(len(forms), np.int64)
        self.offsets[order] = sizes.cumsum() - sizes
        self.row_bytes = math.ceil(int(sizes.sum()) / WORD) * WORD + WORD

    def packed(self, parse: Reader, rows: Array) -> tuple[Array, int]:
        """Some consecutive rows as bytes, and how many of them had to be left out."""
        projections, table = self._parsed_as
        parsed = parse(rows, projections, arrays_for(projections, len(rows)))()
        out = allocate((len(rows) * self.row_bytes + PADDING,), np.dtype(np.uint8))
        left_out = pack(table.moves(parsed), int(rows[0]), len(rows), self.row_bytes, out)
        return out[:-PADDING], left_out

    @cached_property
    def _parsed_as(self) -> tuple[list[Projection], "_MoveTable"]:
        slots, is_large = np.arange(len(self.forms)), self.forms == _INT64
        wanted = (
            Projection(slots[~is_large], np.dtype(np.float64)),
            Projection(slots[is_large], np.dtype(np.int64)),
        )
        projections = [projection for projection in wanted if len(projection.slots)]
        return projections, _MoveTable(self, projections)


class RowUnpacker:
    """From packed rows to some projections. What is scaled goes through the parser's own last stage."""

    def __init__(self, packer: RowPacker, projections: Sequence[Projection]) -> None:
        self._direct = [number for number, each in enumerate(projections) if each.scaling is None]
        self._scaled = [number for number, each in enumerate(projections) if each.scaling is not None]
        moved = [projections[number] for number in self._direct]
        scaled = [projections[number] for number in self._scaled]
        # A row of the slab has the scaled projections side by side.
        ends = np.cumsum([0, *(len(projection.slots) for projection in scaled)])
        self._runs = Runs(scaled, [np.arange(start, stop) for start, stop in pairwise(ends)])
        if scaled:
            moved.append(Projection(np.concatenate([each.slots for each in scaled]), np.dtype(np.float64)))
        self._table = _MoveTable(packer, moved)
        self._direct_groups = int((self._table.array_of_group < len(self._direct)).sum())
        self._slab_rows = read_only(np.arange(max(1, _SLAB_CELLS // len(packer.forms))))
        self._firsts = (self._slab_rows * ends[-1]).astype(np.uint32)
        self._slab_cells = len(self._slab_rows) * int(ends[-1]) + VECTOR_WIDTH

    def job(
        self, stored: Stored, rows: Array, written: Sequence[Array], outcomes: Array
    ) -> Callable[[], int]:
        """It fills an array of `written` for each projection, and counts the rows that it could not."""
        addresses, numbers = np.empty(len(self._slab_rows) + 1, np.int64), np.empty_like(self._slab_rows)
        slab = Slab(addresses, numbers, np.zeros(self._slab_cells), self._firsts)
        moves = self._table.moves([*(written[number] for number in self._direct), slab.values])
        request = NO_REQUEST._replace(
            rows=self._slab_rows,
            targets=read_only(numbers),
            runs=self._runs.table([written[number] for number in self._scaled]),
            scaling=self._runs.scaling,
        )
        return partial(unpack, stored, moves, self._direct_groups, slab, request, read_only(rows), outcomes)


class _MoveTable:
    """The kernel's table for moving values between packed rows and an array for each projection."""

    def __init__(self, packer: RowPacker, projections: Sequence[Projection]) -> None:
        all_groups, all_places, first = [], [], 0
        for projection in projections:
            places = packer.offsets[projection.slots].argsort(kind="stable")
            slots, dtype = projection.slots[places], written_dtype(projection)
            groups = _groups_of(packer.forms[slots], packer.offsets[slots], places)
            groups[:, packed_rows.GROUP_FIRST] += first
            groups[:, packed_rows.GROUP_DTYPE] = DTYPES.index(dtype)
            groups[:, packed_rows.GROUP_ROW_BYTES] = len(slots) * dtype.itemsize
            all_groups.append(groups)
            all_places.append(places)
            first += len(places)
        self._groups, self._places = np.concatenate(all_groups), np.concatenate(all_places).astype(np.uint32)
        self.array_of_group = np.arange(len(projections)).repeat([len(groups) for groups in all_groups])

    def moves(self, arrays: Sequence[Array]) -> Moves:
        groups = self._groups.copy()
        groups[:, packed_rows.GROUP_ADDRESS] = np.array([array.ctypes.data for array in arrays])[
            self.array_of_group
        ]
        return Moves(groups, self._places)


def _groups_of(forms: Array, offsets: Array, places: Array) -> Array:
    """For values in their packed order: a group for each long run of places, and one for all between two."""
    must_start = np.append(True, (forms[1:] != forms[:-1]) | (np.diff(offsets) != _SIZES[forms[:-1]]))
    runs = np.flatnonzero(must_start | np.append(True, np.diff(places) != 1))
    is_long = np.diff(runs, append=len(places)) >= _LONG_RUN
    firsts = runs[must_start[runs] | is_long | np.roll(is_long, 1)]
    groups = np.zeros((len(firsts), packed_rows.GROUP_FIELDS), np.int64)
    groups[:, packed_rows.GROUP_FORM] = forms[firsts]
    groups[:, packed_rows.GROUP_OFFSET] = offsets[firsts]
    groups[:, packed_rows.GROUP_FIRST] = firsts
    groups[:, packed_rows.GROUP_COUNT] = np.diff(firsts, append=len(places))
    groups[:, packed_rows.GROUP_IS_RUN] = np.diff(runs.searchsorted(firsts), append=len(runs)) == 1
    return groups
