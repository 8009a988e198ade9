"""Distinct texts, numbered in a hash table, and the CRC-32 behind `hash=`."""

import zlib
from functools import reduce

import numpy as np

from nextbatch.cells.categories import LEADING_ZERO, MOST_ID_DIGITS, NOT_DIGITS
from nextbatch.core.trees import Array
from nextbatch.sources.csv.kernels.bits import ALL, ONE, ZERO, as_int, prefetch, word_at
from nextbatch.sources.csv.kernels.compiling import entry, inner, instructions
from nextbatch.sources.csv.kernels.interface import (
    COLUMN_MASK,
    ENTRY_SHIFT,
    LENGTH_SHIFT,
    WHAT_SHIFT,
    StringDictionary,
)
from nextbatch.sources.csv.kernels.vectors import BIT, I8, I64, Builder, Memory, Vec

_CRC = np.array([zlib.crc32(bytes([byte]), 0xFFFFFFFF) ^ 0xFFFFFFFF for byte in range(256)], np.int64)
_ODD, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)
_BLOCK = 32  # bytes; most texts fit in one, so that their length takes no branch
_COLUMN_AND_LENGTH = (1 << WHAT_SHIFT) - 1
_KEY_BYTES = 8
_LONGER_THAN_KEY = _KEY_BYTES + 1  # the length that an entry notes for any longer text
_AHEAD = 16  # entries whose places are fetched before they are needed
# What `str.strip` takes: the single bytes, and the longer characters as little-endian numbers.
_IS_SPACE = np.array([byte < 128 and chr(byte).isspace() for byte in range(256)])
_LAST_SPACE = 0x3000
_WIDE_SPACES = np.array(
    [
        int.from_bytes(chr(code).encode(), "little")
        for code in range(128, _LAST_SPACE + 1)
        if chr(code).isspace()
    ],
    np.uint64,
)
# A text that neither starts nor ends with one of these bytes has no white space round it.
MAY_BE_SPACE = _IS_SPACE | (np.arange(256) >= 128)
_MINUS, _POINT, _DIGIT_0, _DIGIT_9 = b"-.09"


@instructions("bits")
def _block_hash(builder: Builder, text: Memory, at: Vec, count: Vec) -> Vec:
    """Of the first `count` bytes of a block."""
    block = text.load(at, _BLOCK)
    wanted = builder.lane_numbers(_BLOCK).to(I8) < count.call("umin", _BLOCK)
    words = wanted.choose(block, 0).view(I64)
    words = (words ^ (words >> 29)) * ((builder.lane_numbers(words.lanes) << 1 | 1) * int(_ODD))
    words = words ^ (words >> 32)
    return reduce(Vec.__add__, map(words.lane, range(words.lanes)))


@instructions("int")
def _equal_bytes(_: Builder, text: Memory, at: Vec, other: Memory, other_at: Vec) -> Vec:
    """How many bytes of two blocks agree, from their starts."""
    return (text.load(at, _BLOCK).differs(other.load(other_at, _BLOCK)).mask() | 1 << _BLOCK).call(
        "cttz", BIT(0)
    )


@inner
def key_of(text: Array, start: int, stop: int) -> int:
    """A text of up to eight bytes is its own key, which spares comparing it."""
    if stop - start <= _KEY_BYTES:
        return as_int(word_at(text, start) & (ALL >> np.uint64(64 - 8 * max(stop - start, 1))))
    key = ZERO
    for at in range(start, stop, _BLOCK):
        key = key * _ODD + _block_hash(text, at, stop - at)
    return as_int(key)


@inner
def home_of(table: Array, key: int, column: int) -> int:
    """Where a search starts. It is fetched into the CPU's cache."""
    mixed = (np.uint64(key) + np.uint64(column)) * _ODD
    mixed = ((mixed ^ (mixed >> _HALF)) * _ODD) >> _HALF
    home = as_int((mixed * (np.uint64(len(table)) >> ONE) >> _HALF) << ONE)
    prefetch(table, home)
    return home


@inner
def find(
    table: Array, arena: Array, starts: Array, text: Array, start: int, stop: int, key: int, column: int
) -> int:
    """The place in the table that holds the text, or the free one where it belongs."""
    place, length = home_of(table, key, column), stop - start
    tag = min(length, _LONGER_THAN_KEY) << LENGTH_SHIFT | column
    while table[place + 1]:
        if table[place] == key and table[place + 1] & _COLUMN_AND_LENGTH == tag:
            if length <= _KEY_BYTES:
                break
            known = table[place + 1] >> ENTRY_SHIFT
            offset, at = starts[known] - start, start
            if starts[known + 1] - starts[known] == length + 1:
                agreeing = _BLOCK
                while at < stop and agreeing == _BLOCK:
                    agreeing = _equal_bytes(text, at, arena, at + offset)
                    at += agreeing
                if at >= stop:
                    break
        place = place + 2 if place + 2 < len(table) else 0
    return place


