"""Sorts millions of texts that lie in one array of UTF-8, without a Python object for each.

The order of their bytes is that of Python's `sorted`. No text may hold a 0, which stands for its end.
"""

import operator
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from nextbatch.core.counting import expand
from nextbatch.core.trees import Array

KEY_BYTES = 8  # of a text, which are sorted as one integer
# For 0 to 8 bytes, the mask that keeps that many leading bytes of a key.
_LEADING_BYTES = np.array([2**64 - 256 ** (KEY_BYTES - count) for count in range(KEY_BYTES + 1)], np.uint64)
_BLOCK_TEXTS, _BLOCK_BYTES = 1 << 14, 1 << 19  # worked on at once, so that temporaries stay small
_FEW_TIES = 256  # texts with one key; Python sorts these sooner than NumPy is called for them
_SHORT_TEXT = 24  # bytes; up to here, a number for each byte costs less than an object for each text


def blocks(sizes: Array) -> Iterator[slice]:
    """Cuts texts of these sizes into blocks of a few thousand, or of fewer if they are long."""
    start = 0
    while start < len(sizes):
        ends = sizes[start : start + _BLOCK_TEXTS].cumsum()
        stop = start + max(int(ends.searchsorted(_BLOCK_BYTES, side="right")), 1)
        yield slice(start, stop)
        start = stop


def narrow(numbers: Array, limit: int) -> Array:
    """Numbers below `limit`, in half the room if they fit."""
    return numbers.astype(np.int32 if limit < 2**31 - KEY_BYTES else np.int64, copy=False)


class PackedTexts:
    """Text i is `content[starts[i] : starts[i] + sizes[i]]`."""

    def __init__(self, content: Array, starts: Array, sizes: Array) -> None:
        self.starts, self.sizes = narrow(starts, len(content)), narrow(sizes, len(content))
        self.content = content if len(content) >= KEY_BYTES else np.pad(content, (0, KEY_BYTES))

    def distinct(self) -> tuple[bytearray, Array]:
        """The distinct texts, sorted and joined by 0, and the rank there of each text."""
        order, is_new = self._sorted()
        ranks = np.empty_like(order)
        ranks[order] = is_new.cumsum(dtype=order.dtype) - 1
        order = order[is_new]
        sizes = self.sizes[order]
        joined = bytearray(int(sizes.sum(dtype=np.int64)) + len(sizes))
        filled = 0
        for block in blocks(sizes):
            texts = self.gathered(self.starts[order[block]].astype(np.int64), sizes[block].astype(np.int64))
            joined[filled : filled + len(texts)] = texts.data
            filled += len(texts)
        del joined[-1:]
        return joined, ranks

    def gathered(self, starts: Array, sizes: Array) -> Array:
        """Some texts, each followed by a 0."""
        if sizes.mean() > _SHORT_TEXT:
            texts = map(self.content.data.__getitem__, map(slice, starts.tolist(), (starts + sizes).tolist()))
            return np.frombuffer(b"\0".join([*texts, b""]), np.uint8)
        joined = self.content.take(expand(starts, sizes + 1), mode="clip")
        joined[(sizes + 1).cumsum() - 1] = 0
        return joined

    def _sorted(self) -> tuple[Array, Array]:
        """The texts' order, and for each place in it whether the text differs from the one before."""
        order = narrow(np.arange(len(self.sizes)), len(self.sizes))
        is_new = np.ones(len(order), bool)
        # Stretches of the order whose texts agree in so many bytes.
        unsorted = [(0, len(order), 0)] if len(order) else []
        while unsorted:
            start, stop, depth = unsorted.pop()
            own_order, own_is_new = order[start:stop], is_new[start:stop]
            depth = self._sort_by_key(own_order, own_is_new, depth)
            if own_is_new.all() or self.sizes[own_order].max() <= depth:
                continue
            bounds = narrow(np.append(np.flatnonzero(own_is_new), stop - start), stop)
            counts = np.diff(bounds)
            for tie in np.flatnonzero(counts > _FEW_TIES).tolist():
                unsorted.append((start + int(bounds[tie]), start + int(bounds[tie + 1]), depth))
            are_few = (counts > 1) & (counts <= _FEW_TIES)
            self._sort_ties(own_order, own_is_new, bounds[:-1][are_few], counts[are_few], depth)
        return order, is_new

    def _sort_by_key(self, order: Array, is_new: Array, depth: int) -> int:
        """By the first eight bytes from the first in which any differ. Gives the depth after those."""
        longest = int(self.sizes[order].max())
        while True:
            keys = self._keys(order, depth)
            differing_bits = (int(keys.min()) ^ int(keys.max())).bit_length()
            shared_bytes = KEY_BYTES - (differing_bits + 7) // 8
            if not shared_bytes or depth + KEY_BYTES >= longest:
                break
            depth += shared_bytes
        by_key = keys.argsort()
        order[:] = order[by_key]
        for start, stop in pairwise([*range(1, len(order), _BLOCK_TEXTS), len(order)]):
            is_new[start:stop] = np.diff(keys[by_key[start - 1 : stop]]) != 0
        return depth + KEY_BYTES

    def _keys(self, texts: Array, depth: int) -> Array:
        """Eight bytes of each text as a big-endian integer, with 0 for those past its end."""
        last = len(self.content) - KEY_BYTES
        at_each_byte = np.ndarray(last + 1, ">u8", self.content.data, strides=(1,))
        keys = np.empty(len(texts), np.uint64)
        for start in range(0, len(texts), _BLOCK_TEXTS):
            own = texts[start : start + _BLOCK_TEXTS].astype(np.int64)
            places = self.starts[own].astype(np.int64) + depth
            words = at_each_byte[np.minimum(places, last)].astype(np.uint64)
            near_end = np.flatnonzero(places > last)  # their words were read from too early a byte
            words[near_end] <<= (8 * np.minimum(places[near_end] - last, KEY_BYTES - 1)).astype(np.uint64)
            keys[start : start + len(own)] = words & _LEADING_BYTES.take(self.sizes[own] - depth, mode="clip")
        return keys

    def _sort_ties(self, order: Array, is_new: Array, firsts: Array, counts: Array, depth: int) -> None:
        """Sort some short stretches of the order, each of texts that agree in `depth` bytes."""
        longest = np.maximum(self.sizes[order[firsts]], self.sizes[order[firsts + counts - 1]])
        has_more = longest >= depth  # or else the key held the end of all
        firsts, counts = firsts[has_more], counts[has_more]
        for block in blocks(counts.astype(np.int64) * (longest[has_more] + _SHORT_TEXT)):
            places = expand(firsts[block].astype(np.int64), counts[block].astype(np.int64))
            tied = order[places]
            joined = self.gathered(self.starts[tied].astype(np.int64), self.sizes[tied].astype(np.int64))
            texts = joined[:-1].tobytes().split(b"\0")
            by_text = sorted(range(len(texts)), key=texts.__getitem__)
            texts = list(map(texts.__getitem__, by_text))
            order[places] = tied[by_text]
            is_new[places[1:]] = list(map(operator.ne, texts[1:], texts))
