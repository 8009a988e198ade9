"""A position in the order as small JSON, with enough about the data to refuse it elsewhere."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import xxhash

from nextbatch.core.errors import DataError
from nextbatch.loader.schedule import Schedule

VERSION = 1

_WORDING = {
    "data": "the data's content",
    "rows": "the number of rows",
    "features": "the feature columns",
    "label": "the label",
    "split": "the rows that the split chose",
    "memory": "the blocks of the shuffle, which follow from memory=",
}


class Identity:
    """What a position is a position in. Neither batch size nor ranks are part of it."""

    def __init__(self, describe_data: Callable[[], dict[str, Any]], schedule: Schedule, seeded: bool) -> None:
        self._describe_data, self._schedule, self._seeded = describe_data, schedule, seeded

    def save(self, epoch: int, position: int) -> dict[str, Any]:
        return {
            "version": VERSION,
            "seed": self._schedule.seed,
            "epoch": epoch,
            "position": position,
            "of": self._described(),
        }

    def restore(self, state: Mapping[str, Any]) -> tuple[int, int]:
        """The state's epoch and position. An order without a seed of its own takes the state's."""
        check_form(state)
        here, saved = self._described(), dict(state["of"])
        if self._seeded and self._schedule.shuffled:
            here["seed"], saved["seed"] = self._schedule.seed, state["seed"]
        differences = [
            f"{_WORDING.get(key, f'{key}=')} ({saved.get(key)!r} in the state, {value!r} here)"
            for key, value in here.items()
            if saved.get(key) != value
        ]
        if differences or state["position"] > self._schedule.count:
            raise DataError.of(
                "this state was saved from other data or options. They differ in "
                + ("; ".join(differences) or "the number of rows"),
                fix="load the data and make the loader as they were, or start afresh with batches(..., epoch="
                f"{state['epoch']})",
            )
        self._schedule.seed = state["seed"]
        return state["epoch"], state["position"]

    def _described(self) -> dict[str, Any]:
        mixing, balance = self._schedule.mixing, self._schedule.balance
        return self._describe_data() | {
            "shuffle": self._schedule.shuffled,
            "balance": balance and digest((balance[1] / balance[1].sum()).round(12).tolist()),
            "memory": "exact" if mixing is None else f"{mixing.rounds} rounds in {mixing.pools} pools",
        }


def check_form(state: Mapping[str, Any]) -> None:
    fix = "pass what state_dict() returned"
    if not isinstance(state, Mapping) or not isinstance(state.get("version"), int):
        raise DataError.of("this is not a loader's state", fix=fix)
    if state["version"] > VERSION:
        found = f"the state has version {state['version']}, and this release reads up to {VERSION}"
        raise DataError.of(found, fix="upgrade nextbatch")
    whole = all(isinstance(state.get(key), int) for key in ("seed", "epoch", "position"))
    if not whole or min(state["epoch"], state["position"]) < 0 or not isinstance(state.get("of"), Mapping):
        raise DataError.of(
            "this state is damaged: it needs a seed, an epoch, a position and what they are of", fix=fix
        )


def digest(value: Any) -> str:
    """A short stand-in for JSON that could be long."""
    return xxhash.xxh3_64_hexdigest(json.dumps(value).encode())
