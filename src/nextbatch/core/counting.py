"""Runs of consecutive numbers, and groups of equal ones."""

from collections.abc import Iterable, Iterator

import numpy as np

from nextbatch.core.trees import Array

_NUMBERS_PER_PIECE = 1 << 18


def expand(firsts: Array, sizes: Array) -> Array:
    """Every number of each run, one run after the other."""
    numbers = np.repeat(firsts - (sizes.cumsum() - sizes), sizes)
    numbers += np.arange(len(numbers))
    return numbers


def by_value(codes: Array) -> Iterator[tuple[int, Array]]:
    """Each code that occurs, with its rising positions."""
    order = stable_order(codes)
    for positions in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        yield int(codes[positions[0]]), positions


def stable_order(codes: Array) -> Array:
    """NumPy sorts 16-bit integers by radix, in linear time, so larger codes go in two halves."""
    largest = codes.max()
    if largest >= 1 << 32:
        return codes.argsort(kind="stable")
    order = codes.astype(np.uint16).argsort(kind="stable")
    if largest >= 1 << 16:
        order = order[(codes >> 16).astype(np.uint16)[order].argsort(kind="stable")]
    return order


def tally(parts: Iterable[Array], limit: float = np.inf) -> tuple[Array, Array]:
    """The sorted distinct values and their counts. It stops early once there are more than `limit`."""
    found: list[tuple[Array, Array]] = []
    entries = 0
    for piece in parts:
        found.append(np.unique(piece, return_counts=True))
        entries += len(found[-1][0])
        if len(found) > 1 and entries >= 2 * len(found[0][0]):
            found = [joined_tallies(found)]
            entries = len(found[0][0])
        if len(found[0][0]) > limit:
            break
    return joined_tallies(found)


def apportion(total: int, weights: Array, ties: Array | None = None) -> Array:
    """Whole shares of `total` by weight; the largest remainders round up, lowest `ties` first."""
    exact = weights * (total / weights.sum())
    shares = np.floor(exact + 1e-9).astype(np.int64)
    order = np.lexsort((np.arange(len(shares)) if ties is None else ties, np.round(shares - exact, 9)))
    shares[order[: total - shares.sum()]] += 1
    return shares  # type: ignore[no-any-return]


def joined_tallies(found: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    values, inverse = np.unique(np.concatenate([values for values, _ in found]), return_inverse=True)
    return values, np.bincount(inverse, np.concatenate([counts for _, counts in found])).astype(np.int64)


def pieces(count: int, size: int = _NUMBERS_PER_PIECE) -> Iterator[Array]:
    """0..count-1 in pieces, so that nothing the size of the data is ever built."""
    return (np.arange(start, min(start + size, count)) for start in range(0, count, size))


def next_places(codes: Array, free: Array) -> tuple[Array, Array]:
    """One piece of a counting sort: the positions of the codes in sorted order, and the place of each.

    `free` holds each code's next free place, and is brought up to date.
    """
    order = stable_order(codes)
    in_order = codes[order]
    run_starts = np.append(0, np.flatnonzero(in_order[1:] != in_order[:-1]) + 1)
    run_codes, run_sizes = in_order[run_starts], np.diff(run_starts, append=len(codes))
    places = expand(free[run_codes], run_sizes)
    free[run_codes] += run_sizes
    return order, places


def as_slice(positions: Array) -> Array | slice:
    """NumPy copies a slice several times faster than a list of positions."""
    if (np.diff(positions) == 1).all():
        return slice(int(positions[0]), int(positions[-1]) + 1)
    return positions
