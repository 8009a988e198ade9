"""Deals a selection's rows to the parts of a split, keeping groups whole and classes in proportion."""

from collections.abc import Iterable, Sequence

import numpy as np

from nextbatch.core.counting import pieces
from nextbatch.core.trees import Array
from nextbatch.order import split
from nextbatch.sources.groups import Groups
from nextbatch.sources.selection import Selection
from nextbatch.storage.spill import pieces_of, spilled


class Split:
    """The part that each row is in. With `seed` None, parts follow each other within each stratum."""

    def __init__(
        self,
        rows: Selection,
        sizes: Sequence[float],
        seed: int | None,
        strata: Groups | None,
        groups: Groups | None,
    ) -> None:
        counts = split.part_sizes(sizes, len(rows))
        if groups is None:
            parts = _deal_rows(len(rows), counts, seed, strata)
        else:
            parts = _deal_groups(groups, counts, seed, strata)
        self._rows, self._parts = rows, spilled(parts, np.min_scalar_type(len(counts)))

    def only(self, part: int) -> Selection:
        return self._where(np.equal, part)

    def without(self, part: int) -> Selection:
        return self._where(np.not_equal, part)

    def _where(self, test: np.ufunc, part: int) -> Selection:
        both = zip(pieces(len(self._rows)), pieces_of(self._parts), strict=True)
        chosen = self._rows.narrowed(rows[test(parts, part)] for rows, parts in both)
        if not len(chosen):
            raise split.empty_part(part, "each series is too short")
        return chosen


def _deal_rows(rows: int, counts: Array, seed: int | None, strata: Groups | None) -> Iterable[Array]:
    codes: Iterable[Array]
    if strata is None:
        codes, stratum_sizes = map(np.zeros_like, pieces(rows)), np.array([rows])
    else:
        order, ranks = _by_first_row(strata)
        codes, stratum_sizes = map(ranks.take, strata.codes()), strata.sizes[order]
    if seed is None:
        return split.by_position(codes, stratum_sizes, counts)
    return split.stratified(codes, stratum_sizes, counts, seed)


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
