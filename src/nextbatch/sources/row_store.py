"""The row store: decoded rows in row-major NumPy arrays, in memory or mapped from a file.

All rows that are not parsed on each read lie in one: a user's arrays, a table, the rows that are kept between
epochs, and the pools of a shuffle. Nothing here waits for a compiler.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO, Self, TypeAlias

import numpy as np

from nextbatch.core.buffers import PAGE, Allocate
from nextbatch.core.projection import Projection, row_bytes
from nextbatch.core.trees import Array
from nextbatch.storage.cache_folder import require_space
from nextbatch.storage.local import LocalFile
from nextbatch.storage.spill import take_rows

Job: TypeAlias = Callable[[], list[Array]]  # runs once, often on another thread
Reader: TypeAlias = Callable[[Array, Sequence[Projection], list[Array]], Job]
CopyRows: TypeAlias = Callable[[Array, Array, Array], object]  # as `out[:] = values[rows]`

_CELLS_PER_TILE = 1 << 16  # cast and scaled together, within the CPU's cache
# Mapped pages belong to the system's cache, but count towards the size of the process, by which some
# schedulers kill a job. Letting go of them costs more than the copy, so it is done only for larger files.
LEFT_MAPPED = 4 << 30
_take = partial(take_rows, left_mapped=LEFT_MAPPED)


@dataclass(frozen=True, eq=False)
class StoredArray:
    """One projection of all rows."""

    values: Array  # rows first; any further axes are read flat
    holds: Projection
    file: LocalFile | None = None  # that it is mapped from

    def take(self, rows: Array) -> Array:
        return _take(self.values, rows).reshape(len(rows), len(self.holds.slots))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle names a file that is mapped read-only, rather than holding all of it."""
        values = self.values
        if not isinstance(values, np.memmap) or values.mode != "r" or not values.filename:
            return StoredArray, (values, self.holds)
        if not values.flags.c_contiguous and self.file is None:
            return StoredArray, (values, self.holds)
        whole: Any = values
        while isinstance(whole.base, np.memmap):  # a slice keeps the offset of the whole
            whole = whole.base
        offset = whole.offset + values.ctypes.data - whole.ctypes.data
        order = "C" if values.flags.c_contiguous else "F"
        return _mapped, (self.file or values.filename, self.holds, offset, values.shape, order)


def _mapped(
    place: LocalFile | str, holds: Projection, offset: int, shape: tuple[int, ...], order: Any = "C"
) -> StoredArray:
    if not isinstance(place, LocalFile):
        return StoredArray(np.memmap(place, holds.dtype, "r", offset, shape, order), holds)
    os.close(place.open())
    return StoredArray(np.memmap(place.path, holds.dtype, "r", offset, shape, order), holds, place)


@dataclass(frozen=True)
class _Copy:
    """Some columns of one array, and where they go in a projection's array."""

    stored: StoredArray
    origin: Array | slice
    target: Array | slice


