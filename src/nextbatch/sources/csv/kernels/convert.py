"""Sixteen cells at once, from digits to float64 bit-equal to Python's float(), with no branch.

Each cell is loaded as the words that end at its last byte, so its digits line up by place value.
A cell that does not fit the variant in use is reported as odd, for the scalar parser.
The variants trade speed for longer numbers, and a scan learns which one its file needs.
"""

from collections.abc import Callable
from functools import cache, reduce
from itertools import pairwise
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from nextbatch.core.trees import Array
from nextbatch.sources.csv.kernels.bits import append_set_bits
from nextbatch.sources.csv.kernels.compiling import inner, instructions
from nextbatch.sources.csv.kernels.interface import INTEGER, LONG, LONGEST, POINT, SHORT
from nextbatch.sources.csv.kernels.vectors import (
    F64,
    I8,
    I16,
    I32,
    I64,
    Builder,
    Fields,
    Memory,
    Vec,
    transposed,
)

MOST_EXPONENT = 280  # within it, no step of `_times_ten_to` overflows or loses bits to underflow
CELLS = 16  # two independent vectors hide each other's latency
_BYTES = 0x0101010101010101


@cache
def _powers_of_ten() -> Array:
    """Each as the sum of two floats."""
    pairs = []
    for exponent in range(-MOST_EXPONENT, MOST_EXPONENT + 1):
        top, bottom = 10 ** max(exponent, 0), 10 ** max(-exponent, 0)
        near_top, near_bottom = (top / bottom).as_integer_ratio()
        pairs.append((top / bottom, (top * near_bottom - near_top * bottom) / (bottom * near_bottom)))
    return np.array(pairs)


def _as_float(whole: Vec) -> Vec:
    """Below 2**52. Most CPUs have no vector instruction for this."""
    return (whole | 0x4330000000000000).view(F64) - 2.0**52


def _times_ten_to(builder: Builder, digits: Vec, exponent: Vec) -> Vec:
    """digits * 10**exponent, correctly rounded, or NaN where 100 bits do not settle the rounding."""
    powers, at = builder.table("nextbatch_powers", _powers_of_ten(), F64), (exponent + MOST_EXPONENT) << 1
    if digits.lanes:
        power, power_rest = transposed([powers.load(at.lane(lane), 2) for lane in range(digits.lanes)])
    else:
        power, power_rest = powers.load(at), powers.load(at + 1)
    upper, lower = _as_float(digits >> 32) * 2.0**32, _as_float(digits & 0xFFFFFFFF)
    near = upper + lower
    near_rest = (upper - near) + lower
    product = near * power
    rest = near.call("fma", power, -product) + (near * power_rest + near_rest * power)
    doubt = product * 2.0**-100
    result = product + (rest + doubt)
    return result.equals(product + (rest - doubt)).choose(result, np.nan)


times_ten_to = instructions("float")(_times_ten_to)


def _shifted(word: Vec, by: Vec, left: bool) -> Vec:
    return (by < 64).choose(word << by if left else word >> by, 0)


def _cut_exponent(words: list[Vec], length: Vec) -> tuple[list[Vec], Vec, Vec, Vec]:
    """Take off an ending such as e-07."""
    tail = words[-1] >> 32
    tens, units, minus = ((tail >> 16) & 0xFF) - 48, (tail >> 24) - 48, (tail & 0xFF00).equals(ord("-") << 8)
    signed = minus | (tail & 0xFF00).equals(ord("+") << 8)
    found = (tail & 0xDF).equals(ord("E")) & signed & (tens < 10) & (units < 10) & (length > 4)
    size = found.choose(tens * 10 + units, 0)
    moved = [found.choose(word << 32 | earlier >> 32, word) for earlier, word in pairwise(words)]
    return moved, found.choose(length - 4, length), minus.choose(-size, size), found


def _cut_point(digits: list[Vec], point: Vec) -> tuple[list[Vec], Vec, Vec]:
    """Close the gap that the point leaves. Also gives the digits after it, and whether there was one."""
    closed, fraction, later = [], [], None
    for place in reversed(range(len(digits))):
        word = digits[place]
        here = word.view(I8).equals(point).to(I8, signed=True).view(I64) & (0x80 * _BYTES)
        moving = here.differs(0).choose(here ^ (here - 1), 0)
        moving = moving if later is None else later.choose(-1, moving)
        later = here.differs(0) if later is None else later | here.differs(0)
        moved = word << 8 | digits[place - 1] >> 56 if place else word << 8
        closed.append((moved & moving) | (word & ~moving))
        fraction.append(~moving & (_BYTES << place))
    assert later is not None
    return closed[::-1], later.choose(reduce(or_, fraction).call("ctpop"), 0), later


