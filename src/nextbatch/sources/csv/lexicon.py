"""The tables of distinct texts that kernels fill and search."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from nextbatch.schema import Array
from nextbatch.schema.runs import by_value
from nextbatch.sources.csv.kernels.gather import gather
from nextbatch.sources.csv.kernels.shapes import IS_MARKER, IS_OWN_MARKER, MARKERS, PAD, Lexicon
from nextbatch.sources.csv.kernels.texts import WHAT_SHIFT, add_all
from nextbatch.sources.text.words import MISSING
from nextbatch.sources.workers import in_order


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


def grown(lexicon: Lexicon, more_entries: int, more_bytes: int) -> Lexicon:
    size = int(lexicon.size[0])
    larger = _empty(size + more_entries, int(lexicon.starts[size]) + more_bytes + PAD)
    add_all(larger, lexicon.arena, lexicon.starts, lexicon.columns[:size])
    return larger


def columns_of(lexicon: Lexicon) -> Array:
    return lexicon.columns[: lexicon.size[0]] & MARKERS


def sorted_texts(parts: Sequence[Lexicon], columns: Sequence[int], threads: int) -> list[bytes]:
    """For each column, its distinct texts joined by 0. The order of their bytes is that of their letters."""
    owned = [dict(by_value(np.minimum(columns_of(part), max(columns) + 1))) for part in parts]
    jobs = (
        partial(
            _sorted, [(part, own[column]) for part, own in zip(parts, owned, strict=True) if column in own]
        )
        for column in columns
    )
    return list(in_order(jobs, threads))


def _sorted(parts: Sequence[tuple[Lexicon, Array]]) -> bytes:
    if not parts:
        return b""
    part_sizes = [part.starts[entries + 1] - part.starts[entries] for part, entries in parts]
    texts = [
        _gathered(part.arena, part.starts[entries], sizes)
        for (part, entries), sizes in zip(parts, part_sizes, strict=True)
    ]
    arena, sizes = np.concatenate([*texts, np.ones(8, np.uint8)]), np.concatenate(part_sizes)
    if len(arena) - np.count_nonzero(arena) > len(sizes):
        raise HasZeroByte
    starts = sizes.cumsum() - sizes
    words = np.ndarray(len(arena) - 7, ">u8", arena.data, strides=(1,))
    spare = (8 * np.maximum(9 - sizes, 0)).astype(np.uint64)
    prefixes = words[starts].astype(np.uint64) >> spare << spare
    order = prefixes.argsort()
    is_new = np.append(True, np.diff(prefixes[order]) != 0)
    if sizes.max() > 9 and not is_new.all():  # the first eight bytes do not settle it
        nearly_sorted = _gathered(arena, starts[order], sizes[order])[:-1].tobytes().split(b"\0")
        return b"\0".join(sorted(dict.fromkeys(nearly_sorted)))
    return _gathered(arena, starts[order[is_new]], sizes[order[is_new]])[:-1].tobytes()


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
