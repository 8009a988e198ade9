"""Copies from scattered places. Asking for them ahead makes short rows far quicker than `np.take`."""

from nextbatch.core.trees import Array
from nextbatch.sources.csv.kernels.bits import prefetch
from nextbatch.sources.csv.kernels.compiling import entry, instructions
from nextbatch.sources.csv.kernels.vectors import Builder, Memory, Vec

_AHEAD = 24  # copies; enough to cover the wait for memory
_BLOCK = 64  # bytes, a line of the CPU's cache


@instructions("none")
def _copy_block(_: Builder, source: Memory, at: Vec, out: Memory, out_at: Vec) -> None:
    out.store(out_at, source.load(at, _BLOCK))


@entry
def gather(source: Array, places: Array, unit: int, sizes: Array, out: Array) -> None:
    """Join the bytes that start at each `places[i] * unit`: `sizes[i]` of them, or else `unit`."""
    filled, last = 0, len(places) - 1
    for number in range(len(places)):
        ahead = places[min(number + _AHEAD, last)] * unit
        prefetch(source, ahead)
        prefetch(source, ahead + unit - 1)
        start, size = places[number] * unit, sizes[number] if len(sizes) else unit
        # Whole blocks overshoot, into bytes that the next copy overwrites.
        if start + size + _BLOCK <= len(source) and filled + size + _BLOCK <= len(out):
            for at in range(0, size, _BLOCK):
                _copy_block(source, start + at, out, filled + at)
        else:
            for at in range(size):
                out[filled + at] = source[start + at]
        filled += size


@entry
def translate(table: Array, places: Array, values: Array) -> None:
    """In some columns, replace each cell by the value that it is the position of."""
    for row in range(len(table)):
        for place in places:
            table[row, place] = values[int(table[row, place])]
