"""The cells that the vector conversion leaves: odd numbers, missing markers and text."""

from typing import Any

import numpy as np

from nextbatch.cells.categories import NOT_DIGITS
from nextbatch.core.trees import Array
from nextbatch.sources.csv.kernels import interface
from nextbatch.sources.csv.kernels.bits import as_int
from nextbatch.sources.csv.kernels.compiling import inner
from nextbatch.sources.csv.kernels.interface import (
    ENTRY_SHIFT,
    IS_WORD,
    MARKERS,
    TEXT_BUCKETS,
    TEXT_COLUMN,
    TEXT_ID_WIDTH,
    TEXT_NULLS,
    TEXT_PLACE,
    WHAT_MASK,
    WHAT_SHIFT,
    ColumnStatistics,
    Layout,
    StringDictionary,
    Workspace,
)
from nextbatch.sources.csv.kernels.numbers import NOT_A_NUMBER, parse_number
from nextbatch.sources.csv.kernels.texts import (
    MAY_BE_SPACE,
    add,
    crc32,
    end_of_id,
    find,
    home_of,
    id_form,
    key_of,
    lost_zeros,
    trimmed,
)

# A wider variant slows every cell a little. It pays once it spares one cell in so many the scalar parser.
_CELLS_PER_ODD_CELL = 32
_POINT = ord(".")


@inner
def _marker(
    marker_starts: Array, table: Array, arena: Array, starts: Array, text: Array, start: int, stop: int
) -> int:
    """The packed entry of the marker that a text is, or 0."""
    if not marker_starts[text[start]]:
        return 0
    place = find(table, arena, starts, text, start, stop, key_of(text, start, stop), as_int(MARKERS))
    return as_int(table[place + 1])


@inner
def _what(entry: int) -> int:
    """What the text of a packed entry is. For 0, which is no entry, it is IS_WORD."""
    return entry >> WHAT_SHIFT & WHAT_MASK


@inner
def settle_odd(
    settings: Any,
    layout: Layout,
    work: Workspace,
    dictionary: StringDictionary,
    statistics: ColumnStatistics,
    before: Array,
    after: Array,
    rows: int,
    odd: int,
) -> bool:
    """Parse the odd cells of numeric columns. False if one is a word, which only a scan may meet."""
    text, width = work.text, settings.width
    table, arena, starts = dictionary.table, dictionary.arena, dictionary.starts
    row = 0
    wider_variant = spared_cells = 0
    clean = True
    for number in range(odd if rows else 0):  # lines that are no rows have cells too
        cell = as_int(work.odd[number])
        while row + 1 < rows and work.lines[row + 1] <= cell:
            row += 1
        place = cell - work.lines[row]
        if not 0 <= place < width or layout.kinds[place] != interface.NUMBER:
            continue
        start, stop = before[cell] + 1, as_int(after[cell])
        value, work.exact[cell], marks, needs = parse_number(settings, text, start, stop, work.digits)
        if marks == NOT_A_NUMBER:
            value, marks = np.nan, 0
            if not _marker(layout.marker_starts, table, arena, starts, text, start, stop):
                clean = False
                if settings.scanning:
                    statistics.counts[place, IS_WORD] += 1
                    word = (settings.origin + start) << 8 | min(stop - start, 255)
                    statistics.first_word[place] = min(statistics.first_word[place], word)
        work.values[cell], work.marks[cell] = value, marks
        if needs & ~settings.variant:
            wider_variant |= needs
            spared_cells += 1
    if spared_cells * _CELLS_PER_ODD_CELL > rows * width:
        settings.variant |= wider_variant
    return clean


