"""From the options of `split` and `folds` to the part that each row is in."""

from collections.abc import Iterator, Sequence

import numpy as np

from nextbatch.feed.samples import Groups
from nextbatch.order import split
from nextbatch.schema import Array
from nextbatch.sources.selection import Selection, pieces, pieces_of
from nextbatch.sources.spill import spilled, take_rows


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
    if groups is not None:
        firsts = take_rows(groups.members, groups.sizes.cumsum() - groups.sizes).astype(np.int64)
        if seed is None:
            ranking = firsts.argsort()
        else:
            ranking = split.group_ranking(strata.codes_at(firsts) if strata else np.zeros_like(firsts), seed)
        of_group = split.by_group(groups.sizes, ranking, counts)
        return Parts(rows, (of_group[codes] for codes in groups.codes()), len(counts))
    codes = strata.codes() if strata else map(np.zeros_like, pieces(rows.count))
    class_sizes = strata.sizes if strata else np.array([rows.count])
    if seed is None:
        return Parts(rows, split.by_position(codes, class_sizes, counts), len(counts))
    return Parts(rows, split.stratified(codes, class_sizes, counts, seed), len(counts))
