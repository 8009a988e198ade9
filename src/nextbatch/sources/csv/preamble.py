"""Where a file's rows start, and which line names its columns. A line that may be a row is never skipped.

The preamble is all that stands above the first row: comments, titles, a line of counts, the header.
header.py tells whether one line is names or a row, and these tables of rules take the preamble apart:

    FULL_LINE_RULES      walk down the lines that are as wide as the table, to the header or the first row
    TEXT_HEADER_RULES    if a header is only words above words: whether the line above it is the real one
    COMMENT_ABOVE_RULES  if a row came first: what the comment just above it is
    OTHER_WIDTH_RULES    and then what the lines of other widths above it are
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, pairwise, takewhile
from typing import Literal

from nextbatch.cells import numerals
from nextbatch.core.errors import DataError, Fix, shown
from nextbatch.core.options import ReadOptions
from nextbatch.core.upgrades import Change
from nextbatch.sources.csv.header import Comparison, Evidence, HeaderDetector, Verdict, holds_all
from nextbatch.sources.csv.records import Record
from nextbatch.sources.csv.rule_tables import Example, Rule, RuleTable, otherwise
from nextbatch.sources.csv.separators import usual_width

_MOST_TITLE_LINES = 100  # this bounds the time that a guess takes
_LINES_FOR_A_PATTERN = 3
_FEWEST_SURE_NAMES = 2  # one word above numbers may be a marker for a missing value


@dataclass(frozen=True)
class Start:
    header: Record | None
    first_row: int  # among the records; past them if there is no row
    promised_rows: int | None = None  # by a line of counts that only the rows' number tells from a short row
    changes: Sequence[Change] = ()


def find_start(records: Sequence[Record], separator: str, options: ReadOptions, where: str) -> Start:
    """Obey `header=`, or else infer the header."""
    preamble = _Preamble(records, separator, options, where)
    if options.header is None or options.header is False:
        return Start(None, preamble.first_uncommented)
    if options.header == "infer":
        return preamble.infer_start()
    at = 0 if options.header is True else options.header
    if not isinstance(at, int) or not 0 <= at < len(records):
        cause = f"header={shown(options.header)} is not one of its first {len(records)} lines"
        fix = Fix({"header": 0}, " for the first line, or ", {"header": None}, "; skiprows= skips lines")
        raise DataError.of(cause, where=where, fix=fix)
    return Start(preamble.without_comment_mark(records[at]), at + 1)


def are_row_names(rows: Sequence[Record]) -> bool:
    """Whether each row starts with a text or a count of its own. That column often has no name."""
    if len(rows) > 1 and _are_row_ids([row.cells[0] for row in rows]):
        return True
    start_with_text = all(row.text.startswith('"') or row.shapes[0] == "word" for row in rows)
    return len(rows) > 1 and start_with_text and len({row.cells[0] for row in rows}) == len(rows)


_FullLineOutcome = Verdict | Literal["skip", "last title", "two headers", "header or title"]

FULL_LINE_RULES: "RuleTable[_FullLine, _FullLineOutcome]" = RuleTable(
    Rule(
        # With the names found already, numbers in a pattern need raise no doubt.
        "values under a header in a comment",
        when=lambda line: line.is_first and line.is_under_commented_header(),
        then="row",
        example=Example("# a,b,c\n0,1,2\n5,3,9\n4,8,1", "header on line 1"),
    ),
    Rule(
        "names above a blank line and what may be a row with a marker",
        when=lambda line: line.is_above_doubtful_header(),
        then="header or title",
        example=Example("name,age\n\nAnn,unknown\nBob,31\nEve,45", "refused: may be a header, or a title"),
    ),
    Rule(
        "notes above a blank line and a header",
        when=lambda line: line.is_above_later_header(after_blank_line=True),
        then="skip",
        example=Example("site,north\n\nage,size\n31,2\n45,7", "header on line 3"),
    ),
    Rule(
        "notes above the names that the options ask for",
        when=lambda line: line.is_above_later_header(after_blank_line=False),
        then="skip",
        example=Example("site,north\nage,size\n31,2\n45,7", "header on line 2", {"label": ["size"]}),
    ),
    Rule(
        # TensorFlow's iris files start with the numbers of rows and features, and the classes.
        "counts and class names",
        when=lambda line: line.gives_counts() and "name" in line.evidence,
        then="skip",
        example=Example("2,3,setosa,other\n6.4,2.8,5.6,1\n5.0,2.3,3.3,0", "rows from line 2"),
    ),
    Rule(
        # Spreadsheets fill a title's line with separators. Without a header below, it may be a row with gaps.
        "padded title above a header",
        when=lambda line: line.is_padded_title_above_header(),
        then="skip",
        example=Example("Survey,,\nage,size,cost\n31,2,5\n45,7,3", "header on line 2"),
    ),
    Rule(
        "padded title above a blank line and rows",
        when=lambda line: line.is_padded_title_above_rows(),
        then="last title",
        example=Example("Survey,,\n,,\n31,2,5\n45,7,3", "rows from line 3"),
    ),
    Rule(
        # In a short file the names below make the columns look like text, and this line like a row of it.
        "words and gaps above names",
        when=lambda line: line.are_words_with_gaps() and line.is_above_second_header(),
        then="two headers",
        example=Example(
            "Body,,Cost,\nage,size,net,tax\n31,2,5,1\n45,7,3,2", "refused: both look like headers"
        ),
    ),
    Rule(
        "a row, by HEADER_RULES",
        when=lambda line: line.verdict == "row",
        then="row",
        example=Example("31,2\n45,7", "rows from line 1"),
    ),
    Rule(
        "in doubt, by HEADER_RULES",
        when=lambda line: line.verdict == "either",
        then="either",
        example=Example("age,2\n31,4\n45,7", "refused: may be a header, or a row"),
    ),
    Rule(
        # The second line may be units, or the names under a row of groups. Only the user knows.
        "names above more names",
        when=lambda line: line.is_above_second_header(),
        then="two headers",
        example=Example("age,size\nyears,cm\n31,2\n45,7", "refused: both look like headers"),
    ),
    Rule(
        "a header, by HEADER_RULES",
        when=otherwise,
        then="header",
        example=Example("age,size\n31,2\n45,7", "header on line 1"),
    ),
)

TEXT_HEADER_RULES: "RuleTable[_AboveText, Literal['header', 'either', 'skip']]" = RuleTable(
    Rule(
        "anything above a line that is unlike the categories below it",
        when=lambda above: above.is_above_sure_header(),
        then="skip",
        example=Example("Pets, May\nname,pet,city\nA,cat,X\nB,cat,Y\nC,cat,Z", "header on line 2"),
    ),
    Rule(
        "a name for each column, right after a comment mark",
        when=lambda above: above.is_marked_header(),
        then="header",
        example=Example("#name,city\nAnn,Oslo\nBob,Rome", "header on line 1"),
    ),
    Rule(
        "a name for each column but the row names, as R writes them",
        when=lambda above: above.names_all_but_row_names(),
        then="header",
        example=Example('"pet","city"\n"Ann","cat","Oslo"\n"Bob","dog","Rome"', "header on line 1"),
    ),
    Rule(
        "a comment with a cell for each column",
        when=lambda above: above.is_comment_as_wide(),
        then="either",
        example=Example("# name,city\nAnn,Oslo\nBob,Rome", "refused: may be a header, or a title"),
    ),
    Rule(
        "too few or too many names",
        when=lambda above: above.has_several_names(),
        then="either",
        example=Example("text,tag\ngood,fun,pos\ndull,bad,neg", "refused: may be a header, or a title"),
    ),
    Rule(
        "one name above texts with commas in them",
        when=lambda above: above.is_name_above_phrases(),
        then="either",
        example=Example("name\nLee, Ann\nRay, Bob", "refused: may be a header, or a title"),
    ),
    Rule(
        "names as a program writes them, above a blank line",
        when=lambda above: above.are_names_set_apart(),
        then="either",
        example=Example("text,tag\n\ngood,fun,pos\ndull,bad,neg", "refused: may be a header, or a title"),
    ),
    Rule(
        "a title or a comment",
        when=otherwise,
        then="skip",
        example=Example("Survey\nname,city\nAnn,Oslo\nBob,Rome", "header on line 2"),
    ),
)

COMMENT_ABOVE_RULES: "RuleTable[_FullLine, Literal['header', 'row', 'skip']]" = RuleTable(
    Rule(
        "a name for each column, as np.savetxt writes them",
        when=lambda first_row: first_row.commented_header is not None,
        then="header",
        example=Example("# age size\n31 2\n45 7", "header on line 1"),
    ),
    Rule(
        "a row that only starts like a comment",
        when=lambda first_row: first_row.is_under_marked_row(),
        then="row",
        example=Example("#ff0000,31\nblue,45\ngreen,27", "rows from line 1"),
    ),
    Rule(
        "any other comment, or none",
        when=otherwise,
        then="skip",
        example=Example("# measured in May\n31,2\n45,7", "rows from line 2"),
    ),
)

# A line that is taken for a row or a header here does not fit the table, and the scan will say so.
OTHER_WIDTH_RULES: "RuleTable[_OtherLine, Literal['header', 'either', 'row', 'counts', 'skip']]" = RuleTable(
    Rule(
        "a comment",
        when=lambda line: line.record.is_comment,
        then="skip",
        example=Example("Survey\n# north, May\n31,2,5\n45,7,3", "rows from line 3"),
    ),
    Rule(
        # It may as well be a title above rows that start with their number.
        "plain words, one fewer than the cells, above a counter",
        when=lambda line: line.may_name_all_but_counter(),
        then="either",
        example=Example("Size\n0,31.5\n1,45.5\n2,27.5", "refused: may be a header, or a title"),
    ),
    Rule(
        "words above a blank line",
        when=lambda line: line.is_above_blank_line and "word" in line.record.shapes and not line.are_names(),
        then="skip",
        example=Example("Survey, north\n\n31,2,5\n45,7,3", "rows from line 3"),
    ),
    Rule(
        "the number of rows, and perhaps of columns",
        when=lambda line: line.row_count is not None,
        then="counts",
        example=Example("2,3\n31,2,5\n45,7,3", "rows from line 2"),
    ),
    Rule(
        "a name for each column but the row names, as R writes them",
        when=lambda line: line.names_all_but_row_names() and not line.has_values,
        then="header",
        example=Example('"age" "size"\n"Ann" 31 2\n"Bob" 45 7', "header on line 1"),
    ),
    Rule(
        "a row that is too short or too long",
        when=lambda line: line.has_values,
        then="row",
        example=Example("18,9\n31,2,5\n45,7,3", "rows from line 1"),
    ),
    Rule(
        # Between spaces, any title has several cells. It counts only if one row is all that contradicts it.
        "a header with too few or too many names",
        when=lambda line: line.record.filled > 1 and (line.separator != " " or len(line.rows) < 2),
        then="header",
        example=Example("age,size\n31,2,5\n45,7,3", "header on line 1"),
    ),
    Rule(
        "names that do not fit the table, or that another mark separates",
        when=lambda line: line.are_names(),
        then="either",
        example=Example("age;size;cost\n31,2,5\n45,7,3", "refused: may be a header, or a title"),
    ),
    Rule(
        "a title",
        when=otherwise,
        then="skip",
        example=Example("Survey\n31,2,5\n45,7,3", "rows from line 2"),
    ),
)


class _Preamble:
    """A file's first records, and the walk over them that applies the rules. `at` is a record's position."""

    def __init__(self, records: Sequence[Record], separator: str, options: ReadOptions, where: str) -> None:
        self.records = records
        self.separator = separator
        self._where = where
        self._own_markers = set(options.na_values)
        self.follows_first_release = options.first_release
        references = [*options.label, *(options.features or ()), *options.drop, *options.text, *options.hash]
        self._asked = {name for name in references if isinstance(name, str) and not name.isdigit()}
        self._asked -= set(options.added_columns)
        # Where every line is marked like a comment, the mark is data: colours, tags, handles.
        self.first_uncommented = next((at for at, record in enumerate(records) if not record.is_comment), 0)
        self.width = _first_table_width(records[self.first_uncommented :])
        # The width without the empty cells that end every line. The first line may be a header, so not that.
        later_rows = self.rows_from(self.first_uncommented)[1:]
        self.filled = max((record.filled for record in later_rows), default=self.width)

    def infer_start(self) -> Start:
        for at in self.full_lines:
            line = _FullLine(self, at)
            outcome = FULL_LINE_RULES.decide(line)
            if outcome == "header":
                return self._confirm_header(line)
            if outcome == "row":
                return self._look_above(line)
            if outcome == "last title":
                return Start(None, at + 1, changes=[_now_a_title(line.record, at)])
            if outcome == "either":
                raise self._header_or_row_error(line)
            if outcome == "two headers":
                raise self._two_headers_error(at + 1)
            if outcome == "header or title":
                raise self._header_or_title_error(line.record, at)
        return Start(None, len(self.records))

    def _confirm_header(self, line: "_FullLine") -> Start:
        """In a table of text any row passes for a header, so the real one must not be skipped as a title."""
        at = line.at
        if line.is_first and at > 0 and line.comparison.rests_on_new_words():
            above = self.records[at - 1]
            outcome = TEXT_HEADER_RULES.decide(_AboveText(self, line))
            if outcome == "header":
                return Start(self.without_comment_mark(above), at, changes=[_no_longer_skipped(above)])
            if outcome == "either":
                raise self._header_or_title_error(above, at - 1)
        return Start(self.without_comment_mark(line.record), at + 1, changes=self._changes_above(at))

    def _changes_above(self, header: int) -> list[Change]:
        """A title that does not start in the first cell used to be taken for the header."""
        for at in self.full_lines:
            record = self.records[at]
            if self.first_after_notes <= at < header and not record.cells[0]:
                return [_now_a_title(record, at)]
        return []

    def _look_above(self, first_row: "_FullLine") -> Start:
        """Above the first full row there may still be a header, or rows that must not be lost."""
        comment = COMMENT_ABOVE_RULES.decide(first_row)
        if comment == "header":
            return Start(first_row.commented_header, first_row.at)
        if comment == "row":
            return Start(None, first_row.at - 1)

        first, promised_rows = first_row.at, None
        rows = self.rows_from(first)
        for at in reversed(range(self.first_uncommented, first)):
            line = _OtherLine(self, at, first, rows)
            outcome = OTHER_WIDTH_RULES.decide(line)
            if outcome == "header":
                return Start(line.record, at + 1, changes=line.changes_as_header())
            if outcome == "either":
                raise self._header_or_title_error(line.record, at)
            if outcome == "row":
                first = at
            if outcome == "counts":
                # Bare numbers may be a short row after all, so the scan has to confirm them.
                promised_rows = None if "word" in line.record.shapes else line.row_count
        return Start(None, first, promised_rows)

    @cached_property
    def full_lines(self) -> list[int]:
        """The positions of the lines that are as wide as the table."""
        positions = range(self.first_uncommented, len(self.records))
        return [at for at in positions if self.is_full(self.records[at])]

    def is_full(self, record: Record) -> bool:
        return len(record.cells) == self.width or self.filled <= record.filled <= self.width

    def rows_from(self, at: int) -> list[Record]:
        return [record for record in self.records[at:] if len(record.cells) == self.width]

    def detector_below(self, at: int) -> "HeaderDetector":
        return HeaderDetector(self.rows_from(at + 1), self._own_markers, self._asked)

    def verdict(self, at: int) -> Verdict:
        return self.detector_below(at).compare(self.records[at]).verdict()

    def follows_blank_line(self, at: int) -> bool:
        return self.records[at].start > self.records[at - 1].stop

    def _are_double_spaced(self, at: int) -> bool:
        """Whether the next lines all follow blank ones, as when a CSV writer doubles its line ends."""
        below = range(at + 1, len(self.records))[:_LINES_FOR_A_PATTERN]
        return len(below) == _LINES_FOR_A_PATTERN and all(map(self.follows_blank_line, below))

    def holds_asked_names(self, at: int) -> bool:
        return holds_all(self.records[at], self._asked)

    @cached_property
    def first_after_notes(self) -> int:
        """A header further down, if a blank line or the options point to it and no row lies above it.

        Without one, this is the first full line.
        """
        lines, first = self.full_lines, self.full_lines[0]
        if self.holds_asked_names(first):
            return first
        for number, at in enumerate(lines[1:-1][:_MOST_TITLE_LINES], start=1):
            record = self.records[at]
            is_set_apart = self.follows_blank_line(at) and not self._are_double_spaced(at)
            if not is_set_apart and not self.holds_asked_names(at):
                continue
            if record.cells == self.records[first].cells or "word" not in record.shapes:
                continue
            detector = self.detector_below(at)
            down_to_here = (self.records[above] for above in lines[: number + 1])
            if all("name" in detector.compare(line).evidence for line in down_to_here):
                return at if self.verdict(at) == "header" else first
        return first

    def is_padded_title(self, record: Record) -> bool:
        """It gives counts, or it leaves well over half of the cells empty.

        One that reaches the last cell may be pandas' header, which has no names for its index.
        """
        most_cells = max(1, self.filled // 2 - 1)
        used_cells = len(record.cells) - record.cells.count("")
        is_centred = record.filled < self.filled and "word" in record.shapes
        if (record.cells[0] or is_centred) and used_cells <= most_cells < self.filled:
            return True
        return self.row_count_in(record) is not None

    def is_written_like_names(self, record: Record) -> bool:
        """A person starts a title with a capital, and puts a space after a comma."""
        if record.is_comment or set(record.shapes) - {"word", "empty"}:
            return False
        text = record.text.strip()
        if record.filled == 1:
            return text.islower() and " " not in text
        if self.separator == " ":
            return "_" in text or "  " in text or "\t" in text or text.islower()
        return self.separator + " " not in text or text.islower()

    def row_count_in(self, record: Record) -> int | None:
        """The number of rows, if this is a line such as `120`, `120,4` or `120,4,setosa,versicolor`."""
        cells = record.cells[: record.filled]
        if not cells or not cells[0].isdecimal() or "number" in record.shapes[2 : record.filled]:
            return None
        if len(cells) == self.width and self.width <= 2:  # every row of so narrow a table looks like this
            return None
        if len(cells) == 1:
            return int(cells[0])
        widths = str(self.filled), str(self.filled - 1)  # with the label, or without
        return int(cells[0]) if cells[1] in widths else None

    def without_comment_mark(self, header: Record) -> Record:
        """np.savetxt puts a # before the names. But a lone # may also name a column of row ids."""
        first, *others = header.cells
        if first == "#" and self.separator == " " and len(others) >= self.filled:
            return replace(header, cells=[cell.rstrip(",") for cell in others])
        if first == "#" or first in self._asked:
            return header
        return replace(header, cells=[first.removeprefix("#").strip(), *others])

    def _header_or_row_error(self, line: "_FullLine") -> DataError:
        record = line.record
        why = "it is numbers in a pattern"
        for column, evidence in enumerate(line.evidence):
            if evidence in ("name", "recurring"):
                why = f"column {column} holds {shown(record.cells[column])}"
                break
        skip_above = {"skiprows": record.line - 1} if line.at else {}
        as_header, as_row = {**skip_above, "header": 0}, {**skip_above, "header": None}
        return DataError.of(
            f"{shown(record.text)} may be a header, or a row: {why}",
            where=f"{self._where}, line {record.line}",
            fix=Fix(as_header, " if it names the columns, or ", as_row, " if it is a row"),
        )

    def _header_or_title_error(self, record: Record, at: int) -> DataError:
        below = self.records[at + 1]
        as_header = Fix("make it name each column")
        may_be_one_cell = self.separator + " " in below.text or numerals.has_decimal_comma(below.text)
        if record.filled == self.filled:
            as_header = Fix({"header": at}, " if it names the columns")
        elif record.filled == 1 and may_be_one_cell:
            as_header = Fix({"sep": "\t"}, " if it names the only column")
        elif record.filled == self.filled - 1 and are_row_names(self.rows_from(at + 1)):
            as_header = Fix({"header": at}, " if it names all columns but a first one of row ids")
        return DataError.of(
            f"{shown(record.text)} may be a header, or a title: the line below it is {shown(below.text)}",
            where=f"{self._where}, line {record.line}",
            fix=Fix(as_header, ", or ", {"skiprows": record.line}, " if it is a title"),
        )

    def _two_headers_error(self, at: int) -> DataError:
        second = self.records[at]
        above = second.line - 1
        further = takewhile(self.goes_on_with_header, range(at + 1, len(self.records) - 1))
        lines = [above, *(self.records[below].line - 1 for below in further)]
        leaves_out = " leaves it out" if len(lines) == 1 else " leaves out all but the first"
        return DataError.of(
            f"this line and the one above both look like headers: {shown(second.text)}",
            where=f"{self._where}, line {second.line}",
            fix=Fix({"skiprows": lines}, f"{leaves_out}, and ", {"skiprows": above}, " the lines above"),
        )

    def goes_on_with_header(self, at: int) -> bool:
        """More names and no values. Under several headers, pandas gives its index's name a line to itself."""
        record = self.records[at]
        if not self.is_full(record) or "number" in record.shapes:
            return False
        comparison = self.detector_below(at).compare(record)
        names_the_index = record.filled == 1 and not self.records[at - 1].cells[0]
        has_names = comparison.count("name") >= min(record.filled, _FEWEST_SURE_NAMES)
        return (has_names or names_the_index) and comparison.count("fitting") == 0


