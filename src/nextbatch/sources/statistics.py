"""The ranges, means and spreads of some rows, measured a piece at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import reduce
from typing import Self

import numpy as np

from nextbatch.core.ranges import Ranges
from nextbatch.core.trees import Array


@dataclass(frozen=True)
class Moments:
    """Of the cells that are not missing. Squares are of distances from the mean, which keeps them stable."""

    count: Array
    mean: Array
    squares: Array

    @classmethod
    def of(cls, values: Array, missing: Array) -> Self:
        """Uses up `values`."""
        absent = np.isnan(values) if missing.any() else None
        count = len(values) - missing
        if absent is not None:
            values[absent] = 0
        mean = values.sum(axis=0) / np.maximum(count, 1)
        values -= mean
        if absent is not None:
            values[absent] = 0
        return cls(count, mean, np.einsum("ij,ij->j", values, values))

    def merged(self, other: "Moments") -> "Moments":
        count = self.count + other.count
        gap = other.mean - self.mean
        share = other.count / np.maximum(count, 1)
        squares = self.squares + other.squares + gap * (gap * self.count * share)
        return Moments(count, self.mean + gap * share, squares)

    def __getitem__(self, slots: Array) -> "Moments":
        return Moments(self.count[slots], self.mean[slots], self.squares[slots])


@dataclass(frozen=True)
class Statistics:
    """For each slot. Infinite values are no error here; scaling refuses them if it needs their mean."""

    ranges: Ranges
    moments: Moments

    @classmethod
    @np.errstate(invalid="ignore", over="ignore")
    def of(cls, values: Array) -> Self:
        """From float64 rows, which it uses up."""
        ranges = Ranges.of(values)
        return cls(ranges, Moments.of(values, ranges.missing))

    @np.errstate(invalid="ignore", over="ignore")
    def merged(self, other: "Statistics") -> "Statistics":
        return Statistics(self.ranges.merged(other.ranges), self.moments.merged(other.moments))

    def with_integers_of(self, exact: Ranges) -> "Statistics":
        """Integers past 2**53 look like fractions once they are float64; the source's ranges know better."""
        large = self.ranges.fractional & ~exact.fractional
        ranges = replace(
            self.ranges,
            fractional=self.ranges.fractional & ~large,
            rounds32=self.ranges.rounds32 | (large & exact.rounds32),
            rounds64=large & exact.rounds64,
        )
        return Statistics(ranges, self.moments)


def as_arrays(pieces: Sequence[Statistics]) -> dict[str, Array]:
    """For the cache. Each piece keeps its moments, since sums in another order would round otherwise."""
    arrays = dict(vars(reduce(Ranges.merged, [piece.ranges for piece in pieces])))
    for field in fields(Moments):
        arrays[field.name] = np.stack([getattr(piece.moments, field.name) for piece in pieces])
    return arrays


def from_arrays(arrays: Mapping[str, Array], before: Statistics | None = None) -> Statistics:
    """The pieces that `as_arrays` was given, merged one by one into what came `before`."""
    ranges = Ranges(**{field.name: np.array(arrays[field.name]) for field in fields(Ranges)})
    pieces = map(Moments, *(np.array(arrays[field.name]) for field in fields(Moments)))
    with np.errstate(invalid="ignore", over="ignore"):
        if before is None:
            return Statistics(ranges, reduce(Moments.merged, pieces))
        return Statistics(before.ranges.merged(ranges), reduce(Moments.merged, pieces, before.moments))
