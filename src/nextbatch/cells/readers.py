"""A reader for each kind of text column: `holds_*` recognises the kind, and `read_*` gives the verdict.

A reader raises CellError for a cell that does not fit its column. `inference.RULES` puts them in order.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, compress
from typing import NoReturn

import numpy as np

from nextbatch.cells import categories, dates, joined_texts, lists, markers, numerals, quantities, times
from nextbatch.cells.numerals import NumberMarks
from nextbatch.cells.text_column import (
    NUMERIC_SHARE,
    SAMPLE_SIZE,
    CellError,
    TextColumn,
    Verdict,
    correct,
    correct_or_as_text,
    or_as_text,
)
from nextbatch.core.errors import DataError, Fix, shown
from nextbatch.core.options import ReadOptions
from nextbatch.core.ranges import FLOAT32_EXACT, FLOAT64_EXACT, Ranges
from nextbatch.core.trees import Array
from nextbatch.core.upgrades import KEEP_CODES, START_AFRESH, Change

_DATE_FORMATS_TRIED = 4
_TRUE_FRACTION = re.compile(r"\d[.,]\d*[1-9]")
_PLURAL = re.compile(r"\d{1,4}s")
_BOOLEANS = {"false": 0.0, "true": 1.0}


# Lists


def holds_lists(column: TextColumn) -> bool:
    def is_list(text: str) -> bool:
        return lists.is_list(text, column.marks)

    found = list(filter(is_list, column.sample))
    if not found:
        return False
    if not column.follows_recipe and lists.are_names(found):
        return False
    if all(map(lists.may_be_one_number, chain(found, filter(is_list, column.texts)))):
        return False
    if len(found) >= lists.LIST_SHARE * len(column.sample):
        return True
    length = lists.usual_length(found, column.marks)
    if all(_list_values(column, text, length) is not None for text in column.sample):
        return True  # the others have markers among their items
    if len(column.texts) > SAMPLE_SIZE and 2 * len(found) < len(column.sample):
        return False  # free text, which is not worth counting
    return column.share(np.array(list(map(is_list, column.texts)))) >= lists.LIST_SHARE


def read_lists(column: TextColumn) -> Verdict:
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
    return _numeric_verdict(column, values, list_length=length)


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
        number = column.number(item)
        if number is None and item not in column.options.na_values:
            return None
        values.append(float(number or "nan"))
    return values


def _refuse_list(column: TextColumn, text: str, length: int) -> NoReturn:
    count = len(lists.items(text, column.marks))
    if _list_values(column, text, count) is not None:
        cause = f"holds {shown(text)}, a list of {count} where other rows have {length}"
        column.refuse(text, cause, unequal_lists_fix([column.name]))
    if column.marks.decimal == "," and "." in text:
        cause = f"holds {shown(text)}, a list with decimal points, but the other numbers have decimal commas"
        column.refuse(text, cause, or_as_text(Fix("save all numbers with decimal points"), column.name))
    cause = f"holds {shown(text)}, where a list of {length} numbers is expected"
    column.refuse(text, cause, correct_or_as_text(column, text))


def unequal_lists_fix(names: list[str]) -> Fix:
    return Fix(lists.fix_for_unequal_lengths(), "; ", {"text": names}, " reads them as categories")


# Numbers


def holds_numbers(column: TextColumn) -> bool:
    return column.number_share >= NUMERIC_SHARE


def read_numbers(column: TextColumn) -> Verdict:
    if column.is_word.any():
        where, word = column.first_word()
        count = int(column.counts[column.is_word].sum())
        raise non_numeric_cell(column.name, word, count, where, column.options)
    return _verdict_on_numbers(column, [number for number in column.numbers if number is not None])


def _verdict_on_numbers(column: TextColumn, numbers: Sequence[str]) -> Verdict:
    """From each text as `float` takes it."""
    values = np.array(list(map(float, numbers)))
    for at in np.flatnonzero(values == 0).tolist():
        if numerals.is_integer(numbers[at]):
            values[at] = 0  # the integer -0 has no sign, which a table's fingerprint would see
    return _numeric_verdict(column, values[:, None], numbers)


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
    return CellError(word, DataError.of(cause, where=where, fix=or_as_text(fix, name)))


def _numeric_verdict(
    column: TextColumn, values: Array, numbers: Sequence[str] = (), list_length: int = 0
) -> Verdict:
    """From a row of floats for each text, and either the `numbers` that they were read from or a length."""
    is_absent = np.isin(values, column.missing_numbers)
    values[is_absent] = np.nan
    return replace(
        _exact_verdict(column, values, numbers, list_length), has_absent_values=bool(is_absent.any())
    )


def _exact_verdict(column: TextColumn, values: Array, numbers: Sequence[str], list_length: int) -> Verdict:
    if not values.size:
        return Verdict("number", values[:, 0])
    # These stay integers, since a table's fingerprint depends on the dtype that it is packed in.
    are_integers = not list_length and all(map(numerals.is_integer, numbers))
    if are_integers and (np.abs(values) < FLOAT64_EXACT).all():
        return Verdict("number", values[:, 0].astype(np.int64))
    integers = _large_integers(column, values, numbers)
    ranges = numerals.measure(values, integers)
    fits_int64 = not column.has_gaps and not ranges.missing.any() and not ranges.fractional.any()
    if fits_int64 and (are_integers or ranges.rounds64.any()):
        values = numerals.as_int64(values, integers)
    elif ranges.rounds64.any():
        _check_rounding(column, values, ranges)
    return Verdict("number", values if list_length > 1 else values[:, 0], ranges, list_length)


def _large_integers(column: TextColumn, values: Array, numbers: Sequence[str]) -> numerals.Integers:
    integers = {}
    for row in np.flatnonzero((np.abs(values) > FLOAT32_EXACT).any(axis=1)).tolist():
        items = (
            [numbers[row]] if numbers else map(column.number, lists.items(column.texts[row], column.marks))
        )
        for place, number in enumerate(items):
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


# Numbers with a unit


def _units_in(texts: Sequence[str]) -> Counter[str]:
    found = filter(None, map(quantities.parse, texts))
    return Counter(quantity.unit for quantity in found if not quantity.is_bare_zero)


def holds_quantities(column: TextColumn) -> bool:
    """Under a recipe, plain numbers are taken to be converted already."""
    if column.follows_recipe:
        return column.trained("units") not in (None, times.UNIT) and bool(column.is_word.any())
    if not column.most_are(quantities.parse, share=1) or column.number_share >= NUMERIC_SHARE:
        return False
    units = _units_in(column.sample)
    if len(units) != 1:
        return False
    (unit,) = units
    if quantities.is_known(unit):
        return True
    if not unit or quantities.has_multiplier(unit) or times.seconds(f"1 {unit}") is not None:
        return False
    # Any other word is a unit only after many numbers, as in "23.4 kmpl" or "$9/mo". `1234X` is an id.
    if all(text.isalnum() for text in column.sample) or not column.has_many_texts:
        return False
    return quantities.may_be_unit(unit) or any(map(_TRUE_FRACTION.search, column.sample))


def read_quantities(column: TextColumn) -> Verdict:
    unit = column.trained("units") or _units_in(column.sample).most_common(1)[0][0]
    found = {}
    for text in compress(column.texts, column.is_filled.tolist()):
        quantity = quantities.parse(text)
        if quantity is not None and (quantity.unit == unit or quantity.is_bare_zero):
            found[text] = quantity
        elif not column.is_missing_number(text):
            whose = "the training data's numbers" if column.follows_recipe else "its other numbers"
            cause = f"holds {shown(text)}, but {whose} are in {shown(unit)}"
            column.refuse(text, cause, correct_or_as_text(column, text))
    decimal, written = _numbers_of_quantities(column, found, unit)
    numbers = []
    for text in column.texts:
        is_missing = text not in written or float(written[text]) in column.missing_numbers
        numbers.append("nan" if is_missing else quantities.scaled(written[text], unit))
    verdict = _verdict_on_numbers(replace(column, matches_by_value=False), numbers)
    unit_marks = _unit_marks(found, unit, decimal) if decimal else None
    return replace(verdict, unit=unit, unit_marks=unit_marks, was_codes=True)


def _numbers_of_quantities(
    column: TextColumn, found: Mapping[str, quantities.Quantity], unit: str
) -> tuple[str | None, dict[str, str]]:
    """The decimal mark, if it makes a difference, and each text's number. The column has its own marks."""
    readings: dict[str, dict[str, str]] = {}
    misfits: dict[str, list[str]] = {}
    for mark in ".,":
        numbers = {text: quantities.plain(quantity, mark) for text, quantity in found.items()}
        misfits[mark] = [text for text, number in numbers.items() if number is None]
        if not misfits[mark]:
            readings[mark] = {text: number for text, number in numbers.items() if number}
    if not readings:
        text = min(misfits.values(), key=len)[0]
        cause = f"holds {shown(text)}, whose marks are not those of its other numbers"
        column.refuse(text, cause, correct_or_as_text(column, text))
    if len(readings) == 1:
        return readings.popitem()
    ambiguous = [text for text in found if readings["."][text] != readings[","][text]]
    if not ambiguous:
        return None, readings["."]
    decimal = _decimal_in_doubt(column, unit, [found[text].digits for text in ambiguous])
    if decimal is None:
        text = ambiguous[0]
        choices = []
        for mark, other in quantities.OTHER_MARK.items():
            thousands = {"thousands": other} if column.follows_recipe else {}
            choices.append(Fix({"decimal": mark, **thousands}, f" if it means {readings[mark][text]}"))
        cause = f"holds {shown(text)}, whose mark may be a decimal mark or a thousands separator"
        column.refuse(text, cause, or_as_text(Fix.joined(", or ", choices), column.name))
    return decimal, readings[decimal]