class _FullLine:
    """What FULL_LINE_RULES and COMMENT_ABOVE_RULES ask about a line that is as wide as the table."""

    def __init__(self, preamble: _Preamble, at: int) -> None:
        self._preamble = preamble
        self.at = at
        self.record: Record = preamble.records[at]
        self.is_first: bool = at == preamble.full_lines[0]

    @cached_property
    def comparison(self) -> Comparison:
        return self._preamble.detector_below(self.at).compare(self.record)

    @property
    def evidence(self) -> list[Evidence]:
        return self.comparison.evidence

    @cached_property
    def verdict(self) -> Verdict:
        return self.comparison.verdict()

    def gives_counts(self) -> bool:
        return self._preamble.row_count_in(self.record) is not None

    def is_under_commented_header(self) -> bool:
        if self.commented_header is None:
            return False
        return "fitting" in self.evidence and "name" not in self.evidence

    def is_above_later_header(self, *, after_blank_line: bool) -> bool:
        header = self._preamble.first_after_notes
        return self.at < header and self._preamble.follows_blank_line(header) == after_blank_line

    def is_above_doubtful_header(self) -> bool:
        """Whether it passes for the header itself, and only one word speaks for the line below the blank."""
        preamble, below = self._preamble, self.at + 1
        if not self.is_first or preamble.first_after_notes != below or preamble.holds_asked_names(below):
            return False
        if self.record.filled < preamble.filled or not preamble.is_written_like_names(self.record):
            return False
        later = _FullLine(preamble, below)
        cells = zip(later.record.cells, later.evidence, strict=False)
        names = {cell for cell, evidence in cells if evidence == "name"}
        return len(names) < _FEWEST_SURE_NAMES and self.verdict == "header"

    def is_padded_title_above_header(self) -> bool:
        preamble = self._preamble
        if not preamble.is_padded_title(self.record):
            return False
        lines = [at for at in preamble.full_lines if at >= preamble.first_after_notes]
        for at in lines[:_MOST_TITLE_LINES]:
            if at > self.at and not preamble.is_padded_title(preamble.records[at]):
                has_row_below = at < lines[-1]
                return has_row_below and preamble.verdict(at) == "header"
        return False

    def is_padded_title_above_rows(self) -> bool:
        """A recipe of release 0.1.0 has it as the first column's name."""
        preamble, below = self._preamble, self.at + 1
        if self.record.filled > 1 or preamble.filled == 1 or below not in preamble.full_lines:
            return False
        if preamble.follows_first_release or preamble.holds_asked_names(self.at):
            return False
        return (
            preamble.follows_blank_line(below)
            and "name" in self.evidence
            and preamble.verdict(below) == "row"
        )

    def are_words_with_gaps(self) -> bool:
        return set(self.record.shapes) == {"word", "empty"}

    def is_above_second_header(self) -> bool:
        preamble, below = self._preamble, self.at + 1
        if below + 1 >= len(preamble.records):
            return False
        second = preamble.records[below]
        if not preamble.is_full(second) or second.cells == self.record.cells:
            return False
        # One word may be a marker in the first row, unless it is all that stands under a sentence.
        is_under_sentence = preamble.width == 1 and " " in self.record.text
        fewest_names = 1 if is_under_sentence else _FEWEST_SURE_NAMES
        # In a short file, a third header would make the columns look like text.
        last_header = below
        has_rows_left = below + _LINES_FOR_A_PATTERN < len(preamble.records)
        if preamble.width > 1 and has_rows_left and preamble.goes_on_with_header(below + 1):
            last_header = below + 1
        comparison = preamble.detector_below(last_header).compare(second)
        if (
            "" in self.record.cells[: preamble.filled]
            and comparison.count_above_categories() == second.filled
        ):
            return True  # names above a table of text, under a title or the names of groups
        return comparison.count("name") >= fewest_names and comparison.count("fitting") == 0

    @cached_property
    def commented_header(self) -> Record | None:
        """The comment just above this line, if it has a name for each column."""
        preamble, above = self._preamble, self.at - 1
        if above < 0 or not preamble.records[above].is_comment:
            return None
        header = preamble.without_comment_mark(preamble.records[above])
        if self._is_sentence(header) or not preamble.is_full(header):
            return None
        if preamble.detector_below(above).compare(header).verdict() == "row":
            return None
        return header

    def _is_sentence(self, comment: Record) -> bool:
        """A remark may happen to have as many words as the table has columns."""
        preamble = self._preamble
        if preamble.width == 1:
            return " " in comment.cells[0]
        if preamble.separator == " " and comment.cells[0] == "#":
            # The # would be the first name, which makes sense only above row ids.
            return not _are_row_ids([record.cells[0] for record in preamble.records[self.at :]])
        return False

    def is_under_marked_row(self) -> bool:
        """Whether the last of the comments that open the file is a row, such as `#ff0000,31`."""
        preamble, above = self._preamble, self.at - 1
        if above < 0 or self.at != preamble.first_uncommented:
            return False
        comment = preamble.records[above]
        after_mark = comment.text[1:2]
        if not preamble.is_full(comment) or after_mark in ("", " ", "#", "/"):
            return False
        comparison = preamble.detector_below(above).compare(comment)
        return "fitting" in comparison.evidence or comparison.verdict() == "row"


