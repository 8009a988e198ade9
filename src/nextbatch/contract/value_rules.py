"""The rules for values: NaN and infinity, ids, very large numbers, and casts that would spoil them.

Each rule first looks at the columns' ranges, which are measured once. It reads the rows only if the ranges
show that something is wrong, to find the first such value.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nextbatch.contract.report import ReportBuilder, load_with
from nextbatch.contract.signatures import Dtype, ModelInput, is_bfloat16
from nextbatch.contract.wording import Wording
from nextbatch.core.errors import DataError, Fix, listed, plural, shown
from nextbatch.core.field import Field
from nextbatch.core.trees import Array

JAX_WIDE_TYPES = "`jax.config.update('jax_enable_x64', True)`"

_LARGE = 1e5  # well above pixels, years and most counts, which train tolerably as they are
_LONGEST_WHOLE = 1e20  # beyond the 64-bit integers, a number reads better with an exponent
_BFLOAT16_EXACT = 256
_IDS_APART = Fix("give the ids an input of their own: ", load_with(features={"dense": [...], "ids": [...]}))


def check_values(field: Field, model_input: ModelInput, words: Wording, report: ReportBuilder) -> None:
    """Whether the model can learn from the values of one array of x."""
    fix = Fix(
        "fill them, ", load_with(missing="mean"), ", or leave those rows out, ", load_with(missing="drop")
    )
    check_finite(
        field, report, fix, takes_nan=model_input.takes_nan, takes_infinity=model_input.takes_infinity
    )
    takes_floats = model_input.dtype is None or model_input.dtype.kind == "f"
    if model_input.vocabulary is not None:
        _check_ids(field, model_input.vocabulary, words, report)
    elif takes_floats and not model_input.takes_large:
        _warn_of_large(field, report)


def check_finite(
    field: Field,
    report: ReportBuilder,
    nan_fix: str,
    *,
    takes_nan: bool = False,
    takes_infinity: bool = False,
) -> None:
    if field.dtype.kind != "f":
        return
    ranges = field.ranges()
    missing = None if takes_nan else first_wrong(field, ranges.missing > 0, np.isnan)
    if missing:
        count = int(ranges.missing.sum())
        report.refuse(
            f"{field.key} has {count} missing {plural('value', count)} (NaN), first at {missing.place}; "
            "a single one makes the loss and the weights NaN",
            nan_fix,
        )
    infinite = None if takes_infinity else first_wrong(field, np.isinf(ranges.largest), np.isinf)
    if infinite:
        if field.names:
            as_missing = load_with(na_values=["inf", "-inf"])
        else:
            as_missing = Fix(f"`{field.key} = np.where(np.isinf({field.key}), np.nan, {field.key})`")
        report.refuse(
            f"{field.key} has an infinite value: {infinite}",
            Fix("count infinities as missing, ", as_missing, "; then ", nan_fix),
        )


def _check_ids(field: Field, vocabulary: int, words: Wording, report: ReportBuilder) -> None:
    """For an array that goes whole into an embedding with `vocabulary` rows."""
    ranges = field.ranges()
    if ranges.fractional.any():
        refuse_scaled_ids(field, np.flatnonzero(ranges.fractional), report)
    elif ranges.low.min() < 0:
        refuse_id(field, int(ranges.low.argmin()), ranges.low.min(), vocabulary, words, report)
    elif ranges.high.max() >= vocabulary:
        refuse_id(field, int(ranges.high.argmax()), ranges.high.max(), vocabulary, words, report)
    if field.padding is not None and field.padding not in range(vocabulary):
        refuse_padding(field, vocabulary, report)


def refuse_padding(field: Field, vocabulary: int, report: ReportBuilder) -> None:
    report.refuse(
        f"{field.key} is padded with {field.padding}, "
        f"but the model's embedding has rows only for the ids 0 to {vocabulary - 1}",
        Fix("pad with an id that no token has, such as ", load_with(pad=0)),
    )


def refuse_id(
    field: Field, column: int | None, worst: float, vocabulary: int, words: Wording, report: ReportBuilder
) -> None:
    """`worst` is the id that reaches the embedding. With no `column`, the model computes it from x."""
    has = f"the model makes the id {number_text(worst)} from {field.key}"
    if column is not None:
        in_column = np.arange(len(field.ranges().low)) == column
        spot = first_wrong(field, in_column, lambda ids: np.trunc(ids) == worst)
        if spot:
            has = f"{field.key} has the id {spot}"
        else:
            source = _columns_named(field, np.array([column]))
            has = f"the model makes the id {number_text(worst)} from {source} of {field.key}"
    if worst < 0:
        fix = f"number the ids from 0, by adding {number_text(-worst)} to them"
    else:
        needed = number_text(worst + 1)
        fix = f"give the embedding {needed} rows: {words.embedding.format(needed)}"
    report.refuse(
        f"{has}, but the model's embedding has {vocabulary} rows, for ids 0 to {vocabulary - 1}", fix
    )


def refuse_scaled_ids(field: Field, columns: Array, report: ReportBuilder) -> None:
    """An embedding reads these columns, which have fractions."""
    suspects = np.isin(np.arange(len(field.ranges().low)), columns)
    fraction = first_wrong(field, suspects, lambda ids: ids % 1 > 0)
    if fraction is None:
        return  # only infinities, which are reported as such
    if field.names:
        names = [field.names[column] for column in columns]
        fix = Fix("keep ids from being scaled by reading them as codes, ", load_with(text=names))
    else:
        fix = Fix("load the ids as they were before scaling, and without `scale=`")
    report.refuse(
        f"an embedding reads {field.key} as ids, but {fraction} is not a whole number; "
        "ids that are scaled and then cut to whole numbers fall together",
        Fix(fix, "; if these are measurements, ", _IDS_APART),
    )


def check_id_like(field: Field, report: ReportBuilder) -> None:
    names = list(field.id_like)
    if names:
        report.refuse(
            f"the text in {listed(names)} differs in most rows, like names or ids; "
            "as codes it would only let the model learn rows by heart",
            Fix(load_with(drop=names), ", or to keep the codes ", load_with(text=names)),
        )


def _warn_of_large(field: Field, report: ReportBuilder) -> None:
    if field.dtype.kind != "f" and field.dtype.itemsize <= 2:
        return  # such integers cannot be large, so the ranges need not be measured
    largest = field.ranges().largest
    is_large = (largest > _LARGE) & np.isfinite(largest)
    is_large[list(field.codes)] = False
    if is_large.any():
        columns = _columns_named(field, np.flatnonzero(is_large))
        report.warn(
            f"{field.key} reaches {number_text(largest[is_large].max())} in {columns}; "
            "features this large make the loss infinite or stall training",
            load_with(scale="standard"),
        )


# Casts. One that would spoil a value is refused, and one that rounds integers gets a warning.


def dtype_of(given: Any) -> Dtype:
    """What the user wrote for a dtype: NumPy's, a name, or torch's or TensorFlow's."""
    if is_bfloat16(given):
        return np.dtype(np.float32)  # which the framework casts further
    name = getattr(given, "name", str(given).removeprefix("torch."))
    for spelling in (given, name):
        try:
            dtype: Dtype = np.dtype(spelling)
        except (TypeError, ValueError):
            continue
        if dtype.kind in "biuf":
            return dtype.newbyteorder("=")
    raise DataError.of(f"dtype={given!r} is not one of NumPy's real number types", fix="`dtype='float32'`")


