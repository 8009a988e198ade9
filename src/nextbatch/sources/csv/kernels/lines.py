"""From text to the borders of cells and rows."""

from typing import Any

import numpy as np

from nextbatch.schema import Array
from nextbatch.sources.csv.kernels.bits import ALL, ONE, ZERO, append_bits, count_bits, lowest_bit, matches
from nextbatch.sources.csv.kernels.compiling import inner
from nextbatch.sources.csv.kernels.shapes import DONE, MORE_TEXT, STRAY_QUOTE, WRONG_WIDTH

TAB, LF, CR, SPACE, DOS_END = 9, 10, 13, 32, 26
# What `split` saw, as bits.
UNTRIMMED, ESCAPES = 1, 2


@inner
def split(settings: Any, text: Array, ends: Array, lines: Array) -> tuple[int, int, int]:
    """Find the cells of a slab of whole lines. Gives a status, the number of lines, and what it saw.

    CR and LF each end a line, so CRLF leaves a blank one. Quotes work as in Python's csv: one opens a cell
    only at its start, here also after spaces.
    """
    start, stop, separator, quote = settings.position, settings.stop, settings.separator, settings.quote
    enough, most_cells = min(start + settings.slab, settings.limit) - 1, len(ends) - 80
    ends[0] = start - 1
    cells = count = seen = 0
    opened = closed = -2
    inside, after_gap = ZERO, ONE
    for at in range(start, stop, 64):
        breaks = matches(text, at, LF) | matches(text, at, CR)
        blanks = matches(text, at, SPACE) | matches(text, at, TAB)
        separators, quotes = matches(text, at, separator), matches(text, at, quote)
        if separator == SPACE:
            separators = blanks & ~((blanks | breaks) << ONE | after_gap)
            after_gap = (blanks | breaks) >> np.uint64(63)
        bare = ~inside if stop - at >= 64 else ~inside & ((ONE << np.uint64(stop - at)) - ONE)
        if quotes | inside | (blanks & ~separators):
            seen |= UNTRIMMED
            while quotes and at + lowest_bit(quotes) < stop:
                bit = lowest_bit(quotes)
                here = at + bit
                quotes &= quotes - ONE
                if inside:
                    closed = here
                    following = text[here + 1]
                    if following > SPACE and following != separator and following != quote:
                        # Text after the closing quote of several lines: two stray quotes have swallowed rows.
                        for earlier in range(opened, here):
                            if text[earlier] == LF or text[earlier] == CR:
                                if count:
                                    return DONE, count, seen
                                settings.position = opened
                                return STRAY_QUOTE, 0, seen
                elif here == closed + 1:
                    seen |= ESCAPES
                else:
                    back = here - 1
                    while (
                        back >= start
                        and text[back] != separator
                        and (text[back] == SPACE or text[back] == TAB)
                    ):
                        back -= 1
                    byte = text[back]
                    opens = back < start or byte == separator or byte == LF or byte == CR
                    if not opens and not (separator == SPACE and back < here - 1):
                        seen |= ESCAPES
                        continue
                    opened = here
                inside = ~inside
                bare ^= ALL << np.uint64(bit)
            if stop - at < 64:
                bare &= (ONE << np.uint64(stop - at)) - ONE
        breaks &= bare
        borders = (separators & bare) | breaks
        earlier_cells = cells
        cells = append_bits(ends, cells + 1, borders, at) - 1
        while breaks:
            lines[count] = earlier_cells + count_bits(borders & (breaks ^ (breaks - ONE)))
            count += 1
            if at + lowest_bit(breaks) >= enough:
                return DONE, count, seen
            breaks &= breaks - ONE
        if cells > most_cells:
            return (DONE if count else WRONG_WIDTH), count, seen
    return (DONE if count else MORE_TEXT), count, seen


@inner
def keep_rows(settings: Any, text: Array, ends: Array, lines: Array, count: int, header: Array) -> int:
    """Turn `lines` into the first cell of each row, without blank lines and repeated headers.

    Gives the number of rows, or -1 with `position` at a line of the wrong width.
    """
    columns, separator, quote = settings.columns, settings.separator, settings.quote
    rows = after = 0
    for line in range(count):
        first, after = after, lines[line]
        start, stop = ends[first] + 1, ends[after]
        at = start
        while at < stop:
            byte = text[at]
            if not (
                byte == separator
                or byte == SPACE
                or byte == TAB
                or byte == DOS_END
                or (byte == quote and columns > 1)
            ):
                break
            at += 1
        if at == stop:
            continue
        at = (
            start + 3
            if text[start] == 0xEF and text[start + 1] == 0xBB and text[start + 2] == 0xBF
            else start
        )
        if stop - at == len(header):
            same = 0
            while same < len(header) and text[at + same] == header[same]:
                same += 1
            if same == len(header):
                continue
        fits = after - first >= columns
        if after - first > columns:  # separators may trail
            for at in range(ends[first + columns], stop):
                byte = text[at]
                fits &= byte == separator or byte == SPACE or byte == TAB or byte == quote
        elif separator == SPACE:  # and then spaces that trail are not a cell
            fits &= text[stop - 1] != SPACE and text[stop - 1] != TAB
        if not fits:
            settings.position = start
            return -1
        lines[rows] = first
        rows += 1
    return rows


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
    seen: int,
) -> int:
    """Write the borders of the wanted cells, row after row, with no spaces or quotes and with lists opened.

    Gives -1, or the entry of `columns` whose list has the wrong length, with `position` at it.
    """
    quote, decimal = settings.quote, settings.decimal
    cell = 0
    for row in range(rows):
        first = lines[row]
        lines[row] = cell
        for entry in range(len(columns)):
            start, stop = ends[first + columns[entry, 0]] + 1, ends[first + columns[entry, 0] + 1]
            while start < stop and (text[start] == SPACE or text[start] == TAB):
                start += 1
            while start < stop and (text[stop - 1] == SPACE or text[stop - 1] == TAB):
                stop -= 1
            if start < stop and text[start] == quote:
                start += 1
                if text[stop - 1] == quote and not seen & ESCAPES:
                    stop -= 1
                else:
                    at, end, stop, inside = start, stop, start, True
                    while at < end:
                        if inside and text[at] == quote:
                            at += 1
                            inside = at < end and text[at] == quote
                            if not inside:
                                continue
                        text[stop] = text[at]
                        at, stop = at + 1, stop + 1
            length = columns[entry, 1]
            if not length:
                before[cell], after[cell] = start - 1, stop
                cell += 1
                continue
            found, previous = 0, start - 1
            for at in range(start, stop + 1):
                byte = text[at] if at < stop else SPACE
                # Spaces, ( ) [ ] { } ; and a comma that is not the decimal mark.
                if (
                    byte <= SPACE
                    or byte | 1 == 41
                    or byte | 32 == 123
                    or byte | 32 == 125
                    or byte == 59
                    or (byte == 44 and decimal != 44)
                ):
                    if at > previous + 1:
                        if found < length:
                            before[cell + found], after[cell + found] = previous, at
                        found += 1
                    previous = at
            if found != length:
                if found > 1 or (found and 48 <= text[after[cell] - 1] <= 57):
                    settings.position = ends[first + columns[entry, 0]] + 1
                    return entry
                for item in range(length):  # one marker, or nothing, stands for the whole list
                    before[cell + item], after[cell + item] = start - 1, stop if found else start
            cell += length
    return -1
