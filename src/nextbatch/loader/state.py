"""A position in the order as small JSON, with enough about the data to refuse it elsewhere."""

import json
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import xxhash

from nextbatch.core.errors import DataError, Fix
from nextbatch.core.trees import leaves
from nextbatch.features.encoder import Encoder
from nextbatch.features.recipe import ArrayRecipe, classes_of
from nextbatch.loader.schedule import Schedule

VERSION = 2  # it has the fields of version 1, which was saved under the first release's rules of reading

_WORDING = {
    "data": "the data's content",
    "rows": "the number of rows",
    "features": "the feature columns",
    "label": "the label",
    "split": "the rows that the split chose",
    "memory": "the blocks of the shuffle, which follow from memory=",
}


class StateCodec:
    """Writes and reads the states of one order over one Dataset. Batch size and ranks may change freely."""

    def __init__(self, encoder: Encoder, schedule: Schedule) -> None:
        self._encoder, self._schedule = encoder, schedule

    def save(self, epoch: int, position: int) -> dict[str, Any]:
        return {
            "version": VERSION,
            "seed": self._schedule.seed,
            "epoch": epoch,
            "position": position,
            "of": dict(self._description),
        }

    def restore(self, state: Mapping[str, Any], has_own_dtype: bool) -> tuple[int, int]:
        """The state's epoch and position. An order without a seed of its own takes the state's."""
        check_state(state)
        if state["version"] == 1:
            self._refuse_changed_reading(state["epoch"], has_own_dtype)
        here, saved = dict(self._description), dict(state["of"])
        if self._schedule.has_own_seed and self._schedule.shuffled:
            here["seed"], saved["seed"] = self._schedule.seed, state["seed"]
        differences = [
            f"{_WORDING.get(key, f'{key}=')} ({saved.get(key)!r} in the state, {value!r} here)"
            for key, value in here.items()
            if saved.get(key) != value
        ]
        if not differences and state["position"] > self._schedule.count:
            differences.append(_WORDING["rows"])
        if differences:
            raise DataError.of(
                f"this state was saved from other data or options. They differ in {'; '.join(differences)}",
                fix="load the data and make the loader as they were, or start afresh with "
                f"batches(..., epoch={state['epoch']})",
            )
        self._schedule.seed = state["seed"]
        return state["epoch"], state["position"]

    def _refuse_changed_reading(self, epoch: int, has_own_dtype: bool) -> None:
        changes = [*self._encoder.samples.source.changes, *self._encoder.changes]
        changes += [change for array in self._encoder.arrays for change in array.changes()]
        if has_own_dtype:
            changes = [change for change in changes if not change.is_of_x_dtype]
        if changes:
            steps = Fix.joined("; ", dict.fromkeys(change.step for change in changes))
            raise DataError.of(
                f"since this state was saved, {'; and '.join(change.what for change in changes)}",
                fix=Fix(steps, f"; or start afresh with batches(..., epoch={epoch})"),
            )

    @cached_property
    def _description(self) -> dict[str, Any]:
        return self._encoder.samples.description() | _of_recipe(self._encoder) | _of_order(self._schedule)


def check_state(state: Mapping[str, Any]) -> None:
    """Refuse what is no state of a format that this release reads."""
    fix = "pass what state_dict() returned"
    if not isinstance(state, Mapping) or not isinstance(state.get("version"), int):
        raise DataError.of("this is not a loader's state", fix=fix)
    if state["version"] > VERSION:
        cause = f"the state has version {state['version']}, and this release reads up to {VERSION}"
        raise DataError.of(cause, fix="upgrade nextbatch")
    are_whole = all(isinstance(state.get(key), int) for key in ("seed", "epoch", "position"))
    if (
        not are_whole
        or min(state["epoch"], state["position"]) < 0
        or not isinstance(state.get("of"), Mapping)
    ):
        cause = "this state is damaged: it needs a seed, an epoch, a position and what they are of"
        raise DataError.of(cause, fix=fix)


def _of_recipe(encoder: Encoder) -> dict[str, Any]:
    recipe = encoder.unfitted
    x, y = leaves(recipe.x), leaves(encoder.label_recipes)
    features = [[[column.name, column.kind, column.buckets] for column in array.columns] for array in x]
    return {
        "features": _digest(features),
        "label": _digest([array.columns.names for array in y]),
        "classes": _digest(classes_of(recipe)),
        "one_hot": _digest([sorted(array.one_hot) for array in x]),
        "scale": recipe.scale,
        "missing": recipe.missing,
        "shape": _digest([array.shape for array in x]),
        "like": _digest(list(map(_learnt, x))) if encoder.training is None else None,
    }


def _learnt(array: ArrayRecipe) -> list[Any]:
    """Statistics are rounded, since their last bits may differ between machines."""
    statistics = () if array.scaling is None else vars(array.scaling).values()
    return [
        list(map(list, array.categories.values())),
        [[f"{value:.6g}" for value in values.tolist()] for values in statistics],
    ]


def _of_order(schedule: Schedule) -> dict[str, Any]:
    weights, mixing = schedule.weights, schedule.mixing
    return {
        "shuffle": schedule.shuffled,
        "balance": None if weights is None else _digest((weights / weights.sum()).round(12).tolist()),
        "memory": "exact" if mixing is None else f"{mixing.rounds} rounds in {mixing.pools} pools",
    }


def _digest(value: Any) -> str:
    """A short stand-in for JSON that could be long."""
    return xxhash.xxh3_64_hexdigest(json.dumps(value).encode())
