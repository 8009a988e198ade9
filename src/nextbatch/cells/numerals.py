"""Numbers in text: the plain ones, the marks that they are written with, and formatted ones such as `$5`.

The CSV kernels read plain numbers too, in machine code. tests/cells/test_kernels.py holds them to `plain`.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import cache
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np

from nextbatch.core.errors import DataError, Fix, shown
from nextbatch.core.options import ReadOptions
from nextbatch.core.ranges import Ranges
from nextbatch.core.trees import Array

# The marks are inferred from this many first rows. A later cell has a say only if its column is refused.
ROWS_FOR_MARKS = 399

TRUE_MINUS = "\u2212"
FLAGS = re.ASCII | re.IGNORECASE  # for the patterns below

# By row and column, the text of each value past 2**24 that was written as an integer, and so must not round.
Integers: TypeAlias = dict[tuple[int, int], str]


class NumberMarks(NamedTuple):
    """How numbers are written: `1.234,5` has the decimal mark "," and the thousands separator "."."""

    decimal: str = "."
    thousands: str = ""


def _pattern(marks: NumberMarks) -> str:
    point, whole = re.escape(marks.decimal), r"\d+"
    if marks.thousands:
        mark = re.escape(marks.thousands)
        whole = rf"(?:\d{{1,3}}(?:{mark}\d{{2,3}})*{mark}\d{{3}}|\d+)"  # India groups in twos
    with_point = rf"(?:{whole}{point}\d*|{point}\d+)"
    exponent, fortran_exponent = r"e[+-]?\d+", r"d[+-]\d+"  # Fortran writes 1.0D+00
    digits = rf"{with_point}(?:{exponent}|{fortran_exponent})?|{whole}(?:{exponent})?"
    return rf"[+-]?(?:{digits}|infinity|inf|nan)"


# For patterns that have numbers in them.
WITH_POINT = _pattern(NumberMarks())
WITH_COMMA = r"[+-]?\d*,\d+(?:e[+-]?\d+)?"

_PROVES_COMMA = re.compile(WITH_COMMA, FLAGS)
_PROVES_POINT = re.compile(WITH_COMMA.replace(",", r"\."), FLAGS)
_THOUSANDS_OR_DECIMALS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_PROVES_THOUSANDS = re.compile(
    r"[+-]?[1-9]\d{0,2}(?:"
    r"([,.])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+"  # the other mark follows: 1,234.5
    r"|([\u00a0\u202f'])\d{3}(?:\2\d{3})*(?:[.,]\d+)?)"  # it could be no decimal mark: 1'234
)
_GROUPED_TWICE = re.compile(r"[+-]?[1-9]\d{0,2}([,.])(?:\d{2,3}\1){1,4}\d{3}")
_DIGITS_AND_MARKS = re.compile(r"[+-]?\d[\d,.]*")
_TRIPLETS = re.compile(r"[1-9]\d\d(?:[,.][1-9]\d\d)+")
_BYTE = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IP_ADDRESS = re.compile(rf"{_BYTE}(?:\.{_BYTE}){{3}}")
_NO_BREAK_SPACES = re.compile("[\u00a0\u202f]")
_ONLY_DIGITS_AND_SIGNS = re.compile(r"[0-9.eE+-]*")

GROUP_MARKS = ",.'\u2019_ \u00a0\u202f\u2009"
_GROUPED = re.compile(
    rf"[1-9]\d{{0,2}}(?P<thousands>[{GROUP_MARKS}])(?:\d{{2,3}}\1)*\d{{3}}(?:(?!\1)(?P<decimal>[.,])\d+)?"
)
CURRENCY = r"(?:[A-Z]{0,2}\$|[¢-¥\u20a0-\u20bf]|USD|EUR|GBP|CHF|JPY)"
SIGN = r"[-+\u2212\u2013]"
_FORMATTED = re.compile(
    rf"(?P<before>\(?{SIGN}?(?:{CURRENCY}\s*)?\(?{SIGN}?)"
    rf"(?P<digits>[.,]?\d(?:[\d{GROUP_MARKS}]*\d)?(?:[eE][+-]?\d+)?)"
    rf"(?P<after>(?:\s?(?:{CURRENCY}|[%‰]))?[-);]?)"
)
# Such as the full-width digits of East Asian keyboards, or Arabic ones, with their signs and marks.
_IN_ANY_DIGITS = re.compile(r"[-+\uff0b\uff0d]?\d+(?:[.,\uff0e\uff0c\u066b\u066c]\d+)*")
_SAVE_PLAIN = Fix("save the column as plain numbers, such as -1234.5")


@cache
def _compiled(marks: NumberMarks) -> re.Pattern[str]:
    return re.compile(_pattern(marks), FLAGS)


def plain(text: str, marks: NumberMarks) -> str | None:
    """The text as `float` takes it, or None if it is no number with these marks."""
    text = text.strip()
    if text.isdigit() and text.isascii():
        return text
    if len(text) > 2 and text[0] == text[-1] and text[0] in "'\"":
        text = text[1:-1]
    if text.startswith(TRUE_MINUS):
        text = "-" + text[1:]
    if not _compiled(marks).fullmatch(text):
        return None
    if marks.thousands:
        text = text.replace(marks.thousands, "")
    return text.replace(marks.decimal, ".").lower().replace("d", "e")


def is_integer(number: str) -> bool:
    """Whether a result of `plain` is written as an integer, which must then be kept exactly."""
    return number.lstrip("+-").isdigit()


def simple_floats(texts: Sequence[str], marks: NumberMarks) -> list[float] | None:
    """A short cut for many texts: their values if `float` and `plain` are sure to agree, or else None."""
    if marks.decimal != "." or not _ONLY_DIGITS_AND_SIGNS.fullmatch("".join(texts)):
        return None
    try:
        return list(map(float, texts))
    except ValueError:
        return None


def measure(values: Array, integers: Integers) -> Ranges:
    """The ranges of a 2-D array of floats that were read from text, as the CSV scan finds them."""
    of_floats = Ranges.of(_without(values, integers))
    fractional = of_floats.fractional.copy()
    rounds32, rounds64 = np.zeros((2, values.shape[1]), bool)
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    for (row, column), text in integers.items():
        integer = _integer(text)
        if not -(2**63) <= integer < 2**63:
            fractional[column] = True
        if integer != narrow.item(row, column):
            rounds32[column] = True
        if integer != values.item(row, column):
            rounds64[column] = True
    rounds32 |= of_floats.rounds32 & ~fractional
    return replace(Ranges.of(values), fractional=fractional, rounds32=rounds32, rounds64=rounds64)


def as_int64(values: Array, integers: Integers) -> Array:
    exact = _without(values, integers).astype(np.int64)
    for place, text in integers.items():
        exact[place] = _integer(text)
    return exact


def _without(values: Array, integers: Integers) -> Array:
    rest = values.copy()
    for place in integers:
        rest[place] = 0
    return rest


def _integer(text: str) -> int:
    try:
        return int(text)
    except ValueError:  # `int` refuses a text of thousands of digits
        return int(Decimal(text))


def marks_of_columns(
    names: Sequence[str], columns: Sequence[Sequence[str]], options: ReadOptions, separator: str | None = None
) -> NumberMarks:
    """`infer_marks` for the first cells of each column, where the options may say which are no numbers."""
    if "decimal" in options.trained:
        # In a few rows, a column of versions such as 1.2 could outvote what training has proven.
        by_name = zip(names, columns, strict=True)
        numeric = [cells for name, cells in by_name if options.kinds.get(name) == "number"]
        return infer_marks(chain(*numeric), options, numeric, separator)
    return infer_marks(chain(*columns), options, _inferred_columns(names, columns, options))


def _inferred_columns(
    names: Sequence[str], columns: Sequence[Sequence[str]], options: ReadOptions
) -> Iterator[Sequence[str]]:
    """Those that are read, and not as text. Options that do not suit the names are refused later."""
    with suppress(DataError):
        forced = options.forced(names, "")
        for position in options.used(names, ""):
            kind, _ = forced.get(position, ("number", 0))
            if kind == "number":
                yield columns[position]


def infer_marks(
    cells: Iterable[str],
    options: ReadOptions,
    columns: Iterable[Sequence[str]] = (),
    separator: str | None = None,
) -> NumberMarks:
    """The marks that `decimal=` and `thousands=` give, or that most cells prove, or else those of training.

    One pair of marks serves all columns. `1,234` alone proves nothing, and its column is refused later.
    `1,234,567` is proof only where its whole column, among `columns`, bears it out.
    `separator` is that of a CSV file, and None for a table.
    """
    trained = NumberMarks(options.trained.get("decimal", "."), options.trained.get("thousands", ""))
    decimal, thousands = options.decimal, options.thousands or ""
    if decimal is None:
        voters = filter(_may_have_marks, cells)
        marked = Counter(voters if options.first_release else map(str.strip, voters))  # it trimmed none
        decimal = _proven_decimal(marked)
        if options.thousands is None:
            thousands = _proven_thousands(marked)
            if not thousands and any(map(_GROUPED_TWICE.fullmatch, marked)):
                thousands = _repeated_mark(columns, decimal)
        if thousands == ".":
            decimal = ","
        elif thousands == ",":
            decimal = "."
        elif decimal is None:
            trained = marks_that_hold(trained, options, separator)
            if separator == "," and trained.decimal == "," and options.trained.get("separator") != ",":
                trained = NumberMarks()  # whoever separates cells with commas writes decimal points
            decimal = trained.decimal
    if options.thousands is None and not thousands and decimal == trained.decimal:
        thousands = trained.thousands
    is_one_mark = len(thousands) <= 1 and not thousands.isalnum() and thousands not in ("-", "+")
    if decimal not in (".", ",") or decimal == thousands or not is_one_mark:
        cause = f"decimal={shown(decimal)} with thousands={shown(options.thousands)} cannot be read"
        fix = Fix({"decimal": ".", "thousands": ...}, ', with "." or "," and another single character')
        raise DataError.of(cause, fix=fix)
    return NumberMarks(decimal, thousands)


def marks_that_hold(trained: NumberMarks, options: ReadOptions, separator: str | None) -> NumberMarks:
    """Training's marks, without a thousands separator that another writer could mean as the decimal mark.

    A cell such as `2.125` is then refused, with both of its meanings.
    """
    if separator == options.trained.get("separator"):
        return trained
    is_table = separator is None  # its text is as some file or program had it, so only a point raises doubt
    if trained.thousands == "." or (trained.thousands == "," and not is_table):
        return NumberMarks(trained.decimal)
    return trained


def _may_have_marks(cell: str) -> bool:
    return "," in cell or "." in cell or not cell.isascii()


def _proven_thousands(cells: Counter[str]) -> str:
    votes: Counter[str] = Counter()
    for cell, count in cells.items():
        match = _PROVES_THOUSANDS.fullmatch(cell)
        if match:
            votes[match[1] or match[2]] += count
    return max(sorted(votes), key=votes.__getitem__, default="")


def _repeated_mark(columns: Iterable[Sequence[str]], decimal: str | None) -> str:
    """The thousands separator that columns such as `2,192,098` and `983,727` prove, or ""."""
    found = set()
    for cells in columns:
        numbers = list(filter(_DIGITS_AND_MARKS.fullmatch, map(str.strip, cells)))
        twice = next(filter(None, map(_GROUPED_TWICE.fullmatch, numbers)), None)
        if twice is None or all(map(_IP_ADDRESS.fullmatch, numbers)):
            continue
        marks = NumberMarks("," if twice[1] == "." else ".", twice[1])
        # Such as the colour 255,128,100.
        may_be_lists = len(set(map(len, numbers))) == 1 and all(map(_TRIPLETS.fullmatch, numbers))
        if may_be_lists or not all(plain(number, marks) for number in numbers):
            return ""
        found.add(marks.thousands)
    return found.pop() if len(found) == 1 and decimal not in found else ""


def _proven_decimal(cells: Counter[str]) -> str | None:
    commas = points = 0
    for cell, count in cells.items():
        if _THOUSANDS_OR_DECIMALS.fullmatch(cell):
            continue
        if _PROVES_COMMA.fullmatch(_NO_BREAK_SPACES.sub("", cell)):
            commas += count
        elif _PROVES_POINT.fullmatch(cell):
            points += count
    if not commas and not points:
        return None
    return "," if commas > points else "."


def has_decimal_comma(text: str) -> bool:
    return bool(_PROVES_COMMA.fullmatch(text))


def is_grouped(text: str) -> bool:
    """Whether it could be a number with thousands separators of any kind, such as `-1 250`."""
    return bool(_GROUPED.fullmatch(text.lstrip("+-")))


class FormattedNumber(NamedTuple):
    """What keeps a text from being a plain number, and what to do about it."""

    what: str
    fix: Fix
    is_ambiguous: bool = False


def formatted(text: str) -> FormattedNumber | None:
    """For a text that is no plain number. None if it is no number at all."""
    if not text.isascii() and _IN_ANY_DIGITS.fullmatch(text):
        return FormattedNumber("a number in other digits or marks than ASCII's", _SAVE_PLAIN)
    parts = _FORMATTED.fullmatch(text)
    if not parts or _IP_ADDRESS.fullmatch(text):
        return None
    digits, symbols = parts["digits"], parts["before"].lstrip("+-") + parts["after"]
    grouped, has_comma = _GROUPED.fullmatch(digits), has_decimal_comma(digits)
    if not (grouped or has_comma or plain(digits, NumberMarks())):
        return None
    if symbols.count("(") != symbols.count(")"):
        return None
    if symbols:
        return FormattedNumber(f"a number written with {symbols.strip()!r}", _SAVE_PLAIN)
    if grouped and has_comma:
        as_thousands = Fix({"thousands": ","}, f" if it means {digits.replace(',', '')}")
        as_decimals = Fix({"decimal": ","}, f" if it means {digits.replace(',', '.')}")
        fix = Fix(as_thousands, ", or ", as_decimals)
        return FormattedNumber("a number with a comma", fix, is_ambiguous=True)
    if grouped and _THOUSANDS_OR_DECIMALS.fullmatch(digits):
        as_thousands = Fix({"thousands": ".", "decimal": ","}, f" if it means {digits.replace('.', '')}")
        fix = Fix(as_thousands, ", or ", {"decimal": "."}, f" if it means {digits}")
        return FormattedNumber("a number with a point", fix, is_ambiguous=True)
    if grouped:
        marks = {"thousands": grouped["thousands"]}
        if grouped["decimal"] == "," or grouped["thousands"] == ".":
            marks["decimal"] = ","
        return FormattedNumber("a number with thousands separators", Fix(marks))
    if has_comma:
        return FormattedNumber("a number with a decimal comma", Fix({"decimal": ","}))
    fix = Fix("write the whole column with one decimal mark, given as ", {"decimal": ...})
    return FormattedNumber("a number with a decimal point", fix)
