"""The one parallel pass over a file: it checks every cell, measures each column and notes where rows start.

Each piece guesses where its first line starts. The guesses hold if each is where the piece before ended.
"""

import re
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import xxhash

from nextbatch.cells.categories import MOST_TEXTS
from nextbatch.core.counting import expand
from nextbatch.core.threads import in_order
from nextbatch.core.trees import Array
from nextbatch.sources.csv import dictionaries, faults
from nextbatch.sources.csv.harvest import Harvest
from nextbatch.sources.csv.kernels import interface
from nextbatch.sources.csv.kernels.interface import PAD, SLAB, Request, StringDictionary
from nextbatch.sources.csv.kernels.parse import parse
from nextbatch.sources.csv.parser import (
    NO_REQUEST,
    ParseSettings,
    new_statistics,
    read_only,
    widths_of,
)
from nextbatch.sources.csv.readahead import ask_for_stretch
from nextbatch.sources.csv.records import LONGEST_ROW
from nextbatch.storage.local import LocalFile

MOST_TEXT_BYTES = 1 << 30


class Piece(NamedTuple):
    digest: bytes
    start: int | None  # of its first line; None if no line starts in it
    stop: int = 0  # where the next line starts, or where the fault is
    status: int = interface.DONE
    rows: int = 0
    entries: Array = np.empty((0, 2), np.int64)


class PieceScanner:
    """It does not verify the file: each system call would be one more wait for the GIL."""

    def __init__(self, file: LocalFile, settings: ParseSettings, piece_bytes: int) -> None:
        self._settings, self._size = settings, file.size
        self.record = settings.parser.record.copy()
        self.record["scanning"], self.record["spacing"] = 1, settings.spacing
        self.statistics = new_statistics(
            settings.parser.width, piece_bytes // max(settings.spacing, len(settings.dialect.names)) + 2
        )
        self.dictionary = settings.markers
        self._work = settings.parser.workspace(0)
        self._stream = open(file.open(), "rb", buffering=0)  # noqa: SIM115

    def close(self) -> None:
        self._stream.close()
        self._settings.parser.release(self._work)

    def scan(
        self,
        begin: int,
        end: int,
        find_start: Callable[[memoryview, int], int],
        request: Request = NO_REQUEST,
    ) -> Piece:
        """Hash the bytes begin..end-1, and scan the lines that start among them."""
        end, origin = min(end, self._size), max(begin - 1, 0)
        tail = self._settings.dialect.row_bytes * 9 // 8 + 1024
        size = self._fill(origin, end + tail)
        text = self._work.text[PAD : PAD + end - origin].data
        digest, start = xxhash.xxh3_64_digest(text[begin - origin :]), find_start(text, origin)
        if start >= end:
            return Piece(digest, None)
        state, position = self.record[0], start
        state["rows"] = state["entries"] = 0
        while True:
            at_end = origin + size == self._size
            state["origin"], state["position"] = origin - PAD, position - origin + PAD
            state["limit"], state["stop"] = end - origin + PAD, PAD + size + at_end
            status = parse(
                self.record,
                self._settings.parser.layout,
                self._work,
                self.dictionary,
                self.statistics,
                request,
            )
            position = int(state["position"]) + origin - PAD
            if status == interface.MORE_ROOM and self._grow(size):
                continue
            if status != interface.MORE_TEXT or at_end or tail >= LONGEST_ROW:
                entries = self.statistics.entries[: state["entries"]].copy()
                return Piece(digest, start, position, status, int(state["rows"]), entries)
            origin, tail = position, min(8 * tail, LONGEST_ROW)
            size = self._fill(origin, end + tail)

    def _fill(self, start: int, stop: int) -> int:
        size = min(stop, self._size) - start
        self._work = self._settings.parser.with_room(self._work, size)
        self._stream.seek(start)
        unfilled = self._work.text[PAD : PAD + size].data
        while unfilled and (got := self._stream.readinto(unfilled)):
            unfilled = unfilled[got:]
        self._work.text[PAD + size] = ord("\n")
        return size

    def _grow(self, text_bytes: int) -> bool:
        entries = int(self.dictionary.size[0])
        used = int(self.dictionary.starts[entries])
        if fits := entries <= MOST_TEXTS and used <= MOST_TEXT_BYTES:
            more = min(3 * entries, MOST_TEXTS - entries) + 3 * SLAB + 2 * len(self._settings.dialect.names)
            more_bytes = min(3 * used, MOST_TEXT_BYTES - used) + 2 * text_bytes
            self.dictionary = dictionaries.grown(self.dictionary, more, more_bytes)
        return fits


