"""Rows that fit the table and yet may be wrong: those that hold other rows, and those that are shifted.

The scan only counts them, and notes where one is. Here that one is read, and judged.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nextbatch.core.errors import DataError, Fix, shown
from nextbatch.sources.csv import faults
from nextbatch.sources.csv.dialect import Dialect
from nextbatch.sources.csv.records import NO_QUOTING, shape_of, split_cells
from nextbatch.sources.selection import Selection
from nextbatch.storage.local import LocalFile

_MOST_LINES_JUDGED = 20
_LINES_BEYOND_CHANCE = 4  # two lines of prose may happen to look like rows, but hardly four
_ONE_SEPARATOR_LESS = "take out the separator that is too many; a cell that holds the separator needs quotes"
_ROWS_PER_SHIFTED = 4  # where more rows than one in four are long, the file is just written so


class Suspects(NamedTuple):
    """What the scan of one piece noted. The names are those of the kernel's settings."""

    multiline_cells: int = 0
    rowlike_cells: int = 0
    rowlike_lines: int = 0
    rowlike_offset: int = 0
    long_rows: int = 0
    long_row_offset: int = 0

    @classmethod
    def noted_in(cls, settings: Any) -> "Suspects":
        return cls(*(int(settings[name]) for name in cls._fields))


def refuse_swallowed_rows(file: LocalFile, dialect: Dialect, pieces: Sequence[Suspects]) -> None:
    longest = max(pieces, key=lambda piece: piece.rowlike_lines, default=Suspects())
    if longest.rowlike_lines == 0:
        return
    has_real_line_breaks = any(piece.multiline_cells > piece.rowlike_cells for piece in pieces)
    if has_real_line_breaks and longest.rowlike_lines < _LINES_BEYOND_CHANCE:
        return
    if dialect.line_cells == 1:
        # Any line fits one column, so only a long cell that is the only one of its kind raises doubt.
        is_alone = sum(piece.multiline_cells for piece in pieces) == 1
        if not is_alone or longest.rowlike_lines < _LINES_BEYOND_CHANCE:
            return
    lines = [line.rstrip("\r\n") for line in faults.lines_at(file, dialect, longest.rowlike_offset)]
    lines = [line for line in lines if line][: min(longest.rowlike_lines, _MOST_LINES_JUDGED)]
    if _are_rows(lines, dialect, has_real_line_breaks):
        raise DataError.of(
            f"a quote in {shown(lines[0])} makes one cell of {longest.rowlike_lines:,} lines that look "
            "like rows, so it may be a stray one",
            where=faults.line_at(file, longest.rowlike_offset),
            fix=Fix(
                {"quotechar": None},
                " if quotes are plain text, or ",
                {"quotechar": dialect.quoting.quote},
                " if those lines are one cell",
            ),
        )


def _are_rows(lines: Sequence[str], dialect: Dialect, has_real_line_breaks: bool) -> bool:
    """Whether lines that are as wide as the table also have numbers where it does."""
    cuts = [split_cells(line, dialect.separator, NO_QUOTING) or [] for line in lines]
    rows = [cells for cells in cuts if len(cells) == dialect.line_cells]
    has_column_of_values = False
    for position, cells in enumerate(zip(*rows, strict=True)):
        shapes = [shape_of(cell.strip(dialect.quoting.quote)) for cell in cells]
        values = shapes.count("number") + shapes.count("value")
        if "word" not in shapes:
            has_column_of_values = has_column_of_values or values >= 2
        elif values > 0 and position not in dialect.text_columns:
            return False
    if has_column_of_values:
        return True
    # In a table of only text, just the separators can tell. Prose has spaces after them, and no tabs.
    if has_real_line_breaks:
        return False
    if dialect.separator == "\t":
        return True
    is_prose = all(dialect.separator + " " in line for line in lines[1:-1])
    return not is_prose


def refuse_shifted_row(file: LocalFile, dialect: Dialect, pieces: Sequence[Suspects], rows: int) -> None:
    """An empty cell too many is harmless, unless it may be the row's own last one, pushed along."""
    long_rows = sum(piece.long_rows for piece in pieces)
    if long_rows == 0:
        return
    offset = next(piece.long_row_offset for piece in pieces if piece.long_rows)
    text, cells = faults.record_at(file, dialect, offset)
    if cells is None:
        return
    *inner_cells, last_cell = cells[: len(dialect.names)]
    is_rare = long_rows <= max(1, rows // _ROWS_PER_SHIFTED)
    may_end_with_gap = is_rare and dialect.empty_share_of_last_column > 0
    fills_empty_column = last_cell != "" and dialect.empty_share_of_last_column == 1
    has_the_only_gap = long_rows == 1 and "" in inner_cells and not dialect.has_gaps
    if may_end_with_gap or fills_empty_column or has_the_only_gap:
        raise DataError.of(
            f"this row has {len(cells):,} cells where other rows have {dialect.line_cells:,}, so its values "
            f"may be shifted into the wrong columns. It reads {shown(text)}",
            where=faults.line_at(file, offset),
            fix=_ONE_SEPARATOR_LESS,
        )


def refuse_shift_into_nameless_column(rows: Selection) -> None:
    """Where the header too ends with a separator, a shifted row is as long as any other.

    It shows by filling that nameless column, as few rows do, and by a gap where few rows have one.
    """
    schema, last = rows.schema, len(rows.schema) - 1
    if schema[last].name != f"Unnamed: {last}" or schema[last].width != 1:
        return
    slots = np.arange(schema.slot_count)
    missing = rows.ranges(slots).missing
    filled = len(rows) - missing[-1]
    rare_gaps = slots[:-1][(missing[:-1] > 0) & (missing[:-1] <= filled)]
    if filled * _ROWS_PER_SHIFTED > len(rows) or not len(rare_gaps):
        return
    cell = rows.first(
        np.append(rare_gaps, slots[-1]), lambda cells: np.isnan(cells) & ~np.isnan(cells[:, -1:])
    )
    if cell is not None:
        name = schema.column_at(rare_gaps[cell.place]).name
        raise DataError.of(
            f"this row has nothing in column {shown(name)}, and a value after the last named column, so its "
            "values may be shifted into the wrong columns",
            where=rows.where(cell.row),
            fix=f"{_ONE_SEPARATOR_LESS}; if the last column is one of its own, name it in the header",
        )
