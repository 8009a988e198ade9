"""Reads the samples of some positions as one chunk of finished arrays, on threads and ahead of the caller."""

import math
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from itertools import accumulate, chain, pairwise
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from nextbatch.contract import Fit
from nextbatch.core.buffers import allocate, bytes_held_by, joined
from nextbatch.core.counting import pieces
from nextbatch.core.projection import row_bytes
from nextbatch.core.threads import Workers
from nextbatch.core.trees import Array
from nextbatch.features.encoder import Encoder
from nextbatch.frameworks import Device
from nextbatch.loader.pools import PoolReader
from nextbatch.loader.schedule import Epoch, Span, samples_of
from nextbatch.order.shuffle import Order
from nextbatch.sources.row_store import Job

T = TypeVar("T")

_CHUNK_BYTES = 4 << 20
_CHUNK_ROWS = 1 << 15  # their row numbers stay in the CPU's cache
_FEWEST_LARGE_CHUNKS = 16  # in an epoch, so that the threads share it evenly
_LARGE_CHUNKS_BYTES = 64 << 20  # of those in the making and the one being served
_LEAST_CELL_BYTES = 2  # what a cell counts for, also one that is only passed over
SMALLEST_CHUNK = 1024  # rows; `next_batch` on tiny data then gets several epochs at once
_SMALL_BYTES = 1 << 20  # an epoch that is gathered sooner than a thread is woken
_LEAST_AHEAD_BYTES = 128 << 20
_TURN_FOR_WORKERS = 50e-6  # seconds
_NO_SAMPLES = np.empty(0, np.int64)  # a pool knows its own, so only weights need them worked out

# A batch that is kept holds at most this many bytes, or else this many times its own size.
_MOST_HELD_BYTES, _MOST_HELD_BATCHES = 256_000, 32
# From this size on a batch stays a view, of a chunk that is short enough. Handing over more chunks then costs
# less than copying. Those chunks have a few batches less than the limit, since their blocks have spare room.
_LARGE_BATCH_BYTES, _LARGE_BATCHES_A_CHUNK = 64 << 10, 28
_COPIED_AT_ONCE = 120 << 10  # bytes of small batches; `malloc` would map fresh pages for 128 KiB


class _Pending(NamedTuple, Generic[T]):
    tag: T
    span: Span
    arrays: Future[list[Any]]


