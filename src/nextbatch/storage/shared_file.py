"""A cache entry of a fixed size, which several processes read and write at once."""

import mmap
import os
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from nextbatch.core.trees import Array
from nextbatch.storage.leases import Lease
from nextbatch.storage.mapping import writers_held_off

_READ_ONLY = os.O_RDONLY | getattr(os, "O_BINARY", 0)


class SharedFile:
    """`content` shows each write as it happens. Those who read it have to check it themselves.

    It may be touched only within `guarded`, and `read` and `descriptor` serve at all other times.
    """

    def __init__(self, path: Path, size: int, lease: Lease) -> None:
        self._path, self._lease = path, lease
        self.descriptor = os.open(path, _READ_ONLY)
        self._inode = os.fstat(self.descriptor).st_ino
        weakref.finalize(self, os.close, self.descriptor)
        mapping = mmap.mmap(self.descriptor, size, access=mmap.ACCESS_READ)
        if hasattr(mmap, "MADV_RANDOM"):
            mapping.madvise(mmap.MADV_RANDOM)  # or a rank would fetch its neighbours' rows with its own
        self.content = np.frombuffer(mapping, np.uint8)

    @contextmanager
    def guarded(self) -> Iterator[bool]:
        """Whether `content` is safe to touch until the block ends. `write` would wait for that end."""
        try:
            descriptor = os.open(self._path, _READ_ONLY)
        except OSError:
            yield False
            return
        try:
            status = os.fstat(descriptor)
            with writers_held_off(descriptor, status.st_dev) as is_held:
                yield is_held and status.st_ino == self._inode and self.is_whole()
        finally:
            os.close(descriptor)

    def read(self, offset: int, size: int) -> Array:
        """A read-only copy, with zeros for what cannot be read."""
        block = b""
        if hasattr(os, "pread"):
            with suppress(OSError):
                block = os.pread(self.descriptor, size, offset)
        else:  # Windows, where a mapped file cannot be cut short
            block = self.content[offset : offset + size].tobytes()
        return np.frombuffer(block.ljust(size, b"\0"), np.uint8)

    def is_whole(self) -> bool:
        """False if it has been cut short."""
        return os.fstat(self.descriptor).st_size == len(self.content)

    def write(self, parts: Iterable[tuple[int, bytes | memoryview]]) -> None:
        """Each part at its offset, one after the other."""
        with open(self._path, "r+b") as out:
            for offset, part in parts:
                out.seek(offset)
                out.write(part)
