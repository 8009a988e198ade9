"""The rules for values: NaN and infinity, ids, very large numbers, and casts that would spoil them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nextbatch.contract.report import ReportBuilder, load_with
from nextbatch.contract.signatures import Dtype, ModelInput
from nextbatch.core.errors import DataError, Fix, listed, shown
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


def check_finite(field: Field, report: ReportBuilder, *, takes_nan: bool, nan_fix: str) -> None:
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
            mend = load_with(na_values=["inf", "-inf"])
        report.refuse(
            f"{field.key} has an infinite value: {spot}",
            Fix("count infinities as missing, ", mend, "; then ", nan_fix),
        )


# Well above pixels, years and most counts, which train tolerably as they are.
LARGE = 1e5


def check_values(field: Field, port: ModelInput, report: ReportBuilder) -> None:
    fix = Fix(
        "fill them, ", load_with(missing="mean"), ", or leave those rows out, ", load_with(missing="drop")
    )
    check_finite(field, report, takes_nan=port.takes_nan, nan_fix=fix)
    if port.vocabulary is not None:
        ranges = field.ranges()
        check_ids(field, port.vocabulary, ranges.low.min(), ranges.high.max(), report)
        if spot := locate(field, ranges.fractional, lambda ids: ids % 1 > 0):
            report.refuse(
                f"an embedding reads {field.key}, but {spot} is not a whole number",
                Fix(
                    "give the ids an input of their own: ", load_with(features={"dense": [...], "ids": [...]})
                ),
            )
    elif not port.takes_large and (port.dtype is None or port.dtype.kind == "f"):
        _note_large(field, report)


def check_ids(field: Field, vocabulary: int, low: float, high: float, report: ReportBuilder) -> None:
    """`low` and `high` are the extreme ids that reach an embedding with `vocabulary` rows."""
    if low >= 0 and high < vocabulary:
        return
    worst, ranges = low if low < 0 else high, field.ranges()
    spot = locate(field, (ranges.low == worst) | (ranges.high == worst), lambda ids: ids == worst)
    fix = f"give the embedding {number(high + 1)} rows: `Embedding({number(high + 1)}, ...)`"
    if field.names and ranges.fractional.all():
        fix = Fix("keep ids from being scaled by reading them as codes: ", load_with(text=list(field.names)))
    elif low < 0:
        fix = f"number the ids from 0: `{field.key} = {field.key} + {number(-low)}`"
    report.refuse(
        f"{field.key} has the id {spot or number(worst)}, but the model's embedding has {vocabulary} rows, "
        f"for ids 0 to {vocabulary - 1}",
        fix,
    )


def check_id_like(field: Field, report: ReportBuilder) -> None:
    if names := list(field.id_like):
        report.refuse(
            f"the text in {listed(names)} differs in most rows, like names or ids; "
            "as codes it would only let the model learn rows by heart",
            Fix(load_with(drop=names), ", or to keep the codes ", load_with(text=names)),
        )


def _note_large(field: Field, report: ReportBuilder) -> None:
    if field.dtype.kind != "f" and field.dtype.itemsize <= 2:
        return
    largest = field.ranges().largest
    large = (largest > LARGE) & np.isfinite(largest)
    large[list(field.codes)] = False
    if large.any():
        columns = columns_named(field, np.flatnonzero(large))
        report.warn(
            f"{field.key} reaches {number(largest[large].max())} in {columns}; "
            "features this large make the loss infinite or stall training",
            load_with(scale="standard"),
        )


JAX_WIDE_TYPES = "`jax.config.update('jax_enable_x64', True)`"


def dtype_of(given: Any) -> Dtype:
    """What the user wrote for a dtype: NumPy's, a name, or torch's or TensorFlow's."""
    for spelling in (given, getattr(given, "name", str(given).removeprefix("torch."))):
        try:
            dtype: Dtype = np.dtype(spelling)
        except (TypeError, ValueError):
            continue
        if dtype.kind in "biuf":
            return dtype.newbyteorder("=")
    raise DataError.of(f"dtype={given!r} is not one of NumPy's real number types", fix="`dtype='float32'`")


