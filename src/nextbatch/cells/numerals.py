"""Numbers in text: the plain ones, and those in a dress that a reader of numbers does not take."""

import re

from nextbatch.core.options import ReadOptions

_PLAIN = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|infinity)"
_SPACES = " \u00a0\u202f\u2009"
_GROUPED = re.compile(rf"[1-9]\d{{0,2}}([,.'\u2019_{_SPACES}])(?:\d{{2,3}}\1)*\d{{3}}(?:(?!\1)([.,])\d+)?")
_DECIMAL_COMMA = re.compile(r"\d*,\d+(?:[eE][+-]?\d+)?")
_FORTRAN_EXPONENT = re.compile(r"(\.\d*)[dD](?=[+-])")
_CURRENCY = r"(?:[A-Z]{0,2}\$|[¢-¥\u20a0-\u20bf]|USD|EUR|GBP|CHF|JPY)"
_SIGN = r"[-+\u2212\u2013]"
_DRESSED = re.compile(
    rf"(?P<before>\(?{_SIGN}?(?:{_CURRENCY}\s*)?\(?{_SIGN}?)"
    rf"(?P<digits>[.,]?\d(?:[\d,.'\u2019_{_SPACES}]*\d)?(?:[eE][+-]?\d+)?)"
    rf"(?P<after>(?:\s?(?:{_CURRENCY}|[%‰]))?[-);]?)"
)
_SPREADSHEET_ERROR = re.compile(r"#(?:[A-Z/0]{2,12}[!?]|#+)|Err:\d{3}")
_PLACEHOLDERS = frozenset({"-", "--", "---", ".", "..", "\u2013", "\u2014"})

PLAIN = re.compile(_PLAIN, re.ASCII | re.IGNORECASE)


def plain(text: str, options: ReadOptions) -> str | None:
    """The text as `float` takes it, if it is a number under `decimal=` and `thousands=`."""
    text = text.strip()
    text = f"-{text[1:]}" if text.startswith("\u2212") else text
    if options.thousands and options.thousands in text:
        grouped = _GROUPED.fullmatch(text.lstrip("+-"))
        if not grouped or grouped[1] != options.thousands:
            return None
        text = text.replace(options.thousands, "")
    if options.decimal not in (None, "."):
        if "." in text:
            return None
        text = text.replace(options.decimal or ".", ".")
    text = _FORTRAN_EXPONENT.sub(r"\1e", text)
    return text if PLAIN.fullmatch(text) else None


def stands_for_no_number(text: str) -> bool:
    return text in _PLACEHOLDERS or bool(_SPREADSHEET_ERROR.fullmatch(text))


def dress(text: str) -> tuple[str, str] | None:
    """What keeps a text from being a plain number, and the remedy; None if it is no number at all."""
    parts = _DRESSED.fullmatch(text)
    if not parts:
        return None
    digits, marks = parts["digits"], parts["before"].lstrip("+-") + parts["after"]
    grouped, comma = _GROUPED.fullmatch(digits), _DECIMAL_COMMA.fullmatch(digits)
    if not (grouped or comma or PLAIN.fullmatch(digits)) or marks.count("(") != marks.count(")"):
        return None
    if marks:
        return f"a number written with {marks.strip()!r}", "save the column as plain numbers, such as -1234.5"
    if grouped and comma:
        remedy = f"thousands=',' if it means {digits.replace(',', '')}, or decimal=','"
        return "a number with a comma", f"{remedy} if it means {digits.replace(',', '.')}"
    if grouped:
        decimal = ", decimal=','" if grouped[2] == "," or grouped[1] == "." else ""
        return "a number with thousands separators", f"thousands={grouped[1]!r}{decimal}"
    if comma:
        return "a number with a decimal comma", "decimal=','"
    return "a number with a decimal point", "write the whole column with one decimal mark, given as decimal="
