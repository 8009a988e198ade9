"""Columns as a source holds them, requests to read them, and arrays as a Dataset delivers them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from nextbatch.core.ranges import Ranges
from nextbatch.core.trees import Array

WIDE_CELLS = 512  # from here on a row is worth a read, and an index entry, of its own

Kind = Literal["number", "boolean", "date", "text", "hash", "unread"]


@dataclass(frozen=True, slots=True)
class Column:
    """One column of a source. Its values are numbers, in `width` consecutive slots of the source's row.

    A boolean reads as 0 or 1, a date as seconds since 1970, a text as its position in `texts`, a hashed
    text as its bucket and a missing cell as NaN. A column that nobody asked for is unread, with no slots.
    """

    name: str
    kind: Kind = "number"
    width: int = 1
    texts: Sequence[str] = ()  # distinct and sorted
    buckets: int = 0

    @property
    def slot_names(self) -> list[str]:
        return [self.name] if self.width == 1 else [f"{self.name}[{at}]" for at in range(self.width)]


@dataclass(frozen=True)
class Stored:
    """An array that the user passed in, which is delivered with its own shape and dtype."""

    columns: Sequence[int]
    shape: tuple[int, ...]  # of one row
    dtype: np.dtype[Any]


@dataclass(frozen=True, eq=False)
class Scaling:
    """An entry a slot in each. NaN becomes `fill`, and then a value becomes `(value - shift) / divisor`."""

    fill: Array
    shift: Array
    divisor: Array

    @property
    def rescaled(self) -> Array:
        """For each slot, whether the values that are present change."""
        return np.asarray((self.shift != 0) | (self.divisor != 1))


@dataclass(frozen=True, eq=False)
class Projection:
    """A request for some slots as one `(rows, len(slots))` array. Any scaling comes before the cast."""

    slots: Array  # int64
    dtype: np.dtype[Any]
    scaling: Scaling | None = None


@dataclass(frozen=True, eq=False)
class Field:
    """One array of x or y as a Dataset delivers it when no model or dtype asks for a change."""

    key: str  # as messages name it: "x", "y", "x['ids']"
    shape: tuple[int, ...]  # of one row; (length, features) for windows
    dtype: np.dtype[Any]
    # Over all of the dataset's rows, measured on first use. An entry for each value of a flattened row
    # (for windows, of one step).
    ranges: Callable[[], Ranges]
    # All rows in order, a few MB at a time, in a dtype that holds them exactly (for windows, x is steps).
    chunks: Callable[[], Iterator[Array]]
    where: Callable[[int], str]  # a row of `chunks` in words: "train.csv, line 39" or "row 37"
    names: Sequence[str] | None = None  # an entry for each of `ranges`; None for arrays
    classes: Sequence[Any] | None = None  # set if these are labels numbered 0..K-1 by nextbatch
    codes: Mapping[int, int] = field(default_factory=dict)  # entry of `ranges` to its number of categories
    id_like: Sequence[str] = ()  # text columns that differ in most rows and that `text=` does not name
