"""How one file is written, from its first lines."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse, islice

from nextbatch.cells.markers import MISSING
from nextbatch.core.errors import DataError, shown
from nextbatch.core.options import ReadOptions
from nextbatch.sources.csv import separators
from nextbatch.sources.csv.header import are_row_names, find_start
from nextbatch.sources.csv.records import Head, Record, shape_of
from nextbatch.sources.csv.separators import STAND_IN
from nextbatch.storage.local import LocalFile

MOST_COLUMNS = 1_000_000

_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+(?:[eE][+-]?\d+)?")
_DECIMAL_POINT = re.compile(r"[+-]?\d*\.\d+(?:[eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?:(?:[,. ]\d{2,3})*[,. ]\d{3})(?:[.,]\d+)?")
_THOUSANDS_OR_DECIMALS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_SURELY_GROUPED = re.compile(
    r"[+-]?[1-9]\d{0,2}(?:([,.])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+|([\u00a0\u202f'])\d{3}(?:\2\d{3})*(?:[.,]\d+)?)"
)
_NO_BREAK_SPACES = re.compile("[\u00a0\u202f]")
_LIST_ITEM = re.compile(r"[^\s,;()\[\]{}]+")


@dataclass(frozen=True, eq=False)
class Dialect:
    separator: str
    quote: str
    decimal: str
    thousands: str
    names: tuple[str, ...]
    header: str  # the line, if it is to be skipped wherever it comes again
    header_line: int  # 0 if there is none
    data_start: int
    lines_above: int  # titles and comments
    trailing: bool  # nameless empty columns end the lines
    promised_rows: int | None
    # Guesses for the scan, which checks them.
    text_columns: frozenset[int]
    lists: tuple[tuple[int, int], ...]  # position and length
    has_line_breaks: bool
    row_bytes: int  # of the longest
    usual_row_bytes: int

    @property
    def reading(self) -> tuple[object, ...]:
        """What late cells can change."""
        return len(self.names), self.decimal, self.thousands, self.lists

    def in_words(self) -> list[str]:
        separated = separators.NAMES.get(self.separator) or (
            shown(self.separator) if self.separator != STAND_IN else "several characters"
        )
        return [
            separated if self.separator == separators.NONE else f"separated by {separated}",
            f"header on line {self.header_line}" if self.header_line else "no header",
            *[f"{self.lines_above} title or comment lines skipped"] * bool(self.lines_above),
            *["decimal commas"] * (self.decimal == ","),
            *["single quotes"] * (self.quote == "'"),
            *["nameless empty columns at the end left out"] * self.trailing,
        ]


def sniff(file: LocalFile, options: ReadOptions, late_cells: Sequence[tuple[int, str]] = ()) -> Dialect:
    """`late_cells` are positions and texts from further down, which the first lines gave no hint of."""
    skipped = range(options.skiprows) if isinstance(options.skiprows, int) else tuple(options.skiprows)
    head = Head(file, max(skipped, default=-1) + 1)
    separator, quote, records = separators.choose(head, options.sep, skipped)
    if not records:
        open_quote = any(quote in line for number, line in enumerate(head.lines) if number not in skipped)
        what = (
            "a quote in its first row is never closed" if open_quote else "the file is empty: it has no rows"
        )
        raise DataError.of(what + (f" after skiprows={options.skiprows}" if skipped else ""), where=file.name)
    if (widest := max(len(record.cells) for record in records)) > MOST_COLUMNS + 1:
        raise DataError.of(f"it has {widest:,} columns, past the limit of {MOST_COLUMNS:,}", where=file.name)
    start = find_start(records, separator, options, file.name)
    header = start.header
    rows = [row for row in records[start.first_row :] if header is None or row.text != header.text]
    after = start.first_row < len(records)
    data_start = records[start.first_row].start if after else records[-1].stop
    if after and max(skipped, default=-1) >= records[start.first_row].line:
        found = f"skiprows= names line {max(skipped)} (from 0), which lies below the first row"
        raise DataError.of(
            found, where=file.name, fix="skip only lines above the data; split() and data[rows] choose rows"
        )
    has_row_names = (
        header is not None and are_row_names(rows) and all(row.filled == header.filled + 1 for row in rows)
    )
    rows += [late for position, text in late_cells if rows and (late := _only(rows[-1], position, text))]
    names = _names(header, rows, has_row_names)
    if header is None and options.header == "infer" and options.sep is None:
        _refuse_one_column_of_decimal_commas(records[: start.first_row], rows, separator, file.name)
    rows = [row for row in rows if len(row.cells) >= len(names)]
    odd_rows = [row for row in rows if not row.is_plain]
    decimal, thousands = _marks(odd_rows and rows, options)
    columns = zip(*(row.cells for row in odd_rows), strict=False)
    worded = {
        at
        for at, cells in zip(range(len(names)), columns, strict=False)
        if any(_is_text(cell, decimal, thousands, options) for cell in set(cells))
    }
    lists = {
        at: length
        for at in sorted(worded)
        if (length := list_length([row.cells[at] for row in rows], decimal))
    }
    # A row could equal a header of numbers that was only said to be one, or the header of one text column.
    repeats = (
        header is not None
        and (options.header == "infer" or "word" in header.shapes)
        and (len(names) > 1 or not worded)
    )
    return Dialect(
        separator,
        quote,
        decimal,
        thousands,
        tuple(names),
        header.text if header and repeats else "",
        header.line if header else 0,
        data_start,
        start.first_row - (header is not None),
        any(len(row.cells) > len(names) for row in rows),
        start.promised_rows,
        frozenset(worded - lists.keys()),
        tuple(lists.items()),
        any("\n" in row.text or "\r" in row.text for row in rows),
        max((row.stop - row.start for row in rows), default=0),
        sum(row.stop - row.start for row in rows) // max(len(rows), 1),
    )


def _only(row: Record, position: int, text: str) -> Record | None:
    """A row of the same width with just this cell."""
    cells = [text if at == position else "" for at in range(len(row.cells))]
    return replace(row, cells=cells) if position < len(cells) else None


def _names(header: Record | None, rows: Sequence[Record], has_row_names: bool) -> list[str]:
    if header is None:
        width = len(rows[0].cells) if rows else 1
        usual = separators.usual_width(rows) if rows else 1
        width = usual if [len(row.cells) for row in rows].count(width) == 1 < len(rows) - 1 else width
        filled = max((row.filled for row in rows if len(row.cells) == width), default=1)
        return [str(position) for position in range(max(filled, 1))]
    filled = max((row.filled for row in rows), default=0)
    names = header.cells
    while len(names) > max(filled, 1) and not names[-1]:
        names = names[:-1]
    if has_row_names and len(names) == header.filled:
        names = ["", *names]
    unique: dict[str, None] = {}
    for position, name in enumerate(names):
        name = spelt = name or (f"Unnamed: {position}" if position else "")
        copies = 0
        while spelt in unique:
            copies += 1
            spelt = f"{name}.{copies}"
        unique[spelt] = None
    return list(unique)


def _refuse_one_column_of_decimal_commas(
    above: Sequence[Record], rows: Sequence[Record], separator: str, where: str
) -> None:
    named = (
        above
        and rows
        and above[-1].shapes == ["word"]
        and not above[-1].is_comment
        and above[-1].line == rows[0].line - 1
    )
    if (
        named
        and separator == ","
        and all(_DECIMAL_COMMA.fullmatch(row.text) or row.text.isdigit() for row in rows)
    ):
        raise DataError.of(
            f"{shown(rows[0].text)} may be one number with a decimal comma under the header "
            f"{shown(above[-1].text)}, or two",
            where=f"{where}, line {rows[0].line}",
            fix=f'sep=";", decimal="," for one column, or skiprows={above[-1].line} for two',
        )


def _marks(rows: Sequence[Record], options: ReadOptions) -> tuple[str, str]:
    """The decimal mark and the thousands separator. `1,234` alone proves nothing, and is refused later."""
    decimal, thousands = options.decimal, options.thousands or ""
    if decimal is None:
        cells = [
            cell for row in rows for cell in row.cells if "," in cell or "." in cell or not cell.isascii()
        ]
        sure = [cell for cell in cells if not _THOUSANDS_OR_DECIMALS.fullmatch(cell)]
        commas = sum(bool(_DECIMAL_COMMA.fullmatch(_NO_BREAK_SPACES.sub("", cell))) for cell in sure)
        points = sum(bool(_DECIMAL_POINT.fullmatch(cell)) for cell in sure)
        if options.thousands is None:
            thousands, _ = max(
                Counter(map(_sure_thousands, cells)).items(),
                key=lambda found: found[1] * bool(found[0]),
                default=("", 0),
            )
        decimal = "," if thousands == "." or (commas > points and thousands != ",") else "."
    if (
        decimal not in (".", ",")
        or decimal == thousands
        or len(thousands) > 1
        or thousands.isalnum()
        or thousands in ("-", "+")
    ):
        found = f"decimal={shown(decimal)} with thousands={shown(options.thousands)} cannot be read"
        raise DataError.of(found, fix='decimal="." or ",", and another single character as thousands=')
    return decimal, thousands


def _sure_thousands(cell: str) -> str:
    """The separator of a number that can be read in one way only, such as `1,234.5` or `1.234,5`."""
    match = _SURELY_GROUPED.fullmatch(cell)
    return (match[1] or match[2]) if match else ""


def _is_text(cell: str, decimal: str, thousands: str, options: ReadOptions) -> bool:
    if (shape := shape_of(cell)) == "empty" or cell in options.na_values:
        return False
    if thousands and thousands in cell:
        return shape_of(cell.replace(thousands, "")) != "number" or not _GROUPED.fullmatch(
            cell.replace(thousands, " ")
        )
    return shape != "number" or ("," if decimal == "." else ".") in cell


def list_length(cells: Sequence[str], decimal: str) -> int:
    """0 unless nearly every cell is a list. Numbers such as `1 250` are not lists."""
    if not any(shape_of(cell) == "list" for cell in islice(filterfalse(MISSING.__contains__, cells), 10)):
        return 0
    filled = [cell for cell in cells if shape_of(cell) != "empty"]
    lists = [cell for cell in filled if shape_of(cell) == "list"]
    if (
        not lists
        or len(lists) < 0.9 * len(filled)
        or all(_GROUPED.fullmatch(cell) and len(cell) < 16 for cell in lists)
    ):
        return 0
    return Counter(len(list_items(cell, decimal)) for cell in lists).most_common(1)[0][0]


def list_items(cell: str, decimal: str) -> list[str]:
    return _LIST_ITEM.findall(cell.replace(",", ".") if decimal == "," else cell)