@dataclass(frozen=True, eq=False)
class ScannedFile:
    file: LocalFile
    settings: ParseSettings
    notes: Mapping[str, Any]
    arrays: Mapping[str, Array]  # its index and its texts
    strays: Mapping[int, int]  # slot to the first word among its numbers, as ColumnStatistics notes it

    def __reduce__(self) -> tuple[Any, ...]:
        return ScannedFile, (self.file, self.settings, self.notes, self.arrays, self.strays)

    @property
    def rows(self) -> int:
        return int(self.arrays["index_rows"][-1])

    @property
    def variant(self) -> int:
        """The variant of the vector conversion that the scan found its numbers to need."""
        return int(self.notes[_VARIANT_NOTE])

    @cached_property
    def index(self) -> tuple[Array, Array]:
        return read_only(self.arrays["index_rows"]), read_only(self.arrays["index_offsets"])


PIECE = 1 << 20  # loader states hold a hash of the pieces' hashes, so this must never change
_PIECES_AHEAD = 16
_VARIANT_NOTE = "spelling"  # as cached scans name it; another name would void them all

# How the statistics of threads, and of files, add up.
JOINS: dict[str, Callable[[Array, Array], Array]] = {
    "low": np.minimum,
    "high": np.maximum,
    "missing": np.add,
    "flags": np.bitwise_or,
    "counts": np.add,
    "first_word": np.minimum,
}

Scanned: TypeAlias = tuple[Piece, list[Array], int]  # with its harvested values, and the thread's number
Pieces: TypeAlias = Generator[Scanned, None, None]


