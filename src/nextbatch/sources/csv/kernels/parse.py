"""The one loop behind scanning and reading, so that a read sees exactly the rows that the scan counted."""

import numpy as np

from nextbatch.core.trees import Array
from nextbatch.sources.csv.kernels.bits import as_int, prefetch, read_at
from nextbatch.sources.csv.kernels.compiling import entry, inner
from nextbatch.sources.csv.kernels.convert import convert
from nextbatch.sources.csv.kernels.interface import (
    DONE,
    INDEX_OFFSET,
    INDEX_ROW,
    MORE_ROOM,
    NOT_AS_SCANNED,
    PAD,
    WRONG_LIST,
    WRONG_WIDTH,
    ColumnStatistics,
    Layout,
    Request,
    StringDictionary,
    Workspace,
)
from nextbatch.sources.csv.kernels.layout import lay_out
from nextbatch.sources.csv.kernels.lines import LF, keep_rows, split
from nextbatch.sources.csv.kernels.measure import measure
from nextbatch.sources.csv.kernels.quoted_lines import judge_quoted_lines
from nextbatch.sources.csv.kernels.scalar_pass import settle_odd, settle_texts
from nextbatch.sources.csv.kernels.write import write

SPAN = 1 << 16  # neighbouring rows are read together, up to this many bytes
_ROWS_AHEAD = 4  # a later row's index entry is fetched while this one is read


@inner
def _next_span(request: Request, start: int) -> tuple[int, int, int]:
    """The index entries first..after-1 that hold the request's rows start..stop-1, for one read."""
    index, offsets, rows = request.index_rows, request.index_offsets, request.rows
    first, after = 0, len(index) - 1
    if after == index[after]:  # probably an entry a row
        guess = rows[start]
        if index[guess] == guess and index[guess + 1] > guess:
            first, after = guess, guess + 1
    while after - first > 1:
        middle = (first + after) >> 1
        if index[middle] <= rows[start]:
            first = middle
        else:
            after = middle
    ahead = min(rows[min(start + _ROWS_AHEAD, len(rows) - 1)], len(index) - 1)
    prefetch(index, ahead)
    prefetch(offsets, ahead)
    stop = start + 1
    while stop < len(rows) and rows[stop] >= rows[stop - 1]:
        if rows[stop] >= index[after]:
            if rows[stop] >= index[after + 1] or offsets[after + 1] - offsets[first] > SPAN:
                break
            after += 1
        stop += 1
    return first, after, stop


@entry
def parse(
    record: Array,
    layout: Layout,
    work: Workspace,
    dictionary: StringDictionary,
    statistics: ColumnStatistics,
    request: Request,
) -> int:
    """Scan the text in `work` from `position` to `limit`, or else read the rows of `request`."""
    settings, text, ends, lines = record[0], work.text, work.ends, work.lines
    served = wanted = 0  # of the request's rows: how many are written, and how many the text so far holds
    while True:
        if settings.scanning:
            if settings.position >= settings.limit:
                return DONE
        elif served == len(request.rows):
            return DONE
        elif served == wanted:
            first, after_last, wanted = _next_span(request, served)
            offset = request.index_offsets[first]
            size, filled = request.index_offsets[after_last] - offset, 0
            if not 0 < size <= len(text) - 2 * PAD:  # the index has changed under us
                return NOT_AS_SCANNED
            while filled < size:
                got = read_at(
                    settings.pread, settings.descriptor, text, PAD + filled, size - filled, offset + filled
                )
                if got <= 0:
                    return NOT_AS_SCANNED
                filled += got
            text[PAD + size] = LF
            settings.position, settings.limit, settings.stop = PAD, PAD + size, PAD + size + 1
            settings.rows = request.index_rows[first]

        status, count, untrimmed = split(settings, text, ends, lines)
        if status != DONE:
            return status
        cells = as_int(lines[count - 1])
        start, stop = settings.position, ends[cells] + 1
        if settings.scanning and len(layout.texts):
            # At worst, every cell of the slab is a new text.
            known = dictionary.size[0]
            most_entries, most_bytes = known + cells, dictionary.starts[known] + stop - start + PAD
            if most_entries > len(dictionary.columns) or most_bytes > len(dictionary.arena):
                return MORE_ROOM
        rows = keep_rows(settings, text, ends, lines, count, layout)
        if rows < 0:
            return WRONG_WIDTH
        if settings.scanning:
            for row in range(rows):
                offset = settings.origin + ends[lines[row]] + 1
                index, entries = statistics.entries, settings.entries
                if not entries or offset - index[entries - 1, INDEX_OFFSET] >= settings.spacing:
                    index[entries, INDEX_ROW] = settings.rows + row
                    index[entries, INDEX_OFFSET] = offset
                    settings.entries += 1
            if settings.has_quoted_breaks and settings.doubts_quotes:
                judge_quoted_lines(settings, text, ends, lines, rows)

        before, after = ends, ends[1:]
        if untrimmed or not settings.in_place:
            before, after, cells = work.before, work.after, rows * settings.width
            if not lay_out(settings, layout, work, rows):
                return WRONG_LIST
        odd = convert(settings, text, before, after, cells, work.values, work.marks, work.odd)
        known_cells = True
        if odd:
            known_cells = settle_odd(settings, layout, work, dictionary, statistics, before, after, rows, odd)
        for marker in layout.missing:
            for cell in range(cells):
                if work.values[cell] == marker:
                    work.values[cell], work.marks[cell] = np.nan, 0
        if len(layout.texts):
            known_cells &= settle_texts(settings, layout, work, dictionary, statistics, before, after, rows)

        if settings.scanning:
            measure(work.values, work.marks, lines, rows, settings.width, statistics)
            done, served = settings.rows, settings.rows + rows
        elif not known_cells:
            return NOT_AS_SCANNED
        else:
            done = served
            while served < wanted and request.rows[served] < settings.rows + rows:
                served += 1
        write(work.values, work.exact, lines, settings.rows, request, done, served)
        settings.position, settings.rows = stop, settings.rows + rows
