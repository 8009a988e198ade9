"""From the options of `split` and `folds` to the part that each row is in."""

from collections.abc import Iterator, Sequence

import numpy as np

from nextbatch.core.trees import Array
from nextbatch.order import split
from nextbatch.sources.samples import Groups
from nextbatch.sources.selection import Selection, pieces, pieces_of
from nextbatch.storage.spill import spilled


class Parts:
    def __init__(self, rows: Selection, parts: Iterator[Array], count: int) -> None:
        self._rows, self._parts = rows, spilled(parts, np.min_scalar_type(count))

    def only(self, part: int) -> Selection:
        return self._where(np.equal, part)

    def without(self, part: int) -> Selection:
        return self._where(np.not_equal, part)

    def _where(self, test: np.ufunc, number: int) -> Selection:
        both = zip(pieces(self._rows.count), pieces_of(self._parts), strict=True)
        chosen = self._rows.narrowed(numbers[test(parts, number)] for numbers, parts in both)
        if not chosen.count:
            raise split.empty_part(number, "each series is too short")
        return chosen


def deal(
    rows: Selection,
    sizes: Sequence[float],
    seed: int | None,
    strata: Groups | None,
    groups: Groups | None,
) -> Parts:
    """With `seed` None, parts follow each other: within each stratum, or as whole groups."""
    counts = split.part_sizes(sizes, rows.count)
    # Classes and groups go by the order in which they first occur, so that their numbering plays no part.
    stratum_order = strata.firsts.argsort() if strata else np.zeros(1, np.int64)
    stratum_number = stratum_order.argsort()
    if groups is not None:
        order = groups.firsts.argsort()
        classes = stratum_number[strata.codes_at(groups.firsts[order])] if strata else np.zeros_like(order)
        of_group = split.by_group(groups.sizes[order], classes, counts, seed)[order.argsort()]
        return Parts(rows, (of_group[codes] for codes in groups.codes()), len(counts))
    codes = map(stratum_number.take, strata.codes()) if strata else map(np.zeros_like, pieces(rows.count))
    class_sizes = strata.sizes[stratum_order] if strata else np.array([rows.count])
    if seed is None:
        return Parts(rows, split.by_position(codes, class_sizes, counts), len(counts))
    return Parts(rows, split.stratified(codes, class_sizes, counts, seed), len(counts))
