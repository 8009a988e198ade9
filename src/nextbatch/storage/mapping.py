"""Maps that cost no descriptor, and a guard against the file being cut short while one is read.

Touching a mapped page beyond the end of its file kills the process with SIGBUS, and `np.save` starts by
emptying the file. No check beforehand can rule that out, so a writer has to be held off meanwhile.
"""

import ctypes
import mmap
import os
import signal
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import numpy as np

from nextbatch.core.trees import Array

# Mapped pages count towards the size of the process, which may exceed `memory` by 400 MB. Python and the
# chunks in the making take 150 MB of that, and these two share the rest.
MAPPED_BEYOND_MEMORY = 96 << 20
COMPILER_BYTES = 144 << 20

_LARGEST_PAGE = 2 << 20
_LEAST_MAPPED_SHARE = 1 / 3  # a smaller part of the rows would swell the process, and gain little

# Only here does every write pass through this machine's kernel, which can then hold it off.
_LOCAL_SYSTEMS = {"bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}


def bytes_to_map(size: int, most_bytes: int) -> int:
    """Of a file's rows. The rest take a read each."""
    if size <= most_bytes or not hasattr(os, "pread"):  # without it, threads could not share a descriptor
        return size
    return most_bytes if most_bytes >= _LEAST_MAPPED_SHARE * size else 0


def map_bytes(descriptor: int, offset: int, size: int, keeping: object = None) -> Array:
    """Read-only. The descriptor may be closed; `keeping` lives until the last view of the map is gone."""
    skipped = offset % mmap.ALLOCATIONGRANULARITY
    start, length = offset - skipped, skipped + size
    if sys.platform == "win32":
        pages = mmap.mmap(descriptor, length, access=mmap.ACCESS_READ, offset=start)
    else:
        # Python's own map keeps a descriptor, of which a process usually has only 1,024.
        address = _libc().mmap(None, length, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, start)
        if address == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        pages = _Pages(address, length)
        weakref.finalize(pages, _libc().munmap, address, length).atexit = False  # threads may still read
    weakref.finalize(pages, id, keeping)
    whole = np.frombuffer(pages, np.uint8) if isinstance(pages, mmap.mmap) else np.asarray(pages)
    return whole[skipped:]


def release_pages(mapped: Array, start: int, stop: int) -> None:
    """Take some bytes of a map from offset 0 out of the process. The system keeps them in its cache."""
    if sys.platform != "win32":
        start = max(0, start - start % _LARGEST_PAGE)  # touching a byte may have mapped all of that
        _libc().madvise(
            ctypes.c_void_p(mapped.ctypes.data + start), ctypes.c_size_t(stop - start), mmap.MADV_DONTNEED
        )


class _Pages:
    """NumPy keeps this as the base of every view."""

    def __init__(self, address: int, length: int) -> None:
        self.__array_interface__ = {
            "data": (address, True),
            "shape": (length,),
            "typestr": "|u1",
            "version": 3,
        }


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_ssize_t
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
    libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    return libc


@contextmanager
def writers_held_off(descriptor: int, device: int) -> Iterator[bool]:
    """Whether the file, which lies on `device`, is sure to keep its size until the block ends.

    The descriptor must be read-only and the caller's alone. Linux then makes a writer wait, if the file is
    this user's and nobody has it open for writing. Windows never lets a mapped file be cut short.
    """
    if sys.platform != "linux" or not _is_local(device):
        yield sys.platform == "win32"
        return
    import fcntl

    try:
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # it is ignored, while SIGIO would kill us
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        is_held = True
    except OSError:
        is_held = False
    try:
        yield is_held
    finally:
        if is_held:
            with suppress(OSError):  # closing would not do, since a forked child may have the descriptor too
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)


@cache
def _is_local(device: int) -> bool:
    try:
        mounts = Path("/proc/self/mountinfo").read_text(errors="replace").splitlines()
    except OSError:
        return False
    for mount in mounts:
        fields, _, about_system = mount.partition(" - ")
        if fields.split()[2] == f"{os.major(device)}:{os.minor(device)}":
            return about_system.split()[0] in _LOCAL_SYSTEMS
    return False
