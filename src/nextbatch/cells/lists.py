"""Lists of numbers in one cell, such as `[0.1, 0.2]`, `70 80 82` or `[[1,2],[3,4]]`, which is read flat.

The CSV kernels open lists too, in machine code. tests/cells/test_kernels.py holds them to `items`.
"""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache

from nextbatch.cells import markers, numerals
from nextbatch.cells.numerals import NumberMarks
from nextbatch.core.errors import Fix

BETWEEN_ITEMS = " \t\r\n()[]{};,"
# With this share of lists a column holds lists, and its other cells are errors.
LIST_SHARE = 0.9

_NUMBER = numerals.WITH_POINT
_IN_BRACKETS = rf"[\[({{][\[({{\s]*{_NUMBER}(?:[\])}}\[({{\s,;]++{_NUMBER})*+[\])}}\s,]+"
_BARE = rf"{_NUMBER}(?:[\s,;]++{_NUMBER})++"
PATTERN = f"{_IN_BRACKETS}|{_BARE}"

_LIST = re.compile(PATTERN, numerals.FLAGS)
_IN_PARENTHESES = re.compile(r"\([\d.]+\)")
# Groups of digits after a country code or a zero, or as they are in North America.
_PHONE = re.compile(
    r"(?=(?:\D*\d){7,15}$)(?:\+[1-9]\d{0,2}|0\d{1,5})(?: \d{1,10})+|(?:1 )?[2-9]\d\d \d{3} \d{4}"
)
_INTERVAL = re.compile(rf"[\[(]{_NUMBER}, ?{_NUMBER}[\])]", numerals.FLAGS)
_LONGEST_GROUPED = 15  # characters; "120 130 140 150 160" is sooner five numbers than one
_FIRST_LOOK = 10  # cells; if none of them is a list, the rest need no look


def is_list(text: str, marks: NumberMarks) -> bool:
    """What is sooner one number is none: `1,5`, the negative `(4.50)`, or `1,234` under `thousands=","`."""
    if text.isalnum():  # most ids and categories
        return False
    text = text.strip().replace(numerals.TRUE_MINUS, "-")
    if not _LIST.fullmatch(text) or _IN_PARENTHESES.fullmatch(text):
        return False
    return not numerals.has_decimal_comma(text) and not numerals.plain(text, marks)


def may_be_one_number(text: str) -> bool:
    """`1 250` may be, so a column in which all lists are like it holds no lists."""
    return len(text) <= _LONGEST_GROUPED and numerals.is_grouped(text.strip())


def is_phone_number(text: str) -> bool:
    return bool(_PHONE.fullmatch(text.strip()))


def are_bins(texts: Sequence[str]) -> bool:
    """Whether they are intervals as pd.cut writes them. `(0, 10]` is no pair, though `[0, 10]` could be."""
    if not all(_INTERVAL.fullmatch(text.strip()) for text in texts):
        return False
    return any(text[0] + text[-1] in ("(]", "[)") for text in map(str.strip, texts))


def are_names(lists: Sequence[str]) -> bool:
    """Whether a column's texts only look like lists, and are bins or phone numbers."""
    if are_bins(lists):
        return True
    # One such as `020 7946 0100` could be a list, but not nearly all of a column.
    return sum(map(is_phone_number, lists)) >= LIST_SHARE * len(lists)


def items(text: str, marks: NumberMarks) -> list[str]:
    """The texts between the brackets and separators. A comma is no separator where it is the decimal mark."""
    return list(filter(None, with_spaces(text.strip(), marks).split(" ")))


def with_spaces(text: str, marks: NumberMarks) -> str:
    """In place of its brackets and separators."""
    return text.translate(_to_spaces(marks.decimal))


def fix_for_unequal_lengths() -> Fix:
    return Fix({"pad": 0}, " fills them up for each batch; or pad the lists to one length yourself")


def usual_length(lists: Sequence[str], marks: NumberMarks) -> int:
    return Counter(len(items(text, marks)) for text in lists).most_common(1)[0][0]


def guess_length(cells: Sequence[str], marks: NumberMarks) -> int:
    """The length of the lists that a column seems to hold, from some of its cells; 0 if it holds none."""
    filled = [cell for cell in cells if not markers.is_marker(cell)]
    if not any(is_list(cell, marks) for cell in filled[:_FIRST_LOOK]):
        return 0
    lists = [cell for cell in filled if is_list(cell, marks)]
    if len(lists) < LIST_SHARE * len(filled) or all(map(may_be_one_number, lists)) or are_names(lists):
        return 0
    return usual_length(lists, marks)


@cache
def _to_spaces(decimal: str) -> dict[int, str]:
    return {ord(character): " " for character in BETWEEN_ITEMS if character != decimal}