class _AboveText:
    """What TEXT_HEADER_RULES ask about the line above one that seems to be the header of a table of text."""

    def __init__(self, preamble: _Preamble, line: _FullLine) -> None:
        self._preamble, self._line = preamble, line
        self._record = preamble.records[line.at - 1]
        self._is_adjacent = not preamble.follows_blank_line(line.at) and not self._record.is_comment

    def is_marked_header(self) -> bool:
        return self.is_comment_as_wide() and self._record.text[1:2] not in (" ", "#", "/")

    def is_comment_as_wide(self) -> bool:
        preamble, record = self._preamble, self._record
        if not record.is_comment or preamble.separator + " " in record.text or preamble.separator == " ":
            return False
        return record.filled == preamble.filled > 1 and not preamble.follows_blank_line(self._line.at)

    def names_all_but_row_names(self) -> bool:
        """R quotes them, or separates them by tabs. Other rows may just have a comma too many."""
        preamble, record = self._preamble, self._record
        is_like_r = record.text.startswith('"') or preamble.separator == "\t"
        if not self._is_adjacent or not is_like_r or not 1 < record.filled == preamble.filled - 1:
            return False
        return are_row_names(preamble.rows_from(self._line.at))

    def is_above_sure_header(self) -> bool:
        return self._line.comparison.count_above_categories() > 0

    def has_several_names(self) -> bool:
        if self._preamble.separator == " " or not self._is_adjacent:
            return False
        return self._record.filled > 1 and set(self._record.shapes) <= {"word", "empty"}

    def is_name_above_phrases(self) -> bool:
        separator = self._preamble.separator
        return self._is_adjacent and separator == "," and ", " in self._line.record.text

    def are_names_set_apart(self) -> bool:
        preamble = self._preamble
        return preamble.follows_blank_line(self._line.at) and preamble.is_written_like_names(self._record)


