"""What stands above the first row: comments, titles, counts, the header. A possible row is never skipped."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

from nextbatch.core.errors import DataError, shown
from nextbatch.core.options import ReadOptions
from nextbatch.sources.csv.header import Judge, Verdict
from nextbatch.sources.csv.records import Record
from nextbatch.sources.csv.separators import usual_width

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
