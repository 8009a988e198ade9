"""A file's first lines as cells, for working out how it is written. The kernels read the rest."""

import copy
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal, NamedTuple

from nextbatch.cells import lists, numerals
from nextbatch.cells.markers import MISSING, is_spreadsheet_error
from nextbatch.core.errors import DataError, amount
from nextbatch.storage.local import LocalFile

LONGEST_ROW = 64 << 20
BOM = b"\xef\xbb\xbf"

# The head has as many lines as fit in these bytes, but enough to compare where lines are long.
_ENOUGH_BYTES, _ENOUGH_LINES = 1 << 16, 8
_MOST_LINES = numerals.ROWS_FOR_MARKS + 1  # with a header
_DOS_END = "\x1a"
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_COMMENT = re.compile(r"\s*(#|//|%|@)")
_SHAPES = re.compile(
    rf"(?P<number>'?(?:{numerals.WITH_POINT}|{numerals.WITH_COMMA})'?)"
    rf"|(?P<list>{lists.PATTERN})"
    r"|(?P<value>true|false|\W{0,2}\d[\d\W]*(?:t\d[\d\W]*)?(?:z|am|pm|utc)?"
    r"|\d{1,2}\W[a-z]{3,9}\W+\d[\d\W]*|[a-z]{3,9}\.? \d\d?, \d{4})",
    numerals.FLAGS,
)

# A value is no plain number, but no name either: a date, a boolean, a price.
Shape = Literal["empty", "number", "list", "value", "word"]


def shape_of(cell: str) -> Shape:
    """What a cell looks like before the file's marks are known. `cells/` decides what it means."""
    cell = cell.strip(" \t\u00a0")
    if cell.isdecimal():
        return "number"
    if cell in MISSING:
        return "empty"
    if cell[:1].isalpha() and cell[0] not in "iInNtTfF" and " " not in cell:  # most names, with no regex
        return "word"
    match = _SHAPES.fullmatch(cell.replace(numerals.TRUE_MINUS, "-"))
    return match.lastgroup if match else "word"  # type: ignore[return-value]


class Quoting(NamedTuple):
    """The marks that let a cell hold separators and line breaks. Each is empty if the file has none."""

    quote: str
    escape: str = ""

    def occurs_in(self, text: str) -> bool:
        return any(mark in text for mark in self if mark)

    def bare(self, cell: str) -> str:
        """The cell without any of the marks, and without spaces round it."""
        for mark in self:
            cell = cell.replace(mark, "")
        return cell.strip(" \t")


NO_QUOTING = Quoting("")


@dataclass(frozen=True)
class Record:
    """A line, or several where a quoted cell has line breaks."""

    line: int  # from 1
    start: int  # offsets in the file
    stop: int
    text: str
    cells: list[str]

    @cached_property
    def shapes(self) -> list[Shape]:
        if self.is_plain:
            return ["number" if cell else "empty" for cell in self.cells]
        return list(map(shape_of, self.cells))

    @cached_property
    def is_plain(self) -> bool:
        """Whether it is surely just numbers, which spares a look at each cell of a wide row."""
        joined = "\n".join(["", *self.cells, ""]).encode()
        unsigned = joined.replace(b"\n-", b"\n")
        if b"\n.\n" in unsigned or b"\n-\n" in joined:  # a point or a sign with no digits
            return False
        points = unsigned.translate(None, b"0123456789")
        has_other_characters = bool(points.translate(None, b".\n"))
        has_line_breaks = points.count(b"\n") != len(self.cells) + 1
        return not (has_other_characters or has_line_breaks or b".." in points)

    @cached_property
    def filled(self) -> int:
        """The cells up to the last that is not empty."""
        count = len(self.cells)
        while count and not self.cells[count - 1]:
            count -= 1
        return count

    @property
    def is_comment(self) -> bool:
        """A row may start with a spreadsheet's error, such as #DIV/0!."""
        return bool(_COMMENT.match(self.text)) and not is_spreadsheet_error(self.cells[0])


