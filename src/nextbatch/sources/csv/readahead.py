"""Announces the rows of a request to the system, unless they are in the page cache."""

import os

from nextbatch.sources.csv.kernels.interface import Request
from nextbatch.storage.readahead import are_cached, ask, probes, stretches


def is_cached(descriptor: int, request: Request) -> bool:
    """Judged from a few rows. Where the system takes no advice, everything counts as cached."""
    rows = request.rows
    if not len(rows) or not hasattr(os, "RWF_NOWAIT"):
        return True
    after = request.index_rows.searchsorted(probes(rows), side="right")
    # In the middle, since a row's first page comes with the row before.
    offsets = (request.index_offsets[after - 1] + request.index_offsets[after]) // 2
    return are_cached(descriptor, offsets.tolist())


def ask_ahead(descriptor: int, request: Request) -> None:
    """Tell the system about all the rows to come, so that the disk fetches them together."""
    rows, index, offsets = request.rows, request.index_rows, request.index_offsets
    # Rows that are no further apart than an index entry is long are asked for as one stretch.
    firsts, lasts = stretches(rows, max(1, index[-1] // len(index)))
    starts = offsets[index.searchsorted(firsts, side="right") - 1]
    ask(descriptor, starts, offsets[index.searchsorted(lasts, side="right")])
