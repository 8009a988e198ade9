"""From text to the borders of cells and rows."""

from typing import Any

import numpy as np

from nextbatch.core.trees import Array
from nextbatch.sources.csv.kernels.bits import (
    ALL,
    ONE,
    ZERO,
    append_bits,
    as_int,
    count_bits,
    highest_bit,
    lowest_bit,
    matches,
    word_at,
)
from nextbatch.sources.csv.kernels.compiling import inner
from nextbatch.sources.csv.kernels.interface import (
    DONE,
    ESCAPED_QUOTE,
    MORE_TEXT,
    NO_MARK,
    STRAY_QUOTE,
    WRONG_WIDTH,
    Layout,
)

TAB, LF, CR, SPACE, DOS_END = 9, 10, 13, 32, 26
_BACKSLASH = 92
_BOM, _THREE_BYTES = np.uint64(0xBFBBEF), np.uint64(0xFFFFFF)
_ROOM_FOR_A_STEP = 80  # entries of `ends`: a step of 64 bytes may write one for each, and some past them


@inner
def is_blank(byte: int) -> bool:
    return (byte == SPACE) | (byte == TAB)


@inner
def is_break(byte: int) -> bool:
    return (byte == LF) | (byte == CR)


@inner
def split(settings: Any, text: Array, ends: Array, lines: Array) -> tuple[int, int, bool]:
    """Find the cells of a slab of whole lines: a status, their number, and whether cells need trimming.

    CR and LF each end a line, so CRLF leaves a blank one. Quotes work as in Python's csv: one opens a cell
    only at its start, here also after spaces.
    """
    start, stop, separator, quote = settings.position, settings.stop, settings.separator, settings.quote
    enough, most_cells = min(start + settings.slab, settings.limit) - 1, len(ends) - _ROOM_FOR_A_STEP
    ends[0], settings.has_quoted_breaks = start - 1, False
    cells = count = 0
    opened = closed = -2
    inside, after_gap, untrimmed = ZERO, ONE, False
    escape, after_escape = settings.escape, ZERO
    has_usual_quoting = quote != NO_MARK and escape == NO_MARK
    for at in range(start, stop, 64):
        breaks = matches(text, at, LF) | matches(text, at, CR)
        blanks = matches(text, at, SPACE) | matches(text, at, TAB)
        separators, quotes = matches(text, at, separator), matches(text, at, quote)
        if not has_usual_quoting:
            if quote == NO_MARK:
                quotes = ZERO
            if escape != NO_MARK:
                escaped, after_escape = _escaped_bytes(matches(text, at, escape), after_escape)
                breaks, blanks = breaks & ~escaped, blanks & ~escaped
                separators, quotes = separators & ~escaped, quotes & ~escaped
                untrimmed = True
        if separator == SPACE:
            separators = blanks & ~((blanks | breaks) << ONE | after_gap)
            after_gap = (blanks | breaks) >> np.uint64(63)
        if stop - at < 64:
            valid = (ONE << np.uint64(stop - at)) - ONE
            breaks, separators, quotes = breaks & valid, separators & valid, quotes & valid
        if quotes | inside | (blanks & ~separators):
            untrimmed, quoted = True, inside
            if has_usual_quoting and quotes:
                # Quotes that simply open and close cells need not be followed one by one.
                paired = _between_pairs(quotes) ^ inside
                closing = quotes & ~paired
                opening = quotes & paired & ~(closing << ONE | np.uint64(closed == at - 1))
                may_open = _borders(text, at - 1, separator)
                may_close = _borders(text, at + 1, separator) | matches(text, at + 1, quote)
                if not (opening & ~may_open) | (closing & ~may_close):
                    opened = at + highest_bit(opening) if opening else opened
                    closed = at + highest_bit(closing) if closing else closed
                    quoted, quotes = paired, ZERO
                    inside = ALL if paired >> np.uint64(63) else ZERO
            while quotes:
                bit = lowest_bit(quotes)
                quotes &= quotes - ONE
                if inside:
                    closed = at + bit
                    if text[closed + 1] != separator:
                        fault = _fault_of_quotes(settings, text, opened, closed)
                        if fault != DONE:
                            settings.position = start if count else opened
                            return (DONE if count else fault), count, untrimmed
                elif at + bit != closed + 1:  # else it is a doubled quote, and the cell goes on
                    if not _starts_cell(text, start, at + bit, separator, escape):
                        continue
                    opened = at + bit
                inside = ~inside
                quoted ^= ALL << np.uint64(bit)
            if breaks & quoted:
                settings.has_quoted_breaks = True
            breaks, separators = breaks & ~quoted, separators & ~quoted
        borders, earlier_cells = separators | breaks, cells
        cells = append_bits(ends, cells + 1, borders, at) - 1
        while breaks:
            lines[count] = earlier_cells + count_bits(borders & (breaks ^ (breaks - ONE)))
            count += 1
            if at + lowest_bit(breaks) >= enough:
                return DONE, count, untrimmed
            breaks &= breaks - ONE
        if cells > most_cells:
            return (DONE if count else WRONG_WIDTH), count, untrimmed
    return (DONE if count else MORE_TEXT), count, untrimmed


