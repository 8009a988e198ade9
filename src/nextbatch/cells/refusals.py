"""Columns that spell numbers but cannot be read: `holds_*` recognises one, and `refuse_*` says what to do.

Codes for `1,250` or `<0.5` would train without an error, on nonsense. `inference.RULES` puts these in order.
"""

import re
from itertools import compress
from typing import NoReturn

from nextbatch.cells import lists, markers, notations, numerals, quantities, ragged_lists, readers, times
from nextbatch.cells.text_column import NEARLY_ALL, SAMPLE_SIZE, TextColumn, or_as_text, sample_of
from nextbatch.core.errors import Fix, listed, shown

# A column's name among this share of numbers is a header. Among words it could be a word.
_HEADER_SHARE = 0.5
# From this many distinct whole numbers on, they are measurements. Playing cards have nine, beside four words.
_MANY_NUMBERS = 10
_MANY_IN_A_SHORT_TABLE = 5  # if most come only once, which categories do not, and beside a single word
_FEWEST_TEXTS = 3  # two measurements and a marker
_MOST_FRACTIONS_AMONG_BANDS = 2  # as in 1, 1.5, 2, 2.5 and 3+ bathrooms
_FEW_CODES = 8  # more distinct codes than this are no markers, and the numbers among them are codes too
_ID_DIGITS = 4  # integers this long, beside such as "PC 17599", are ids
_MOST_MARKERS_LISTED = 30

_NO_WHOLE_NUMBER = re.compile(r"[.,:%‰]")  # in a measurement, such as 2.5, 10:30 or 5%
_CODE = re.compile(r"(?=.*\d)[\w./-]+(?: [\w./-]+){0,2}")  # such as V57, 1.2.10 or A/5 21171
_LETTER_CODE = re.compile(r"[A-Z]{1,3}\d{2,}(?:\.\d+)?")  # such as V57 or E878.1, and no mistyped number


def holds_its_name(column: TextColumn) -> bool:
    if column.number(column.name) is not None or column.number_share < _HEADER_SHARE:
        return False
    return column.name in column.texts


def refuse_header(column: TextColumn) -> NoReturn:
    cause = "holds its own name among numbers: the header comes again"
    column.refuse(column.name, cause, "load the files apart, as a list, or take the line out")


def holds_ragged_lists(column: TextColumn) -> bool:
    """Many of them are empty, or one bare number. A few texts such as `1`, `2` and `1 2` are categories."""
    if not ragged_lists.are_lists(column.sample, column.marks) or any(
        map(ragged_lists.are_words, column.sample)
    ):
        return False
    return column.sample[0][0] in "[({" or column.has_many_texts


def refuse_ragged_lists(column: TextColumn) -> NoReturn:
    by_length = {len(lists.items(text, column.marks)): text for text in column.sample}
    shortest, longest = by_length[min(by_length)], by_length[max(by_length)]
    cause = f"holds lists that differ in length, such as {shown(shortest)} and {shown(longest)}"
    column.refuse(longest, cause, readers.unequal_lists_fix([column.name]))


def _placeholders(column: TextColumn) -> list[str]:
    return [text for text in compress(column.texts, column.is_word) if markers.is_placeholder(text.strip())]


def holds_placeholders(column: TextColumn) -> bool:
    return column.looks_numeric and bool(_placeholders(column))


def refuse_placeholders(column: TextColumn) -> NoReturn:
    found = _placeholders(column)
    fix = Fix({"na_values": [*column.options.na_values, *found]}, " reads such cells as missing")
    column.refuse(found[0], f"holds {shown(found[0])} among numbers", or_as_text(fix, column.name))


def _is_measurement(column: TextColumn, text: str) -> bool:
    """Whether it is of a kind that a whole column is read as numbers in."""
    if column.number(text):
        return True
    if text.isalpha():  # most categories
        return False
    if numerals.formatted(text):
        return True
    quantity = quantities.parse(text)
    if quantity is not None and quantities.is_known(quantity.unit):
        return True
    return times.is_time(text) or (text[:1] in "[({" and lists.is_list(text, column.marks))


def _markers_among_measurements(column: TextColumn) -> list[str]:
    """The other texts, if they are such as `<0.5` or `withheld` beside measurements. Else none."""
    if len(column.texts) < _FEWEST_TEXTS:
        return []
    if not column.most_are(lambda text: _is_measurement(column, text) or notations.is_limit(text), share=0.5):
        return []
    measurements, others = [], []
    for text in compress(column.texts, column.is_filled.tolist()):
        if _is_measurement(column, text.strip()):
            measurements.append(text.strip())
        else:
            others.append(text)
    trimmed = [text.strip() for text in others]
    if _are_categories(column, measurements, trimmed) or _are_codes(measurements, trimmed):
        return []
    return others


