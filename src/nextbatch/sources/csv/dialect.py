"""How one file is written, from its first lines."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from nextbatch.cells import dates, lists, markers, numerals, ragged_lists
from nextbatch.cells.numerals import NumberMarks
from nextbatch.core.errors import DataError, Fix, shown
from nextbatch.core.options import ReadOptions
from nextbatch.core.upgrades import Change
from nextbatch.sources.csv import separators
from nextbatch.sources.csv.preamble import are_row_names, find_start
from nextbatch.sources.csv.records import Head, Quoting, Record, split_cells
from nextbatch.sources.csv.separators import STAND_IN
from nextbatch.storage.local import LocalFile

MOST_COLUMNS = 1_000_000
_NAME_OF_A_COUNTER = re.compile(r"(.*[ _])?(id|idx|index|no|row)", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Dialect:
    separator: str
    quoting: Quoting
    doubts_quotes: bool  # they may be stray or escaped, since no option vouches for them
    decimal: str
    thousands: str
    names: tuple[str, ...]
    header: str  # its bare cells, each followed by a 0, if it is to be skipped wherever it comes again
    header_line: int  # 0 if there is none
    data_start: int
    lines_above: int  # titles and comments
    trailing: bool  # nameless empty columns end the lines
    promised_rows: int | None
    changes: tuple[Change, ...]
    line_cells: int  # in a usual line, with any empty ones that trail it
    # Of the first rows that have so many cells.
    has_gaps: bool
    empty_share_of_last_column: float
    date_columns: frozenset[int]  # they may be
    # Guesses for the scan, which checks them.
    text_columns: frozenset[int]
    lists: tuple[tuple[int, int], ...]  # position and length
    paddable: frozenset[int]  # under `pad=`, the columns with lists of any length
    has_line_breaks: bool
    row_bytes: int  # of the longest
    usual_row_bytes: int

    @property
    def marks(self) -> NumberMarks:
        return NumberMarks(self.decimal, self.thousands)

    @property
    def open_to_late_cells(self) -> tuple[object, ...]:
        """What late cells can change."""
        return len(self.names), self.marks, self.paddable

    def in_words(self) -> list[str]:
        if self.separator == separators.NONE:
            phrases = [separators.NAMES[self.separator]]
        elif self.separator == STAND_IN:
            phrases = ["separated by several characters"]
        else:
            phrases = [f"separated by {separators.NAMES.get(self.separator, shown(self.separator))}"]
        phrases.append(f"header on line {self.header_line}" if self.header_line else "no header")
        if self.lines_above:
            phrases.append(f"{self.lines_above} title or comment lines skipped")
        if self.decimal == ",":
            phrases.append("decimal commas")
        if self.quoting.quote == "'":
            phrases.append("single quotes")
        if not self.quoting.quote:
            phrases.append("no quoting")
        if self.trailing:
            phrases.append("nameless empty columns at the end left out")
        return phrases


def sniff(file: LocalFile, options: ReadOptions, late_cells: Sequence[tuple[int, str]] = ()) -> Dialect:
    """`late_cells` are positions and texts from further down, which the first lines gave no hint of."""
    skipped = separators.skipped_lines(options)
    last_skipped = max(skipped, default=-1)
    head = Head(file, last_skipped + 1)
    separator, quoting, records, changes = separators.choose(head, options, skipped, file.name)
    if not records:
        kept_lines = [line for number, line in enumerate(head.lines) if number not in skipped]
        raise _no_rows(kept_lines, quoting, options, file.name)
    if _is_a_list_on_each_line(records, options, differ_later=bool(late_cells)):
        separator, options = separators.NONE, replace(options, decimal=options.decimal or ".")
        records = list(head.records(separator, quoting, skipped))
    widest = max(len(record.cells) for record in records)
    if widest > MOST_COLUMNS + 1:
        raise DataError.of(f"it has {widest:,} columns, past the limit of {MOST_COLUMNS:,}", where=file.name)

    start = find_start(records, separator, options, file.name)
    header = start.header
    above, rows = records[: start.first_row], records[start.first_row :]
    data_start = rows[0].start if rows else records[-1].stop
    if rows and last_skipped >= rows[0].line:
        cause = f"skiprows= names line {last_skipped} (from 0), which lies below the first row"
        fix = "skip only lines above the data; split() and data[rows] choose rows"
        raise DataError.of(cause, where=file.name, fix=fix)
    has_row_names = False
    if header is not None:
        rows = [row for row in rows if not _repeats_header(row, header)]
        has_row_names = _has_row_names(header, rows)
    rows = _with_late_cells(rows, late_cells)
    names = _numbered_names(rows) if header is None else _header_names(header, rows, has_row_names)
    if header is None and options.header == "infer" and options.sep is None and separator == ",":
        _refuse_one_column_of_decimal_commas(above, rows, file.name)

    rows = [row for row in rows if len(row.cells) >= len(names)]
    marks, text_columns, list_lengths = _guess_columns(rows, names, separator, options)
    paddable = [
        position
        for position in (() if options.pad is None else text_columns)
        if ragged_lists.are_lists([row.cells[position] for row in rows], marks)
    ]
    if options.pad is not None:  # sorted by length, the first lists are single numbers
        paddable += [
            position
            for position in {at for at, _ in late_cells if at < len(names)}
            if ragged_lists.are_numbers_or_lists([row.cells[position] for row in rows], marks)
        ]
    line_cells = max(separators.usual_width(rows), len(names)) if rows else len(names)
    usual_rows = [row for row in rows if len(row.cells) == line_cells]
    last_cells = [row.cells[len(names) - 1] for row in usual_rows]
    header_cells = ""
    if header is not None and _cannot_be_row(header, len(names) == 1 and bool(text_columns), options):
        header_cells = _bare_cells(header.text, separator, quoting)
    row_sizes = [row.stop - row.start for row in rows]
    return Dialect(
        separator=separator,
        quoting=quoting,
        doubts_quotes=options.quotechar == "infer" and separator != " ",
        decimal=marks.decimal,
        thousands=marks.thousands,
        names=tuple(names),
        header=header_cells,
        header_line=header.line if header else 0,
        data_start=data_start,
        lines_above=len(above) - 1 if header else len(above),
        trailing=any(len(row.cells) > len(names) for row in rows),
        promised_rows=start.promised_rows,
        changes=(*changes, *start.changes),
        line_cells=line_cells,
        has_gaps=any("" in row.cells[: len(names)] for row in usual_rows),
        empty_share_of_last_column=last_cells.count("") / max(len(last_cells), 1),
        date_columns=_date_columns(rows, len(names), text_columns),
        text_columns=frozenset(text_columns - list_lengths.keys()),
        lists=tuple(list_lengths.items()),
        paddable=frozenset(paddable),
        has_line_breaks=any("\n" in row.text or "\r" in row.text for row in rows),
        row_bytes=max(row_sizes, default=0),
        usual_row_bytes=sum(row_sizes) // max(len(rows), 1),
    )


def _date_columns(rows: Sequence[Record], count: int, text_columns: Collection[int]) -> frozenset[int]:
    first_cells = rows[0].cells[:count] if rows else ()
    eight_digits = [at for at, cell in enumerate(first_cells) if cell[:2] in ("19", "20") and len(cell) == 8]
    candidates = {*text_columns, *eight_digits}
    return frozenset(at for at in candidates if dates.may_be_dates(row.cells[at] for row in rows))


def _is_a_list_on_each_line(records: Sequence[Record], options: ReadOptions, differ_later: bool) -> bool:
    """Under `pad=`, lines of numbers that differ in length are one column, as are any under its recipe."""
    if options.pad is None or options.sep is not None:
        return False
    differ = len({len(record.cells) for record in records}) > 1 or (
        differ_later and not options.chooses_columns
    )
    if not differ and options.kinds != {"0": "sequence"}:
        return False
    return ragged_lists.are_lists([record.text for record in records], NumberMarks())


def _no_rows(lines: Sequence[str], quoting: Quoting, options: ReadOptions, where: str) -> DataError:
    cause, fix = "the file is empty: it has no rows", None
    if any(map(quoting.occurs_in, lines)):
        cause = "a quote in its first row is never closed"
        fix = fix_for_quotes("".join(lines), quoting)
    if options.skiprows:
        cause += f" after skiprows={options.skiprows}"
    return DataError.of(cause, where=where, fix=fix)


def fix_for_quotes(text: str, quoting: Quoting) -> Fix:
    """For a line whose quotes do not pair up as they should."""
    fix = Fix({"quotechar": None}, " if quotes are plain text")
    if not quoting.escape and "\\" + quoting.quote in text:
        return Fix({"escapechar": "\\"}, " if a backslash escapes a quote, or ", fix)
    return fix


def _with_late_cells(rows: list[Record], late_cells: Sequence[tuple[int, str]]) -> list[Record]:
    """Each late cell gets a row of its own, as wide as the last and otherwise empty."""
    if not rows:
        return rows
    late_rows = []
    for position, text in late_cells:
        cells = [""] * len(rows[-1].cells)
        if position < len(cells):
            cells[position] = text
            late_rows.append(replace(rows[-1], cells=cells))
    return rows + late_rows


def _numbered_names(rows: Sequence[Record]) -> list[str]:
    if not rows:
        return ["0"]
    widths = [len(row.cells) for row in rows]
    width = widths[0]
    if len(rows) > 2 and widths.count(width) == 1:  # then the first row is the odd one, and is refused
        width = separators.usual_width(rows)
    filled = max((row.filled for row in rows if len(row.cells) == width), default=1)
    return [str(position) for position in range(max(filled, 1))]


def _has_row_names(header: Record, rows: Sequence[Record]) -> bool:
    if not are_row_names(rows) or any(row.filled != header.filled + 1 for row in rows):
        return False
    # Under a first name such as `id` a counter has its name, and it is a later one that is missing.
    return not (rows[0].text[:1].isdecimal() and _NAME_OF_A_COUNTER.fullmatch(header.cells[0]))


def _header_names(header: Record, rows: Sequence[Record], has_row_names: bool) -> list[str]:
    filled = max((row.filled for row in rows), default=0)
    names = header.cells[: max(header.filled, filled, 1)]
    if has_row_names and len(names) == header.filled:
        names = ["", *names]
    unique: dict[str, None] = {}
    for position, name in enumerate(names):
        if position and not name:
            name = f"Unnamed: {position}"
        candidate, copies = name, 0
        while candidate in unique:
            copies += 1
            candidate = f"{name}.{copies}"
        unique[candidate] = None
    return list(unique)


def _cannot_be_row(header: Record, is_one_text_column: bool, options: ReadOptions) -> bool:
    """Whether a later line that equals the header is the header again."""
    if is_one_text_column:
        return False
    return options.header == "infer" or "word" in header.shapes  # numbers may only be said to be names


def _repeats_header(row: Record, header: Record) -> bool:
    if row.text == header.text:
        return True
    return row.cells[0] == header.cells[0] and row.cells[: row.filled] == header.cells[: header.filled]


def _bare_cells(line: str, separator: str, quoting: Quoting) -> str:
    """The form in which the kernel compares lines with the header."""
    cells = split_cells(line, separator, quoting) or [line]
    if quoting.occurs_in(line):
        cells = [quoting.bare(cell) for cell in cells]
    return "\0".join(cells).rstrip("\0") + "\0"


def _refuse_one_column_of_decimal_commas(above: Sequence[Record], rows: Sequence[Record], where: str) -> None:
    if not above or not rows:
        return
    title = above[-1]
    could_be_header = title.shapes == ["word"] and not title.is_comment and title.line == rows[0].line - 1
    if could_be_header and all(numerals.has_decimal_comma(row.text) or row.text.isdigit() for row in rows):
        raise DataError.of(
            f"{shown(rows[0].text)} may be one number with a decimal comma under the header "
            f"{shown(title.text)}, or two",
            where=f"{where}, line {rows[0].line}",
            fix=Fix(
                {"sep": ";", "decimal": ","}, " for one column, or ", {"skiprows": title.line}, " for two"
            ),
        )


def _guess_columns(
    rows: Sequence[Record], names: Sequence[str], separator: str, options: ReadOptions
) -> tuple[NumberMarks, set[int], dict[int, int]]:
    """The marks of numbers, the columns that have other cells, and the length of those that are lists."""
    odd_rows = [row for row in rows if not row.is_plain]
    if not odd_rows and "decimal" not in options.trained:
        return numerals.infer_marks((), options), set(), {}
    width = len(names)
    first_cells = list(zip(*(row.cells[:width] for row in rows), strict=True)) or [()] * width
    if options.pad is not None:  # beside the list `5,8,2`, the cell `3,9` proves no decimal comma
        first_cells = [
            () if any(map(ragged_lists.has_only_commas, cells)) else cells for cells in first_cells
        ]
    marks = numerals.marks_of_columns(names, first_cells, options, separator)

    def is_text(cell: str) -> bool:
        return not (numerals.plain(cell, marks) or markers.is_marker(cell) or cell in options.na_values)

    def has_text(cells: Sequence[str]) -> bool:
        filled = list(set(cells) - {""})
        return numerals.simple_floats(filled, marks) is None and any(map(is_text, filled))

    columns = zip(*(row.cells[:width] for row in odd_rows), strict=True)
    text_columns = {at for at, cells in enumerate(columns) if has_text(cells)}
    list_lengths = {}
    for at in sorted(text_columns):
        length = lists.guess_length([row.cells[at] for row in rows], marks)
        if length:
            list_lengths[at] = length
    return marks, text_columns, list_lengths
