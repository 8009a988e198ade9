"""Type inference: the one verdict on a column of text, whatever source it is from.

A source describes the column as a `TextColumn`. `infer` goes down `RULES`, and the first rule that applies
either reads the column or refuses it. To read a new kind of cell, add a rule.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress
from typing import Any, NamedTuple, NoReturn

import numpy as np

from nextbatch.cells import dates, lists, markers, numerals
from nextbatch.cells.numerals import NumberMarks
from nextbatch.core.errors import DataError, Fix, shown, warn
from nextbatch.core.options import ReadOptions
from nextbatch.core.ranges import FLOAT32_EXACT, FLOAT64_EXACT, Ranges
from nextbatch.core.schema import Kind
from nextbatch.core.trees import Array

# With this share of numbers a column is numeric, and its other cells are slips to correct.
NUMERIC_SHARE = 0.95
# From this share on, a text column may well have been meant as numbers, and gets a warning.
_SUSPECT_SHARE = 0.8
# A column's name among this share of numbers is a header. Among words it could be a word.
_HEADER_SHARE = 0.5
# With this share of plain or formatted numbers among the distinct texts, codes would be nonsense.
_FORMATTED_SHARE = 0.9
# A sample with fewer numbers than this is so far below all shares above that it needs no exact count.
_FEW_NUMBERS = 0.25
_SAMPLE = 200  # texts; enough to tell a kind, so that a million ids need not be parsed
_DATE_FORMATS_TRIED = 4

_BOOLEANS = {"false": 0.0, "true": 1.0}


class CellError(Exception):
    """A refusal of a column for the cell `text`. The source may try again with marks that the cell proves."""

    def __init__(self, text: str, error: DataError) -> None:
        super().__init__(text, error)
        self.text, self.error = text, error


@dataclass(frozen=True, eq=False)
class TextColumn:
    """What the rules know of a column. The two functions may cost a pass over it, so they are seldom used."""

    name: str
    texts: Sequence[str]  # distinct, sorted, and as `categories.cleaned` leaves them, but without ""
    count_cells: Callable[[], Array]  # how many cells hold each text
    find_first: Callable[[Collection[str]], tuple[str, str]]  # the place and text of the first such cell
    has_gaps: bool  # some cells are empty or in `na_values=`
    marks: NumberMarks
    options: ReadOptions
    counted_share: float | None = None  # `number_share`, if the source has counted it already

    @cached_property
    def counts(self) -> Array:
        return self.count_cells()

    @cached_property
    def sample(self) -> list[str]:
        return sample_of(self.texts)

    @cached_property
    def is_filled(self) -> Array:
        """For each text, whether it is no missing marker."""
        return ~markers.are_markers(self.texts)

    @cached_property
    def numbers(self) -> list[str | None]:
        """Each text as `float` takes it, or None if it is neither a number nor a marker."""
        return [self.number(text) for text in self.texts]

    @cached_property
    def missing_numbers(self) -> list[float]:
        return markers.missing_numbers(self.options.na_values, self.marks)

    @cached_property
    def is_word(self) -> Array:
        return np.array([number is None for number in self.numbers], bool)

    @cached_property
    def number_share(self) -> float:
        """Of the filled cells. It is an estimate only where it is far too low to matter."""
        if self.counted_share is not None:
            return self.counted_share
        if len(self.texts) > _SAMPLE:
            estimate = self._sampled_number_share()
            if estimate < _FEW_NUMBERS:
                return estimate
        return self.share(~self.is_word)

    @cached_property
    def looks_numeric(self) -> bool:
        """Whether nearly all texts are numbers, plain or formatted, or placeholders for them."""
        numbers, others = 0, 0
        for text in self.sample:
            if self.number(text) or numerals.formatted(text):
                numbers += 1
            elif not markers.is_placeholder(text):
                others += 1
            if len(self.sample) - others < _FORMATTED_SHARE * len(self.sample):
                return False
        return numbers > 0

    def number(self, text: str) -> str | None:
        return "nan" if markers.is_marker(text) else numerals.plain(text, self.marks)

    def is_missing_number(self, text: str) -> bool:
        """Whether it is a marker, or has the value of a number in `na_values=`."""
        number = self.number(text)
        return number is not None and (math.isnan(float(number)) or float(number) in self.missing_numbers)

    def share(self, chosen: Array) -> float:
        """The share of the filled cells that hold the chosen texts; 1 if no cell is filled."""
        chosen = chosen & self.is_filled
        if np.array_equal(chosen, self.is_filled):
            return 1.0
        if not chosen.any():
            return 0.0
        return float(self.counts[chosen].sum() / self.counts[self.is_filled].sum())

    def first_word(self) -> tuple[str, str]:
        return self.find_first(set(compress(self.texts, self.is_word)))

    def refuse(self, text: str, cause: str, fix: str) -> NoReturn:
        """`cause` continues "column 'a' ..."."""
        where, _ = self.find_first({text})
        raise CellError(text, DataError.of(f"column {shown(self.name)} {cause}", where=where, fix=fix))

    def _sampled_number_share(self) -> float:
        """From evenly spaced cells, and not texts: one number may fill most rows."""
        ends = self.counts.cumsum()
        places = ends.searchsorted(np.linspace(0, ends[-1] - 1, _SAMPLE), side="right")
        # Markers count as numbers here, so that a column of mostly markers is counted exactly.
        return sum(self.number(self.texts[at]) is not None for at in places.tolist()) / _SAMPLE


class Doubt(NamedTuple):
    """A warning, for the source to give once it is sure to keep the verdict."""

    where: str
    cause: str
    fix: Fix

    def warn(self) -> None:
        warn(self.cause, where=self.where, fix=self.fix)


@dataclass(frozen=True, eq=False)
class Verdict:
    kind: Kind
    values: Array  # for each text: its value, its code, or a row of numbers; NaN is missing
    ranges: Ranges | None = None  # of numbers, which knows the integers that were written as such
    list_length: int = 0
    dayfirst: bool | None = None  # of dates, where their format has a choice
    doubt: Doubt | None = None


class Rule(NamedTuple):
    name: str
    example: tuple[str, ...]  # cells of a column named "n" that this rule decides
    kind: Kind | None  # the settled kind that it also reads
    applies: Callable[[TextColumn], bool]
    read: Callable[[TextColumn], Verdict]  # it raises CellError for cells that do not fit


def infer(column: TextColumn, kind: Kind | None = None) -> Verdict:
    """The verdict, or a CellError. `kind` is given where `text=` or a recipe has settled it."""
    try:
        return rule_for(column, kind).read(column)
    except CellError:
        if kind is None and column.options.lenient:
            return _read_text(column)
        raise


def rule_for(column: TextColumn, kind: Kind | None = None) -> Rule:
    """The first rule that applies. A settled kind has only its own rules, and the last of them must serve."""
    *candidates, last = [rule for rule in RULES if kind is None or rule.kind == kind]
    return next((rule for rule in candidates if rule.applies(column)), last)


def sample_of(texts: Sequence[str]) -> list[str]:
    """Some evenly spaced texts that are no markers."""
    spread = texts[:: 1 + len(texts) // _SAMPLE]
    return [text.strip() for text in spread if not markers.is_marker(text)]


def inferred_options(verdicts: Iterable[Verdict]) -> dict[str, Any]:
    """The options that the columns agree on, for data that is to be read like them."""
    orders = {verdict.dayfirst for verdict in verdicts} - {None}
    return {"dayfirst": orders.pop()} if len(orders) == 1 else {}


# Lists


def _holds_lists(column: TextColumn) -> bool:
    def is_list(text: str) -> bool:
        return lists.is_list(text, column.marks)

    found = list(filter(is_list, column.sample))
    if not found:
        return False
    if all(map(lists.may_be_one_number, chain(found, filter(is_list, column.texts)))):
        return False
    if len(found) >= lists.LIST_SHARE * len(column.sample):
        return True
    length = lists.usual_length(found, column.marks)
    if all(_list_values(column, text, length) is not None for text in column.sample):
        return True  # the others have markers among their items
    if len(column.texts) > _SAMPLE and 2 * len(found) < len(column.sample):
        return False  # free text, which is not worth counting
    return column.share(np.array(list(map(is_list, column.texts)))) >= lists.LIST_SHARE


def _read_lists(column: TextColumn) -> Verdict:
    marks = column.marks
    length = lists.usual_length([text for text in column.sample if lists.is_list(text, marks)], marks)
    values = np.empty((len(column.texts), length))
    misfits = set()
    for row, text in enumerate(column.texts):
        own = _list_values(column, text, length)
        if own is None:
            misfits.add(text)
        else:
            values[row] = own
    if misfits:
        _refuse_list(column, column.find_first(misfits)[1], length)
    return _numeric_verdict(column, values, length)


def _list_values(column: TextColumn, text: str, length: int) -> list[float] | None:
    """None unless the text is a list of that length, or stands for a missing one."""
    items = lists.items(text, column.marks)
    if len(items) != length:
        return [math.nan] * length if not items or column.is_missing_number(text) else None
    simple = numerals.simple_floats(items, column.marks)
    if simple is not None:
        return simple
    values = []
    for item in items:
        number = "nan" if item in column.options.na_values else column.number(item)
        if number is None:
            return None
        values.append(float(number))
    return values


def _refuse_list(column: TextColumn, text: str, length: int) -> NoReturn:
    count = len(lists.items(text, column.marks))
    if _list_values(column, text, count) is not None:
        cause = f"holds {shown(text)}, a list of {count} where other rows have {length}"
        column.refuse(text, cause, unequal_lists_fix([column.name]))
    cause = f"holds {shown(text)}, where a list of {length} numbers is expected"
    column.refuse(text, cause, _correct_or_as_text(column, text))


def unequal_lists_fix(names: list[str]) -> Fix:
    return Fix("pad the lists to one length, or ", {"text": names}, " reads them as categories")


# Numbers


def _holds_its_name(column: TextColumn) -> bool:
    if column.number(column.name) is not None or column.number_share < _HEADER_SHARE:
        return False
    return column.name in column.texts


def _refuse_header(column: TextColumn) -> NoReturn:
    cause = "holds its own name among numbers: the header comes again"
    column.refuse(column.name, cause, "load the files apart, as a list, or take the line out")


def _holds_numbers(column: TextColumn) -> bool:
    return column.number_share >= NUMERIC_SHARE


def _read_numbers(column: TextColumn) -> Verdict:
    if column.is_word.any():
        where, word = column.first_word()
        count = int(column.counts[column.is_word].sum())
        raise non_numeric_cell(column.name, word, count, where, column.options)
    numbers = [number for number in column.numbers if number is not None]
    values = np.array(list(map(float, numbers)))
    for at in np.flatnonzero(values == 0).tolist():
        if numerals.is_integer(numbers[at]):
            values[at] = 0  # the integer -0 has no sign, which a table's fingerprint would see
    return _numeric_verdict(column, values[:, None], list_length=0)


def non_numeric_cell(name: str, word: str, count: int, where: str, options: ReadOptions) -> CellError:
    """For a numeric column with `count` cells that are no numbers, of which `word` is the first."""
    what = "which is not a number"
    fix = Fix("correct it; or ", {"na_values": [*options.na_values, word]}, " reads it as missing")
    formatted = numerals.formatted(word)
    if formatted:
        what, fix = formatted.what, formatted.fix
    cause = f"column {shown(name)} holds numbers, but here it has {shown(word)}, {what}"
    if count > 1:
        cause += f", and {count - 1:,} more such cells"
    return CellError(word, DataError.of(cause, where=where, fix=_or_as_text(fix, name)))


def _numeric_verdict(column: TextColumn, values: Array, list_length: int) -> Verdict:
    """From a row of floats for each text."""
    values[np.isin(values, column.missing_numbers)] = np.nan
    if not values.size:
        return Verdict("number", values[:, 0])
    # These stay integers, since a table's fingerprint depends on the dtype that it is packed in.
    are_integers = not list_length and all(numerals.is_integer(number or "") for number in column.numbers)
    if are_integers and (np.abs(values) < FLOAT64_EXACT).all():
        return Verdict("number", values[:, 0].astype(np.int64))
    integers = _large_integers(column, values, list_length)
    ranges = numerals.measure(values, integers)
    fits_int64 = not column.has_gaps and not ranges.missing.any() and not ranges.fractional.any()
    if fits_int64 and (are_integers or ranges.rounds64.any()):
        values = numerals.as_int64(values, integers)
    elif ranges.rounds64.any():
        _check_rounding(column, values, ranges)
    return Verdict("number", values if list_length > 1 else values[:, 0], ranges, list_length)


def _large_integers(column: TextColumn, values: Array, list_length: int) -> numerals.Integers:
    integers = {}
    for row in np.flatnonzero((np.abs(values) > FLOAT32_EXACT).any(axis=1)).tolist():
        if list_length:
            numbers = [column.number(item) for item in lists.items(column.texts[row], column.marks)]
        else:
            numbers = [column.numbers[row]]
        for place, number in enumerate(numbers):
            if number and numerals.is_integer(number) and abs(values[row, place]) > FLOAT32_EXACT:
                integers[row, place] = number
    return integers


def _check_rounding(column: TextColumn, values: Array, ranges: Ranges) -> None:
    """For integers that the column's values, being floats, cannot hold."""
    # Beside fractions or past int64 they can only ever be delivered as floats, as they are when scaled.
    # Whether that is allowed is decided with the dtype.
    if ranges.fractional[ranges.rounds64].all() and not column.options.lenient:
        return
    text = column.texts[int(np.nan_to_num(np.abs(values)).max(axis=1).argmax())]
    cause = (
        f"has integers that float64 would change, and column {shown(column.name)} has fractions or missing "
        "cells, so no dtype holds all"
    )
    fix = Fix({"drop": [column.name]}, " if it is an id, or ", {"text": [column.name]}, " for codes")
    column.refuse(text, cause, fix)


