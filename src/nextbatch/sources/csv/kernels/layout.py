"""The wanted cells of some rows, without their spaces and quotes, and with their lists opened."""

from typing import Any

import numpy as np

from nextbatch.core.trees import Array
from nextbatch.sources.csv.kernels.bits import as_int, lowest_bit, matches
from nextbatch.sources.csv.kernels.compiling import inner
from nextbatch.sources.csv.kernels.lines import is_blank

_BETWEEN_ITEMS = np.isin(np.arange(256), list(b" \t\r\n()[]{};,"))


@inner
def lay_out(
    settings: Any,
    text: Array,
    ends: Array,
    lines: Array,
    rows: int,
    columns: Array,
    before: Array,
    after: Array,
) -> bool:
    """Write their borders, row after row. False, with `position` at it, if a list has the wrong length."""
    quote, decimal, cell = settings.quote, settings.decimal, 0
    for row in range(rows):
        first, lines[row] = as_int(lines[row]), cell
        for entry in range(len(columns)):
            position, length = first + columns[entry, 0], as_int(columns[entry, 1])
            start, stop = ends[position] + 1, as_int(ends[position + 1])
            while start < stop and is_blank(text[start]):
                start += 1
            while start < stop and is_blank(text[stop - 1]):
                stop -= 1
            if start < stop and text[start] == quote:
                start += 1
                stop = _unquoted(text, start, stop, quote)
            if not length:
                before[cell], after[cell] = start - 1, stop
            elif not _open_list(text, start, stop, decimal, before, after, cell, length):
                settings.position = ends[position] + 1
                return False
            cell += max(length, 1)
    return True


@inner
def _unquoted(text: Array, at: int, stop: int, quote: int) -> int:
    """Undo doubled quotes in place, from just after the opening one. Gives where the cell then ends."""
    while at < stop and not matches(text, at, quote):
        at += 64
    at = min(at + as_int(lowest_bit(matches(text, min(at, stop), quote))), stop)
    end, inside = at, True
    while at < stop:
        if inside and text[at] == quote:
            at += 1
            inside = at < stop and text[at] == quote
            if not inside:
                continue
        text[end] = text[at]
        at, end = at + 1, end + 1
    return end


@inner
def _open_list(
    text: Array, start: int, stop: int, decimal: int, before: Array, after: Array, cell: int, length: int
) -> bool:
    found, previous = 0, start - 1
    for at in range(start, stop + 1):
        if at == stop or (_BETWEEN_ITEMS[text[at]] and text[at] != decimal):
            if at > previous + 1:
                if found < length:
                    before[cell + found], after[cell + found] = previous, at
                found += 1
            previous = at
    if found == length:
        return True
    if found > 1 or (found and 48 <= text[after[cell] - 1] <= 57):
        return False
    for item in range(cell, cell + length):  # one marker, or nothing, stands for the whole list
        before[item], after[item] = start - 1, stop if found else start
    return True
