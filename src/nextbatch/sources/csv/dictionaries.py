"""The tables of distinct texts that kernels fill and search."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import count

import numpy as np

from nextbatch.cells.markers import MISSING
from nextbatch.core.counting import by_value
from nextbatch.core.threads import in_order
from nextbatch.core.trees import Array
from nextbatch.sources.csv.kernels.gather import gather
from nextbatch.sources.csv.kernels.interface import IS_MARKER, IS_OWN_MARKER, MARKERS, PAD, StringDictionary
from nextbatch.sources.csv.kernels.texts import WHAT_SHIFT, add_all


def of(
    own_markers: Iterable[str], texts: Mapping[int, tuple[Sequence[str], Array]] | None = None
) -> StringDictionary:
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
    dictionary = _empty(len(starts) - 1, len(arena))
    add_all(dictionary, arena, starts, np.concatenate(columns))
    return dictionary._replace(meanings=np.concatenate(meanings))


def grown(dictionary: StringDictionary, more_entries: int, more_bytes: int) -> StringDictionary:
    size = int(dictionary.size[0])
    larger = _empty(size + more_entries, int(dictionary.starts[size]) + more_bytes + PAD)
    add_all(larger, dictionary.arena, dictionary.starts, dictionary.columns[:size])
    return larger


def columns_of(dictionary: StringDictionary) -> Array:
    return dictionary.columns[: dictionary.size[0]] & MARKERS


def sorted_texts(
    parts: Sequence[StringDictionary], columns: Sequence[int], threads: int
) -> tuple[list[bytes], list[Array]]:
    """Each column's distinct texts, sorted and joined by 0, and the rank there of each part's entries.

    The order of UTF-8 bytes is that of the letters.
    """
    owned = [dict(by_value(np.minimum(columns_of(part), max(columns) + 1))) for part in parts]
    ranks = [np.zeros(part.size[0], np.int64) for part in parts]

    def sort(column: int) -> bytes:
        entries = [own.get(column, np.empty(0, np.int64)) for own in owned]
        sizes = [part.starts[own + 1] - part.starts[own] for part, own in zip(parts, entries, strict=True)]
        texts = [
            _gathered(part.arena, part.starts[own], size)
            for part, own, size in zip(parts, entries, sizes, strict=True)
        ]
        joined, all_ranks = _sorted(np.concatenate([*texts, np.ones(8, np.uint8)]), np.concatenate(sizes))
        for part_ranks, own, own_ranks in zip(
            ranks, entries, np.split(all_ranks, np.cumsum(list(map(len, entries)))), strict=False
        ):
            part_ranks[own] = own_ranks
        return joined

    return list(in_order((partial(sort, column) for column in columns), threads)), ranks


def _sorted(arena: Array, sizes: Array) -> tuple[bytes, Array]:
    if len(arena) - np.count_nonzero(arena) > len(sizes):
        raise HasZeroByte
    starts, ranks = sizes.cumsum() - sizes, np.empty(len(sizes), np.int64)
    words = np.ndarray(len(arena) - 7, ">u8", arena.data, strides=(1,))
    spare = (8 * np.maximum(9 - sizes, 0)).astype(np.uint64)
    prefixes = words[starts].astype(np.uint64) >> spare << spare
    order = prefixes.argsort()
    is_new = np.diff(prefixes[order], prepend=np.uint64(0)) != 0
    if sizes.max(initial=0) > 9 and not is_new.all():  # the first eight bytes do not settle it
        nearly_sorted = _gathered(arena, starts[order], sizes[order])[:-1].tobytes().split(b"\0")
        rank_of = dict(zip(sorted(dict.fromkeys(nearly_sorted)), count()))
        ranks[order] = np.fromiter(map(rank_of.__getitem__, nearly_sorted), np.int64, len(order))
        return b"\0".join(rank_of), ranks
    ranks[order] = is_new.cumsum() - 1
    return _gathered(arena, starts[order[is_new]], sizes[order[is_new]])[:-1].tobytes(), ranks


class HasZeroByte(Exception):
    """A text holds a 0, which only binary data does."""


def _gathered(arena: Array, starts: Array, sizes: Array) -> Array:
    out = np.empty(int(sizes.sum()), np.uint8)
    gather(arena, starts, 1, sizes, out)
    return out


def _empty(entries: int, arena_bytes: int) -> StringDictionary:
    places = 1 << (entries * 3 // 2 + 1).bit_length()
    return StringDictionary(
        np.zeros(2 * places, np.int64),
        np.empty(arena_bytes, np.uint8),
        np.zeros(entries + 1, np.int64),
        np.empty(entries, np.int32),
        np.zeros(1, np.int64),
        np.empty(0),
    )
