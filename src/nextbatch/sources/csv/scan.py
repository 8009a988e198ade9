"""The one parallel pass over a file: it checks every cell, measures each column and notes where rows start.

Each piece guesses where its first line starts. The guesses hold if each is where the piece before ended.
"""

import os
import re
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial, reduce
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import xxhash

from nextbatch.schema import Array
from nextbatch.schema.runs import expand
from nextbatch.sources.csv import faults, lexicon
from nextbatch.sources.csv.forms import Form
from nextbatch.sources.csv.kernels import shapes
from nextbatch.sources.csv.kernels.parse import parse
from nextbatch.sources.csv.kernels.shapes import PAD, SLAB, Lexicon, Tally
from nextbatch.sources.csv.parser import NO_REQUEST, new_tally, widths_of
from nextbatch.sources.csv.records import LONGEST_ROW
from nextbatch.sources.files.local import LocalFile
from nextbatch.sources.text.words import MOST_TEXTS
from nextbatch.sources.workers import in_order

PIECE = 1 << 20  # loader states hold a hash of the pieces' hashes, so this must never change
MOST_TEXT_BYTES = 1 << 30
_PIECES_AHEAD = 16


class Piece(NamedTuple):
    digest: bytes
    start: int | None  # of its first line; None if no line starts in it
    stop: int = 0  # where the next line starts, or where the fault is
    status: int = shapes.DONE
    rows: int = 0
    entries: Array = np.empty((0, 2), np.int64)


Pieces: TypeAlias = Generator[Piece, None, None]


@dataclass
class _Findings:
    """Of one thread."""

    tally: Tally
    lexicon: Lexicon
    record: Array


