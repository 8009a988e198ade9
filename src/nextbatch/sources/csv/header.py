"""Where a file's data starts, and which line names its columns. A possible row is never skipped."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby, pairwise

from nextbatch.errors import DataError, shown
from nextbatch.sources.csv.records import Record, Shape
from nextbatch.sources.csv.separators import usual_width
from nextbatch.sources.options import ROW_ID_NAMES, ReadOptions

_ROWS_JUDGED, _CELLS_JUDGED = 100, 4000
_EITHER = "header=0 if it names the columns, or header=None if it is a row"


@dataclass(frozen=True)
class Start:
    header: Record | None
    first_row: int  # among the records; past them if there is no row
    promised_rows: int | None = None  # by a line of counts that only the rows' number tells from a short row


def find_start(records: Sequence[Record], options: ReadOptions, where: str) -> Start:
    if options.header is None or options.header is False:
        return Start(
            None, next((at for at, record in enumerate(records) if not _is_remark(record)), len(records))
        )
    if options.header != "infer":
        at = 0 if options.header is True else options.header
        if not isinstance(at, int) or not 0 <= at < len(records):
            found = f"header={shown(options.header)} is not one of its first {len(records)} lines"
            raise DataError.of(
                found, where=where, fix="header=0 for the first line, or header=None; skiprows= skips lines"
            )
        return Start(records[at], at + 1)
    return _Top(records, options, where).start()


def names_in(header: Record, separator: str, asked: set[str], width: int) -> list[str]:
    """The header's cells, without the # that np.savetxt puts before them."""
    first, *others = header.cells
    if first == "#":
        return others if separator == " " and len(others) >= width else header.cells
    return [first.removeprefix("#").strip() if first not in asked else first, *others]


def asked_names(options: ReadOptions) -> set[str]:
    references = [*options.label, *(options.features or ()), *options.drop, *options.text, *options.hash]
    return {name for name in references if isinstance(name, str) and not name.isdigit()}


def _is_remark(record: Record) -> bool:
    return record.is_comment and (
        record.text.lstrip()[1:2] in " #/" or record.filled == 1 < len(record.text.split())
    )


