"""The position of `next_batch` in epochs laid end to end, and the chunks that are read ahead of it."""

import weakref
from collections.abc import Generator, Hashable, Iterator
from typing import Any

import numpy as np

from nextbatch.loader.batch_options import Batch, Transform
from nextbatch.loader.collation import Collator
from nextbatch.loader.memory_claims import Claim
from nextbatch.loader.schedule import Schedule, Span, samples_of
from nextbatch.loader.state import StateCodec
from nextbatch.loader.transform_calls import for_batches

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
        self._rows_without_stream = 0  # served while the other cursors on the source left no room for one

    def __reduce__(self) -> tuple[Any, ...]:
        return Cursor, (self.schedule, self.codec, self.rank, self.world, self.position)

    def drop_ready(self) -> None:
        self.ready = iter(())

    def stop(self) -> None:
        """Drop all that was read ahead."""
        self.drop_ready()
        streams, self._streams = self._streams, {}
        for stream in streams.values():
            stream.close()

    def abandon(self) -> None:
        """As `stop`, while another thread may be in a call. A stream ends once no call is using it."""
        self._streams = {}
        self.drop_ready()
        self.schedule.forget_epoch()

    def cut(self, size: int, collator: Collator, transform: Transform | None) -> Batch:
        if transform is not None:
            epoch, position = divmod(self.position, self.schedule.count)
            transform = for_batches(
                transform, collator.is_weighted, self.schedule.seed, epoch, self.rank, [position]
            )
        stream = self._stream_for(collator, size)
        if stream is None:
            self._rows_without_stream += size
            span = self.span(self.position, self.position + size * self.world)
            return collator.batch(collator.host.read(samples_of(span)), transform)
        is_steady = self._latest == (collator, size) and transform is None
        self._latest, stream.size = (collator, size), size
        stop = self.position + size * self.world
        batch = collator.batch(stream.rows(self.position, stop), transform)
        more = (stream.stop - stop) // (size * self.world)
        if is_steady and more:
            self.ready = collator.batches(stream.in_chunk(stop, stream.stop), size, more, (), None)
        return batch

    def span(self, start: int, stop: int) -> Span:
        """This rank's share of the positions start..stop-1."""
        span, count = [], self.schedule.count
        first = start + self.rank
        while first < stop:
            epoch, position = divmod(first, count)
            positions = np.arange(position, min(count, stop - epoch * count), self.world)
            span.append((self.schedule.epoch(epoch), positions))
            first += len(positions) * self.world
        return span

    def _stream_for(self, collator: Collator, size: int) -> "_Stream | None":
        """None if there is no room for a new one. The streams are kept in the order of their last use."""
        streams = self._streams  # another cursor may replace them
        stream = streams.pop(collator.reads, None)
        if stream is not None and stream.is_far_behind(self.position):
            stream.close()
            stream = None
        if stream is None:
            if len(streams) == MOST_STREAMS:
                streams.pop(next(iter(streams))).close()
            claim = Claim(collator, size, self.schedule.mixing is not None, self.abandon)
            needs_stream = collator.prefetcher is not collator.host  # only chunks reach a device
            insist = needs_stream or self._rows_without_stream >= claim.rows_to_wait
            # Only a cursor's first stream asks for room, or calls that take turns would stop one another's.
            if not streams and not claim.grant(insist):
                return None
            stream, self._rows_without_stream = _Stream(self, collator, claim), 0
        stream.claim.note_use()
        self._streams[collator.reads] = stream
        return stream


class _Stream:
    """Chunks of all rows from some position on. The current one has the positions start..stop-1."""

    def __init__(self, cursor: Cursor, collator: Collator, claim: Claim) -> None:
        self.claim = claim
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
        self.claim.withdraw()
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
        start = self.stop
        while True:
            # Ending where a batch of the latest size ends spares a copy to join two chunks.
            stride = self.size * self._world
            overhang = (start - cursor.position) % stride
            stop = start + self._prefetcher.batches_a_chunk(self.size) * stride - overhang
            yield None, cursor.span(start, stop)
            start = stop
