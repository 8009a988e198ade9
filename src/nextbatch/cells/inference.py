"""Type inference: the one verdict on a column of text, whatever source it is from.

A source describes the column as a `TextColumn`. `infer` goes down `RULES`, and the first rule that applies
either reads the column or refuses it. To read a new kind of cell, add a rule.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, compress
from typing import Any, NamedTuple, NoReturn

import numpy as np

from nextbatch.cells import categories, dates, lists, markers, notations, numerals, quantities, times
from nextbatch.cells.numerals import NumberMarks
from nextbatch.core.errors import DataError, Fix, listed, shown
from nextbatch.core.options import INDEX_NAMES, ReadOptions, find
from nextbatch.core.ranges import FLOAT32_EXACT, FLOAT64_EXACT, Ranges
from nextbatch.core.schema import Kind
from nextbatch.core.trees import Array
from nextbatch.core.upgrades import KEEP_CODES, START_AFRESH, Change

# With this share of numbers a column is numeric, and its other cells are slips to correct.
NUMERIC_SHARE = 0.95
# A column's name among this share of numbers is a header. Among words it could be a word.
_HEADER_SHARE = 0.5
# With this share of plain or formatted numbers among the distinct texts, codes would be nonsense.
_FORMATTED_SHARE = 0.9
# A sample with fewer numbers than this is so far below all shares above that it needs no exact count.
_FEW_NUMBERS = 0.25
_SAMPLE = 200  # texts; enough to tell a kind, so that a million ids need not be parsed
_GLANCE = 16  # texts of the sample; enough to see that it is far from a share
_DATE_FORMATS_TRIED = 4
# From this many distinct numbers on, a column is measurements. Playing cards have nine, beside four words.
_MANY_INTEGERS = 10
_MANY_FRACTIONS = 5  # categories are seldom named 2.5
_FEWEST_TEXTS = 3  # two measurements and a marker
_TRUE_FRACTIONS = 3  # so many such as 0.25 are measurements, even with no whole numbers to add to them
_MOSTLY = 0.9  # of the cells; a word that is rarer than the rest of this is a note, and no category
_LAST_OF_A_RUN = 40  # chromosomes, grades and floors are numbered up to about here
_LETTERS_OF_A_NAME = 2  # beside such a run: chromosome MT, grade K, floor LG
_FEW_MARKERS = 8  # more distinct words than this are names, such as those among ticket numbers
_ID_DIGITS = 4  # integers this long, beside such as "PC 17599", are ids
# Ranges, ratios and the like are categories up to here: five-year age bands number about twenty.
_MANY_NAMES = 25
_FEWEST_UNREPEATED = 8  # in a short table, this many are measurements if most of them come only once
_MOST_MARKERS_LISTED = 30

_CODE = re.compile(r"(?=.*\d)[\w./-]+(?: [\w./-]+){0,2}")  # such as V57, 1.2.10 or A/5 21171
_LETTER_CODE = re.compile(r"[A-Z]{1,3}\d{2,}(?:\.\d+)?")  # such as V57 or E878.1, and no mistyped number
_PLAIN_WORDS = re.compile(r"[^\W\d_]+(?:[ -][^\W\d_]+)*")
_TRUE_FRACTION = re.compile(r"\d[.,]\d*[1-9]")
_PLURAL = re.compile(r"\d{1,4}s")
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
    matches_by_value: bool = True  # -999 in `na_values=` also finds `-999.0`
    separator: str | None = None  # of its CSV file

    @property
    def follows_recipe(self) -> bool:
        return self.name in self.options.kinds

    @property
    def has_another_separator(self) -> bool:
        """Whether it and the training data are from CSV files that are written differently."""
        trained = self.options.trained.get("separator")
        return None not in (trained, self.separator) and trained != self.separator

    def trained(self, what: str) -> Any:
        """What training inferred for this column, as `inferred` has noted it; or None."""
        return self.options.trained.get(what, {}).get(self.name)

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
        if not self.matches_by_value:
            return []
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

    def most_are(self, test: Callable[[str], object], share: float) -> bool:
        """Whether this share of the sample passes. A column of words fails after a few of them."""
        glance = self.sample[:: 1 + len(self.sample) // _GLANCE]
        if share < _FORMATTED_SHARE and len(glance) < len(self.sample):
            passed = sum(bool(test(text)) for text in glance)
            if 2 * passed < share * len(glance):
                return False
        allowed = len(self.sample) - math.ceil(share * len(self.sample))
        for text in self.sample:
            if not test(text):
                allowed -= 1
                if allowed < 0:
                    return False
        return bool(self.sample)

    @property
    def has_many_texts(self) -> bool:
        """Whether it has too many for them to be bands, sizes or other categories."""
        distinct = int(self.is_filled.sum())
        if distinct >= _MANY_NAMES:
            return True
        return distinct >= _FEWEST_UNREPEATED and 2 * distinct > self.counts[self.is_filled].sum()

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
        times_drawn = Counter(places.tolist())
        return sum(count for at, count in times_drawn.items() if self.number(self.texts[at])) / _SAMPLE


@dataclass(frozen=True, eq=False)
class Verdict:
    kind: Kind
    values: Array  # for each text: its value, its code, or a row of numbers; NaN is missing
    ranges: Ranges | None = None  # of numbers, which knows the integers that were written as such
    list_length: int = 0
    dayfirst: bool | None = None  # of dates, where their format has a choice
    unit: str | None = None  # that the numbers were written with
    decimal: str | None = None  # of numbers with a unit, where it made a difference
    texts: Sequence[str] | None = None  # the categories, where they are not just the column's texts
    has_absent_values: bool = False  # some numbers have the value of one in `na_values=`
    was_codes: bool = False  # in release 0.1.0, which `text=` still gives
    change: Change | None = None  # any other difference from that release


class Rule(NamedTuple):
    name: str
    example: tuple[str, ...]  # cells of a column named "n" that this rule decides
    kind: Kind | None  # the settled kind that it also reads
    applies: Callable[[TextColumn], bool]
    read: Callable[[TextColumn], Verdict]  # it raises CellError for cells that do not fit


def infer(column: TextColumn, kind: Kind | None = None) -> Verdict:
    """The verdict, or a CellError. `kind` is given where `text=` or a recipe has settled it."""
    if kind == "text":
        return _read_ids(column)
    try:
        return rule_for(column, kind).read(column)
    except CellError:
        if kind is None and column.options.lenient:
            return _read_ids(column)
        raise


def rule_for(column: TextColumn, kind: Kind | None = None) -> Rule:
    """The first rule that applies. A settled kind has only its own rules, and its plainest must serve."""
    candidates = [rule for rule in RULES if kind is None or rule.kind == kind]
    if len(candidates) == 1:
        return candidates[0]
    for rule in candidates:
        if rule.applies(column):
            return rule
    return _PLAIN_NUMBERS  # it names the cell that is no number


def sample_of(texts: Sequence[str]) -> list[str]:
    """Some evenly spaced texts that are no markers."""
    spread = texts[:: 1 + len(texts) // _SAMPLE]
    return [text.strip() for text in spread if not markers.is_marker(text)]


def inferred(verdicts: Mapping[str, Verdict], marks: NumberMarks) -> dict[str, Any]:
    """What the recipe keeps, as JSON, for data that is to be read like these columns."""
    found: dict[str, Any] = {}
    if marks != NumberMarks():
        found |= marks._asdict()
    orders = {name: verdict.dayfirst for name, verdict in verdicts.items() if verdict.dayfirst is not None}
    if len(set(orders.values())) == 1:
        found["dayfirst"] = next(iter(orders.values()))
    by_column = {
        "date_orders": orders,
        "units": {name: verdict.unit for name, verdict in verdicts.items() if verdict.unit},
        "unit_decimals": {name: verdict.decimal for name, verdict in verdicts.items() if verdict.decimal},
    }
    return found | {what: values for what, values in by_column.items() if values}


def changes(verdicts: Mapping[str, Verdict], all_names: Sequence[str], options: ReadOptions) -> list[Change]:
    """How a file's or a table's columns differ from what release 0.1.0 made of them."""
    found = [verdict.change for verdict in verdicts.values() if verdict.change]
    names = [name for name, verdict in verdicts.items() if verdict.was_codes and name not in options.kinds]
    if names:
        what = f"the text in {listed(names)} is no longer read as codes in sorted order"
        found.append(Change(what, Fix({"text": [*options.text, *names]})))
    if options.features is None and not INDEX_NAMES.isdisjoint(all_names):
        features, labels = options.roles(all_names, "")
        left_out = {*labels, *find(options.drop, options.with_added(all_names), "drop", "")}
        index = [at for at, name in enumerate(all_names) if name in INDEX_NAMES and at not in left_out]
        if index:
            step = Fix({"features": [all_names[at] for at in sorted(features + index)]})
            found.append(Change(f"pandas' index {shown(all_names[index[0]])} is no longer a feature", step))
    return found


def new_buckets(name: str) -> Change:
    what = f"hash= no longer counts the spaces round a text, or the .0 of an id, in column {shown(name)}"
    return Change(what, KEEP_CODES)


# Lists


def _holds_lists(column: TextColumn) -> bool:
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
    return CellError(word, DataError.of(cause, where=where, fix=_or_as_text(fix, name)))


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


def _holds_quantities(column: TextColumn) -> bool:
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


def _read_quantities(column: TextColumn) -> Verdict:
    unit = column.trained("units") or _units_in(column.sample).most_common(1)[0][0]
    found = {}
    for text in compress(column.texts, column.is_filled.tolist()):
        quantity = quantities.parse(text)
        if quantity is not None and (quantity.unit == unit or quantity.is_bare_zero):
            found[text] = quantity
        elif not column.is_missing_number(text):
            whose = "the training data's numbers" if column.follows_recipe else "its other numbers"
            cause = f"holds {shown(text)}, but {whose} are in {shown(unit)}"
            column.refuse(text, cause, _correct_or_as_text(column, text))
    decimal, written = _numbers_of_quantities(column, found, unit)
    numbers = []
    for text in column.texts:
        is_missing = text not in written or float(written[text]) in column.missing_numbers
        numbers.append("nan" if is_missing else quantities.scaled(written[text], unit))
    verdict = _verdict_on_numbers(replace(column, matches_by_value=False), numbers)
    return replace(verdict, unit=unit, decimal=decimal, was_codes=True)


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
        column.refuse(text, cause, _correct_or_as_text(column, text))
    if len(readings) == 1:
        return readings.popitem()
    ambiguous = [text for text in found if readings["."][text] != readings[","][text]]
    if not ambiguous:
        return None, readings["."]
    decimal = column.options.decimal
    if decimal is None and not column.has_another_separator:
        decimal = column.trained("unit_decimals")
    if decimal is None and column.marks != NumberMarks():
        decimal = column.marks.decimal
    if decimal is None:
        decimal = quantities.usual_decimal(unit, has_commas=any("," in text for text in ambiguous))
    if decimal is None:
        text = ambiguous[0]
        choices = [Fix({"decimal": mark}, f" if it means {readings[mark][text]}") for mark in ".,"]
        cause = f"holds {shown(text)}, whose mark may be a decimal mark or a thousands separator"
        column.refuse(text, cause, _or_as_text(Fix.joined(", or ", choices), column.name))
    return decimal, readings[decimal]


# Times of day and durations


def _is_time(text: str) -> bool:
    return times.seconds(text) is not None


def _holds_times(column: TextColumn) -> bool:
    if column.follows_recipe:
        return column.trained("units") == times.UNIT and bool(column.is_word.any())
    return column.most_are(_is_time, share=1) and column.number_share < NUMERIC_SHARE


def _read_times(column: TextColumn) -> Verdict:
    values = np.full(len(column.texts), np.nan)
    for row, text in enumerate(column.texts):
        seconds = times.seconds(text)
        if seconds is not None:
            values[row] = seconds
        elif not column.is_missing_number(text):
            cause = f"holds {shown(text)}, where a time such as 10:30:00 is expected"
            column.refuse(text, cause, _correct_or_as_text(column, text))
    short = list(filter(times.is_short_clock, column.texts))
    if short and len(short) < np.count_nonzero(~np.isnan(values)):
        cause = f"holds {shown(short[0])} among longer times, so it may start with hours or with minutes"
        column.refuse(short[0], cause, _or_as_text(Fix("write each as hours:minutes:seconds"), column.name))
    return Verdict("number", values, unit=times.UNIT, was_codes=True)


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
    if dates.are_seasons(sample):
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
    trained = column.trained("date_orders")
    as_trained = [one for one in allowed if dates.is_dayfirst(one) == trained and not failures[one]]
    if trained is not None and as_trained:
        allowed = as_trained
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
    order = dates.is_dayfirst(best) if is_proven else None
    was_codes = dates.is_period(best) or any(map(dates.is_from_a_log, column.sample))
    return Verdict("date", values, dayfirst=order, was_codes=was_codes)


# Numbers that cannot be read. Codes for "1,250" or "$3" would train without an error, on nonsense.


def _placeholders(column: TextColumn) -> list[str]:
    return [text for text in compress(column.texts, column.is_word) if markers.is_placeholder(text.strip())]


def _holds_placeholders(column: TextColumn) -> bool:
    return column.looks_numeric and bool(_placeholders(column))


def _refuse_placeholders(column: TextColumn) -> NoReturn:
    found = _placeholders(column)
    fix = Fix({"na_values": [*column.options.na_values, *found]}, " reads such cells as missing")
    column.refuse(found[0], f"holds {shown(found[0])} among numbers", _or_as_text(fix, column.name))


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
    return _is_time(text) or (text[:1] in "[({" and lists.is_list(text, column.marks))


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
    has_fractions = any("." in text or "," in text for text in measurements)
    are_many = len(measurements) >= (_MANY_FRACTIONS if has_fractions else _MANY_INTEGERS)
    if not are_many and not _few_are_measurements(column, measurements, others):
        return []
    if _are_numbered_names(measurements, others):
        return []
    words = [text for text in others if not notations.is_limit(text.strip())]  # each lab has its own limit
    are_codes = 2 * sum(bool(_CODE.fullmatch(text.strip())) for text in words) > len(words)
    if len(words) > _FEW_MARKERS:
        # Only notes among fractions, such as "sample lost", are markers however many there are.
        are_notations = any(map(notations.notation_of, sample_of(words)))
        return others if has_fractions and not are_codes and not are_notations else []
    long_integers = sum(text.isdigit() and len(text) >= _ID_DIGITS for text in measurements)
    are_ids = are_codes and 2 * long_integers > len(measurements)
    are_diagnoses = has_fractions and all(_LETTER_CODE.fullmatch(text.strip()) for text in others)
    return [] if are_ids or are_diagnoses else others


def _few_are_measurements(column: TextColumn, measurements: list[str], others: list[str]) -> bool:
    """A few whole numbers may well be categories. Fractions and times are not, given a further sign."""
    fractions = list(filter(_TRUE_FRACTION.search, measurements))
    if not fractions and not any(":" in text for text in measurements):
        return False
    if len(fractions) >= _TRUE_FRACTIONS:
        return True
    # `3+` is not among these signs, since it names the last of some bands.
    if all(markers.hides_a_value(text.strip()) or text.strip().startswith(("<", ">")) for text in others):
        return True
    return column.share(np.array([text not in others for text in column.texts])) >= _MOSTLY


def _are_numbered_names(numbers: list[str], others: list[str]) -> bool:
    """Whether they are such as the chromosomes 1 to 22, X and Y: a run without a gap, and plain words."""
    if len(numbers) > _LAST_OF_A_RUN or not all(text.isdecimal() and len(text) <= 2 for text in numbers):
        return False
    run = sorted(map(int, numbers))
    if run[0] > 1 or run != list(range(run[0], run[-1] + 1)):
        return False
    if len(others) == 1 and len(others[0].strip()) > _LETTERS_OF_A_NAME:
        return False  # counts have no gap either, and one word among them is likely a marker
    return all(
        _PLAIN_WORDS.fullmatch(word) and not markers.hides_a_value(word) for word in map(str.strip, others)
    )


def _holds_markers(column: TextColumn) -> bool:
    return bool(_markers_among_measurements(column))


def _refuse_markers(column: TextColumn) -> NoReturn:
    found = _markers_among_measurements(column)
    _, first = column.find_first(set(found))
    listing = found if len(found) <= _MOST_MARKERS_LISTED else [first, ...]
    fix = Fix({"na_values": [*column.options.na_values, *listing]}, " reads such cells as missing")
    cause = f"holds measurements, but also {listed([first, *(text for text in found if text != first)])}"
    column.refuse(first, cause, _or_as_text(fix, column.name))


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
    if found and column.most_are(spells_numbers, _FORMATTED_SHARE) and column.has_many_texts:
        return next(iter(found.items()))
    return None


def _holds_notation(column: TextColumn) -> bool:
    return _notation_in(column) is not None


def _refuse_notation(column: TextColumn) -> NoReturn:
    found = _notation_in(column)
    assert found is not None
    trimmed, notation = found
    text = next(text for text in column.texts if text.strip() == trimmed)
    column.refuse(text, f"holds {shown(text)}, {notation.what}", _or_as_text(Fix(notation.fix), column.name))


# Text


def _read_text(column: TextColumn) -> Verdict:
    """A recipe finds its own categories in any spelling, and may hold several, so it joins no twins."""
    if not column.follows_recipe and categories.may_have_look_alikes("\n".join(column.texts)):
        verdict = _twins_joined(column, categories.as_seen, "texts that look the same")
        if verdict is not None:
            return verdict
    return Verdict("text", np.arange(len(column.texts)))


def _read_ids(column: TextColumn) -> Verdict:
    """For `text=`."""
    if not column.follows_recipe and "." in "".join(column.texts):
        verdict = _twins_joined(column, categories.as_id, "ids such as 101 and 101.0")
        if verdict is not None:
            return verdict
    return _read_text(column)


def _twins_joined(column: TextColumn, usual: Callable[[str], str], what: str) -> Verdict | None:
    joined = categories.without_twins(column.texts, usual)
    if joined is None:
        return None
    texts, codes = joined
    change = Change(f"{what} in column {shown(column.name)} have become one", KEEP_CODES)
    return Verdict("text", codes, texts=texts, change=change)


def _holds_plurals(column: TextColumn) -> bool:
    """Decades and names such as `4s`, which only look like seconds."""
    if not column.most_are(_PLURAL.fullmatch, share=0.5):
        return False
    with_digits = [text for text in column.sample if any(map(str.isdigit, text))]
    if not all(map(_PLURAL.fullmatch, with_digits)):
        return False
    return all(text.endswith("0s") for text in with_digits) or not column.has_many_texts


def _holds_bins(column: TextColumn) -> bool:
    return lists.are_bins(column.sample)


def _read_bins(column: TextColumn) -> Verdict:
    change = Change(f"the bins in column {shown(column.name)} are no longer lists", START_AFRESH)
    return replace(_read_text(column), change=change)


def _holds_phone_numbers(column: TextColumn) -> bool:
    return column.most_are(lists.is_phone_number, lists.LIST_SHARE)


def _read_phone_numbers(column: TextColumn) -> Verdict:
    change = Change(f"the phone numbers in column {shown(column.name)} are no longer lists", START_AFRESH)
    return replace(_read_text(column), change=change)


# Fixes that several rules offer


def _correct(column: TextColumn, text: str) -> Fix:
    return Fix("correct the cell, or read it as missing: ", {"na_values": [*column.options.na_values, text]})


def _correct_or_as_text(column: TextColumn, text: str) -> Fix:
    return _or_as_text(_correct(column, text), column.name)


def _or_as_text(fix: Fix, name: str) -> Fix:
    as_text = Fix({"text": [name]}, " reads the column as categories")
    return Fix(fix, "; ", as_text, ", and ", {"drop": [name]}, " leaves it out")


_PLAIN_NUMBERS = Rule("numbers", ("1", "2.5", "NA"), "number", _holds_numbers, _read_numbers)
RULES = (
    Rule("lists", ("[1, 2]", "[3, 4]"), "number", _holds_lists, _read_lists),
    Rule("header among numbers", ("1", "n", "2"), None, _holds_its_name, _refuse_header),
    Rule("decades", ("1970s", "1980s"), None, _holds_plurals, _read_text),
    Rule("one unit", ("$5", "$1,250.50"), "number", _holds_quantities, _read_quantities),
    Rule("times", ("10:30:00", "9:05 PM"), "number", _holds_times, _read_times),
    _PLAIN_NUMBERS,
    Rule("booleans", ("true", "False"), "boolean", _holds_booleans, _read_booleans),
    Rule("dates", ("2021-03-14", "?"), "date", _holds_dates, _read_dates),
    Rule("phone numbers", ("020 7946 0100",), None, _holds_phone_numbers, _read_phone_numbers),
    Rule("bins", ("(0, 10]", "(10, 20]"), None, _holds_bins, _read_bins),
    Rule("placeholders", ("3", "#DIV/0!"), None, _holds_placeholders, _refuse_placeholders),
    Rule("markers", ("1", "2", "3", "4", "5.5", "<0.5"), None, _holds_markers, _refuse_markers),
    Rule("formatted numbers", ("$5", "7"), None, _holds_formatted_numbers, _refuse_formatted_numbers),
    Rule("notations", ("(1+2j)", "3"), None, _holds_notation, _refuse_notation),
    Rule("text", ("cat", "dog", "None"), "text", lambda column: True, _read_text),
)