# Booleans


def _is_boolean(text: str) -> bool:
    return text.strip().lower() in _BOOLEANS or markers.is_marker(text)


def _holds_booleans(column: TextColumn) -> bool:
    return all(map(_is_boolean, column.texts))


def _read_booleans(column: TextColumn) -> Verdict:
    for text in column.texts:
        if not _is_boolean(text):
            column.refuse(
                text, f"holds {shown(text)}, where true or false is expected", _correct(column, text)
            )
    values = [_BOOLEANS.get(text.strip().lower(), math.nan) for text in column.texts]
    return Verdict("boolean", np.array(values, np.float32))


# Dates


def _day_formats(sample: Sequence[str]) -> list[str]:
    """The formats that the texts have the shape of, commonest first."""
    counts = Counter(day_format for text in sample for day_format in dates.formats_of(text))
    return [day_format for day_format, _ in counts.most_common(_DATE_FORMATS_TRIED)]


def _holds_dates(column: TextColumn) -> bool:
    """Most texts are dates. Few other things look like one, so the rest are slips."""
    sample = column.sample
    if 2 * sum(bool(dates.formats_of(text)) for text in sample) <= len(sample):
        return False
    is_date = np.zeros(len(sample), bool)
    for day_format in _day_formats(sample):
        is_date |= ~np.isnan(dates.seconds(sample, day_format))
    return 2 * int(is_date.sum()) > len(sample)


