"""A column of text as the rules of `inference` see it, and their two answers: a verdict or a refusal."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, NoReturn

import numpy as np

from nextbatch.cells import markers, numerals
from nextbatch.cells.numerals import NumberMarks
from nextbatch.core.errors import DataError, Fix, shown
from nextbatch.core.options import ReadOptions
from nextbatch.core.ranges import Ranges
from nextbatch.core.schema import Kind
from nextbatch.core.trees import Array
from nextbatch.core.upgrades import Change

# With this share of numbers a column is numeric, and its other cells are slips to correct.
NUMERIC_SHARE = 0.95
# With this share of plain or formatted numbers among the distinct texts, codes would be nonsense.
NEARLY_ALL = 0.9
# A sample with fewer numbers than this is so far below all shares above that it needs no exact count.
_FEW_NUMBERS = 0.25
SAMPLE_SIZE = 200  # texts; enough to tell a kind, so that a million ids need not be parsed
_GLANCE = 16  # texts of the sample; enough to see that it is far from a share
# Ranges, ratios and the like are categories up to here: five-year age bands number about twenty.
_MANY_NAMES = 25
_FEWEST_UNREPEATED = 8  # in a short table, this many are measurements if most of them come only once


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
        if len(self.texts) > SAMPLE_SIZE:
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
            if len(self.sample) - others < NEARLY_ALL * len(self.sample):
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
        if share < NEARLY_ALL and len(glance) < len(self.sample):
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
        return distinct >= _FEWEST_UNREPEATED and not self.texts_repeat

    @property
    def texts_repeat(self) -> bool:
        """Whether a text fills two cells or more, on average."""
        return bool(self.counts[self.is_filled].sum() >= 2 * self.is_filled.sum())

    def first_word(self) -> tuple[str, str]:
        return self.find_first(set(compress(self.texts, self.is_word)))

    def refuse(self, text: str, cause: str, fix: str) -> NoReturn:
        """`cause` continues "column 'a' ..."."""
        where, _ = self.find_first({text})
        raise CellError(text, DataError.of(f"column {shown(self.name)} {cause}", where=where, fix=fix))

    def _sampled_number_share(self) -> float:
        """From evenly spaced cells, and not texts: one number may fill most rows."""
        ends = self.counts.cumsum()
        places = ends.searchsorted(np.linspace(0, ends[-1] - 1, SAMPLE_SIZE), side="right")
        # Markers count as numbers here, so that a column of mostly markers is counted exactly.
        times_drawn = Counter(places.tolist())
        return sum(count for at, count in times_drawn.items() if self.number(self.texts[at])) / SAMPLE_SIZE


@dataclass(frozen=True, eq=False)
class Verdict:
    kind: Kind
    values: Array  # for each text: its value, its code, or a row of numbers; NaN is missing
    ranges: Ranges | None = None  # of numbers, which knows the integers that were written as such
    list_length: int = 0
    dayfirst: bool | None = None  # of dates, where their format has a choice
    unit: str | None = None  # that the numbers were written with
    unit_marks: NumberMarks | None = None  # of numbers with a unit, where they made a difference
    texts: Sequence[str] | None = None  # the categories, where they are not just the column's texts
    has_absent_values: bool = False  # some numbers have the value of one in `na_values=`
    was_codes: bool = False  # in release 0.1.0, which `text=` still gives
    change: Change | None = None  # any other difference from that release


def sample_of(texts: Sequence[str]) -> list[str]:
    """Some evenly spaced texts that are no markers."""
    spread = texts[:: 1 + len(texts) // SAMPLE_SIZE]
    return [text.strip() for text in spread if not markers.is_marker(text)]


# Fixes that several rules offer


def correct(column: TextColumn, text: str) -> Fix:
    return Fix("correct the cell, or read it as missing: ", {"na_values": [*column.options.na_values, text]})


def correct_or_as_text(column: TextColumn, text: str) -> Fix:
    return or_as_text(correct(column, text), column.name)


def or_as_text(fix: Fix, name: str) -> Fix:
    as_text = Fix({"text": [name]}, " reads the column as categories")
    return Fix(fix, "; ", as_text, ", and ", {"drop": [name]}, " leaves it out")
