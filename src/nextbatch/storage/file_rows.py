"""Reads rows of one length from a file, so that no change to the file can crash the process.

A small file is copied into memory, and rows in order take one read. Scattered rows come from a map, as far as
the process has room for its pages and writers can be held off. The rest take a read each, which costs about a
microsecond more.
"""

import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from nextbatch.core.trees import Array
from nextbatch.storage.local import LocalFile
from nextbatch.storage.mapping import (
    MAPPED_BEYOND_MEMORY,
    bytes_to_map,
    map_bytes,
    release_pages,
    writers_held_off,
)
from nextbatch.storage.readahead import ask_for_rows, rows_are_cached

TakeRows: TypeAlias = Callable[[Array, Array], object]  # as `out[:] = values[rows]`

COPIED_BYTES = 16 << 20  # read in a few milliseconds, after which no file this small needs the compiler
_FEW_STRETCHES = 16  # Python reads so few sooner than the compiler is imported
_SKIPPED_IN_A_PASS = 4 << 10  # bytes from row to row; such a pass touches every page, and each only once
_MOST_READ_FOR_ONE = 2  # rows; a pass over a training part reads those between too, and needs no kernel
_NOTHING_MAPPED = np.frombuffer(b"", np.uint8)


class FileRows:
    """`count` rows that lie one after the other from `offset` on."""

    def __init__(self, file: LocalFile, offset: int, count: int, row_bytes: int) -> None:
        self._file, self._offset, self._row_bytes = file, offset, row_bytes
        self._count, self.nbytes = count, count * row_bytes
        self._copy: Array | None = None
        self._map: tuple[int, Array] | None = None  # the file's inode, and its bytes from the very first
        self._mapped_bytes = 0
        self.allow_map(MAPPED_BEYOND_MEMORY)

    def allow_map(self, most_bytes: int) -> int:
        """Give how much of that it will use."""
        allowed = bytes_to_map(self.nbytes, most_bytes)
        if allowed != self._mapped_bytes:
            self._mapped_bytes, self._map = allowed, None
        return allowed

    @contextmanager
    def reading(self) -> Iterator[TakeRows]:
        """What is taken within the block is vouched for at its end."""
        with ExitStack() as stack:  # it makes few system calls, since each may be a wait for the GIL
            descriptor = self._file.open_unverified()
            stack.callback(os.close, descriptor)
            is_small = self.nbytes <= COPIED_BYTES
            is_held = False
            if self._mapped_bytes and not is_small:
                is_held = stack.enter_context(writers_held_off(descriptor, self._device))
            inode = self._file.verified_stamp(descriptor).inode
            if is_small:
                yield partial(_take, self._copied(descriptor))
                return
            yield partial(
                self._read, descriptor, self._mapped(descriptor, inode) if is_held else _NOTHING_MAPPED
            )
            if not is_held or sys.platform == "win32":  # there a writer may do all but cut it short
                self._file.verify(descriptor)

    @cached_property
    def _device(self) -> int:
        with self._file.opened() as descriptor:
            return os.fstat(descriptor).st_dev

    def _copied(self, descriptor: int) -> Array:
        if self._copy is None:
            copy = np.empty((self._count, self._row_bytes), np.uint8)
            self._read_stretch(descriptor, self._offset, copy.reshape(-1))
            self._file.verify(descriptor)
            self._copy = copy
        return self._copy

    def _mapped(self, descriptor: int, inode: int) -> Array:
        """A map of another inode would be of a file whose writers are not held off."""
        known = self._map
        if known is None or known[0] != inode:
            try:
                known = self._map = inode, map_bytes(descriptor, 0, self._offset + self._mapped_bytes)
            except (OSError, ValueError):  # such as under a limit on the address space
                return _NOTHING_MAPPED
        return known[1]

    def _read(self, descriptor: int, mapped: Array, rows: Array, out: Array) -> None:
        if not len(rows):
            return
        if len(mapped) == self._offset + self.nbytes and not _are_in_order(rows):
            _take(mapped[self._offset :].reshape(self._count, self._row_bytes), rows, out)
            if _are_in_order(rows, _SKIPPED_IN_A_PASS // self._row_bytes):
                first, last = (self._offset + int(row) * self._row_bytes for row in rows[[0, -1]])
                release_pages(mapped, first, last)
            return
        rows = np.asarray(rows, np.int64)
        span = int(rows[-1] - rows[0]) + 1
        if len(rows) < span <= _MOST_READ_FOR_ONE * len(rows) and _are_in_order(rows, span):
            all_rows = np.empty((span, self._row_bytes), np.uint8)
            self._read_stretch(
                descriptor, self._offset + int(rows[0]) * self._row_bytes, all_rows.reshape(-1)
            )
            _take(all_rows, rows - rows[0], out)
            return
        starts = np.append(0, np.flatnonzero(np.diff(rows) != 1) + 1)
        offsets = self._offset + rows[starts] * self._row_bytes
        sizes = np.diff(starts, append=len(rows)) * self._row_bytes
        joined, done = _bytes_of(out).reshape(-1), 0
        if len(starts) > _FEW_STRETCHES and hasattr(os, "pread"):
            from nextbatch.storage.scattered_reads import read_stretches

            if not rows_are_cached(descriptor, rows, self._offset, self._row_bytes):
                ask_for_rows(descriptor, rows, self._offset, self._row_bytes)
            done = read_stretches(descriptor, offsets, sizes, mapped, joined)
        for number in range(done, len(starts)):  # this way gets over an error, or names it
            start = starts[number] * self._row_bytes
            self._read_stretch(descriptor, int(offsets[number]), joined[start : start + sizes[number]])

    def _read_stretch(self, descriptor: int, offset: int, out: Array) -> None:
        if self._file.read_into(descriptor, out.data, offset) < len(out):
            self._file.verify(descriptor)
            raise self._file.changed("cut short while it was being read")


def _are_in_order(rows: Array, longest_step: int = 1) -> bool:
    """A pass through the file, or through a part of a split, then leaves no pages in the process."""
    if not len(rows) - 1 <= int(rows[-1]) - int(rows[0]) <= longest_step * (len(rows) - 1):
        return False
    steps = np.diff(rows)
    return bool(((steps > 0) & (steps <= longest_step)).all())


def _take(values: Array, rows: Array, out: Array) -> None:
    if len(rows):
        values.take(rows, 0, _bytes_of(out), "clip")


def _bytes_of(out: Array) -> Array:
    """A row of bytes for each of its rows."""
    assert out.flags.c_contiguous
    return out.reshape(len(out), math.prod(out.shape[1:])).view(np.uint8)