class Scanner:
    def __init__(self, file: LocalFile, form: Form, threads: int) -> None:
        self._file, self._form, self._threads = file, form, threads
        self._dialect, self._wanted, self._parser = form.dialect, form.wanted, form.parser
        self._pieces = range(-(-file.size // PIECE))
        self._quote = form.dialect.quote.encode()
        self._idle: list[_Findings] = []

    def run(self, advance: Callable[[int], None]) -> tuple[dict[str, Any], dict[str, Array]]:
        """What the cache keeps of the file."""
        ways = [self._after_breaks, self._outside_quotes, self._one_by_one][self._dialect.has_line_breaks :]
        for way in ways:
            self._idle = []
            with closing(way()) as pieces:
                if (checked := self._checked(pieces, advance)) is not None:
                    break
        assert checked is not None
        return self._summed(checked)

    def row_starts(self, start: int, stop: int) -> Array:
        """The offset of each row that starts between two known line starts."""
        return self._scan(start, stop, lambda *_: start).entries[:, 1]

    def _after_breaks(self) -> Pieces:
        return self._parallel([None] * len(self._pieces))

    def _outside_quotes(self) -> Pieces:
        """Counting quotes tells whether a piece starts inside one, unless some stand bare in cells."""

        def count(number: int) -> int:
            start, stop = max(number * PIECE - 1, self._dialect.data_start), (number + 1) * PIECE - 1
            with self._file.stream() as stream:
                stream.seek(start)
                text = np.frombuffer(stream.read(max(stop - start, 0)), np.uint8)
            return int(np.count_nonzero(text == self._quote[0]))

        counts = in_order((partial(count, number) for number in self._pieces[:-1]), self._threads)
        return self._parallel([total % 2 == 1 for total in accumulate(counts, initial=0)])

    def _one_by_one(self) -> Pieces:
        expected = self._dialect.data_start
        for number in self._pieces:
            piece = self._scan(number * PIECE, (number + 1) * PIECE, lambda *_, known=expected: known)
            expected = expected if piece.start is None else piece.stop
            yield piece

    def _parallel(self, inside: Sequence[bool | None]) -> Pieces:
        def job(number: int) -> Piece:
            return self._scan(
                number * PIECE, (number + 1) * PIECE, partial(self._guess_start, inside[number])
            )

        return in_order((partial(job, number) for number in self._pieces), self._threads)

    def _guess_start(self, inside: bool | None, text: memoryview, origin: int) -> int:
        """`text` starts at `origin`, which is one byte before the piece."""
        if origin < self._dialect.data_start or not origin:
            return self._dialect.data_start
        if inside is None:  # a pattern of one byte is searched many times faster than a choice
            feed = re.search(b"\n", text)
            found = re.search(b"\r", text[: feed.start() if feed else None]) or feed
            return origin + (found.end() if found else len(text))
        for match in re.finditer(b"[\r\n" + self._quote + b"]", text):
            if match[0] == self._quote:
                inside = not inside
            elif not inside:
                return origin + match.end()
        return origin + len(text)

    def _scan(self, begin: int, end: int, find_start: Callable[[memoryview, int], int]) -> Piece:
        """Hash the bytes begin..end-1, and scan the lines that start among them."""
        found = self._findings(end - begin)
        end, origin, tail = (
            min(end, self._file.size),
            max(begin - 1, 0),
            self._dialect.row_bytes * 9 // 8 + 1024,
        )
        work = self._parser.workspace(end - origin + tail)
        try:
            size = self._fill(work.text, origin, end + tail)
            text = work.text[PAD : PAD + end - origin].data
            digest = xxhash.xxh3_64_digest(text[begin - origin :])
            start = find_start(text, origin)
            if start >= end:
                return Piece(digest, None)
            settings, position = found.record[0], start
            settings["rows"] = settings["entries"] = 0
            while True:
                work.text[PAD + size] = ord("\n")
                at_end = origin + size == self._file.size
                settings["origin"], settings["position"] = origin - PAD, position - origin + PAD
                settings["limit"], settings["stop"] = end - origin + PAD, PAD + size + at_end
                status = parse(
                    found.record, self._parser.layout, work, found.lexicon, found.tally, NO_REQUEST
                )
                position = int(settings["position"]) + origin - PAD
                if status == shapes.MORE_ROOM and self._grow(found, size):
                    continue
                if status != shapes.MORE_TEXT or at_end or tail >= LONGEST_ROW:
                    index = found.tally.entries[: settings["entries"]].copy()
                    return Piece(digest, start, position, status, int(settings["rows"]), index)
                origin, tail = position, min(8 * tail, LONGEST_ROW)
                work = self._parser.workspace(end - origin + tail)
                size = self._fill(work.text, origin, end + tail)
        finally:
            self._parser.release(work)
            self._idle.append(found)

    def _findings(self, size: int) -> _Findings:
        try:
            return self._idle.pop()
        except IndexError:
            record = self._parser.settings.copy()
            record["scanning"], record["spacing"] = 1, self._form.spacing
            entries = size // max(self._form.spacing, len(self._dialect.names)) + 2
            return _Findings(new_tally(self._parser.width, entries), self._form.markers, record)

    def _fill(self, text: Array, start: int, stop: int) -> int:
        size = min(stop, self._file.size) - start
        with self._file.stream() as stream:
            if self._file.size > _PIECES_AHEAD * PIECE and hasattr(os, "posix_fadvise"):
                # The threads' reads interleave, which hides from the system that they are sequential.
                os.posix_fadvise(
                    stream.fileno(), start + _PIECES_AHEAD * PIECE, PIECE, os.POSIX_FADV_WILLNEED
                )
            stream.seek(start)
            stream.readinto(text[PAD : PAD + size].data)  # type: ignore[attr-defined]
        return size

    def _grow(self, found: _Findings, text_bytes: int) -> bool:
        entries = int(found.lexicon.size[0])
        used = int(found.lexicon.starts[entries])
        more = min(3 * entries, MOST_TEXTS - entries) + 3 * SLAB + 2 * len(self._dialect.names)
        if fits := entries <= MOST_TEXTS and used <= MOST_TEXT_BYTES:
            found.lexicon = lexicon.grown(
                found.lexicon, more, min(3 * used, MOST_TEXT_BYTES - used) + 2 * text_bytes
            )
        return fits

    def _checked(self, pieces: Pieces, advance: Callable[[int], None]) -> list[Piece] | None:
        """None if a guess was wrong."""
        expected, checked = self._dialect.data_start, []
        for number, piece in enumerate(pieces):
            end = min((number + 1) * PIECE, self._file.size)
            if piece.start != (expected if expected < end else None):
                advance(-number * PIECE)
                return None
            if piece.status == shapes.MORE_ROOM:
                pieces.close()
                raise self._too_many_texts(
                    max((found.lexicon for found in self._idle), key=lambda one: one.size[0])
                )
            if piece.status != shapes.DONE:
                raise faults.in_line(self._file, self._dialect, self._wanted, piece.status, piece.stop)
            expected = expected if piece.start is None else piece.stop
            checked.append(piece)
            advance(end - number * PIECE)
        return checked

    def _too_many_texts(self, words: Lexicon) -> Exception:
        owners = lexicon.columns_of(words)
        commonest = int(np.bincount(owners[owners != shapes.MARKERS]).argmax())
        position = self._wanted["position"][commonest]
        return faults.too_many_texts(self._file, self._dialect.names[position], MOST_TEXTS, MOST_TEXT_BYTES)

    def _summed(self, pieces: Sequence[Piece]) -> tuple[dict[str, Any], dict[str, Array]]:
        firsts = list(accumulate((piece.rows for piece in pieces), initial=0))
        rows = [piece.entries[:, 0] + first for piece, first in zip(pieces, firsts, strict=False)]
        arrays = {
            "index_rows": np.concatenate([*rows, firsts[-1:]]),
            "index_offsets": np.concatenate([*(piece.entries[:, 1] for piece in pieces), [self._file.size]]),
        }
        widths = widths_of(self._wanted)
        places = expand(self._parser.places, widths)
        for name, join in JOINS.items():
            arrays[name] = reduce(join, (getattr(found.tally, name) for found in self._idle))[places]
        numbers = np.flatnonzero(self._wanted["kind"] == shapes.TEXT).tolist()
        texts = self._texts(numbers) if numbers else []
        arrays["texts"] = np.frombuffer(b"".join(texts), np.uint8)
        return {
            "digest": xxhash.xxh3_128_hexdigest(b"".join(piece.digest for piece in pieces)),
            "spelling": reduce(int.__or__, (int(found.record[0]["spelling"]) for found in self._idle)),
            "longest_span": int(np.diff(arrays["index_offsets"]).max(initial=0)),
            "text_sizes": list(map(len, texts)),
        }, arrays

    def _texts(self, numbers: Sequence[int]) -> list[bytes]:
        parts = [found.lexicon for found in self._idle]
        try:
            texts = lexicon.sorted_texts(parts, numbers, self._threads)
        except lexicon.HasZeroByte:
            raise faults.zero_byte(self._file) from None
        if sum(part.size[0] for part in parts) > MOST_TEXTS < sum(text.count(0) for text in texts):
            raise self._too_many_texts(parts[0])
        return texts


# How the tallies of threads, and of files, add up.
JOINS: dict[str, Callable[[Array, Array], Array]] = {
    "low": np.minimum,
    "high": np.maximum,
    "missing": np.add,
    "flags": np.bitwise_or,
    "counts": np.add,
    "first_word": np.minimum,
}
