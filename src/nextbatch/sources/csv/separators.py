"""Which separator and quote a file uses. csv.Sniffer fails on titles, lists and decimal commas.

The first lines are cut at each separator that they hold. CANDIDATE_RULES rule some of those out, and of the
others the one whose cells look most like a table wins. If none is left, UNEVEN_RULES tell one column
from rows of many lengths.
"""

import re
from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from string import punctuation
from typing import Literal, NamedTuple

from nextbatch.core.errors import DataError, Fix, shown
from nextbatch.core.options import ReadOptions
from nextbatch.core.upgrades import Change
from nextbatch.sources.csv.records import Head, Quoting, Record, shape_of
from nextbatch.sources.csv.rule_tables import Example, Rule, RuleTable, otherwise

NONE = "\x1f"  # for a file of one column
STAND_IN = "\x1e"  # for a separator of several characters
# The separators that are tried. Of two that do equally well, the earlier wins.
NAMES = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "pipes", " ": "spaces", NONE: "one column"}

PANDAS_ALIASES = {r"\s+": " ", r"\t": "\t", " +": " "}
_NEVER_SEPARATE = "\"'\r\n\0.-+"  # they quote, end lines or belong to numbers

# A sample of the last lines is enough to judge by, and keeps wide files quick. Titles come first.
_ROWS_JUDGED = 6
_CELLS_JUDGED = 40

_FIRST_LINE_BONUS = 0.3  # a header that fits outweighs a somewhat larger share of numbers
_SHARE_OF_CUT_LINES = 0.2  # in fewer lines than this, a mark is just part of some texts

# Excel may put the line in quotes, or fill it up with separators.
_EXCEL_HINT = re.compile(r'"?sep=(?P<mark>[,;|:\t ~^!#])"?[,;\s]*', re.IGNORECASE)
_QUOTED = re.compile('"[^"]*"')
_NO_DECIMAL_COMMA = re.compile(r"(?<!\d),|,(?!\d)|,\d+[,.]")  # not between digits, or before a second mark
_CELL_START = r"(?:^|(?<=[,;|\t\r]))[ ]*"
_OPENS_DOUBLY = re.compile(_CELL_START + '"', re.MULTILINE)
# The group is the rest of the cell, and is empty unless a single quote also ends the cell.
_OPENS_SINGLY = re.compile(_CELL_START + r"'((?:[^'\r\n]|'')*+'[ ]*(?=[,;|\t\r\n]|$))?", re.MULTILINE)


CANDIDATE_RULES: "RuleTable[_Candidate, Literal['possible', 'ruled out']]" = RuleTable(
    Rule(
        "it cuts only a title",
        when=lambda candidate: not candidate.rows,
        then="ruled out",
        example=Example("Sizes, in cm\n31\n45\n27", "one column"),
    ),
    Rule(
        # The margin leaves room for titles and broken rows, but not for a mark that only some cells hold.
        "it fits under 60% as many lines as another",
        when=lambda candidate: len(candidate.rows) < 0.6 * max(candidate.rows_by_separator.values()),
        then="ruled out",
        example=Example("Ann,red\nBob,red\nJoe,red\nEve,1|2|3\nKim,4|5|6", "separated by commas"),
    ),
    Rule(
        "commas only between digits, where another mark fits as many lines",
        when=lambda candidate: candidate.separator == "," and candidate.may_be_decimal_commas(),
        then="ruled out",
        example=Example("1,5;red\n3,5;blue", "separated by semicolons"),
    ),
    Rule(
        "spaces, where another mark separates, by RIVAL_RULES",
        when=lambda candidate: candidate.separator == " " and candidate.has_better_rival(),
        then="ruled out",
        example=Example("a,1 2 3\nb,4 5 6", "separated by commas"),
    ),
    Rule(
        # The rules below this one all tell a table between spaces from one column of text.
        "any mark but spaces",
        when=lambda candidate: candidate.separator != " ",
        then="possible",
        example=Example("Ann|Oslo\nBob|Rome", "separated by pipes"),
    ),
    Rule(
        "spaces after a quoted cell",
        when=lambda candidate: candidate.rows[-1].text.startswith('"'),
        then="possible",
        example=Example('"Ann" "Oslo"\n"Bob" "Rome"', "separated by spaces"),
    ),
    Rule(
        "two words a line, as in people's names",
        when=lambda candidate: candidate.numbers == 0 and candidate.width < 3,
        then="ruled out",
        example=Example("Ann Lee\nBob Ray", "one column"),
    ),
    Rule(
        # Sentences differ in length, whereas a table has at most a few broken rows.
        "words, of which under 90% of the lines have equally many",
        when=lambda candidate: candidate.numbers == 0 and candidate.share_of_agreeing_lines() < 0.9,
        then="ruled out",
        example=Example("it was good\nI did not like it\nfar too long\nwell worth it", "one column"),
    ),
    Rule(
        "a date with spaces in it",
        when=lambda candidate: candidate.numbers == 0 and shape_of(candidate.rows[-1].text) == "value",
        then="ruled out",
        example=Example("2020-01-05 10:30 +01:00\n2020-01-06 11:45 +01:00", "one column"),
    ),
    Rule(
        "short phrases under a line that does not fit them",
        when=lambda candidate: candidate.are_phrases_under_name(),
        then="ruled out",
        example=Example("address\n12 Elm Street\n7 Oak Road", "one column"),
    ),
    Rule(
        "any other spaces",
        when=otherwise,
        then="possible",
        example=Example("31 2\n45 7", "separated by spaces"),
    ),
)

