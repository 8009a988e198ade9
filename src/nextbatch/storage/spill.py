"""Arrays that grow with the rows, and so may have to lie on disk."""

import io
import mmap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np

from nextbatch.core.counting import pieces
from nextbatch.core.errors import DataError
from nextbatch.core.resources import Resources
from nextbatch.core.trees import Array
from nextbatch.storage.cache import Cache, another_disk

_IN_MEMORY = 16 << 20  # bytes, however small `memory` is
_SHARES_OF_MEMORY = 16  # an array may take one, since a split or a grouping makes several
_TOUCHED_AT_ONCE = 32 << 20
_PAGES_A_FAULT = 64 << 10  # Linux maps this much round each page that is touched


def spilled(parts: Iterable[Array], dtype: Any, resources: Resources) -> Array:
    """Join 1-D pieces: in memory while they are small, else in a nameless file that is mapped."""
    spill = Spill(dtype, resources)
    for piece in parts:
        spill.append(piece)
    return spill.finish()


class Spill:
    def __init__(self, dtype: Any, resources: Resources) -> None:
        self._dtype, self._resources = np.dtype(dtype), resources
        self._most_in_memory = max(_IN_MEMORY, resources.memory // _SHARES_OF_MEMORY)
        self._file: IO[bytes] = io.BytesIO()

    def append(self, piece: Array, at: int | None = None) -> None:
        """Add a piece after the last one, or from element `at`."""
        values = np.ascontiguousarray(piece, self._dtype)
        start = self._file.tell() if at is None else at * self._dtype.itemsize
        with self._explaining():
            if isinstance(self._file, io.BytesIO) and start + values.nbytes > self._most_in_memory:
                in_memory, self._file = self._file, Cache(self._resources).nameless_file()
                self._file.write(in_memory.getbuffer())
            self._file.seek(start)
            self._file.write(values.data)

    def finish(self) -> Array:
        with self._explaining(), self._file as file:
            if isinstance(file, io.BytesIO):
                return np.frombuffer(file.getvalue(), self._dtype)
            file.flush()
            return np.memmap(file, self._dtype, "r")

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            with suppress(OSError):
                self._file.close()
            folder = Cache(self._resources).folder
            raise DataError.of(
                f"a temporary array could not be written to the cache, {folder}: {error.strerror}",
                fix=another_disk(),
            ) from error


def take_rows(values: Array, rows: Array, out: Array | None = None, left_mapped: int = 0) -> Array:
    """`values[rows]` for rows known to exist.

    The pages of a read-only map of more than `left_mapped` bytes do not pile up in the process.
    """
    mapped, plain = _read_only_map(values), np.asarray(values)
    if out is None:
        out = np.empty((len(rows), *plain.shape[1:]), plain.dtype)
    if mapped is None or len(mapped) <= max(left_mapped, _TOUCHED_AT_ONCE) or not len(rows):
        _take(plain, rows, out)
        return out
    row_bytes = plain[:1].nbytes
    jumps = np.abs(np.diff(rows, prepend=rows[0])) * row_bytes
    touched = np.minimum(jumps, _PAGES_A_FAULT + row_bytes).cumsum()
    cuts = touched.searchsorted(np.arange(0, touched[-1] + 1, _TOUCHED_AT_ONCE)).tolist()
    for start, stop in zip(cuts, [*cuts[1:], len(rows)], strict=True):
        _take(plain, rows[start:stop], out[start:stop])
        mapped.madvise(mmap.MADV_DONTNEED)
    return out


def _take(values: Array, rows: Array, out: Array) -> None:
    # `take` is the quicker, but it would first copy all of a strided or unaligned array.
    if values.flags.c_contiguous and values.flags.aligned:
        values.take(rows, 0, out, "clip")
    else:
        out[:] = values[rows]


def _read_only_map(values: Array) -> mmap.mmap | None:
    # Dropping the pages of a writable map could lose the owner's copy-on-write changes.
    if isinstance(values, np.memmap) and values.mode == "r" and hasattr(mmap, "MADV_DONTNEED"):
        return values._mmap  # type: ignore[attr-defined, no-any-return]
    return None


def pieces_of(values: Array) -> Iterator[Array]:
    """An array that may have been spilled, a piece at a time. No page of it stays in the process."""
    mapped = _read_only_map(values)
    for rows in pieces(len(values)):
        piece = take_rows(values, rows)
        if mapped is not None:
            mapped.madvise(mmap.MADV_DONTNEED)
        yield piece
