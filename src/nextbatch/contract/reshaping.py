"""The changes of a row's shape that have one right reading."""

import math

from nextbatch.contract.plan import Step
from nextbatch.contract.wants import Shape

Row = tuple[int, ...]

MOST_COLOURS = 4
MOST_SIGNALS = 16


def matches(row: Row, want: Shape) -> bool:
    return len(row) == len(want) and all(size in (None, have) for have, size in zip(row, want, strict=True))


def squeezed(row: Row) -> Row:
    return tuple(size for size in row if size != 1)


def aligned(row: Row, want: Shape) -> Row | None:
    """The row with axes of length 1 added or dropped so that it matches. A free axis is never invented."""
    if matches(row, want):
        return row
    if not matches(squeezed(row), tuple(size for size in want if size != 1)):
        return None
    sizes = iter(squeezed(row))
    return tuple(1 if size == 1 else next(sizes) for size in want)


def square(row: Row) -> Row | None:
    """A flat row as a square picture."""
    side = math.isqrt(math.prod(row))
    return (side, side) if len(squeezed(row)) == 1 and side * side == math.prod(row) else None


def reshape(step: Step, want: Shape, layer: str | None = None) -> tuple[Step, str] | None:
    """The step that also gives rows the wanted shape, and what it does; None if no one reading does."""
    row = step.shape
    if (shape := aligned(row, want)) is not None:
        return step.reshaped(shape), "axes of length 1"
    flat = (math.prod(row),)
    if len(squeezed(row)) > 1 and None not in want and (shape := aligned(flat, want)) is not None:
        # (T, F) as (T * F, 1) would pass features off as steps in time.
        return (step.reshaped(shape), "flattened") if shape[-1] != 1 or len(want) == 1 else None
    picture = square(row)
    is_picture = None not in want or (len(want) == 3 and 1 in (want[0], want[-1]))
    if picture and is_picture and (shape := aligned(picture, want)) is not None:
        return step.reshaped(shape), "a square one-channel picture"
    last = len(row) - 1
    moves = [
        (step.moved(source, last - source), name)
        for source, name in ((last, "channels first"), (0, "channels last"))
        if last > 0 and _are_channels(row, source, want, layer)
    ]
    moves = [(moved, name) for moved, name in moves if matches(moved.shape, want)]
    return moves[0] if len(moves) == 1 or (moves and last == 1) else None


def _are_channels(row: Row, axis: int, want: Shape, layer: str | None) -> bool:
    if layer == "convolution":
        return True
    size, others = row[axis], min(row[:axis] + row[axis + 1 :])
    if len(row) > 2:
        return size <= MOST_COLOURS or size < others
    # Two axes may also be a picture on its side, or a sequence with the wrong number of features.
    is_pinned = None not in want or (layer != "recurrent" and want[1 - axis] == size)
    return is_pinned and size < others and (size <= MOST_SIGNALS or size * 4 <= others)


def readings(row: Row, channels_first: bool) -> list[tuple[Row, bool]]:
    """Shapes to try on a model that declares none, likeliest first.

    With each comes whether it makes sense only for a convolution or a recurrent layer: a dense layer takes
    some of these too, and computes nonsense.
    """
    core = squeezed(row)

    def with_channel(shape: Row) -> list[Row]:
        return [(1, *shape), (*shape, 1)][:: 1 if channels_first else -1]

    plain = [row, core or (1,), core, (math.prod(row),)]
    spatial = with_channel(core) if core else []
    if picture := square(row):
        spatial += with_channel(picture)
    if len(row) > 1:
        spatial += [(row[-1], *row[:-1]), (*row[1:], row[0])][:: 1 if channels_first else -1]
    return [(shape, shape not in plain) for shape in dict.fromkeys(plain + spatial)]