# Whether another mark that is still possible rules spaces out.
RIVAL_RULES: "RuleTable[_Rival, Literal['separates', 'yields']]" = RuleTable(
    Rule(
        "tabs in columns that are aligned with runs of spaces",
        when=lambda rival: rival.separator == "\t" and all("  " in line.strip() for line in rival.lines[1:]),
        then="yields",
        example=Example("18.0   8\tford\n15.0   6\tfiat", "separated by spaces"),
    ),
    Rule(
        "commas only between digits",
        when=lambda rival: rival.separator == "," and not any(map(_NO_DECIMAL_COMMA.search, rival.lines)),
        then="yields",
        example=Example("1,5 2,5\n3,5 4,5", "separated by spaces"),
    ),
    Rule(
        "any other mark",
        when=otherwise,
        then="separates",
        example=Example("a;1 2 3\nb;4 5 6", "separated by semicolons"),
    ),
)

# The case is the text of the first lines.
QUOTE_RULES: RuleTable[str, str] = RuleTable(
    Rule(
        "every cell that starts with ' ends with one, and none starts with a double quote",
        when=lambda text: _quotes_singly(text),
        then="'",
        example=Example("'Lee, Ann',31\n'Ray, Bob',45", "single quotes"),
    ),
    Rule(
        "any other text, apostrophes included",
        when=otherwise,
        then='"',
        example=Example("'tis fine,31\n'Ray',45", "double quotes"),
    ),
)

# No mark gives a table, and this one stands in some lines.
UNEVEN_RULES: "RuleTable[_Uneven, Literal['one column', 'rows of many lengths']]" = RuleTable(
    Rule(
        "it cuts few lines, or only numbers",
        when=lambda uneven: len(uneven.cut_rows) < max(2, _SHARE_OF_CUT_LINES * len(uneven.rows)),
        then="one column",
        example=Example("red\nblue\ntan,grey\ngreen\npink", "one column"),
    ),
    Rule(
        "a space follows it in under half of the lines, as in sentences",
        when=lambda uneven: uneven.is_punctuation() and 2 * len(uneven.cut_rows) < len(uneven.rows),
        then="one column",
        example=Example("good\nlong, but fun\nbad\nslow, dull, grey\nfine\ngood", "one column"),
    ),
    Rule(
        # A program that writes one column of a CSV file quotes only its commas.
        "a name above cells that need no quotes",
        when=lambda uneven: uneven.has_name() and (uneven.mark != "," or uneven.is_punctuation()),
        then="one column",
        example=Example("tags\ntea|jam\neggs|tea|jam\ntea\njam", "one column"),
    ),
    Rule(
        "any other lines",
        when=otherwise,
        then="rows of many lengths",
        example=Example("tea\ntea,jam\neggs,tea,jam\ntea\njam", "refused: from 1 to 3 cells"),
    ),
)


class Choice(NamedTuple):
    separator: str
    quoting: Quoting
    records: list[Record]  # of the head, under those two
    changes: Sequence[Change] = ()


