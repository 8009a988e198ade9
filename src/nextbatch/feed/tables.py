"""Rows read into memory to gather from: a kept copy of the data, or one pool of blocks."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from nextbatch.feed.samples import Samples
from nextbatch.feed.schedule import Epoch
from nextbatch.order.shuffle import LANES, Pool
from nextbatch.schema import Array, Pick
from nextbatch.sources.base import Source
from nextbatch.sources.buffers import allocate
from nextbatch.sources.progress import progress
from nextbatch.sources.selection import Selection, pieces
from nextbatch.sources.workers import Workers, in_order

_CELLS_A_JOB = 1 << 19


def row_bytes(picks: Iterable[Pick]) -> int:
    return sum(len(pick.slots) * pick.dtype.itemsize for pick in picks)


class Kept:
    """The copies that a source's Datasets share, within `memory`. Each answers only the picks it was made for."""

    def __init__(self) -> None:
        self._copies: dict[Hashable, list[Array]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Kept, ()

    def find(self, rows: Selection, picks: Sequence[Pick]) -> list[Array] | None:
        return self._copies.get(_key(rows, picks))

    def get(self, rows: Selection, picks: Sequence[Pick]) -> list[Array]:
        tables = self._copies.pop(key := _key(rows, picks), None)
        if tables is None:
            self._make_room(rows.resources.memory - rows.count * row_bytes(picks))
            tables = [np.empty((rows.count, len(pick.slots)), pick.dtype) for pick in picks]
            parts = map(rows.rows, pieces(rows.count, max(1, _CELLS_A_JOB // rows.source.cells)))
            size = rows.source.row_bytes
            with progress(f"Reading {rows.source.name}", round(rows.count * size), rows.resources) as advance:
                for arrays in in_order(_fillers(rows.source, picks, parts, tables), rows.resources.threads):
                    advance(round(len(arrays[0]) * size))
        self._copies[key] = tables
        return tables

    def _make_room(self, allowed: int) -> None:
        for key, tables in reversed(list(self._copies.items())):
            allowed -= sum(table.nbytes for table in tables)
            if allowed < 0:
                self._copies.pop(key, None)


class Lot:
    """One rank's lanes of a pool. It is read a part at a time, between the jobs that serve the pool before."""

    def __init__(
        self, samples: Samples, picks: Sequence[Pick], epoch: Epoch, pool: Pool, lanes: Array
    ) -> None:
        self.pool = pool
        sizes = pool.lane_sizes[lanes]
        self._lane_offsets = np.zeros(LANES, np.int64)
        self._lane_offsets[lanes] = sizes.cumsum() - sizes
        source = samples.rows.source
        jobs = min(len(lanes), -(-int(sizes.sum()) * source.cells // _CELLS_A_JOB))
        covers = [samples.cover(epoch.balanced(pool.samples(some))) for some in np.array_split(lanes, jobs)]
        ends = np.cumsum([len(rows) for rows, _ in covers])
        self._starts = None
        if samples.windows is not None:
            self._starts = np.concatenate(
                [starts + end - len(rows) for (rows, starts), end in zip(covers, ends, strict=True)]
            )
        self._tables = [allocate((int(ends[-1]), len(pick.slots)), pick.dtype) for pick in picks]
        parts = deque(rows for rows, _ in covers)
        self._unsent = _fillers(source, picks, (parts.popleft() for _ in range(jobs)), self._tables)
        self._jobs = jobs
        self._sent: list[Future[Any]] = []

    def read_ahead(self, workers: Workers, share: float) -> None:
        while len(self._sent) < min(share, 1) * self._jobs:
            self._sent.append(workers.submit(next(self._unsent)))

    def places(self, positions: Array) -> Array:
        places = self.pool.places(positions, self._lane_offsets)
        return places if self._starts is None else self._starts.take(places)

    def tables(self) -> list[Array]:
        """Wait until all is read."""
        if self._unsent is not _DONE:
            for sent in self._sent:
                sent.result()
            self._unsent = _DONE
        return self._tables


_DONE: Iterator[Any] = iter(())


def _fillers(
    source: Source, picks: Sequence[Pick], parts: Iterable[Array], tables: list[Array]
) -> Iterator[Callable[[], list[Array]]]:
    """Jobs that read each part of the rows into the next rows of the tables."""
    start = 0
    for rows in parts:
        yield source.reading(rows, picks, [table[start : start + len(rows)] for table in tables])
        start += len(rows)


def _key(rows: Selection, picks: Sequence[Pick]) -> Hashable:
    return None if rows.is_whole else rows, *picks
