"""A position in the order as small JSON, with enough about the data to refuse it elsewhere."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from nextbatch.core.errors import DataError, Fix
from nextbatch.core.projection import Projection
from nextbatch.core.trees import Array, leaves
from nextbatch.features.encoder import Encoder
from nextbatch.features.recipe import ArrayRecipe, classes_of
from nextbatch.loader.schedule import Schedule
from nextbatch.sources.source import Source, arrays_for

VERSION = 2  # version 1 was saved under the first release's rules of reading, and has no digest of values

_ROWS_SAMPLED = 32  # an option such as dayfirst= changes nearly every row, and a marker shows in the ranges

_READING_KEYS = {"values", "sample", "na_values"}
_OF_READING = (
    "the values that the text is read as, which follow from na_values=, dayfirst=, decimal=, thousands=, "
    "quotechar= and escapechar="
)
_WORDING = {
    "data": "the data's content",
    "values": _OF_READING,
    "sample": _OF_READING,
    "rows": "the number of rows",
    "features": "the feature columns",
    "label": "the label",
    "pad": "pad= or max_length=",
    "split": "the rows that the split chose",
    "memory": "the blocks of the shuffle, which follow from memory=",
}


class StateCodec:
    """Writes and reads the states of one order over one Dataset. Batch size and ranks may change freely."""

    def __init__(self, encoder: Encoder, schedule: Schedule) -> None:
        self._encoder, self._schedule = encoder, schedule
        # Where a state that says nothing of its values was restored. Saved again there, it can say no more.
        self._unvouched_at: tuple[int, int] | None = None

    def save(self, epoch: int, position: int) -> dict[str, Any]:
        unknown = _READING_KEYS if (epoch, position) == self._unvouched_at else set()
        return {
            "version": VERSION,
            "seed": self._schedule.seed,
            "epoch": epoch,
            "position": position,
            "of": {key: value for key, value in self._description.items() if key not in unknown},
        }

    def restore(self, state: Mapping[str, Any], has_own_dtype: bool) -> tuple[int, int]:
        """The state's epoch and position. An order without a seed of its own takes the state's."""
        check_state(state)
        if state["version"] == 1:
            self._refuse_changed_reading(state["epoch"], has_own_dtype)
        here, saved = dict(self._description), dict(state["of"])
        ignored = _not_to_compare(here, saved)
        if self._schedule.has_own_seed and self._schedule.shuffled:
            here["seed"], saved["seed"] = self._schedule.seed, state["seed"]
        differences = [
            f"{_WORDING.get(key, f'{key}=')} ({saved.get(key)!r} in the state, {here.get(key)!r} here)"
            for key in here | saved
            if key not in ignored and saved.get(key) != here.get(key)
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
        self._unvouched_at = None if "values" in saved else (state["epoch"], state["position"])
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
        encoder = self._encoder
        of_data = encoder.samples.description() | _of_reading(encoder)
        return of_data | _of_recipe(encoder) | _of_order(self._schedule)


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


def _of_reading(encoder: Encoder) -> dict[str, Any]:
    """What a fingerprint of text leaves open. An option counts only if it changes values."""
    source = encoder.samples.source
    if not source.fingerprint_is_of_text:
        return {}
    slots = np.unique(np.concatenate([array.slots for array in encoder.arrays]))
    ranges = source.ranges(slots)
    of_ranges = _digest_of_numbers([ranges.low, ranges.high, ranges.missing, ranges.fractional])
    description: dict[str, Any] = {"values": of_ranges}
    if encoder.ragged:  # whose slots hold only references
        digests = [of_ranges.encode(), *(array.sequences.digest for array in encoder.ragged.values())]
        description["values"] = xxhash.xxh3_64_hexdigest(b"".join(digests))
    with suppress(DataError):  # the file may be gone, and a state is then needed all the more
        description["sample"] = _digest_of_numbers([_sample_of(source, slots)])
    markers = encoder.unfitted.cell_options["na_values"]
    if markers and ranges.missing.any():
        description["na_values"] = sorted(markers)
    return description


def _sample_of(source: Source, slots: Array) -> Array:
    """Some rows, since all of them would take a pass over the data."""
    rows = np.arange(_ROWS_SAMPLED) * len(source) // _ROWS_SAMPLED
    projections = [Projection(slots, np.dtype(np.float64))]
    (values,) = source.reader(rows, projections, arrays_for(projections, len(rows)))()
    return values


def _not_to_compare(here: Mapping[str, Any], saved: Mapping[str, Any]) -> set[str]:
    """The keys of `_of_reading` that would say nothing, or nothing new."""
    if "values" not in saved or any(here[key] != saved.get(key) for key in ("data", "features", "label")):
        return _READING_KEYS
    ignored = set()
    if "sample" not in here or "sample" not in saved or here["values"] != saved.get("values"):
        ignored.add("sample")
    # If one has all markers of the other, equal counts of missing cells prove that they are the same cells.
    markers, saved_markers = set(here.get("na_values", ())), set(saved.get("na_values", ()))
    if markers <= saved_markers or markers >= saved_markers:
        ignored.add("na_values")
    return ignored


def _of_recipe(encoder: Encoder) -> dict[str, Any]:
    recipe = encoder.unfitted
    x, y = leaves(recipe.x), leaves(encoder.label_recipes)
    features = [[[column.name, column.kind, column.buckets] for column in array.columns] for array in x]
    scaled_labels = [array for array in y if array.scaling is not None]
    padding = [[str(array.padding.value), array.padding.max_length] for array in x + y if array.padding]
    # These are left out when unused, as in the states of version 1.
    newer = {name: value for name, value in recipe.options.items() if name not in ("scale", "missing")}
    newer |= {"pad": padding, "weight": encoder.weights and encoder.weights.digest}
    return {name: _digest(value) for name, value in newer.items() if value} | {
        "features": _digest(features),
        "label": _digest([array.columns.names for array in y]),
        "classes": _digest(classes_of(recipe)),
        "one_hot": _digest([sorted(array.one_hot) for array in x]),
        "scale": recipe.scale,
        "missing": recipe.missing,
        "shape": _digest([array.shape for array in x]),
        "like": _digest(list(map(_learnt, x + scaled_labels))) if encoder.training is None else None,
    }


def _learnt(array: ArrayRecipe) -> list[Any]:
    """Statistics are rounded, since their last bits may differ between machines."""
    statistics = [
        values for part in filter(None, [array.scaling, array.logarithm]) for values in vars(part).values()
    ]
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


def _digest_of_numbers(arrays: Iterable[Array]) -> str:
    digest = xxhash.xxh3_64()
    for values in arrays:
        # Adding 0 makes one zero of the two, and NaN has many spellings too.
        plain = np.where(np.isnan(values), np.nan, values + 0.0)
        digest.update(plain.astype("<f8").tobytes())
    return digest.hexdigest()


def _digest(value: Any) -> str:
    """A short stand-in for JSON that could be long."""
    return xxhash.xxh3_64_hexdigest(json.dumps(value).encode())
