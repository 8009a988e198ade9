"""SciPy's sparse matrices among the arrays of x and y. Their rows become dense only as they are read."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np
import xxhash

from nextbatch.core.buffers import allocate
from nextbatch.core.counting import expand, pieces
from nextbatch.core.errors import DataError
from nextbatch.core.options import ReadOptions
from nextbatch.core.projection import Projection, RowNumbers
from nextbatch.core.ranges import Ranges
from nextbatch.core.trees import Array, leaves, rebuild
from nextbatch.sources.arrays import ArraySource, as_trees, open_arrays
from nextbatch.sources.row_store import Job
from nextbatch.sources.source import CELLS_PER_JOB, BatchReader, Source, hash_content, refuse_complex
from nextbatch.sources.statistics import Moments, Statistics

_VALUES_MEASURED_AT_ONCE = 1 << 20  # or as many as there are columns, since each piece has a cost for each
_MOST_FILLED = 1 / 32  # of the cells; for more, SciPy on the threads is quicker than NumPy for each batch


class SparseSource(ArraySource):
    """In the row store, each matrix is a view of zeros that takes no memory."""

    def __init__(self, arrays: ArraySource, matrices: Mapping[int, Any]) -> None:
        """`matrices` has one in CSR form for each sparse entry."""
        super().__init__(arrays.schema, arrays.store.arrays, arrays.as_given)
        self.changes, self._matrices = arrays.changes, matrices
        self.name = "a sparse matrix"
        self._places: dict[Projection, tuple[list[int], Array | None]] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A pickle would write out the views of zeros."""
        stored = [
            replace(array, values=array.values[:1]) if entry in self._matrices else array
            for entry, array in enumerate(self.store.arrays)
        ]
        return vars(self) | {"store": type(self.store)(stored)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        stored = list(self.store.arrays)
        for entry, matrix in self._matrices.items():
            stored[entry] = replace(stored[entry], values=_zeros_like(matrix))
        self.store = type(self.store)(stored)

    def read(self, rows: Array, entries: Sequence[int]) -> list[Array]:
        dense = iter(super().read(rows, [entry for entry in entries if entry not in self._matrices]))
        return [
            self._matrices[entry][rows].toarray() if entry in self._matrices else next(dense)
            for entry in entries
        ]

    def reader(self, rows: Array, projections: Sequence[Projection], into: list[Array]) -> Job:
        jobs = [self._reader(rows, *wanted) for wanted in zip(projections, into, strict=True)]
        return lambda: [job()[0] for job in jobs]

    def _reader(self, rows: Array, projection: Projection, out: Array) -> Job:
        if isinstance(projection, RowNumbers):
            out[:, 0] = rows
            return lambda: [out]
        entries, columns = self._place_of(projection)
        if not any(entry in self._matrices for entry in entries):
            return super().reader(rows, [projection], [out])
        if len(entries) > 1 or projection.scaling is not None:
            return Source.reader(self, rows, [projection], [out])
        return partial(_densify, self._matrices[entries[0]], rows, columns, out)

    def batch_reader(self, projection: Projection) -> BatchReader | None:
        entries, columns = self._place_of(projection)
        matrix = self._matrices.get(entries[0])
        if matrix is None or columns is not None or projection.scaling is not None:
            return None
        if matrix.nnz > _MOST_FILLED * math.prod(matrix.shape):
            return None
        return partial(_dense_batches, matrix, projection.dtype)

    def _place_of(self, projection: Projection) -> tuple[list[int], Array | None]:
        """Its entries, and its columns counted from the first of those; None for just that entry's."""
        if projection not in self._places:
            entries = self.schema.entries_at(projection.slots)
            own = self.schema.entry_slots(entries[0])
            is_all = np.array_equal(own, projection.slots)
            self._places[projection] = entries, None if is_all else projection.slots - own[0]
        return self._places[projection]

    def ranges(self, slots: Array) -> Ranges:
        for entry in self.schema.entries_at(slots):
            if entry in self._matrices and entry not in self._entry_ranges:
                self.watch(self.schema.entry_slots(entry))
                self._entry_ranges[entry] = self._measure_entry(entry, [np.arange(len(self))]).ranges
        return super().ranges(slots)

    def measure(self, rows: Iterable[Array]) -> Statistics:
        rows = list(rows)
        self.watch(np.arange(self.schema.slot_count))
        parts = [self._measure_entry(entry, rows) for entry in range(len(self.schema.entries))]
        moments = (
            np.concatenate(of_all)
            for of_all in zip(*(vars(part.moments).values() for part in parts), strict=True)
        )
        statistics = Statistics(Ranges.side_by_side([part.ranges for part in parts]), Moments(*moments))
        return statistics.with_integers_of(self.ranges(np.arange(self.schema.slot_count)))

    def _measure_entry(self, entry: int, rows: Iterable[Array]) -> Statistics:
        matrix, width = self._matrices.get(entry), self.schema.entries[entry].width
        refuse_complex(self.schema.entries[entry].dtype)
        if matrix is None:
            parts = _in_parts(rows, CELLS_PER_JOB // width)
            values = (self.store.arrays[entry].take(part).astype(np.float64) for part in parts)
            return reduce(Statistics.merged, map(Statistics.of, values))
        together = max(_VALUES_MEASURED_AT_ONCE, width) * len(self) // max(matrix.nnz, 1)
        return reduce(Statistics.merged, (_statistics(matrix[part]) for part in _in_parts(rows, together)))

    @cached_property
    def fingerprint(self) -> str:
        return hash_content(self._content(), self.schema)

    def _content(self) -> Iterator[Array]:
        for entry in range(len(self.schema.entries)):
            if entry not in self._matrices:
                yield from self._all_rows(entry)
                continue
            matrix = self._matrices[entry]
            self.watch(self.schema.entry_slots(entry))
            yield np.array(matrix.shape, np.int64)
            yield matrix.indptr.astype(np.int64)
            for places in pieces(matrix.nnz):
                stretch = slice(places[0], places[-1] + 1)
                yield matrix.indices[stretch].astype(np.int64)
                yield matrix.data[stretch]

    @property
    def rows_per_job(self) -> int:
        """A pass over the labels need not look at the other columns."""
        return CELLS_PER_JOB

    def checksum(self, entry: int) -> Hashable:
        if entry not in self._matrices:
            return super().checksum(entry)
        matrix = self._matrices[entry]
        parts = matrix.indptr, matrix.indices, matrix.data
        return tuple(xxhash.xxh3_64_intdigest(np.ascontiguousarray(part).data) for part in parts)


def is_sparse(given: Any) -> bool:
    """By its class's module, so that SciPy is not imported to find out."""
    return any(kind.__module__.startswith("scipy.sparse") for kind in type(given).__mro__)


def has_sparse(x: Any, y: Any) -> bool:
    """A list counts if it begins with a matrix."""
    for given in map(_without_dok, (x, y)):
        parts = given[:1] if isinstance(given, list) else leaves(given)
        if any(map(is_sparse, parts)):
            return True
    return False


def open_sparse(x: Any, y: Any, options: ReadOptions) -> SparseSource:
    x, y = as_trees(*map(_without_dok, (x, y)))
    matrices, stand_ins = {}, []
    for entry, given in enumerate(leaves(x) + leaves(y)):
        if isinstance(given, list) and given and is_sparse(given[0]):
            fix = "scipy.sparse.vstack(x) if they are rows of one matrix, or tuple(x) for several inputs"
            raise DataError.of("this is a list of sparse matrices", fix=fix)
        if is_sparse(given):
            matrices[entry] = _as_csr(given)
            given = _zeros_like(matrices[entry])
        stand_ins.append(given)
    in_order = iter(stand_ins)
    return SparseSource(open_arrays(rebuild(x, in_order), rebuild(y, in_order), options), matrices)


def _without_dok(given: Any) -> Any:
    """A matrix in that format is a dict, and would pass for several inputs."""
    if is_sparse(given):
        return given.tocoo() if given.format == "dok" else given
    if isinstance(given, Mapping):
        return {name: _without_dok(part) for name, part in given.items()}
    return tuple(map(_without_dok, given)) if isinstance(given, tuple) else given


def _as_csr(given: Any) -> Any:
    """With each cell once and in order, so that equal matrices are equal data. The user's is not changed."""
    if given.ndim != 2:
        cause = f"a sparse array must have rows and columns, but this has the shape {given.shape}"
        raise DataError.of(cause, fix="reshape it to (rows, -1), and give the shape of a row as shape=")
    matrix = given.tocsr()
    if not matrix.has_canonical_format or not matrix.data.all():
        matrix = matrix.copy()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    return matrix


def _zeros_like(matrix: Any) -> Array:
    return np.broadcast_to(np.zeros((), matrix.dtype), matrix.shape)


def _densify(matrix: Any, rows: Array, columns: Array | None, out: Array) -> list[Array]:
    chosen = matrix[rows] if columns is None else matrix[rows][:, columns]
    if out.dtype == np.float16:  # which SciPy lacks
        out[:] = chosen.toarray()
    elif len(rows):
        with np.errstate(invalid="ignore"):  # rows that `missing="drop"` leaves out may hold NaN
            chosen.data = chosen.data.astype(out.dtype, copy=False)
        chosen.toarray(out=out)
    return [out]


def _dense_batches(matrix: Any, dtype: np.dtype[Any], batches: Sequence[Array]) -> Iterator[Array]:
    """The rows of all are chosen at once, which takes SciPy little longer than those of one."""
    chosen, width = matrix[np.concatenate(batches)], matrix.shape[1]
    sizes = np.array(list(map(len, batches)))
    places = (width * expand(np.zeros_like(sizes), sizes)).repeat(np.diff(chosen.indptr))
    places += chosen.indices
    bounds = chosen.indptr[np.append(0, sizes.cumsum())].tolist()
    for rows, (start, stop) in zip(batches, pairwise(bounds), strict=True):
        dense = allocate((len(rows) * width,), dtype)
        dense.view(np.uint8).fill(0)
        dense[places[start:stop]] = chosen.data[start:stop]
        yield dense.reshape(len(rows), width)


def _in_parts(rows: Iterable[Array], size: int) -> Iterator[Array]:
    size = max(size, 1)
    for piece in rows:
        yield from (piece[start : start + size] for start in range(0, len(piece), size))


@np.errstate(invalid="ignore", over="ignore")
def _statistics(matrix: Any) -> Statistics:
    """Of all cells: those that are stored, and the zeros that are not."""
    rows, width = matrix.shape
    columns, values = matrix.indices, matrix.data.astype(np.float64)
    has_zero = np.bincount(columns, minlength=width) < rows
    of_each = Ranges.of(matrix.data[None])  # as if each stored value were a column

    def count(marks: Array) -> Array:
        return np.bincount(columns[marks], minlength=width)

    low, high = np.where(has_zero, 0, np.inf), np.where(has_zero, 0, -np.inf)
    np.minimum.at(low, columns, of_each.low)
    np.maximum.at(high, columns, of_each.high)
    is_missing, fractional = of_each.missing > 0, count(of_each.fractional) > 0
    rounds32 = (count(of_each.rounds32) > 0) & ~fractional
    ranges = Ranges(
        low=low,
        high=high,
        missing=count(is_missing),
        fractional=fractional,
        rounds32=rounds32,
        rounds64=count(of_each.rounds64) > 0,
        overflows32=count(of_each.overflows32) > 0,
        provisional32=rounds32 & (matrix.dtype.kind == "f"),
        released32=rounds32,
    )
    present = rows - ranges.missing
    columns, values = columns[~is_missing], values[~is_missing]
    mean = np.bincount(columns, values, width) / np.maximum(present, 1)
    zeros = present - np.bincount(columns, minlength=width)
    squares = np.bincount(columns, (values - mean[columns]) ** 2, width) + zeros * mean**2
    return Statistics(ranges, Moments(present, mean, squares))
