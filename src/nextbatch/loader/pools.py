"""The pools of a block-mixed shuffle, read into memory: the one being served, and the one after it."""

import math
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any

import numpy as np

from nextbatch.core.buffers import Allocate, Buffers
from nextbatch.core.counting import expand
from nextbatch.core.threads import Workers
from nextbatch.core.trees import Array
from nextbatch.loader.schedule import Epoch, Span
from nextbatch.order.shuffle import LANES, Pool
from nextbatch.sources.row_store import Job
from nextbatch.sources.sample_readers import SampleReader
from nextbatch.sources.selection import Selection

_READ_BY = 0.8  # the next pool is asked for in full once this share of the current one is served


class PoolReader:
    """Serves the positions of a block-mixed order from their pools."""

    def __init__(self, samples: Selection, reader: SampleReader, workers: Workers, world: int) -> None:
        self._samples, self._reader, self._workers, self._world = samples, reader, workers, world
        self._buffers: dict[Pool, _PoolBuffer] = {}
        self._allocate = Buffers(samples.resources.memory // 4).allocate

    def fetch(self, span: Span, allocate: Allocate) -> Job:
        """A job that gives the span's samples. All reads that it waits for are under way by now."""
        jobs = []
        for epoch, positions in span:
            blocks = epoch.order.blocks
            assert blocks is not None
            for pool, inside in blocks.by_pool(positions):
                last = int(inside[-1])
                self._drop_buffers_before(pool)
                buffer = self._buffer(epoch, pool, last)
                buffer.read_ahead(self._workers, 1)
                jobs.append(buffer.fetch(inside, allocate))
                if pool.stop < blocks.count:
                    served = (last - pool.start) / (pool.stop - pool.start)
                    following = self._buffer(epoch, blocks.pool(pool.stop), last)
                    following.read_ahead(self._workers, served / _READ_BY)
        if len(jobs) == 1:
            return jobs[0]
        return lambda: [np.concatenate(parts) for parts in zip(*(job() for job in jobs), strict=True)]

    def _drop_buffers_before(self, current: Pool) -> None:
        self._buffers = {
            pool: buffer
            for pool, buffer in self._buffers.items()
            if pool.blocks is current.blocks and pool.start >= current.start
        }

    def _buffer(self, epoch: Epoch, pool: Pool, position: int) -> "_PoolBuffer":
        if pool not in self._buffers:
            lanes = pool.lanes(position, self._world)
            self._buffers[pool] = _PoolBuffer(self._samples, self._reader, epoch, pool, lanes, self._allocate)
        return self._buffers[pool]


class _PoolBuffer:
    """One rank's lanes of a pool. It is read in parts, between the jobs that serve the pool before."""

    def __init__(
        self,
        samples: Selection,
        reader: SampleReader,
        epoch: Epoch,
        pool: Pool,
        lanes: Array,
        allocate: Allocate,
    ) -> None:
        self._pool = pool
        sizes = pool.lane_sizes[lanes]
        count = int(sizes.sum())
        self._lane_offsets = np.zeros(LANES, np.int64)
        self._lane_offsets[lanes] = sizes.cumsum() - sizes
        self._job_count = min(len(lanes), math.ceil(count / samples.rows_per_job))
        self._moved_to: Array | None = None  # each sample's place, unless they lie lane after lane
        parts: Iterable[Array]
        if len(samples.source.file_starts) == 1:
            parts = map(pool.samples, np.array_split(lanes, self._job_count))
        else:
            parts, self._moved_to = _in_file_order(pool, lanes, self._job_count)
        self._reader, self._unsent = reader.pooled(map(epoch.balanced, parts), count, allocate)
        self._sent: list[Future[Any]] = []
        self._is_read = False

    def read_ahead(self, workers: Workers, share: float) -> None:
        while len(self._sent) < min(share, 1) * self._job_count:
            self._sent.append(workers.submit(next(self._unsent)))

    def fetch(self, positions: Array, allocate: Allocate) -> Job:
        places = self._pool.places(positions, self._lane_offsets)
        if self._moved_to is not None:
            places = self._moved_to.take(places)
        gather = self._reader.fetch(places, allocate)

        def job() -> list[Array]:
            if not self._is_read:
                for sent in self._sent:
                    sent.result()
                self._is_read = True
            return gather()

        return job


def _in_file_order(pool: Pool, lanes: Array, job_count: int) -> tuple[Iterable[Array], Array]:
    """Each job's samples, and where each sample then lies. In this order a file is opened only once."""
    firsts, sizes = pool.firsts[lanes].ravel(), pool.sizes[lanes].ravel()
    order = firsts.argsort()
    starts = np.empty_like(sizes)
    starts[order] = sizes[order].cumsum() - sizes[order]
    parts = (
        pool.blocks.samples(firsts[blocks], sizes[blocks]) for blocks in np.array_split(order, job_count)
    )
    return parts, expand(starts, sizes)
