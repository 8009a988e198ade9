"""Reads the samples of some positions as one chunk, by the quickest route that the data allows."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import chain
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nextbatch.contract import Fit
from nextbatch.features.plan import Plan
from nextbatch.feed.samples import Samples
from nextbatch.feed.schedule import Epoch
from nextbatch.feed.tables import Kept, Lot, row_bytes
from nextbatch.order.shuffle import Pool
from nextbatch.schema import Array, Pick
from nextbatch.sources.buffers import allocate
from nextbatch.sources.selection import Selection
from nextbatch.sources.workers import Workers

T = TypeVar("T")

Span: TypeAlias = Sequence[tuple[Epoch, Array]]  # rising positions, of one epoch or of several in a row
Job: TypeAlias = Callable[[], list[Any]]

_CHUNK_BYTES = 4 << 20
_CHUNK_ROWS = 1 << 15  # their row numbers stay in the CPU's cache
_CHUNK_CELLS = 1 << 21
_SMALL_BYTES = 1 << 20  # an epoch that is gathered sooner than a thread is woken
_LEAST_AHEAD_BYTES = 128 << 20


class Feed:
    def __init__(
        self, samples: Samples, x: Sequence[Plan], y: Sequence[Plan], kept: Kept, fit: Fit | None = None
    ) -> None:
        self.samples, self._plans, self._inputs, self._kept = samples, [*x, *y], len(x), kept
        self._dtypes = [plan.output.dtype for plan in self._plans] if fit is None else fit.dtypes
        self._adapt = fit and fit.adapt
        self._picks = [plan.pick(dtype) for plan, dtype in zip(self._plans, self._dtypes, strict=True)]
        length = 1 if samples.windows is None else samples.windows.shape.length
        delivered = sum(
            plan.size * dtype.itemsize for plan, dtype in zip(self._plans, self._dtypes, strict=True)
        )
        self.sample_bytes = length * max(delivered, row_bytes(self._picks))
        self._keeps = self._rows_to_keep()
        self._in_memory = self._keeps is not None or samples.rows.source.in_memory

    def batches_a_chunk(self, size: int) -> int:
        rows = min(_CHUNK_BYTES // self.sample_bytes, _CHUNK_ROWS, max(self.samples.count, 1024))
        if not self._in_memory:
            rows = min(rows, _CHUNK_CELLS // self.samples.rows.source.cells)
        return max(1, rows // size)

    def read(self, samples: Array) -> list[Array]:
        """Now, on this thread, and without making a kept copy."""
        return self.job(samples, self._keeps and self._kept.find(self._keeps, self._picks))()

    def chunks(
        self, spans: Iterable[tuple[T, Span]], world: int
    ) -> Generator[tuple[T, list[Any]], None, None]:
        """The arrays of each span, with its tag. The caller's thread works out the rows; workers read them."""
        tables = self._keeps and self._kept.get(self._keeps, self._picks)
        if self._in_memory and self.samples.count * self.sample_bytes <= _SMALL_BYTES:
            yield from ((tag, self.job(samples_of(span), tables)()) for tag, span in spans)
            return

        def jobs(workers: Workers) -> Callable[[Span], Job]:
            lots = _Lots(self.samples, self._picks, workers, world)
            return lambda span: (
                self.job(samples_of(span), tables)
                if tables is not None or span[0][0].order.blocks is None
                else partial(self._gather_lots, lots.places(span))
            )

        yield from self.ahead(spans, jobs)

    def ahead(
        self, spans: Iterable[tuple[T, Span]], jobs: Callable[[Workers], Callable[[Span], Job]]
    ) -> Generator[tuple[T, list[Any]], None, None]:
        """Keep a bounded number of the spans' jobs running."""
        resources = self.samples.rows.resources
        allowed = max(resources.memory // 2, _LEAST_AHEAD_BYTES) // self.sample_bytes
        spans = iter(spans)
        pending: deque[tuple[T, Span, Future[list[Any]]]] = deque()
        while True:
            with Workers(resources.threads) as workers:
                job_for, depth = jobs(workers), 1
                while not workers.forked:
                    while len(pending) < depth and (following := next(spans, None)):
                        pending.append((*following, workers.submit(job_for(following[1]))))
                        rows = sum(len(positions) for _, positions in following[1])
                        depth = min(max(allowed // rows, 1), resources.threads + 2)
                    if not pending:
                        return
                    yield pending[0][0], pending.popleft()[2].result()
            # A forked child starts again from the chunks that its parent's threads were making.
            spans = chain([(tag, span) for tag, span, _ in pending], spans)
            pending.clear()

    def job(self, samples: Array, tables: list[Array] | None = None) -> Job:
        rows, windows = self.samples.rows, self.samples.windows
        if tables is not None:
            if windows is not None:
                places = windows.starts(samples)
            else:
                places = samples if self._keeps is rows else rows.rows(samples)
            return lambda: self._finish(self._gather(tables, places))
        covered, starts = self.samples.cover(samples)
        read = rows.source.reading(covered, self._picks)
        return lambda: self._finish(read() if starts is None else self._gather(read(), starts))

    def join(self, parts: Sequence[Any]) -> Any:
        return np.concatenate(parts)

    def _rows_to_keep(self) -> Selection | None:
        rows, source = self.samples.rows, self.samples.rows.source
        room = rows.resources.memory // row_bytes(self._picks)
        if self.samples.windows is None:
            if source.in_memory:
                return None
            if source.rows <= room and not rows.is_whole:  # one copy then serves every part
                return Selection(source, rows.resources)
        return rows if rows.count <= room else None

    def _gather(self, tables: list[Array], places: Array) -> list[Array]:
        if (windows := self.samples.windows) is None:
            return [_take(table, places) for table in tables]
        x = [_windows_at(table, places, windows.shape.length) for table in tables[: self._inputs]]
        return x + [_take(table, places + windows.shape.span - 1) for table in tables[self._inputs :]]

    def _gather_lots(self, parts: list[tuple[Lot, Array]]) -> list[Array]:
        gathered = [self._gather(lot.tables(), places) for lot, places in parts]
        return self._finish(
            gathered[0] if len(parts) == 1 else [np.concatenate(same) for same in zip(*gathered, strict=True)]
        )

    def _finish(self, arrays: list[Array]) -> list[Array]:
        arrays = [
            plan.finish(array, dtype)
            for plan, array, dtype in zip(self._plans, arrays, self._dtypes, strict=True)
        ]
        return self._adapt(arrays) if self._adapt else arrays


class _Lots:
    """The pool being served and the one after it."""

    def __init__(self, samples: Samples, picks: Sequence[Pick], workers: Workers, world: int) -> None:
        self._make, self._workers, self._world = partial(Lot, samples, picks), workers, world
        self._lots: dict[Pool, Lot] = {}

    def places(self, span: Span) -> list[tuple[Lot, Array]]:
        parts = []
        for epoch, positions in span:
            blocks = epoch.order.blocks
            assert blocks is not None
            for pool, inside in blocks.by_pool(positions):
                last = int(inside[-1])
                following = [blocks.pool(pool.stop)] if pool.stop < blocks.count else []
                self._lots = {
                    one: self._lots.get(one) or self._make(epoch, one, one.lanes(last, self._world))
                    for one in (pool, *following)
                }
                self._lots[pool].read_ahead(self._workers, 1)
                parts.append((self._lots[pool], self._lots[pool].places(inside)))
                for one in following:
                    self._lots[one].read_ahead(
                        self._workers, 1.25 * (last - pool.start) / (pool.stop - pool.start)
                    )
        return parts


def samples_of(span: Span) -> Array:
    parts = [epoch.samples(positions) for epoch, positions in span]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _take(table: Array, places: Array) -> Array:
    return table.take(places, 0, allocate((len(places), table.shape[1]), table.dtype), "clip")


def _windows_at(table: Array, starts: Array, length: int) -> Array:
    width = table.shape[1]
    if not len(starts):
        return np.empty((0, length, width), table.dtype)
    return sliding_window_view(table.reshape(-1), length * width)[starts * width].reshape(-1, length, width)
