"""The distinct texts of a table's column, numbered as its chunks bring them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress, count

import numpy as np
import xxhash

from nextbatch.cells import joined_texts
from nextbatch.core.trees import Array

_MOST_IN_A_DICT = 1 << 16  # texts; a dict is quicker, but takes 150 bytes for each
_TEXTS_AT_ONCE = 1 << 14
_FLOAT_BITS = 52


class TooManyTexts(Exception):
    pass


class TextNumbers:
    """Gives each new text the next number. Many are held as bytes, and are known again by their hashes."""

    def __init__(self, limit: float = np.inf) -> None:
        self._limit = limit
        self._index: dict[str, int] = defaultdict(count().__next__)
        self._hashed = 0  # how many texts are in `_content`; once any is, the dict stays empty
        self._content = bytearray()  # each text, and a 0
        self._with_zero: dict[int, str] = {}  # by number; in `_content`, "" stands for such a text
        self._levels: list[tuple[Array, Array]] = []  # sorted hashes and their numbers; largest level first

    def __len__(self) -> int:
        return self._hashed + len(self._index)

    def numbers(self, texts: Sequence[str]) -> Array:
        found, done = np.empty(len(texts), np.int32), 0
        for block in _blocks(texts):
            if len(self._index) > _MOST_IN_A_DICT:
                known, self._index = list(self._index), {}
                self._numbers_by_hash(known)
            if self._hashed:
                found[done : done + len(block)] = self._numbers_by_hash(block)
            else:
                found[done : done + len(block)] = list(map(self._index.__getitem__, block))
            done += len(block)
            if len(self) > self._limit:
                raise TooManyTexts
        return found

    def sorted(self) -> tuple[Sequence[str], Array]:
        """The texts in order, and the rank of each number. No new text may come afterwards."""
        if not self._hashed:
            return _sorted_list(list(self._index))
        content, self._content = self._content, bytearray()
        del content[-1:]
        if not self._with_zero:
            return joined_texts.distinct_in(content)
        texts = list(joined_texts.split(content))
        for number, text in self._with_zero.items():
            texts[number] = text
        return _sorted_list(texts)

    def _numbers_by_hash(self, texts: Sequence[str]) -> Array:
        hashes, firsts, inverse = np.unique(_hashes(texts), return_index=True, return_inverse=True)
        numbers = np.full(len(hashes), -1, np.int32)
        for known_hashes, known_numbers in self._levels:
            nearest = np.minimum(known_hashes.searchsorted(hashes), len(known_hashes) - 1)
            numbers = np.where(known_hashes[nearest] == hashes, known_numbers[nearest], numbers)
        new = np.flatnonzero(numbers < 0)
        if len(new):
            is_first = np.zeros(len(texts), bool)
            is_first[firsts[new]] = True
            numbers[new] = self._hashed - 1 + is_first.cumsum()[firsts[new]]
            self._keep(list(compress(texts, is_first.tolist())))
            self._add_level(hashes[new], numbers[new])
        return numbers[inverse]

    def _keep(self, texts: list[str]) -> None:
        if "\0" in "".join(texts):
            self._with_zero |= {at: text for at, text in enumerate(texts, self._hashed) if "\0" in text}
            texts = ["" if "\0" in text else text for text in texts]
        self._content += joined_texts.as_bytes([*texts, ""]).data
        self._hashed += len(texts)

    def _add_level(self, hashes: Array, numbers: Array) -> None:
        """Levels of like size are merged, so that they stay few and each hash is moved seldom."""
        while self._levels and len(self._levels[-1][0]) <= 4 * len(hashes):
            known_hashes, known_numbers = self._levels.pop()
            places = known_hashes.searchsorted(hashes)
            hashes, numbers = (
                np.insert(known_hashes, places, hashes),
                np.insert(known_numbers, places, numbers),
            )
        self._levels.append((hashes, numbers))


class DistinctTexts:
    """With the cells that hold each. One chunk that is in order already needs neither hashing nor sorting."""

    def __init__(self, limit: int) -> None:
        self._limit, self._numbers = limit, TextNumbers(limit)
        self._sorted_chunk: Sequence[str] = ()  # the texts, for as long as they all come from one such chunk
        self._counts = np.zeros(0, np.int64)
        self._in_order: tuple[Sequence[str], Array, Array] | None = None

    def __len__(self) -> int:
        return len(self._sorted_chunk) + len(self._numbers)

    def add(self, texts: Sequence[str], codes: Array, are_sorted: bool) -> Array:
        """Count a chunk's cells, and give the number of each of its texts."""
        if are_sorted and not len(self) and len(texts) <= self._limit:
            self._sorted_chunk, self._counts = texts, np.bincount(codes, minlength=len(texts))
            return np.arange(len(texts), dtype=np.int32)
        ids = self.ids(texts)
        if len(self._counts) < len(self):  # with room to spare, or many chunks would each copy all
            self._counts = np.pad(self._counts, (0, len(self) * 9 // 8 - len(self._counts)))
        np.add.at(self._counts, ids, np.bincount(codes, minlength=len(ids)))
        return ids

    def ids(self, texts: Sequence[str]) -> Array:
        """The number of each text. A new one gets the next."""
        if self._sorted_chunk:
            self._numbers.numbers(self._sorted_chunk)
            self._sorted_chunk = ()
        return self._numbers.numbers(texts)

    def in_order(self) -> tuple[Sequence[str], Array, Array]:
        """The texts that some cell holds, sorted, with their numbers and their counts."""
        if self._in_order is None:
            texts, ids = self._sorted_chunk, np.arange(len(self), dtype=np.int32)
            if not texts:
                texts, ranks = self._numbers.sorted()
                ids[ranks] = ids.copy()
            counts = self._counts[ids]
            first = int((counts > 0).argmax())
            if counts[first:].all():  # as a rule, only the missing text is held by no cell
                self._in_order = texts[first:], ids[first:], counts[first:]
            else:
                self._in_order = list(compress(texts, counts.tolist())), ids[counts > 0], counts[counts > 0]
        return self._in_order


def _blocks(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    for block in joined_texts.in_blocks(texts):
        for start in range(0, len(block), _TEXTS_AT_ONCE):
            yield block[start : start + _TEXTS_AT_ONCE]


def _hashes(texts: Sequence[str]) -> Array:
    """104 bits of each, which no two of ten million share by chance. NumPy sorts such pairs as complex."""
    try:
        digests = b"".join(map(xxhash.xxh3_128_digest, map(str.encode, texts)))
    except UnicodeEncodeError:
        digests = b"".join(xxhash.xxh3_128_digest(text.encode(errors="surrogatepass")) for text in texts)
    halves = np.frombuffer(digests, np.uint64) >> np.uint64(64 - _FLOAT_BITS)
    return halves.astype(np.float64).view(np.complex128)


def _sorted_list(texts: list[str]) -> tuple[list[str], Array]:
    order = sorted(range(len(texts)), key=texts.__getitem__)
    return list(map(texts.__getitem__, order)), np.argsort(order)
