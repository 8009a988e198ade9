"""The cells that the vector conversion leaves: odd numbers, missing markers and text."""

from typing import Any

import numpy as np

from nextbatch.schema import Array
from nextbatch.sources.csv.kernels.compiling import inner
from nextbatch.sources.csv.kernels.numbers import NOT_A_NUMBER, parse_number
from nextbatch.sources.csv.kernels.shapes import (
    INTEGER,
    IS_EMPTY,
    IS_MARKER,
    IS_NUMBER,
    IS_WORD,
    MARKERS,
    NUMBER,
    Layout,
    Lexicon,
    Tally,
    Workspace,
)
from nextbatch.sources.csv.kernels.texts import ENTRY_SHIFT, WHAT_SHIFT, add, crc32, find, home_of, key_of


@inner
def settle_odd(
    settings: Any,
    layout: Layout,
    work: Workspace,
    lexicon: Lexicon,
    tally: Tally,
    before: Array,
    after: Array,
    rows: int,
    odd: int,
) -> bool:
    """Parse the odd cells of numeric columns. False if one is a word, which only a scan may meet."""
    text, row, spelling, slow, clean = work.text, 0, 0, 0, True
    for number in range(odd if rows else 0):
        cell = work.odd[number]
        while row + 1 < rows and work.lines[row + 1] <= cell:
            row += 1
        place = cell - work.lines[row]
        if not 0 <= place < settings.width or layout.kinds[place] != NUMBER:
            continue
        start, stop = np.int64(before[cell] + 1), np.int64(after[cell])
        work.values[cell], work.exact[cell], marks, needs = parse_number(
            settings, text, start, stop, work.digits
        )
        if marks == NOT_A_NUMBER:
            work.values[cell], marks, key = np.nan, 0, key_of(text, start, stop)
            if not lexicon.table[
                find(lexicon.table, lexicon.arena, lexicon.starts, text, start, stop, key, np.int64(MARKERS))
                + 1
            ]:
                clean = False
                if settings.scanning:
                    tally.counts[place, IS_WORD] += 1
                    word = (settings.origin + start) << 8 | min(stop - start, 255)
                    tally.first_word[place] = min(tally.first_word[place], word)
        work.marks[cell] = marks
        if needs & ~settings.spelling:
            spelling, slow = spelling | needs, slow + 1
    # A wider spelling slows every cell a little, so it has to spare enough of them this path.
    if slow * 32 > rows * settings.width:
        settings.spelling |= spelling
    return clean


@inner
def settle_texts(
    settings: Any,
    layout: Layout,
    work: Workspace,
    lexicon: Lexicon,
    tally: Tally,
    before: Array,
    after: Array,
    rows: int,
) -> bool:
    """Give each text its value. False if one is unknown, which only a scan may meet."""
    text, texts, table = work.text, layout.texts, lexicon.table
    # All keys first, so that the table's cache misses overlap.
    for row in range(rows):
        for number in range(len(texts)):
            cell = work.lines[row] + texts[number, 0]
            work.exact[cell] = key_of(text, np.int64(before[cell] + 1), np.int64(after[cell]))
            home_of(table, work.exact[cell], texts[number, 1])
    for row in range(rows):
        for number in range(len(texts)):
            place, column, buckets = texts[number, 0], texts[number, 1], texts[number, 2]
            cell = work.lines[row] + place
            start, stop, key = np.int64(before[cell] + 1), np.int64(after[cell]), work.exact[cell]
            value, what = np.nan, IS_EMPTY
            if start < stop:
                found = find(
                    table,
                    lexicon.arena,
                    lexicon.starts,
                    text,
                    start,
                    stop,
                    key,
                    MARKERS if buckets else column,
                )
                if buckets:
                    if table[found + 1] >> WHAT_SHIFT & 7 <= IS_MARKER:
                        value, what = crc32(text, start, stop) % buckets, IS_WORD
                elif not settings.scanning:
                    if not table[found + 1]:
                        return False
                    value = lexicon.meanings[table[found + 1] >> ENTRY_SHIFT]
                else:
                    if not table[found + 1]:
                        marker = find(
                            table, lexicon.arena, lexicon.starts, text, start, stop, key, np.int64(MARKERS)
                        )
                        what = table[marker + 1] >> WHAT_SHIFT & 7
                        if (
                            what == IS_WORD
                            and parse_number(settings, text, start, stop, work.digits)[2] != NOT_A_NUMBER
                        ):
                            what = IS_NUMBER
                        add(lexicon, found, text, start, stop, key, column, what)
                    what = table[found + 1] >> WHAT_SHIFT & 7
            work.values[cell], work.marks[cell] = value, INTEGER
            if settings.scanning:
                tally.counts[place, what] += 1
    return True
