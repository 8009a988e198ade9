"""Text as categories: when two cells are the same text, and which code a text gets."""

import operator
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import overload

import numpy as np

from nextbatch.cells import joined_texts
from nextbatch.cells.joined_texts import JoinedTexts
from nextbatch.core.trees import Array

MOST_TEXTS = 10_000_000

MOST_ID_DIGITS = 40
NOT_DIGITS, LEADING_ZERO = 1, 2 << MOST_ID_DIGITS  # among the bits of `id_forms`

# All that `str.strip` takes but line breaks, which a CSV file can only hold by quoting them on purpose.
_SPACES = (
    " \t\v\f\x1c\x1d\x1e\x1f\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000"
    "\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
)
_WHOLE_FLOAT = re.compile(r"-?[0-9]+\.0")


def are_padded(texts: Sequence[str]) -> bool:
    """Whether any text starts or ends with white space."""
    if joined_texts.are_plain(texts):
        return False
    for block in joined_texts.in_blocks(texts):
        if _has_white_space("".join(block)) and any(map(operator.ne, block, map(str.strip, block))):
            return True
    return False


def _has_white_space(joined: str) -> bool:
    """Ids hold none at all, which is quick to see."""
    return joined.split(maxsplit=1) != [joined]


@overload
def cleaned(texts: list[str], na_values: Sequence[str] = ()) -> list[str]: ...
@overload
def cleaned(texts: Sequence[str], na_values: Sequence[str] = ()) -> Sequence[str]: ...
def cleaned(texts: Sequence[str], na_values: Sequence[str] = ()) -> Sequence[str]:
    """Each text without the spaces round it, and "" if it is in `na_values` with or without them.

    If there is nothing to do, it gives back the same list.
    """
    absent = set(na_values)
    if joined_texts.are_plain(texts):
        return blanked(texts, absent)
    if isinstance(texts, JoinedTexts):
        return joined_texts.mapped(texts, lambda block: cleaned(block, na_values))
    present = blanked(texts, absent)
    joined = "".join(present)
    if not _has_white_space(joined):
        return present
    if "\n" in joined or "\r" in joined:
        trimmed = [text.strip(_SPACES) for text in present]
    else:
        trimmed = list(map(str.strip, present))
    return present if trimmed == present else blanked(trimmed, absent)


def blanked(texts: Sequence[str], absent: set[str]) -> Sequence[str]:
    """With "" for those that are absent; the same list if none is."""
    if not absent or absent.isdisjoint(texts):
        return texts
    if isinstance(texts, JoinedTexts):
        return joined_texts.mapped(texts, lambda block: blanked(block, absent))
    return ["" if text in absent else text for text in texts]


def encode(texts: Sequence[str]) -> tuple[Sequence[str], Array]:
    """The distinct texts in sorted order, and the position there of each of `texts`; -1 for ""."""
    if isinstance(texts, JoinedTexts):
        distinct, ranks = joined_texts.distinct([[""], texts])
        return distinct[1:], ranks[1:] - 1
    filled = list(filter(None, texts))
    if all(map(operator.lt, filled, filled[1:])):  # as a scan gives them, which spares hashing them
        is_filled = np.fromiter(map(bool, texts), bool, len(texts))
        return filled, np.where(is_filled, is_filled.cumsum() - 1, -1)
    # Trimmed texts are a few sorted runs, and merging those is quicker than hashing them.
    order = sorted(range(len(texts)), key=texts.__getitem__)
    in_order = list(map(texts.__getitem__, order))
    is_new = list(map(operator.ne, in_order, ["", *in_order]))
    codes = np.empty(len(texts), np.int64)
    codes[order] = np.cumsum(is_new) - 1
    return list(compress(in_order, is_new)), codes


def without_padding(codes: Array, texts: list[str]) -> tuple[Array, list[str]]:
    """Codes (NaN for missing) and their texts, once texts that differ only in their padding are one."""
    if not are_padded(texts):
        return codes, texts
    distinct, new_codes = encode(cleaned(texts))
    lookup = np.append(np.where(new_codes < 0, np.nan, new_codes), np.nan)
    return lookup[np.nan_to_num(codes, nan=-1).astype(np.int64)], list(distinct)


def as_id(text: str) -> str:
    """`101` for `101.0`, which is how pandas writes an id once its column has a gap.

    The CSV kernels do the same for `hash=`.
    """
    if text.endswith(".0") and _WHOLE_FLOAT.fullmatch(text):
        return text.removesuffix(".0")
    return text


def as_seen(text: str) -> str:
    """One spelling for texts that look the same: accents joined to their letters, and plain spaces."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").replace("\u202f", " ")


def may_have_look_alikes(joined: str) -> bool:
    return not joined.isascii() and as_seen(joined) != joined


def without_twins(texts: Sequence[str], usual: Callable[[str], str]) -> tuple[Sequence[str], Array] | None:
    """As `encode`, with texts joined that have the same `usual` spelling. None if no two have."""
    if isinstance(texts, JoinedTexts):
        _, ranks = joined_texts.distinct(list(map(usual, block)) for block in joined_texts.in_blocks(texts))
        has_twin = np.bincount(ranks)[ranks] > 1
    else:
        counts = Counter(map(usual, texts))
        has_twin = np.array([counts[usual(text)] > 1 for text in texts], bool)
    if not has_twin.any():
        return None
    return encode(
        [usual(text) if joins else text for text, joins in zip(texts, has_twin.tolist(), strict=True)]
    )


def bucket(text: str, buckets: int) -> int:
    """The definition of `hash=`. Trained models depend on it, so it must never change."""
    return zlib.crc32(text.encode()) % buckets


def id_forms(texts: Iterable[str]) -> int:
    """What the texts of a hashed column look like, as bits. Bit n is for a text of n digits.

    The CSV kernels do the same.
    """
    forms = 0
    for text in texts:
        if len(text) > MOST_ID_DIGITS or not (text.isascii() and text.isdecimal()):
            return NOT_DIGITS
        forms |= 1 << len(text) | (LEADING_ZERO if text[0] == "0" else 0)
    return forms


def zero_padded_width(forms: int) -> int:
    """Such as 5 for postcodes. It is 0 unless all texts are digits of one width, and some start with 0."""
    widths = forms & ~LEADING_ZERO
    return widths.bit_length() - 1 if forms & LEADING_ZERO and widths.bit_count() == 1 else 0


def zero_padded(text: str, width: int) -> str:
    """pandas and Excel make 7 of 007, which would then have another bucket."""
    return text.zfill(width) if text.isascii() and text.isdecimal() else text
