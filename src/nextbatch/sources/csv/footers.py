"""The lines at a file's end that are no rows: `skipfooter=` cuts them off, and a fix counts them.

Most footers make the scan fail, and the error then gains `skipfooter=`. totals.py finds those that do not.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import islice, takewhile
from typing import Literal, NamedTuple, TypeVar

from nextbatch.core.errors import DataError, Fix, plural
from nextbatch.core.options import ReadOptions
from nextbatch.sources.csv import faults
from nextbatch.sources.csv.dialect import Dialect
from nextbatch.sources.csv.records import LONGEST_ROW, Shape, shape_of, split_cells
from nextbatch.storage.local import LocalFile

T = TypeVar("T")

_BLOCK = 1 << 16  # bytes that are read at a time, from the end
_MOST_LINES_OF_A_NOTE = 100  # a quote that is open for longer is taken to be a stray one
_LONGEST_NOTE = 1 << 20  # bytes; a longer line is no footer, and need not be held in memory
_MOST_LINES_JUDGED = 60  # a long footer, and some rows to compare it with
_ENOUGH_BYTES, _ENOUGH_LINES = 1 << 16, 8  # fewer lines are judged where they are long
_MOST_CELLS_JUDGED = 40  # in a line

_FEWEST_WORDS_OF_A_SENTENCE = 5

# How notes open, and titles or names hardly ever do.
_OPENING_OF_A_NOTE = re.compile(
    r"\*|\u00a9|\(c\)|copyright\b|n ?= ?\d|(generated|exported|downloaded|last updated)\b.*\d"
    r"|((data )?sources?|(foot)?not[ea]s?|quellen?|fuentes?|fonte|bron|remarks?|units?) ?\d? ?:",
    re.IGNORECASE,
)

# What sets a row apart from those above it, other than its numbers.
Label = Literal["unlike its column", "new word", "none"]


class Footer(Exception):
    """An error that goes away, or gives way to another, if `count` lines are skipped."""

    def __init__(self, error: DataError, count: int, in_every_file: bool) -> None:
        self.error, self.count, self.in_every_file = error, count, in_every_file


class _FileAboveFooter(LocalFile):
    """A file that seems to end where its footer starts, so that nothing has to be copied."""

    def __init__(self, whole: LocalFile, size: int) -> None:
        self.whole, self.name, self.origin, self.size = whole, whole.name, whole.origin, size
        if whole.origin is None:  # by these the cache knows it; a copy's would cost its unpacking
            self.path, self.stamp, self.content = whole.path, whole.stamp, whole.content

    def note_content_hash(self, content_hash: str) -> None:
        """A hash of a part says nothing of the whole."""

    def head(self, size: int) -> bytes:
        return self.whole.head(min(size, self.size))

    def read(self, start: int, stop: int) -> bytes:
        return self.whole.read(start, min(stop, self.size))

    def open(self) -> int:
        return self.whole.open()

    def retrying(self, descriptor: int, call: Callable[[], T]) -> T:
        return self.whole.retrying(descriptor, call)

    def verify(self, descriptor: int) -> None:
        self.whole.verify(descriptor)


def with_footer(file: LocalFile) -> LocalFile:
    """The file that `without_footer` was given."""
    return file.whole if isinstance(file, _FileAboveFooter) else file


def without_footer(file: LocalFile, options: ReadOptions) -> LocalFile:
    """As in pandas, blank lines count, and the lines of one quoted cell count once."""
    count = options.skipfooter
    if not count:
        return file
    size = next(islice(_line_starts(file, options, LONGEST_ROW), count - 1, None), 0)
    if size == 0:
        raise DataError.of(
            f"no line is left once its last {count:,} {plural('line', count)} are skipped",
            where=file.name,
            fix=Fix("give a smaller ", {"skipfooter": ...}),
        )
    return _FileAboveFooter(file, size)


class _Line(NamedTuple):
    start: int  # its offset in the file
    text: str
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


class FileEnd:
    """The last lines of a file, from the bottom up, and which of them are unlike its rows."""

    def __init__(self, file: LocalFile, dialect: Dialect, options: ReadOptions) -> None:
        self.file, self.dialect, self._options = file, dialect, options

    @cached_property
    def _lines(self) -> list[_Line]:
        lines: list[_Line] = []
        stop = self.file.size
        longest = max(4 * self.dialect.row_bytes, _LONGEST_NOTE)
        with self.file.stream() as stream:
            for start in islice(_line_starts(self.file, self._options, longest), _MOST_LINES_JUDGED):
                is_enough = len(lines) >= _ENOUGH_LINES and self.file.size - stop > _ENOUGH_BYTES
                if start < self.dialect.data_start or is_enough:
                    break
                stream.seek(start)
                text = stream.read(stop - start).decode(errors="replace").rstrip("\r\n\x1a")
                cells = split_cells(text, self.dialect.separator, self.dialect.quoting)
                lines.append(_Line(start, text, [text] if cells is None else cells))
                stop = start
        return lines

    @cached_property
    def rows(self) -> list[_Line]:
        """The lines that are not blank."""
        return [line for line in self._lines if line.filled]

    def lines_from(self, offset: int) -> int:
        """The `skipfooter=` that leaves out the line at this offset, and all below it."""
        return (self._options.skipfooter or 0) + sum(line.start >= offset for line in self._lines)

    @cached_property
    def footer(self) -> list[_Line]:
        """The lines below the last that looks like a row. None, if no line does."""
        odd = list(takewhile(self._is_odd, self.rows))
        return odd if len(odd) < len(self.rows) else []

    def has_footer_of(self, count: int) -> bool:
        """Whether `skipfooter=count` loses no line that looks like a row."""
        other_rows = self.rows[len(self.footer) :]
        return not other_rows or self.lines_from(other_rows[0].start) > count

    def starts_like_footer(self) -> bool:
        """Or else it may be just rows with a bad cell, such as a marker among numbers."""
        top, rows = self.footer[-1], self.rows[len(self.footer) :]
        if not self._fits(top):
            return True
        if not self._is_unlike_column(top, 0):
            return False
        # A note leaves cells empty, and a total has more digits than the rows above it.
        for position, cell in enumerate(top.cells[:_MOST_CELLS_JUDGED]):
            lengths = [len(row.cells[position]) for row in rows if position < len(row.cells)]
            if position > 0 and lengths and not min(lengths) <= len(cell) <= max(lengths):
                return True
        return False

    def label_of(self, rows_below: int) -> Label:
        return label_among(self.rows[rows_below].cells, [row.cells for row in self.rows[rows_below + 1 :]])

    def count_notes(self, row_count: int) -> int:
        """How many of the last rows are texts or a count, filled up with separators as spreadsheets do."""
        full_rows = [row for row in self.rows if not self._is_sparse(row, row_count)]
        notes = list(takewhile(lambda row: self._is_sparse(row, row_count), self.rows))
        if not notes or len(full_rows) < 2 or len(notes) + len(full_rows) < len(self.rows):
            return 0  # where other rows have as many gaps, this may be one of them
        while notes and not self._is_note(notes[-1], full_rows):
            notes.pop()
        return len(notes)

    def _is_sparse(self, line: _Line, row_count: int) -> bool:
        """Whether it has a text in its first cell, and else nothing or the number of rows above it."""
        first, *others = line.cells[: len(self.dialect.names)]
        if shape_of(first) != "word" or not others:
            return False
        filled = [cell for cell in others if cell]
        return not filled or (line.filled[1:] == [str(row_count - 1)] and len(others) > 1)

    def _is_note(self, line: _Line, full_rows: Sequence[_Line]) -> bool:
        text, column = line.cells[0], [row.cells[0] for row in full_rows]
        if text in column:
            return False
        if len(line.filled) > 1:  # a count, unless it goes on from the row above as an id would
            return str(int(line.filled[1]) - 1) not in full_rows[0].cells
        if "word" not in map(shape_of, column):
            return True
        if _reads_like_note(text, column):
            return True
        # A blank line sets it apart, unless the rows have such lines between them too.
        blanks = [blank.start for blank in self._lines if not blank.filled and blank.start < line.start]
        return bool(blanks) and min(blanks) > full_rows[0].start

    def _fits(self, line: _Line) -> bool:
        width = len(self.dialect.names)
        return len(line.cells) >= width and not any(line.cells[width:])

    def _is_odd(self, line: _Line) -> bool:
        if not self._fits(line):
            return True
        if len(line.filled) == 1 and len(self.dialect.names) > 1 and shape_of(line.cells[0]) == "word":
            return True
        return any(self._is_unlike_column(line, position) for position in range(len(self._usual_shapes)))

    def _is_unlike_column(self, line: _Line, position: int) -> bool:
        shape, usual = shape_of(line.cells[position]), self._usual_shapes[position]
        return usual in ("number", "value") and shape not in (usual, "empty")

    @cached_property
    def _usual_shapes(self) -> list[Shape]:
        """Of each column, by the upper half of the lines that fit."""
        width = min(len(self.dialect.names), _MOST_CELLS_JUDGED)
        fitting = [row for row in self.rows if self._fits(row)]
        usual: list[Shape] = []
        for position in range(width):
            shapes = [shape_of(row.cells[position]) for row in reversed(fitting[len(fitting) // 2 :])]
            usual.append(max(shapes, key=shapes.count, default="empty"))
        return usual


def label_among(cells: Sequence[str], other_rows: Sequence[Sequence[str]]) -> Label:
    label: Label = "none"
    for position, cell in enumerate(cells[:_MOST_CELLS_JUDGED]):
        column = [row[position] for row in other_rows if position < len(row)]
        shape = shape_of(cell)
        if shape not in ("empty", "word") or cell in column:
            continue
        has_few_words = len(set(column)) * 2 <= len(column)
        if has_few_words or shape not in map(shape_of, column):
            return "unlike its column"
        label = "new word"
    return label


def _reads_like_note(text: str, column: Sequence[str]) -> bool:
    """Among titles or names, a colon or a greater length proves nothing: `Dune: Part Three` is a film."""
    if _OPENING_OF_A_NOTE.match(text) and not any(map(_OPENING_OF_A_NOTE.match, column)):
        return True
    is_long = len(text.split()) > 2 * max(len(cell.split()) for cell in column)
    are_categories = 2 * len(set(column)) <= len(column)
    are_codes = all(re.fullmatch(r"\S*\d\S*", cell) for cell in column)
    if are_categories or are_codes:
        has_new_mark = any(mark in text and mark not in "".join(column) for mark in ":=*\u00a9")
        return is_long or has_new_mark
    are_names = all(word[0].isupper() for cell in column for word in cell.split())
    return is_long and are_names and _is_sentence(text)


def _is_sentence(text: str) -> bool:
    """A title has capitals further on too."""
    words = text.split()
    return len(words) >= _FEWEST_WORDS_OF_A_SENTENCE and " ".join(words[1:]).islower()


def footer_behind(error: DataError, ends: Sequence[FileEnd]) -> Footer | None:
    """If the error is about a line of a footer: the same, with `skipfooter=` in its fix."""
    for end in ends:
        if not (error.where or "").startswith(f"{end.file.name}, line ") or not end.footer:
            continue
        top = end.footer[-1].start
        if error.where not in faults.lines_from(end.file, top):
            continue
        count = end.lines_from(top)
        in_every_file = all(other.has_footer_of(count) for other in ends)
        fixes = [Fix("if it is a footer, ", _skipping(count, in_every_file))]
        is_about_quotes = error.fix and any("quotechar" in options for options in error.fix.options)
        if error.fix and end.starts_like_footer() and not is_about_quotes:
            fixes.append(error.fix)
        elif error.fix:
            fixes.insert(0, error.fix)
        with_fix = DataError.of(error.cause, where=error.where, fix=Fix.joined("; or ", fixes))
        return Footer(with_fix, count, in_every_file)
    return None


def fix_for_row(count: int, in_every_file: bool, options: ReadOptions) -> Fix:
    """For a last row that seems to be totals or a note, but might be data."""
    return Fix(_skipping(count, in_every_file), "; or ", fix_to_keep_row(options))


def fix_to_keep_row(options: ReadOptions) -> Fix:
    if options.skipfooter:
        return Fix("if it is a row, take the skipped lines out of the file, and set skipfooter= to 0")
    return Fix({"skipfooter": 0}, " says that it is a row")


def _skipping(count: int, in_every_file: bool) -> Fix:
    if in_every_file:
        return Fix({"skipfooter": count}, " leaves it out")
    return Fix("take it out of the file, since skipfooter= would cost the other files rows")


def _line_starts(file: LocalFile, options: ReadOptions, longest: int) -> Iterator[int]:
    """The offset of each line from the last to the first, but for lines that start inside quotes."""
    quote = '"' if options.quotechar == "infer" else options.quotechar
    lines = _lines_from_end(file, file.size, longest)
    while (line := next(lines, None)) is not None:
        start, text = line
        if quote and text.count(quote.encode()) % 2 == 1:
            opening = _line_that_opens_quote(file, start, quote.encode(), longest)
            if opening is not None:
                start, lines = opening, _lines_from_end(file, opening, longest)
        yield start


def _line_that_opens_quote(file: LocalFile, stop: int, quote: bytes, longest: int) -> int | None:
    """The offset of the line above `stop` that leaves a quoted cell open, if there is one."""
    open_cell = re.compile(rb"(?:^|[,;|\t ])%b(?:[^%b]|%b%b)*+\Z" % ((re.escape(quote),) * 4))
    for start, text in islice(_lines_from_end(file, stop, longest), _MOST_LINES_OF_A_NOTE):
        if text.count(quote) % 2 == 1:
            return start if open_cell.search(text) else None
    return None


def _lines_from_end(file: LocalFile, stop: int, longest: int) -> Iterator[tuple[int, bytes]]:
    """The offset and text of each line above the offset `stop`, upwards until one is too long."""
    size = _BLOCK
    while stop > 0:
        start = max(stop - size, 0)
        lines = file.read(start, stop).splitlines(keepends=True)
        if start > 0:
            lines = lines[1:]  # it may be cut short
        if not lines:
            if size >= longest:
                return
            size *= 4
        for line in reversed(lines):
            stop -= len(line)
            yield stop, line
