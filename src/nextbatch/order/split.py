"""Which part of a split each row belongs to. Labels and groups are given as codes 0..K-1."""

import math
import numbers
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from nextbatch.core.counting import apportion, by_value, next_places, pieces
from nextbatch.core.errors import DataError, plural
from nextbatch.core.trees import Array
from nextbatch.order.permutation import Permutation, derive, noise

_MOST_DRAWS, _GOOD_FIT = 32, 0.2


def part_sizes(sizes: Sequence[float], count: int) -> Array:
    """Fractions or counts as counts that add up to `count`, none of them 0."""
    call = f"split({', '.join(map(repr, sizes))})"
    if not sizes or not all(isinstance(size, numbers.Real) and 0 < size < math.inf for size in sizes):
        raise DataError.of(f"{call} needs a positive size for each part", fix="split(0.8, 0.2)")
    counted = all(isinstance(size, numbers.Integral) for size in sizes)
    whole, total = count if counted else 1, sum(sizes)
    if abs(total - whole) > 1e-6:
        kept = sizes[:-1] or sizes
        fitting = [*kept, round(whole - sum(kept), 9)] if sum(kept) < whole else [0.8, 0.2]
        raise DataError.of(
            f"the sizes in {call} add up to {total:g}, not to {f'the {count} rows' if counted else 1}",
            fix=f"split({', '.join(map(repr, fitting))})",
        )
    counts = apportion(count, np.array(sizes, np.float64))
    if not counts.all():
        raise empty_part(int(counts.argmin()), f"there are only {count:,} rows")
    return counts


def empty_part(part: int, reason: str) -> DataError:
    return DataError.of(
        f"part {part + 1} would be empty: {reason}", fix="ask for fewer parts, or larger ones"
    )


def stratified(class_sizes: Array, sizes: Array, seed: int) -> Iterator[Array]:
    """The part of each row, class after class. Parts have exactly `sizes` rows, with their share of each."""
    left = class_sizes.copy()
    quotas = np.empty((len(class_sizes), len(sizes)), np.min_scalar_type(class_sizes.max()))
    for part, size in enumerate(sizes.tolist()):
        quota = apportion(size, left, noise(derive(seed, "ties", part), np.arange(len(left))))
        quotas[:, part] = quota
        left -= quota
    for code, size in enumerate(class_sizes.tolist()):
        permutation = Permutation(size, derive(seed, "split", code))
        ends = quotas[code].cumsum(dtype=np.int64)
        for places in pieces(size):
            yield ends.searchsorted(permutation(places), side="right")


def by_position(all_codes: Iterable[Array], series_sizes: Array, sizes: Array) -> Iterator[Array]:
    """Each series gives its first rows to the first part, its next to the second, and so on."""
    shares = sizes.cumsum() / sizes.sum()
    seen = np.zeros(len(series_sizes), np.int64)
    for codes in all_codes:
        order, places = next_places(codes, seen)
        parts = np.empty(len(codes), np.int64)
        parts[order] = _parts_at(places, series_sizes[codes[order]], shares)
        yield parts


def _parts_at(places: Array, series_sizes: Array, shares: Array) -> Array:
    """How many parts end at or before each place. Part p ends at `rint(size * shares[p])` of its series."""
    parts = np.zeros(len(places), np.int64)
    for bit in reversed(range((len(shares) - 1).bit_length())):  # a binary search for all places at once
        later = parts + (1 << bit)
        ends = np.rint(series_sizes * shares.take(later - 1, mode="clip"))
        parts = np.where(ends <= places, later, parts)
    return parts


def by_group(group_sizes: Array, group_classes: Array, sizes: Array, seed: int | None) -> Array:
    """The part of each group. With no seed they keep their order; else the first draw that fits is taken."""
    if len(group_sizes) < len(sizes):
        raise empty_part(len(group_sizes), f"there are only {len(group_sizes)} groups")
    if seed is None:
        return _fill(group_sizes, np.arange(len(group_sizes)), sizes)
    best, least_error = np.empty(0), math.inf
    for draw in range(max(1, min(_MOST_DRAWS, 100_000 // len(group_sizes)))):
        parts = _fill(group_sizes, _ranking(group_classes, derive(seed, "groups", draw)), sizes)
        if (error := np.abs(np.bincount(parts, group_sizes) / sizes - 1).max()) < least_error:
            best, least_error = parts, error
        if least_error <= _GOOD_FIT:
            break
    return best


def _fill(group_sizes: Array, ranking: Array, sizes: Array) -> Array:
    """Groups fill the parts in the order of `ranking`, at least one each."""
    middles = group_sizes[ranking].cumsum() - group_sizes[ranking] / 2
    cuts = [0]
    for parts_left, end in zip(range(len(sizes) - 1, 0, -1), sizes.cumsum(), strict=False):
        cuts.append(min(max(int(middles.searchsorted(end)), cuts[-1] + 1), len(ranking) - parts_left))
    parts = np.empty(len(ranking), np.int64)
    parts[ranking] = np.repeat(np.arange(len(sizes)), np.diff([*cuts, len(ranking)]))
    return parts


def _ranking(group_classes: Array, key: int) -> Array:
    """The groups in a random order in which every stretch has its share of each class."""
    luck = noise(key, np.arange(len(group_classes)))
    spread = np.empty(len(luck))
    for _, members in by_value(group_classes):
        drawn = members[luck[members].argsort()]
        spread[drawn] = (np.arange(len(drawn)) + luck[members[0]] % np.uint64(1024) / 1024) / len(drawn)
    return np.lexsort((luck, spread))


def between_moments(moments: Array, sizes: Array) -> Array:
    """Where each later part begins among sorted moments: near its place, but never among equal ones."""
    # Each cut leaves a moment for each part after it.
    latest = [len(moments)]
    for _ in sizes[1:]:
        latest.append(int(moments.searchsorted(moments[latest[-1] - 1])))
        if not latest[-1]:
            count = len(latest) - 1
            raise empty_part(count, f"the rows have only {count} different {plural('time', count)}")
    cuts = [0]
    for wanted, last in zip(sizes.cumsum()[:-1].tolist(), latest[:0:-1], strict=True):
        before, after = (int(moments.searchsorted(moments[wanted], side)) for side in ("left", "right"))
        nearest = before if wanted - before < after - wanted else after
        earliest = int(moments.searchsorted(moments[cuts[-1]], "right"))
        cuts.append(min(max(nearest, earliest), last))
    return np.array(cuts[1:], np.int64)


def growing_folds(k: int, count: int) -> list[int]:
    """The sizes of a first part and of `k` that validate in turn, as in scikit-learn's TimeSeriesSplit."""
    size = count // (k + 1)
    if not size:
        raise empty_part(count, f"there are only {count:,} rows")
    return [count - k * size] + [size] * k