class RowStore:
    """It gives any projection of its slots: as a plain copy if it holds that very one, or else converted."""

    def __init__(self, stored_arrays: Sequence[StoredArray], copy_rows: CopyRows = _take) -> None:
        self.arrays, self._copy_rows = stored_arrays, copy_rows
        self._by_projection = {stored.holds: stored for stored in stored_arrays}
        self._files = [stored.file for stored in stored_arrays if stored.file is not None]
        self._copies: dict[bytes, list[_Copy]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return RowStore, (self.arrays, self._copy_rows)

    @classmethod
    def empty(
        cls,
        layout: Iterable[Projection],
        rows: int,
        allocate: Allocate = np.empty,
        copy_rows: CopyRows = _take,
    ) -> Self:
        """In memory, with an array for each projection, still to be filled."""
        stored_arrays = [
            StoredArray(allocate((rows, len(holds.slots)), holds.dtype), holds) for holds in layout
        ]
        return cls(stored_arrays, copy_rows)

    @classmethod
    def from_file(cls, file: LocalFile) -> tuple[Self, dict[str, Any]]:
        """What a RowWriter wrote, and its notes."""
        with file.stream() as stream:
            stream.seek(file.size - 8)
            stream.seek(int.from_bytes(stream.read(8), "little"))
            contents = json.loads(stream.read()[:-8])
        stored_arrays = []
        for slots, dtype, offset in contents["arrays"]:
            holds = Projection(np.array(slots, np.int64), np.dtype(dtype))
            stored_arrays.append(_mapped(file, holds, offset, (contents["rows"], len(slots))))
        return cls(stored_arrays), contents["notes"]

    def __len__(self) -> int:
        return len(self.arrays[0].values)

    @property
    def nbytes(self) -> int:
        return sum(stored.values.nbytes for stored in self.arrays)

    def filling(self, reader: Reader, parts: Iterable[Array]) -> Iterator[Job]:
        """Jobs that read each part of a source's rows into the next rows of the store."""
        layout = [stored.holds for stored in self.arrays]
        start = 0
        for rows in parts:
            yield reader(rows, layout, [stored.values[start : start + len(rows)] for stored in self.arrays])
            start += len(rows)

    def cast(self, layout: Sequence[Projection]) -> "RowStore":
        """The same arrays in other dtypes."""
        with np.errstate(invalid="ignore"):  # as in `_convert`
            stored_arrays = [
                StoredArray(stored.values.astype(holds.dtype, copy=False), holds)
                for stored, holds in zip(self.arrays, layout, strict=True)
            ]
        return RowStore(stored_arrays, self._copy_rows)

    def values(self, projection: Projection) -> Array:
        """All rows of a projection that the store was made for."""
        return self._by_projection[projection].values

    def reader(self, rows: Array, projections: Sequence[Projection], into: list[Array]) -> Job:
        plain, converted = [], []
        for projection, out in zip(projections, into, strict=True):
            if (stored := self._by_projection.get(projection)) is not None:
                plain.append((stored.values, out.reshape(len(rows), *stored.values.shape[1:])))
            else:
                converted.append((projection, self._copies_for(projection.slots), out))
        return partial(self._read, rows, plain, converted, into)

    def verify(self) -> None:
        """Refuse files that have changed. Touching a mapped page of a truncated one kills the process."""
        for file in self._files:
            os.close(file.open())

    def _read(
        self,
        rows: Array,
        plain: list[tuple[Array, Array]],
        converted: list[tuple[Projection, list[_Copy], Array]],
        results: list[Array],
    ) -> list[Array]:
        self.verify()
        for values, out in plain:
            self._copy_rows(values, rows, out)
        if converted:
            _convert(rows, converted)
        self.verify()
        return results

    def _copies_for(self, slots: Array) -> list[_Copy]:
        key = slots.tobytes()
        if key not in self._copies:
            copies = []
            for stored in self.arrays:
                place_of_slot = np.full(max(stored.holds.slots.max(), slots.max()) + 1, -1)
                place_of_slot[stored.holds.slots] = np.arange(len(stored.holds.slots))
                origin = place_of_slot[slots]
                target = np.flatnonzero(origin >= 0)
                if len(target):
                    copies.append(_Copy(stored, _as_slice(origin[target]), _as_slice(target)))
            self._copies[key] = copies
        return self._copies[key]


class RowWriter:
    """Writes a row store to a file: the arrays, then their description as JSON, then where that starts."""

    def __init__(self, out: BinaryIO, layout: Sequence[Projection], rows: int) -> None:
        self._out, self._layout, self._rows = out, layout, rows
        self._offsets, self._end = [], 0
        for holds in layout:
            self._offsets.append(self._end)
            self._end += rows * row_bytes([holds])
            self._end += -self._end % PAGE
        require_space(os.path.dirname(out.name), self._end)

    def write(self, first_row: int, arrays: Sequence[Array]) -> None:
        """Some consecutive rows of each array."""
        for holds, offset, array in zip(self._layout, self._offsets, arrays, strict=True):
            self._out.seek(offset + first_row * row_bytes([holds]))
            self._out.write(array.data)

    def finish(self, notes: Mapping[str, Any]) -> None:
        stored_arrays = [
            [holds.slots.tolist(), holds.dtype.str, offset]
            for holds, offset in zip(self._layout, self._offsets, strict=True)
        ]
        self._out.seek(self._end)
        self._out.write(json.dumps({"rows": self._rows, "arrays": stored_arrays, "notes": notes}).encode())
        self._out.write(self._end.to_bytes(8, "little"))


@np.errstate(invalid="ignore")  # rows that `missing="drop"` leaves out may hold NaN in an integer column
def _convert(rows: Array, wanted: list[tuple[Projection, list[_Copy], Array]]) -> None:
    """Choose, scale and cast columns, a tile of rows at a time."""
    stored_arrays = {copy.stored for _, copies, _ in wanted for copy in copies}
    step = max(1, _CELLS_PER_TILE // sum(len(stored.holds.slots) for stored in stored_arrays))
    for start in range(0, len(rows), step):
        tiles = {stored: stored.take(rows[start : start + step]) for stored in stored_arrays}
        for projection, copies, out in wanted:
            target = out[start : start + step]
            values = target if projection.scaling is None else np.empty(target.shape)
            for copy in copies:
                values[:, copy.target] = tiles[copy.stored][:, copy.origin]
            if projection.scaling is not None:
                projection.scaling.apply(values)
                target[:] = values


def _as_slice(positions: Array) -> Array | slice:
    """NumPy copies a slice several times faster than a list of positions."""
    if (np.diff(positions) == 1).all():
        return slice(int(positions[0]), int(positions[-1]) + 1)
    return positions
