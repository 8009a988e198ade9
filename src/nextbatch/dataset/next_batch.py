"""A Dataset's one cursor, and the options that it has been called with."""

import threading
import types
from collections.abc import Mapping
from typing import Any

import numpy as np

from nextbatch.contract import Spec
from nextbatch.core.errors import DataError, shown
from nextbatch.core.options import whole_number
from nextbatch.dataset.view import View
from nextbatch.loader.batch_options import rank_and_world
from nextbatch.loader.cursor import Cursor
from nextbatch.loader.delivery import Batch, Delivery
from nextbatch.loader.state import check_form

_ORDER = {"shuffle": None, "seed": None, "epoch": 0, "balance": None, "shard": None}
_DELIVERY: dict[str, Any] = {"model": None, "loss": None, "dtype": None, "to": "numpy", "device": None}
_KNOWN = {*_ORDER, *_DELIVERY, "transform", "drop_last"}
_PLANS_KEPT = 4


class NextBatch:
    def __init__(self, view: View) -> None:
        self._view = view
        self._lock = threading.Lock()
        self._cursor: Cursor | None = None
        self._order: dict[str, Any] = {}
        self._saved: Mapping[str, Any] | None = None  # a state that waits for the first call's options
        self._plans: list[tuple[dict[str, Any], Delivery]] = []
        self._latest: tuple[int, dict[str, Any], Cursor, Delivery] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None, "_plans": [], "_latest": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def __call__(self, size: int, options: dict[str, Any]) -> Batch:
        with self._lock:
            latest = self._latest
            if (
                latest is None
                or size != latest[0]
                or ((options or latest[1]) and not _same(options, latest[1]))
            ):
                size = whole_number(size, "the batch size", 1)
                latest = self._latest = size, options, *self._settle(size, options)
            return latest[2].take(latest[0], latest[3], options.get("transform"))

    @property
    def epochs_completed(self) -> int:
        count = self._view.samples.count
        if self._cursor is not None:
            return self._cursor.position // count
        return 0 if self._saved is None else int(self._saved["epoch"] + self._saved["position"] // count)

    def state_dict(self) -> dict[str, Any]:
        with self._lock:
            if self._cursor is None and self._saved is not None:
                return dict(self._saved)
            if self._cursor is None:
                # No order has been chosen yet, and restoring this chooses none.
                return self._view.order(False, 0, None, False)[1].save(0, 0) | {"unstarted": True}
            return self._cursor.identity.save(*divmod(self._cursor.position, self._view.samples.count))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        check_form(state)
        # The order's options come with the next call; the data can be checked now.
        identity = self._view.order(bool(state["of"].get("shuffle")), None, None, False)[1]
        identity.restore({**state, "of": {**state["of"], "balance": None}})
        with self._lock:
            if self._cursor is not None:
                self._cursor.stop()
            self._cursor, self._latest = None, None
            self._saved = None if state.get("unstarted") else dict(state)

    def _settle(self, size: int, options: dict[str, Any]) -> tuple[Cursor, Delivery]:
        if unknown := sorted(options.keys() - _KNOWN):
            raise TypeError(f"next_batch() got an unexpected keyword argument {unknown[0]!r}")
        order = {name: options[name] for name in _ORDER if options.get(name) is not None}
        if self._cursor is not None:
            self._refuse_another_order(order, self._cursor.schedule.seed)
        wishes = {name: options.get(name, default) for name, default in _DELIVERY.items()}
        # The size matters only to a model, which may have fixed it.
        key = wishes | {
            "size": wishes["model"] is not None and size,
            "transforms": options.get("transform") is not None,
        }
        delivery = next((delivery for known, delivery in self._plans if _same(known, key)), None)
        if delivery is None:
            sharded = bool((self._order | order).get("shard"))
            delivery = self._view.delivery(size, False, sharded, options.get("transform"), **wishes)
            self._plans = [(key, delivery), *self._plans][:_PLANS_KEPT]
        if self._cursor is None:
            self._cursor = self._start(self._order | order if self._saved else order)
        return self._cursor, delivery

    def _start(self, order: dict[str, Any]) -> Cursor:
        order, saved = _ORDER | order, self._saved
        shard = rank_and_world(order["shard"])
        given_seed = order["seed"]
        if saved is not None:
            order["seed"] = saved["seed"] if order["seed"] is None else order["seed"]
            order["shuffle"] = saved["of"]["shuffle"] if order["shuffle"] is None else order["shuffle"]
        schedule, identity = self._view.order(order["shuffle"], order["seed"], order["balance"], shard[1] > 1)
        epoch, position = identity.restore(saved) if saved else (whole_number(order["epoch"], "epoch", 0), 0)
        self._saved, self._order = None, order | {"shuffle": schedule.shuffled, "seed": given_seed}
        return Cursor(schedule, identity, shard, epoch * schedule.count + position)

    def _refuse_another_order(self, order: dict[str, Any], seed: int) -> None:
        for name, value in order.items():
            known = seed if name == "seed" else self._order[name]
            if not _same(value, known) and not (value is False and known is None):
                raise DataError.of(
                    f"next_batch began with {name}={shown(self._order[name])}; going on with "
                    f"{name}={shown(value)} would repeat some rows and skip others",
                    fix=f"keep to one order, or start another with batches(size, {name}=...)",
                )


def _same(one: Any, other: Any) -> bool:
    """Equality that never asks a model or a tensor, whose `==` may raise."""
    if one is other:
        return True
    if isinstance(one, dict) and isinstance(other, dict):
        if one.keys() != other.keys():
            return False
        for key, value in one.items():  # on every call, so with no generator
            if value is not other[key] and not _same(value, other[key]):
                return False
        return True
    if isinstance(one, tuple | list | np.ndarray) and isinstance(other, tuple | list | np.ndarray):
        return len(one) == len(other) and all(map(_same, one, other))
    plain = str | int | float | np.generic | np.dtype | Spec | types.MethodType
    if isinstance(one, plain) and isinstance(other, plain):
        return bool(one == other)
    return type(one) is type(other) and type(one).__name__ == "device" and one == other
