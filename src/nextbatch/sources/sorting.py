"""Sorts arrays that grow with the rows, and so may lie on disk."""

from collections.abc import Iterator, Sequence

import numpy as np

from nextbatch.core.counting import pieces
from nextbatch.core.resources import Resources
from nextbatch.core.trees import Array
from nextbatch.order.permutation import noise
from nextbatch.sources.groups import Groups
from nextbatch.storage.spill import Spill, pieces_of, take_rows

_SORTED_AT_ONCE = 1 << 19
_SAMPLES_A_BUCKET = 64


def sorted_by(keys: Array, carried: Sequence[Array], resources: Resources) -> list[Array]:
    """The keys in rising order, and then each carried array in that order. Equal keys keep theirs."""
    arrays = [keys, *carried]
    if never_falls(keys):
        return arrays
    if len(keys) <= _SORTED_AT_ONCE:
        order = keys.argsort(kind="stable")
        return [array[order] for array in arrays]
    buckets = _buckets(keys, resources)
    arrays = [buckets.in_group_order(pieces_of(array), array.dtype) for array in arrays]
    results = [Spill(array.dtype, resources) for array in arrays]
    starts = buckets.sizes.cumsum() - buckets.sizes
    for bucket, start, size in zip(buckets.values, starts, buckets.sizes.tolist(), strict=True):
        for places in pieces(size, _SORTED_AT_ONCE if bucket % 2 else size):
            values = [take_rows(array, start + places) for array in arrays]
            order = values[0].argsort(kind="stable")
            for result, own in zip(results, values, strict=True):
                result.append(own[order])
    return [result.finish() for result in results]


def never_falls(values: Array) -> bool:
    pairs = (take_rows(values, places) for places in overlapping_pieces(len(values)))
    return not any((piece[1:] < piece[:-1]).any() for piece in pairs)


def overlapping_pieces(count: int) -> Iterator[Array]:
    """As `pieces`, each with the first number of the next, so that all neighbours meet."""
    return (np.arange(piece[0], min(piece[-1] + 2, count)) for piece in pieces(count))


def _buckets(keys: Array, resources: Resources) -> Groups:
    """An even bucket has the keys between two bounds, and an odd one all that equal a bound."""
    count = _SAMPLES_A_BUCKET * (len(keys) // _SORTED_AT_ONCE + 1)
    drawn = np.sort(noise(0, np.arange(count)) % np.uint64(len(keys))).astype(np.int64)
    bounds = np.unique(np.sort(take_rows(keys, drawn))[_SAMPLES_A_BUCKET::_SAMPLES_A_BUCKET])
    codes = (bounds.searchsorted(piece) + bounds.searchsorted(piece, "right") for piece in pieces_of(keys))
    return Groups.of(codes, np.dtype(np.int32), resources=resources)