class Scanner:
    def __init__(
        self, file: LocalFile, settings: ParseSettings, threads: int, harvest: Harvest | None = None
    ) -> None:
        self._file, self._settings, self._dialect, self._harvest = file, settings, settings.dialect, harvest
        self._pieces = range(-(-file.size // PIECE))
        self._threads = min(threads, len(self._pieces))
        self._quote = settings.dialect.quote.encode()
        self._scanners: list[PieceScanner] = []
        self._idle: list[int] = []

    def run(self, advance: Callable[[int], None]) -> tuple[dict[str, Any], dict[str, Array]]:
        """What the cache keeps of the file."""
        ways = [self._after_breaks, self._outside_quotes, self._one_by_one][self._dialect.has_line_breaks :]
        checked = None
        with self._file.stream() as stream:  # which vouches for all that the threads read
            while checked is None:
                with ExitStack() as stack:
                    new = partial(PieceScanner, self._file, self._settings, PIECE)
                    self._scanners = [stack.enter_context(closing(new())) for _ in range(self._threads)]
                    self._idle = list(range(self._threads))
                    checked = self._checked(
                        stack.enter_context(closing(ways.pop(0)())), stream.fileno(), advance
                    )
            return self._summed(checked)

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
            scanned = self._scan(number, lambda *_, known=expected: known)
            expected = expected if scanned[0].start is None else scanned[0].stop
            yield scanned

    def _parallel(self, inside: Sequence[bool | None]) -> Pieces:
        jobs = (
            partial(self._scan, number, partial(self._guess_start, inside[number])) for number in self._pieces
        )
        return in_order(jobs, self._threads)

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

    def _scan(self, number: int, find_start: Callable[[memoryview, int], int]) -> Scanned:
        request, values = (
            self._harvest.request() if self._harvest and self._harvest.is_alive else (NO_REQUEST, [])
        )
        thread = self._idle.pop()
        try:
            return (
                self._scanners[thread].scan(number * PIECE, (number + 1) * PIECE, find_start, request),
                values,
                thread,
            )
        finally:
            self._idle.append(thread)

    def _checked(self, pieces: Pieces, descriptor: int, advance: Callable[[int], None]) -> list[Piece] | None:
        """None if a guess was wrong."""
        expected, checked, harvest = self._dialect.data_start, [], self._harvest
        if harvest:
            harvest.start()
        for number, (piece, values, thread) in enumerate(pieces):
            end = min((number + 1) * PIECE, self._file.size)
            if piece.start != (expected if expected < end else None):
                advance(-number * PIECE)
                return None
            if piece.status == interface.MORE_ROOM:
                pieces.close()
                raise self._too_many_texts(self._scanners[thread].dictionary)
            if piece.status != interface.DONE:
                raise faults.in_line(
                    self._file, self._dialect, self._settings.wanted, piece.status, piece.stop
                )
            if number % _PIECES_AHEAD == 0:
                # The threads' reads interleave, which hides from the system that they are sequential.
                ahead = end + _PIECES_AHEAD * PIECE
                ask_for_stretch(descriptor, ahead, min(ahead + _PIECES_AHEAD * PIECE, self._file.size))
            if (
                harvest
                and (
                    self._scanners[thread].statistics.flags[self._settings.parser.places] & interface.ROUNDS32
                ).any()
            ):
                harvest.give_up()  # float32 will not be what is asked for
            if harvest:
                harvest.add(values, piece.rows, thread)
            expected = expected if piece.start is None else piece.stop
            checked.append(piece)
            advance(end - number * PIECE)
        return checked

    def _too_many_texts(self, words: StringDictionary) -> Exception:
        owners = dictionaries.columns_of(words)
        position = self._settings.wanted["position"][
            np.bincount(owners[owners != interface.MARKERS]).argmax()
        ]
        return faults.too_many_texts(self._file, self._dialect.names[position], MOST_TEXTS, MOST_TEXT_BYTES)

    def _summed(self, pieces: Sequence[Piece]) -> tuple[dict[str, Any], dict[str, Array]]:
        firsts = list(accumulate((piece.rows for piece in pieces), initial=0))
        rows = [piece.entries[:, 0] + first for piece, first in zip(pieces, firsts, strict=False)]
        arrays = {
            "index_rows": np.concatenate([*rows, firsts[-1:]]),
            "index_offsets": np.concatenate([*(piece.entries[:, 1] for piece in pieces), [self._file.size]]),
        }
        places = expand(self._settings.parser.places, widths_of(self._settings.wanted))
        for name, join in JOINS.items():
            arrays[name] = reduce(join, (getattr(scanner.statistics, name) for scanner in self._scanners))[
                places
            ]
        numbers = np.flatnonzero(self._settings.wanted["kind"] == interface.TEXT).tolist()
        texts = self._texts(numbers) if numbers else []
        arrays["texts"] = np.frombuffer(b"".join(texts), np.uint8)
        return {
            "digest": xxhash.xxh3_128_hexdigest(b"".join(piece.digest for piece in pieces)),
            _VARIANT_NOTE: reduce(
                int.__or__, (int(scanner.record[0]["variant"]) for scanner in self._scanners)
            ),
            "longest_span": int(np.diff(arrays["index_offsets"]).max(initial=0)),
            "text_sizes": list(map(len, texts)),
        }, arrays

    def _texts(self, numbers: Sequence[int]) -> list[bytes]:
        parts = [scanner.dictionary for scanner in self._scanners]
        try:
            texts, ranks = dictionaries.sorted_texts(parts, numbers, self._threads)
        except dictionaries.HasZeroByte:
            raise faults.zero_byte(self._file) from None
        if sum(part.size[0] for part in parts) > MOST_TEXTS < sum(text.count(0) for text in texts):
            raise self._too_many_texts(max(parts, key=lambda part: part.size[0]))
        if self._harvest:
            self._harvest.note_texts(numbers, list(map(dictionaries.columns_of, parts)), ranks)
        return texts