def choose(head: Head, options: ReadOptions, skipped: Container[int], where: str) -> Choice:
    """Obey `sep=`, as an option or as the first line, or else guess."""
    quoting = _quoting_of("".join(head.lines), options)
    hint = _EXCEL_HINT.fullmatch(head.lines[0]) if head.lines else None

    @cache
    def cut(separator: str) -> list[Record]:
        return list(head.records(separator, quoting, skipped))

    text = "".join(line for number, line in enumerate(head.lines) if number not in skipped)
    marks = [mark for mark in NAMES if mark in text and mark not in quoting]
    change = None
    if options.sep is not None:
        separator = _checked(options.sep, quoting)
    elif hint:
        separator = hint["mark"]
        change = _change_of_separator(
            separator, marks, cut, f"the line sep={separator} has come to be obeyed"
        )
    else:
        masked = _masked_texts(text, quoting)
        votes = {}
        for mark in marks:
            if mark not in masked:
                votes[mark] = cut(mark)
            elif mark in masked[mark]:
                votes[mark] = list(head.with_text(masked[mark]).records(mark, quoting, ()))
        separator = _likeliest(votes)
        if separator == NONE or _fits_one_later_line(separator, votes[separator]):
            _refuse_rows_of_many_lengths(votes, where)
        # Within a line, quoted spaces never outvoted another mark.
        if masked and separator != " " and (masked.keys() != {" "} or len(cut(separator)) < len(head.lines)):
            what = "quoted text has ceased to choose the separator"
            change = _change_of_separator(separator, marks, cut, what)
    records = cut(separator)
    if hint and options.header in ("infer", None, 0):  # any other header= has counted that line
        records = [record for record in records if record.line > 1]
    return Choice(separator, quoting, records, [change] if change else [])


def _change_of_separator(
    separator: str, marks: Sequence[str], cut: Callable[[str], list[Record]], what: str
) -> Change | None:
    """Release 0.1.0 judged every mark by all of the text."""
    earlier = _likeliest({mark: cut(mark) for mark in marks})
    return None if earlier == separator else Change(what, Fix("load it with ", {"sep": earlier}))


def _masked_texts(text: str, quoting: Quoting) -> dict[str, str]:
    """For each mark that would cut into quoted cells, the text with a plain word in place of those cells.

    A quote opens a cell only after the separator, so a wrong separator would see what the quotes hold.
    """
    if not quoting.quote or quoting.quote not in text:
        return {}
    parts = _quoted_cell(quoting).split(text)
    outside, cells = parts[0::2], parts[1::2]
    inside = "".join(cells)
    has_line_breaks = "\n" in inside or "\r" in inside
    masked = {}
    for mark in NAMES:
        if mark not in text or (mark not in inside and not has_line_breaks):
            continue
        pieces = parts.copy()
        for number, before in enumerate(outside[:-1]):
            border = before if mark == " " else before.rstrip(" ")
            if border and border[-1] not in (mark, "\r", "\n"):
                pieces[2 * number + 1] = "text"
        if pieces != parts:
            masked[mark] = "".join(pieces)
    return masked


def _quoted_cell(quoting: Quoting) -> re.Pattern[str]:
    """A cell in quotes between any of the marks. The last may be open still where the first lines end."""
    quote, escape = map(re.escape, quoting)
    or_escaped = f"|{escape}." if escape else ""
    content = f"(?:[^{quote}{escape}]++|{quote}{quote}{or_escaped})*+"
    closed = rf"(?<![^,;|\s]{quote}){content}{quote}(?![^,;|\s])"
    still_open = rf"(?<=[,;|\t]{quote}){content}\Z"
    return re.compile(f"({quote}(?:{closed}|{still_open}))", re.DOTALL)


def _fits_one_later_line(separator: str, records: Sequence[Record]) -> bool:
    """Whether the table would be a single line of words, with all lines above it taken for titles."""
    rows = agreeing_lines(separator, records)
    lines = [record for record in records if not record.is_comment]
    if separator == " " or len(rows) > 1 or not lines or rows[0] is lines[0]:
        return False
    return all("number" not in line.shapes for line in lines)