def _read_dates(column: TextColumn) -> Verdict:
    dayfirst = column.options.dayfirst
    filled = list(compress(column.texts, column.is_filled.tolist()))
    formats = _day_formats(column.sample) or [dates.ISO]
    seconds = {day_format: dates.seconds(filled, day_format) for day_format in formats}
    failures = {day_format: int(np.isnan(seconds[day_format]).sum()) for day_format in formats}
    allowed = [one for one in formats if dayfirst is None or dates.is_dayfirst(one) in (None, dayfirst)]
    best = min(allowed or formats, key=failures.__getitem__)
    if failures[best]:
        text = filled[int(np.isnan(seconds[best]).argmax())]
        another_fits = not all(failures.values())
        fix = Fix({"dayfirst": not dayfirst}) if another_fits else _correct_or_as_text(column, text)
        column.refuse(text, f"holds {shown(text)}, which is not a date in the column's format, {best}", fix)
    for rival in allowed:
        differs = seconds[rival] != seconds[best]
        if not failures[rival] and differs.any():
            text = filled[int(differs.argmax())]
            fix = Fix({"dayfirst": True}, " if the day comes first, or else ", {"dayfirst": False})
            column.refuse(text, f"holds dates such as {shown(text)}, where day and month are ambiguous", fix)
    values = np.full(len(column.texts), np.nan)
    values[column.is_filled] = seconds[best]
    # Dates such as 01/01/2021 read the same either way, and so say nothing of the order.
    others = [one for one in formats if one != best]
    is_proven = not any(np.array_equal(seconds[one], seconds[best]) for one in others)
    return Verdict("date", values, dayfirst=dates.is_dayfirst(best) if is_proven else None)


