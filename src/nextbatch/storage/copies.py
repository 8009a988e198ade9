"""A file's unpacked or decoded copy in the cache, which can be dropped and is made again when it is read."""

import io
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import BinaryIO

import numpy as np

from nextbatch.core.resources import Resources
from nextbatch.storage.cache import Cache, NotesAndArrays
from nextbatch.storage.local import Content, LocalFile, Stamp

_END_BYTES = 80 << 10  # a footer, and the block above it that a search for one reads
_SMALLEST_DROPPED = 256 << 10  # its two ends would take about as much room as a smaller one


class CachedCopy(LocalFile):
    """What `write` makes of `original`. `how` is its key, and `write` must survive pickling.

    Opening a file looks at its two ends. Those stay in the cache when the copy is dropped, so that a later
    process can open it without making it.
    """

    def __init__(
        self,
        original: LocalFile,
        how: list[str],
        write: Callable[[BinaryIO], object],
        expected_size: int,
        resources: Resources,
        wait: bool = True,
    ) -> None:
        self.name, self._original, self._how, self._write = original.name, original, how, write
        self._cache = Cache(resources)
        self.origin = self._cache.origin_of_file(how, made_from=[original])
        self._file: LocalFile | None = None
        self._head_bytes = 0  # the most that were asked for
        self.was_needed_again = False  # since it was dropped, by this process or an earlier one
        ends = self._ends()
        if ends is None:
            self._file = self._made(expected_size, wait)
            self.size = self._file.size
        else:
            notes, _ = ends
            self.size = notes["size"]

    def whole(self) -> LocalFile:
        """All its bytes, which stay in the cache for as long as the result lives."""
        file = self._file
        if file is None:
            file = self._file = self._made(self.size, wait=True)
            self.was_needed_again = True
        return file

    @property
    def can_be_dropped(self) -> bool:
        return self.size > _SMALLEST_DROPPED

    def drop(self) -> None:
        """Free its room. If another process is using it, it is the first to go once that has ended."""
        if not self.can_be_dropped:
            return
        if self._file is not None:
            self._cache.arrays(["ends", self._how], self.name, self._read_ends, made_from=[self._original])
            if self._ends() is None:  # the cache cannot be written
                return
            self._file = None
        self._cache.discard_file(self._how, made_from=[self._original])
        if isinstance(self._original, CachedCopy):
            self._original.drop()

    # As a LocalFile.

    @property
    def path(self) -> str:  # type: ignore[override]
        return self.whole().path

    @property
    def stamp(self) -> Stamp:  # type: ignore[override]
        return self.whole().stamp

    @property
    def content(self) -> Content:  # type: ignore[override]
        return self.whole().content

    def note_content_hash(self, content_hash: str) -> None:
        if self._file is not None:
            self._file.note_content_hash(content_hash)

    def head(self, size: int) -> bytes:
        size = min(size, self.size)
        self._head_bytes = max(self._head_bytes, size)
        if self._file is not None:
            return self._file.head(size)
        return self.read(0, size)

    def read(self, start: int, stop: int) -> bytes:
        ends = self._ends() if self._file is None else None
        if ends is not None:
            _, arrays = ends
            tail_start = self.size - len(arrays["tail"])
            if stop <= len(arrays["head"]):
                return arrays["head"][start:stop].tobytes()
            if start >= tail_start:
                return arrays["tail"][start - tail_start : stop - tail_start].tobytes()
        return self.whole().read(start, stop)

    def open(self) -> int:
        return self.whole().open()

    def verify(self, descriptor: int) -> None:
        self.whole().verify(descriptor)

    def opened(self) -> AbstractContextManager[int]:  # type: ignore[override]
        return self.whole().opened()

    def raw(self) -> io.FileIO:
        return self.whole().raw()

    def _made(self, size: int, wait: bool) -> LocalFile:
        return self._cache.file(
            self._how, self.name, self._write, size, made_from=[self._original], wait=wait
        )

    def _ends(self) -> NotesAndArrays | None:
        return self._cache.find_arrays(["ends", self._how], made_from=[self._original])

    def _read_ends(self) -> NotesAndArrays:
        file = self.whole()
        head = file.read(0, max(self._head_bytes, _END_BYTES))
        tail = file.read(self.size - _END_BYTES, self.size)
        arrays = {"head": np.frombuffer(head, np.uint8), "tail": np.frombuffer(tail, np.uint8)}
        return {"size": self.size}, arrays
