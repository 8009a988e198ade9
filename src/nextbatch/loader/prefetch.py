"""Reads the samples of some positions as one chunk, by the quickest route that the data allows."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import chain
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nextbatch.contract import Fit
from nextbatch.core.buffers import allocate
from nextbatch.core.threads import Workers
from nextbatch.core.trees import Array
from nextbatch.features.plan import Plan
from nextbatch.frameworks import Device
from nextbatch.loader.pools import Lot, Lots
from nextbatch.loader.schedule import Span, samples_of
from nextbatch.sources.row_store import Kept, row_bytes
from nextbatch.sources.samples import Samples
from nextbatch.sources.selection import Selection

T = TypeVar("T")

Job: TypeAlias = Callable[[], list[Any]]
Allocate: TypeAlias = Callable[[tuple[int, ...], np.dtype[Any]], Array]

_CHUNK_BYTES = 4 << 20
_CHUNK_ROWS = 1 << 15  # their row numbers stay in the CPU's cache
_CHUNK_CELLS = 1 << 21
_SMALL_BYTES = 1 << 20  # an epoch that is gathered sooner than a thread is woken
_LEAST_AHEAD_BYTES = 128 << 20
_TURN_FOR_WORKERS = 50e-6  # seconds


class Feed:
    def __init__(
        self, samples: Samples, x: Sequence[Plan], y: Sequence[Plan], kept: Kept, fit: Fit | None = None
    ) -> None:
        self.samples, self._plans, self._inputs, self._kept = samples, [*x, *y], len(x), kept
        self._dtypes = [plan.output.dtype for plan in self._plans] if fit is None else fit.dtypes
        self._adapt = None if fit is None else fit.adapt
        planned = list(zip(self._plans, self._dtypes, strict=True))
        self._projections = [plan.projection(dtype) for plan, dtype in planned]
        length = 1 if samples.windows is None else samples.windows.shape.length
        finished = max(
            sum(plan.size * dtype.itemsize for plan, dtype in planned), row_bytes(self._projections)
        )
        self.sample_bytes = max(length * finished, 0 if fit is None else fit.row_bytes)
        self._keeps = self._rows_to_keep()
        self.in_memory = self._keeps is not None or samples.rows.source.in_memory

    def batches_a_chunk(self, size: int) -> int:
        rows = min(_CHUNK_BYTES // self.sample_bytes, _CHUNK_ROWS, max(self.samples.count, 1024))
        if not self.in_memory:
            rows = min(rows, _CHUNK_CELLS // self.samples.rows.source.cells)
        return max(1, rows // size)

    def read(self, samples: Array) -> list[Array]:
        """Now, on this thread, and without making a kept copy."""
        tables = None if self._keeps is None else self._kept.find(self._keeps, self._projections)
        return self._job(samples, tables, allocate)()

    def chunks(
        self, spans: Iterable[tuple[T, Span]], world: int, device: Device | None = None
    ) -> Generator[tuple[T, list[Any]], None, None]:
        """Each span's tag and arrays. The caller's thread works out the rows, and workers read them."""
        tables = self._tables(0)
        if device is None and self.in_memory and self.samples.count * self.sample_bytes <= _SMALL_BYTES:
            yield from ((tag, self._job(samples_of(span), tables, allocate)()) for tag, span in spans)
            return
        resources = self.samples.rows.resources
        allowed = max(resources.memory // 2, _LEAST_AHEAD_BYTES) // self.sample_bytes
        spans = iter(spans)
        pending: deque[tuple[T, Span, Future[list[Any]]]] = deque()
        while True:
            with Workers(resources.threads) as workers:
                lots, depth = Lots(self.samples, self._projections, workers, world), 1
                while not workers.forked:
                    while len(pending) < depth and (following := next(spans, None)):
                        tag, span = following
                        rows = sum(len(positions) for _, positions in span)
                        tables = tables or self._tables(rows)
                        pending.append((tag, span, workers.submit(self._job_for(span, tables, lots, device))))
                        depth = min(max(allowed // rows, 1), resources.threads + 2)
                    if not pending:
                        return
                    if pending[0][2].done() and not pending[min(1, len(pending) - 1)][2].done():
                        # A step that holds the GIL keeps workers from starting their next job.
                        time.sleep(_TURN_FOR_WORKERS)
                    yield pending[0][0], pending.popleft()[2].result()
            # A forked child starts again from the chunks that its parent's threads were making.
            spans = chain([(tag, span) for tag, span, _ in pending], spans)
            pending.clear()

    def join(self, parts: Sequence[Any]) -> Any:
        return np.concatenate(parts)

    def _tables(self, asked: int) -> list[Array] | None:
        return (
            None if self._keeps is None else self._kept.when_worth_it(self._keeps, self._projections, asked)
        )

    def _rows_to_keep(self) -> Selection | None:
        rows, source = self.samples.rows, self.samples.rows.source
        room = rows.resources.memory // row_bytes(self._projections)
        if self.samples.windows is None:
            if source.in_memory:
                return None
            if source.rows <= room and not rows.is_whole:  # one copy then serves every part
                return Selection(source, rows.resources)
        return rows if rows.count <= room else None

    def _job_for(self, span: Span, tables: list[Array] | None, lots: Lots, device: Device | None) -> Job:
        new = allocate if device is None else device.allocate
        if tables is None and span[0][0].order.blocks is not None:
            job: Job = partial(self._gather_lots, lots.places(span), new)
        else:
            job = self._job(samples_of(span), tables, new)
        return job if device is None else lambda: device.upload(job())

    def _job(self, samples: Array, tables: list[Array] | None, new: Allocate) -> Job:
        rows, windows = self.samples.rows, self.samples.windows
        if tables is not None:
            if windows is not None:
                places = windows.starts(samples)
            else:
                places = samples if self._keeps is rows else rows.rows(samples)
            return lambda: self._finish(self._gather(tables, places, new))
        covered, starts = self.samples.cover(samples)
        into = [
            new((len(covered), len(projection.slots)), projection.dtype) for projection in self._projections
        ]
        read = rows.source.reading(covered, self._projections, into)
        return lambda: self._finish(read() if starts is None else self._gather(read(), starts, new))

    def _gather(self, tables: list[Array], places: Array, new: Allocate) -> list[Array]:
        if (windows := self.samples.windows) is None:
            return [self._take(table, places, new) for table in tables]
        x = [_windows_at(table, places, windows.shape.length) for table in tables[: self._inputs]]
        return x + [
            self._take(table, places + windows.shape.span - 1, new) for table in tables[self._inputs :]
        ]

    def _take(self, table: Array, places: Array, new: Allocate) -> Array:
        out = new((len(places), table.shape[1]), table.dtype)
        self.samples.rows.source.take(table, places, out)
        return out

    def _gather_lots(self, parts: list[tuple[Lot, Array]], new: Allocate) -> list[Array]:
        gathered = [self._gather(lot.tables(), places, new) for lot, places in parts]
        return self._finish(
            gathered[0] if len(parts) == 1 else list(map(self.join, zip(*gathered, strict=True)))
        )

    def _finish(self, arrays: list[Array]) -> list[Array]:
        finished = list(map(Plan.finish, self._plans, arrays, self._dtypes))
        return self._adapt(finished) if self._adapt else finished


def _windows_at(table: Array, starts: Array, length: int) -> Array:
    width = table.shape[1]
    if not len(starts):
        return np.empty((0, length, width), table.dtype)
    windows: Array = sliding_window_view(table.reshape(-1), length * width)[starts * width]
    return windows.reshape(-1, length, width)
