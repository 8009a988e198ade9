"""The changes of shape that have one right reading.

`row` is the shape of one row of the data. `wanted` is the shape that the model takes for one row, which is
its input shape without the batch axis. It has None for an axis of any length.
"""

import math
from typing import NamedTuple

from nextbatch.contract.adaptation import Step
from nextbatch.contract.signatures import LayerKind, ModelInput, Row, Shape
from nextbatch.core.field import Field

MOST_COLOURS = 4  # red, green, blue and alpha
_MOST_SIGNALS = 16  # an axis this short, beside a longer one, is a sensor's channels rather than time
_STEPS_A_SIGNAL = 4  # so is a longer axis, if the other is at least this many times as long


class Reshaping(NamedTuple):
    step: Step
    how: str  # in the report's words


def reshape_for(field: Field, model_input: ModelInput) -> Reshaping | None:
    """As `reshape`, for an input of a known shape. The time axis of windows never becomes the features."""
    assert model_input.shape is not None
    step, wanted = Step(field.dtype, field.shape), model_input.shape[1:]
    roles_are_known = field.is_windows and model_input.channel_axis is not None
    if not roles_are_known or len(field.shape) != 2 or len(wanted) != 2:
        return reshape(step, wanted, model_input.layer)
    turned = step.moved(1, 0)
    if model_input.channel_axis == 0 and _matches(turned.shape, wanted):
        return Reshaping(turned, "channels first")
    shape = aligned(field.shape, wanted)
    return None if shape is None else Reshaping(step.reshaped(shape), "axes of length 1")


def reshape(step: Step, wanted: Shape, layer: LayerKind | None = None) -> Reshaping | None:
    """The step that also gives rows the wanted shape; None if no reading does, or more than one."""
    row = step.shape

    # (28, 28) becomes (28, 28, 1).
    shape = aligned(row, wanted)
    if shape is not None:
        return Reshaping(step.reshaped(shape), "axes of length 1")

    # (28, 28) becomes (784,).
    if len(squeezed(row)) > 1 and None not in wanted:
        shape = aligned((math.prod(row),), wanted)
        if shape is not None:
            if len(wanted) > 1 and shape[-1] == 1:
                return None  # (steps, features) as (steps * features, 1) would pass features off as time
            return Reshaping(step.reshaped(shape), "flattened")

    # (784,) becomes (28, 28, 1).
    picture = as_square(row)
    takes_one_channel = len(wanted) == 3 and 1 in (wanted[0], wanted[-1])
    if picture is not None and (None not in wanted or takes_one_channel):
        shape = aligned(picture, wanted)
        if shape is not None:
            return Reshaping(step.reshaped(shape), "a square one-channel picture")

    # (32, 32, 3) becomes (3, 32, 32), or the reverse.
    return _move_channels(step, wanted, layer)


def _move_channels(step: Step, wanted: Shape, layer: LayerKind | None) -> Reshaping | None:
    row = step.shape
    if len(row) < 2:
        return None
    last = len(row) - 1
    moves = []
    for source, destination, how in ((last, 0, "channels first"), (0, last, "channels last")):
        moved = step.moved(source, destination)
        if _are_channels(row, source, wanted, layer) and _matches(moved.shape, wanted):
            moves.append(Reshaping(moved, how))
    if len(moves) == 2 and len(row) > 2:
        return None  # two readings; with only two axes, both moves are the same transposition
    return moves[0] if moves else None


def _are_channels(row: Row, axis: int, wanted: Shape, layer: LayerKind | None) -> bool:
    if layer == "convolution":
        return True
    size = row[axis]
    shortest_other = min(row[:axis] + row[axis + 1 :])
    if len(row) > 2:
        return size <= MOST_COLOURS or size < shortest_other
    # Two axes may also be a picture on its side, or a sequence with the wrong number of features.
    model_fixes_it = None not in wanted or (layer != "recurrent" and wanted[1 - axis] == size)
    is_short = size <= _MOST_SIGNALS or size * _STEPS_A_SIGNAL <= shortest_other
    return model_fixes_it and is_short and size < shortest_other


def _matches(row: Row, wanted: Shape) -> bool:
    if len(row) != len(wanted):
        return False
    return all(want is None or want == size for size, want in zip(row, wanted, strict=True))


def squeezed(row: Row) -> Row:
    """The row without its axes of length 1."""
    return tuple(size for size in row if size != 1)


def aligned(row: Row, wanted: Shape) -> Row | None:
    """The row with axes of length 1 added or dropped so that it matches. A free axis is never invented."""
    if _matches(row, wanted):
        return row
    if not _matches(squeezed(row), tuple(size for size in wanted if size != 1)):
        return None
    sizes = iter(squeezed(row))
    return tuple(1 if size == 1 else next(sizes) for size in wanted)


def as_square(row: Row) -> Row | None:
    """A flat row as a square picture."""
    side = math.isqrt(math.prod(row))
    if len(squeezed(row)) == 1 and side * side == math.prod(row):
        return (side, side)
    return None
