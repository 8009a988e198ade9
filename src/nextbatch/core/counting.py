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
    # NumPy sorts 16-bit integers by radix, in linear time.
    order = (codes.astype(np.uint16) if codes.max() < 1 << 16 else codes).argsort(kind="stable")
    for positions in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        yield int(codes[positions[0]]), positions


def tally(parts: Iterable[Array], limit: float = np.inf) -> tuple[Array, Array]:
    """The sorted distinct values and their counts. It stops early once there are more than `limit`."""
    found: list[tuple[Array, Array]] = []
    for piece in parts:
        found.append(np.unique(piece, return_counts=True))
        if sum(len(values) for values, _ in found[1:]) >= len(found[0][0]):
            found = [_joined(found)]
        if len(found[0][0]) > limit:
            break
    return _joined(found)


def apportion(total: int, weights: Array, ties: Array | None = None) -> Array:
    """Whole shares of `total` by weight; the largest remainders round up, lowest `ties` first."""
    exact = weights * (total / weights.sum())
    shares = np.floor(exact + 1e-9).astype(np.int64)
    order = np.lexsort((np.arange(len(shares)) if ties is None else ties, np.round(shares - exact, 9)))
    shares[order[: total - shares.sum()]] += 1
    return shares  # type: ignore[no-any-return]


def _joined(found: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    values, inverse = np.unique(np.concatenate([values for values, _ in found]), return_inverse=True)
    return values, np.bincount(inverse, np.concatenate([counts for _, counts in found])).astype(np.int64)


def pieces(count: int, size: int = _NUMBERS_PER_PIECE) -> Iterator[Array]:
    """0..count-1 in pieces, so that nothing the size of the data is ever built."""
    return (np.arange(start, min(start + size, count)) for start in range(0, count, size))


def turns(codes: Array, seen: Array) -> Iterator[tuple[int, Array, Array]]:
    """Each code that occurs, its positions, and how often it had occurred before each of them.

    `seen` counts each code's occurrences in earlier pieces, and is brought up to date.
    """
    for code, positions in by_value(codes):
        yield code, positions, np.arange(seen[code], seen[code] + len(positions))
        seen[code] += len(positions)
