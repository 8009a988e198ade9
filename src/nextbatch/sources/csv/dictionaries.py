"""The tables of distinct texts that kernels fill and search."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import count

import numpy as np

from nextbatch.cells.markers import IN_ORDER
from nextbatch.core.counting import by_value
from nextbatch.core.threads import in_order
from nextbatch.core.trees import Array
from nextbatch.sources.csv.kernels.gather import gather
from nextbatch.sources.csv.kernels.interface import (
    COLUMN_MASK,
    IS_MARKER,
    IS_OWN_MARKER,
    MARKERS,
    PAD,
    WHAT_SHIFT,
    StringDictionary,
)
from nextbatch.sources.csv.kernels.texts import add_all

_PREFIX = 8  # bytes of a text that are sorted as one integer


def of(
    own_markers: Iterable[str], texts: Mapping[int, tuple[Sequence[str], Array]] | None = None
) -> StringDictionary:
    """The missing markers and, for reading, some columns' texts with the value of each.

    The usual markers are the first entries, so an entry's number is its bit in `markers.as_bits`.
    """
    markers = dict.fromkeys(IN_ORDER, IS_MARKER) | dict.fromkeys(own_markers, IS_OWN_MARKER)
    markers = {text: what for text, what in markers.items() if text and "\0" not in text}
    columns = [np.array([what << WHAT_SHIFT | MARKERS for what in markers.values()], np.int32)]
    meanings = [np.full(len(markers), np.nan)]
    joined = ["\0".join(markers)]
    for column, (words, values) in (texts or {}).items():
        if len(words):
            columns.append(np.full(len(words), column, np.int32))
            meanings.append(values)
            joined.append("\0".join(words))
    arena = np.frombuffer(bytearray("\0".join([*joined, "\0" * PAD]).encode()), np.uint8)
    starts = np.append(0, np.flatnonzero(arena[:-PAD] == 0) + 1)
    dictionary = _empty(len(starts) - 1, len(arena))
    add_all(dictionary, arena, starts, np.concatenate(columns))
    return dictionary._replace(meanings=np.concatenate(meanings))


def grown(dictionary: StringDictionary, more_entries: int, more_bytes: int) -> StringDictionary:
    """A copy with more room, in which the entries keep their numbers."""
    size = int(dictionary.size[0])
    larger = _empty(size + more_entries, int(dictionary.starts[size]) + more_bytes + PAD)
    add_all(larger, dictionary.arena, dictionary.starts, dictionary.columns[:size])
    return larger


def columns_of(dictionary: StringDictionary) -> Array:
    """The column of each entry."""
    return dictionary.columns[: dictionary.size[0]] & COLUMN_MASK


def sorted_texts(
    parts: Sequence[StringDictionary], columns: Sequence[int], threads: int
) -> tuple[list[bytes], list[Array]]:
    """Each column's distinct texts, sorted and joined by 0, and the rank there of each part's entries.

    The order of UTF-8 bytes is that of the letters.
    """

    def group(part: StringDictionary) -> dict[int, Array]:
        # The markers' column is renumbered to just past the others, since small numbers are grouped faster.
        return dict(by_value(np.minimum(columns_of(part), max(columns) + 1)))

    entries_by_column = list(in_order((partial(group, part) for part in parts), threads))
    ranks = [np.zeros(part.size[0], np.int64) for part in parts]

    def sort(column: int) -> bytes:
        entries = [by_column.get(column, np.empty(0, np.int64)) for by_column in entries_by_column]
        texts, sizes = [], []
        for part, own in zip(parts, entries, strict=True):
            starts = part.starts.take(own)
            sizes.append(part.starts.take(own + 1) - starts)
            texts.append(_gathered(part.arena, starts, sizes[-1]))
        padding = np.ones(_PREFIX, np.uint8)  # so that the last text has a whole prefix
        joined, all_ranks = _sorted(np.concatenate([*texts, padding]), np.concatenate(sizes))
        first = 0
        for part_ranks, own in zip(ranks, entries, strict=True):
            part_ranks[own] = all_ranks[first : first + len(own)]
            first += len(own)
        return joined

    return list(in_order((partial(sort, column) for column in columns), threads)), ranks


def _sorted(arena: Array, sizes: Array) -> tuple[bytes, Array]:
    """The distinct texts, sorted and joined by 0, and each text's rank. `sizes` count each text's final 0."""
    if len(arena) - np.count_nonzero(arena) > len(sizes):
        raise HasZeroByte
    starts, lengths = sizes.cumsum() - sizes, sizes - 1
    prefixes = _prefixes(arena, starts, lengths)
    order = prefixes.argsort()
    is_new = np.diff(prefixes[order], prepend=np.uint64(0)) != 0
    ranks = np.empty(len(sizes), np.int64)
    if is_new.all() or lengths.max(initial=0) <= _PREFIX:  # the prefixes settle it
        ranks[order] = is_new.cumsum() - 1
        distinct = order[is_new]
        return _joined(arena, starts[distinct], sizes[distinct]), ranks
    nearly_sorted = _joined(arena, starts[order], sizes[order]).split(b"\0")
    rank_of = dict(zip(sorted(dict.fromkeys(nearly_sorted)), count()))
    ranks[order] = np.fromiter(map(rank_of.__getitem__, nearly_sorted), np.int64, len(order))
    return b"\0".join(rank_of), ranks


def _prefixes(arena: Array, starts: Array, lengths: Array) -> Array:
    """Each text's first bytes as a big-endian integer, so that the integers sort as the texts do."""
    at_each_byte = np.ndarray(len(arena) - _PREFIX + 1, ">u8", arena.data, strides=(1,))
    bits_past_end = (8 * np.maximum(_PREFIX - lengths, 0)).astype(np.uint64)
    return np.asarray(at_each_byte[starts].astype(np.uint64) >> bits_past_end << bits_past_end)


def _joined(arena: Array, starts: Array, sizes: Array) -> bytes:
    return _gathered(arena, starts, sizes)[:-1].tobytes()  # without the last text's 0


class HasZeroByte(Exception):
    """A text holds a 0, which only binary data does."""


def _gathered(arena: Array, starts: Array, sizes: Array) -> Array:
    out = np.empty(int(sizes.sum()), np.uint8)
    gather(arena, starts, 1, sizes, out)
    return out


def _empty(entries: int, arena_bytes: int) -> StringDictionary:
    # A power of two, and at most two thirds full, so that searches stay short.
    places = 1 << (entries * 3 // 2 + 1).bit_length()
    return StringDictionary(
        table=np.zeros(2 * places, np.int64),
        arena=np.empty(arena_bytes, np.uint8),
        starts=np.zeros(entries + 1, np.int64),
        columns=np.empty(entries, np.int32),
        size=np.zeros(1, np.int64),
        meanings=np.empty(0),
    )
