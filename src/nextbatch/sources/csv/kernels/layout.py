"""The wanted cells of some rows, without their spaces and quotes, and with their lists opened."""

from typing import Any

import numpy as np

from nextbatch.core.trees import Array
from nextbatch.sources.csv.kernels.bits import as_int, lowest_bit, matches
from nextbatch.sources.csv.kernels.compiling import inner
from nextbatch.sources.csv.kernels.interface import (
    COLUMN_LIST_LENGTH,
    COLUMN_POSITION,
    NO_MARK,
    Layout,
    Workspace,
)
from nextbatch.sources.csv.kernels.lines import SPACE, is_blank
from nextbatch.sources.csv.kernels.numbers import NOT_A_NUMBER, parse_number

_WHITE_SPACE = np.isin(np.arange(256), list(b" \t\r\n"))
_BETWEEN_ITEMS = np.isin(np.arange(256), list(b" \t\r\n()[]{};,"))


@inner
def lay_out(settings: Any, layout: Layout, work: Workspace, rows: int) -> bool:
    """Write their borders, row after row. False, with `position` at it, if a list has the wrong length."""
    text, ends, lines, before, after = work.text, work.ends, work.lines, work.before, work.after
    columns, missing, digits = layout.columns, layout.missing, work.digits
    quote, escape, decimal, cell = settings.quote, settings.escape, settings.decimal, 0
    for row in range(rows):
        first, lines[row] = as_int(lines[row]), cell
        for entry in range(len(columns)):
            position = first + columns[entry, COLUMN_POSITION]
            length = as_int(columns[entry, COLUMN_LIST_LENGTH])
            start, stop = ends[position] + 1, as_int(ends[position + 1])
            first_byte, last_byte = text[np.uint64(start)], text[np.uint64(stop - 1)]
            is_bare = (first_byte > SPACE) & (first_byte != quote) & (last_byte > SPACE)
            if is_bare & (length == 0) & (escape == NO_MARK):  # most cells, even among quoted ones
                before[np.uint64(cell)], after[np.uint64(cell)] = start - 1, stop
                cell += 1
                continue
            while start < stop and is_blank(text[start]):
                start += 1
            while start < stop and is_blank(text[stop - 1]):
                stop -= 1
            if escape != NO_MARK:
                stop = _unescaped(text, start, stop, quote, escape)
            elif start < stop and text[start] == quote:
                start += 1
                stop = _unquoted(text, start, stop, quote)
            if not length:
                before[cell], after[cell] = start - 1, stop
            else:
                start, stop = _without_padding(text, start, stop)
                found = _open_list(text, start, stop, decimal, before, after, cell, length)
                if found != length:
                    if found > 1 or (
                        found
                        and _is_value(settings, text, before[cell] + 1, as_int(after[cell]), missing, digits)
                    ):
                        settings.position = ends[position] + 1
                        return False
                    # One marker, or nothing, stands for the whole list.
                    for item in range(cell, cell + length):
                        before[item], after[item] = start - 1, stop if found else start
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
def _unescaped(text: Array, start: int, stop: int, quote: int, escape: int) -> int:
    """Undo a cell's escapes and its quotes in place. Gives where it then ends."""
    inside = start < stop and text[start] == quote
    at = start + 1 if inside else start
    end = start
    while at < stop:
        if text[at] == escape:
            at += 1
        elif inside and text[at] == quote:
            at += 1
            inside = at < stop and text[at] == quote
            if not inside:
                continue
        if at < stop:
            text[end] = text[at]
            at, end = at + 1, end + 1
    return end


@inner
def _without_padding(text: Array, start: int, stop: int) -> tuple[int, int]:
    """A cell's borders without the white space and no-break spaces that its quotes enclosed."""
    while start < stop:
        if _WHITE_SPACE[text[start]]:
            start += 1
        elif _WHITE_SPACE[text[stop - 1]]:
            stop -= 1
        elif stop - start >= 2 and _is_no_break_space(text, start):
            start += 2
        elif stop - start >= 2 and _is_no_break_space(text, stop - 2):
            stop -= 2
        else:
            break
    return start, stop


@inner
def _is_no_break_space(text: Array, at: int) -> bool:
    return bool(text[at] == 0xC2 and text[at + 1] == 0xA0)


@inner
def _open_list(
    text: Array, start: int, stop: int, decimal: int, before: Array, after: Array, cell: int, length: int
) -> int:
    """Write the borders of the first `length` items, and count all."""
    found, previous = 0, start - 1
    for at in range(start, stop + 1):
        if at == stop or (_BETWEEN_ITEMS[text[at]] and text[at] != decimal):
            if at > previous + 1:
                if found < length:
                    before[cell + found], after[cell + found] = previous, at
                found += 1
            previous = at
    return found


@inner
def _is_value(settings: Any, text: Array, start: int, stop: int, missing: Array, digits: Array) -> bool:
    """Whether an item is a number, and not one that stands for a missing cell."""
    value, _, marks, _ = parse_number(settings, text, start, stop, digits)
    for marker in missing:
        if value == marker:
            return False
    return marks != NOT_A_NUMBER and not np.isnan(value)