def _are_categories(column: TextColumn, numbers: list[str], others: list[str]) -> bool:
    """A few whole numbers may well name categories, as in `2`, `4`, `5more`. Fractions and times do not."""
    if not numbers:
        return True
    if len(numbers) >= _MANY_NUMBERS:
        return False
    fractions = list(filter(_NO_WHOLE_NUMBER.search, numbers))
    if all(text.endswith("+") for text in others):  # it names the last of some bands
        return len(fractions) <= _MOST_FRACTIONS_AMONG_BANDS
    if fractions or all(map(notations.is_limit, others)):
        return False
    if len(numbers) >= _MANY_IN_A_SHORT_TABLE and len(others) == 1:
        return column.texts_repeat
    return True


def _are_codes(numbers: list[str], others: list[str]) -> bool:
    """Whether the numbers are only those of the column's codes that happen to have no letter."""
    words = [text for text in others if not notations.is_limit(text)]  # each lab has its own limit
    are_codes = 2 * sum(bool(_CODE.fullmatch(text)) for text in words) > len(words)
    if len(words) > _FEW_CODES:
        # Many words in a notation, such as ranges, are refused for that, and need no na_values=.
        return are_codes or any(map(notations.notation_of, sample_of(words)))
    long_integers = sum(text.isdigit() and len(text) >= _ID_DIGITS for text in numbers)
    are_ids = are_codes and 2 * long_integers > len(numbers)
    are_diagnoses = any("." in text for text in numbers) and all(map(_LETTER_CODE.fullmatch, others))
    return are_ids or are_diagnoses


def holds_markers(column: TextColumn) -> bool:
    return bool(_markers_among_measurements(column))


def refuse_markers(column: TextColumn) -> NoReturn:
    found = _markers_among_measurements(column)
    _, first = column.find_first(set(found))
    listing = found if len(found) <= _MOST_MARKERS_LISTED else [first, ...]
    fix = Fix({"na_values": [*column.options.na_values, *listing]}, " reads such cells as missing")
    cause = f"holds numbers, but also {listed([first, *(text for text in found if text != first)])}"
    column.refuse(first, cause, or_as_text(fix, column.name))


def _formatted_numbers(column: TextColumn) -> dict[str, numerals.FormattedNumber]:
    words = list(compress(column.texts, column.is_word))
    found = {text: numerals.formatted(text.strip()) for text in words[:: 1 + len(words) // SAMPLE_SIZE]}
    return {text: number for text, number in found.items() if number}


def holds_formatted_numbers(column: TextColumn) -> bool:
    return column.looks_numeric and bool(_formatted_numbers(column))


def refuse_formatted_numbers(column: TextColumn) -> NoReturn:
    found = _formatted_numbers(column)
    # Prefer a fix that leaves no doubt ("1,5" settles what "1,500" means), and then the fullest.
    text = min(found, key=lambda text: (found[text].is_ambiguous, -len(found[text].fix)))
    column.refuse(text, f"holds {shown(text)}, {found[text].what}", or_as_text(found[text].fix, column.name))


def _notation_in(column: TextColumn) -> tuple[str, notations.Notation] | None:
    """A text and its notation, if the column is numbers that are written in ways that are not read."""

    def spells_numbers(text: str) -> bool:
        return bool(notations.notation_of(text) or _is_measurement(column, text) or text in ("[]", "{}"))

    if not column.most_are(spells_numbers, share=0.5):
        return None
    found = {text: notation for text in column.sample if (notation := notations.notation_of(text))}
    for text, notation in found.items():
        if not notation.may_be_names:
            return text, notation
    if found and column.most_are(spells_numbers, NEARLY_ALL) and column.has_many_texts:
        return next(iter(found.items()))
    return None


def holds_notation(column: TextColumn) -> bool:
    return _notation_in(column) is not None


def refuse_notation(column: TextColumn) -> NoReturn:
    found = _notation_in(column)
    assert found is not None
    trimmed, notation = found
    text = next(text for text in column.texts if text.strip() == trimmed)
    column.refuse(text, f"holds {shown(text)}, {notation.what}", or_as_text(Fix(notation.fix), column.name))
