"""Finding and wording the values that a rule objects to."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nextbatch.contract.report import Report
from nextbatch.core.errors import listed, shown
from nextbatch.core.schema import Field
from nextbatch.core.trees import Array

MOST_DISTINCT = 100_000


@dataclass(frozen=True)
class Spot:
    """One value of the data, and its place in words."""

    value: str
    place: str

    def __str__(self) -> str:
        return f"{self.value} ({self.place})"


def number(value: float) -> str:
    return str(int(value)) if abs(value) < 1e20 and value == int(value) else f"{value:.7g}"


def locate(field: Field, suspects: Array, is_wrong: Callable[[Array], Array]) -> Spot | None:
    """The first wrong value in the columns that the ranges cast suspicion on. No suspects, no reading."""
    columns, start = np.flatnonzero(suspects), 0
    if not len(columns):
        return None
    for chunk in field.chunks():
        values = chunk.reshape(len(chunk), len(suspects))[:, columns]
        with np.errstate(invalid="ignore", over="ignore"):
            wrong = is_wrong(values)
        if wrong.any():
            row, column = np.unravel_index(wrong.argmax(), wrong.shape)
            place = field.where(start + int(row))
            if field.names or len(suspects) > 1:
                place += f", {columns_named(field, columns[column : column + 1])}"
            value = values[row, column].item()
            return Spot("NaN" if value != value else number(value), place)
        start += len(chunk)
    return None


def columns_named(field: Field, columns: Array) -> str:
    names = [field.names[column] if field.names else int(column) for column in columns]
    return f"column {shown(names[0])}" if len(names) == 1 else f"columns {listed(names, 4)}"


def distinct(field: Field) -> Array:
    """The sorted values other than NaN; the counting stops soon after MOST_DISTINCT."""
    found: Array | None = None
    for chunk in field.chunks():
        found = np.unique(chunk) if found is None else np.union1d(found, chunk)
        if len(found) > MOST_DISTINCT:
            break
    return np.empty(0) if found is None else found[found == found]


def is_one_hot(field: Field, shape: tuple[int, ...], axis: int) -> bool:
    """Whether each row, seen in `shape`, has exactly one 1 along `axis` and 0 elsewhere."""
    ranges = field.ranges()
    if ranges.fractional.any() or ranges.missing.any() or ranges.low.min() < 0 or ranges.high.max() > 1:
        return False
    return all((chunk.reshape(-1, *shape).sum(axis=axis + 1) == 1).all() for chunk in field.chunks())


def check_finite(field: Field, report: Report, *, takes_nan: bool, nan_fix: str) -> None:
    if field.dtype.kind != "f":
        return
    ranges = field.ranges()
    if not takes_nan and (spot := locate(field, ranges.missing > 0, np.isnan)):
        count = int(ranges.missing.sum())
        report.refuse(
            f"{field.key} has {count} missing value{'s' * (count > 1)} (NaN), first at {spot.place}; "
            "a single one makes the loss and the weights NaN",
            nan_fix,
        )
    if spot := locate(field, np.isinf(ranges.largest), np.isinf):
        mend = f"`{field.key} = np.where(np.isinf({field.key}), np.nan, {field.key})`"
        if field.names:
            mend = "`load(..., na_values=['inf', '-inf'])`"
        report.refuse(
            f"{field.key} has an infinite value: {spot}",
            f"count infinities as missing, {mend}; then {nan_fix}",
        )
