"""The pools of a block-mixed shuffle, read into memory: the one being served, and the one after it."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from nextbatch.core.buffers import Buffers
from nextbatch.core.counting import expand
from nextbatch.core.schema import Projection
from nextbatch.core.threads import Workers
from nextbatch.core.trees import Array
from nextbatch.loader.schedule import Epoch, Span
from nextbatch.order.shuffle import LANES, Pool
from nextbatch.sources.row_store import fillers
from nextbatch.sources.samples import Samples
from nextbatch.sources.selection import CELLS_A_JOB

_READ_BY = 0.8  # the next pool is asked for in full once this share of the current one is served


class Lot:
    """One rank's lanes of a pool. It is read in parts, between the jobs that serve the pool before."""

    def __init__(
        self,
        samples: Samples,
        projections: Sequence[Projection],
        epoch: Epoch,
        pool: Pool,
        lanes: Array,
        buffers: Buffers,
    ) -> None:
        self._pool, source, sizes = pool, samples.rows.source, pool.lane_sizes[lanes]
        self._lane_offsets = np.zeros(LANES, np.int64)
        self._lane_offsets[lanes] = sizes.cumsum() - sizes
        self._jobs = min(len(lanes), -(-int(sizes.sum()) * source.cells // CELLS_A_JOB))
        if samples.windows is None and len(source.file_starts) == 1:
            self._places, count = None, int(sizes.sum())
            some_lanes = np.array_split(lanes, self._jobs)
            parts = (samples.cover(epoch.balanced(pool.samples(some)))[0] for some in some_lanes)
        else:
            self._places, covers = _in_file_order(samples, epoch, pool, lanes, self._jobs)
            count, parts = sum(map(len, covers)), (covers.popleft() for _ in range(self._jobs))
        self._tables = [
            buffers.allocate((count, len(projection.slots)), projection.dtype) for projection in projections
        ]
        self._unsent = fillers(source, projections, parts, self._tables)
        self._sent: list[Future[Any]] = []
        self._is_read = False

    def read_ahead(self, workers: Workers, share: float) -> None:
        while len(self._sent) < min(share, 1) * self._jobs:
            self._sent.append(workers.submit(next(self._unsent)))

    def places(self, positions: Array) -> Array:
        places = self._pool.places(positions, self._lane_offsets)
        return places if self._places is None else self._places.take(places)

    def tables(self) -> list[Array]:
        """Wait until all is read."""
        for sent in () if self._is_read else self._sent:
            sent.result()
        self._is_read = True
        return self._tables


def _in_file_order(
    samples: Samples, epoch: Epoch, pool: Pool, lanes: Array, jobs: int
) -> tuple[Array, deque[Array]]:
    """Each sample's place in the table, and each job's rows. In this order a file is opened only once."""
    firsts, sizes = pool.firsts[lanes].ravel(), pool.sizes[lanes].ravel()
    offsets = sizes.cumsum() - sizes
    places, covers, count = np.empty(sizes.sum(), np.int64), deque[Array](), 0
    for blocks in np.array_split(firsts.argsort(), jobs):
        rows, starts = samples.cover(epoch.balanced(pool.blocks.samples(firsts[blocks], sizes[blocks])))
        places[expand(offsets[blocks], sizes[blocks])] = count + (
            np.arange(len(rows)) if starts is None else starts
        )
        covers.append(rows)
        count += len(rows)
    return places, covers


class Lots:
    def __init__(
        self, samples: Samples, projections: Sequence[Projection], workers: Workers, world: int
    ) -> None:
        self._samples, self._projections, self._workers, self._world = samples, projections, workers, world
        self._lots: dict[Pool, Lot] = {}
        self._buffers = Buffers(samples.rows.resources.memory // 4)

    def places(self, span: Span) -> list[tuple[Lot, Array]]:
        """Where the span's samples will lie. All reads that they need are under way when this returns."""
        parts = []
        for epoch, positions in span:
            blocks = epoch.order.blocks
            assert blocks is not None
            for pool, inside in blocks.by_pool(positions):
                last = int(inside[-1])
                self._lots = {
                    one: lot
                    for one, lot in self._lots.items()
                    if one.blocks is blocks and one.start >= pool.start
                }
                lot = self._lot(epoch, pool, last)
                lot.read_ahead(self._workers, 1)
                parts.append((lot, lot.places(inside)))
                if pool.stop < blocks.count:
                    served = (last - pool.start) / (pool.stop - pool.start)
                    self._lot(epoch, blocks.pool(pool.stop), last).read_ahead(
                        self._workers, served / _READ_BY
                    )
        return parts

    def _lot(self, epoch: Epoch, pool: Pool, position: int) -> Lot:
        if pool not in self._lots:
            self._lots[pool] = Lot(
                self._samples,
                self._projections,
                epoch,
                pool,
                pool.lanes(position, self._world),
                self._buffers,
            )
        return self._lots[pool]
