"""The kernel that reads many scattered rows of a file. Python would wait for the GIL after each."""

from pathlib import Path

import numba
import xxhash
from numba import types

from nextbatch.core.kernel_cache import keep_compiled
from nextbatch.core.trees import Array

_pread = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.intp, types.int64))
_memcpy = types.ExternalFunction("memcpy", types.voidptr(types.voidptr, types.voidptr, types.uintp))


def _read_stretches(descriptor: int, offsets: Array, sizes: Array, mapped: Array, out: Array) -> int:
    """Join these stretches of the file in `out`, and give how many were read before one failed.

    `mapped` has the file's first bytes, and what lies within those is copied from there.
    """
    address = out.ctypes.data
    for number in range(len(offsets)):
        offset, size = offsets[number], sizes[number]
        if offset + size <= len(mapped):
            _memcpy(address, mapped[offset:].ctypes.data, size)
        elif _pread(descriptor, address, size, offset) != size:
            return number
        address += numba.uintp(size)
    return len(offsets)


_read_stretches.__qualname__ += f"_{xxhash.xxh3_64_hexdigest(Path(__file__).read_bytes())[:8]}"
read_stretches = numba.njit(nogil=True)(_read_stretches)
keep_compiled(read_stretches)