class Head:
    """The first lines of a file. `skipped` is the number of lines that `skiprows=` reaches down to."""

    def __init__(self, file: LocalFile, skipped: int) -> None:
        lines = _first_lines(file, skipped)
        self.first_offset = 0
        if lines and lines[0].startswith(BOM):
            self.first_offset, lines[0] = len(BOM), lines[0].removeprefix(BOM)
        self._sizes = list(map(len, lines))
        self.lines = [line.removeprefix(BOM).decode(errors="replace") for line in lines]

    def with_text(self, text: str) -> "Head":
        """Other lines, for a trial cut. Their records have no true offsets."""
        other = copy.copy(self)
        other.lines = _LINE.findall(text)
        other._sizes = list(map(len, other.lines))
        return other

    def records(self, separator: str, quoting: Quoting, skipped: Container[int]) -> Iterator[Record]:
        """All that are not blank. One whose quote is still open where the head ends is left out."""
        first, text = 0, ""
        start = stop = self.first_offset
        for number, line in enumerate(self.lines):
            text += line
            stop += self._sizes[number]
            cells = [] if first in skipped else split_cells(text.rstrip("\r\n"), separator, quoting)
            if cells is None and _COMMENT.match(text):
                cells = [text.strip()]
            if cells is None:
                continue  # a quote is open, so the record goes on in the next line
            is_quoted_gap = len(cells) == 1 and quoting.occurs_in(text)
            if is_quoted_gap or any(cell not in ("", _DOS_END) for cell in cells):
                yield Record(first + 1, start, stop, text.rstrip("\r\n"), cells)
            first, text, start = number + 1, "", stop


def _first_lines(file: LocalFile, skipped: int) -> list[bytes]:
    size = _ENOUGH_BYTES
    while True:
        raw = file.head(size)
        lines = raw.splitlines(keepends=True)
        is_whole_file = len(raw) == file.size
        if not is_whole_file:
            lines = lines[:-1]  # the last may be cut short
        # The numbers of the lines that are neither skipped, blank nor comments.
        useful = [
            number
            for number, line in enumerate(lines)
            if number >= skipped and line.lstrip()[:1] not in (b"", b"#", b"%", b"@")
        ]
        if is_whole_file or len(useful) >= _ENOUGH_LINES or size >= LONGEST_ROW:
            break
        size *= 4
    if not lines and not is_whole_file:
        cause = f"its first line is longer than the limit of {amount(LONGEST_ROW)}"
        raise DataError.of(cause, where=file.name)
    if len(useful) <= _ENOUGH_LINES:
        return lines
    fitting = _ENOUGH_BYTES // len(lines[useful[1]])  # the first may be a header
    count = min(max(_ENOUGH_LINES, fitting), _MOST_LINES, len(useful))
    return lines[: useful[count - 1] + 1]


def split_cells(text: str, separator: str, quoting: Quoting) -> list[str] | None:
    """Cells as the kernels cut them, or None if a quote is left open.

    The csv module cannot serve: it has a process-wide limit on a cell's size, and no runs of blanks.
    """
    if not quoting.occurs_in(text):
        if separator == " ":
            return text.split()
        cells = text.split(separator)
        return [cell.strip(" \t") for cell in cells] if " " in text or "\t" in text else cells
    quote, escape = quoting
    if escape and (len(text) - len(text.rstrip(escape))) % 2 == 1:
        return None  # the line break is escaped
    cells = []
    for match in _cell_pattern(separator, quoting).finditer(text.strip() if separator == " " else text):
        quoted, rest = match["quoted"], match["rest"].rstrip(" \t")
        if quoted is None and quote and rest.startswith(quote):
            return None
        if escape:
            cells.append(_unescaped(quoted or "", escape + quote) + _unescaped(rest, escape))
        else:
            cells.append((quoted or "").replace(quote * 2, quote) + rest)
        if not match["end"]:
            break
    return cells


def _unescaped(text: str, marks: str) -> str:
    """Each of the marks goes, and the character after it stays."""
    return re.sub(f"[{re.escape(marks)}](.)", r"\1", text, flags=re.DOTALL)


@cache
def _cell_pattern(separator: str, quoting: Quoting) -> re.Pattern[str]:
    ends = r" \t" if separator == " " else re.escape(separator)
    blanks = " " if separator == "\t" else r" \t"
    quote, escape = map(re.escape, quoting)
    or_escaped = f"|{escape}." if escape else ""
    quoted = "(?P<quoted>(?!))?"  # never there
    if quote:
        quoted = f"(?:{quote}(?P<quoted>(?:[^{quote}{escape}]++|{quote}{quote}{or_escaped})*+){quote})?"
    rest = f"(?P<rest>(?:[^{ends}{escape}]++{or_escaped})*+)"
    return re.compile(f"[{blanks}]*+{quoted}{rest}(?P<end>[{ends}]?)", re.DOTALL)