def _now_a_title(record: Record, at: int) -> Change:
    return Change(f"line {record.line} has come to be read as a title", Fix("load it with ", {"header": at}))


def _no_longer_skipped(header: Record) -> Change:
    step = Fix("load it with ", {"skiprows": header.line})
    return Change(f"line {header.line} has come to be read as the header", step)


class _OtherLine:
    """What OTHER_WIDTH_RULES ask about a line above the first row."""

    def __init__(self, preamble: _Preamble, at: int, first_row: int, rows: Sequence[Record]) -> None:
        self._preamble = preamble
        self._first_row = first_row
        self._is_next_to_rows = at == first_row - 1
        self.record: Record = preamble.records[at]
        self.rows: Sequence[Record] = rows
        self.separator: str = preamble.separator
        self.is_above_blank_line: bool = preamble.follows_blank_line(at + 1)

    @cached_property
    def row_count(self) -> int | None:
        return self._preamble.row_count_in(self.record)

    @cached_property
    def has_values(self) -> bool:
        detector = self._preamble.detector_below(self._first_row - 1)
        return "fitting" in detector.compare(self.record).evidence

    def names_all_but_row_names(self) -> bool:
        names = self.record.filled
        fewest_names = 1 if self.record.text.startswith('"') else 2  # one bare word is a title
        return names == self._preamble.filled - 1 and names >= fewest_names and are_row_names(self.rows)

    def may_name_all_but_counter(self) -> bool:
        record = self.record
        if not self._is_next_to_rows or self.is_above_blank_line or set(record.shapes) != {"word"}:
            return False
        if record.filled != self._preamble.filled - 1 or record.text.startswith('"') or self.are_names():
            return False
        if all(numerals.has_decimal_comma(row.text) for row in self.rows):
            return False  # it may also be one column, and dialect.py says so
        could_be_title = self.separator == " " or (record.filled == 1 and " " not in record.text)
        return could_be_title and len(self.rows) >= _LINES_FOR_A_PATTERN and self._are_above_counter()

    def _are_above_counter(self) -> bool:
        return _are_row_ids([row.cells[0] for row in self.rows])

    def are_names(self) -> bool:
        """Whether it is written as a program writes names, and not as a person writes a title."""
        record, width = self.record, self._preamble.filled
        if not self._is_next_to_rows or set(record.shapes) - {"word", "empty"}:
            return False
        if record.filled == 1:
            return width > 1 and (_has_other_separator(record.text, width) or self._may_name_whole_lines())
        if self.separator == " " and 2 * record.filled < width:
            return False
        return self._preamble.is_written_like_names(record)

    def _may_name_whole_lines(self) -> bool:
        """The commas below may belong to texts or to decimals. Above several numbers, one word is a title."""
        if not self.is_above_blank_line or not self._preamble.is_written_like_names(self.record):
            return False
        return all("word" in row.shapes or numerals.has_decimal_comma(row.text) for row in self.rows)

    def changes_as_header(self) -> list[Change]:
        """Where it used to be skipped as a title. Anywhere else, it was the header or was refused."""
        is_over_bare_counter = self._are_above_counter() and not self.rows[0].text.startswith('"')
        if self.is_above_blank_line or (self.separator == " " and is_over_bare_counter):
            return [_no_longer_skipped(self.record)]
        return []


def _has_other_separator(line: str, width: int) -> bool:
    """Whether a mark cuts it into as many names as the table has columns. A title starts with a capital."""
    if line.islower() and len(line.split()) == width:
        return True
    return any(line.count(mark) == width - 1 and mark + " " not in line for mark in ",;|\t")


def _are_row_ids(cells: Sequence[str]) -> bool:
    """Whether they count up from 0 or 1."""
    if not all(map(str.isdecimal, cells)) or int(cells[0]) > 1:
        return False
    return all(int(later) == int(earlier) + 1 for earlier, later in pairwise(cells))


def _first_table_width(records: Sequence[Record]) -> int:
    """The usual width, unless rows of another come first: those must not pass for a title."""
    usual = usual_width(records)
    for width, same_width in groupby(records, lambda record: len(record.cells)):
        if width == usual:
            break
        if _look_like_rows(list(same_width), width):
            return width
    return usual


def _look_like_rows(lines: Sequence[Record], width: int) -> bool:
    if len(lines) < 2 or width < 2:
        return False
    if any("word" not in line.shapes for line in lines):
        return True
    # Two cells with a number may be a note such as `rate,50`.
    return width > 2 and sum("number" in line.shapes for line in lines) >= 2