def _decimal_in_doubt(column: TextColumn, unit: str, ambiguous: Sequence[str]) -> str | None:
    """The decimal mark of a column whose only marks are as in `2.125`. None if nothing settles it.

    Under a recipe, such a number means what it did in training or what `thousands=` says, and never else.
    """
    marks, options = column.marks, column.options
    trained = column.trained("unit_marks")
    if trained is None or options.thousands in (".", ","):
        if options.decimal is None and marks == NumberMarks():
            return quantities.usual_decimal(unit, has_commas="," in "".join(ambiguous))
    elif marks.decimal in (trained[0], options.trained.get("decimal", ".")):
        marks = numerals.marks_that_hold(NumberMarks(*trained), options, column.separator)
    else:
        return None  # its plain numbers have another mark than in training, but units are seldom rewritten
    if column.follows_recipe and not all(numerals.plain(digits, marks) for digits in ambiguous):
        return None
    return marks.decimal


def _unit_marks(found: Mapping[str, quantities.Quantity], unit: str, decimal: str) -> NumberMarks:
    """For the recipe. Money has two decimals, so the other mark is thousands even before a cell shows it."""
    thousands = quantities.OTHER_MARK[decimal]
    if quantities.is_money(unit) or any(thousands in quantity.digits for quantity in found.values()):
        return NumberMarks(decimal, thousands)
    return NumberMarks(decimal)


