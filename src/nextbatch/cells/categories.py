"""Text as categories: when two cells are the same text, and which code a text gets."""

import operator
import zlib
from collections.abc import Sequence
from itertools import compress, count

import numpy as np

from nextbatch.core.trees import Array

MOST_TEXTS = 10_000_000

# All that `str.strip` takes but line breaks, which a CSV file can only hold by quoting them on purpose.
_SPACES = (
    " \t\v\f\x1c\x1d\x1e\x1f\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000"
    "\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
)


def padded_places(texts: list[str]) -> list[int]:
    """Which texts start or end with white space. Ids hold none at all, which is quick to see."""
    joined = "".join(texts)
    if joined.split(maxsplit=1) == [joined]:
        return []
    return list(compress(count(), map(operator.ne, texts, map(str.strip, texts))))


def cleaned(texts: list[str], na_values: Sequence[str] = ()) -> list[str]:
    """Each text without the spaces round it, and "" if it is in `na_values` with or without them.

    If there is nothing to do, it gives back the same list.
    """
    absent = set(na_values)
    texts = _blanked(texts, absent)
    places = padded_places(texts)
    if not places:
        return texts
    trimmed = texts.copy()
    for place in places:
        trimmed[place] = texts[place].strip(_SPACES)
    return _blanked(trimmed, absent)


def _blanked(texts: list[str], absent: set[str]) -> list[str]:
    if not absent or absent.isdisjoint(texts):
        return texts
    return ["" if text in absent else text for text in texts]


def encode(texts: Sequence[str]) -> tuple[list[str], Array]:
    """The distinct texts in sorted order, and the position there of each of `texts`; -1 for ""."""
    filled = list(filter(None, texts))
    if all(map(operator.lt, filled, filled[1:])):  # as a scan gives them, which spares hashing them
        is_filled = np.fromiter(map(bool, texts), bool, len(texts))
        return filled, np.where(is_filled, is_filled.cumsum() - 1, -1)
    distinct = sorted(dict.fromkeys(filled))
    codes = dict(zip(distinct, count()))
    codes[""] = -1
    return distinct, np.fromiter(map(codes.__getitem__, texts), np.int64, len(texts))


def without_padding(codes: Array, texts: list[str]) -> tuple[Array, list[str]]:
    """Codes (NaN for missing) and their texts, once texts that differ only in their padding are one."""
    if not padded_places(texts):
        return codes, texts
    distinct, new_codes = encode(cleaned(texts))
    lookup = np.append(np.where(new_codes < 0, np.nan, new_codes), np.nan)
    return lookup[np.nan_to_num(codes, nan=-1).astype(np.int64)], distinct


def bucket(text: str, buckets: int) -> int:
    """The definition of `hash=`. Trained models depend on it, so it must never change."""
    return zlib.crc32(text.encode()) % buckets
