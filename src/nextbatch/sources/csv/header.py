"""Where a file's rows start, and which line names its columns. A line that may be a row is never skipped.

The preamble is all that stands above the first row: comments, titles, a line of counts, the header.
Five tables of rules take it apart:

    FULL_LINE_RULES      walk down the lines that are as wide as the table, to the header or the first row
    HEADER_RULES         tell whether one line is names or a row, by comparing it with the rows below
    NUMBER_RULES         tell whether numbers in that line are names, as in `0,1,2` or `2019,2020`
    COMMENT_ABOVE_RULES  if a row came first: what the comment just above it is
    OTHER_WIDTH_RULES    and then what the lines of other widths above it are
"""

from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import groupby, pairwise
from typing import Literal

from nextbatch.core.errors import DataError, Fix, shown
from nextbatch.core.options import ROW_ID_NAMES, ReadOptions
from nextbatch.sources.csv.records import Record, Shape
from nextbatch.sources.csv.rule_tables import Example, Rule, RuleTable, otherwise
from nextbatch.sources.csv.separators import usual_width

Verdict = Literal["header", "row", "either"]  # "either" is refused, so that the user says which

# What one cell of a line suggests, given the cells below it.
Evidence = Literal[
    "name",  # it cannot be a value of its column, such as a word above numbers
    "fitting",  # a number, date or list that could be a value of its column
    "recurring",  # a word above words, which comes again among them
    "new word",  # a word above words, which does not
    "gap",  # an empty cell above numbers, dates or lists
    "nothing",  # an empty cell above words or empty cells
]

# These bound the time that a guess takes, however long or wide the file is.
_MOST_TITLE_LINES = 100
_MOST_ROWS_COMPARED = 100
_MOST_CELLS_COMPARED = 4000
_MOST_NUMBERS_COMPARED = 50

_FEWEST_ROWS_COMPARED = 2  # one row shows no pattern
_ROWS_PER_STRAY_WORD = 10  # a column with fewer words than one in ten is still numeric
_YEARS = range(1800, 2101)  # those that tables have a column for, forecasts included
_LONG_SERIES = 8  # so many measurements are in order by chance in one row of 20,000


@dataclass(frozen=True)
class Start:
    header: Record | None
    first_row: int  # among the records; past them if there is no row
    promised_rows: int | None = None  # by a line of counts that only the rows' number tells from a short row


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
    """Whether each row starts with a text of its own. R, and gene tables, give that column no name."""
    start_with_text = all(row.text.startswith('"') or row.shapes[0] == "word" for row in rows)
    return len(rows) > 1 and start_with_text and len({row.cells[0] for row in rows}) == len(rows)


