"""One array of x or y, as the checks against a model see it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nextbatch.core.ranges import Ranges
from nextbatch.core.trees import Array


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
    is_windows: bool = False  # a row's first axis is time
    horizons: int = 0  # for the labels of windows, how many steps ahead they name
    # Set for a ragged array. `ranges` and `chunks` are then of steps, and `shape` begins with a length.
    padding: float | None = None
    can_be_scaled: bool = False  # labels that `scale_label=` would change
    is_decoded_picture: bool = False  # `shape=` would resize and convert it
    is_lengths: bool = False  # those of a ragged array's rows
    is_sample: bool = False  # `ranges` and `chunks` cover only a few rows, which the user's code gave
