"""Keeps many reads in flight when a file is not in the page cache."""

import math
import os

import numpy as np

from nextbatch.core.buffers import PAGE
from nextbatch.core.trees import Array

_PROBES = 6  # rows; each costs a system call
_MOST_ASKED = 512 << 10  # Linux reads little more than this for one piece of advice


def probes(rows: Array) -> Array:
    return rows[:: math.ceil(len(rows) / _PROBES)]


def are_cached(descriptor: int, offsets: list[int]) -> bool:
    try:
        return all(os.preadv(descriptor, [bytearray(1)], offset, os.RWF_NOWAIT) for offset in offsets)
    except OSError:  # it would have to wait, or this file system cannot say
        return False


def ask_for_stretch(descriptor: int, start: int, stop: int) -> None:
    """Have the system fetch these bytes, unless the last of them is cached already."""
    if start < stop and hasattr(os, "RWF_NOWAIT") and not are_cached(descriptor, [stop - 1]):
        for offset in range(start, stop, _MOST_ASKED):
            os.posix_fadvise(descriptor, offset, _MOST_ASKED, os.POSIX_FADV_WILLNEED)


def rows_are_cached(descriptor: int, rows: Array, start: int, row_bytes: int) -> bool:
    """Judged from a few of these rows, which have one length and lie from `start` on."""
    if not hasattr(os, "RWF_NOWAIT"):
        return True
    return are_cached(descriptor, (start + probes(rows) * row_bytes + row_bytes // 2).tolist())


def ask_for_rows(descriptor: int, rows: Array, start: int, row_bytes: int) -> None:
    """Tell the system about all of them, so that the disk fetches them together."""
    firsts, lasts = stretches(rows, max(1, PAGE // row_bytes))
    ask(descriptor, start + firsts * row_bytes, start + (lasts + 1) * row_bytes)


def stretches(rows: Array, widest_gap: int) -> tuple[Array, Array]:
    """The lowest and the highest row of each."""
    jumps = np.flatnonzero(np.abs(np.diff(rows)) > widest_gap)
    one_end, other_end = rows[np.append(0, jumps + 1)], rows[np.append(jumps, -1)]
    return np.minimum(one_end, other_end), np.maximum(one_end, other_end)


def ask(descriptor: int, starts: Array, stops: Array) -> None:
    for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
        os.posix_fadvise(descriptor, start, stop - start, os.POSIX_FADV_WILLNEED)
