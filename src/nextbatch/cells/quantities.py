"""Numbers with a unit, such as `$1,250.50`, `12,5 %` or `5 kg`."""

import re
from functools import cache
from typing import NamedTuple

from nextbatch.cells.numerals import CURRENCY, GROUP_MARKS, SIGN

# A word after a number is a unit for certain only if it is one of these: `3D` and `4G` are names.
# Days are not among them. pandas writes durations so, and `times` reads those as seconds.
_KNOWN_UNITS = re.compile(
    r"[%‰°]|°[CF]|[mµk]?g|lbs?|oz|[nµmck]?m[²³23]?|mi|ft|in|sq\.? ?ft|m[lL]|cc|km/h|m/s|mph|rpm|hp"
    r"|[kKMGT]i?B|[kMG]?Hz|[kM]?Wh?|mAh|k?cal|[hk]?Pa|psi|mmHg|dB|ppm|px"
    r"|[nµm]?s|sec|second|min|minute|h|hr|hour|week|month|yr|year|mile"
)
# `$1.2M` is not 1.2 dollars.
_MULTIPLIERS = re.compile(r"[kKMB]|bn|mn|Mio\.?|Mrd\.?|(?i:thousand|[mb]illion|lakh|crore)")
_LONGEST_ABBREVIATION = 4  # letters, as in kmpl; in capitals so many are sooner a name
OTHER_MARK = {".": ",", ",": "."}
_POWERS_OF_TEN = {"%": -2, "‰": -3}
_CURRENCIES_WITH_A_POINT = frozenset({"$", "US$", "USD", "£", "GBP", "¥", "JPY", "₹"})

_CURRENCY = re.compile(rf"{CURRENCY}|CAD|AUD|CNY|INR|BRL|SEK|NOK|DKK|PLN|CZK|kr\.?|zł|Kč|Rs\.?")
_QUANTITY = re.compile(
    rf"(?P<before>\(?{SIGN}?(?:(?P<currency>{_CURRENCY.pattern})\s*)?\(?{SIGN}?)"
    rf"(?P<digits>[.,]?[0-9](?:[0-9{GROUP_MARKS}]*[0-9])?(?:[eE][+-]?[0-9]+)?)"
    rf"\s?(?P<unit>{_CURRENCY.pattern}|[%‰]|°[CF]?|sq\.? ?ft|[cmk]?m[23]"
    rf"|/?[^\W\d_]{{1,10}}(?:/[^\W\d_]{{1,5}})?)?"
    r"(?P<after>\)?)"
)
_MINUS = re.compile("[-\u2212\u2013(]")  # accountants put a loss in parentheses


class Quantity(NamedTuple):
    sign: str  # "-" or ""
    digits: str  # with their marks
    unit: str  # "" for a bare number

    @property
    def is_bare_zero(self) -> bool:
        """It is zero in any unit."""
        return not self.unit and not self.digits.strip("0.,")


def parse(text: str) -> Quantity | None:
    parts = _QUANTITY.fullmatch(text.strip())
    if not parts or parts["before"].count("(") != len(parts["after"]):
        return None
    sign = "-" if _MINUS.search(parts["before"]) else ""
    return Quantity(sign, parts["digits"], _unit(parts["currency"], parts["unit"]))


@cache
def _unit(currency: str | None, word: str | None) -> str:
    if word and word.endswith("s") and _KNOWN_UNITS.fullmatch(word[:-1]) and word != "ms":
        word = word[:-1]  # 1 year, 2 years
    return " ".join(filter(None, [currency, word]))


def is_money(unit: str) -> bool:
    return bool(_CURRENCY.fullmatch(unit))


def is_known(unit: str) -> bool:
    return is_money(unit) or bool(_KNOWN_UNITS.fullmatch(unit))


def may_be_unit(unit: str) -> bool:
    """For an unknown word: `bhp`, `CC`, `pages` or `$ /mo`, but no name such as `Broadway` or `Elm`."""
    if not unit.isalpha():
        return True
    if unit.islower():
        return len(unit) <= _LONGEST_ABBREVIATION or unit.endswith("s")
    return len(unit) < _LONGEST_ABBREVIATION and not unit.istitle()


def has_multiplier(unit: str) -> bool:
    return any(map(_MULTIPLIERS.fullmatch, unit.split()))


def usual_decimal(unit: str, has_commas: bool) -> str | None:
    """The decimal mark of a column that proves none, such as `$1,250`. None if it could well be either."""
    if unit in _CURRENCIES_WITH_A_POINT and has_commas:
        return "."
    if not is_money(unit) and not has_commas:
        return "."  # as for plain numbers; but `1.250 €` is seldom a price to a tenth of a cent
    return None


def plain(quantity: Quantity, decimal: str) -> str | None:
    """Its number as `float` takes it, or None if it is none with this decimal mark."""
    parts = _digits_pattern(decimal).fullmatch(quantity.digits)
    if not parts:
        return None
    digits = quantity.digits
    if parts["thousands"]:
        digits = digits.replace(parts["thousands"], "")
    return quantity.sign + digits.replace(decimal, ".")


def scaled(number: str, unit: str) -> str:
    """12% is 0.12. Moving the point, unlike dividing a float, gives the very value that `0.12` has."""
    if unit not in _POWERS_OF_TEN:
        return number
    mantissa, _, exponent = number.lower().partition("e")
    return f"{mantissa}e{int(exponent or 0) + _POWERS_OF_TEN[unit]}"


@cache
def _digits_pattern(decimal: str) -> re.Pattern[str]:
    marks = GROUP_MARKS.replace(decimal, "")
    grouped = rf"[1-9]\d{{0,2}}(?P<thousands>[{marks}])(?:\d{{2,3}}(?P=thousands))*\d{{3}}"
    return re.compile(rf"(?:{grouped}|\d*)(?:[{decimal}]\d+)?(?:[eE][+-]?\d{{1,4}})?")
