"""Arrays that grow with the rows, and so may have to lie on disk."""

import mmap
import tempfile
from collections.abc import Iterable
from typing import Any

import numpy as np

from nextbatch.errors import DataError
from nextbatch.schema import Array

_IN_MEMORY = 16 << 20
_TOUCHED_AT_ONCE = 32 << 20
_PAGES_A_FAULT = 64 << 10  # Linux maps this much round each page that is touched


def spilled(pieces: Iterable[Array], dtype: Any) -> Array:
    """Join 1-D pieces: in memory while they are small, else in a nameless file that is mapped."""
    spill = Spill(dtype)
    for piece in pieces:
        spill.append(piece)
    return spill.finish()


class Spill:
    def __init__(self, dtype: Any) -> None:
        self._dtype = np.dtype(dtype)
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115

    def append(self, piece: Array) -> None:
        try:
            self._file.write(np.ascontiguousarray(piece, self._dtype).data)
        except OSError as error:
            raise DataError.of(
                f"the row numbers could not be written to {tempfile.gettempdir()}: {error.strerror}",
                fix="free some space there, or point TMPDIR at another disk",
            ) from error

    def finish(self) -> Array:
        with self._file as file:
            size = file.tell()
            file.seek(0)
            if size <= _IN_MEMORY:
                return np.frombuffer(file.read(), self._dtype)
            return np.memmap(file, self._dtype, "r")


def take_rows(values: Array, rows: Array) -> Array:
    """`values[rows]` for rows known to exist. The pages of a read-only map do not pile up in the process."""
    mapped = _read_only_map(values)
    plain = np.asarray(values)
    if mapped is None or len(mapped) <= _TOUCHED_AT_ONCE or not len(rows):
        # `take` is the quicker, but it would first copy all of a strided array.
        return (
            plain.take(rows, 0, mode="clip")
            if plain.flags.c_contiguous
            else np.ascontiguousarray(plain[rows])
        )
    row_bytes = plain[:1].nbytes
    touched = np.cumsum(
        np.minimum(np.abs(np.diff(rows, prepend=rows[0])) * row_bytes, _PAGES_A_FAULT + row_bytes)
    )
    cuts = np.searchsorted(touched, np.arange(0, touched[-1] + 1, _TOUCHED_AT_ONCE)).tolist()
    taken = np.empty((len(rows), *plain.shape[1:]), plain.dtype)
    for start, stop in zip(cuts, [*cuts[1:], len(rows)], strict=True):
        if plain.flags.c_contiguous:
            plain.take(rows[start:stop], 0, taken[start:stop], "clip")
        else:
            taken[start:stop] = plain[rows[start:stop]]
        mapped.madvise(mmap.MADV_DONTNEED)
    return taken


def _read_only_map(values: Array) -> mmap.mmap | None:
    # Dropping the pages of a writable map could lose the owner's copy-on-write changes.
    if isinstance(values, np.memmap) and values.mode == "r" and hasattr(mmap, "MADV_DONTNEED"):
        return values._mmap  # type: ignore[attr-defined, no-any-return]
    return None
