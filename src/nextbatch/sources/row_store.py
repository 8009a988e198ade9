"""The row store: decoded rows in row-major NumPy arrays, in memory or in a file.

All rows that are not parsed on each read lie in one: a user's arrays, a table, the rows that are kept between
epochs, and the pools of a shuffle. Rows in memory never wait for a compiler.
"""

import json
import mmap
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, BinaryIO, Self, TypeAlias

import numpy as np

from nextbatch.core.buffers import PAGE, Allocate
from nextbatch.core.counting import as_slice
from nextbatch.core.errors import DataError
from nextbatch.core.projection import Projection, row_bytes
from nextbatch.core.schema import WIDE_CELLS
from nextbatch.core.trees import Array
from nextbatch.storage.cache_folder import require_space
from nextbatch.storage.file_rows import FileRows, TakeRows
from nextbatch.storage.local import LocalFile
from nextbatch.storage.mapping import COMPILER_BYTES, MAPPED_BEYOND_MEMORY, writers_held_off
from nextbatch.storage.spill import take_rows

Job: TypeAlias = Callable[[], list[Array]]  # runs once, often on another thread
Reader: TypeAlias = Callable[[Array, Sequence[Projection], list[Array]], Job]
CopyRows: TypeAlias = Callable[[Array, Array, Array], object]  # as `out[:] = values[rows]`

_CELLS_PER_TILE = 1 << 16  # cast and scaled together, within the CPU's cache
_TILES_PER_READ = 8  # of a file, where each read begins with several system calls
# Of a map that the user has made. Letting go of its pages costs more than the copy, so up to this size they
# are left, like any array that the user holds.
LEFT_MAPPED = 4 << 30
_take = partial(take_rows, left_mapped=LEFT_MAPPED)
_kept_bytes: dict[int, int] = {}  # of each live store that was made in memory, and so takes up `memory`


@dataclass(frozen=True, eq=False)
class StoredArray:
    """One projection of all rows."""

    values: Array  # rows first; any further axes are read flat
    holds: Projection
    file: LocalFile | None = None  # then `values` is a memmap that only says where they lie; never touch it

    def take(self, rows: Array) -> Array:
        with self.reading() as take:
            return self.taken_with(take, rows)

    def taken_with(self, take: TakeRows, rows: Array) -> Array:
        out = np.empty((len(rows), *self.values.shape[1:]), self.values.dtype)
        take(rows, out)
        return out.reshape(len(rows), len(self.holds.slots))

    def reading(self) -> AbstractContextManager[TakeRows]:
        if self.in_file is not None:
            return self.in_file.reading()
        if self.is_mapped:
            return _reading_own_map(self.values)
        return nullcontext(partial(_take, self.values))

    @property
    def is_mapped(self) -> bool:
        return isinstance(self.values, np.memmap) and self.values.filename is not None

    @cached_property
    def in_file(self) -> FileRows | None:
        if self.file is None or not self.values.flags.c_contiguous:
            return None
        row_bytes = len(self.holds.slots) * self.values.itemsize
        return FileRows(self.file, _offset_of(self.values), len(self.values), row_bytes)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle names a file that is mapped read-only, rather than holding all of it."""
        values = self.values
        if not isinstance(values, np.memmap) or values.mode != "r" or not values.filename:
            return StoredArray, (values, self.holds)
        if not values.flags.c_contiguous and self.file is None:
            return StoredArray, (values, self.holds)
        order = "C" if values.flags.c_contiguous else "F"
        return _mapped, (self.file or values.filename, self.holds, _offset_of(values), values.shape, order)


def _whole_map(values: Array) -> Any:
    whole = values
    while isinstance(whole.base, np.memmap):
        whole = whole.base
    return whole


def _offset_of(values: Array) -> int:
    """In its file. A slice of a memmap keeps the `offset` of the whole."""
    whole = _whole_map(values)
    return int(whole.offset + values.ctypes.data - whole.ctypes.data)


@contextmanager
def _reading_own_map(values: Array) -> Iterator[TakeRows]:
    """The user's array may change, like any other. But its file must not end before it does."""
    whole = _whole_map(values)
    with ExitStack() as stack:
        with suppress(OSError):  # it may have been deleted, which does the map no harm
            descriptor = stack.enter_context(open(whole.filename, "rb", buffering=0)).fileno()
            stack.enter_context(writers_held_off(descriptor, os.fstat(descriptor).st_dev))
        if isinstance(whole.base, mmap.mmap) and whole.base.size() < whole.offset + whole.nbytes:
            raise DataError.of(
                "the file has been cut short since it was mapped",
                where=str(whole.filename),
                fix="map it and load it again once nothing is writing to it",
            )
        yield partial(_take, values)


