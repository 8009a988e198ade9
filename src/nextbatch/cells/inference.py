"""What a column's distinct texts mean: booleans, dates or words. CSV files and tables share these rules."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nextbatch.cells import dates, numerals
from nextbatch.cells.markers import MISSING
from nextbatch.core.errors import DataError, printable, shown
from nextbatch.core.options import ReadOptions
from nextbatch.core.schema import Kind
from nextbatch.core.trees import Array

SAMPLE = 200
# With this share of numbers a column is numeric; below it is text, doubted from the second on.
NUMERIC_SHARE, SUSPECT_SHARE = 0.95, 0.8

_BOOLEANS = {"false": 0.0, "true": 1.0}


class CellError(Exception):
    """A refusal of the cells that hold `text`. The caller knows where the first of them is."""

    def __init__(self, text: str, found: str, fix: str) -> None:
        super().__init__(text, found, fix)
        self.text, self.found, self.fix = text, found, fix

    def at(self, where: str) -> DataError:
        return DataError.of(self.found, where=where, fix=self.fix)

    def __str__(self) -> str:
        return f"{printable(self.found)}\n  Fix: {printable(self.fix)}"


class Doubt(NamedTuple):
    """A column that is text by the rule, but is so largely numbers that it may not be meant as text."""

    word: str
    share: float

    def message(self, name: str) -> str:
        return (
            f"column {shown(name)} is {int(100 * self.share + 1e-9)}% numbers, but words such as "
            f"{shown(self.word)} make it text, read as codes. Fix: na_values=[{self.word!r}] for numbers, "
            f"or text=[{name!r}] for categories"
        )


def stray_word(name: str, word: str, count: int, options: ReadOptions) -> CellError:
    """For a numeric column in which `count` cells are words."""
    others = f", and {count - 1:,} more such cells" if count > 1 else ""
    as_missing = f"correct it; or na_values={[*options.na_values, word]!r} reads it as missing"
    what, remedy = numerals.dress(word) or ("which is not a number", as_missing)
    found = f"column {shown(name)} holds numbers, but here it has {shown(word)}, {what}{others}"
    return CellError(word, found, f"{remedy}; {_as_text(name)}")


def interpret(
    name: str, texts: Sequence[str], options: ReadOptions, kind: Kind | None = None
) -> tuple[Kind, Array | None]:
    """The kind of a column with these distinct texts and, unless it is text, the value of each."""
    markers = MISSING | set(options.na_values)
    sample = _sample(texts, markers)
    try:
        if kind == "boolean" or (kind is None and _are_booleans(sample, texts, markers)):
            return "boolean", _booleans(name, texts, markers)
        if kind == "date" or (kind is None and _mostly_dates(sample)):
            return "date", _dates(name, texts, markers, sample, options.dayfirst)
        if kind is None:
            refuse_dressed_numbers(name, texts, options)
    except CellError:
        if kind is not None or not options.lenient:
            raise
    return "text", None


def dayfirst_in(texts: Sequence[str], values: Array) -> bool | None:
    """The order that `interpret` read these dates in, for data that is to be read like them."""
    for text, value in zip(texts, values, strict=True):
        forms = [form for form in dates.formats_of(text) if dates.is_dayfirst(form) is not None]
        fitting = [form for form in forms if dates.seconds([text], form)[0] == value]
        if len(fitting) == 1:
            return dates.is_dayfirst(fitting[0])
        if not forms and value == value:
            break
    return None


def refuse_dressed_numbers(name: str, texts: Sequence[str], options: ReadOptions) -> None:
    """Codes for "1,250" or "$3" would train without an error, on nonsense."""
    markers = MISSING | set(options.na_values)
    sample = _sample(texts, markers)
    numbers = sum(bool(numerals.plain(text, options) or numerals.dress(text)) for text in sample)
    gaps = sum(map(numerals.stands_for_no_number, sample))
    if not numbers or numbers + gaps < 0.9 * len(sample):
        return
    odd = [text for text in texts if text.strip() not in markers and not numerals.plain(text, options)]
    if stand_ins := [text for text in odd if numerals.stands_for_no_number(text.strip())]:
        known = [*options.na_values, *sorted({text.strip() for text in stand_ins})]
        found = f"column {shown(name)} holds {shown(stand_ins[0])} among numbers"
        raise CellError(
            stand_ins[0], found, f"na_values={known!r} reads such cells as missing; {_as_text(name)}"
        )
    dressed = [
        (text, why) for text in odd[:: 1 + len(odd) // SAMPLE] if (why := numerals.dress(text.strip()))
    ]
    if dressed:
        # Prefer a remedy that leaves no doubt ("1,5" settles what "1,500" means), and then the fullest.
        text, (what, remedy) = min(dressed, key=lambda item: (" if " in item[1][1], -len(item[1][1])))
        raise CellError(
            text, f"column {shown(name)} holds {shown(text)}, {what}", f"{remedy}; {_as_text(name)}"
        )


def _sample(texts: Sequence[str], markers: frozenset[str]) -> list[str]:
    spread = (texts[position].strip() for position in range(0, len(texts), 1 + len(texts) // SAMPLE))
    return [text for text in spread if text not in markers]


def _as_text(name: str) -> str:
    return f"text=[{name!r}] reads the column as categories, and drop=[{name!r}] leaves it out"


def _are_booleans(sample: Sequence[str], texts: Sequence[str], markers: frozenset[str]) -> bool:
    return bool(sample) and all(
        text.strip().lower() in _BOOLEANS or text.strip() in markers for text in texts
    )


def _booleans(name: str, texts: Sequence[str], markers: frozenset[str]) -> Array:
    for text in texts:
        if text.strip().lower() not in _BOOLEANS and text.strip() not in markers:
            found = f"column {shown(name)} holds {shown(text)}, where true or false is expected"
            raise CellError(text, found, f"correct the cell, or read it as missing: na_values=[{text!r}]")
    return np.array(
        [np.nan if text in markers else _BOOLEANS[text.lower()] for text in map(str.strip, texts)]
    )


def _formats(sample: Sequence[str]) -> list[str]:
    """The formats that the texts have the shape of, commonest first."""
    return [form for form, _ in Counter(f for text in sample for f in dates.formats_of(text)).most_common(4)]


def _mostly_dates(sample: Sequence[str]) -> bool:
    if 2 * sum(bool(dates.formats_of(text)) for text in sample) <= len(sample):
        return False
    valid = np.zeros(len(sample), bool)
    for form in _formats(sample):
        valid |= ~np.isnan(dates.seconds(sample, form))
    return 2 * int(valid.sum()) > len(sample)


def _dates(
    name: str, texts: Sequence[str], markers: frozenset[str], sample: Sequence[str], dayfirst: bool | None
) -> Array:
    present = np.fromiter((text.strip() not in markers for text in texts), bool, len(texts))
    filled = texts if present.all() else [text for text, keep in zip(texts, present, strict=True) if keep]
    readings = {form: dates.seconds(filled, form) for form in _formats(sample) or [dates.ISO]}
    failures = {form: int(np.isnan(values).sum()) for form, values in readings.items()}
    allowed = [form for form in readings if dayfirst is None or dates.is_dayfirst(form) in (None, dayfirst)]
    best = min(allowed or readings, key=failures.__getitem__)
    if failures[best]:
        text = filled[int(np.isnan(readings[best]).argmax())]
        found = (
            f"column {shown(name)} holds {shown(text)}, which is not a date in the column's format, {best}"
        )
        fix = f"correct the cell, or read it as missing: na_values=[{text!r}]; {_as_text(name)}"
        raise CellError(text, found, fix if all(failures.values()) else f"dayfirst={not dayfirst}")
    for rival in allowed:
        if not failures[rival] and (differs := readings[rival] != readings[best]).any():
            text = filled[int(differs.argmax())]
            found = (
                f"column {shown(name)} holds dates such as {shown(text)}, where day and month are ambiguous"
            )
            raise CellError(text, found, "dayfirst=True if the day comes first, or else dayfirst=False")
    values = np.full(len(texts), np.nan)
    values[present] = readings[best]
    return values
