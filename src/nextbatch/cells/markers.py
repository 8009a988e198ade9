"""The texts that stand for a missing cell."""

import re
from bisect import bisect_left
from collections.abc import Collection, Sequence

import numpy as np

from nextbatch.cells import numerals
from nextbatch.cells.numerals import NumberMarks
from nextbatch.core.trees import Array

# They are missing among numbers, booleans and dates. Among words they are words: "None" may be a category.
MISSING = frozenset(
    {"", "?", "NA", "na", "N/A", "n/a", "#N/A", "#NA", "#N/A N/A", "<NA>", "NaT", "\\N"}
    | {"NaN", "nan", "NAN", "-NaN", "-nan", "null", "Null", "NULL", "None"}
    | {"#NV", "-nan(ind)", "1.#QNAN", "-1.#IND"}  # German Excel, and C on Windows
)
# In a fixed order, so that the CSV kernels can note each as a bit.
IN_ORDER = tuple(sorted(MISSING - {""}))

_MOST_LEVELS = 1000  # up to here texts may have an order of their own; ids, which may be millions, are sorted
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]{2,12}[!?]|Err:\d{3}")
_TOO_NARROW = re.compile("##+")  # what a spreadsheet shows for a number that does not fit its column
_PLACEHOLDERS = frozenset({"-", "--", "---", ".", "..", ":", "\u2013", "\u2014"})


def is_marker(text: str) -> bool:
    return text.strip() in MISSING


def are_markers(texts: Sequence[str]) -> Array:
    """`is_marker` for many texts, with no Python step for each."""
    return np.fromiter(map(MISSING.__contains__, map(str.strip, texts)), bool, len(texts))


def among(texts: Sequence[str]) -> dict[str, int]:
    """The markers among a column's texts, with the position of each."""
    if len(texts) <= _MOST_LEVELS:
        return {marker: texts.index(marker) for marker in sorted(MISSING.intersection(texts))}
    places = ((marker, bisect_left(texts, marker)) for marker in sorted(MISSING))
    return {marker: place for marker, place in places if place < len(texts) and texts[place] == marker}


def as_bits(some: Collection[str]) -> int:
    return sum(1 << number for number, marker in enumerate(IN_ORDER) if marker in some)


def from_bits(bits: int) -> list[str]:
    return [marker for number, marker in enumerate(IN_ORDER) if bits & (1 << number)]


def is_placeholder(text: str) -> bool:
    """Whether it is such as `-` or `#DIV/0!`. That may mean missing, or zero, so the user has to say."""
    return text in _PLACEHOLDERS or is_spreadsheet_error(text) or bool(_TOO_NARROW.fullmatch(text))


def is_spreadsheet_error(text: str) -> bool:
    return bool(_SPREADSHEET_ERROR.fullmatch(text))


def missing_numbers(na_values: Sequence[str], marks: NumberMarks) -> list[float]:
    """The numbers in `na_values=`. They match by value, so -999 also finds `-999.0`."""
    found = []
    for text in na_values:
        # A number that was given as a Python number has a decimal point, whatever the data has.
        number = numerals.plain(text, marks) or numerals.plain(text, NumberMarks())
        if number:
            found.append(float(number))
    return found
