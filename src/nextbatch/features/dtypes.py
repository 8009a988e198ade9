"""The dtype in which a table's columns are delivered: float32, unless that would change a value."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nextbatch.core.errors import DataError, shown
from nextbatch.core.ranges import Ranges


def table_dtype(ranges: Ranges, name_of: Callable[[int], str], where: str) -> np.dtype[Any]:
    if not ranges.rounds32.any() and not ranges.overflows32.any():
        return np.dtype(np.float32)
    if is_whole(ranges):
        return np.dtype(np.int32 if ranges.low.min() >= -(2**31) and ranges.high.max() < 2**31 else np.int64)
    if ranges.rounds64.any():
        name = name_of(int(ranges.rounds64.argmax()))
        other = name_of(int((ranges.fractional | (ranges.missing > 0)).argmax()))
        why = f"column {shown(other)} has fractions or missing cells"
        if ranges.largest[ranges.rounds64.argmax()] >= 2**63:
            why = "some are past int64"
        raise DataError.of(
            f"column {shown(name)} has integers that float64 would change, and {why}, so no dtype holds all",
            where=where,
            fix=f"drop=[{name!r}] if it is an id, text=[{name!r}] for codes, or an array of its own: "
            f"features={{'ids': [{name!r}], 'rest': [...]}}",
        )
    return np.dtype(np.float64)


def label_dtype(ranges: Ranges, name_of: Callable[[int], str], where: str) -> np.dtype[Any]:
    return np.dtype(np.int64) if is_whole(ranges) else table_dtype(ranges, name_of, where)


def exact_dtype(ranges: Ranges) -> np.dtype[Any]:
    """A dtype to compare values in."""
    return np.dtype(np.int64 if ranges.rounds64.any() else np.float64)


def is_whole(ranges: Ranges) -> bool:
    return not ranges.fractional.any() and not ranges.missing.any()
