"""Files that the kernels cannot read as they are, rewritten once into the cache.

The kernels take a separator of one byte, unlike MovieLens's `::`, and nothing after a line's last cell.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import BinaryIO, Literal

from nextbatch.core.errors import Fix
from nextbatch.core.options import ReadOptions
from nextbatch.core.upgrades import Change
from nextbatch.sources.csv.records import Head, Record
from nextbatch.sources.csv.rule_tables import Example, Rule, RuleTable, otherwise
from nextbatch.sources.csv.separators import (
    NONE,
    PANDAS_ALIASES,
    STAND_IN,
    agreeing_lines,
    choose,
    skipped_lines,
)
from nextbatch.storage.cache import Cache
from nextbatch.storage.local import LocalFile

_BYTES_JUDGED_FOR_COLONS = 4096
_BYTES_JUDGED_AT_END = 64  # enough for blank lines after the last row
_REWRITTEN_AT_ONCE = 1 << 20  # bytes
_DECIMAL_COMMA = re.compile(r"-?\d+(,\d+)?")
_FINAL_SEMICOLONS = re.compile(rb";+[ \t]*(?=[\r\n]|\Z)")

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

LINE_END_RULES: "RuleTable[_LineEnds, Literal['kept', 'left out']]" = RuleTable(
    Rule(
        "some rows end without one",
        when=lambda ends: not ends.all_rows_have_one(),
        then="kept",
        example=Example("n,face;\n1,sad\n2,wink;", "last column 'face;'"),
    ),
    Rule(
        "semicolons may be what separates",
        when=lambda ends: ends.may_be_separators(),
        then="kept",
        example=Example("1,5;\n2,25;", "separated by semicolons"),
    ),
    Rule(
        "after numbers",
        when=lambda ends: ends.follow_numbers(),
        then="left out",
        example=Example("a,b\n31,2;\n45,7;", "last column of numbers"),
    ),
    Rule(
        # With sep= or an older recipe, a cell that is text stays as it is.
        "after the header too",
        when=lambda ends: ends.first_line_has_one() and not ends.is_settled,
        then="left out",
        example=Example("n,pet;\n31,cat;\n45,dog;", "last column 'pet'"),
    ),
    Rule(
        "after texts, such as lines of code",
        when=otherwise,
        then="kept",
        example=Example("n,code\n1,stop();\n2,go();", "last column 'code'"),
    ),
)


def with_short_separator(files: list[LocalFile], options: ReadOptions) -> tuple[list[LocalFile], ReadOptions]:
    """If the separator has several characters: copies with STAND_IN in its place, and options to match."""
    separator = options.sep
    if separator is None:
        separator = LONG_SEPARATOR_RULES.decide(_first_lines(files[0]))
    if not isinstance(separator, str) or len(separator.strip(" ")) < 2 or separator in PANDAS_ALIASES:
        return files, options
    long_mark = separator.encode()

    def shorten(block: bytes) -> bytes:
        return block.replace(long_mark, STAND_IN.encode())

    copies = [_rewritten(file, f"separator {separator}", shorten, options) for file in files]
    return copies, replace(options, sep=STAND_IN)


def _first_lines(file: LocalFile) -> list[bytes]:
    lines = file.head(_BYTES_JUDGED_FOR_COLONS).splitlines()
    if file.size > _BYTES_JUDGED_FOR_COLONS:
        lines = lines[:-1]  # it may be cut short
    return [line for line in lines if line]


def without_final_semicolons(
    files: list[LocalFile], options: ReadOptions
) -> tuple[list[LocalFile], list[Change]]:
    """If a semicolon ends each line, as in `1,2,3;`: copies without those."""
    first = files[0]
    if options.sep == ";" or not _last_bytes(first).rstrip().endswith(b";"):
        return files, []
    skipped = skipped_lines(options)
    head = Head(first, max(skipped, default=-1) + 1)
    trimmed = head.with_text(_FINAL_SEMICOLONS.sub(b"", "".join(head.lines).encode()).decode())
    if choose(trimmed, options, skipped, first.name).separator in (";", NONE):
        return files, []
    ends = _LineEnds(head, trimmed, options, first.name)
    if LINE_END_RULES.decide(ends) == "kept":
        return files, []
    step = Fix("load it with ", {"sep": ends.separator_if_kept})
    change = Change("the semicolon at the end of each line has come to be left out", step)
    trim = partial(_FINAL_SEMICOLONS.sub, b"")
    return [_rewritten(file, "final semicolons", trim, options) for file in files], [change]


class _LineEnds:
    """What LINE_END_RULES ask about a file that is a table without the semicolons that end its lines."""

    def __init__(self, head: Head, trimmed: Head, options: ReadOptions, where: str) -> None:
        skipped = skipped_lines(options)
        separator, _, records, _ = choose(trimmed, options, skipped, where)
        self._lines, self._records = head.lines, records
        self._rows = agreeing_lines(separator, records) or records
        self.separator_if_kept = choose(head, options, skipped, where).separator
        self.is_settled: bool = options.sep is not None or options.first_release

    def all_rows_have_one(self) -> bool:
        return all(map(self._has_one, self._rows[1:]))

    def first_line_has_one(self) -> bool:
        return self._has_one(self._rows[0])

    def follow_numbers(self) -> bool:
        return all(row.shapes[-1] in ("number", "empty") for row in self._rows[1:])

    def may_be_separators(self) -> bool:
        """Whether they also stand within lines, or each line may be one number with a decimal comma."""
        if any(";" in row.text for row in self._records):
            return self.separator_if_kept == ";"
        first, *others = self._rows
        is_one_column = len(first.cells) == 1 or _DECIMAL_COMMA.fullmatch(first.text) is not None
        return is_one_column and all(_DECIMAL_COMMA.fullmatch(row.text) for row in others)

    def _has_one(self, row: Record) -> bool:
        return self._lines[row.line - 1].rstrip().endswith(";")


def _last_bytes(file: LocalFile) -> bytes:
    return file.read(max(file.size - _BYTES_JUDGED_AT_END, 0), file.size)


def _rewritten(
    file: LocalFile, why: str, change: Callable[[bytes], bytes], options: ReadOptions
) -> LocalFile:
    """A copy in the cache. `change` keeps the line breaks, so that messages name the right lines."""

    def write(out: BinaryIO) -> None:
        with file.stream() as stream:
            while (left := file.size - stream.tell()) > 0:
                # Reading on to the line's end keeps a separator from being cut in two.
                block = stream.read(_REWRITTEN_AT_ONCE) + stream.readline(_REWRITTEN_AT_ONCE)
                if not block:  # the file has shrunk, which the stream will report
                    break
                out.write(change(block[:left]))

    return Cache(options.resources).file(["rewritten", why], file.name, write, file.size, made_from=[file])
