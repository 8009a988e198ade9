"""The last stage of a scan: the range of each column, its missing cells, and the dtypes that hold it."""

import numpy as np

from nextbatch.core.ranges import FLOAT32_EXACT, FLOAT32_OVERFLOW, FLOAT64_EXACT
from nextbatch.core.trees import Array
from nextbatch.sources.csv.kernels.compiling import inner, instructions
from nextbatch.sources.csv.kernels.interface import (
    FRACTION,
    INTEGER,
    OVERFLOWS32,
    ROUNDS32,
    WHOLE_ROUNDS32,
    ColumnStatistics,
)
from nextbatch.sources.csv.kernels.vectors import F32, F64, I64, VECTOR_WIDTH, Builder, Fields, Memory, Vec


@instructions("none")
def _measure(
    builder: Builder, values: Memory, marks: Memory, cell: Vec, statistics: Fields, place: Vec
) -> None:
    """Add a vector of values from `cell` on to the statistics from `place` on."""
    low, high, missing, flags = statistics.low, statistics.high, statistics.missing, statistics.flags
    value = values.load(cell, VECTOR_WIDTH)
    mark = marks.load(cell, VECTOR_WIDTH)
    known = flags.load(place, VECTOR_WIDTH)
    lowest, highest = low.load(place, VECTOR_WIDTH), high.load(place, VECTOR_WIDTH)
    size = value.call("fabs")
    low.store(place, (value < lowest).choose(value, lowest))
    high.store(place, (value > highest).choose(value, highest))
    # Below this size, a value can tell nothing that the flags do not say already.
    is_integer = (mark & INTEGER).differs(0)
    for_integers = (known & ROUNDS32).differs(0).choose(size.like(float(FLOAT64_EXACT)), float(FLOAT32_EXACT))
    for_decimals = (known & FRACTION).differs(0).choose(size.like(FLOAT32_OVERFLOW), 0.0)
    is_news = ~(size < is_integer.choose(for_integers, for_decimals))  # as is NaN
    with builder.ir.if_then(is_news.mask().differs(0).value):
        present = value.equals(value)
        missing.store(place, missing.load(place, VECTOR_WIDTH) + (~present).to(I64))
        whole = value.call("trunc").equals(value) & (size <= float(FLOAT64_EXACT))
        changed = value.to(F32).to(F64).differs(value)
        for flag, lanes in (
            (FRACTION, present & ~is_integer & ~whole),
            (ROUNDS32, changed & is_integer),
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
        for place in range(0, width, VECTOR_WIDTH):
            _measure(values, marks, first + place, statistics, place)