def narrowed(dtype: Dtype) -> Dtype:
    """The dtype that JAX turns this one into, unless its 64-bit types are on."""
    if dtype.itemsize == 8 and dtype.kind in "iuf":
        return np.dtype(f"{dtype.kind}4")
    return dtype


def check_cast(field: Field, dtype: Dtype, report: ReportBuilder, widen: str) -> bool:
    """Whether the field may be delivered as `dtype`. `widen` is the fix that asks for the dtype `{}`."""
    if _is_always_exact(field.dtype, dtype):
        return True
    problems_before = len(report.problems)
    if dtype.kind == "f":
        _check_cast_to_float(field, dtype, report, widen)
    else:
        _check_cast_to_integer(field, dtype, report, widen)
    return len(report.problems) == problems_before


def _is_always_exact(source: Dtype, target: Dtype) -> bool:
    # NumPy calls int64 to float64 safe, though it rounds.
    rounds = source.kind in "iu" and target.kind == "f" and source.itemsize >= target.itemsize
    return bool(np.can_cast(source, target)) and not rounds


def _check_cast_to_integer(field: Field, dtype: Dtype, report: ReportBuilder, widen: str) -> None:
    ranges = field.ranges()
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)

    def is_outside(values: Array) -> Array:
        if values.dtype.kind == "f":
            # high + 1 is a power of two, so unlike high it is exact as a float.
            values = values.astype(np.float64)
            return (values < float(low)) | (values >= float(high + 1))
        own = np.iinfo(values.dtype)
        return (values < max(low, own.min)) | (values > min(high, own.max))

    missing = first_wrong(field, ranges.missing > 0, np.isnan)
    if missing:
        report.refuse(
            f"{field.key} has a missing value, {missing}, which {dtype} cannot hold",
            Fix("fill it, ", load_with(missing=0), ", or ", widen.format("float32")),
        )
    fraction = first_wrong(field, ranges.fractional, lambda values: np.abs(values - np.trunc(values)) > 0)
    if fraction:
        report.refuse(
            f"{dtype} would cut the fraction off {fraction} in {field.key}", widen.format(field.dtype)
        )
    outside = first_wrong(field, (ranges.low < low) | (ranges.high >= float(high + 1)), is_outside)
    if outside:
        report.refuse(
            f"{dtype} holds {low} to {high}, so {outside} in {field.key} would wrap round",
            widen.format(field.dtype),
        )


