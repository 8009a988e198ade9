"""What is known about the values of each column."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from nextbatch.core.trees import Array

FLOAT32_EXACT = 2**24
FLOAT64_EXACT = 2**53
FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # from here on, float32 rounds to infinity


@dataclass(frozen=True)
class Ranges:
    """One entry a column in each array. Missing cells count only in `missing`."""

    low: Array  # float64; +inf where every cell is missing
    high: Array  # float64; -inf where every cell is missing
    missing: Array  # int64
    fractional: Array  # bool: some value is not an integer (infinities and floats past 2**53 are not)
    # bool: float32 would change one of its integers. A float such as 16777217.0 counts as an integer only
    # in a column with no fractions; beside 0.5 it is a measurement that happens to be whole.
    rounds32: Array
    rounds64: Array  # bool: float64 would
    overflows32: Array  # bool: float32 would turn a finite value into infinity
    provisional32: Array  # bool: `rounds32` rests on such floats alone, so a fraction in more rows undoes it
    released32: Array  # bool: `rounds32` as release 0.1.0 had it, where no fraction in other rows undid it

    @classmethod
    def of(cls, values: Array) -> Self:
        """Measure a 2-D array of numbers with at least one row. Temporaries are the size of `values`."""
        none: Any = np.zeros(values.shape[1], bool)
        low = np.fmin.reduce(values, axis=0).astype(np.float64)
        high = np.fmax.reduce(values, axis=0).astype(np.float64)
        largest = np.fmax(np.abs(low), np.abs(high))
        missing, fractional, overflows32 = np.zeros(len(low), np.int64), none, none
        if values.dtype.kind == "f":
            absent = np.isnan(values)
            if absent.any():
                missing = absent.sum(axis=0, dtype=np.int64)
            fractional = ((np.trunc(values) != values) & ~absent).any(axis=0) | (largest > FLOAT64_EXACT)
            if values.itemsize > 4 and (largest >= FLOAT32_OVERFLOW).any():
                overflows32 = (np.isfinite(values) & (np.abs(values) >= FLOAT32_OVERFLOW)).any(axis=0)
            low, high = np.where(np.isnan(low), np.inf, low), np.where(np.isnan(high), -np.inf, high)
        rounds32 = _changed_by(np.float32, values, (largest > FLOAT32_EXACT) & ~fractional)
        rounds64 = _changed_by(np.float64, values, (largest >= FLOAT64_EXACT) & ~fractional)
        if values.dtype == np.uint64:  # like any integer beyond int64
            fractional = values.max(axis=0) > np.uint64(2**63 - 1)
        return cls(
            low=low,
            high=high,
            missing=missing,
            fractional=fractional,
            rounds32=rounds32,
            rounds64=rounds64,
            overflows32=overflows32,
            provisional32=rounds32 if values.dtype.kind == "f" else none,
            released32=rounds32.copy(),
        )

    @classmethod
    def of_sample(cls, values: Array) -> Self:
        """From a few rows of many. Floats count as having fractions and a gap, as others may have."""
        ranges = cls.of(values)
        if values.dtype.kind != "f":
            return ranges
        gaps = np.maximum(ranges.missing, min(1, len(values) - 1))  # one row alone is all there is
        return replace(ranges, missing=gaps, fractional=np.ones_like(ranges.fractional))

    @classmethod
    def side_by_side(cls, parts: Sequence["Ranges"]) -> Self:
        """The ranges of the same rows' columns, joined."""
        return cls(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])})

    def merged(self, other: "Ranges") -> "Ranges":
        """The ranges of the same columns over both sets of rows, as if they had been measured at once."""
        fractional = self.fractional | other.fractional
        certain = (self.rounds32 & ~self.provisional32) | (other.rounds32 & ~other.provisional32)
        provisional = (self.provisional32 | other.provisional32) & ~fractional & ~certain
        return Ranges(
            low=np.minimum(self.low, other.low),
            high=np.maximum(self.high, other.high),
            missing=self.missing + other.missing,
            fractional=fractional,
            rounds32=certain | provisional,
            rounds64=self.rounds64 | other.rounds64,
            overflows32=self.overflows32 | other.overflows32,
            provisional32=provisional,
            released32=self.released32 | other.released32,
        )

    def with_fill(self, fill: Array) -> "Ranges":
        """With one more row, of the values that fill missing cells; NaN where there is none.

        Unlike a row of data, a fill such as -99999999 must stay exact, and one such as 0.5 undoes nothing.
        """
        row = Ranges.of(fill[None])
        return replace(self.merged(row), rounds32=self.rounds32 | row.rounds32)

    def __getitem__(self, columns: Array | slice) -> "Ranges":
        return Ranges(**{name: values[columns] for name, values in vars(self).items()})

    def replace_columns(self, first: int, other: "Ranges") -> None:
        """Overwrite some consecutive columns in place, while the ranges are still being built."""
        for name, values in vars(other).items():
            getattr(self, name)[first : first + len(values)] = values

    @property
    def largest(self) -> Array:
        """The largest magnitude in each column; 0 where every cell is missing."""
        return np.maximum(np.maximum(-self.low, self.high), 0)


def _changed_by(dtype: type, values: Array, suspects: Array) -> Array:
    changed = np.zeros(len(suspects), bool)
    if suspects.any():
        large = values[:, suspects]
        rounded: Array = large.astype(dtype)
        with np.errstate(invalid="ignore"):
            differs = (rounded.astype(large.dtype) != large) & (large == large)
        if large.dtype.kind != "f":
            # Some CPUs saturate the cast back, which would hide that the largest integer was rounded up.
            differs |= rounded >= float(np.iinfo(large.dtype).max + 1)
        changed[suspects] = differs.any(axis=0)
    return changed
