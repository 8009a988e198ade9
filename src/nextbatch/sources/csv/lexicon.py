"""The tables of distinct texts that kernels fill and search."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from nextbatch.schema import Array
from nextbatch.sources.csv.kernels.gather import gather
from nextbatch.sources.csv.kernels.shapes import IS_MARKER, IS_OWN_MARKER, MARKERS, PAD, Lexicon
from nextbatch.sources.csv.kernels.texts import WHAT_SHIFT, add_all
from nextbatch.sources.text.words import MISSING


def of(own_markers: Iterable[str], texts: Mapping[int, tuple[Sequence[str], Array]] | None = None) -> Lexicon:
    """The missing markers and, for reading, some columns' texts with the value of each."""
    markers = dict.fromkeys(MISSING, IS_MARKER) | dict.fromkeys(own_markers, IS_OWN_MARKER)
    markers = {text: what for text, what in markers.items() if text and "\0" not in text}
    columns = [np.array([what << WHAT_SHIFT | MARKERS for what in markers.values()], np.int32)]
    meanings, joined = [np.full(len(markers), np.nan)], ["\0".join(markers)]
    for column, (words, values) in (texts or {}).items():
        if len(words):
            columns.append(np.full(len(words), column, np.int32))
            meanings.append(values)
            joined.append("\0".join(words))
    arena = np.frombuffer(bytearray("\0".join([*joined, "\0" * PAD]).encode()), np.uint8)
    starts = np.append(0, np.flatnonzero(arena[:-PAD] == 0) + 1)
    lexicon = _empty(len(starts) - 1, len(arena))
    add_all(lexicon, arena, starts, np.concatenate(columns))
    return lexicon._replace(meanings=np.concatenate(meanings))


def joined(parts: Sequence[Lexicon], more_entries: int = 0, more_bytes: int = 0) -> Lexicon:
    """One with the entries of all, and room for more."""
    sizes = [int(part.size[0]) for part in parts]
    used = sum(int(part.starts[size]) for part, size in zip(parts, sizes, strict=True))
    lexicon = _empty(sum(sizes) + more_entries, used + more_bytes + PAD)
    for part, size in zip(parts, sizes, strict=True):
        add_all(lexicon, part.arena, part.starts, part.columns[:size])
    return lexicon


def columns_of(lexicon: Lexicon) -> Array:
    return lexicon.columns[: lexicon.size[0]] & MARKERS


def sorted_texts(lexicon: Lexicon, columns: Iterable[int]) -> list[bytes]:
    """For each column, its texts joined by 0, in the order of their bytes and so of their characters."""
    owners = columns_of(lexicon)
    starts = lexicon.starts[: len(owners) + 1]
    lengths = np.diff(starts) - 1
    words = np.ndarray(len(lexicon.arena) - 7, ">u8", lexicon.arena.data, strides=(1,))
    spare = (8 * np.maximum(8 - lengths, 0)).astype(np.uint64)
    prefixes = words[starts[:-1]].astype(np.uint64) >> spare << spare
    by_column = owners.argsort(kind="stable")
    joined = []
    for column in columns:
        entries = by_column[slice(*owners.searchsorted([column, column + 1], sorter=by_column))]
        entries = entries[prefixes[entries].argsort()]
        text = _gathered(lexicon.arena, starts[entries], lengths[entries] + 1)[:-1].tobytes()
        if text.count(0) >= max(len(entries), 1):
            raise HasZeroByte(column)
        if not np.diff(prefixes[entries]).all():  # the first eight bytes did not settle the order
            text = b"\0".join(sorted(text.split(b"\0")))
        joined.append(text)
    return joined


class HasZeroByte(Exception):
    """A text holds a 0, which only binary data does."""


def _gathered(arena: Array, starts: Array, sizes: Array) -> Array:
    out = np.empty(int(sizes.sum()), np.uint8)
    gather(arena, starts, 1, sizes, out)
    return out


def _empty(entries: int, arena_bytes: int) -> Lexicon:
    places = 1 << (entries * 3 // 2 + 1).bit_length()
    return Lexicon(
        np.zeros(2 * places, np.int64),
        np.empty(arena_bytes, np.uint8),
        np.zeros(entries + 1, np.int64),
        np.empty(entries, np.int32),
        np.zeros(1, np.int64),
        np.empty(0),
    )
