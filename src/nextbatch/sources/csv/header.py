"""Whether one line names the columns or is a row, by comparing it with the rows below.

HEADER_RULES weigh its cells. NUMBER_RULES tell whether numbers in it are names, as in `0,1,2` or `2019,2020`.
"""

from collections import Counter
from collections.abc import Sequence, Set
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Literal

from nextbatch.core.options import ROW_ID_NAMES
from nextbatch.sources.csv.records import Record, Shape
from nextbatch.sources.csv.rule_tables import Example, Rule, RuleTable, otherwise

Verdict = Literal["header", "row", "either"]  # "either" is refused, so that the user says which
# A name beside them settles numbers that are "either", but not "even steps", which many a real row has.
NumberVerdict = Verdict | Literal["even steps"]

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
_MOST_ROWS_COMPARED = 100
_MOST_CELLS_COMPARED = 4000
_MOST_NUMBERS_COMPARED = 50

_FEWEST_ROWS_COMPARED = 2  # one row shows no pattern
_ROWS_PER_STRAY_WORD = 10  # a column with fewer words than one in ten is still numeric
_ROWS_PER_CATEGORY = 3  # with so many rows for each word, a row is unlikely to bring a new one
_YEARS = range(1800, 2101)  # those that tables have a column for, forecasts included
_LONG_SERIES = 8  # so many measurements are in order by chance in one row of 20,000
# Three small numbers are often in even steps by chance, and many a made-up first row is `1,2,3,4`.
_EVEN_STEPS_BESIDE_WORD, _EVEN_STEPS_ALONE = 4, 5


HEADER_RULES: "RuleTable[Comparison, Verdict]" = RuleTable(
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
        # The word may mark a gap in a row that happens to count.
        "a name beside whole numbers in even steps",
        when=lambda line: line.count("name") > 0 and line.verdict_on_numbers == "even steps",
        then="either",
        example=Example("unknown,1,2,3\n31,2,5,9\n45,7,3,1", "refused: column 0 holds 'unknown'"),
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
        when=lambda line: line.verdict_on_numbers in ("either", "even steps"),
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

NUMBER_RULES: "RuleTable[_Numbers, NumberVerdict]" = RuleTable(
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
        "years above numbers as long, most of which are no years",
        when=lambda numbers: numbers.are_years and not numbers.stand_above_years(),
        then="either",
        example=Example("land,2010,2020\nChad,1200,1500\nPeru,2300,2700", "refused: numbers in a pattern"),
    ),
    Rule(
        "years in even steps, above years that are not",
        when=lambda numbers: numbers.are_years and numbers.are_a_scale(),
        then="either",
        example=Example("id,2010,2011,2012\n7,1990,2005,1997\n4,2001,1985,1999", "header on line 1"),
    ),
    Rule(
        "whole numbers in even steps, such as months or grades, above rows that are not",
        when=lambda numbers: numbers.are_a_scale(),
        then="even steps",
        example=Example("question,1,2,3\nfood,5,3,9\nroom,4,8,1", "refused: numbers in a pattern"),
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
        "a lone 0 beside other cells, or in a column that has more",
        when=lambda numbers: numbers.count == 1 and (numbers.are_beside_other_cells or numbers.come_again),
        then="row",
        example=Example("0\n5\n3\n0", "rows from line 1"),
    ),
    Rule(
        # Any table of flags is likely to start so.
        "only 0 and 1, above more of them",
        when=lambda numbers: numbers.are_flags() and not numbers.are_beside_name,
        then="row",
        example=Example("0,1\n1,1\n1,0", "rows from line 1"),
    ),
    Rule(
        "only 0 and 1, of which one starts a column that counts",
        when=lambda numbers: numbers.start_a_counter() and not numbers.are_beside_name,
        then="row",
        example=Example("0,1\n1,8\n2,5", "rows from line 1"),
    ),
    Rule(
        "only 0 and 1, beside cells that are no names",
        when=lambda numbers: numbers.are_zeros_and_ones() and numbers.are_beside_values,
        then="row",
        example=Example("0,1,Ann\n5,3,Bob\n2,8,Eve", "rows from line 1"),
    ),
    Rule(
        # A header that is taken for one is skipped wherever it comes again, so the row would be lost.
        "0,1,2 twice in a row",
        when=lambda numbers: numbers.come_twice,
        then="either",
        example=Example("0,1,2,3,4,5,6,7\n" * 2 + "5,3,9,1,4,4,8,2", "refused: numbers in a pattern"),
    ),
    Rule(
        "0,1,2,3 above numbers that stay smaller",
        when=lambda numbers: numbers.are_monotonic and numbers.outgrow_the_rows(),
        then="header",
        example=Example("0,1,2,3\n0,1,1,0\n1,0,0,1\n1,1,0,1\n0,0,1,0", "header on line 1"),
    ),
    Rule(
        "0,1,2 where the rows below go on counting, as np.arange makes them",
        when=lambda numbers: numbers.start_a_made_up_table(),
        then="row",
        example=Example("0,1,2\n3,4,5\n6,7,8", "rows from line 1"),
    ),
    Rule(
        "a long count from 0, above no row that counts too",
        when=lambda numbers: numbers.are_long_count() and not numbers.have_evenly_spaced_row(),
        then="header",
        example=Example("0,1,2,3,4,5,6,7\n5,3,9,1,4,4,8,2\n4,8,1,7,2,9,3,3", "header on line 1"),
    ),
    Rule(
        "any other count from 0",
        when=otherwise,
        then="either",
        example=Example("0,1,2\n5,3,9\n4,8,1", "refused: numbers in a pattern"),
    ),
)