# Times of day and durations


def holds_times(column: TextColumn) -> bool:
    if column.follows_recipe:
        return column.trained("units") == times.UNIT and bool(column.is_word.any())
    return column.most_are(times.is_time, share=1) and column.number_share < NUMERIC_SHARE


def read_times(column: TextColumn) -> Verdict:
    values = np.full(len(column.texts), np.nan)
    for row, text in enumerate(column.texts):
        seconds = times.seconds(text)
        if seconds is not None:
            values[row] = seconds
        elif not column.is_missing_number(text):
            cause = f"holds {shown(text)}, where a time such as 10:30:00 is expected"
            column.refuse(text, cause, correct_or_as_text(column, text))
    short = list(filter(times.is_short_clock, column.texts))
    if short and len(short) < np.count_nonzero(~np.isnan(values)):
        cause = f"holds {shown(short[0])} among longer times, so it may start with hours or with minutes"
        column.refuse(short[0], cause, or_as_text(Fix("write each as hours:minutes:seconds"), column.name))
    return Verdict("number", values, unit=times.UNIT, was_codes=True)


# Booleans


def _is_boolean(text: str) -> bool:
    return text.strip().lower() in _BOOLEANS or markers.is_marker(text)


def holds_booleans(column: TextColumn) -> bool:
    return all(map(_is_boolean, column.sample)) and all(map(_is_boolean, column.texts))


def read_booleans(column: TextColumn) -> Verdict:
    for text in column.texts:
        if not _is_boolean(text):
            column.refuse(
                text, f"holds {shown(text)}, where true or false is expected", correct(column, text)
            )
    values = [_BOOLEANS.get(text.strip().lower(), math.nan) for text in column.texts]
    return Verdict("boolean", np.array(values, np.float32))


# Dates


def _day_formats(sample: Sequence[str]) -> list[str]:
    """The formats that the texts have the shape of, commonest first."""
    counts = Counter(day_format for text in sample for day_format in dates.formats_of(text))
    return [day_format for day_format, _ in counts.most_common(_DATE_FORMATS_TRIED)]


def holds_dates(column: TextColumn) -> bool:
    """Most texts are dates. Few other things look like one, so the rest are slips."""
    sample = column.sample
    if 2 * sum(bool(dates.formats_of(text)) for text in sample) <= len(sample):
        return False
    if dates.are_seasons(sample):
        return False
    is_date = np.zeros(len(sample), bool)
    for day_format in _day_formats(sample):
        is_date |= ~np.isnan(dates.seconds(sample, day_format))
    return 2 * int(is_date.sum()) > len(sample)


def _seconds_of_filled(column: TextColumn, day_format: str) -> Array:
    is_filled = iter(column.is_filled.tolist())
    blocks = (list(compress(block, is_filled)) for block in joined_texts.in_blocks(column.texts))
    return dates.seconds_of_blocks(blocks, day_format)


