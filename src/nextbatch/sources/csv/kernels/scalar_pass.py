"""The cells that the vector conversion leaves: odd numbers, missing markers and text."""

from typing import Any

import numpy as np

from nextbatch.core.trees import Array
from nextbatch.sources.csv.kernels import interface
from nextbatch.sources.csv.kernels.bits import as_int
from nextbatch.sources.csv.kernels.compiling import inner
from nextbatch.sources.csv.kernels.interface import (
    IS_WORD,
    MARKERS,
    ColumnStatistics,
    Layout,
    StringDictionary,
    Workspace,
)
from nextbatch.sources.csv.kernels.numbers import NOT_A_NUMBER, parse_number
from nextbatch.sources.csv.kernels.texts import ENTRY_SHIFT, WHAT_SHIFT, add, crc32, find, home_of, key_of


@inner
def _marker(
    firsts: Array, table: Array, arena: Array, starts: Array, text: Array, start: int, stop: int
) -> int:
    """Which kind of marker a text is, or IS_WORD."""
    if not firsts[text[start]]:
        return IS_WORD
    place = find(table, arena, starts, text, start, stop, key_of(text, start, stop), as_int(MARKERS))
    return as_int(table[place + 1] >> WHAT_SHIFT & 7)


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
    text, width, row, variant, slow, clean = work.text, settings.width, 0, 0, 0, True
    for number in range(odd if rows else 0):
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
            if (
                _marker(
                    layout.marker_starts,
                    dictionary.table,
                    dictionary.arena,
                    dictionary.starts,
                    text,
                    start,
                    stop,
                )
                == IS_WORD
            ):
                clean = False
                if settings.scanning:
                    statistics.counts[place, IS_WORD] += 1
                    word = (settings.origin + start) << 8 | min(stop - start, 255)
                    statistics.first_word[place] = min(statistics.first_word[place], word)
        work.values[cell], work.marks[cell] = value, marks
        if needs & ~settings.variant:
            variant, slow = variant | needs, slow + 1
    # A wider variant slows every cell a little, so it has to spare enough of them this path.
    if slow * 32 > rows * width:
        settings.variant |= variant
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
    text, keys, values, firsts = work.text, work.exact, work.values, work.lines
    table, arena, starts, scanning = dictionary.table, dictionary.arena, dictionary.starts, settings.scanning
    for number in range(len(layout.texts)):
        place, column, buckets = layout.texts[number, 0], layout.texts[number, 1], layout.texts[number, 2]
        # A column at a time, so that branches repeat; and in stages, so that cache misses overlap.
        for row in range(rows):
            cell = firsts[row] + place
            start, stop = before[cell] + 1, as_int(after[cell])
            values[cell], work.marks[cell] = np.nan, interface.INTEGER
            if not buckets:
                keys[cell] = key_of(text, start, stop)
                home_of(table, keys[cell], column)
            elif (
                start < stop
                and _marker(layout.marker_starts, table, arena, starts, text, start, stop)
                != interface.IS_OWN_MARKER
            ):
                values[cell] = crc32(text, start, stop) % buckets
    for number in range(len(layout.texts)):
        place, column, buckets = layout.texts[number, 0], layout.texts[number, 1], layout.texts[number, 2]
        for row in range(0 if buckets else rows):
            cell = firsts[row] + place
            start, stop, key = before[cell] + 1, as_int(after[cell]), keys[cell]
            found = find(table, arena, starts, text, start, stop, key, column)
            if not table[found + 1] and start < stop:
                if not scanning:
                    return False
                what = _marker(layout.marker_starts, table, arena, starts, text, start, stop)
                if (
                    what == IS_WORD
                    and parse_number(settings, text, start, stop, work.digits)[2] != NOT_A_NUMBER
                ):
                    what = interface.IS_NUMBER
                add(dictionary, found, text, start, stop, key, column, what)
            if scanning:
                statistics.counts[
                    place, table[found + 1] >> WHAT_SHIFT & 7 if start < stop else interface.IS_EMPTY
                ] += 1
            keys[cell] = table[found + 1] >> ENTRY_SHIFT  # for an empty cell 0, which is a marker's entry
            values[cell] = keys[cell]
    for number in range(0 if scanning else len(layout.texts)):
        for row in range(0 if layout.texts[number, 2] else rows):
            cell = firsts[row] + layout.texts[number, 0]
            values[cell] = dictionary.meanings[keys[cell]]
    return True
