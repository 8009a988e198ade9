"""What becomes of a row's values: a scan measures them, and a read writes them into the batch."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nextbatch.core.ranges import FLOAT32_EXACT, FLOAT32_OVERFLOW, FLOAT64_EXACT
from nextbatch.core.trees import Array
from nextbatch.sources.csv.kernels.compiling import inner, instructions
from nextbatch.sources.csv.kernels.shapes import (
    FRACTION,
    INTEGER,
    OVERFLOWS32,
    ROUNDS32,
    WHOLE_ROUNDS32,
    ColumnStatistics,
    Request,
)
from nextbatch.sources.csv.kernels.vectors import F32, F64, I32, I64, LANES, Builder, Memory, Vec


@instructions("none")
def _measure(
    builder: Builder,
    values: Memory,
    marks: Memory,
    cell: Vec,
    low: Memory,
    high: Memory,
    missing: Memory,
    flags: Memory,
    place: Vec,
) -> None:
    value, mark, known = values.load(cell, LANES), marks.load(cell, LANES), flags.load(place, LANES)
    lowest, highest, size = low.load(place, LANES), high.load(place, LANES), value.call("fabs")
    low.store(place, (value < lowest).choose(value, lowest))
    high.store(place, (value > highest).choose(value, highest))
    # Below this size, a value can tell nothing that the flags do not say already.
    written = (mark & INTEGER).differs(0)
    for_integers = (known & ROUNDS32).differs(0).choose(size.like(float(FLOAT64_EXACT)), float(FLOAT32_EXACT))
    for_decimals = (known & FRACTION).differs(0).choose(size.like(FLOAT32_OVERFLOW), 0.0)
    with builder.ir.if_then((~(size < written.choose(for_integers, for_decimals))).mask().differs(0).value):
        present = value.equals(value)
        missing.store(place, missing.load(place, LANES) + (~present).to(I64))
        whole = value.call("trunc").equals(value) & (size <= float(FLOAT64_EXACT))
        changed = value.to(F32).to(F64).differs(value)
        for flag, lanes in (
            (FRACTION, present & ~written & ~whole),
            (ROUNDS32, changed & written),
            (WHOLE_ROUNDS32, changed & whole),
            (OVERFLOWS32, (size >= FLOAT32_OVERFLOW) & (size < np.inf)),
        ):
            mark = lanes.choose(mark | flag, mark)
        flags.store(place, known | mark)


@inner
def measure(
    values: Array, marks: Array, firsts: Array, rows: int, width: int, statistics: ColumnStatistics
) -> None:
    """Lanes past a row's end fall in the padding of the statistics."""
    for row in range(rows):
        first = firsts[row]
        for place in range(0, width, LANES):
            _measure(
                values,
                marks,
                first + place,
                statistics.low,
                statistics.high,
                statistics.missing,
                statistics.flags,
                place,
            )


def _writer(element: Any) -> Callable[..., Any]:
    def emit(
        builder: Builder,
        values: Memory,
        exact: Memory,
        cell: Vec,
        scaling: Memory,
        place: Vec,
        apart: Vec,
        address: Vec,
        at: Vec,
        count: Vec,
    ) -> None:
        def store(value: Vec, large: Vec | None) -> None:
            cast = value.to(element)
            if large is not None:
                cast = (value.call("fabs") >= float(FLOAT64_EXACT)).choose(large, cast)
            out = builder.at_address(address, element)
            with builder.ir.if_else((count - at >= LANES).value, likely=True) as (full, partial):
                with full:
                    out.store(at, cast)
                with partial:
                    out.store(at, cast, only=builder.lane_numbers() < count - at)

        value = values.load(cell + at, LANES)
        with builder.ir.if_else(place.equals(-1).value) as (plain, scaled):
            with plain:
                store(value, exact.load(cell + at, LANES) if element == I64 else None)
            with scaled:
                fill, shift, divisor = (scaling.load(place + at + apart * row, LANES) for row in range(3))
                store((value.equals(value).choose(value, fill) - shift) / divisor, None)

    return instructions("none")(emit)


_float32, _float64, _int32, _int64 = map(_writer, (F32, F64, I32, I64))


@inner
def write(
    values: Array, exact: Array, firsts: Array, first_row: int, request: Request, start: int, stop: int
) -> None:
    """Write the request's rows start..stop-1, which lie in this slab."""
    runs, scaling, apart = request.runs, request.scaling, request.scaling.shape[1]
    for run in range(len(runs)):
        count, dtype, place = runs[run, 1], runs[run, 4], runs[run, 5]
        for number in range(start, stop):
            cell = firsts[request.rows[number] - first_row] + runs[run, 0]
            address = runs[run, 2] + runs[run, 3] * request.targets[number]
            if dtype == 0:
                for at in range(0, count, LANES):
                    _float32(values, exact, cell, scaling, place, apart, address, at, count)
            elif dtype == 1:
                for at in range(0, count, LANES):
                    _float64(values, exact, cell, scaling, place, apart, address, at, count)
            elif dtype == 2:
                for at in range(0, count, LANES):
                    _int32(values, exact, cell, scaling, place, apart, address, at, count)
            else:
                for at in range(0, count, LANES):
                    _int64(values, exact, cell, scaling, place, apart, address, at, count)
