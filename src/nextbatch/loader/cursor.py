"""The position of `next_batch` in epochs laid end to end, and the chunks that are read ahead of it."""

import weakref
from collections.abc import Generator, Hashable, Iterator
from typing import Any

import numpy as np

from nextbatch.loader.batch_options import Batch, Transform
from nextbatch.loader.collation import Collator
from nextbatch.loader.schedule import Schedule, Span
from nextbatch.loader.state import StateCodec

MOST_STREAMS = 4  # each reads ahead, and so takes memory
_MOST_CHUNKS_PASSED = 4  # a stream that has fallen further behind starts afresh


class Cursor:
    """`position` counts the rows that all ranks together have taken.

    Its owner takes each batch from `ready`, or else from `cut`, and then moves `position` on.
    """

    def __init__(self, schedule: Schedule, codec: StateCodec, rank: int, world: int, position: int) -> None:
        self.schedule, self.codec, self.position = schedule, codec, position
        self.rank, self.world = rank, world
        self.ready: Iterator[Batch] = iter(())  # further batches like the latest, from the current chunk
        self._latest: tuple[Collator, int] | None = None
        # Calls that take turns each go on in their own, since a new start may have to read a whole pool.
        self._streams: dict[Hashable, _Stream] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Cursor, (self.schedule, self.codec, self.rank, self.world, self.position)

    def drop_ready(self) -> None:
        self.ready = iter(())

    def stop(self) -> None:
        """Drop all that was read ahead."""
        self.drop_ready()
        while self._streams:
            self._streams.popitem()[1].close()

    def abandon(self) -> None:
        """Like `stop`, but without closing the streams, since one may be stuck in the middle of a step."""
        self.drop_ready()
        self._streams = {}

    def cut(self, size: int, collator: Collator, transform: Transform | None) -> Batch:
        stream = self._stream_for(collator)
        is_steady = self._latest == (collator, size) and transform is None
        self._latest, stream.size = (collator, size), size
        stop = self.position + size * self.world
        batch = collator.batch(stream.rows(self.position, stop), transform)
        more = (stream.stop - stop) // (size * self.world)
        if is_steady and more:
            self.ready = collator.batches(stream.in_chunk(stop, stream.stop), size, more, (), None)
        return batch

    def _stream_for(self, collator: Collator) -> "_Stream":
        """The streams are kept in the order of their last use."""
        stream = self._streams.pop(collator.reads, None)
        if stream is not None and stream.is_far_behind(self.position):
            stream.close()
            stream = None
        if stream is None:
            if len(self._streams) == MOST_STREAMS:
                self._streams.pop(next(iter(self._streams))).close()
            stream = _Stream(self, collator)
        self._streams[collator.reads] = stream
        return stream


class _Stream:
    """Chunks of all rows from some position on. The current one has the positions start..stop-1."""

    def __init__(self, cursor: Cursor, collator: Collator) -> None:
        self.size = 0  # of the latest batch
        self.start = self.stop = cursor.position
        self._world, self._prefetcher = cursor.world, collator.prefetcher
        self._arrays: list[Any] = []
        # The spans hold neither strongly, so that dropping the Dataset ends the threads at once.
        spans = _Stream._spans(weakref.proxy(self), weakref.proxy(cursor))
        self._chunks: Generator[tuple[None, list[Any]], None, None] = self._prefetcher.chunks(
            spans, self._world
        )

    def close(self) -> None:
        self._arrays = []
        self._chunks.close()

    def is_far_behind(self, position: int) -> bool:
        return position - self.stop > _MOST_CHUNKS_PASSED * (self.stop - self.start)

    def rows(self, start: int, stop: int) -> list[Any]:
        """This rank's rows between two positions, which lie in the current chunk or after it."""
        if stop <= self.stop:
            return self.in_chunk(start, stop)
        parts = []
        while start < stop:
            while start >= self.stop:
                _, self._arrays = next(self._chunks)
                self.start, self.stop = self.stop, self.stop + len(self._arrays[0]) * self._world
            end = min(stop, self.stop)
            parts.append(self.in_chunk(start, end))
            start = end
        if len(parts) == 1:
            return parts[0]
        return [self._prefetcher.join(of_array) for of_array in zip(*parts, strict=True)]

    def in_chunk(self, start: int, stop: int) -> list[Any]:
        rows = slice((start - self.start) // self._world, (stop - self.start) // self._world)
        return [array[rows] for array in self._arrays]

    def _spans(self, cursor: Cursor) -> Iterator[tuple[None, Span]]:
        schedule, world, start = cursor.schedule, self._world, self.stop
        while True:
            # Ending where a batch of the latest size ends spares a copy to join two chunks.
            stride = self.size * world
            overhang = (start - cursor.position) % stride
            stop = start + self._prefetcher.batches_a_chunk(self.size) * stride - overhang
            span = []
            first = start + cursor.rank
            while first < stop:
                epoch, position = divmod(first, schedule.count)
                positions = np.arange(position, min(schedule.count, stop - epoch * schedule.count), world)
                span.append((schedule.epoch(epoch), positions))
                first += len(positions) * world
            yield None, span
            start = stop
