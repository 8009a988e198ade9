"""The ways in which an array of x might be fed to a model that declares no shapes, the likeliest first."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from nextbatch.contract.reshaping import as_square, squeezed
from nextbatch.contract.signatures import Row
from nextbatch.contract.value_rules import narrowed
from nextbatch.core.field import Field
from nextbatch.frameworks.trials import Reading, Runner

_MOST_CHANGED = 2  # arrays that one trial reads otherwise than in their likeliest way


def as_loaded(field: Field) -> Reading:
    return Reading(field.shape, field.dtype)


def combinations(runner: Runner) -> Iterator[list[Reading]]:
    """x as it is; then every array in its likeliest way; then with one read otherwise, and then with two."""
    if not any(_would_wrap(field, runner) for field in runner.fields):
        yield [as_loaded(field) for field in runner.fields]
    readings = [readings_of(field, runner) for field in runner.fields]
    for count in range(_MOST_CHANGED + 1):
        for changed in itertools.combinations(range(len(readings)), count):
            choices = [each[1:] if at in changed else each[:1] for at, each in enumerate(readings)]
            for combination in itertools.product(*choices):
                yield list(combination)


def readings_of(field: Field, runner: Runner) -> list[Reading]:
    row = field.shape
    floats = Reading(row, runner.floats, runner.has_bfloat16)
    integers = Reading(row, runner.integers)
    holds_ids = field.dtype.kind in "iu" or len(field.codes) == math.prod(row)
    dtypes = [integers, floats] if runner.has_embedding and holds_ids else [floats, integers]
    if field.dtype.kind == "b":
        dtypes.insert(0, as_loaded(field))
    else:
        dtypes.append(as_loaded(field))
    if runner.has_bfloat16:
        dtypes.append(Reading(row, runner.floats))
    shapes = plain_shapes(row) + _spatial_shapes(row, runner.channels_first)
    return list(dict.fromkeys(each._replace(shape=shape) for shape in shapes for each in dtypes))


def gentler_dtypes(field: Field, reading: Reading, runner: Runner) -> list[Reading]:
    """Readings to prefer to one that runs: the array's own dtype, and bool for 0 and 1.

    A float would also run where a model takes a mask, but attention adds such a mask to its scores.
    """
    own = Reading(reading.shape, field.dtype)
    if reading == own or _would_wrap(field, runner):
        return []
    if field.dtype.kind in "iu" and reading.dtype.kind == "f" and _lies_in_0_to_1(field):
        return [own, Reading(reading.shape, np.dtype(bool))]
    return [own]


def wider_than(field: Field, reading: Reading, runner: Runner) -> Reading | None:
    """The reading to hold integers against. None where no other could be safer."""
    if reading.dtype.kind not in "iu":
        return None
    if len(runner.fields) > 1 and _lies_in_0_to_1(field):  # it may be a mask, which floats would spoil
        return reading._replace(dtype=runner.integers) if reading.dtype.kind == "u" else None
    floats = np.promote_types(runner.floats, np.float32)
    largest_exact = 2 ** (np.finfo(floats).nmant + 1)
    if runner.has_embedding and field.ranges().largest.max() > largest_exact:
        return None  # floats would merge ids
    return reading._replace(dtype=floats)


def _lies_in_0_to_1(field: Field) -> bool:
    ranges = field.ranges()
    return bool(ranges.low.min() >= 0 and ranges.high.max() <= 1)


def _would_wrap(field: Field, runner: Runner) -> bool:
    """Whether JAX would spoil the integers as they are, with no error to show for it."""
    if not runner.narrow or field.dtype.kind not in "iu" or narrowed(field.dtype) == field.dtype:
        return False
    return bool(field.ranges().largest.max() > np.iinfo(narrowed(field.dtype)).max)


def plain_shapes(row: Row) -> list[Row]:
    """The row as it is, without its axes of length 1, and flattened."""
    return [row, squeezed(row) or (1,), squeezed(row), (math.prod(row),)]


def _spatial_shapes(row: Row, channels_first: bool) -> list[Row]:
    """The row as a picture or a sequence. Of each pair of shapes, the framework's usual one comes first."""
    pairs = []  # with the channels first, and last
    for sides in (squeezed(row), as_square(row)):
        if sides:
            pairs.append(((1, *sides), (*sides, 1)))
    if len(row) > 1:
        pairs.append(((row[-1], *row[:-1]), (*row[1:], row[0])))
    shapes: list[Row] = []
    for first, last in pairs:
        shapes += [first, last] if channels_first else [last, first]
    return shapes