# Numbers that cannot be read. Codes for "1,250" or "$3" would train without an error, on nonsense.


def _placeholders(column: TextColumn) -> list[str]:
    return [text for text in compress(column.texts, column.is_word) if markers.is_placeholder(text.strip())]


def _holds_placeholders(column: TextColumn) -> bool:
    return column.looks_numeric and bool(_placeholders(column))


def _refuse_placeholders(column: TextColumn) -> NoReturn:
    found = _placeholders(column)
    fix = Fix({"na_values": [*column.options.na_values, *found]}, " reads such cells as missing")
    column.refuse(found[0], f"holds {shown(found[0])} among numbers", _or_as_text(fix, column.name))


def _formatted_numbers(column: TextColumn) -> dict[str, numerals.FormattedNumber]:
    words = list(compress(column.texts, column.is_word))
    found = {text: numerals.formatted(text.strip()) for text in words[:: 1 + len(words) // _SAMPLE]}
    return {text: number for text, number in found.items() if number}


def _holds_formatted_numbers(column: TextColumn) -> bool:
    return column.looks_numeric and bool(_formatted_numbers(column))


def _refuse_formatted_numbers(column: TextColumn) -> NoReturn:
    found = _formatted_numbers(column)
    # Prefer a fix that leaves no doubt ("1,5" settles what "1,500" means), and then the fullest.
    text = min(found, key=lambda text: (found[text].is_ambiguous, -len(found[text].fix)))
    column.refuse(text, f"holds {shown(text)}, {found[text].what}", _or_as_text(found[text].fix, column.name))


# Text


def _holds_mostly_numbers(column: TextColumn) -> bool:
    return column.number_share >= _SUSPECT_SHARE and not column.options.lenient


def _read_text_with_doubt(column: TextColumn) -> Verdict:
    where, word = column.first_word()
    percent = int(100 * column.number_share + 1e-9)  # rounded down, but 0.82 is not 81
    cause = (
        f"column {shown(column.name)} is {percent}% numbers, but words such as {shown(word)} make it text, "
        "read as codes"
    )
    as_numbers = {"na_values": [*column.options.na_values, word]}
    fix = Fix(as_numbers, " for numbers, or ", {"text": [column.name]}, " for categories")
    return Verdict("text", np.arange(len(column.texts)), doubt=Doubt(where, cause, fix))


def _read_text(column: TextColumn) -> Verdict:
    return Verdict("text", np.arange(len(column.texts)))


# Fixes that several rules offer


def _correct(column: TextColumn, text: str) -> Fix:
    return Fix("correct the cell, or read it as missing: ", {"na_values": [*column.options.na_values, text]})


def _correct_or_as_text(column: TextColumn, text: str) -> Fix:
    return _or_as_text(_correct(column, text), column.name)


def _or_as_text(fix: Fix, name: str) -> Fix:
    as_text = Fix({"text": [name]}, " reads the column as categories")
    return Fix(fix, "; ", as_text, ", and ", {"drop": [name]}, " leaves it out")


RULES = (
    Rule("lists", ("[1, 2]", "[3, 4]"), "number", _holds_lists, _read_lists),
    Rule("header among numbers", ("1", "n", "2"), None, _holds_its_name, _refuse_header),
    Rule("numbers", ("1", "2.5", "NA"), "number", _holds_numbers, _read_numbers),
    Rule("booleans", ("true", "False"), "boolean", _holds_booleans, _read_booleans),
    Rule("dates", ("2021-03-14", "?"), "date", _holds_dates, _read_dates),
    Rule("placeholders", ("3", "#DIV/0!"), None, _holds_placeholders, _refuse_placeholders),
    Rule("formatted numbers", ("$5", "7"), None, _holds_formatted_numbers, _refuse_formatted_numbers),
    Rule("mostly numbers", ("1", "1", "2", "2", "many"), None, _holds_mostly_numbers, _read_text_with_doubt),
    Rule("text", ("cat", "dog", "None"), "text", lambda column: True, _read_text),
)
