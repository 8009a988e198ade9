"""Ways of writing numbers that nextbatch knows but does not read, such as `(1+2j)` or `3-5`.

Codes for them would train without an error, on nonsense, so a column of them is refused.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from nextbatch.cells import dates, lists, quantities, times
from nextbatch.cells.numerals import CURRENCY, WITH_POINT

_REAL = rf"(?i:{WITH_POINT})"
_AMOUNT = r"(?:0|[1-9][\d,]{0,12})(?:\.\d+)?"  # no zero in front, which would make it a code
_UNIT = rf"(?: ?(?:{CURRENCY}|%|[^\W\d_]{{1,8}}))?"
_RANGE = re.compile(
    rf"{CURRENCY}?(?P<low>-?{_AMOUNT}){_UNIT} ?(?:[-\u2013~]|to|\.\.) ?"
    rf"{CURRENCY}?(?P<high>-?{_AMOUNT}){_UNIT}"
)
_LOCAL_PHONE_OR_ZIP = re.compile(r"\d{3}-\d{4}|\d{5}-\d{4}")
_LIMIT = re.compile(r"(?:[<>]=?|[≤≥~≈]|ca\.|approx\.?) ?(?P<after>.+)|(?P<before>.+?) ?(?:[*†‡]+|\+)")
_NAMED_ZONE = re.compile(r":\d\d (?!GMT)[A-Z]{2,3}T\b")
_MONTHS = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"


class Notation(NamedTuple):
    what: str  # continues "column 'a' holds '3-5', ..."
    example: str
    matches: Callable[[str], object]
    fix: str
    may_be_names: bool = False  # a few such texts are categories, as age bands and screen formats are


def is_limit(text: str) -> bool:
    """Whether it is a number with a sign of doubt or of a limit: `<0.5`, `~30`, `12.5*` or `100+`."""
    parts = _LIMIT.fullmatch(text)
    return bool(parts and quantities.parse(parts["after"] or parts["before"]))


def _is_range(text: str) -> bool:
    parts = _RANGE.fullmatch(text)
    if not parts or _LOCAL_PHONE_OR_ZIP.fullmatch(text):
        return False
    return float(parts["low"].replace(",", "")) <= float(parts["high"].replace(",", ""))


def _has_unit(text: str) -> bool:
    quantity = quantities.parse(text)
    if quantity is None or not quantity.unit:
        return False
    if quantities.is_known(quantity.unit) or not quantity.digits.isdigit():
        return True
    # `12B` is a seat, and `12 Elm` an address.
    return quantities.has_multiplier(quantity.unit) and quantity.unit != "B"


def _is_cut_short(text: str) -> bool:
    inside, dots, rest = text.partition("...")
    return bool(dots and re.match(rf"[\[(]*\s*{_REAL}[\s,]", inside)) and not rest.strip(
        lists.BETWEEN_ITEMS + "0123456789.eE+-nainf"
    )


def _has_named_zone(text: str) -> bool:
    return bool(_NAMED_ZONE.search(text) and dates.formats_of(text))


def _like(pattern: str) -> Callable[[str], object]:
    return re.compile(pattern, re.DOTALL).fullmatch


def _in_quotes(number: str) -> Callable[[str], object]:
    """As spreadsheets mark a text, and as Python prints bytes."""
    return _like(f"=\"{number}\"|'{number}|b'{number}'")


_OWN_COLUMNS = "give each of its numbers a column of its own"
_PLAIN = "save the column as plain numbers, such as -1234.5"

NOTATIONS = (
    Notation(
        "a list that was cut short when it was printed, so most of its numbers are lost",
        "[0.1 0.2 ... 0.9]",
        _is_cut_short,
        "save the data again as Parquet, or with array.tolist() in each cell",
    ),
    Notation(
        "numbers as Python prints its objects",
        "np.float64(0.5)",
        _like(
            r"[\[(<\s]*(?:[-\d.,\s]*)(?:(?:np|numpy)\.(?:float|u?int|complex|array)\w*|(?:torch\.)?tensor"
            r"|[aA]rray|Decimal|Fraction|tf\.Tensor)[(:].*\d.*"
        ),
        "save the data again with float(value) or array.tolist() in each cell",
    ),
    Notation(
        "JSON or a Python container",
        '{"width": 3}',
        _like(r"""[\[({\s]*(?:\{\s*(?:["'][^"']*["']|-?\d+)\s*:|\[\s*["']|\[\s*(?i:true|false)\b).*[\]})]"""),
        "give each of its values a column of its own, as pandas.json_normalize does",
    ),
    Notation(
        "a complex number",
        "(1+2j)",
        _like(rf"\(?(?:{_REAL} ?[+-] ?{_REAL}(?:[ij]|im)|(?=.*\.){_REAL}j)\)?"),
        "save its real and imaginary parts as two columns",
    ),
    Notation(
        "a time in minutes and seconds, among cells that are no such times",
        "1:02.35",
        times.is_lap_time,
        "write each as minutes:seconds, as in 0:59.80",
    ),
    Notation(
        "positions with their values, as in a libsvm file",
        "1:5.1",
        _like(rf"(?:{_REAL}\s+)?\d+:{_REAL}(?:[\s,;]+\d+:{_REAL})+|\d+:(?=.*[.e-]){_REAL}"),
        _OWN_COLUMNS,
    ),
    Notation("a place on a map", "POINT (4.9 52.4)", _like(rf"POINT ?Z? ?\({_REAL} .*\)"), _OWN_COLUMNS),
    Notation(
        "a number with its error",
        "5.1 ± 0.2",
        _like(rf"{_REAL} ?(?:±|\+/-) ?{_REAL}{_UNIT}|(?=\S*\.){_REAL} ?\([-\d.,%\u2013 ]+\)"),
        _OWN_COLUMNS,
    ),
    Notation(
        "a number with a share, an interval or a footnote",
        "123 (45%)",
        _like(rf"-?{_AMOUNT}%? ?(?:\({_REAL} ?%\)|\[\d[-\d.,%\u2013 ]*\]|\[-[-\d.,%\u2013 ]+\]|\[[a-z]\])+"),
        _OWN_COLUMNS,
    ),
    Notation("a number that was saved as text", '="12.5"', _in_quotes(r"-?\d+\.\d+"), _PLAIN),
    # Ids are saved so on purpose, to keep their leading zeros and all of their digits.
    Notation(
        "a count that was saved as text", "'12", _in_quotes(r"-?[1-9]\d{0,3}"), _PLAIN, may_be_names=True
    ),
    Notation(
        "a time in a zone whose name may stand for several",
        "Mon Apr 06 22:19:45 PDT 2009",
        _has_named_zone,
        "write the zone as its offset, such as -0700",
    ),
    Notation("a range", "3-5", _is_range, _OWN_COLUMNS, may_be_names=True),
    Notation(
        "which may be a ratio or a time",
        "45:12",
        _like(
            r"\d+(?:\.\d+)? ?: ?\d+(?:\.\d+)?|\d\d?:\d\d(?::\d\d(?:\.\d+)?)? ?(?:Z|[+-]\d\d:?\d\d|[A-Z]{3,4})"
        ),
        "save the column as plain numbers, or write each time as hours:minutes:seconds",
        may_be_names=True,
    ),
    Notation(
        "a fraction, or a pair of numbers",
        "120/80",
        _like(
            r"(?:\d{1,3} )?\d{1,3}(?:\.\d+)? ?[/x\u00d7] ?\d{1,3}(?:\.\d+)?"
            r"|\d{2,4}(?: ?[x\u00d7] ?\d{2,4})+|\d* ?[¼½¾]"
        ),
        _OWN_COLUMNS,
        may_be_names=True,
    ),
    Notation(
        "a height or an angle with signs in it",
        "5'11\"",
        _like(
            r"""\d+ ?(?:'|ft) ?[\d.]+ ?(?:"|''|in)?|-?\d[\d.]*°[\d. '"\u2032\u2033]+[NSEW]?|\d[\d.]*°[NSEW]"""
        ),
        _PLAIN,
        may_be_names=True,
    ),
    Notation(
        "a month with a number that may be its day or its year",
        "Jan-12",
        _like(rf"{_MONTHS}[- ]\d\d|\d\d?[- ]{_MONTHS}"),
        "write the year in full, as in Jan 2012",
        may_be_names=True,
    ),
    Notation("a limit, and no exact number", "<0.5", is_limit, _PLAIN, may_be_names=True),
    Notation(
        "but its numbers have no one plain unit",
        "1.2M",
        _has_unit,
        "write all of them in one unit, or as plain numbers",
        may_be_names=True,
    ),
)

# Each notation has a digit or a bracket. Most words fail this one look.
_MAY_BE_NOTATION = re.compile(r"[\d\[{¼½¾]")
_LOOKED_AT = 200  # characters from each end of a cell, which bounds the time that the patterns take


def notation_of(text: str) -> Notation | None:
    if not _MAY_BE_NOTATION.search(text):
        return None
    if len(text) > 2 * _LOOKED_AT:
        text = _shortened(text)
    return next((notation for notation in NOTATIONS if notation.matches(text)), None)


def _shortened(text: str) -> str:
    """Its first and last words."""
    start, end = text[:_LOOKED_AT].rsplit(maxsplit=1)[0], text[-_LOOKED_AT:].split(maxsplit=1)[-1]
    gap = " ... " if " ..." in text else " "
    return start + gap + end