def narrowed(dtype: Dtype) -> Dtype:
    """The dtype that JAX turns this one into, unless its 64-bit types are on."""
    return np.dtype(f"{dtype.kind}4") if dtype.itemsize == 8 and dtype.kind in "iuf" else dtype


def check_cast(field: Field, dtype: Dtype, report: ReportBuilder, remedy: str) -> bool:
    """Whether the field may be delivered as `dtype`. `remedy` says how to ask for a wider type."""
    if _always_exact(field.dtype, dtype):
        return True
    before = len(report.problems)
    (_check_to_float if dtype.kind == "f" else _check_to_integer)(field, dtype, report, remedy)
    return len(report.problems) == before


def _always_exact(source: Dtype, target: Dtype) -> bool:
    # NumPy calls int64 to float64 safe, though it rounds.
    rounds = source.kind in "iu" and target.kind == "f" and source.itemsize >= target.itemsize
    return bool(np.can_cast(source, target)) and not rounds


def _check_to_integer(field: Field, dtype: Dtype, report: ReportBuilder, remedy: str) -> None:
    ranges = field.ranges()
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)

    def outside(values: Array) -> Array:
        if values.dtype.kind == "f":
            values = values.astype(np.float64)
            return (values < float(low)) | (values >= float(high + 1))
        own = np.iinfo(values.dtype)
        return (values < max(low, own.min)) | (values > min(high, own.max))

    if spot := locate(field, ranges.missing > 0, np.isnan):
        report.refuse(
            f"{field.key} has a missing value, {spot}, which {dtype} cannot hold",
            Fix("fill it, ", load_with(missing=0), ", or ", remedy.format("float32")),
        )
    if spot := locate(field, ranges.fractional, lambda values: np.abs(values - np.trunc(values)) > 0):
        report.refuse(f"{dtype} would cut the fraction off {spot} in {field.key}", remedy.format(field.dtype))
    if spot := locate(field, (ranges.low < low) | (ranges.high >= float(high + 1)), outside):
        report.refuse(
            f"{dtype} holds {low} to {high}, so {spot} in {field.key} would wrap round",
            remedy.format(field.dtype),
        )


def _check_to_float(field: Field, dtype: Dtype, report: ReportBuilder, remedy: str) -> None:
    ranges, limits = field.ranges(), np.finfo(dtype)
    exact = 2 ** (int(limits.nmant) + 1)
    merged = [column for column, count in field.codes.items() if count - 1 > exact]
    too_large = ranges.overflows32 if dtype == np.float32 else ranges.largest > float(limits.max)
    if spot := locate(field, too_large, lambda values: np.isinf(values.astype(dtype)) & np.isfinite(values)):
        report.refuse(
            f"{dtype} ends at {float(limits.max):.5g}, so {spot} in {field.key} would overflow to infinity",
            Fix(remedy.format(field.dtype), ", or scale it: ", load_with(scale="standard")),
        )
    elif merged:
        report.refuse(
            f"{dtype} counts exactly only to {exact}, so it would merge category codes in "
            f"{columns_named(field, np.array(merged))} of {field.key}",
            remedy.format("float64"),
        )
    else:
        rounds = {4: ranges.rounds32, 8: ranges.rounds64}.get(dtype.itemsize)
        if rounds is None:
            rounds = (ranges.largest > exact) & ~ranges.fractional
        if spot := locate(field, rounds, lambda values: _changed(values, dtype)):
            fix = remedy.format(field.dtype if dtype == np.float64 else "float64")
            if field.key.startswith("x"):  # labels cannot be scaled
                fix = Fix("scale it before the cast, ", load_with(scale="standard"), ", or ", fix)
            report.warn(
                f"{dtype} rounds the integers above {exact} in {field.key}, such as {spot}",
                fix,
            )


def _changed(values: Array, dtype: Dtype) -> Array:
    changed: Array = (values.astype(dtype).astype(values.dtype) != values) & (values == values)
    return changed
