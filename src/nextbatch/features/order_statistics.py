"""Exact quantiles, and counts of values, of rows that need not fit in memory.

Both are sums and orderings of whole numbers, so neither depends on the threads or on the size of a piece.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from nextbatch.core.counting import joined_tallies
from nextbatch.core.errors import DataError, shown
from nextbatch.core.projection import Projection
from nextbatch.core.trees import Array
from nextbatch.sources.selection import Selection

_LEAST_BYTES = 32 << 20
_BYTES_A_VALUE = 32  # while it is sorted beside its target's number, or counted
_MOST_BUCKET_BITS = 16
_SIGN = np.uint64(1 << 63)


def quantiles(rows: Selection, projection: Projection, shares: Sequence[float]) -> Array:
    """As `np.nanquantile` of a float64 projection: a row for each share. NaN for a slot with no values."""

    def find() -> Array:
        if len(rows) * len(projection.slots) <= _BYTES_A_VALUE // 8 * _room(rows):
            (by_slot,) = _blocks(rows, projection, len(rows))
            by_slot.sort(axis=1)  # which puts NaN last
            counts = np.array([values.searchsorted(np.nan) for values in by_slot])
            ranks, weights = _neighbours(counts, shares)
            found = np.take_along_axis(by_slot.T, ranks, axis=0)
        else:
            search = _Search(rows, projection)
            counts = search.counts
            ranks, weights = _neighbours(counts, shares)
            found = search.values_at(ranks)
        lower, upper = np.split(found, 2)
        with np.errstate(invalid="ignore"):
            between = np.where(lower == upper, lower, lower + (upper - lower) * weights)
        return np.where(counts > 0, between + 0.0, np.nan)

    return rows.remembered(f"quantiles {list(shares)}", projection, find)


def modes(rows: Selection, slots: Array) -> Array:
    """The commonest value of each slot, and of several the lowest. NaN for a slot with no values."""
    projection = Projection(slots, np.dtype(np.float64))

    def find() -> Array:
        tallies = value_counts(rows, projection)
        return np.array([values[counts.argmax()] if len(values) else np.nan for values, counts in tallies])

    return rows.remembered("modes", projection, find)


def value_counts(rows: Selection, projection: Projection) -> list[tuple[Array, Array]]:
    """For each slot, its sorted distinct values and how often each occurs. Missing cells are left out."""
    room, slots = _room(rows), projection.slots
    tallies = [(np.empty(0, projection.dtype), np.empty(0, np.int64))] * len(slots)
    # The texts are held already, so counting them takes no room that a limit could spare.
    allowed = room + sum(len(column.texts) for _, column in rows.schema.single_columns())
    for by_slot in _blocks(rows, projection, max(1, room // len(slots))):
        for place, values in enumerate(by_slot):
            found = np.unique(values[values == values], return_counts=True)
            tallies[place] = joined_tallies([tallies[place], found])
        distinct = [len(values) for values, _ in tallies]
        if sum(distinct) > allowed:
            name = rows.schema.column_at(slots[np.argmax(distinct)]).name
            raise DataError.of(
                f"column {shown(name)} has over {max(distinct):,} distinct values, too many to count",
                where=rows.name,
                fix='fill measurements with their "median"; or raise memory=',
            )
    return tallies


def _room(rows: Selection) -> int:
    """How many values may be held at once."""
    return max(rows.resources.memory // 2, _LEAST_BYTES) // _BYTES_A_VALUE


def _blocks(rows: Selection, projection: Projection, size: int) -> Iterator[Array]:
    """That many rows at a time, as `(slots, rows)`. Each block takes the place of the one before."""
    block, filled = np.empty((len(projection.slots), min(size, len(rows))), projection.dtype), 0
    for values in rows.sweep(projection, lambda _, values: values, "Measuring"):
        while len(values):
            taken, values = np.split(values, [block.shape[1] - filled])
            block[:, filled : filled + len(taken)] = taken.T
            filled = (filled + len(taken)) % block.shape[1]
            if not filled:
                yield block
    if filled:
        yield block[:, :filled]


def _neighbours(counts: Array, shares: Sequence[float]) -> tuple[Array, Array]:
    """The ranks below each share and then those above, and how far each share lies between its two."""
    places = np.outer(shares, np.maximum(counts - 1, 0))
    return np.concatenate([np.floor(places), np.ceil(places)]).astype(np.int64), places % 1


class _Search:
    """Finds the values of some ranks in a few passes, each of which narrows down where they lie.

    It works on keys, which are whole numbers in the order of the floats, so that it must come to an end.
    A target is one rank in one slot.
    """

    def __init__(self, rows: Selection, projection: Projection) -> None:
        if rows.source.on_demand:
            raise DataError.of(
                "medians and quartiles beyond memory= take several passes, but your own code may give other "
                "values in each",
                fix='raise memory=, or go by the "mean" and "standard" instead',
            )
        self._rows, self._projection = rows, projection
        statistics = rows.statistics_of(projection)
        self._ranges, self.counts = statistics.ranges, statistics.moments.count

    def values_at(self, ranks: Array) -> Array:
        """`ranks` has a row of them for the slots, counted from 0 among the values that are present."""
        low, high, inside = (
            np.tile(values, (len(ranks), 1))
            for values in (_keys(self._ranges.low), _keys(self._ranges.high), self.counts)
        )
        ranks = ranks.copy()  # among the keys from `low` to `high`, of which there are `inside`
        while (low < high).any():
            if inside[low < high].sum() <= _room(self._rows):
                return _floats(self._collected(low, high, ranks))
            self._narrow(low, high, ranks, inside)
        return _floats(low)

    def _narrow(self, low: Array, high: Array, ranks: Array, inside: Array) -> None:
        """Count the keys in buckets, and go on with the bucket that has the rank."""
        bits = int(np.clip(np.log2(_room(self._rows) / low.size), 1, _MOST_BUCKET_BITS))
        lows, highs, shared = _without_repeats(low, high)
        _, length = np.frexp((highs - lows).astype(np.float64))
        shifts = np.maximum(length - bits, 0).astype(np.uint64).ravel()
        counts = np.zeros(lows.size << bits, np.int64)
        least, greatest = np.full(len(counts), ~np.uint64(0)), np.zeros(len(counts), np.uint64)
        for targets, keys in self._keys_within(lows, highs):
            buckets = (targets << bits) + ((keys - lows.ravel()[targets]) >> shifts[targets]).view(np.int64)
            np.add.at(counts, buckets, 1)
            np.minimum.at(least, buckets, keys)
            np.maximum.at(greatest, buckets, keys)
        is_open = low < high
        targets = (shared[:, None] * low.shape[1] + np.arange(low.shape[1]))[is_open]
        ends = counts.cumsum()
        places = ranks[is_open] + ends[targets << bits] - counts[targets << bits]
        buckets = ends.searchsorted(places, side="right")
        low[is_open], high[is_open], inside[is_open] = least[buckets], greatest[buckets], counts[buckets]
        ranks[is_open] = places - (ends[buckets] - counts[buckets])

    def _collected(self, low: Array, high: Array, ranks: Array) -> Array:
        targets, keys = map(np.concatenate, zip(*self._keys_within(low, high), strict=True))
        order = np.lexsort((keys, targets))
        is_open = low < high
        low[is_open] = keys[order[targets[order].searchsorted(np.flatnonzero(is_open)) + ranks[is_open]]]
        return low

    def _keys_within(self, low: Array, high: Array) -> Iterator[tuple[Array, Array]]:
        """A piece at a time: the keys that lie in an interval which is still open, and its number."""
        slots = low.shape[1]
        least, greatest = np.where(low < high, _floats(low), np.nan), _floats(high)

        def within(_: Array, values: Array) -> tuple[Array, Array]:
            cells = [
                np.flatnonzero((values >= a) & (values <= b)) for a, b in zip(least, greatest, strict=True)
            ]
            targets = [row * slots + own % slots for row, own in enumerate(cells)]
            return np.concatenate(targets), _keys(values.ravel()[np.concatenate(cells)])

        return self._rows.sweep(self._projection, within, "Measuring")


def _without_repeats(low: Array, high: Array) -> tuple[Array, Array, Array]:
    """The distinct rows of intervals, and the place of each row among them. At first all are the same."""
    distinct, places = np.unique(np.hstack([low, high]), axis=0, return_inverse=True)
    lows, highs = np.split(distinct, 2, axis=1)
    return lows.copy(), highs, places.ravel()


def _keys(values: Array) -> Array:
    bits = (values + 0.0).view(np.uint64)  # which makes one zero of the two
    return np.where(bits & _SIGN, ~bits, bits | _SIGN)


def _floats(keys: Array) -> Array:
    return np.where(keys & _SIGN, keys ^ _SIGN, ~keys).view(np.float64)
