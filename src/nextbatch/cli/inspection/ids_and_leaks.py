"""Columns that are ids or that give the label away: suspected in the sample, then proven on all rows."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np

from nextbatch.cli.inspection.column_profile import ColumnProfile
from nextbatch.cli.inspection.label_profile import LabelProfile
from nextbatch.core.projection import Projection
from nextbatch.core.trees import Array
from nextbatch.sources.groups import Groups

_FEWEST_ROWS = 8  # fewer rows show any pattern by chance
_FEWEST_SHUFFLED_IDS = 20  # fewer small numbers may well all differ by chance
_FEWEST_ROWS_A_CLASS = 4  # with fewer, any column may have one value for each class
_MOST_HELD = 1 << 24  # values held at once to prove that they all differ
_MOST_LABELS = 32  # label columns that each feature is compared with
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|uid))$|[a-z](Id|ID)$")


@dataclass(frozen=True)
class IdsAndLeaks:
    """Each is an array of slots."""

    ids: Array
    copies: Array  # equal to a label in every row
    stand_ins: Array  # one value for each class


class _Claim(ABC):
    """Something that may hold of some columns, tried against rising rows a piece at a time."""

    def __init__(self, slots: Array) -> None:
        self.slots = slots
        self.holds = np.ones(len(slots), bool)

    @abstractmethod
    def see(self, rows: Array, values: Array, labels: Array) -> None: ...

    def proven(self) -> Array:
        return self.slots[self.holds]


class _Counts(_Claim):
    """It only rises, or only falls."""

    def __init__(self, slots: Array) -> None:
        super().__init__(slots)
        self._previous = np.empty((0, len(slots)))
        self._rises = np.ones(len(slots), bool)
        self._falls = np.ones(len(slots), bool)

    def see(self, rows: Array, values: Array, labels: Array) -> None:
        steps = np.diff(np.concatenate([self._previous, values]), axis=0)
        self._rises &= (steps > 0).all(axis=0)
        self._falls &= (steps < 0).all(axis=0)
        self.holds = self._rises | self._falls
        self._previous = values[-1:]


class _AllDiffer(_Claim):
    """No two rows have the same value."""

    def __init__(self, slots: Array) -> None:
        super().__init__(slots)
        self._seen: list[Array] = []

    def see(self, rows: Array, values: Array, labels: Array) -> None:
        self._seen.append(values)

    def proven(self) -> Array:
        ordered = np.sort(np.concatenate(self._seen), axis=0)
        return self.slots[(ordered[1:] != ordered[:-1]).all(axis=0)]  # type: ignore[no-any-return]


class _EqualsLabel(_Claim):
    """It equals one of the label columns in every row."""

    def __init__(self, label: int, slots: Array) -> None:
        super().__init__(slots)
        self._label = label

    def see(self, rows: Array, values: Array, labels: Array) -> None:
        self.holds &= (values == labels[:, [self._label]]).all(axis=0)


class _NamesClass(_Claim):
    """Each class has one value, which no other class has."""

    def __init__(self, classes: Groups, slots: Array) -> None:
        super().__init__(slots)
        self._classes = classes
        self._values = np.full((len(classes.values), len(slots)), np.nan)

    def see(self, rows: Array, values: Array, labels: Array) -> None:
        codes = self._classes.codes_at(rows)
        present, firsts = np.unique(codes, return_index=True)
        known = self._values[present]
        self._values[present] = np.where(np.isnan(known), values[firsts], known)
        ordered = np.sort(self._values, axis=0)
        self.holds &= (values == self._values[codes]).all(axis=0) & (ordered[1:] != ordered[:-1]).all(axis=0)


def find_ids_and_leaks(columns: ColumnProfile, labels: LabelProfile | None) -> IdsAndLeaks:
    ranges, rows = columns.ranges, len(columns.rows)
    usable = columns.is_feature & columns.varies & (ranges.missing == 0) & ~ranges.rounds64
    usable &= ~columns.is_summary & (rows >= _FEWEST_ROWS)
    label_slots = np.flatnonzero(columns.is_label & columns.varies & ~columns.is_summary)[:_MOST_LABELS]

    def suspect(make: Callable[[Array], _Claim], among: Array) -> _Claim:
        """A fresh claim about those of the columns for which it holds in the sample."""
        trial = make(np.flatnonzero(among))
        trial.see(columns.sampled_rows, columns.sample[:, trial.slots], columns.sample[:, label_slots])
        return make(trial.proven())

    whole = usable & (columns.kinds == "integer") & ~columns.is_coded
    ids = [suspect(_Counts, whole)]
    # Large random numbers all differ too; ids also fill their range, or are named so.
    named = np.array([bool(_ID_NAME.search(name)) for name in columns.names])
    dense = ranges.high / 2 - ranges.low / 2 < rows
    shuffled = suspect(_AllDiffer, whole & (named | dense) & (rows >= _FEWEST_SHUFFLED_IDS))
    if len(shuffled.slots) * rows <= _MOST_HELD:
        ids.append(shuffled)
    copies = [
        suspect(partial(_EqualsLabel, number), usable & columns.is_number)
        for number, slot in enumerate(label_slots)
        if columns.is_number[slot]
    ]
    stand_ins = []
    if labels and labels.groups and 1 < len(labels.classes) <= rows // _FEWEST_ROWS_A_CLASS:
        stand_ins.append(suspect(partial(_NamesClass, labels.groups), usable))
    _try_on_all_rows([claim for claim in ids + copies + stand_ins if len(claim.slots)], columns, label_slots)
    return IdsAndLeaks(_proven(ids), _proven(copies), np.setdiff1d(_proven(stand_ins), _proven(copies)))


def _try_on_all_rows(claims: Sequence[_Claim], columns: ColumnProfile, label_slots: Array) -> None:
    if not claims:
        return
    slots = np.unique(np.concatenate([label_slots, *(claim.slots for claim in claims)]))
    places = [slots.searchsorted(claim.slots) for claim in claims]
    label_places = slots.searchsorted(label_slots)
    projection = Projection(slots, np.dtype(np.float64))
    with closing(columns.rows.sweep(projection, lambda rows, values: (rows, values), "Confirming")) as pieces:
        for rows, values in pieces:
            for claim, own in zip(claims, places, strict=True):
                claim.see(rows, values[:, own], values[:, label_places])
            if not any(claim.holds.any() for claim in claims):
                return


def _proven(claims: Sequence[_Claim]) -> Array:
    proven = [claim.proven() for claim in claims if len(claim.slots)]
    return np.unique(np.concatenate([np.empty(0, np.int64), *proven]))