@inner
def add(
    dictionary: StringDictionary,
    place: int,
    text: Array,
    start: int,
    stop: int,
    key: int,
    column: int,
    what: int,
) -> None:
    """Make a new entry at the free `place` that `find` gave. The caller has seen to the room."""
    known = dictionary.size[0]
    dictionary.table[place] = key
    dictionary.table[place + 1] = (
        known << ENTRY_SHIFT
        | what << WHAT_SHIFT
        | min(stop - start, _LONGER_THAN_KEY) << LENGTH_SHIFT
        | column
    )
    offset = dictionary.starts[known] - start
    for at in range(start, stop):
        dictionary.arena[at + offset] = text[at]
    dictionary.arena[stop + offset] = 0
    dictionary.starts[known + 1] = stop + offset + 1
    dictionary.columns[known] = column | what << WHAT_SHIFT
    dictionary.size[0] = known + 1


@inner
def _is_space(text: Array, at: int, size: int) -> bool:
    """Whether these bytes are one character of white space."""
    if size == 1:
        return bool(_IS_SPACE[text[at]])
    character = word_at(text, at) & (ALL >> np.uint64(64 - 8 * size))
    for place in range(len(_WIDE_SPACES)):  # noqa: SIM110, since Numba has no generators
        if character == _WIDE_SPACES[place]:
            return True
    return False


@inner
def trimmed(text: Array, start: int, stop: int) -> tuple[int, int]:
    """A text's borders without the white space round it."""
    size = 1
    while size <= min(3, stop - start):
        if _is_space(text, start, size):
            start, size = start + size, 1
        elif _is_space(text, stop - size, size):
            stop, size = stop - size, 1
        elif text[start] < 128 and text[stop - 1] < 128:
            break  # neither end has a longer character
        else:
            size += 1
    return start, stop


@inner
def end_of_id(text: Array, start: int, stop: int) -> int:
    """Where a text ends without the ".0" of a whole number, as in `categories.as_id`."""
    first, point = start, stop - 2
    if text[start] == _MINUS:
        first += 1
    if point <= first or text[point] != _POINT or text[point + 1] != _DIGIT_0:
        return stop
    return point if _are_digits(text, first, point) else stop


@inner
def _are_digits(text: Array, start: int, stop: int) -> bool:
    for at in range(start, stop):  # noqa: SIM110, since Numba has no generators
        if not _DIGIT_0 <= text[at] <= _DIGIT_9:
            return False
    return True


@inner
def id_form(text: Array, start: int, stop: int) -> int:
    """As in `categories.id_forms`."""
    if stop - start > MOST_ID_DIGITS or not _are_digits(text, start, stop):
        return NOT_DIGITS
    return 1 << (stop - start) | (LEADING_ZERO if text[start] == _DIGIT_0 else 0)


@inner
def lost_zeros(text: Array, start: int, stop: int, id_width: int) -> int:
    """How many `categories.zero_padded` adds."""
    return id_width - (stop - start) if stop - start < id_width and _are_digits(text, start, stop) else 0


@inner
def crc32(text: Array, start: int, stop: int, leading_zeros: int) -> int:
    crc = 0xFFFFFFFF
    for _ in range(leading_zeros):
        crc = _CRC[(crc ^ _DIGIT_0) & 0xFF] ^ (crc >> 8)
    for at in range(start, stop):
        crc = _CRC[(crc ^ text[at]) & 0xFF] ^ (crc >> 8)
    return crc ^ 0xFFFFFFFF


@entry
def add_all(dictionary: StringDictionary, arena: Array, starts: Array, columns: Array) -> None:
    """Add those of another dictionary's entries that are new."""
    table, count = dictionary.table, len(columns)
    for known in range(count):
        ahead = min(known + _AHEAD, count - 1)
        home_of(table, key_of(arena, starts[ahead], starts[ahead + 1] - 1), columns[ahead] & COLUMN_MASK)
        start, stop, column = starts[known], starts[known + 1] - 1, columns[known] & COLUMN_MASK
        key = key_of(arena, start, stop)
        place = find(table, dictionary.arena, dictionary.starts, arena, start, stop, key, column)
        if not table[place + 1]:
            add(dictionary, place, arena, start, stop, key, column, columns[known] >> WHAT_SHIFT)
