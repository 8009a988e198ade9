"""A request to read some slots of each row as one array."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import xxhash

from nextbatch.core.ranges import Ranges
from nextbatch.core.trees import Array

_CELLS_REWRITTEN_AT_ONCE = 1 << 16  # they stay in the CPU's cache


@dataclass(frozen=True, eq=False)
class Scaling:
    """For each slot: NaN becomes `fill`, and then a value becomes `(value - shift) / divisor`."""

    fill: Array
    shift: Array
    divisor: Array

    @property
    def rescaled(self) -> Array:
        """For each slot, whether the values that are present change."""
        return np.asarray((self.shift != 0) | (self.divisor != 1))

    def apply(self, values: Array) -> None:
        """Change float64 rows in place."""
        np.copyto(values, self.fill, where=np.isnan(values))
        values -= self.shift
        values /= self.divisor

    def __getitem__(self, places: Array) -> "Scaling":
        return Scaling(self.fill[places], self.shift[places], self.divisor[places])


class Rewrite(Protocol):
    """A change to some slots that no source makes by itself, such as a logarithm or other codes."""

    @property
    def digest(self) -> bytes:
        """Equal for those that do the same."""

    def __call__(self, values: Array) -> None:
        """Change `(rows, slots)` in place."""


@dataclass(frozen=True, eq=False)
class Projection:
    """Some slots as one `(rows, len(slots))` array. Any scaling comes before the cast.

    Projections that give the same values are equal, so that rows which were kept for one serve the other.
    """

    slots: Array  # int64
    dtype: np.dtype[Any]
    scaling: Scaling | None = None
    # A source is asked for `as_read`, and the selection around it then makes these changes.
    rewrites: tuple[Rewrite, ...] = ()
    rewritten_in: np.dtype[Any] | None = None  # where that needs a wider dtype than the result

    @cached_property
    def as_read(self) -> "Projection":
        return (
            Projection(self.slots, self.rewritten_in or self.dtype, self.scaling) if self.rewrites else self
        )

    def rewrite(self, values: Array, out: Array) -> None:
        """From what `as_read` gave. `out` may be the same array."""
        if not self.rewrites:
            return
        step = max(1, _CELLS_REWRITTEN_AT_ONCE // len(self.slots))
        for start in range(0, len(values), step):
            tile = values[start : start + step]
            for rewrite in self.rewrites:
                rewrite(tile)
            if out is not values:
                out[start : start + step] = tile

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Projection) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @cached_property
    def changes(self) -> list[bytes]:
        """Stands for all that is done to the values before the cast."""
        statistics = () if self.scaling is None else vars(self.scaling).values()
        return [*map(_digest, statistics), *(rewrite.digest for rewrite in self.rewrites)]

    @cached_property
    def _key(self) -> tuple[Any, ...]:
        return _digest(self.slots), self.dtype, *self.changes


class RowNumbers(Projection):
    """Asks a source that has a `batch_reader` for each row's own number, in place of a slot's value."""

    @cached_property
    def _key(self) -> tuple[Any, ...]:
        return ("row numbers",)


def _digest(values: Array) -> bytes:
    """For a million columns, the bytes themselves would be megabytes for each part of each fold."""
    return xxhash.xxh3_128_digest(values.tobytes())


def row_bytes(projections: Iterable[Projection]) -> int:
    return sum(len(projection.slots) * projection.dtype.itemsize for projection in projections)


def exact_dtype(ranges: Ranges) -> np.dtype[Any]:
    """A dtype to compare values in."""
    return np.dtype(np.int64 if ranges.rounds64.any() else np.float64)


def is_whole(ranges: Ranges) -> bool:
    """Whether every cell holds an integer."""
    return not ranges.fractional.any() and not ranges.missing.any()


def holds(dtype: np.dtype[Any], value: float) -> bool:
    """Whether a finite value survives the cast, but for the rounding of floats."""
    if dtype.kind in "fc":
        return abs(value) <= float(np.finfo(dtype).max)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return value % 1 == 0 and low <= value <= high
