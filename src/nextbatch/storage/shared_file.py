"""A cache entry of a fixed size, which several processes read and write at once."""

import mmap
import os
import weakref
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from nextbatch.storage.leases import Lease


class SharedFile:
    """`content` shows each write as it happens. Those who read it have to check it themselves."""

    def __init__(self, path: Path, size: int, lease: Lease) -> None:
        self._path, self._lease = path, lease
        self.descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        weakref.finalize(self, os.close, self.descriptor)
        mapping = mmap.mmap(self.descriptor, size, access=mmap.ACCESS_READ)
        if hasattr(mmap, "MADV_RANDOM"):
            mapping.madvise(mmap.MADV_RANDOM)  # or a rank would fetch its neighbours' rows with its own
        self.content = np.frombuffer(mapping, np.uint8)

    def is_whole(self) -> bool:
        """False if it has been cut short, after which `content` must not be touched."""
        return os.fstat(self.descriptor).st_size == len(self.content)

    def write(self, parts: Iterable[tuple[int, bytes | memoryview]]) -> None:
        """Each part at its offset, one after the other."""
        with open(self._path, "r+b") as out:
            for offset, part in parts:
                out.seek(offset)
                out.write(part)