@inner
def settle_texts(
    settings: Any,
    layout: Layout,
    work: Workspace,
    dictionary: StringDictionary,
    statistics: ColumnStatistics,
    before: Array,
    after: Array,
    rows: int,
) -> bool:
    """Give each text its value. False if one is unknown, which only a scan may meet."""
    text, keys, values, firsts, texts = work.text, work.exact, work.values, work.lines, layout.texts
    table, arena, starts, scanning = dictionary.table, dictionary.arena, dictionary.starts, settings.scanning
    # A column at a time, so that branches repeat; and in three stages, so that cache misses overlap.

    # First, compute each text's key and start to fetch its place. Hashed columns need no more than this.
    for number in range(len(texts)):
        place, column = texts[number, TEXT_PLACE], texts[number, TEXT_COLUMN]
        buckets, trims = texts[number, TEXT_BUCKETS], layout.kinds[place] == interface.HASH
        for row in range(rows):
            cell = firsts[row] + place
            start, stop = before[cell] + 1, as_int(after[cell])
            values[cell], work.marks[cell] = np.nan, interface.INTEGER
            if not buckets:
                keys[cell] = key_of(text, start, stop)
                home_of(table, keys[cell], column)
            elif start < stop:
                marker = _marker(layout.marker_starts, table, arena, starts, text, start, stop)
                may_shrink = (
                    MAY_BE_SPACE[text[start]] | MAY_BE_SPACE[text[stop - 1]] | (text[stop - 2] == _POINT)
                )
                if trims and may_shrink and _what(marker) != interface.IS_OWN_MARKER:
                    length = stop - start
                    start, stop = trimmed(text, start, stop)
                    if 0 < stop - start < length:
                        marker = _marker(layout.marker_starts, table, arena, starts, text, start, stop)
                    stop = end_of_id(text, start, stop)
                    if scanning and stop - start < length:
                        statistics.counts[place, interface.IS_TRIMMED] += 1
                if _what(marker) == interface.IS_MARKER:
                    bit = 1 << (marker >> ENTRY_SHIFT)
                    if bit & texts[number, TEXT_NULLS]:
                        continue
                    if scanning:
                        statistics.markers[place] |= bit
                if _what(marker) != interface.IS_OWN_MARKER and start < stop:
                    zeros = lost_zeros(text, start, stop, texts[number, TEXT_ID_WIDTH])
                    values[cell] = crc32(text, start, stop, zeros) % buckets
                    if scanning and zeros:
                        statistics.counts[place, interface.IS_TRIMMED] += 1
                    may_be_ids = scanning and not statistics.id_forms[place] & NOT_DIGITS
                    if may_be_ids and _what(marker) != interface.IS_MARKER:
                        statistics.id_forms[place] |= id_form(text, start, stop)

    # Second, find each text's entry. A scan adds the new ones, and counts what the cells hold.
    for number in range(len(texts)):
        if texts[number, TEXT_BUCKETS]:
            continue
        place, column = texts[number, TEXT_PLACE], texts[number, TEXT_COLUMN]
        for row in range(rows):
            cell = firsts[row] + place
            start, stop, key = before[cell] + 1, as_int(after[cell]), keys[cell]
            found = find(table, arena, starts, text, start, stop, key, column)
            if not table[found + 1] and start < stop:
                if not scanning:
                    return False
                what = _what(_marker(layout.marker_starts, table, arena, starts, text, start, stop))
                if what == IS_WORD:
                    _, _, marks, _ = parse_number(settings, text, start, stop, work.digits)
                    if marks != NOT_A_NUMBER:
                        what = interface.IS_NUMBER
                add(dictionary, found, text, start, stop, key, column, what)
            if scanning:
                what = _what(table[found + 1]) if start < stop else interface.IS_EMPTY
                statistics.counts[place, what] += 1
            keys[cell] = table[found + 1] >> ENTRY_SHIFT  # for an empty cell 0, which is a marker's entry
            values[cell] = keys[cell]
    if scanning:
        return True

    # Third, a read turns the entries into what they mean.
    for number in range(len(texts)):
        if texts[number, TEXT_BUCKETS]:
            continue
        for row in range(rows):
            cell = firsts[row] + texts[number, TEXT_PLACE]
            values[cell] = dictionary.meanings[keys[cell]]
    return True