@inner
def _borders(text: Array, at: int, separator: int) -> Any:
    """A bit for each of the 64 bytes from `at` that ends a cell, unless it is quoted."""
    return matches(text, at, separator) | matches(text, at, LF) | matches(text, at, CR)


@inner
def _between_pairs(bits: Any) -> Any:
    """Sets the bits from the first up to the second, from the third up to the fourth, and so on."""
    for power in range(6):
        bits ^= bits << np.uint64(1 << power)
    return bits


@inner
def _escaped_bytes(escapes: Any, after_escape: Any) -> tuple[Any, Any]:
    """A bit for each byte of a step that follows an escape; and 1 if the next step's first byte does."""
    escaped, after_escape = after_escape, ZERO
    escapes &= ~escaped
    while escapes:
        mark = ONE << np.uint64(lowest_bit(escapes))
        escaped |= mark << ONE
        escapes &= ~(mark | escaped)  # an escape that is itself escaped is plain text
        after_escape = mark >> np.uint64(63)
    return escaped, after_escape


@inner
def _starts_cell(text: Array, start: int, at: int, separator: int, escape: int) -> bool:
    while at > start and separator != SPACE and text[at - 1] != separator and is_blank(text[at - 1]):
        at -= 1
    if at == start:
        return True
    border = text[at - 1]
    if not (border == separator or is_break(border) or is_blank(border)):
        return False
    escapes = 0
    while at - 2 - escapes >= start and text[at - 2 - escapes] == escape:
        escapes += 1
    return escapes % 2 == 0


@inner
def _fault_of_quotes(settings: Any, text: Array, opened: int, closed: int) -> int:
    """Text after a closing quote shows that it was escaped or, lines later, that two strays have met."""
    after, stop, separator = closed + 1, settings.stop, settings.separator
    while after < stop and separator != SPACE and text[after] == SPACE:
        after += 1
    if (
        after == stop
        or text[after] <= SPACE
        or text[after] == separator
        or text[closed + 1] == settings.quote
    ):
        return DONE
    if text[closed - 1] == _BACKSLASH and settings.doubts_quotes and settings.escape == NO_MARK:
        return ESCAPED_QUOTE
    while opened < closed and not is_break(text[opened]):
        opened += 1
    return STRAY_QUOTE if opened < closed else DONE


@inner
def _holds_nothing(text: Array, at: int, stop: int, separator: int, quote: int) -> bool:
    while at < stop:
        if text[at] == quote and text[at + 1] == quote and (at + 2 == stop or text[at + 2] != quote):
            at += 2
        elif text[at] == separator or is_blank(text[at]) or text[at] == DOS_END:
            at += 1
        else:
            return False
    return True


@inner
def _is_header(
    settings: Any, text: Array, ends: Array, at: int, first: int, after: int, header: Array
) -> bool:
    """Whether the line from `at` has the header's cells, however they are quoted and spaced."""
    quote, escape = settings.quote, settings.escape
    matched = 0
    for cell in range(first, after):
        start, stop = max(at, ends[cell] + 1), as_int(ends[cell + 1])
        while start < stop and (is_blank(text[start]) or text[start] == quote):
            start += 1
        while start < stop and (is_blank(text[stop - 1]) or text[stop - 1] == quote):
            stop -= 1
        for place in range(start, stop):
            if text[place] == quote or text[place] == escape:
                continue
            if matched == len(header) or text[place] != header[matched]:
                return False
            matched += 1
        if matched < len(header):
            if header[matched] != 0:
                return False
            matched += 1
    return matched == len(header)


@inner
def keep_rows(settings: Any, text: Array, ends: Array, lines: Array, count: int, layout: Layout) -> int:
    """Turn `lines` into the first cell of each row, without blank lines and repeated headers.

    Gives the number of rows, or -1 with `position` at a line of the wrong width.
    """
    columns, separator = settings.columns, settings.separator
    quote = settings.quote if columns > 1 else -1  # a lone "" is how a single column spells a missing cell
    header, may_start_header = layout.header, layout.header_starts
    rows = after = 0
    for line in range(count):
        first, after = after, as_int(lines[line])
        start, stop = ends[first] + 1, as_int(ends[after])
        if _holds_nothing(text, start, stop, separator, quote):
            continue
        has_bom = word_at(text, start) & _THREE_BYTES == _BOM  # as where files were joined end to end
        at = start + 3 if has_bom else start
        if may_start_header[text[at]] and _is_header(settings, text, ends, at, first, after, header):
            continue
        if after - first > columns:  # separators may trail
            fits = _holds_nothing(text, as_int(ends[first + columns]), stop, separator, settings.quote)
            if after - first > settings.line_cells:
                if settings.long_rows == 0:
                    settings.long_row_offset = settings.origin + start
                settings.long_rows += 1
        else:  # and then spaces that trail are not a cell
            fits = after - first == columns and not (separator == SPACE and is_blank(text[stop - 1]))
        if not fits:
            settings.position = start
            return -1
        lines[rows] = first
        rows += 1
    return rows
