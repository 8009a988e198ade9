"""Numbers, and lists of them, that a table holds as text. Both take a column's distinct texts."""

import re

import numpy as np

from nextbatch.errors import shown
from nextbatch.schema import Array
from nextbatch.sources import numerals, words
from nextbatch.sources.options import ReadOptions
from nextbatch.sources.words import CellError

NUMERIC_SHARE = 0.95

_GAP = re.compile(r"\s*,\s*|\s+")
_LONGEST_INTEGER = 300  # digits; float() overflows soon after


def numbers_in(
    name: str, texts: list[str], counts: Array, options: ReadOptions, settled: bool
) -> Array | None:
    """The value of each text, unless too few cells are numbers. `counts` says how often each occurs."""
    marked = np.fromiter(map(words.MISSING.__contains__, texts), bool, len(texts))
    filled = int(counts[~marked].sum())
    parsed: list[float] = []
    strays, stray_cells = [], 0
    for text, count in zip(texts, counts, strict=True):
        if text in words.MISSING:
            parsed.append(np.nan)
        elif number := numerals.plain(text, options):
            whole = number.lstrip("+-").isdigit() and len(number) <= _LONGEST_INTEGER
            parsed.append(int(number) if whole else float(number))
        else:
            strays.append(text)
            stray_cells += count
            if not settled and (filled - stray_cells) / filled < NUMERIC_SHARE:
                return None
    if strays:
        words.refuse_dressed_numbers(name, texts, options)
        found = f"column {shown(name)} holds {shown(strays[0])}, where a number is expected"
        markers = [*options.na_values, *strays[:5]]
        fix = f"correct the cell, or read it as missing: na_values={markers!r}, or as words: text=[{name!r}]"
        raise CellError(strays[0], found, fix)
    return _exactly(name, parsed, texts)


def lists_in(name: str, texts: list[str]) -> Array | None:
    """A row for each text, if they are such as "[0.1, 0.2]" or "70 80 82 72"."""
    sample = [text for text in texts[:: 1 + len(texts) // words.SAMPLE] if text not in words.MISSING]
    lengths = [len(items) for items in map(_items, sample) if items]
    if not lengths or len(lengths) < NUMERIC_SHARE * len(sample):
        return None
    width = max(set(lengths), key=lengths.count)
    if not sample[0].startswith("[") and lengths.count(width) < NUMERIC_SHARE * len(sample):
        return None  # such as numbers with spaces between their thousands
    values = np.full((len(texts), width), np.nan)
    for row, text in zip(values, texts, strict=True):
        if text not in words.MISSING:
            if len(items := _items(text)) != width:
                found = (
                    f"column {shown(name)} holds {shown(text)}, where a list of {width} numbers is expected"
                )
                raise CellError(text, found, f"pad the lists to one length, or text=[{name!r}]")
            row[:] = items
    return values if width > 1 else values[:, 0]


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