class _Top:
    def __init__(self, records: Sequence[Record], options: ReadOptions, where: str) -> None:
        self._records, self._where, self._asked = records, where, asked_names(options)
        self._own_markers = set(options.na_values)
        self._width = _first_table_width(records)
        full = [record for record in records if len(record.cells) == self._width and not _is_remark(record)]
        body = [record for record in full[1:] if record.cells != full[0].cells] or full[1:]
        self._body = body[-max(2, min(_ROWS_JUDGED, _CELLS_JUDGED // self._width)) :]
        self._filled = max((record.filled for record in self._body), default=self._width)
        self._usual = [_usual(column) for column in zip(*map(self._shapes, self._body), strict=True)]

    def start(self) -> Start:
        records = self._records
        # Anything above a header is a title, unless it could be a row.
        for at, record in enumerate(records):
            if _is_remark(record) or not self._could_be_full(record):
                continue
            following = records[at + 1] if at + 1 < len(records) else None
            if self._counts(record) is not None and "word" in record.shapes and self._is_header(record):
                continue
            if following and self._yields_to(record, following, at):
                continue
            if self._is_header(record):
                if (
                    following
                    and following.cells != record.cells
                    and self._words_over_values(following) == (self._typed, self._typed) >= (2, 2)
                ):
                    raise DataError.of(
                        f"this line and the one above both look like headers: {shown(following.text)}",
                        where=f"{self._where}, line {following.line}",
                        fix=f"skiprows=[{following.line - 1}] leaves it out, and "
                        f"skiprows={following.line - 1} the lines above it",
                    )
                return Start(record, at + 1)
            return self._headless(at)
        return self._headless(
            next((at for at, record in enumerate(records) if len(record.cells) == self._width), 0)
        )

    def _headless(self, first: int) -> Start:
        """No plain header stands above the first full row; a comment or a header of another width may."""
        above, promised = self._records[:first], None
        if above and _is_remark(above[-1]) and above[-1].text.lstrip().startswith("#"):
            width = above[-1].filled - (above[-1].cells[0] == "#" and above[-1].filled > self._width)
            if self._filled <= width <= self._width and (width > 1 or len(above[-1].text.split()) == 2):
                return Start(above[-1], first)
        for at, record in reversed(list(enumerate(above))):
            if _is_remark(record):
                continue
            if (count := self._counts(record)) is not None:
                promised = None if "word" in record.shapes else count
            elif record.filled > 1 and "word" in record.shapes and not self._has_values(record):
                return Start(record, at + 1)  # the scan will name the first row that does not fit it
            elif record.filled > 1 or self._has_values(record):
                first = at
        return Start(None, first, promised)

    def _could_be_full(self, record: Record) -> bool:
        return len(record.cells) == self._width or self._filled <= record.filled <= self._width

    def _yields_to(self, record: Record, following: Record, at: int) -> bool:
        """Whether a line as wide as the table is still a title."""
        if self._asked and self._asked <= set(record.cells):
            return False
        sparse = (
            sum(map(bool, record.cells)) <= max(1, self._filled // 2 - 1) < self._filled
            or self._counts(record) is not None
        )
        if sparse and record.cells[0]:
            header = next(
                (later for later in self._records[at + 1 :] if sum(map(bool, later.cells)) > 1), following
            )
            return self._is_header(header, surely=True) or (
                record.shapes[0] == "word" and self._usual[:1] != ["word"] and self._typed > 0
            )
        apart = following.line > record.line + 1 or bool(self._asked)
        return (
            apart
            and following.cells != record.cells
            and not self._has_values(record)
            and self._is_header(following, surely=True)
        )

    def _is_header(self, record: Record, surely: bool = False) -> bool:
        if self._asked and self._asked <= {cell.removeprefix("#").strip() for cell in record.cells} | set(
            record.cells
        ):
            return True
        words, judged = self._words_over_values(record)
        if words and (2 * words >= judged or _counts_up(record.cells)):
            return True
        if surely:
            return not self._typed and all(record.cells[1:]) and not self._recurs(record)
        if words:
            place = next(
                at
                for at, usual in enumerate(self._usual)
                if usual not in ("word", "empty") and self._shapes(record)[at] == "word"
            )
            found = (
                f"column {place} holds {shown(record.cells[place])} above numbers, so this may be a header "
                "or a row with a stray word"
            )
            raise DataError.of(found, where=f"{self._where}, line {record.line}", fix=_EITHER)
        if self._is_numbered_header(record):
            return True
        return (
            not judged
            and "word" in record.shapes
            and "number" not in record.shapes
            and not self._recurs(record)
        )

    def _is_numbered_header(self, record: Record) -> bool:
        """pandas' default `0,1,2`, or years."""
        cells = record.cells[: record.filled]
        if not self._body or not _counts_up(cells, least=1):
            return False
        numbered = [at for at, cell in enumerate(cells) if cell.isdigit()]
        if cells[0] in ROW_ID_NAMES and cells[1] == "0" and all(row.cells[0] for row in self._body):
            return True
        if len(numbered) < 2 or not (cells[numbered[0]] == "0" or 1800 <= int(cells[numbered[0]]) <= 2100):
            return False
        below = [[row.cells[at] for at in numbered] for row in self._body]
        if not any(cell.isdigit() for row in below for cell in row) or any(
            self._usual[at] == "word" for at in numbered
        ):
            return True
        if (
            len(numbered) < 3
            or any(map(_is_progression, below))
            or any(row[0] == cells[numbered[0]] != "0" for row in below)
        ):
            return False
        if len(numbered) < 8:
            found = f"{shown(record.text)} may be a header of numbers, or the first row"
            raise DataError.of(found, where=f"{self._where}, line {record.line}", fix=_EITHER)
        return True

    @cached_property
    def _typed(self) -> int:
        return sum(usual not in ("word", "empty") for usual in self._usual)

    def _shapes(self, record: Record) -> list[Shape]:
        if not self._own_markers:
            return record.shapes
        return [
            "empty" if cell in self._own_markers else shape
            for cell, shape in zip(record.cells, record.shapes, strict=True)
        ]

    def _words_over_values(self, record: Record) -> tuple[int, int]:
        """Of the line's filled cells in columns of values: how many are words, and how many there are."""
        shapes = [
            shape
            for shape, usual in zip(self._shapes(record), self._usual, strict=False)
            if usual not in ("word", "empty") and shape != "empty"
        ]
        return shapes.count("word"), len(shapes)

    def _has_values(self, record: Record) -> bool:
        words, judged = self._words_over_values(record)
        return judged > words

    def _recurs(self, record: Record) -> bool:
        """Whether its cells come again in their columns, as categories do and names do not."""
        cells = record.cells[: self._width]
        again = [
            cell for at, cell in enumerate(cells) if cell and any(row.cells[at] == cell for row in self._body)
        ]
        if again and 2 * len(again) <= record.filled:
            found = f"{shown(again[0])} comes again below, so this line of text may be a header or a row"
            raise DataError.of(found, where=f"{self._where}, line {record.line}", fix=_EITHER)
        return bool(again)

    def _counts(self, record: Record) -> int | None:
        """The number of rows, if this is a line such as `120,4,setosa,versicolor`."""
        cells, shapes = record.cells[: record.filled], record.shapes[2 : record.filled]
        if not cells or not cells[0].isdecimal() or "number" in shapes or len(cells) == self._width < 3:
            return None
        widths = (str(self._filled), str(self._filled - 1))
        return (
            int(cells[0])
            if (len(cells) == 1 < self._width) or (len(cells) > 1 and cells[1] in widths)
            else None
        )


def _first_table_width(records: Sequence[Record]) -> int:
    """The usual width, unless rows of another come first: those must not pass for a title."""
    usual = usual_width(records)
    for width, same in groupby(
        (record for record in records if not record.is_comment), lambda record: len(record.cells)
    ):
        if width == usual:
            break
        run = list(same)
        numeric = sum("word" not in record.shapes for record in run)
        if (
            len(run) > 1
            and (numeric or (width > 2 and sum("number" in record.shapes for record in run) > 1))
            and width > 1
        ):
            return width
    return usual


@lru_cache(1024)
def _usual(shapes: tuple[Shape, ...]) -> Shape:
    filled = Counter(shape for shape in shapes if shape != "empty")
    if 3 * filled["word"] > filled.total() + 1 or (filled["word"] and filled["word"] == filled.total()):
        return "word"
    del filled["word"]
    return filled.most_common(1)[0][0] if filled else "empty"


def _counts_up(cells: Sequence[str], least: int = 2) -> bool:
    """Whether the numbers among the cells are whole and consecutive."""
    numbers = [cell for cell in cells if cell[:1].isdigit() or cell[:1] in ("-", ".")]
    whole = len(numbers) >= least and all(cell.isdecimal() for cell in numbers)
    return whole and all(int(later) - int(earlier) == 1 for earlier, later in pairwise(numbers))


def _is_progression(cells: Sequence[str]) -> bool:
    if not all(map(str.isdecimal, cells)):
        return False
    gaps = {int(later) - int(earlier) for earlier, later in pairwise(cells)}
    return len(gaps) == 1 and gaps != {0}