def _value_of(digits: Vec) -> Vec:
    """Eight digits, the first in the lowest byte, joined in pairs three times."""
    pairs = (digits.view(I16) * (10 << 8 | 1)) >> 8
    fours = ((pairs.view(I32) * (100 << 16 | 1)) >> 16).view(I64)
    return (fours & 0xFFFF) * 10_000 + (fours >> 32)


class _Slab(NamedTuple):
    """The arrays of a Workspace that the conversion uses."""

    text: Array
    before: Array
    after: Array
    values: Array
    marks: Array
    odd: Array


def _words_loaded(variant: int) -> int:
    """For each cell. A word is eight bytes."""
    if variant == LONGEST:
        return 4
    return 2 if variant & LONG else 1


def _converter(variant: int) -> Callable[..., Any]:
    loaded = _words_loaded(variant)

    def emit(builder: Builder, slab: Fields, cell: Vec, decimal: Vec, odd_count: Vec) -> Vec:
        text: Memory = slab.text
        before: Memory = slab.before
        after: Memory = slab.after
        length = (after.load(cell, CELLS) - before.load(cell, CELLS) - 1).to(I64)
        stops = [after.load_alone(cell + lane).to(I64) for lane in range(CELLS)]
        words = transposed([text.load(stop - 8 * loaded, 8 * loaded).view(I64) for stop in stops])
        empty = length.equals(0)
        exponent, is_decimal = length.like(0), empty ^ empty
        if variant == LONGEST:
            words, length, exponent, is_decimal = _cut_exponent(words, length)
        unused = [length.like(64 * (len(words) - place)) - (length << 3) for place in range(len(words))]
        first_byte = (
            reduce(or_, (_shifted(word, by, left=False) for word, by in zip(words, unused, strict=True)))
            & 0xFF
        )
        negative = first_byte.equals(ord("-"))
        unused = [negative.choose(by + 8, by).call("smax", 0) for by in unused]
        digits = [
            (word ^ (48 * _BYTES)) & _shifted(by.like(-1), by, left=True)
            for word, by in zip(words, unused, strict=True)
        ]
        figures = length - negative.to(I64)
        if variant & POINT:
            digits, fraction, has_point = _cut_point(digits, decimal ^ 48)
            figures, is_decimal = figures - has_point.to(I64), is_decimal | has_point
        # Adding 0x76 sets the top bit of any byte over 9.
        non_digits = reduce(or_, ((word + (0x76 * _BYTES)) | word for word in digits)) & (0x80 * _BYTES)
        good = non_digits.equals(0) & (length <= 8 * len(words)) & figures.differs(0)
        eights = [_value_of(word) for word in digits]
        whole = reduce(lambda upper, lower: upper * 10**8 + lower, eights)
        if variant == LONGEST:
            value = _times_ten_to(builder, whole, exponent - fraction)
            # From 1844 * 10**16 on, the digits may overflow 64 bits.
            good &= (eights[0] < 1844) & value.equals(value) & (is_decimal | (whole < 2**53))
        else:
            value = _as_float(whole)
            if variant & LONG:
                good &= whole < 2**52
            if variant & POINT:  # both sides are exact, so the division rounds correctly
                factors = [
                    (fraction & (1 << bit)).differs(0).choose(value.like(10.0 ** (1 << bit)), 1.0)
                    for bit in range(2 + loaded)
                ]
                value /= reduce(Vec.__mul__, factors)
        slab.values.store(cell, empty.choose(np.nan, negative.choose(-value, value)))
        slab.marks.store(cell, (~is_decimal).to(I8) * INTEGER)
        odd_lanes = (~(good | empty)).mask()
        with builder.ir.if_then(odd_lanes.differs(0).value):
            append_set_bits(builder, slab.odd, odd_count, odd_lanes, cell, CELLS)
        return odd_count + odd_lanes.call("ctpop")

    return instructions("int")(emit)


_short, _long, _short_point, _long_point, _longest = map(
    _converter, (SHORT, LONG, POINT, LONG | POINT, LONGEST)
)


@inner
def convert(
    settings: Any,
    text: Array,
    before: Array,
    after: Array,
    cells: int,
    values: Array,
    marks: Array,
    odd: Array,
) -> int:
    """Fill `values` and `marks`, list the odd cells, and give their number."""
    for cell in range(cells, cells + CELLS):  # spare lanes must load from inside the text
        after[cell] = settings.stop
    slab = _Slab(text, before, after, values, marks, odd)
    variant, decimal, count = settings.variant, settings.decimal, 0
    for cell in range(0, cells, CELLS):
        if variant == SHORT:
            count = _short(slab, cell, decimal, count)
        elif variant == LONG:
            count = _long(slab, cell, decimal, count)
        elif variant == POINT:
            count = _short_point(slab, cell, decimal, count)
        elif variant == LONG | POINT:
            count = _long_point(slab, cell, decimal, count)
        else:
            count = _longest(slab, cell, decimal, count)
    while count and odd[count - 1] >= cells:  # spare lanes are not odd cells
        count -= 1
    return count
