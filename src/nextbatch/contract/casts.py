"""The rule for casts: one that would spoil a value is refused, one that rounds integers is reported."""

from typing import Any

import numpy as np

from nextbatch.contract.report import Report
from nextbatch.contract.values import columns_named, locate
from nextbatch.contract.wants import Dtype
from nextbatch.core.errors import DataError
from nextbatch.core.schema import Field
from nextbatch.core.trees import Array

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


def check_cast(field: Field, dtype: Dtype, report: Report, remedy: str) -> bool:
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


def _check_to_integer(field: Field, dtype: Dtype, report: Report, remedy: str) -> None:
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
            f"fill it, `load(..., missing=0)`, or {remedy.format('float32')}",
        )
    if spot := locate(field, ranges.fractional, lambda values: np.abs(values - np.trunc(values)) > 0):
        report.refuse(f"{dtype} would cut the fraction off {spot} in {field.key}", remedy.format(field.dtype))
    if spot := locate(field, (ranges.low < low) | (ranges.high >= float(high + 1)), outside):
        report.refuse(
            f"{dtype} holds {low} to {high}, so {spot} in {field.key} would wrap round",
            remedy.format(field.dtype),
        )


def _check_to_float(field: Field, dtype: Dtype, report: Report, remedy: str) -> None:
    ranges, limits = field.ranges(), np.finfo(dtype)
    exact = 2 ** (int(limits.nmant) + 1)
    merged = [column for column, count in field.codes.items() if count - 1 > exact]
    too_large = ranges.overflows32 if dtype == np.float32 else ranges.largest > float(limits.max)
    if spot := locate(field, too_large, lambda values: np.isinf(values.astype(dtype)) & np.isfinite(values)):
        report.refuse(
            f"{dtype} ends at {float(limits.max):.5g}, so {spot} in {field.key} would overflow to infinity",
            f"{remedy.format(field.dtype)}, or scale it: `load(..., scale='standard')`",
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
            scale = "scale it before the cast, `load(..., scale='standard')`, or " * field.key.startswith("x")
            report.note(
                f"{dtype} rounds the integers above {exact} in {field.key}, such as {spot}",
                scale + remedy.format(field.dtype if dtype == np.float64 else "float64"),
                warn=True,
            )


def _changed(values: Array, dtype: Dtype) -> Array:
    changed: Array = (values.astype(dtype).astype(values.dtype) != values) & (values == values)
    return changed
