"""Which separator and quote a file uses. csv.Sniffer fails on titles, lists and decimal commas.

The first lines are cut at each separator that they hold. CANDIDATE_RULES rule some of those out, and of the
others the one whose cells look most like a table wins. The kernels take a separator of one byte, so a file
with a longer one, such as MovieLens's `::`, is first rewritten.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from string import punctuation
from typing import BinaryIO, Literal

from nextbatch.core.errors import DataError, Fix, shown
from nextbatch.core.options import ReadOptions
from nextbatch.sources.csv.records import Head, Quoting, Record, shape_of
from nextbatch.sources.csv.rule_tables import Example, Rule, RuleTable, otherwise
from nextbatch.storage.cache import Cache
from nextbatch.storage.local import LocalFile

NONE = "\x1f"  # for a file of one column
STAND_IN = "\x1e"  # for a separator of several characters
# The separators that are tried. Of two that do equally well, the earlier wins.
NAMES = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "pipes", " ": "spaces", NONE: "one column"}

_PANDAS_ALIASES = {r"\s+": " ", r"\t": "\t", " +": " "}
_NEVER_SEPARATE = "\"'\r\n\0.-+"  # they quote, end lines or belong to numbers

# A sample of the last lines is enough to judge by, and keeps wide files quick. Titles come first.
_ROWS_JUDGED = 6
_CELLS_JUDGED = 40
_BYTES_JUDGED_FOR_COLONS = 4096

_FIRST_LINE_BONUS = 0.3  # a header that fits outweighs a somewhat larger share of numbers
_REWRITTEN_AT_ONCE = 1 << 20  # bytes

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
        "it stands only inside quotes",
        when=lambda rival: not any(rival.separator in line for line in rival.lines),
        then="yields",
        example=Example('31 "red; blue"\n45 "tan; grey"', "separated by spaces"),
    ),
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

# The case is the first lines that are not blank, and the outcome is the long separator or None.
LONG_SEPARATOR_RULES: RuleTable[list[bytes], str | None] = RuleTable(
    Rule(
        "lines differ in their number of ::",
        when=lambda lines: len({line.count(b"::") for line in lines}) != 1,
        then=None,
        example=Example("std::chrono::hours\nstd::vector", "one column"),
    ),
    Rule(
        # One may as well be part of a name or an address.
        "at most one :: a line",
        when=lambda lines: lines[0].count(b"::") <= 1,
        then=None,
        example=Example("std::map\nstd::vector", "one column"),
    ),
    Rule(
        "a comma before the first ::",
        when=lambda lines: any(b"," in line.split(b"::")[0] for line in lines),
        then=None,
        example=Example("31,std::chrono::hours\n45,std::chrono::days", "separated by commas"),
    ),
    Rule(
        "equally many :: in each line, as in MovieLens",
        when=otherwise,
        then="::",
        example=Example("1::1193::5\n1::661::3", "separated by several characters"),
    ),
)


def choose(
    head: Head, options: ReadOptions, skipped: range | tuple[int, ...]
) -> tuple[str, Quoting, list[Record]]:
    """The separator, the quoting, and the head's records under them."""
    text = "".join(head.lines)
    quoting = _quoting_of(text, options)
    if options.sep is not None:
        separator = _checked(options.sep)
        if separator in quoting:
            cause = f"sep={shown(separator)} cannot also be the quotechar= or the escapechar="
            raise DataError.of(cause, fix="give each a character of its own")
        return separator, quoting, list(head.records(separator, quoting, skipped))
    marks = [mark for mark in NAMES if mark in text and mark not in quoting]
    cuts = {mark: list(head.records(mark, quoting, skipped)) for mark in marks}
    separator = _likeliest(cuts)
    if separator in cuts:
        return separator, quoting, cuts[separator]
    return separator, quoting, list(head.records(separator, quoting, skipped))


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


def _checked(sep: object) -> str:
    """The one character that `sep=` stands for."""
    mark = ""
    if isinstance(sep, str):
        # Spaces around a cell are trimmed anyway, so ", " is a comma.
        mark = _PANDAS_ALIASES.get(sep, sep.strip(" ") or " ")
    if len(mark) != 1 or not mark.isascii() or mark.isalnum() or mark in _NEVER_SEPARATE:
        fix = Fix({"sep": ";"}, ", or ", {"sep": " "}, " for runs of spaces")
        raise DataError.of(f"sep={shown(mark)} cannot separate cells", fix=fix)
    return mark


def _likeliest(cuts: Mapping[str, Sequence[Record]]) -> str:
    """`cuts` holds the records that each separator gives."""
    rows = {separator: _agreeing_lines(separator, records) for separator, records in cuts.items()}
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


def _agreeing_lines(separator: str, records: Sequence[Record]) -> list[Record]:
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


def _quotes_singly(text: str) -> bool:
    if "'" not in text or _OPENS_DOUBLY.search(text):
        return False
    closed_cells = _OPENS_SINGLY.findall(text)
    return len(closed_cells) > 0 and all(closed_cells)


def with_short_separator(files: list[LocalFile], options: ReadOptions) -> tuple[list[LocalFile], ReadOptions]:
    """If the separator has several characters: copies with STAND_IN in its place, and options to match."""
    separator = options.sep
    if separator is None:
        separator = LONG_SEPARATOR_RULES.decide(_first_lines(files[0]))
    if not isinstance(separator, str) or len(separator.strip(" ")) < 2 or separator in _PANDAS_ALIASES:
        return files, options
    cache = Cache(options.resources)
    return [_rewritten(file, separator, cache) for file in files], replace(options, sep=STAND_IN)


def _first_lines(file: LocalFile) -> list[bytes]:
    lines = file.head(_BYTES_JUDGED_FOR_COLONS).splitlines()
    if file.size > _BYTES_JUDGED_FOR_COLONS:
        lines = lines[:-1]  # it may be cut short
    return [line for line in lines if line]


def _rewritten(file: LocalFile, separator: str, cache: Cache) -> LocalFile:
    def write(out: BinaryIO) -> None:
        with file.stream() as stream:
            # Reading on to the line's end keeps a separator from being cut in two.
            while block := stream.read(_REWRITTEN_AT_ONCE) + stream.readline(_REWRITTEN_AT_ONCE):
                out.write(block.replace(separator.encode(), STAND_IN.encode()))

    return cache.file(["separator", separator, file.identity()], file.name, write, file.size)