class HeaderDetector:
    """Holds a sample of the rows below some place in the file, to compare lines with."""

    def __init__(self, below: Sequence[Record], own_markers: Set[str], asked_names: Set[str]) -> None:
        """`below` are rows of the table's width. The last ones count, since titles come first."""
        self._own_markers = own_markers
        self.asked_names = asked_names
        self.next_rows = below[:_FEWEST_ROWS_COMPARED]
        self.sample: Sequence[Record] = []
        if below:
            affordable = min(_MOST_ROWS_COMPARED, _MOST_CELLS_COMPARED // len(below[0].cells))
            self.sample = below[-max(_FEWEST_ROWS_COMPARED, affordable) :]

    def compare(self, line: Record) -> "Comparison":
        return Comparison(self, line)

    def shapes_of(self, record: Record) -> list[Shape]:
        """The shapes of its cells, where those in `na_values` count as empty."""
        if not self._own_markers:
            return record.shapes
        both = zip(record.cells, record.shapes, strict=True)
        return ["empty" if cell in self._own_markers else shape for cell, shape in both]


class Comparison:
    """What HEADER_RULES ask about a line and the rows below it."""

    def __init__(self, detector: HeaderDetector, line: Record) -> None:
        self._detector = detector
        self._line = line
        self._rows = [row for row in detector.sample if row.cells != line.cells]  # a header may come again
        self.has_rows_below: bool = bool(detector.sample)
        self.holds_asked_names: bool = holds_all(line, detector.asked_names)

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
    def verdict_on_numbers(self) -> NumberVerdict:
        if self.count("fitting") == 0 or self.count("recurring") > 0:
            return "row"
        has_name = self.count("name") > 0 or self.count_above_categories() > 0
        return NUMBER_RULES.decide(_Numbers(self._line, self._rows, self._detector, are_beside_name=has_name))

    def rests_on_new_words(self) -> bool:
        """Whether nothing but words that do not come again speaks for a header. Any row of text has those."""
        return self.count("name") == 0 and self.count("fitting") == 0 and not self.holds_asked_names

    def count_above_categories(self) -> int:
        """How many columns repeat a few words, none of which is the line's."""
        count = 0
        for column, evidence in enumerate(self.evidence if self._rows else []):
            if evidence != "new word":
                continue
            # In a sorted table only the very next rows are like the first.
            words = {row.cells[column] for row in (*self._detector.next_rows, *self._rows)}
            if self._line.cells[column] not in words and len(words) * _ROWS_PER_CATEGORY <= len(self._rows):
                count += 1
        return count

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
        self, line: Record, rows: Sequence[Record], detector: HeaderDetector, *, are_beside_name: bool
    ) -> None:
        self._line = line
        self._columns = [column for column, shape in enumerate(line.shapes) if shape == "number"]
        self.count: int = len(self._columns)
        self.rows: Sequence[Record] = rows
        self.are_beside_name: bool = are_beside_name
        self.are_beside_other_cells: bool = self.count < len(line.cells)
        self.are_beside_values: bool = self.are_beside_other_cells and not are_beside_name
        self.come_twice: bool = detector.next_rows[0].cells == line.cells if detector.next_rows else False
        self.come_again: bool = len(rows) < len(detector.sample)
        self._next_rows = detector.next_rows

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

    def stand_above_years(self) -> bool:
        below = [value for row in self.rows for value in self._numbers_in(row)]
        years = [value for value in below if _YEARS.start <= value < _YEARS.stop]
        return 2 * len(years) > len(below)

    def are_a_scale(self) -> bool:
        return self._are_in_even_steps() and not self._stand_above_even_steps()

    def _are_in_even_steps(self) -> bool:
        """Whether they are neighbours, whole and in even steps. Counts from 0 have other rules."""
        cells = self._line.cells[self._columns[0] : self._columns[-1] + 1]
        if self.count_from_zero or not all(map(str.isdecimal, cells)) or not _is_evenly_spaced(self._values):
            return False
        if self.are_years:
            return self.count >= 3
        if self.are_beside_other_cells:
            return self.count >= _EVEN_STEPS_BESIDE_WORD or self._values == [1, 2, 3]
        return self.count >= _EVEN_STEPS_ALONE

    def _stand_above_even_steps(self) -> bool:
        """In at least half of the rows, since a few may be so by chance."""
        even_rows = [numbers for numbers in self._complete_rows if _is_evenly_spaced(numbers)]
        return 2 * len(even_rows) >= len(self.rows)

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

    def are_long_count(self) -> bool:
        return self.count >= _LONG_SERIES and self.are_monotonic

    def are_zeros_and_ones(self) -> bool:
        return max(self._values) <= 1

    def are_flags(self) -> bool:
        return all(value in (0, 1) for numbers in (self._values, *self._complete_rows) for value in numbers)

    def start_a_counter(self) -> bool:
        """Such as ids or times from 0, beside a first label of 1."""
        if not self.are_zeros_and_ones() or len(self._first_rows) <= _FEWEST_ROWS_COMPARED:
            return False
        return any(map(_is_evenly_spaced, zip(*self._first_rows, strict=True)))

    def have_evenly_spaced_row(self) -> bool:
        return any(_is_evenly_spaced(self._middle(numbers)) for numbers in self._complete_rows)

    def start_a_made_up_table(self) -> bool:
        """Whether each column goes on from the line in even steps. Under pandas' header they do not."""
        rows = [self._middle(numbers) for numbers in self._first_rows]
        if len(rows) <= _FEWEST_ROWS_COMPARED:
            return len(rows) == _FEWEST_ROWS_COMPARED and _is_evenly_spaced(rows[1])
        steady = sum(second - first == third - second for first, second, third in zip(*rows, strict=True))
        # The last of a few columns may be a label.
        return steady >= max(len(rows[0]) - 1, 2)

    def _middle(self, numbers: list[float]) -> list[float]:
        """A row may have an id and a label at its ends. Four numbers between them still show a pattern."""
        return numbers[1:-1] if self.count >= 6 else numbers

    @cached_property
    def _first_rows(self) -> list[list[float]]:
        """The numbers of the line and of the rows just below it, if they have one wherever it has."""
        rows = map(self._numbers_in, [self._line, *self._next_rows])
        return [numbers for numbers in rows if len(numbers) == self.count]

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


def holds_all(record: Record, names: Set[str]) -> bool:
    return len(names) > 0 and names <= set(record.cells)
