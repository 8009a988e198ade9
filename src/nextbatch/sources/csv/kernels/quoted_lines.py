"""Quoted cells with line breaks, and whether their lines could be rows between two stray quotes."""

from typing import Any

import numpy as np

from nextbatch.core.trees import Array
from nextbatch.sources.csv.kernels.bits import as_int, lowest_bit, matches
from nextbatch.sources.csv.kernels.compiling import inner
from nextbatch.sources.csv.kernels.lines import CR, LF, is_break

# In each piece of a scan. A few show how a file is written, and a file that is full of them stays quick.
_MOST_CELLS_JUDGED = 16
_LINES_PER_MISFIT = 4  # swallowed rows may include broken ones


@inner
def judge_quoted_lines(settings: Any, text: Array, ends: Array, firsts: Array, rows: int) -> None:
    """Count the slab's cells of several lines, and note the row of the longest that looks like rows."""
    for row in range(rows):
        for column in range(settings.columns):
            if settings.multiline_cells >= _MOST_CELLS_JUDGED:
                return
            cell = firsts[row] + column
            start, stop = ends[cell] + 1, as_int(ends[cell + 1])
            if not _has_break(text, start, stop):
                continue
            settings.multiline_cells += 1
            lines = _lines_as_rows(text, start, stop, settings.separator, as_int(column), settings.line_cells)
            if lines > 0:
                settings.rowlike_cells += 1
            if lines > settings.rowlike_lines:
                settings.rowlike_lines = lines
                settings.rowlike_offset = settings.origin + ends[firsts[row]] + 1


@inner
def _has_break(text: Array, start: int, stop: int) -> bool:
    for at in range(start, stop, 64):
        breaks = matches(text, at, LF) | matches(text, at, CR)
        if breaks != np.uint64(0):
            return bool(at + lowest_bit(breaks) < stop)
    return False


@inner
def _lines_as_rows(text: Array, start: int, stop: int, separator: int, column: int, line_cells: int) -> int:
    """How many lines a cell has, if without its quotes they would be as wide as the table. Else 0."""
    lines = misfits = 0
    separators = column  # in the line so far
    for at in range(start, stop):
        if text[at] == separator:
            separators += 1
        elif is_break(text[at]) and not is_break(text[at - 1]):
            if separators != line_cells - 1:
                if lines == 0:
                    return 0
                misfits += 1
            lines, separators = lines + 1, 0
    if separators != column or misfits * _LINES_PER_MISFIT > lines:
        return 0
    return lines + 1
