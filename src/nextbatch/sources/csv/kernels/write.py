"""The last stage of a read: values are filled, scaled, cast and written into the batch."""

from collections.abc import Callable
from typing import Any

from nextbatch.core.ranges import FLOAT64_EXACT
from nextbatch.core.trees import Array
from nextbatch.sources.csv.kernels.compiling import inner, instructions
from nextbatch.sources.csv.kernels.interface import (
    Request,
)
from nextbatch.sources.csv.kernels.vectors import F32, F64, I32, I64, VECTOR_WIDTH, Builder, Memory, Vec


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
            with builder.ir.if_else((count - at >= VECTOR_WIDTH).value, likely=True) as (full, partial):
                with full:
                    out.store(at, cast)
                with partial:
                    out.store(at, cast, only=builder.lane_numbers() < count - at)

        value = values.load(cell + at, VECTOR_WIDTH)
        with builder.ir.if_else(place.equals(-1).value) as (plain, scaled):
            with plain:
                store(value, exact.load(cell + at, VECTOR_WIDTH) if element == I64 else None)
            with scaled:
                fill, shift, divisor = (
                    scaling.load(place + at + apart * row, VECTOR_WIDTH) for row in range(3)
                )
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
                for at in range(0, count, VECTOR_WIDTH):
                    _float32(values, exact, cell, scaling, place, apart, address, at, count)
            elif dtype == 1:
                for at in range(0, count, VECTOR_WIDTH):
                    _float64(values, exact, cell, scaling, place, apart, address, at, count)
            elif dtype == 2:
                for at in range(0, count, VECTOR_WIDTH):
                    _int32(values, exact, cell, scaling, place, apart, address, at, count)
            else:
                for at in range(0, count, VECTOR_WIDTH):
                    _int64(values, exact, cell, scaling, place, apart, address, at, count)