def _refuse_rows_of_many_lengths(cuts: Mapping[str, Sequence[Record]], where: str) -> None:
    """No mark gives a table. That may be one column, or rows that differ in length."""
    for mark, records in cuts.items():
        rows = [record for record in records if not record.is_comment]
        if mark == " " or not rows or UNEVEN_RULES.decide(_Uneven(mark, rows)) == "one column":
            continue
        widths = [len(row.cells) for row in rows]
        odd = next((row for row in rows if len(row.cells) != widths[0]), rows[0])
        unused = next((other for other in "\t|;," if other not in cuts), NONE)
        raise DataError.of(
            f"its lines have from {min(widths)} to {max(widths)} cells between {NAMES[mark]}, so it is no "
            f"table. This one reads {shown(odd.text)}",
            where=f"{where}, line {odd.line}",
            fix=Fix(
                "fill up the short rows with empty cells; or ",
                {"sep": unused},
                " reads each line as one cell",
            ),
        )


def check_quoting(options: ReadOptions) -> None:
    """Refuse a `quotechar=` or an `escapechar=` that the kernels cannot take."""
    if options.quotechar not in (None, "infer") and not _can_quote(options.quotechar):
        fix = Fix({"quotechar": "'"}, ", or ", {"quotechar": None}, " if quotes are plain text")
        raise DataError.of(f"quotechar={shown(options.quotechar)} is not one mark of punctuation", fix=fix)
    if options.escapechar is not None and not _can_quote(options.escapechar):
        cause = f"escapechar={shown(options.escapechar)} is not one mark of punctuation"
        raise DataError.of(cause, fix=Fix({"escapechar": "\\"}))


def _can_quote(mark: object) -> bool:
    return isinstance(mark, str) and len(mark) == 1 and mark in punctuation and mark not in ".-+"


def _quoting_of(text: str, options: ReadOptions) -> Quoting:
    quote = QUOTE_RULES.decide(text) if options.quotechar == "infer" else options.quotechar
    # A quote that escapes a quote is a doubled one, which is understood anyway.
    escape = None if options.escapechar == quote else options.escapechar
    return Quoting(quote or "", escape or "")