def _refuse_years_that_come_first(column: TextColumn, filled: Array, day_format: str, seconds: Array) -> None:
    if dates.seem_to_begin_with_the_year((column.texts[place] for place in filled.tolist()), seconds):
        text = column.texts[int(filled[0])]
        as_they_are = {"dayfirst": dates.is_dayfirst(day_format)}
        fix = Fix("if so, write it with four digits; if it comes last, ", as_they_are)
        column.refuse(text, f"holds dates such as {shown(text)}, in which the year seems to come first", fix)


def read_dates(column: TextColumn) -> Verdict:
    dayfirst = column.options.dayfirst
    filled = np.flatnonzero(column.is_filled)
    formats = _day_formats(column.sample) or [dates.ISO]
    seconds = {day_format: _seconds_of_filled(column, day_format) for day_format in formats}
    failures = {day_format: int(np.isnan(seconds[day_format]).sum()) for day_format in formats}
    allowed = [one for one in formats if dayfirst is None or dates.is_dayfirst(one) in (None, dayfirst)]
    trained = column.trained("date_orders")
    as_trained = [one for one in allowed if dates.is_dayfirst(one) == trained and not failures[one]]
    if trained is not None and as_trained:
        allowed = as_trained
    best = min(allowed or formats, key=failures.__getitem__)
    if failures[best]:
        text = column.texts[int(filled[np.isnan(seconds[best]).argmax()])]
        another_fits = not all(failures.values())
        fix = Fix({"dayfirst": not dayfirst}) if another_fits else correct_or_as_text(column, text)
        column.refuse(text, f"holds {shown(text)}, which is not a date in the column's format, {best}", fix)
    if "%y" in best and dayfirst is None and trained is None and not column.follows_recipe:
        _refuse_years_that_come_first(column, filled, best, seconds[best])
    for rival in allowed:
        differs = seconds[rival] != seconds[best]
        if not failures[rival] and differs.any():
            text = column.texts[int(filled[differs.argmax()])]
            fix = Fix({"dayfirst": True}, " if the day comes first, or else ", {"dayfirst": False})
            column.refuse(text, f"holds dates such as {shown(text)}, where day and month are ambiguous", fix)
    values = np.full(len(column.texts), np.nan)
    values[column.is_filled] = seconds[best]
    # Dates such as 01/01/2021 read the same either way, and so say nothing of the order.
    others = [one for one in formats if one != best]
    is_proven = not any(np.array_equal(seconds[one], seconds[best]) for one in others)
    order = dates.is_dayfirst(best) if is_proven else None
    was_codes = dates.is_period(best) or any(map(dates.is_from_a_log, column.sample))
    return Verdict("date", values, dayfirst=order, was_codes=was_codes)


# Text


def read_text(column: TextColumn) -> Verdict:
    """A recipe finds its own categories in any spelling, and may hold several, so it joins no twins."""
    may_have_twins = not column.follows_recipe and not joined_texts.are_plain(column.texts)
    if may_have_twins and any(map(categories.may_have_look_alikes, joined_texts.as_strings(column.texts))):
        verdict = _twins_joined(column, categories.as_seen, "texts that look the same")
        if verdict is not None:
            return verdict
    return Verdict("text", np.arange(len(column.texts)))


def read_ids(column: TextColumn) -> Verdict:
    """For `text=`."""
    if not column.follows_recipe and any(".0" in block for block in joined_texts.as_strings(column.texts)):
        verdict = _twins_joined(column, categories.as_id, "ids such as 101 and 101.0")
        if verdict is not None:
            return verdict
    return read_text(column)


def _twins_joined(column: TextColumn, usual: Callable[[str], str], what: str) -> Verdict | None:
    joined = categories.without_twins(column.texts, usual)
    if joined is None:
        return None
    texts, codes = joined
    change = Change(f"{what} in column {shown(column.name)} have become one", KEEP_CODES)
    return Verdict("text", codes, texts=texts, change=change)


def holds_plurals(column: TextColumn) -> bool:
    """Decades and names such as `4s`, which only look like seconds."""
    if not column.most_are(_PLURAL.fullmatch, share=0.5):
        return False
    with_digits = [text for text in column.sample if any(map(str.isdigit, text))]
    if not all(map(_PLURAL.fullmatch, with_digits)):
        return False
    return all(text.endswith("0s") for text in with_digits) or not column.has_many_texts


def holds_bins(column: TextColumn) -> bool:
    return lists.are_bins(column.sample)


def read_bins(column: TextColumn) -> Verdict:
    change = Change(f"the bins in column {shown(column.name)} are no longer lists", START_AFRESH)
    return replace(read_text(column), change=change)


def holds_phone_numbers(column: TextColumn) -> bool:
    return column.most_are(lists.is_phone_number, lists.LIST_SHARE)


def read_phone_numbers(column: TextColumn) -> Verdict:
    change = Change(f"the phone numbers in column {shown(column.name)} are no longer lists", START_AFRESH)
    return replace(read_text(column), change=change)
