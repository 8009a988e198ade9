"""A column's distinct texts as one array of bytes.

A million Python strings take longer to make than a scan, and 60 bytes each beyond their letters. So many
texts stay joined, and whatever needs all of them gets a block at a time.
"""

import codecs
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import overload

import numpy as np

from nextbatch.cells import text_sorting
from nextbatch.cells.text_sorting import PackedTexts
from nextbatch.core.trees import Array

_MANY_BYTES = 1 << 16  # fewer are split sooner than a sample of them is looked up one by one
_BYTES_AT_ONCE = 1 << 19
_SPACE, _LAST_ASCII = ord(" "), 127
_SURROGATES = "surrogatepass"  # a Python string may hold half a character


class JoinedTexts(Sequence[str]):
    """It stands for a list of texts, none of which holds a 0, and equals that list."""

    def __init__(self, content: Array, borders: Array) -> None:
        """Text i lies between `borders[i]` and `borders[i + 1]`. A 0 stands at each inner border."""
        self._content, self._borders = content, borders

    def __len__(self) -> int:
        return len(self._borders) - 1

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(in_blocks(self))

    def __contains__(self, text: object) -> bool:
        return isinstance(text, str) and self._find(text) is not None

    def index(self, text: str, *bounds: int) -> int:
        if bounds:
            return super().index(text, *bounds)
        place = self._find(text)
        if place is None:
            raise ValueError(f"{text!r} is not among the texts")
        return place

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | JoinedTexts):
            return False
        return len(self) == len(other) and all(map(operator.eq, self, other))

    @overload
    def __getitem__(self, place: int) -> str: ...
    @overload
    def __getitem__(self, place: slice) -> Sequence[str]: ...
    def __getitem__(self, place: int | slice) -> str | Sequence[str]:
        if not isinstance(place, slice):
            place = range(len(self))[place]
            start, stop = self._borders.item(place) + 1, self._borders.item(place + 1)
            return str(self._content[start:stop].data, "utf-8", _SURROGATES)
        places = range(len(self))[place]
        if places and places.step == 1:
            return JoinedTexts(self._content, self._borders[places.start : places.stop + 1])
        return list(map(self.__getitem__, places))

    @property
    def content(self) -> Array:
        """The texts in UTF-8, with a 0 between each two."""
        return self._content[self._borders[0] + 1 : self._borders[-1]]

    @property
    def sizes(self) -> Array:
        """In bytes."""
        return np.diff(self._borders) - 1

    @cached_property
    def are_plain(self) -> bool:
        """Whether all are ASCII without white space, as ids are. Such texts have no other spellings."""
        for part in _parts(self.content):
            if part.max() > _LAST_ASCII or np.count_nonzero(part > _SPACE) != np.count_nonzero(part):
                return False
        return True

    def _find(self, text: str) -> int | None:
        if self[0] == text:
            return 0
        pattern = b"\0" + re.escape(text.encode(errors=_SURROGATES)) + rb"(?:\x00|\Z)"
        found = None if "\0" in text else re.search(pattern, self.content.data)
        if found is None:
            return None
        return int(self._borders.searchsorted(self._borders[0] + 1 + found.start()))


def split(content: Array | bytearray) -> Sequence[str]:
    """The texts in some bytes of UTF-8, with a 0 between each two."""
    content = np.frombuffer(content, np.uint8) if isinstance(content, bytearray) else np.asarray(content)
    if len(content) < _MANY_BYTES:
        return str(content.data, "utf-8", _SURROGATES).split("\0")
    return JoinedTexts(content, np.insert(ends(content), 0, -1))


def first_not_utf8(content: Array) -> bytes | None:
    """The first of the texts in such bytes that is not UTF-8, if there is one."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for part in _parts(content):
            decoder.decode(part.tobytes())
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        texts = content.tobytes().split(b"\0")
        return next(text for text in texts if text.decode(errors="replace").encode() != text)
    return None


def are_plain(texts: Sequence[str]) -> bool:
    """Whether they are known to be ASCII without white space. For a list, nothing is known."""
    return isinstance(texts, JoinedTexts) and texts.are_plain


def as_strings(texts: Sequence[str]) -> Iterator[str]:
    """All texts, a block at a time as one string, with a 0 between each two."""
    if not isinstance(texts, JoinedTexts):
        yield "\0".join(texts)
        return
    for block in text_sorting.blocks(texts.sizes):
        yield str(as_bytes(texts[block]).data, "utf-8", _SURROGATES)


def in_blocks(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    """All texts, as lists that are each small enough to make."""
    if not isinstance(texts, JoinedTexts):
        return iter([texts])
    return (joined.split("\0") for joined in as_strings(texts))


def as_bytes(texts: Sequence[str]) -> Array:
    """The texts in UTF-8, with a 0 between each two."""
    if isinstance(texts, JoinedTexts):
        return texts.content
    return np.frombuffer("\0".join(texts).encode(errors=_SURROGATES), np.uint8)


def mapped(texts: JoinedTexts, change: Callable[[Sequence[str]], Sequence[str]]) -> Sequence[str]:
    """With `change` applied to each block. The same object, if that gives each block back."""
    if all(change(block) is block for block in in_blocks(texts)):
        return texts
    return split(_chained(map(change, in_blocks(texts))))


def distinct(parts: Iterable[Sequence[str]]) -> tuple[Sequence[str], Array]:
    """The distinct texts of all parts, sorted, and the rank there of each text. None may hold a 0."""
    return distinct_in(_chained(parts))


def distinct_in(content: bytearray) -> tuple[Sequence[str], Array]:
    """As `distinct`, for texts in UTF-8 with a 0 between each two."""
    as_array = np.frombuffer(content, np.uint8)
    starts = ends(as_array)
    sizes = np.diff(starts, prepend=starts.dtype.type(-1)) - 1
    starts -= sizes
    joined, ranks = PackedTexts(as_array, starts, sizes).distinct()
    return split(joined), ranks


def ends(content: Array) -> Array:
    """Where each text stops, in bytes with a 0 between each two."""
    found, start = [], 0
    for part in _parts(content):
        found.append(text_sorting.narrow(np.flatnonzero(part == 0) + start, len(content)))
        start += len(part)
    return np.concatenate([*found, text_sorting.narrow(np.array([len(content)]), len(content))])


def _chained(parts: Iterable[Sequence[str]]) -> bytearray:
    content = bytearray()
    for texts in parts:
        if len(texts):
            content += as_bytes(texts).data
            content.append(0)
    del content[-1:]
    return content


def _parts(content: Array) -> Iterator[Array]:
    return (content[start : start + _BYTES_AT_ONCE] for start in range(0, len(content), _BYTES_AT_ONCE))