def _check_cast_to_float(field: Field, dtype: Dtype, report: ReportBuilder, widen: str) -> None:
    ranges = field.ranges()
    largest = float(np.finfo(dtype).max)
    exact_up_to = 2 ** (int(np.finfo(dtype).nmant) + 1)

    too_large = ranges.overflows32 if dtype == np.float32 else ranges.largest > largest
    overflow = first_wrong(
        field, too_large, lambda values: np.isinf(values.astype(dtype)) & np.isfinite(values)
    )
    if overflow:
        report.refuse(
            f"{dtype} ends at {largest:.5g}, so {overflow} in {field.key} would overflow to infinity",
            Fix(widen.format(field.dtype), ", or scale it: ", load_with(scale="standard")),
        )
        return

    merged = [column for column, categories in field.codes.items() if categories - 1 > exact_up_to]
    if merged:
        report.refuse(
            f"{dtype} counts exactly only to {exact_up_to}, so it would merge category codes in "
            f"{_columns_named(field, np.array(merged))} of {field.key}",
            widen.format("float64"),
        )
        return

    if dtype.itemsize == 4:
        rounds = ranges.rounds32
    elif dtype.itemsize == 8:
        rounds = ranges.rounds64
    else:
        rounds = (ranges.largest > exact_up_to) & ~ranges.fractional
    rounded = first_wrong(field, rounds, lambda values: _is_changed_by_cast(values, dtype))
    if rounded:
        fix = widen.format(field.dtype if dtype == np.float64 else "float64")
        if field.key.startswith("x") or field.can_be_scaled:
            option = "scale_label" if field.can_be_scaled else "scale"
            fix = Fix("scale it before the cast, ", load_with(**{option: "standard"}), ", or ", fix)
        report.warn(f"{dtype} rounds the integers above {exact_up_to} in {field.key}, such as {rounded}", fix)


def check_bfloat16(field: Field, report: ReportBuilder) -> None:
    """bfloat16 reaches as far as float32, so it can spoil only whole numbers."""
    merged = [column for column, categories in field.codes.items() if categories - 1 > _BFLOAT16_EXACT]
    if merged:
        report.refuse(
            f"bfloat16 counts exactly only to {_BFLOAT16_EXACT}, so it would merge category codes in "
            f"{_columns_named(field, np.array(merged))} of {field.key}",
            _IDS_APART,
        )


def _is_changed_by_cast(values: Array, dtype: Dtype) -> Array:
    changed: Array = (values.astype(dtype).astype(values.dtype) != values) & ~np.isnan(values)
    return changed


# Finding and wording the value that a rule objects to.


@dataclass(frozen=True)
class Spot:
    """One value of the data, and its place in words."""

    value: str
    place: str

    def __str__(self) -> str:
        return f"{self.value} ({self.place})"


def first_wrong(field: Field, suspects: Array, is_wrong: Callable[[Array], Array]) -> Spot | None:
    """The first wrong value in the columns where `suspects` is True. With no suspects, nothing is read."""
    columns = np.flatnonzero(suspects)
    if not len(columns):
        return None
    start = 0
    for chunk in field.chunks():
        values = chunk.reshape(len(chunk), len(suspects))[:, columns]
        with np.errstate(invalid="ignore", over="ignore"):
            wrong = is_wrong(values)
        if wrong.any():
            row, column = np.unravel_index(wrong.argmax(), wrong.shape)
            place = field.where(start + int(row))
            if field.names or len(suspects) > 1:
                place += f", {_columns_named(field, columns[column : column + 1])}"
            value = values[row, column].item()
            return Spot("NaN" if math.isnan(value) else number_text(value), place)
        start += len(chunk)
    return None


def number_text(value: float) -> str:
    """A whole number with all its digits, and any other with as many as float32 holds."""
    if abs(value) < _LONGEST_WHOLE and value == int(value):
        return str(int(value))
    return f"{value:.7g}"


def _columns_named(field: Field, columns: Array) -> str:
    names = [field.names[column] if field.names else int(column) for column in columns]
    return f"column {shown(names[0])}" if len(names) == 1 else f"columns {listed(names, 4)}"
