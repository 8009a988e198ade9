"""The endless run of batches behind `next_batch`."""

import weakref
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from nextbatch.loader.delivery import Batch, Delivery, Transform
from nextbatch.loader.schedule import Schedule, Span
from nextbatch.loader.state import Identity


class Cursor:
    """Epochs laid end to end. `position` counts the rows that all ranks together have taken."""

    def __init__(self, schedule: Schedule, identity: Identity, shard: tuple[int, int], position: int) -> None:
        self.schedule, self.identity, self.position = schedule, identity, position
        self._rank, self._world = shard
        self._delivery: Delivery | None = None
        self._size = 0
        self._chunks: Generator[tuple[None, list[Any]], None, None] | None = None
        self._arrays: list[Any] = []  # the current chunk
        self._used = self._length = 0
        self._ready: Iterator[Batch] = iter(())  # its further batches of the latest size

    def __getstate__(self) -> dict[str, Any]:
        unread: dict[str, Any] = {
            "_delivery": None,
            "_chunks": None,
            "_arrays": [],
            "_ready": iter(()),
            "_used": 0,
            "_length": 0,
        }
        return vars(self) | unread

    def take(self, size: int, delivery: Delivery, transform: Transform | None) -> Batch:
        try:
            same = size == self._size and delivery is self._delivery and transform is None
            if same and (batch := next(self._ready, None)):
                self._used += size
            else:
                batch = self._cut(size, delivery, transform)
        except BaseException:
            # Nothing was handed over, so the next call starts from the same row.
            self.stop()
            raise
        self.position += size * self._world
        return batch

    def stop(self) -> None:
        """Drop what was read ahead."""
        chunks, self._chunks, self._arrays, self._ready = self._chunks, None, [], iter(())
        self._used = self._length = 0
        if chunks is not None:
            chunks.close()

    def _cut(self, size: int, delivery: Delivery, transform: Transform | None) -> Batch:
        if delivery is not self._delivery:
            self.stop()
            self._delivery = delivery
        steady, self._ready = size == self._size and transform is None, iter(())
        batch = delivery.pair(self._across_chunks(size, delivery), transform)
        if steady and (more := (self._length - self._used) // size):
            self._ready = delivery.batches(
                [array[self._used :] for array in self._arrays], size, more, (), None
            )
        return batch

    def _across_chunks(self, size: int, delivery: Delivery) -> list[Any]:
        self._size = size
        if self._chunks is None:
            self._chunks = delivery.feed.chunks(_spans(weakref.proxy(self), delivery), self._world)
        parts = []
        while size:
            if self._used == self._length:
                self._arrays = next(self._chunks)[1]
                self._used, self._length = 0, len(self._arrays[0])
            stop = min(self._used + size, self._length)
            parts.append([array[self._used : stop] for array in self._arrays])
            size -= stop - self._used
            self._used = stop
        return (
            parts[0] if len(parts) == 1 else [delivery.feed.join(same) for same in zip(*parts, strict=True)]
        )


def _spans(cursor: Cursor, delivery: Delivery) -> Iterator[tuple[None, Span]]:
    """It gets a weak cursor, so that dropping the Dataset ends the threads at once."""
    count, world, start = cursor.schedule.count, cursor._world, cursor.position
    while True:
        # Ending where a batch of the latest size ends spares a copy to join two chunks.
        stride = cursor._size * world
        stop = (
            start + delivery.feed.batches_a_chunk(cursor._size) * stride - (start - cursor.position) % stride
        )
        span = []
        first = start + cursor._rank
        while first < stop:
            epoch, position = divmod(first, count)
            positions = np.arange(position, min(count, stop - epoch * count), world)
            span.append((cursor.schedule.epoch(epoch), positions))
            first += len(positions) * world
        yield None, span
        start = stop
