"""The rows that a user picks: by a number, a slice, a list of numbers or a mask."""

from typing import Any

import numpy as np

from nextbatch.core.errors import DataError
from nextbatch.core.trees import Array

_SIZES_IN_A_FIX = 8


def row_numbers(rows: Any, count: int) -> Array:
    """For `data[rows]`, with Python's own errors."""
    if isinstance(rows, slice):
        return np.arange(*rows.indices(count))
    chosen = np.asarray(rows)
    if chosen.dtype == bool and chosen.shape == (count,):
        return np.flatnonzero(chosen)
    if isinstance(rows, tuple) or (chosen.size and chosen.dtype.kind not in "iu"):
        raise TypeError(
            "data[...] takes a row number, a slice, a list of them or a mask; data.column() takes a name"
        )
    if chosen.size and not (-count <= chosen.min() and chosen.max() < count):
        raise IndexError(f"row {max(chosen.min(), chosen.max(), key=abs)} is beyond the {count:,} rows")
    return chosen.astype(np.int64) % count


def subset_numbers(rows: Any, count: int, label_steps: tuple[int, ...] = ()) -> Array:
    """For `data.subset(rows)`: at least one."""
    if not isinstance(rows, slice):
        rows = _as_array(rows, "subset")
        if rows.ndim == 0:
            raise DataError.of(
                "subset takes a mask, a slice or a list of row numbers, not a single value",
                fix="data.subset(range(100)) gives the first 100 rows",
            )
        if rows.size and (rows.dtype.kind not in "iu" or rows.ndim > 1 or _is_mask_of_numbers(rows, count)):
            rows = mask_of(rows, count, label_steps, "subset").all(axis=1)
    try:
        numbers = row_numbers(rows, count)
    except IndexError as error:
        raise DataError.of(str(error), fix=f"row numbers go from 0 to {count - 1}") from None
    if not len(numbers):
        raise DataError.of("the subset would have no rows", fix="choose at least one")
    return numbers


def mask_of(given: Any, count: int, label_steps: tuple[int, ...], call: str) -> Array:
    """Booleans with a row for each sample: one, or one for each of its labels."""
    mask = _as_array(given, call)
    if mask.dtype == object and set(map(type, mask.flat)) <= {bool, np.bool_}:
        mask = mask.astype(bool)
    if mask.dtype != bool:
        fix = f'compare a column, as in data.{call}(data.column("year") < 2024)'
        if _is_mask_of_numbers(mask, count):
            fix = f"data.{call}(mask == 1)"
        elif call == "split" and mask.ndim == 1 and mask.dtype.kind in "iuf" and mask.sum() in (1, count):
            fix = f"sizes go one by one: data.split({', '.join(map(str, mask[:_SIZES_IN_A_FIX]))})"
        raise DataError.of(f"{call} takes a mask of True and False, but this one holds {mask.dtype}", fix=fix)
    if mask.shape not in ((count,), (count, *label_steps)):
        raise DataError.of(
            f"the mask has shape {mask.shape}, but the data has {count:,} samples",
            fix=f"make it from this very Dataset, as in data.{call}(data.column(...) < ...)",
        )
    return mask.reshape(count, -1)


def has_repeats(numbers: Array) -> bool:
    return bool((np.diff(np.sort(numbers, kind="stable")) == 0).any())


def _as_array(given: Any, call: str) -> Array:
    try:
        return np.asarray(given)
    except ValueError:
        cause = f"{call} takes one list, but was given several of different lengths"
        raise DataError.of(cause, fix="join them, as np.concatenate does") from None


def _is_mask_of_numbers(values: Array, count: int) -> bool:
    """As row numbers, 0s and 1s would quietly give the first two rows over and over."""
    if count <= 2 or values.shape != (count,) or values.dtype.kind not in "iuf":
        return False
    return bool(((values == 0) | (values == 1)).all())
