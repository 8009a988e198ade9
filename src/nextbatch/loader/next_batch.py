"""The endless run of batches behind `Dataset.next_batch`, and the options that it has been called with."""

import operator
import threading
import types
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from nextbatch.contract import Spec
from nextbatch.core.errors import DataError, shown
from nextbatch.core.options import whole_number
from nextbatch.features.encoder import Encoder
from nextbatch.loader.batch_options import Batch, OrderOptions, OutputOptions, Transform, rank_and_world
from nextbatch.loader.collation import Collator
from nextbatch.loader.schedule import Schedule, Span
from nextbatch.loader.state import StateCodec, check_state

_COLLATORS_KEPT = 4  # so that calls may take turns between a few models or dtypes
_ORDER_OPTIONS = len(OrderOptions._fields)


class _Call(NamedTuple):
    """What the latest call asked for, and what serves it."""

    size: int
    options: tuple[Any, ...]
    cursor: "_Cursor"
    collator: Collator
    transform: Transform | None


class NextBatch:
    """A Dataset's one cursor, safe for threads. The first call fixes its order."""

    def __init__(self, count: int, trains: bool) -> None:
        self._count, self._trains = count, trains
        self._lock = threading.Lock()
        self._cursor: _Cursor | None = None
        self._order = OrderOptions()  # as the first call gave it
        self._saved: Mapping[str, Any] | None = None  # a state that waits for the next call's options
        self._collators: list[tuple[tuple[Any, ...], Collator]] = []
        self._latest: _Call | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None, "_collators": [], "_latest": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def take(self, size: int, options: tuple[Any, ...], encoder: Callable[[], Encoder]) -> Batch:
        """`options` has the values of OrderOptions and then of OutputOptions, in a tuple for speed."""
        with self._lock:
            call = self._latest
            if (
                call is None
                or size != call.size
                or not (all(map(operator.is_, options, call.options)) or _same(options, call.options))
            ):
                call = self._latest = self._prepare(whole_number(size, "the batch size", 1), options, encoder)
            return call.cursor.take(call.size, call.collator, call.transform)

    @property
    def epochs_completed(self) -> int:
        if self._cursor is not None:
            return self._cursor.position // self._count
        if self._saved is not None:
            return int(self._saved["epoch"] + self._saved["position"] // self._count)
        return 0

    def state_dict(self, encoder: Encoder) -> dict[str, Any]:
        with self._lock:
            if self._cursor is not None:
                return self._cursor.codec.save(*divmod(self._cursor.position, self._count))
            if self._saved is not None:
                return dict(self._saved)
            # No order has been chosen yet, and restoring this chooses none.
            return _codec_without_options(encoder, shuffle=False).save(0, 0) | {"unstarted": True}

    def load_state_dict(self, state: Mapping[str, Any], encoder: Encoder) -> None:
        check_state(state)
        # The order's options come with the next call; the data can be checked now.
        codec = _codec_without_options(encoder, shuffle=bool(state["of"].get("shuffle")))
        codec.restore({**state, "of": {**state["of"], "balance": None}})
        with self._lock:
            if self._cursor is not None:
                self._cursor.stop()
            self._cursor, self._latest = None, None
            self._saved = None if state.get("unstarted") else dict(state)

    def _prepare(self, size: int, options: tuple[Any, ...], encoder: Callable[[], Encoder]) -> _Call:
        order, output = OrderOptions(*options[:_ORDER_OPTIONS]), OutputOptions(*options[_ORDER_OPTIONS:])
        if self._cursor is not None:
            self._refuse_another_order(order, self._cursor.schedule.seed)
        if self._cursor is not None or self._saved is not None:
            order = self._order._replace(**_given(order))
        # The size matters only to a model, which may have fixed it. Any transform is as good as another.
        key = (
            *output._replace(transform=None),
            output.transform is None,
            None if output.model is None else size,
        )
        collator = next((collator for known, collator in self._collators if _same(known, key)), None)
        if collator is None:
            collator = Collator.of(encoder(), output, size=size, short_batch=False, sharded=bool(order.shard))
            self._collators = [(key, collator), *self._collators][:_COLLATORS_KEPT]
        if self._cursor is None:
            self._cursor = self._start(order, collator.host.encoder)
        return _Call(size, options, self._cursor, collator, output.transform)

    def _start(self, order: OrderOptions, encoder: Encoder) -> "_Cursor":
        rank, world = rank_and_world(order.shard)
        saved, resolved = self._saved, order
        if saved is not None:
            resolved = OrderOptions(saved["of"]["shuffle"], saved["seed"])._replace(**_given(order))
        schedule = Schedule(encoder, resolved, trains=self._trains, sharded=world > 1)
        codec = StateCodec(encoder, schedule)
        if saved is not None:
            epoch, position = codec.restore(saved)
        else:
            epoch, position = whole_number(0 if order.epoch is None else order.epoch, "epoch", 0), 0
        self._saved, self._order = None, order._replace(shuffle=schedule.shuffled, epoch=order.epoch or 0)
        return _Cursor(schedule, codec, rank, world, epoch * schedule.count + position)

    def _refuse_another_order(self, order: OrderOptions, seed: int) -> None:
        for name, value in _given(order).items():
            first = getattr(self._order, name)
            in_use = seed if name == "seed" else first
            if not _same(value, in_use) and not (value is False and in_use is None):
                raise DataError.of(
                    f"next_batch began with {name}={shown(first)}; going on with {name}={shown(value)} would "
                    "repeat some rows and skip others",
                    fix=f"keep to one order, or start another with batches(size, {name}=...)",
                )


class _Cursor:
    """Epochs laid end to end. `position` counts the rows that all ranks together have taken."""

    def __init__(self, schedule: Schedule, codec: StateCodec, rank: int, world: int, position: int) -> None:
        self.schedule, self.codec, self.position = schedule, codec, position
        self._rank, self._world = rank, world
        self._collator: Collator | None = None
        self._size = 0
        self._chunks: Generator[tuple[None, list[Any]], None, None] | None = None
        self._arrays: list[Any] = []  # the current chunk
        self._used = self._length = 0
        self._ready: Iterator[Batch] = iter(())  # its further batches of the latest size

    def __reduce__(self) -> tuple[Any, ...]:
        return _Cursor, (self.schedule, self.codec, self._rank, self._world, self.position)

    def take(self, size: int, collator: Collator, transform: Transform | None) -> Batch:
        try:
            is_as_before = size == self._size and collator is self._collator and transform is None
            batch = next(self._ready, None) if is_as_before else None
            if batch is None:
                batch = self._cut(size, collator, transform)
            else:
                self._used += size
        except BaseException:
            # Nothing was handed over, so the next call starts from the same row.
            self.stop()
            raise
        self.position += size * self._world
        return batch

    def stop(self) -> None:
        """Drop what was read ahead."""
        chunks, self._chunks = self._chunks, None
        self._arrays, self._ready = [], iter(())
        self._used = self._length = 0
        if chunks is not None:
            chunks.close()

    def _cut(self, size: int, collator: Collator, transform: Transform | None) -> Batch:
        if collator is not self._collator:
            self.stop()
            self._collator = collator
        is_steady = size == self._size and transform is None
        self._size, self._ready = size, iter(())
        batch = collator.batch(self._next_rows(size, collator), transform)
        more = (self._length - self._used) // size
        if is_steady and more:
            self._ready = collator.batches(
                [array[self._used :] for array in self._arrays], size, more, (), None
            )
        return batch

    def _next_rows(self, count: int, collator: Collator) -> list[Any]:
        if self._chunks is None:
            # The spans get a weak cursor, so that dropping the Dataset ends the threads at once.
            self._chunks = collator.prefetcher.chunks(
                _Cursor._spans(weakref.proxy(self), collator), self._world
            )
        parts = []
        while count:
            if self._used == self._length:
                _, self._arrays = next(self._chunks)
                self._used, self._length = 0, len(self._arrays[0])
            stop = min(self._used + count, self._length)
            parts.append([array[self._used : stop] for array in self._arrays])
            count -= stop - self._used
            self._used = stop
        if len(parts) == 1:
            return parts[0]
        return [collator.prefetcher.join(of_array) for of_array in zip(*parts, strict=True)]

    def _spans(self, collator: Collator) -> Iterator[tuple[None, Span]]:
        count, start = self.schedule.count, self.position
        while True:
            # Ending where a batch of the latest size ends spares a copy to join two chunks.
            stride = self._size * self._world
            overhang = (start - self.position) % stride
            stop = start + collator.prefetcher.batches_a_chunk(self._size) * stride - overhang
            span = []
            first = start + self._rank
            while first < stop:
                epoch, position = divmod(first, count)
                positions = np.arange(position, min(count, stop - epoch * count), self._world)
                span.append((self.schedule.epoch(epoch), positions))
                first += len(positions) * self._world
            yield None, span
            start = stop


def _given(order: OrderOptions) -> dict[str, Any]:
    return {name: value for name, value in order._asdict().items() if value is not None}


def _codec_without_options(encoder: Encoder, shuffle: bool) -> StateCodec:
    return StateCodec(encoder, Schedule(encoder, OrderOptions(shuffle), trains=False, sharded=False))


def _same(one: Any, other: Any) -> bool:
    """Equality that never asks a model or a tensor, whose `==` may raise."""
    if one is other:
        return True
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(value, other[key]) for key, value in one.items())
    if isinstance(one, tuple | list | np.ndarray) and isinstance(other, tuple | list | np.ndarray):
        return len(one) == len(other) and all(map(_same, one, other))
    plain = str | int | float | np.generic | np.dtype | Spec | types.MethodType
    if isinstance(one, plain) and isinstance(other, plain):
        return bool(one == other)
    return type(one) is type(other) and type(one).__name__ == "device" and one == other