def _mapped(
    place: LocalFile | str, holds: Projection, offset: int, shape: tuple[int, ...], order: Any = "C"
) -> StoredArray:
    if not isinstance(place, LocalFile):
        return StoredArray(np.memmap(place, holds.dtype, "r", offset, shape, order), holds)
    with place.opened():
        return StoredArray(np.memmap(place.path, holds.dtype, "r", offset, shape, order), holds, place)


@dataclass(frozen=True)
class _Copy:
    """Some columns of one array, and where they go in a projection's array."""

    stored: StoredArray
    origin: Array | slice
    target: Array | slice


class RowStore:
    """It gives any projection of its slots: as a plain copy if it holds that very one, or else converted."""

    def __init__(
        self, stored_arrays: Sequence[StoredArray], copy_rows: CopyRows = _take, memory: int = 0
    ) -> None:
        self.arrays, self._copy_rows = stored_arrays, copy_rows
        self.memory = memory  # that pages of its files may take up, as far as no kept rows do
        self._by_projection = {stored.holds: stored for stored in stored_arrays}
        self._mapped = [stored for stored in stored_arrays if stored.is_mapped]
        self._copies: dict[bytes, list[_Copy]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return RowStore, (self.arrays, self._copy_rows, self.memory)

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
        store = cls(stored_arrays, copy_rows)
        # Any other belongs to a pool, for which `_share_out_maps` leaves all of `memory`.
        if allocate is np.empty:
            _kept_bytes[id(store)] = store.nbytes
            weakref.finalize(store, _kept_bytes.pop, id(store)).atexit = False
        return store

    @classmethod
    def from_file(cls, file: LocalFile, memory: int = 0) -> tuple[Self, dict[str, Any]]:
        """What a RowWriter wrote, and its notes."""
        with file.stream() as stream:
            stream.seek(file.size - 8)
            stream.seek(int.from_bytes(stream.read(8), "little"))
            contents = json.loads(stream.read()[:-8])
        stored_arrays = []
        for slots, dtype, offset in contents["arrays"]:
            holds = Projection(np.array(slots, np.int64), np.dtype(dtype))
            stored_arrays.append(_mapped(file, holds, offset, (contents["rows"], len(slots))))
        return cls(stored_arrays, memory=memory), contents["notes"]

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

    def __contains__(self, projection: Projection) -> bool:
        return projection in self._by_projection

    def values(self, projection: Projection) -> Array:
        """All rows of a projection that the store was made for."""
        return self._by_projection[projection].values

    def reader(self, rows: Array, projections: Sequence[Projection], into: list[Array]) -> Job:
        plain, converted = [], []
        for projection, out in zip(projections, into, strict=True):
            if (stored := self._by_projection.get(projection)) is not None:
                plain.append((stored, out.reshape(len(rows), *stored.values.shape[1:])))
            else:
                converted.append((projection, self._copies_for(projection.slots), out))
        if self._mapped:
            self._share_out_maps()
        return partial(self._read, rows, plain, converted, into)

    def verify(self) -> None:
        """Refuse files that have changed."""
        for stored in self._mapped:
            if stored.file is not None:
                os.close(stored.file.open())

    def _share_out_maps(self) -> None:
        """The smallest arrays first, since a read for each label would cost as much as one for each row."""
        room = MAPPED_BEYOND_MEMORY
        if sum(len(stored.holds.slots) for stored in self.arrays) >= WIDE_CELLS:  # these need no pools
            room += max(0, self.memory - sum(list(_kept_bytes.values())))
        in_files = [stored.in_file for stored in self._mapped if stored.in_file is not None]
        if sum(rows.nbytes for rows in in_files) <= room + COMPILER_BYTES:
            room += COMPILER_BYTES  # with all rows mapped, no kernel is needed
        for rows in sorted(in_files, key=lambda rows: rows.nbytes):
            room -= rows.allow_map(room)

    def _read(
        self,
        rows: Array,
        plain: list[tuple[StoredArray, Array]],
        converted: list[tuple[Projection, list[_Copy], Array]],
        results: list[Array],
    ) -> list[Array]:
        for stored, out in plain:
            if stored in self._mapped:
                with stored.reading() as take:
                    take(rows, out)
            else:
                self._copy_rows(stored.values, rows, out)
        if converted:
            with ExitStack() as stack:
                needed = {copy.stored for _, copies, _ in converted for copy in copies}
                _convert(
                    rows, converted, {stored: stack.enter_context(stored.reading()) for stored in needed}
                )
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
                    copies.append(_Copy(stored, as_slice(origin[target]), as_slice(target)))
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
def _convert(
    rows: Array, wanted: list[tuple[Projection, list[_Copy], Array]], takes: Mapping[StoredArray, TakeRows]
) -> None:
    """Choose, scale and cast columns, a tile of rows at a time."""
    divisors = [_float32_divisor(projection, copies) for projection, copies, _ in wanted]
    for places, tiles in _tiles(rows, takes):
        for (projection, copies, out), divisor in zip(wanted, divisors, strict=True):
            target = out[places]
            if projection.scaling is not None and _are_small_integers(projection, copies):
                integers = tiles[copies[0].stored][:, copies[0].origin]  # which have no gaps to fill
                if divisor is None:
                    np.divide(integers - projection.scaling.shift, projection.scaling.divisor, out=target)
                else:
                    np.divide(integers, divisor, out=target)
                continue
            values = target if projection.scaling is None else np.empty(target.shape)
            for copy in copies:
                values[:, copy.target] = tiles[copy.stored][:, copy.origin]
            if projection.scaling is not None:
                projection.scaling.apply(values)
                target[:] = values


def _tiles(
    rows: Array, takes: Mapping[StoredArray, TakeRows]
) -> Iterator[tuple[slice, dict[StoredArray, Array]]]:
    """A few places among the rows, and each array's values there."""
    step = max(1, _CELLS_PER_TILE // sum(len(stored.holds.slots) for stored in takes))
    taken_at_once = step * _TILES_PER_READ if any(stored.in_file for stored in takes) else step
    for first in range(0, len(rows), taken_at_once):
        some_rows = rows[first : first + taken_at_once]
        taken = {stored: stored.taken_with(take, some_rows) for stored, take in takes.items()}
        for start in range(0, len(some_rows), step):
            tiles = {stored: values[start : start + step] for stored, values in taken.items()}
            yield slice(first + start, first + start + step), tiles


def _are_small_integers(projection: Projection, copies: list[_Copy]) -> bool:
    """Such as pixels: all from one array, exact in float32, and wanted as that."""
    if len(copies) != 1 or projection.dtype != np.float32:
        return False
    dtype = copies[0].stored.values.dtype
    return dtype.kind in "iu" and dtype.itemsize <= 2


def _float32_divisor(projection: Projection, copies: list[_Copy]) -> Array | None:
    """If dividing by it is all there is to do. Exact operands give the same quotient as in float64."""
    scaling = projection.scaling
    if scaling is None or not _are_small_integers(projection, copies) or scaling.shift.any():
        return None
    with np.errstate(over="ignore"):
        divisor = scaling.divisor.astype(np.float32)
    return divisor if (divisor == scaling.divisor).all() else None
