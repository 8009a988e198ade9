"""The tables of distinct texts that kernels fill and search."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from nextbatch.cells import joined_texts
from nextbatch.cells.markers import IN_ORDER
from nextbatch.cells.text_sorting import PackedTexts, narrow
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

_MANY_ENTRIES = 10_000  # with fewer, growing again costs next to nothing
_MOST_SPARE_BYTES = 64 << 20  # limits are checked only when a dictionary is full
_ROOMY_PLACES = 1 << 20  # a table up to this size has room to spare, which shortens searches
_SAMPLED_ONE_IN = 256
_PLACES_AT_ONCE = 1 << 18
_ODD = np.uint64(0x9E3779B97F4A7C15)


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
    contents = [joined_texts.as_bytes(list(markers))]
    for column, (words, values) in (texts or {}).items():
        if len(words):
            columns.append(np.full(len(words), column, np.int32))
            meanings.append(values)
            contents.append(joined_texts.as_bytes(words))
    count = sum(map(len, columns))
    places = min(_places_for(count), max(count * 3 // 2, _ROOMY_PLACES))  # it never grows
    dictionary = _empty(count, sum(map(len, contents)) + len(contents) + PAD, places)
    # All are distinct, so they are laid out where adding them will put them, which spares a copy.
    filled = entries = 0
    for content, own_columns in zip(contents, columns, strict=True):
        dictionary.arena[filled : filled + len(content)] = content
        dictionary.arena[filled + len(content)] = 0
        starts = dictionary.starts[entries + 1 : entries + 1 + len(own_columns)]
        starts[:] = joined_texts.ends(content)
        starts += filled + 1
        filled, entries = filled + len(content) + 1, entries + len(own_columns)
    np.concatenate(columns, out=dictionary.columns)
    del columns, own_columns
    add_all(dictionary, dictionary.arena, dictionary.starts, dictionary.columns)
    return dictionary._replace(meanings=np.concatenate(meanings))


def grown(dictionary: StringDictionary, more_entries: int, more_bytes: int) -> StringDictionary:
    """A copy with more room, in which the entries keep their numbers."""
    size = int(dictionary.size[0])
    entries, arena_bytes = size + more_entries, int(dictionary.starts[size]) + more_bytes + PAD
    if size >= _MANY_ENTRIES:
        # Growing again would hold two tables at once, so it gets all the room that its table allows.
        # That costs nothing until it is used.
        most_entries = (_places_for(entries) - 2) * 2 // 3
        if most_entries > entries:
            arena_bytes += min(arena_bytes * (most_entries - entries) // entries, _MOST_SPARE_BYTES)
            entries = most_entries
    larger = _empty(entries, arena_bytes, _places_for(entries))
    add_all(larger, dictionary.arena, dictionary.starts, dictionary.columns[:size])
    return larger


def columns_of(dictionary: StringDictionary) -> Array:
    """The column of each entry."""
    return dictionary.columns[: dictionary.size[0]] & COLUMN_MASK


def estimated_texts(parts: Sequence[StringDictionary]) -> int:
    """About how many distinct texts they have together. Each gives the texts with the lowest hashes."""
    sampled = []
    for part in parts:
        places = part.table.reshape(-1, 2)
        for start in range(0, len(places), _PLACES_AT_ONCE):
            keys, entries = places[start : start + _PLACES_AT_ONCE].T
            mixed = (keys + (entries & COLUMN_MASK)).astype(np.uint64) * _ODD
            sampled.append(mixed[(entries != 0) & (mixed < np.uint64(2**64 // _SAMPLED_ONE_IN))])
    return len(np.unique(np.concatenate(sampled))) * _SAMPLED_ONE_IN


def sorted_texts(
    parts: list[StringDictionary], columns: Sequence[int], threads: int
) -> tuple[list[bytes], list[Array]]:
    """Each column's distinct texts, sorted and joined by 0, and the rank there of each part's entries.

    To make room, it replaces each of `parts` by one that only knows its entries' columns.
    """
    texts, ranks = _sorted(parts, columns, threads)
    return [bytes(texts.pop(0)) for _ in columns], ranks


def _sorted(
    parts: list[StringDictionary], columns: Sequence[int], threads: int
) -> tuple[list[bytearray], list[Array]]:
    firsts = np.cumsum([0, *(part.size[0] for part in parts)])
    # The markers' column is renumbered to just past the others, since small numbers are grouped faster.
    owners = np.concatenate([np.minimum(columns_of(part), max(columns) + 1) for part in parts])
    arena, starts = _joined_arenas(parts)
    entries_by_column = {column: narrow(entries, len(owners)) for column, entries in by_value(owners)}
    ranks = np.zeros(len(owners), np.int32)
    del owners

    def sort(column: int) -> bytearray:
        entries = entries_by_column.pop(column, np.empty(0, np.int64))
        texts = _ArenaTexts(arena, starts[entries], starts[entries + 1] - starts[entries] - 1)
        joined, ranks[entries] = texts.distinct()
        return joined

    texts = list(in_order((partial(sort, column) for column in columns), threads))
    return texts, np.split(ranks, firsts[1:-1])


def _joined_arenas(parts: list[StringDictionary]) -> tuple[Array, Array]:
    """The texts of all parts, and where each starts. Each part lets go of its table and its texts."""
    nothing = _empty(0, 0, places=1)
    parts[:] = [part._replace(table=nothing.table) for part in parts]
    total = sum(int(part.starts[part.size[0]]) for part in parts)
    arena, starts, filled = np.empty(total, np.uint8), [], 0
    for number, part in enumerate(parts):
        entries = int(part.size[0])
        texts = part.arena[: part.starts[entries]]
        if len(texts) - np.count_nonzero(texts) > entries:
            raise HasZeroByte
        arena[filled : filled + len(texts)] = texts
        starts.append(narrow(part.starts[:entries] + filled, total))
        filled += len(texts)
        parts[number] = part._replace(arena=nothing.arena, starts=nothing.starts)
    return arena, np.concatenate([*starts, narrow(np.array([total]), total)])


class _ArenaTexts(PackedTexts):
    """A 0 follows each already, and a kernel is at hand to copy them."""

    def gathered(self, starts: Array, sizes: Array) -> Array:
        out = np.empty(int(sizes.sum()) + len(sizes), np.uint8)
        gather(self.content, starts, 1, sizes + 1, out)
        return out


class HasZeroByte(Exception):
    """A text holds a 0, which only binary data does."""


def _places_for(entries: int) -> int:
    """A power of two, and at most two thirds full, so that searches stay short."""
    return 1 << (entries * 3 // 2 + 1).bit_length()


def _empty(entries: int, arena_bytes: int, places: int) -> StringDictionary:
    return StringDictionary(
        table=np.zeros(2 * places, np.int64),
        arena=np.empty(arena_bytes, np.uint8),
        starts=np.zeros(entries + 1, np.int64),
        columns=np.empty(entries, np.int32),
        size=np.zeros(1, np.int64),
        meanings=np.empty(0),
    )
