"""One cell at a time: every spelling of a number that the vector conversion leaves."""

from typing import Any

import numpy as np

from nextbatch.core.trees import Array
from nextbatch.sources.csv.kernels.bits import ONE, ZERO, as_int, lowest_bit, strtod, word_at
from nextbatch.sources.csv.kernels.compiling import inner
from nextbatch.sources.csv.kernels.convert import MOST_EXPONENT, times_ten_to
from nextbatch.sources.csv.kernels.interface import (
    FRACTION,
    INTEGER,
    LONG,
    LONGEST,
    POINT,
    ROUNDS32,
    ROUNDS64,
)
from nextbatch.sources.csv.kernels.lines import is_blank

DIGITS_KEPT = 800  # no float64 lies so close to a tie that later digits matter, other than by not being 0
NOT_A_NUMBER = -1

_PLUS, _MINUS, _DIGIT_0, _LOWER_D, _LOWER_E = b"+-0de"
_LOWER_CASE = np.uint64(0x2020202020202020)
_INFINITY, _INF, _NAN = (np.uint64(int.from_bytes(word, "little")) for word in (b"infinity", b"inf", b"nan"))
_THREE_BYTES, _TEN, _FIVE = np.uint64(0xFFFFFF), np.uint64(10), np.uint64(5)
_TRUE_MINUS = np.uint64(int.from_bytes("\u2212".encode(), "little"))
_EXACT32, _EXACT64, _INT64_END = np.uint64(2**24), np.uint64(2**53), np.uint64(2**63)


@inner
def parse_number(
    settings: Any, text: Array, start: int, stop: int, digits: Array
) -> tuple[float, int, int, int]:
    """The value, the same as an int64 if it is one, its marks or NOT_A_NUMBER, and its variant."""
    variant = LONGEST if stop - start > 16 else LONG if stop - start > 8 else 0
    while start < stop and is_blank(text[start]):
        start += 1
    while start < stop and is_blank(text[stop - 1]):
        stop -= 1
    if stop - start > 2 and text[stop - 2] == 0xC2 and text[stop - 1] == 0xA0:  # a no-break space
        stop -= 2
    if start == stop:
        return np.nan, 0, 0, 0
    if stop - start > 2 and text[start] == text[stop - 1] and (text[start] == 34 or text[start] == 39):
        start, stop = start + 1, stop - 1
    sign = -1 if text[start] == _MINUS else 1
    at = start + (text[start] == _MINUS or text[start] == _PLUS)
    if word_at(text, start) & _THREE_BYTES == _TRUE_MINUS:
        sign, at = -1, start + 3
    word = word_at(text, at) | _LOWER_CASE
    if (stop - at == 8 and word == _INFINITY) or (stop - at == 3 and word & _THREE_BYTES == _INF):
        return sign * np.inf, 0, 0, 0
    if stop - at == 3 and word & _THREE_BYTES == _NAN:
        return np.nan, 0, 0, 0

    # The value is `whole` (the first 19 digits) or `digits` (the first `kept`), times a power of ten.
    whole, kept, exponent, seen, group, grouped, point, beyond_whole = ZERO, 0, 0, 0, 0, False, False, False
    mark_mask = (ONE << np.uint64(8 * settings.thousands_length)) - ONE
    while at < stop:
        digit = text[at] - _DIGIT_0
        if 0 <= digit <= 9:
            seen, group, exponent = seen + 1, group + (not point), exponent - point
            if kept < 19:
                whole = whole * _TEN + np.uint64(digit)
            else:
                beyond_whole |= digit != 0
            if kept == DIGITS_KEPT:
                digits[kept - 1] |= digit != 0
                exponent += 1
            elif kept or digit:
                digits[kept] = text[at]
                kept += 1
        elif text[at] == settings.decimal and not point:
            point = True
        elif mark_mask and not point and word_at(text, at) & mark_mask == np.uint64(settings.thousands):
            if not (2 if grouped else 1) <= group <= 3:  # India groups in twos
                return 0.0, 0, NOT_A_NUMBER, 0
            group, grouped = 0, True
            at += settings.thousands_length - 1
        else:
            break
        at += 1
    is_integer = not point and at == stop
    is_fortran = point and text[at] | 32 == _LOWER_D and (text[at + 1] == _PLUS or text[at + 1] == _MINUS)
    if at < stop - 1 and (text[at] | 32 == _LOWER_E or is_fortran):
        variant = LONGEST
        negative, size = text[at + 1] == _MINUS, 0
        at += 1 + (at < stop - 2 and (negative or text[at + 1] == _PLUS))
        while at < stop and 0 <= text[at] - _DIGIT_0 <= 9:
            size = min(size * 10 + text[at] - _DIGIT_0, 10**9)
            at += 1
        exponent += -size if negative else size
    if at != stop or not seen or (grouped and group != 3):
        return 0.0, 0, NOT_A_NUMBER, 0

    tens, value = exponent + max(kept - 19, 0), np.nan
    if not kept:
        value = 0.0
    elif not beyond_whole and abs(tens) <= MOST_EXPONENT:
        value = times_ten_to(whole, tens)
    if value != value:
        # Spelt without a point, it reads the same in every locale.
        digits[kept], digits[kept + 1], digits[kept + 12] = _LOWER_E, _MINUS if exponent < 0 else _PLUS, 0
        size = abs(exponent)
        for place in range(11, 1, -1):
            digits[kept + place] = _DIGIT_0 + size % 10
            size //= 10
        value = strtod(digits, 0)
    if not is_integer:
        return sign * value, 0, 0, variant | POINT
    marks = INTEGER
    if tens or whole > _INT64_END or (whole == _INT64_END and sign > 0):
        marks |= FRACTION  # no integer dtype holds it
    odd_part = whole >> np.uint64(lowest_bit(whole)) if whole else ZERO
    for _ in range(min(tens, 24)):
        odd_part = min(odd_part, _EXACT64) * _FIVE
    if beyond_whole or odd_part >= _EXACT32:
        marks |= ROUNDS32 | ROUNDS64 if beyond_whole or odd_part >= _EXACT64 else ROUNDS32
    return (
        sign * value,
        as_int(whole if sign > 0 else ZERO - whole),
        marks,
        variant if whole < _EXACT64 else 0,
    )
