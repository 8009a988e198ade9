"""The last stage of a read: values are filled, scaled, cast and written into the batch."""

from collections.abc import Callable
from typing import Any, NamedTuple

from nextbatch.core.ranges import FLOAT64_EXACT
from nextbatch.core.trees import Array
from nextbatch.sources.csv.kernels.compiling import inner, instructions
from nextbatch.sources.csv.kernels.interface import (
    FLOAT32,
    FLOAT64,
    INT32,
    RUN_ADDRESS,
    RUN_CELLS,
    RUN_DTYPE,
    RUN_FIRST_CELL,
    RUN_ROW_BYTES,
    RUN_SCALING,
    UNSCALED,
    Request,
)
from nextbatch.sources.csv.kernels.vectors import (
    F32,
    F64,
    I32,
    I64,
    VECTOR_WIDTH,
    Builder,
    Fields,
    Vec,
)


class _Run(NamedTuple):
    """What stays the same from row to row of a run."""

    values: Array
    exact: Array
    cells: int
    scaling: Array
    scaling_place: int
    scaling_width: int


def _writer(element: Any) -> Callable[..., Any]:
    def emit(builder: Builder, run: Fields, cell: Vec, address: Vec, at: Vec) -> None:
        """Write a vector of values, `at` places into the run that starts at `cell` and goes to `address`."""
        count, place = run.cells, run.scaling_place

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

        value = run.values.load(cell + at, VECTOR_WIDTH)
        with builder.ir.if_else(place.equals(UNSCALED).value) as (plain, scaled):
            with plain:
                store(value, run.exact.load(cell + at, VECTOR_WIDTH) if element == I64 else None)
            with scaled:
                fill, shift, divisor = (
                    run.scaling.load(place + at + run.scaling_width * row, VECTOR_WIDTH) for row in range(3)
                )
                store((value.equals(value).choose(value, fill) - shift) / divisor, None)

    return instructions("none")(emit)


_float32, _float64, _int32, _int64 = map(_writer, (F32, F64, I32, I64))


@inner
def write(
    values: Array, exact: Array, firsts: Array, first_row: int, request: Request, start: int, stop: int
) -> None:
    """Write the request's rows start..stop-1, which lie in this slab."""
    runs, scaling = request.runs, request.scaling
    for entry in range(len(runs)):
        count, dtype = runs[entry, RUN_CELLS], runs[entry, RUN_DTYPE]
        run = _Run(values, exact, count, scaling, runs[entry, RUN_SCALING], scaling.shape[1])
        for number in range(start, stop):
            cell = firsts[request.rows[number] - first_row] + runs[entry, RUN_FIRST_CELL]
            address = runs[entry, RUN_ADDRESS] + runs[entry, RUN_ROW_BYTES] * request.targets[number]
            if dtype == FLOAT32:
                for at in range(0, count, VECTOR_WIDTH):
                    _float32(run, cell, address, at)
            elif dtype == FLOAT64:
                for at in range(0, count, VECTOR_WIDTH):
                    _float64(run, cell, address, at)
            elif dtype == INT32:
                for at in range(0, count, VECTOR_WIDTH):
                    _int32(run, cell, address, at)
            else:
                for at in range(0, count, VECTOR_WIDTH):
                    _int64(run, cell, address, at)
