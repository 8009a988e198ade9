"""The endless run of batches behind `Dataset.next_batch`, and the options that it has been called with."""

import operator
import threading
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from nextbatch.contract import Spec
from nextbatch.core.errors import DataError, shown
from nextbatch.core.forks import after_fork
from nextbatch.core.options import whole_number
from nextbatch.features.encoder import Encoder
from nextbatch.loader.batch_options import (
    Batch,
    OrderOptions,
    OutputOptions,
    Transform,
    rank_and_world,
    refuse_undecided_shard,
)
from nextbatch.loader.collation import Collator
from nextbatch.loader.cursor import MOST_STREAMS, Cursor
from nextbatch.loader.schedule import Schedule
from nextbatch.loader.state import StateCodec, check_state
from nextbatch.loader.transform_calls import transform_key

# The values of OrderOptions or OutputOptions. Making a named tuple would take as long as a small batch does.
_Values: TypeAlias = tuple[Any, ...]

NO_ORDER_OPTIONS: _Values = OrderOptions()
NO_OUTPUT_OPTIONS: _Values = OutputOptions()


@dataclass(frozen=True, slots=True)
class _Call:
    """What a call asked for, and what serves it."""

    size: int
    order: _Values
    output: _Values
    values: _Values  # both of those
    cursor: Cursor
    collator: Collator
    transform: Transform | None
    stride: int  # the rows that all ranks together take in a call


class NextBatch:
    """A Dataset's one cursor, safe for threads. The first call fixes its order."""

    def __init__(self, count: int, trains: bool) -> None:
        self._count, self._trains = count, trains
        self._lock = threading.Lock()
        self._cursor: Cursor | None = None
        self._order = OrderOptions()  # as the first call gave it
        self._saved: Mapping[str, Any] | None = None  # a state that waits for the next call's options
        self._collators: list[tuple[tuple[Any, ...], Collator]] = []
        self._latest: _Call | None = None
        self._recent: list[_Call] = []  # so that calls may take turns between a few models or dtypes
        after_fork(self, NextBatch._take_over)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None, "_collators": [], "_latest": None, "_recent": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())
        after_fork(self, NextBatch._take_over)

    def _take_over(self) -> None:
        """In a forked child. If a thread was in a call, its batch counts as not handed over."""
        if self._lock.locked():
            self._lock = threading.Lock()
            if self._cursor is not None:
                self._cursor.abandon()

    def take(self, size: int, order: _Values, output: _Values, encoder: Callable[[], Encoder]) -> Batch:
        with self._lock:
            call = self._latest
            if call is None or size != call.size or order is not call.order or output is not call.output:
                call = self._call_for(size, order, output, encoder)
            cursor = call.cursor
            try:
                batch = next(cursor.ready, None)
                if batch is None:
                    batch = cursor.cut(call.size, call.collator, call.transform)
            except BaseException:
                cursor.stop()  # nothing was handed over, so the next call starts from the same row
                raise
            cursor.position += call.stride
            return batch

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
            return _codec_without_options(encoder, shuffle=False, seed=0).save(0, 0) | {"unstarted": True}

    def load_state_dict(self, state: Mapping[str, Any], encoder: Encoder) -> None:
        check_state(state)
        # The order's options come with the next call; the data can be checked now.
        codec = _codec_without_options(encoder, shuffle=bool(state["of"].get("shuffle")), seed=state["seed"])
        codec.restore({**state, "of": {**state["of"], "balance": None}}, has_own_dtype=True)
        with self._lock:
            if self._cursor is not None:
                self._cursor.stop()
            self._cursor, self._latest, self._recent = None, None, []
            self._saved = None if state.get("unstarted") else dict(state)

    def _call_for(self, size: int, order: _Values, output: _Values, encoder: Callable[[], Encoder]) -> _Call:
        for call in self._recent:  # the quick test, which options that are constants pass
            if size == call.size and all(map(operator.is_, order + output, call.values)):
                break
        else:
            call = self._equal_or_new_call(size, order, output, encoder)
        if call is not self._latest:
            self._latest = call
            call.cursor.drop_ready()
        return call

    def _equal_or_new_call(
        self, size: int, order: _Values, output: _Values, encoder: Callable[[], Encoder]
    ) -> _Call:
        latest = self._latest
        if latest is not None and size == latest.size and _same(order + output, latest.values):
            return latest
        call = self._prepare(size, order, output, encoder)
        in_use = [collator for _, collator in self._collators]
        self._recent = [call, *(other for other in self._recent if other.collator in in_use)][:MOST_STREAMS]
        return call

    def _prepare(
        self, size: int, order_values: _Values, output_values: _Values, encoder: Callable[[], Encoder]
    ) -> _Call:
        size = whole_number(size, "the batch size", 1)
        order, output = OrderOptions(*order_values), OutputOptions(*output_values)
        if self._cursor is not None:
            self._refuse_another_order(order, self._cursor.schedule.seed)
        if self._cursor is not None or self._saved is not None:
            order = self._order._replace(**_given(order))
        # The size matters only to a model, which may have fixed it.
        key = (
            *output._replace(transform=None),
            transform_key(output),
            None if output.model is None else size,
        )
        collator = next((collator for known, collator in self._collators if _same(known, key)), None)
        if collator is None:
            collator = Collator.of(encoder(), output, size=size, short_batch=False, sharded=bool(order.shard))
            # Those that were made before the arrays changed have other statistics.
            current = [entry for entry in self._collators if entry[1].encoder is collator.encoder]
            self._collators = [(key, collator), *current][:MOST_STREAMS]
        if self._cursor is None:
            self._cursor = self._start(order, collator.encoder, output.dtype is not None)
            self._saved = None
        return _Call(
            size,
            order_values,
            output_values,
            order_values + output_values,
            self._cursor,
            collator,
            output.transform,
            size * self._cursor.world,
        )

    def _start(self, order: OrderOptions, encoder: Encoder, has_own_dtype: bool) -> Cursor:
        rank, world = rank_and_world(order.shard)
        saved, resolved = self._saved, order
        if saved is not None:
            resolved = OrderOptions(saved["of"]["shuffle"], saved["seed"])._replace(**_given(order))
        schedule = Schedule(encoder, resolved, trains=self._trains, sharded=world > 1)
        refuse_undecided_shard(order.shard, schedule.shuffled)
        codec = StateCodec(encoder, schedule)
        if saved is not None:
            epoch, position = codec.restore(saved, has_own_dtype)
        else:
            epoch, position = whole_number(0 if order.epoch is None else order.epoch, "epoch", 0), 0
        self._order = order._replace(shuffle=schedule.shuffled, epoch=order.epoch or 0)
        return Cursor(schedule, codec, rank, world, epoch * schedule.count + position)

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


def _given(order: OrderOptions) -> dict[str, Any]:
    return {name: value for name, value in order._asdict().items() if value is not None}


def _codec_without_options(encoder: Encoder, shuffle: bool, seed: int) -> StateCodec:
    """It has a seed so that none is drawn, which would move NumPy's global generator."""
    return StateCodec(encoder, Schedule(encoder, OrderOptions(shuffle, seed), trains=False, sharded=False))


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
