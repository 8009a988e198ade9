"""Deals a selection's rows to the parts of a split, keeping groups whole and classes in proportion."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np

from nextbatch.core.counting import next_places, pieces
from nextbatch.core.trees import Array
from nextbatch.order import split
from nextbatch.sources.groups import Groups
from nextbatch.sources.selection import Selection
from nextbatch.sources.source import Source
from nextbatch.storage.spill import pieces_of, spilled, take_rows

# The training parts of all folds together keep this many row numbers, or else those of two folds.
_LISTED_ROWS, _FEWEST_LISTS = 16 << 20, 2
_SEARCH_COST = 16  # searching for a row takes about as long as listing this many


class Split:
    """The rows of each part."""

    def __init__(self, rows: Selection, parts: Iterable[Array], count: int) -> None:
        """`parts` has the part of each row, in pieces, and `count` is how many parts there are."""
        by_part = spilled(parts, np.min_scalar_type(count), rows.resources)
        sizes_found = np.zeros(count, np.int64)
        for piece in pieces_of(by_part):
            sizes_found += np.bincount(piece, minlength=count)
        if not sizes_found.all():
            raise split.empty_part(int(sizes_found.argmin()), "each series is too short")
        self._rows, self._starts = rows, np.append(0, sizes_found.cumsum()).tolist()
        # Every part is a slice of these, so that a hundred parts take no more memory than two.
        self._members = Groups(by_part, np.arange(count), sizes_found, rows.resources).members
        self._lists = _RowLists()

    @classmethod
    def dealt(
        cls, rows: Selection, counts: Array, seed: int | None, strata: Groups | None, groups: Groups | None
    ) -> Self:
        """With `seed` None, parts follow each other within each stratum."""
        if groups is None:
            return cls(rows, _deal_rows(rows, counts, seed, strata), len(counts))
        return cls(rows, _deal_groups(groups, counts, seed, strata), len(counts))

    def only(self, part: int) -> Selection:
        return self._members_between(self._starts[part], self._starts[part + 1])

    def before(self, part: int) -> Selection:
        """The rows of all earlier parts, one part after the other."""
        return self._members_between(0, self._starts[part])

    def without(self, part: int) -> Selection:
        return _Complement(self._rows, self._gaps[self._starts[part] : self._starts[part + 1]], self._lists)

    def _members_between(self, start: int, stop: int) -> Selection:
        chosen = self._source_members[start:stop]
        return Selection(self._rows.source, self._rows.resources, chosen, self._rows.kept)

    @cached_property
    def _source_members(self) -> Array:
        if self._rows.is_whole:
            return self._members
        dtype = np.uint32 if len(self._rows.source) < 2**32 else np.int64
        return spilled(map(self._rows.source_rows, pieces_of(self._members)), dtype, self._rows.resources)

    @cached_property
    def _gaps(self) -> Array:
        """For each of the members, how many rows of other parts come before it."""
        starts = np.array(self._starts)

        def gaps(places: Array) -> Array:
            before_in_part = places - starts[starts.searchsorted(places, side="right") - 1]
            return np.asarray(take_rows(self._members, places) - before_in_part)

        return spilled(map(gaps, pieces(len(self._members))), self._members.dtype, self._rows.resources)


class _RowLists(dict[object, Selection]):
    """The lists of rows that some complements have made, oldest first. A pickle leaves them out."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _RowLists, ()

    def add(self, key: object, rows: Selection) -> None:
        self[key] = rows
        most = max(_LISTED_ROWS // len(rows), _FEWEST_LISTS)
        for oldest in list(self)[:-most]:
            self.pop(oldest, None)


class _Complement(Selection):
    """All rows but one part's. A list of them for each of many folds would outgrow the data.

    So a row is found by counting the gaps before it, and only the folds in use get a list.
    """

    def __init__(self, rows: Selection, gaps: Array, lists: _RowLists) -> None:
        super().__init__(rows.source, rows.resources, kept=rows.kept)
        self.is_whole = False
        self._rows, self._gaps, self._lists = rows, gaps, lists
        self._key, self._searched = object(), 0

    def __len__(self) -> int:
        return len(self._rows) - len(self._gaps)

    def source_rows(self, rows: Array) -> Array:
        listed = self._lists.get(self._key)
        if listed is None:
            self._searched += len(rows)
            if self._searched * _SEARCH_COST < len(self):
                return self._rows.source_rows(rows + self._gaps_up_to(rows))
            listed, self._searched = self._rows.narrowed(self._listed_rows()), 0
            self._lists.add(self._key, listed)
        return listed.source_rows(rows)

    def over(self, source: Source) -> Selection:
        return _Complement(self._rows.over(source), self._gaps, _RowLists())

    def _gaps_up_to(self, rows: Array) -> Array:
        counts = np.asarray(self._gaps).searchsorted(rows.astype(self._gaps.dtype), side="right")
        take_rows(self._gaps, np.zeros(1, np.int64))  # which lets go of the pages of a large map
        return counts

    def _listed_rows(self) -> Iterator[Array]:
        for rows in pieces(len(self)):
            before, until = self._gaps_up_to(rows[[0, -1]]).tolist()
            inside = take_rows(self._gaps, np.arange(before, until)).astype(np.int64)
            yield rows + before + np.bincount(inside - rows[0], minlength=len(rows)).cumsum()


def _deal_rows(rows: Selection, counts: Array, seed: int | None, strata: Groups | None) -> Iterable[Array]:
    codes: Iterable[Array]
    if strata is None:
        codes, stratum_sizes = map(np.zeros_like, pieces(len(rows))), np.array([len(rows)])
    else:
        order, ranks = _by_first_row(strata)
        codes, stratum_sizes = map(ranks.take, strata.codes()), strata.sizes[order]
    if seed is None:
        return split.by_position(codes, stratum_sizes, counts)
    by_stratum = split.stratified(stratum_sizes, counts, seed)
    if len(stratum_sizes) == 1:
        return by_stratum
    dtype = np.min_scalar_type(len(counts))
    return _in_row_order(spilled(by_stratum, dtype, rows.resources), codes, stratum_sizes)


def _in_row_order(by_stratum: Array, all_codes: Iterable[Array], stratum_sizes: Array) -> Iterator[Array]:
    free = stratum_sizes.cumsum() - stratum_sizes
    for codes in all_codes:
        order, places = next_places(codes, free)
        parts = np.empty(len(codes), by_stratum.dtype)
        parts[order] = take_rows(by_stratum, places)
        yield parts


def _deal_groups(groups: Groups, counts: Array, seed: int | None, strata: Groups | None) -> Iterable[Array]:
    order, ranks = _by_first_row(groups)
    classes = np.zeros_like(order)
    if strata is not None:  # a group has the class of its first row
        _, stratum_ranks = _by_first_row(strata)
        classes = stratum_ranks[strata.codes_at(groups.firsts[order])]
    part_of_group = split.by_group(groups.sizes[order], classes, counts, seed)[ranks]
    return (part_of_group[codes] for codes in groups.codes())


def _by_first_row(groups: Groups) -> tuple[Array, Array]:
    """The groups in the order in which they first occur, and each one's rank in it.

    Going by that order keeps their values, and so their spelling, from playing a part in a split.
    """
    order = groups.firsts.argsort()
    return order, order.argsort()
