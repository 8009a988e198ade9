"""Numbers, and lists of them, that a table holds as text. Both take a column's distinct texts."""

import re

import numpy as np

from nextbatch.cells import inference, numerals
from nextbatch.cells.inference import NUMERIC_SHARE, SUSPECT_SHARE, CellError, Doubt
from nextbatch.cells.markers import MISSING
from nextbatch.core.errors import shown
from nextbatch.core.options import ReadOptions
from nextbatch.core.trees import Array

_GAP = re.compile(r"\s*,\s*|\s+")
_LONGEST_INTEGER = 300  # digits; float() overflows soon after


def numbers_in(
    name: str, texts: list[str], counts: Array, options: ReadOptions, settled: bool
) -> tuple[Array | None, Doubt | None]:
    """The value of each text, unless too few cells are numbers. `counts` says how often each occurs."""
    if not settled and _clearly_words(texts, counts, options):
        return None, None
    numbers = {text: numerals.plain(text, options) for text in texts if text not in MISSING}
    strays = [text for text, number in numbers.items() if not number]
    if not strays:
        return _exactly(name, [_value(numbers.get(text) or "nan") for text in texts], texts), None
    cells = dict(zip(texts, counts.tolist(), strict=True))
    filled = sum(map(cells.__getitem__, numbers))
    share = (filled - sum(map(cells.__getitem__, strays))) / filled
    if not settled and share < NUMERIC_SHARE:
        return None, Doubt(strays[0], share) if share >= SUSPECT_SHARE and not options.lenient else None
    inference.refuse_dressed_numbers(name, texts, options)
    raise inference.stray_word(name, strays[0], sum(map(cells.__getitem__, strays)), options)


def lists_in(name: str, texts: list[str]) -> Array | None:
    """A row for each text, if they are such as "[0.1, 0.2]" or "70 80 82 72"."""
    sample = [text for text in texts[:: 1 + len(texts) // inference.SAMPLE] if text not in MISSING]
    lengths = [len(items) for items in map(_items, sample) if items]
    if not lengths or len(lengths) < NUMERIC_SHARE * len(sample):
        return None
    width = max(set(lengths), key=lengths.count)
    if not sample[0].startswith("[") and lengths.count(width) < NUMERIC_SHARE * len(sample):
        return None  # such as numbers with spaces between their thousands
    values = np.full((len(texts), width), np.nan)
    for row, text in zip(values, texts, strict=True):
        if text not in MISSING:
            if len(items := _items(text)) != width:
                found = (
                    f"column {shown(name)} holds {shown(text)}, where a list of {width} numbers is expected"
                )
                raise CellError(text, found, f"pad the lists to one length, or text=[{name!r}]")
            row[:] = items
    return values if width > 1 else values[:, 0]


def _clearly_words(texts: list[str], counts: Array, options: ReadOptions) -> bool:
    """Judged from evenly spaced cells, so that a million ids need not be parsed to prove it."""
    ends = counts.cumsum()
    chosen = ends.searchsorted(np.linspace(0, ends[-1] - 1, inference.SAMPLE), side="right").tolist()
    strays = sum(texts[at] not in MISSING and not numerals.plain(texts[at], options) for at in chosen)
    return 2 * strays > len(chosen)


def _value(number: str) -> float:
    return int(number) if number.lstrip("+-").isdigit() and len(number) <= _LONGEST_INTEGER else float(number)


def _items(text: str) -> list[float]:
    bracketed = text[0] + text[-1] in ("[]", "()")
    items = _GAP.split(text[1:-1].strip()) if bracketed else text.split()
    if (len(items) < 2 and text[0] != "[") or (not bracketed and numerals.dress(text) and len(items) < 4):
        return []
    try:
        return list(map(float, items))
    except ValueError:
        return []


def _exactly(name: str, parsed: list[float], texts: list[str]) -> Array:
    whole = all(isinstance(value, int) for value in parsed)
    for text, value in zip(texts, parsed, strict=True):
        if isinstance(value, int) and not (-(2**63) <= value < 2**63 if whole else float(value) == value):
            found = f"column {shown(name)} holds {shown(text)}, an integer too large to keep exactly"
            raise CellError(text, found, f"text=[{name!r}] if it is an id, or drop=[{name!r}]")
    return np.array(parsed, np.int64 if whole else np.float64)