class Prefetcher:
    def __init__(self, encoder: Encoder, fit: Fit) -> None:
        self.encoder, self._fit, self.samples = encoder, fit, encoder.samples
        self._reader = encoder.reader(fit.dtypes)
        sizes = (array.values_in_a_chunk for array in encoder.arrays)
        finished = sum(size * dtype.itemsize for size, dtype in zip(sizes, fit.dtypes, strict=True))
        self.projections = tuple(encoder.projections(fit.dtypes))
        largest_row = max(finished, row_bytes(self.projections))
        steps = max(math.prod(self.samples.steps), math.prod(self.samples.label_steps))
        self.sample_bytes = max(steps * largest_row, fit.row_bytes)
        self.in_memory = self._reader.in_memory
        # Handing a chunk from thread to thread has a fixed cost, so much data comes in larger ones.
        share_of_epoch = len(self.samples) * self.sample_bytes // _FEWEST_LARGE_CHUNKS
        share_of_ahead = _LARGE_CHUNKS_BYTES // (max(self.samples.resources.threads, 2) + 3)
        self._chunk_bytes = max(_CHUNK_BYTES, min(share_of_epoch, share_of_ahead))

    def rows_a_chunk(self) -> int:
        rows = min(
            self._chunk_bytes // self.sample_bytes, _CHUNK_ROWS, max(len(self.samples), SMALLEST_CHUNK)
        )
        if not self.in_memory:
            rows = min(rows, self._chunk_bytes // _LEAST_CELL_BYTES // self.samples.schema.cells)
        if self.samples.source.on_demand:  # the user's code may be slow, so threads share it in small jobs
            rows = min(rows, self.samples.rows_per_job // math.prod(self.samples.steps))
        return max(1, rows)

    def batches_a_chunk(self, size: int) -> int:
        batches = max(1, self.rows_a_chunk() // size)
        if size * self.sample_bytes >= _LARGE_BATCH_BYTES:
            return min(batches, _LARGE_BATCHES_A_CHUNK)
        return batches

    def read(self, samples: Array) -> list[Array]:
        """Now, and on this thread."""
        return self.encoder.weighted(self._adapted(self.encoder.read(samples, self._fit.dtypes)), samples)

    def chunks(
        self, spans: Iterable[tuple[T, Span]], world: int, device: Device | None = None
    ) -> Generator[tuple[T, list[Any]], None, None]:
        """Each span's tag and arrays. The caller's thread works out the rows, and workers read them."""
        is_small = self.in_memory and len(self.samples) * self.sample_bytes <= _SMALL_BYTES
        if is_small and device is None and not self.samples.source.on_demand:
            reader = self._reader.stored(upcoming=len(self.samples))
            for tag, span in spans:
                samples = samples_of(span)
                yield tag, self._finish(reader.fetch(samples, allocate), samples, None)
            return
        pending: deque[_Pending[T]] = deque()
        spans = iter(spans)
        while True:
            with Workers(self.samples.resources.threads_now()) as workers:
                yield from self._read_ahead(spans, pending, workers, world, device)
                if not workers.forked:
                    return
            # A forked child starts again from the chunks that its parent's threads were making.
            spans = chain([(chunk.tag, chunk.span) for chunk in pending], spans)
            pending.clear()

    def cut(self, rows: Array, size: int, full: int, odd_sizes: Sequence[int]) -> Iterator[Array]:
        """`full` batches of `size` rows and then the odd ones. No Python code runs for one.

        They are views: of the chunk, or of small copies if a batch that is kept would hold too much of it.
        """
        stacked = rows[: full * size].reshape(full, size, *rows.shape[1:])
        bounds = pairwise(accumulate(odd_sizes, initial=full * size))
        odd = [self.detached(rows[start:stop]) for start, stop in bounds]
        if not full or not _holds_too_much(stacked[0]):
            return chain(stacked, odd)
        together = max(1, _COPIED_AT_ONCE // stacked[0].nbytes)
        grouped = full - full % together
        groups = stacked[:grouped].reshape(grouped // together, together, *stacked.shape[1:])
        copies = map(np.ndarray.copy, chain(groups, [stacked[grouped:]]))
        return chain(chain.from_iterable(copies), odd)

    def detached(self, batch: Array) -> Array:
        """Some rows of a chunk, copied if keeping them would hold too much of it."""
        return batch.copy() if _holds_too_much(batch) else batch

    def in_order(self, device: Device | None = None) -> Generator[list[Any], None, None]:
        """All samples, a chunk at a time."""
        epoch = Epoch(Order(len(self.samples), None, None))
        parts = pieces(len(self.samples), self.rows_a_chunk())
        with closing(self.chunks(((None, [(epoch, samples)]) for samples in parts), 1, device)) as chunks:
            for _, arrays in chunks:
                yield arrays

    def whole(self) -> list[Array]:
        """All samples in order, in one array for each field."""
        with closing(self.in_order()) as chunks:
            return joined(chunks, len(self.samples), lambda part, shape: np.empty(shape, part.dtype))

    def join(self, parts: Sequence[Any]) -> Any:
        return np.concatenate(parts)

    def _read_ahead(
        self,
        spans: Iterator[tuple[T, Span]],
        pending: deque[_Pending[T]],
        workers: Workers,
        world: int,
        device: Device | None,
    ) -> Iterator[tuple[T, list[Any]]]:
        """Until the spans end, or this process turns out to be a forked child."""
        reader, resources = self._reader, self.samples.resources
        pools = PoolReader(self.samples, reader, workers, world)
        new = allocate if device is None else device.allocate
        samples_ahead = max(resources.memory // 2, _LEAST_AHEAD_BYTES) // self.sample_bytes
        depth = 1
        reader.note_served(0, world)
        while not workers.forked:
            while len(pending) < depth and (following := next(spans, None)):
                tag, span = following
                count = sum(len(positions) for _, positions in span)
                if reader is self._reader:  # once they are in a row store, this loop holds on to it
                    reader = reader.stored(upcoming=count)
                first_epoch, _ = span[0]
                if self.in_memory or first_epoch.order.blocks is None:
                    samples = samples_of(span)
                    job = reader.fetch(samples, new)
                else:
                    samples = _NO_SAMPLES if self.encoder.weights is None else samples_of(span)
                    job = pools.fetch(span, new)
                pending.append(
                    _Pending(tag, span, workers.submit(partial(self._finish, job, samples, device)))
                )
                del job  # it holds the chunk's memory
                depth = min(max(samples_ahead // count, 1), resources.threads + 2)
            if not pending:
                return
            if len(pending) > 1 and pending[0].arrays.done() and not pending[1].arrays.done():
                # A step that holds the GIL keeps workers from starting their next job.
                time.sleep(_TURN_FOR_WORKERS)
            # No name holds the chunk, so that its memory is free as soon as the caller is done with it.
            served = sum(len(positions) for _, positions in pending[0].span)
            yield pending[0].tag, _received(pending.popleft().arrays.result(), device)
            reader.note_served(served, world)

    def _finish(self, job: Job, samples: Array, device: Device | None) -> list[Any]:
        arrays = self.encoder.weighted(self._adapted(self.encoder.finish(job(), self._fit.dtypes)), samples)
        return arrays if device is None else device.upload(arrays)

    def _adapted(self, arrays: list[Array]) -> list[Array]:
        return arrays if self._fit.adapt is None else self._fit.adapt(arrays)


def _holds_too_much(batch: Array) -> bool:
    return bytes_held_by(batch) > max(_MOST_HELD_BYTES, _MOST_HELD_BATCHES * batch.nbytes)


def _received(arrays: list[Any], device: Device | None) -> list[Any]:
    if device is not None:
        device.receive(arrays)
    return arrays