def usual_width(records: Sequence[Record]) -> int:
    """The commonest number of cells, judged by the later lines since titles come first."""
    uncommented = [record for record in records if not record.is_comment]
    widths = [len(record.cells) for record in uncommented or records]
    later, overall = Counter(widths[len(widths) // 2 :]), Counter(widths)
    return max(later, key=lambda width: (later[width], overall[width], width))


def _checked(sep: object, quoting: Quoting) -> str:
    """The one character that `sep=` stands for."""
    mark = ""
    if isinstance(sep, str):
        # Spaces around a cell are trimmed anyway, so ", " is a comma.
        mark = PANDAS_ALIASES.get(sep, sep.strip(" ") or " ")
    if len(mark) != 1 or not mark.isascii() or mark.isalnum() or mark in _NEVER_SEPARATE:
        fix = Fix({"sep": ";"}, ", or ", {"sep": " "}, " for runs of spaces")
        raise DataError.of(f"sep={shown(mark)} cannot separate cells", fix=fix)
    if mark in quoting:
        cause = f"sep={shown(mark)} cannot also be the quotechar= or the escapechar="
        raise DataError.of(cause, fix="give each a character of its own")
    return mark


def _likeliest(cuts: Mapping[str, Sequence[Record]]) -> str:
    """`cuts` holds the records that each separator gives."""
    rows = {separator: agreeing_lines(separator, records) for separator, records in cuts.items()}
    rows_by_separator = {separator: len(lines) for separator, lines in rows.items()}
    possible: dict[str, _Candidate] = {}
    # Spaces come last, since their rules ask which other marks are still possible.
    for separator in sorted(cuts, key=lambda mark: mark == " "):
        rivals = tuple(possible.values())
        candidate = _Candidate(separator, cuts[separator], rows[separator], rows_by_separator, rivals)
        if CANDIDATE_RULES.decide(candidate) == "possible":
            possible[separator] = candidate
    scores = {separator: possible[separator].score() for separator in NAMES if separator in possible}
    return max(scores, key=scores.__getitem__, default=NONE)


def agreeing_lines(separator: str, records: Sequence[Record]) -> list[Record]:
    """The lines that agree on a width of more than one cell."""
    if not records:
        return []
    width = usual_width(records)
    if width == 1 and separator != " " and not records[0].is_comment:
        # Rows cut short are still rows of the first line's table, but one comma in a title is not a table.
        first_width = len(records[0].cells)
        like_first = sum(len(record.cells) == first_width for record in records)
        if like_first > 1 or len(records) == 2:
            width = first_width
    if width == 1:
        return []
    return [record for record in records if len(record.cells) == width]


@dataclass(frozen=True)
class _Candidate:
    """What CANDIDATE_RULES ask about one separator."""

    separator: str
    records: Sequence[Record]
    rows: Sequence[Record]  # the records that agree on a width
    rows_by_separator: Mapping[str, int]  # how many agree under each candidate
    rivals: Sequence["_Candidate"]  # those that were found possible before this one

    def score(self) -> tuple[float, int]:
        """The share of cells that are numbers. It is rounded, so that near ties go to the most rows."""
        share = self.numbers / len(self._cells)
        if self._lines_above == 0 or self._starts_with_header:
            share += _FIRST_LINE_BONUS
        return round(share, 1), len(self.rows)

    @property
    def width(self) -> int:
        return len(self.rows[0].cells)

    @cached_property
    def numbers(self) -> int:
        """How many of the judged cells are numbers, or lists such as `1 2 3`."""
        count = 0
        for cell in self._cells:
            shape = shape_of(cell)
            # A list with just one space may be the halves of two numbers, from `1,5 2,5` cut at its commas.
            if shape == "number" or (shape == "list" and cell.count(" ") > 1):
                count += 1
        return count

    def may_be_decimal_commas(self) -> bool:
        if all(self.rows_by_separator.get(mark, 0) < len(self.rows) for mark in "\t;|"):
            return False
        below_header = self.rows[1:] or self.rows
        return not any(_NO_DECIMAL_COMMA.search(row.text) for row in below_header[-_ROWS_JUDGED:])

    def has_better_rival(self) -> bool:
        for rival in self.rivals:
            lines = [_QUOTED.sub("", row.text) for row in (rival.rows[0], *rival.rows[-_ROWS_JUDGED:])]
            if RIVAL_RULES.decide(_Rival(rival.separator, lines)) == "separates":
                return True
        return False

    def share_of_agreeing_lines(self) -> float:
        return len(self.rows) / (len(self.records) - self._lines_above)

    def are_phrases_under_name(self) -> bool:
        """Only words; or up to three cells, of which no more than half are numbers, as in an address."""
        if self._lines_above == 0 or self._starts_with_header:
            return False
        return self.numbers == 0 or (self.width <= 3 and 2 * self.numbers <= len(self._cells))

    @cached_property
    def _cells(self) -> list[str]:
        return [cell for row in self.rows[-_ROWS_JUDGED:] for cell in row.cells[:_CELLS_JUDGED]]

    @cached_property
    def _lines_above(self) -> int:
        """How many lines of another width, other than comments, stand above the first that agrees."""
        above = self.records[: self.records.index(self.rows[0])]
        return sum(not record.is_comment for record in above)

    @cached_property
    def _starts_with_header(self) -> bool:
        return self.numbers > 0 and "number" not in map(shape_of, self.rows[0].cells[:_CELLS_JUDGED])


@dataclass(frozen=True)
class _Rival:
    """What RIVAL_RULES ask about a mark other than spaces."""

    separator: str
    lines: Sequence[str]  # its first row and then its last ones, without what they hold in quotes


@dataclass(frozen=True)
class _Uneven:
    """What UNEVEN_RULES ask about the lines as one mark cuts them."""

    mark: str
    rows: Sequence[Record]

    @cached_property
    def cut_rows(self) -> list[Record]:
        """Those with several cells. Marks between digits belong to numbers, dates and lists."""
        within_number = re.compile(rf"\d{re.escape(self.mark)} ?-?\d")
        return [row for row in self.rows if row.filled > 1 and not within_number.search(row.text)]

    def is_punctuation(self) -> bool:
        return all(self.mark + " " in row.text for row in self.cut_rows)

    def has_name(self) -> bool:
        first, *others = self.rows
        return len(first.cells) == 1 and not any(first.cells[0] in row.cells for row in others)


def _quotes_singly(text: str) -> bool:
    if "'" not in text or _OPENS_DOUBLY.search(text):
        return False
    closed_cells = _OPENS_SINGLY.findall(text)
    return len(closed_cells) > 0 and all(closed_cells)


def skipped_lines(options: ReadOptions) -> Sequence[int]:
    return range(options.skiprows) if isinstance(options.skiprows, int) else tuple(options.skiprows)
