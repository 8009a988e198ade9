"""Memory for batches. Fresh pages cost about as much as parsing into them, so blocks are used again.

A block comes back only when the last array or tensor that views it is gone, so a batch is never overwritten.
"""

import contextlib
import math
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from nextbatch.core.trees import Array

Allocate: TypeAlias = Callable[[tuple[int, ...], np.dtype[Any]], Array]

PAGE = 4096  # bytes; fixed, since the layout of cached files depends on it
_SMALLEST = 1 << 17  # the allocator itself keeps smaller blocks at hand
_ALIGNMENT = 64  # a cache line; JAX shares such arrays instead of copying them


class Buffers:
    """A block serves an array again only if it is at most `oversize` times as large."""

    def __init__(self, most_idle_bytes: int, oversize: float = 2) -> None:
        self._most_idle_bytes, self._oversize = most_idle_bytes, oversize
        # Blocks come back on any thread, even inside the garbage collector, so there can be no lock.
        self._idle: deque[Array] = deque()

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if size < _SMALLEST or dtype.hasobject:
            return np.empty(shape, dtype)
        block = self._reused(size)
        if block is None:
            block = np.empty(size + size // 16 + _ALIGNMENT, np.uint8)
            block = block[-block.ctypes.data % _ALIGNMENT :]
        # Through a memoryview, so that every view keeps `owner` alive rather than the block.
        owner = np.frombuffer(block.data, dtype, math.prod(shape))
        weakref.finalize(owner, _give_back, weakref.ref(self), block).atexit = False
        return owner.reshape(shape)

    def _reused(self, size: int) -> Array | None:
        """The block that came back last among those that fit, since the CPU may still have it cached."""
        for _ in range(len(self._idle)):
            try:
                block = self._idle.pop()
            except IndexError:
                break
            if size <= len(block) <= self._oversize * size:
                return block
            self._idle.appendleft(block)
        return None

    def free_idle(self) -> None:
        self._idle.clear()

    def keep(self, block: Array) -> None:
        self._idle.append(block)
        with contextlib.suppress(IndexError):
            while sum(map(len, list(self._idle))) > self._most_idle_bytes:
                self._idle.popleft()


def _give_back(buffers: "weakref.ref[Buffers]", block: Array) -> None:
    if (alive := buffers()) is not None:
        alive.keep(block)


def bytes_held_by(array: Array) -> int:
    """The size of the memory that it is a view of, all of which lives as long as it does."""
    owner: Any = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    if isinstance(owner.base, memoryview):  # a block of `Buffers`
        return owner.base.nbytes
    return int(owner.nbytes)


def joined(chunks: Iterable[list[Any]], rows: int, empty: Callable[[Any, tuple[int, ...]], Any]) -> list[Any]:
    """Each array or tensor of the chunks with `rows` rows in all. Only one chunk is held at a time.

    `empty` makes an array like the one that it is given, in another shape.
    """
    tables: list[Any] = []
    filled = 0
    for parts in chunks:
        if not tables:
            tables = [empty(part, (rows, *part.shape[1:])) for part in parts]
        for table, part in zip(tables, parts, strict=True):
            table[filled : filled + len(part)] = part
        filled += len(parts[0])
    return tables


# A batch that is kept holds its whole block, so that must be little larger than the chunk.
_shared = Buffers(96 << 20, oversize=9 / 8)
allocate, free_idle_blocks = _shared.allocate, _shared.free_idle