FULL_LINE_RULES: "RuleTable[_FullLine, Verdict | Literal['skip', 'two headers']]" = RuleTable(
    Rule(
        # With the names found already, numbers in a pattern need raise no doubt.
        "values under a header in a comment",
        when=lambda line: line.is_first and line.is_under_commented_header(),
        then="row",
        example=Example("# a,b,c\n0,1,2\n5,3,9\n4,8,1", "header on line 1"),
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

HEADER_RULES: "RuleTable[_Comparison, Verdict]" = RuleTable(
    Rule(
        "it holds every name that the options ask for",
        when=lambda line: line.holds_asked_names,
        then="header",
        example=Example("size,7\n31,2\n45,7", "header on line 1", {"label": ["size"]}),
    ),
    Rule(
        "more of its words come again below than are names",
        when=lambda line: line.count("recurring") > line.count("name"),
        then="row",
        example=Example("red,Oslo\nblue,Rome\nred,Bern", "rows from line 1"),
    ),
    Rule(
        "values, and no row to compare them with",
        when=lambda line: line.count("fitting") > 0 and not line.has_rows_below,
        then="row",
        example=Example("Ann,Oslo,31", "rows from line 1"),
    ),
    Rule(
        "mostly names",
        when=lambda line: line.count("name") > line.count("recurring") + line.count("fitting"),
        then="header",
        example=Example("age,size,7\n31,2,5\n45,7,3", "header on line 1"),
    ),
    Rule(
        # One word among numbers may be a marker for a missing value, but two hardly are.
        "as many names as values, and at least two",
        when=lambda line: line.count("name") == line.count("fitting") >= 2,
        then="header",
        example=Example("age,size,7,3\n31,2,5,1\n45,7,3,8", "header on line 1"),
    ),
    Rule(
        "a name beside numbers that may be names",
        when=lambda line: line.count("name") > 0 and line.verdict_on_numbers != "row",
        then="header",
        example=Example("0,1,2,label\n5,3,9,1\n4,8,1,0", "header on line 1"),
    ),
    Rule(
        "a name among values",
        when=lambda line: line.count("name") > 0,
        then="either",
        example=Example("7,unknown,3\n31,2,5\n45,7,3", "refused: column 1 holds 'unknown'"),
    ),
    Rule(
        "numbers that are names, by NUMBER_RULES",
        when=lambda line: line.verdict_on_numbers == "header",
        then="header",
        example=Example("0,1,2\n0.5,0.3,0.9\n0.4,0.8,0.1", "header on line 1"),
    ),
    Rule(
        "numbers in doubt, by NUMBER_RULES",
        when=lambda line: line.verdict_on_numbers == "either",
        then="either",
        example=Example("0,1,2\n5,3,9\n4,8,1", "refused: numbers in a pattern"),
    ),
    Rule(
        "values that fit their columns",
        when=lambda line: line.count("fitting") > 0,
        then="row",
        example=Example("Ann,31\nBob,45\nEve,27", "rows from line 1"),
    ),
    Rule(
        "new words above text",
        when=lambda line: line.count("new word") > 0 and line.count("gap") == 0,
        then="header",
        example=Example("colour,city\nred,Oslo\nblue,Rome", "header on line 1"),
    ),
    Rule(
        # pandas leaves the name of its index empty.
        "new words, and a gap only above an index",
        when=lambda line: line.count("new word") > 0 and line.count("gap") == 1 and line.has_unnamed_index(),
        then="header",
        example=Example(",colour\n0,red\n1,blue", "header on line 1"),
    ),
    Rule(
        "gaps where a header would have names",
        when=otherwise,
        then="row",
        example=Example("Ann,,Oslo\nBob,45,Rome\nEve,27,Bern", "rows from line 1"),
    ),
)

NUMBER_RULES: "RuleTable[_Numbers, Verdict]" = RuleTable(
    Rule(
        "no numbers, or no other row to compare them with",
        when=lambda numbers: numbers.count == 0 or not numbers.rows,
        then="row",
        example=Example("0,1,2\n0,1,2", "rows from line 1"),
    ),
    Rule(
        "in no order",
        when=lambda numbers: not numbers.count_from_zero and not numbers.are_monotonic,
        then="row",
        example=Example("1990,2005,1970\n3,5,2\n4,1,8", "rows from line 1"),
    ),
    Rule(
        "pandas' column numbers, beside its unnamed index",
        when=lambda numbers: numbers.count_from_zero and numbers.are_beside_row_id(),
        then="header",
        example=Example(",0,1\n7,5,3\n2,4,8", "header on line 1"),
    ),
    Rule(
        "whole numbers beside an unnamed index that counts the rows",
        when=lambda numbers: numbers.are_beside_row_id() and numbers.are_whole_above_row_counter(),
        then="header",
        example=Example(",10,20\n0,15,13\n1,14,18", "header on line 1"),
    ),
    Rule(
        "years above other numbers",
        when=lambda numbers: numbers.are_years and numbers.are_unlike_their_columns,
        then="header",
        example=Example("country,2019,2020\nPeru,3.5,4.1\nMali,2.2,2.9", "header on line 1"),
    ),
    Rule(
        "a long series unlike its columns, such as wavelengths",
        when=lambda numbers: numbers.are_foreign_series() and numbers.count >= _LONG_SERIES,
        then="header",
        example=Example(
            "400,410,420,430,440,450,460,470\n.1,.3,.2,.5,.4,.1,.3,.2\n.2,.1,.4,.3,.6,.2,.1,.5",
            "header on line 1",
        ),
    ),
    Rule(
        "a short series unlike its columns",
        when=lambda numbers: numbers.are_foreign_series(),
        then="either",
        example=Example("400,410,420\n0.1,0.3,0.2\n0.2,0.1,0.4", "refused: numbers in a pattern"),
    ),
    Rule(
        # The rules below this one are all about `0,1,2`: pandas' header, but also many a made-up first row.
        "in order, but not counting from 0",
        when=lambda numbers: not numbers.count_from_zero,
        then="row",
        example=Example("1,2,3\n5,3,9\n4,8,1", "rows from line 1"),
    ),
    Rule(
        "0,1 with one of them above text",
        when=lambda numbers: numbers.count >= 2 and numbers.stand_above_text(),
        then="header",
        example=Example("0,1\nAnn,3\nBob,5", "header on line 1"),
    ),
    Rule(
        "0,1,2 above fractions",
        when=lambda numbers: numbers.count >= 3 and numbers.are_unlike_their_columns,
        then="header",
        example=Example("0,1,2\n0.5,0.3,0.9\n0.4,0.8,0.1", "header on line 1"),
    ),
    Rule(
        # A curve may well start at the point (0, 1).
        "0 or 0,1 above fractions",
        when=lambda numbers: numbers.are_unlike_their_columns,
        then="either",
        example=Example("0,1\n0.1,0.9\n0.2,0.8", "refused: numbers in a pattern"),
    ),
    Rule(
        "a lone 0, or a count that starts again, above whole numbers",
        when=lambda numbers: not numbers.are_monotonic,
        then="row",
        example=Example("0,1,0\n1,1,0\n0,0,1", "rows from line 1"),
    ),
    Rule(
        # Any table of flags is likely to start so.
        "0,1 above whole numbers, with no name beside it",
        when=lambda numbers: numbers.count < 3 and not numbers.are_beside_name,
        then="row",
        example=Example("0,1\n1,1\n1,0", "rows from line 1"),
    ),
    Rule(
        # A header that is taken for one is skipped wherever it comes again, so the row would be lost.
        "0,1,2 twice in a row",
        when=lambda numbers: numbers.come_twice,
        then="either",
        example=Example("0,1,2\n0,1,2\n3,4,5", "refused: numbers in a pattern"),
    ),
    Rule(
        "0,1,2,3 above numbers that stay smaller",
        when=lambda numbers: numbers.outgrow_the_rows(),
        then="header",
        example=Example("0,1,2,3\n0,1,1,0\n1,0,0,1\n1,1,0,1\n0,0,1,0", "header on line 1"),
    ),
    Rule(
        "0,1,2 above a row that counts too, as np.arange makes them",
        when=lambda numbers: numbers.count >= 3 and numbers.have_evenly_spaced_row(),
        then="row",
        example=Example("0,1,2\n3,4,5\n6,7,8", "rows from line 1"),
    ),
    Rule(
        "a long count from 0",
        when=lambda numbers: numbers.count >= _LONG_SERIES,
        then="header",
        example=Example("0,1,2,3,4,5,6,7\n5,3,9,1,4,4,8,2\n4,8,1,7,2,9,3,3", "header on line 1"),
    ),
    Rule(
        "a short count from 0",
        when=otherwise,
        then="either",
        example=Example("0,1,2\n5,3,9\n4,8,1", "refused: numbers in a pattern"),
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
OTHER_WIDTH_RULES: "RuleTable[_OtherLine, Literal['header', 'row', 'counts', 'skip']]" = RuleTable(
    Rule(
        "a comment",
        when=lambda line: line.record.is_comment,
        then="skip",
        example=Example("Survey\n# north, May\n31,2,5\n45,7,3", "rows from line 3"),
    ),
    Rule(
        "words above a blank line",
        when=lambda line: line.is_above_blank_line and "word" in line.record.shapes,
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
        references = [*options.label, *(options.features or ()), *options.drop, *options.text, *options.hash]
        self._asked = {name for name in references if isinstance(name, str) and not name.isdigit()}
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
                return Start(self.without_comment_mark(line.record), at + 1)
            if outcome == "row":
                return self._look_above(line)
            if outcome == "either":
                raise self._header_or_row_error(line)
            if outcome == "two headers":
                raise self._two_headers_error(self.records[at + 1])
        return Start(None, len(self.records))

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
                return Start(line.record, at + 1)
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

    def detector_below(self, at: int) -> "_HeaderDetector":
        return _HeaderDetector(self.rows_from(at + 1), self._own_markers, self._asked)

    def verdict(self, at: int) -> Verdict:
        return self.detector_below(at).compare(self.records[at]).verdict()

    def follows_blank_line(self, at: int) -> bool:
        return self.records[at].start > self.records[at - 1].stop

    def holds_asked_names(self, at: int) -> bool:
        return _holds_all(self.records[at], self._asked)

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
            if not self.follows_blank_line(at) and not self.holds_asked_names(at):
                continue
            if record.cells == self.records[first].cells or "word" not in record.shapes:
                continue
            detector = self.detector_below(at)
            down_to_here = (self.records[above] for above in lines[: number + 1])
            if all("name" in detector.compare(line).evidence for line in down_to_here):
                return at if self.verdict(at) == "header" else first
        return first

    def is_padded_title(self, record: Record) -> bool:
        """It gives counts, or it starts in the first cell and leaves well over half of the cells empty."""
        most_cells = max(1, self.filled // 2 - 1)
        used_cells = len(record.cells) - record.cells.count("")
        if record.cells[0] and used_cells <= most_cells < self.filled:
            return True
        return self.row_count_in(record) is not None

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

    def _two_headers_error(self, second: Record) -> DataError:
        above = second.line - 1
        return DataError.of(
            f"this line and the one above both look like headers: {shown(second.text)}",
            where=f"{self._where}, line {second.line}",
            fix=Fix({"skiprows": [above]}, " leaves it out, and ", {"skiprows": above}, " the lines above"),
        )


class _FullLine:
    """What FULL_LINE_RULES and COMMENT_ABOVE_RULES ask about a line that is as wide as the table."""

    def __init__(self, preamble: _Preamble, at: int) -> None:
        self._preamble = preamble
        self.at = at
        self.record: Record = preamble.records[at]
        self.is_first: bool = at == preamble.full_lines[0]

    @cached_property
    def _comparison(self) -> "_Comparison":
        return self._preamble.detector_below(self.at).compare(self.record)

    @property
    def evidence(self) -> list[Evidence]:
        return self._comparison.evidence

    @cached_property
    def verdict(self) -> Verdict:
        return self._comparison.verdict()

    def gives_counts(self) -> bool:
        return self._preamble.row_count_in(self.record) is not None

    def is_under_commented_header(self) -> bool:
        if self.commented_header is None:
            return False
        return "fitting" in self.evidence and "name" not in self.evidence

    def is_above_later_header(self, *, after_blank_line: bool) -> bool:
        header = self._preamble.first_after_notes
        return self.at < header and self._preamble.follows_blank_line(header) == after_blank_line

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

    def is_above_second_header(self) -> bool:
        preamble, below = self._preamble, self.at + 1
        if below + 1 >= len(preamble.records):
            return False
        second = preamble.records[below]
        if not preamble.is_full(second) or second.cells == self.record.cells:
            return False
        # One word may be a marker in the first row, unless it is all that stands under a sentence.
        is_under_sentence = preamble.width == 1 and " " in self.record.text
        fewest_names = 1 if is_under_sentence else 2
        evidence = preamble.detector_below(below).compare(second).evidence
        return evidence.count("name") >= fewest_names and "fitting" not in evidence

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


class _OtherLine:
    """What OTHER_WIDTH_RULES ask about a line above the first row."""

    def __init__(self, preamble: _Preamble, at: int, first_row: int, rows: Sequence[Record]) -> None:
        self._preamble = preamble
        self._first_row = first_row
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


class _HeaderDetector:
    """Holds a sample of the rows below some place in the file, to compare lines with."""

    def __init__(self, below: Sequence[Record], own_markers: Set[str], asked_names: Set[str]) -> None:
        """`below` are rows of the table's width. The last ones count, since titles come first."""
        self._own_markers = own_markers
        self.asked_names = asked_names
        self.next_cells: list[str] | None = None
        self.sample: Sequence[Record] = []
        if below:
            self.next_cells = below[0].cells
            affordable = min(_MOST_ROWS_COMPARED, _MOST_CELLS_COMPARED // len(below[0].cells))
            self.sample = below[-max(_FEWEST_ROWS_COMPARED, affordable) :]

    def compare(self, line: Record) -> "_Comparison":
        return _Comparison(self, line)

    def shapes_of(self, record: Record) -> list[Shape]:
        """The shapes of its cells, where those in `na_values` count as empty."""
        if not self._own_markers:
            return record.shapes
        both = zip(record.cells, record.shapes, strict=True)
        return ["empty" if cell in self._own_markers else shape for cell, shape in both]


class _Comparison:
    """What HEADER_RULES ask about a line and the rows below it."""

    def __init__(self, detector: _HeaderDetector, line: Record) -> None:
        self._detector = detector
        self._line = line
        self._rows = [row for row in detector.sample if row.cells != line.cells]  # a header may come again
        self.has_rows_below: bool = bool(detector.sample)
        self.holds_asked_names: bool = _holds_all(line, detector.asked_names)

    def verdict(self) -> Verdict:
        return HEADER_RULES.decide(self)

    def count(self, evidence: Evidence) -> int:
        return self._counts[evidence]

    @cached_property
    def _counts(self) -> Counter[Evidence]:
        return Counter(self.evidence)

    @cached_property
    def evidence(self) -> list[Evidence]:
        """For each column; or, with no row to compare with, for each cell that is not empty."""
        shapes = self._detector.shapes_of(self._line)
        if not self._rows:
            return ["name" if shape == "word" else "fitting" for shape in shapes if shape != "empty"]
        columns = zip(*map(self._detector.shapes_of, self._rows), strict=True)
        evidence = list(map(_evidence_of_cell, shapes, columns))
        for column, kind in enumerate(evidence):
            if kind == "new word" and self._comes_again(column):
                evidence[column] = "recurring"
        if len(evidence) == 1 and self._is_usual_in_lone_column(evidence[0]):
            return ["recurring"]
        return evidence

    def _comes_again(self, column: int) -> bool:
        cell = self._line.cells[column]
        return any(row.cells[column] == cell for row in self._rows)

    def _is_usual_in_lone_column(self, evidence: Evidence) -> bool:
        """In one column, a word that comes again among words, or often, is no repeated header."""
        copies = len(self._detector.sample) - len(self._rows)
        if evidence == "new word":
            return copies > 0
        return copies > 1 + len(self._rows) // _ROWS_PER_STRAY_WORD

    @cached_property
    def verdict_on_numbers(self) -> Verdict:
        if self.count("fitting") == 0 or self.count("recurring") > 0:
            return "row"
        numbers = _Numbers(
            self._line,
            self._rows,
            are_beside_name=self.count("name") > 0,
            come_twice=self._detector.next_cells == self._line.cells,
        )
        return NUMBER_RULES.decide(numbers)

    def has_unnamed_index(self) -> bool:
        if self.evidence[0] != "gap" or self._line.cells[0]:
            return False
        return all(row.cells[0].isdecimal() for row in self._rows)


@lru_cache(4096)  # the columns of a wide file are mostly alike
def _evidence_of_cell(shape: Shape, below: tuple[Shape, ...]) -> Evidence:
    kinds = set(below) - {"empty"}
    if shape == "empty":
        return "gap" if kinds - {"word"} else "nothing"
    if shape == "word":
        has_few_words = below.count("word") * _ROWS_PER_STRAY_WORD < len(below)
        return "name" if kinds and has_few_words else "new word"
    if shape == "value" and kinds == {"number"}:  # such as a date above measurements
        return "name"
    return "fitting"


class _Numbers:
    """What NUMBER_RULES ask about the numbers in a line."""

    def __init__(
        self, line: Record, rows: Sequence[Record], *, are_beside_name: bool, come_twice: bool
    ) -> None:
        self._line = line
        self._columns = [column for column, shape in enumerate(line.shapes) if shape == "number"]
        self.count: int = len(self._columns)
        self.rows: Sequence[Record] = rows
        self.are_beside_name: bool = are_beside_name
        self.come_twice: bool = come_twice

    @cached_property
    def count_from_zero(self) -> bool:
        """Perhaps twice, as after `pd.concat([x, y], axis=1)`."""
        expected, has_restarted = 0, False
        for column in self._columns:
            cell = self._line.cells[column]
            if cell == "0" and expected >= 2 and not has_restarted:
                expected, has_restarted = 0, True
            if cell != str(expected):
                return False
            expected += 1
        return True

    @cached_property
    def are_monotonic(self) -> bool:
        """Whether there are at least two, and they only rise or only fall."""
        rises = {later > earlier for earlier, later in pairwise(self._values)}
        return len(rises) == 1 and len(set(self._values)) == len(self._values)

    @cached_property
    def are_years(self) -> bool:
        return self.count > 1 and all(value.is_integer() and int(value) in _YEARS for value in self._values)

    def are_foreign_series(self) -> bool:
        """Whether they are a series of their own above other numbers. Years and counts have other rules."""
        if self.count_from_zero or self.are_years or len(self.rows) < _FEWEST_ROWS_COMPARED:
            return False
        # Two numbers are always in order, and three often are, so those must also be evenly spaced.
        is_series = self.count > 3 or (self.count == 3 and _is_evenly_spaced(self._values))
        return is_series and self.are_unlike_their_columns

    def are_beside_row_id(self) -> bool:
        return self._line.cells[0] in ROW_ID_NAMES and all(row.cells[0] for row in self.rows)

    def are_whole_above_row_counter(self) -> bool:
        ids = [row.cells[0] for row in self.rows]
        if len(ids) < _FEWEST_ROWS_COMPARED or not ids[0].isdecimal():
            return False
        if not all(self._line.cells[column].isdecimal() for column in self._columns):
            return False
        return all(cell == str(number) for number, cell in enumerate(ids, start=int(ids[0])))

    def stand_above_text(self) -> bool:
        return any(
            all(row.shapes[column] in ("word", "value") for row in self.rows) for column in self._columns
        )

    def outgrow_the_rows(self) -> bool:
        """Whether the count's last two numbers are larger than any below. Under 4 by 4, chance does that."""
        below = self._complete_rows
        if self.count < 4 or len(below) < 4:
            return False
        return max(map(max, below)) < self.count - 2

    def have_evenly_spaced_row(self) -> bool:
        for numbers in self._complete_rows:
            # A row may have an id and a label at its ends. Four numbers between them still show a pattern.
            middle = numbers[1:-1] if self.count >= 6 else numbers
            if _is_evenly_spaced(middle):
                return True
        return False

    @cached_property
    def are_unlike_their_columns(self) -> bool:
        """Two in three suffice, since a few columns may happen to hold numbers like their names."""
        step = 1 + self.count // _MOST_NUMBERS_COMPARED
        columns, values = self._columns[::step], self._values[::step]
        unlike = sum(map(self._is_unlike_column, columns, values))
        return 3 * unlike >= 2 * len(columns)

    def _is_unlike_column(self, column: int, value: float) -> bool:
        below = [row.cells[column].lstrip("-") for row in self.rows if row.shapes[column] != "empty"]
        if not below:
            return False
        if self._line.cells[column].isdecimal() and not any(map(str.isdecimal, below)):
            return True  # a whole number above fractions
        digits = max(len(cell.replace(",", ".").partition(".")[0]) for cell in below)
        if abs(value) >= 10.0 ** min(digits + 1, 99):  # the cap keeps long texts from overflowing a float
            return True  # two digits longer than any number below
        return value in _YEARS and digits != 4

    @cached_property
    def _values(self) -> list[float]:
        return self._numbers_in(self._line)

    @cached_property
    def _complete_rows(self) -> list[list[float]]:
        """The numbers of those rows that have one wherever the line has."""
        return [numbers for numbers in map(self._numbers_in, self.rows) if len(numbers) == self.count]

    def _numbers_in(self, row: Record) -> list[float]:
        cells, shapes = row.cells, row.shapes
        return [_to_float(cells[at]) for at in self._columns if at < len(cells) and shapes[at] == "number"]


def _to_float(number: str) -> float:
    """Of a cell that has the shape of a number. Fortran writes 1.0D+00."""
    bare = number.strip("' \t\u00a0").lower()
    return float(bare.replace(",", ".").replace("\u2212", "-").replace("d", "e"))


def _is_evenly_spaced(values: Sequence[float]) -> bool:
    steps = {round(later - earlier, 9) for earlier, later in pairwise(values)}  # 0.3 - 0.2 is not quite 0.1
    return len(steps) == 1 and steps != {0}


def _holds_all(record: Record, names: Set[str]) -> bool:
    return len(names) > 0 and names <= set(record.cells)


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
