"""Whether a line names the columns or is a row, judged by how its cells compare with the rows below it."""

from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import groupby, pairwise
from typing import Literal

from nextbatch.core.errors import DataError, shown
from nextbatch.core.options import ROW_ID_NAMES, ReadOptions
from nextbatch.sources.csv.records import Record, Shape
from nextbatch.sources.csv.separators import usual_width

Verdict = Literal["header", "row", "either"]
# A name cannot be a value of its column, and a fitting cell could. Of other words, some come again below.
Evidence = Literal["name", "fitting", "recurring", "new word", "gap", "nothing"]

_ROWS_JUDGED, _CELLS_JUDGED = 100, 4000
_YEARS = range(1800, 2101)


class Judge:
    def __init__(self, below: Sequence[Record], own_markers: Set[str]) -> None:
        """`below` are rows of the table's width. The last ones count, since titles come first."""
        self._own_markers, self._next = own_markers, below[0].cells if below else None
        self._rows = (
            below[-max(2, min(_ROWS_JUDGED, _CELLS_JUDGED // len(below[0].cells))) :] if below else []
        )

    def verdict(self, line: Record) -> Verdict:
        evidence, rows = self.evidence(line), self._others(line)
        found = Counter(evidence)
        names, fitting, recurring = found["name"], found["fitting"], found["recurring"]
        if recurring > names or (fitting and not self._rows):
            return "row"
        numbered: Verdict = "row"
        if fitting and not recurring:
            numbered = _Numbers(line, rows, bool(names), self._next == line.cells).verdict()
        if names:
            outweighs = names > recurring + fitting or names == fitting > 1
            return "header" if outweighs or numbered != "row" else "either"
        if fitting:
            return numbered
        # pandas leaves the name of its index empty.
        has_index = (
            evidence[:1] == ["gap"] and not line.cells[0] and all(row.cells[0].isdecimal() for row in rows)
        )
        return "header" if found["new word"] and found["gap"] == has_index else "row"

    def evidence(self, line: Record) -> list[Evidence]:
        rows = self._others(line)
        if not rows:
            return [
                "name" if shape == "word" else "fitting" for shape in self._shapes(line) if shape != "empty"
            ]
        found = list(map(_compared, self._shapes(line), zip(*map(self._shapes, rows), strict=True)))
        for at, kind in enumerate(found):
            if kind == "new word" and any(row.cells[at] == line.cells[at] for row in rows):
                found[at] = "recurring"
        # In one column, a word that comes again among words, or often, is no repeated header.
        copies = len(self._rows) - len(rows)
        if len(found) == 1 and copies > (found != ["new word"]) * (1 + len(rows) // 10):
            return ["recurring"]
        return found

    def _others(self, line: Record) -> list[Record]:
        return [row for row in self._rows if row.cells != line.cells]

    def _shapes(self, record: Record) -> list[Shape]:
        if not self._own_markers:
            return record.shapes
        both = zip(record.cells, record.shapes, strict=True)
        return ["empty" if cell in self._own_markers else shape for cell, shape in both]


@lru_cache(4096)
def _compared(shape: Shape, below: tuple[Shape, ...]) -> Evidence:
    kinds = set(below) - {"empty"}
    if shape == "empty":
        return "gap" if kinds - {"word"} else "nothing"
    if shape == "word":
        # A few stray words leave a column numeric.
        return "name" if kinds and 10 * below.count("word") < len(below) else "new word"
    return "name" if shape == "value" and kinds == {"number"} else "fitting"


class _Numbers:
    """Numbers can be names too: pandas' `0,1,2`, years, wavelengths."""

    def __init__(self, line: Record, rows: Sequence[Record], beside_name: bool, comes_twice: bool) -> None:
        self._line, self._rows, self._beside_name, self._comes_twice = line, rows, beside_name, comes_twice
        self._places = [at for at, shape in enumerate(line.shapes) if shape == "number"]

    def verdict(self) -> Verdict:
        count, from_zero = len(self._places), self._counts_from_zero()
        if not self._rows or not count or not (from_zero or self._is_monotonic):
            return "row"
        has_row_id = self._line.cells[0] in ROW_ID_NAMES and all(row.cells[0] for row in self._rows)
        if has_row_id and (from_zero or self._has_index()):
            return "header"
        if count > 1 and all(value.is_integer() and int(value) in _YEARS for value in self._values):
            return "header" if self._is_foreign() else "row"
        if from_zero:
            return self._of_a_count(count)
        is_series = count > 3 or (count == 3 and _is_regular(self._values))
        if is_series and len(self._rows) > 1 and self._is_foreign():
            return "header" if count > 7 else "either"
        return "row"

    def _of_a_count(self, count: int) -> Verdict:
        """`0,1,2` is pandas' header, but also the first row of many a made-up table."""
        if count > 1 and any(
            all(row.shapes[at] in ("word", "value") for row in self._rows) for at in self._places
        ):
            return "header"
        if self._is_foreign():
            return "header" if count > 2 else "either"
        if not self._is_monotonic or (count < 3 and not self._beside_name):
            return "row"
        if self._comes_twice:
            return "either"
        below = [numbers for row in self._rows if len(numbers := self._numbers(row)) == count]
        if count > 3 and len(below) > 3 and max(map(max, below)) < count - 2:
            return "header"
        if count > 2 and any(_is_regular(numbers[1:-1] if count > 5 else numbers) for numbers in below):
            return "row"
        return "header" if count > 7 else "either"

    @cached_property
    def _values(self) -> list[float]:
        return self._numbers(self._line)

    @cached_property
    def _is_monotonic(self) -> bool:
        rises = {later > earlier for earlier, later in pairwise(self._values)}
        return len(rises) == 1 and len(set(self._values)) == len(self._values)

    def _numbers(self, row: Record) -> list[float]:
        spelt = (row.cells[at] for at in self._places if at < len(row.cells) and row.shapes[at] == "number")
        return [
            float(cell.strip("' \t\u00a0").replace(",", ".").replace("\u2212", "-").lower().replace("d", "e"))
            for cell in spelt
        ]

    def _counts_from_zero(self) -> bool:
        """Perhaps twice, as after `pd.concat([x, y], axis=1)`."""
        cells = [self._line.cells[at] for at in self._places]
        restart = next((at for at in range(2, len(cells)) if cells[at] == "0"), len(cells))
        return all(cell == str(at if at < restart else at - restart) for at, cell in enumerate(cells))

    def _has_index(self) -> bool:
        whole = all(self._line.cells[at].isdecimal() for at in self._places)
        return (
            whole
            and len(self._rows) > 1
            and self._rows[0].cells[0].isdecimal()
            and all(
                later.cells[0] == str(int(self._rows[0].cells[0]) + step)
                for step, later in enumerate(self._rows)
            )
        )

    def _is_foreign(self) -> bool:
        """Whether most of the numbers are unlike their columns: whole above fractions, or far larger."""
        places = self._places[:: 1 + len(self._places) // 50]
        values = self._values[:: 1 + len(self._places) // 50]
        unlike = 0
        for at, value in zip(places, values, strict=True):
            below = [row.cells[at] for row in self._rows if row.shapes[at] != "empty"]
            pointed = self._line.cells[at].isdecimal() and not any(
                cell.lstrip("-").isdecimal() for cell in below
            )
            digits = max(
                (len(cell.lstrip("-").replace(",", ".").partition(".")[0]) for cell in below), default=99
            )
            unlike += bool(below) and (
                pointed or abs(value) >= 10.0 ** min(digits + 1, 99) or (value in _YEARS and digits != 4)
            )
        return 3 * unlike >= 2 * len(places)


def _is_regular(values: Sequence[float]) -> bool:
    steps = {round(later - earlier, 9) for earlier, later in pairwise(values)}
    return len(steps) == 1 and steps != {0}


_MOST_TITLE_LINES = 100


@dataclass(frozen=True)
class Start:
    header: Record | None
    first_row: int  # among the records; past them if there is no row
    promised_rows: int | None = None  # by a line of counts that only the rows' number tells from a short row


def find_start(records: Sequence[Record], separator: str, options: ReadOptions, where: str) -> Start:
    top = _Top(records, separator, options, where)
    if options.header is None or options.header is False:
        return Start(None, top.first_uncommented)
    if options.header == "infer":
        return top.start()
    at = 0 if options.header is True else options.header
    if not isinstance(at, int) or not 0 <= at < len(records):
        found = f"header={shown(options.header)} is not one of its first {len(records)} lines"
        fix = "header=0 for the first line, or header=None; skiprows= skips lines"
        raise DataError.of(found, where=where, fix=fix)
    return Start(top.without_mark(records[at]), at + 1)


def are_row_names(rows: Sequence[Record]) -> bool:
    """R, and gene tables, give the first column no name."""
    spelt = all(row.text.startswith('"') or row.shapes[0] == "word" for row in rows)
    return len(rows) > 1 and spelt and len({row.cells[0] for row in rows}) == len(rows)


class _Top:
    def __init__(self, records: Sequence[Record], separator: str, options: ReadOptions, where: str) -> None:
        self._records, self._separator, self._where = records, separator, where
        references = [*options.label, *(options.features or ()), *options.drop, *options.text, *options.hash]
        self._asked = {name for name in references if isinstance(name, str) and not name.isdigit()}
        self._own_markers = set(options.na_values)
        # Where every line is marked like a comment, the mark is data: colours, tags, handles.
        self.first_uncommented = next((at for at, record in enumerate(records) if not record.is_comment), 0)
        self._width = _first_table_width(records[self.first_uncommented :])
        full = [record for record in records[self.first_uncommented :] if len(record.cells) == self._width]
        self._filled = max((record.filled for record in full[1:]), default=self._width)

    def start(self) -> Start:
        records = self._records
        lines = [at for at in range(self.first_uncommented, len(records)) if self._is_full(records[at])]
        if lines and (commented := self._header_in_comment(lines[0])):
            evidence = self._judge(lines[0]).evidence(records[lines[0]])
            if "fitting" in evidence and "name" not in evidence:
                return Start(commented, lines[0])
        lines = lines[lines.index(self._after_titles(lines)) :] if lines else [self.first_uncommented]
        for at, following in zip(lines, [*lines[1:], None], strict=True):
            if self._counts(records[at]) is not None and "name" in self._judge(at).evidence(records[at]):
                continue
            if (
                following is not None
                and self._is_padded_title(records[at])
                and self._leads_to_header(lines, at)
            ):
                continue
            if self._verdict(at) == "row":
                return self._without_plain_header(at)
            if following == at + 1:
                self._refuse_second_header(records[at], following)
            return Start(self.without_mark(records[at]), at + 1)
        return Start(None, len(records))

    def without_mark(self, header: Record) -> Record:
        """np.savetxt puts a # before the names."""
        first, *others = header.cells
        if first == "#" and self._separator == " " and len(others) >= self._filled:
            return replace(header, cells=[cell.rstrip(",") for cell in others])
        return (
            header
            if first in {"#", *self._asked}
            else replace(header, cells=[first.removeprefix("#").strip(), *others])
        )

    def _is_full(self, record: Record) -> bool:
        return len(record.cells) == self._width or self._filled <= record.filled <= self._width

    def _judge(self, at: int) -> Judge:
        below = [record for record in self._records[at + 1 :] if len(record.cells) == self._width]
        return Judge(below, self._own_markers)

    def _guess(self, at: int, line: Record | None = None) -> Verdict:
        line = line or self._records[at]
        return "header" if self._asked and self._asked <= set(line.cells) else self._judge(at).verdict(line)

    def _verdict(self, at: int) -> Verdict:
        if (verdict := self._guess(at)) != "either":
            return verdict
        line = self._records[at]
        above = f"skiprows={line.line - 1}, " if at else ""
        evidence = self._judge(at).evidence(line)
        odd = next((place for place, found in enumerate(evidence) if found in ("name", "recurring")), None)
        why = "it is numbers in a pattern" if odd is None else f"column {odd} holds {shown(line.cells[odd])}"
        raise DataError.of(
            f"{shown(line.text)} may be a header, or a row: {why}",
            where=f"{self._where}, line {line.line}",
            fix=f"{above}header=0 if it names the columns, or {above}header=None if it is a row",
        )

    def _after_titles(self, lines: Sequence[int]) -> int:
        """A header further down, if a blank line or the options point to it and no row lies above."""
        records, first = self._records, lines[0]
        if self._asked and self._asked <= set(records[first].cells):
            return first
        for count, at in enumerate(lines[1:-1][:_MOST_TITLE_LINES], 1):
            pointed_to = records[at].start > records[at - 1].stop or (
                self._asked and self._asked <= set(records[at].cells)
            )
            if pointed_to and records[at].cells != records[first].cells and "word" in records[at].shapes:
                judge = self._judge(at)
                if all("name" in judge.evidence(records[above]) for above in lines[: count + 1]):
                    return at if self._guess(at) == "header" else first
        return first

    def _is_padded_title(self, record: Record) -> bool:
        """Spreadsheets fill a title's line with separators."""
        few = sum(map(bool, record.cells)) <= max(1, self._filled // 2 - 1) < self._filled
        return (few and bool(record.cells[0])) or self._counts(record) is not None

    def _leads_to_header(self, lines: Sequence[int], at: int) -> bool:
        later = (
            line
            for line in lines[:_MOST_TITLE_LINES]
            if line > at and not self._is_padded_title(self._records[line])
        )
        return (line := next(later, None)) is not None and line < lines[-1] and self._guess(line) == "header"

    def _refuse_second_header(self, header: Record, at: int) -> None:
        line, evidence = self._records[at], self._judge(at).evidence(self._records[at])
        if (
            at + 1 < len(self._records)
            and line.cells != header.cells
            and evidence.count("name") > (self._width > 1 or " " not in header.text)
            and "fitting" not in evidence
        ):
            raise DataError.of(
                f"this line and the one above both look like headers: {shown(line.text)}",
                where=f"{self._where}, line {line.line}",
                fix=f"skiprows=[{line.line - 1}] leaves it out, and skiprows={line.line - 1} the lines above",
            )

    def _header_in_comment(self, first: int) -> Record | None:
        """The comment just above the first row, if it has a name for each column."""
        if not first or not self._records[first - 1].is_comment:
            return None
        header = self.without_mark(self._records[first - 1])
        ids = [record.cells[0] for record in self._records[first:]]
        # Between spaces, a lone # names a row id only if there is one.
        is_sentence = (
            " " in header.cells[0]
            if self._width == 1
            else (
                self._separator == " "
                and header.cells[0] == "#"
                and not (all(map(str.isdecimal, ids)) and _counts_up(ids))
            )
        )
        return (
            header
            if self._is_full(header) and not is_sentence and self._guess(first - 1, header) != "row"
            else None
        )

    def _without_plain_header(self, first: int) -> Start:
        """Above the first full row there may still be a header in a comment, or one of another width."""
        records, promised = self._records, None
        if header := self._header_in_comment(first):
            return Start(header, first)
        if 0 < first == self.first_uncommented and self._is_full(above := records[first - 1]):
            is_row = "fitting" in self._judge(first - 1).evidence(above) or self._guess(first - 1) == "row"
            first -= is_row and above.text[1:2] not in " #/"  # it only starts like a comment
        rows = [record for record in records[first:] if len(record.cells) == self._width]
        for at in reversed(range(self.first_uncommented, first)):
            record = records[at]
            is_set_apart = record.stop < records[at + 1].start and "word" in record.shapes
            if record.is_comment or is_set_apart:
                continue
            has_values = "fitting" in self._judge(first - 1).evidence(record)
            if (count := self._counts(record)) is not None:
                promised = None if "word" in record.shapes else count
            elif (
                record.filled == self._filled - 1
                and record.filled + (record.text[0] == '"') > 1
                and are_row_names(rows)
                and not has_values
            ):
                return Start(record, at + 1)
            elif has_values:
                first = at
            elif record.filled > 1 and (self._separator != " " or len(rows) < 2):
                return Start(record, at + 1)  # the scan will name the first row that does not fit it
        return Start(None, first, promised)

    def _counts(self, record: Record) -> int | None:
        """The number of rows, if this is a line such as `120,4,setosa,versicolor`."""
        cells, shapes = record.cells[: record.filled], record.shapes[2 : record.filled]
        if not cells or not cells[0].isdecimal() or "number" in shapes or len(cells) == self._width < 3:
            return None
        gives_width = len(cells) > 1 and cells[1] in (str(self._filled), str(self._filled - 1))
        return int(cells[0]) if gives_width or len(cells) == 1 < self._width else None


def _counts_up(ids: Sequence[str]) -> bool:
    return int(ids[0]) <= 1 and all(int(later) == int(earlier) + 1 for earlier, later in pairwise(ids))


def _first_table_width(records: Sequence[Record]) -> int:
    """The usual width, unless rows of another come first: those must not pass for a title."""
    usual = usual_width(records)
    for width, same in groupby(records, lambda record: len(record.cells)):
        if width == usual:
            break
        run = list(same)
        only_numbers = any("word" not in record.shapes for record in run)
        some_numbers = width > 2 and sum("number" in record.shapes for record in run) > 1
        if len(run) > 1 and width > 1 and (only_numbers or some_numbers):
            return width
    return usual
