"""Keeps many reads in flight when a file is not in the page cache."""

import math
import os

import numpy as np

from nextbatch.core.buffers import PAGE
from nextbatch.core.trees import Array
from nextbatch.sources.csv.kernels.interface import Request

_PROBES = 6  # rows; each costs a system call
_MOST_ASKED = 512 << 10  # Linux reads little more than this for one piece of advice


def is_cached(descriptor: int, request: Request) -> bool:
    """Judged from a few rows. Where the system takes no advice, everything counts as cached."""
    rows = request.rows
    if not len(rows) or not hasattr(os, "RWF_NOWAIT"):
        return True
    after = request.index_rows.searchsorted(_probes(rows), side="right")
    # In the middle, since a row's first page comes with the row before.
    offsets = (request.index_offsets[after - 1] + request.index_offsets[after]) // 2
    return _are_cached(descriptor, offsets.tolist())


def _probes(rows: Array) -> Array:
    return rows[:: math.ceil(len(rows) / _PROBES)]


def _are_cached(descriptor: int, offsets: list[int]) -> bool:
    try:
        return all(os.preadv(descriptor, [bytearray(1)], offset, os.RWF_NOWAIT) for offset in offsets)
    except OSError:  # it would have to wait, or this file system cannot say
        return False


def ask_for_stretch(descriptor: int, start: int, stop: int) -> None:
    """Have the system fetch these bytes, unless the last of them is cached already."""
    if start < stop and hasattr(os, "RWF_NOWAIT") and not _are_cached(descriptor, [stop - 1]):
        for offset in range(start, stop, _MOST_ASKED):
            os.posix_fadvise(descriptor, offset, _MOST_ASKED, os.POSIX_FADV_WILLNEED)


def rows_are_cached(descriptor: int, rows: Array, start: int, row_bytes: int) -> bool:
    """As `is_cached`, for rows of one length that lie from `start` on."""
    if not hasattr(os, "RWF_NOWAIT"):
        return True
    return _are_cached(descriptor, (start + _probes(rows) * row_bytes + row_bytes // 2).tolist())


def ask_for_rows(descriptor: int, rows: Array, start: int, row_bytes: int) -> None:
    """As `ask_ahead`, for such rows."""
    firsts, lasts = _stretches(rows, max(1, PAGE // row_bytes))
    _ask(descriptor, start + firsts * row_bytes, start + (lasts + 1) * row_bytes)


def ask_ahead(descriptor: int, request: Request) -> None:
    """Tell the system about all the rows to come, so that the disk fetches them together."""
    rows, index, offsets = request.rows, request.index_rows, request.index_offsets
    # Rows that are no further apart than an index entry is long are asked for as one stretch.
    firsts, lasts = _stretches(rows, max(1, index[-1] // len(index)))
    starts = offsets[index.searchsorted(firsts, side="right") - 1]
    _ask(descriptor, starts, offsets[index.searchsorted(lasts, side="right")])


def _stretches(rows: Array, widest_gap: int) -> tuple[Array, Array]:
    """The lowest and the highest row of each."""
    jumps = np.flatnonzero(np.abs(np.diff(rows)) > widest_gap)
    one_end, other_end = rows[np.append(0, jumps + 1)], rows[np.append(jumps, -1)]
    return np.minimum(one_end, other_end), np.maximum(one_end, other_end)


def _ask(descriptor: int, starts: Array, stops: Array) -> None:
    for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
        os.posix_fadvise(descriptor, start, stop - start, os.POSIX_FADV_WILLNEED)
