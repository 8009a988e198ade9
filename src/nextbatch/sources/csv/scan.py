"""The one parallel pass over a file: it checks every cell, measures each column and notes where rows start.

A Scanner cuts the file into pieces, and each of its threads takes one at a time with a PieceScanner. A piece
has to guess where its first line starts. The guesses hold if each is where the piece before ended.
"""

import math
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
from nextbatch.sources.csv.kernels import interface
from nextbatch.sources.csv.kernels.interface import (
    INDEX_OFFSET,
    INDEX_ROW,
    PAD,
    SLAB,
    Request,
    StringDictionary,
)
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
from nextbatch.sources.csv.scanned_rows import ScannedRows
from nextbatch.sources.csv.suspect_rows import Suspects, refuse_shifted_row, refuse_swallowed_rows
from nextbatch.storage.local import LocalFile

PIECE = 1 << 20  # loader states hold a hash of the pieces' hashes, so this must never change
MOST_TEXT_BYTES = 1 << 30  # of distinct texts, in one thread's dictionary

_PIECES_AHEAD = 16  # that the system is asked to fetch while the threads are at work
# What a full dictionary gains, as a multiple of its size. New texts may well stop coming, or come faster.
_LEAST_GROWTH, _MOST_GROWTH = 0.5, 9

# How the statistics of threads, and of files, add up.
JOINS: dict[str, Callable[[Array, Array], Array]] = {
    "low": np.minimum,
    "high": np.maximum,
    "missing": np.add,
    "flags": np.bitwise_or,
    "counts": np.add,
    "first_word": np.minimum,
    "markers": np.bitwise_or,
}


class Piece(NamedTuple):
    """What the scan of one piece found."""

    digest: bytes
    start: int | None  # of its first line; None if no line starts in it
    stop: int = 0  # where the next line starts, or where the fault is
    status: int = interface.DONE
    rows: int = 0
    entries: Array = np.empty((0, 2), np.int64)  # of the index, with rows counted from the piece's first
    suspects: Suspects = Suspects()


class PieceScanner:
    """One thread's share of a scan, with its own statistics and dictionary.

    `scan` does not verify the file: each system call would be one more wait for the GIL.
    """

    def __init__(self, file: LocalFile, settings: ParseSettings, piece_bytes: int) -> None:
        self._settings, self._size = settings, file.size
        self.record = settings.parser.record.copy()
        self.record["scanning"], self.record["spacing"] = 1, settings.spacing
        # A row takes at least a byte for each column.
        most_entries = piece_bytes // max(settings.spacing, len(settings.dialect.names)) + 2
        self.statistics = new_statistics(settings.parser.width, most_entries)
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
        """Hash the bytes begin..end-1, and scan the lines that start among them.

        `find_start(text, origin)` gives the first of those lines, from the text at the file offset `origin`.
        """
        end = min(end, self._size)
        origin = max(begin - 1, 0)  # the byte before tells whether a line starts right at `begin`
        # The last line runs on past the piece. Guess that it is little longer than the file's first rows.
        tail = self._settings.dialect.row_bytes * 9 // 8 + 1024
        size = self._fill(origin, end + tail)
        text = self._work.text[PAD : PAD + end - origin].data
        digest = xxhash.xxh3_64_digest(text[begin - origin :])
        start = find_start(text, origin)
        if start >= end:
            return Piece(digest, None)
        state, position = self.record[0], start
        state["rows"] = state["entries"] = 0
        for name in Suspects._fields:
            state[name] = 0
        while True:
            at_end = origin + size == self._size
            state["origin"] = origin - PAD
            state["position"] = position - origin + PAD
            state["limit"] = end - origin + PAD
            # At the file's end, the line break that `_fill` adds counts too.
            state["stop"] = PAD + size + 1 if at_end else PAD + size
            status = parse(
                self.record,
                self._settings.parser.layout,
                self._work,
                self.dictionary,
                self.statistics,
                request,
            )
            position = int(state["position"]) + origin - PAD
            if status == interface.MORE_ROOM and self._grow(size, end):
                continue
            if status != interface.MORE_TEXT or at_end or tail >= LONGEST_ROW:
                entries = self.statistics.entries[: state["entries"]].copy()
                return Piece(
                    digest, start, position, status, int(state["rows"]), entries, Suspects.noted_in(state)
                )
            # A line is longer than the guess. Go on from its start, with more text.
            origin, tail = position, min(8 * tail, LONGEST_ROW)
            size = self._fill(origin, end + tail)

    def scan_whole(self, file: LocalFile, request: Request) -> Piece:
        """Turn to another file that is no longer than a piece, scan it, and vouch for it."""
        self._stream.close()
        self._stream, self._size = open(file.open(), "rb", buffering=0), file.size  # noqa: SIM115
        piece = self.scan(0, file.size, lambda *_: self._settings.dialect.data_start, request)
        file.verify(self._stream.fileno())
        return piece

    def _fill(self, start: int, stop: int) -> int:
        """Read these bytes into the workspace, and give how many there are."""
        size = min(stop, self._size) - start
        self._work = self._settings.parser.with_room(self._work, size)
        self._stream.seek(start)
        unfilled = self._work.text[PAD : PAD + size].data
        while unfilled:
            got = self._stream.readinto(unfilled)
            if not got:  # the file has shrunk, which the Scanner will report
                break
            unfilled = unfilled[got:]
        self._work.text[PAD + size] = ord("\n")
        return size

    def _grow(self, text_bytes: int, reached: int) -> bool:
        """Make the dictionary larger, with room for a slab besides. False at a limit.

        Growing is slow, so it aims at what the file needs if texts keep coming as they did up to `reached`.
        """
        entries = int(self.dictionary.size[0])
        used_bytes = int(self.dictionary.starts[entries])
        if entries > MOST_TEXTS or used_bytes > MOST_TEXT_BYTES:
            return False
        slab_entries = 3 * SLAB + 2 * len(self._settings.dialect.names)
        more = min(max(self._size / reached - 1, _LEAST_GROWTH), _MOST_GROWTH)
        more_entries = min(int(more * entries), MOST_TEXTS - entries) + slab_entries
        more_bytes = min(int(more * used_bytes), MOST_TEXT_BYTES - used_bytes) + 2 * text_bytes
        self.dictionary = dictionaries.grown(self.dictionary, more_entries, more_bytes)
        return True


@dataclass(frozen=True, eq=False)
class ScannedFile:
    """What a scan leaves of a file, for reading any of its rows."""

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
        return int(self.notes["variant"])

    @cached_property
    def index(self) -> tuple[Array, Array]:
        return read_only(self.arrays["index_rows"]), read_only(self.arrays["index_offsets"])


Scanned: TypeAlias = tuple[Piece, list[Array], int]  # with its values, and the thread's number
Pieces: TypeAlias = Generator[Scanned, None, None]


class Scanner:
    """Scans one file. It tries the ways to find the pieces' first lines, from the quickest to the surest."""

    def __init__(
        self, file: LocalFile, settings: ParseSettings, threads: int, scanned_rows: ScannedRows | None = None
    ) -> None:
        self._file, self._settings, self._dialect = file, settings, settings.dialect
        self._scanned_rows = scanned_rows
        self._pieces = range(math.ceil(file.size / PIECE))
        self._threads = min(threads, len(self._pieces))
        self._quote = settings.dialect.quoting.quote.encode()
        self._scanners: list[PieceScanner] = []
        self._idle: list[int] = []

    def run(self, advance: Callable[[int], None]) -> tuple[dict[str, Any], dict[str, Array]]:
        """What the cache keeps of the file."""
        ways = [self._after_breaks, self._outside_quotes, self._one_by_one]
        if not self._quote:
            ways.remove(self._outside_quotes)
        elif self._dialect.has_line_breaks:
            ways.remove(self._after_breaks)
        with self._file.stream() as stream:  # which vouches for all that the threads read
            checked = self._attempt(ways.pop(0), stream.fileno(), advance)
            while checked is None:
                if self._scanned_rows:
                    self._scanned_rows.start()
                checked = self._attempt(ways.pop(0), stream.fileno(), advance)
            suspects = [piece.suspects for piece in checked]
            refuse_swallowed_rows(self._file, self._dialect, suspects)
            refuse_shifted_row(self._file, self._dialect, suspects, sum(piece.rows for piece in checked))
            return self._summed(checked)

    def _attempt(
        self, way: Callable[[], Pieces], descriptor: int, advance: Callable[[int], None]
    ) -> list[Piece] | None:
        """Scan the whole file afresh, in one of the ways."""
        with ExitStack() as stack:
            self._scanners = []
            for _ in range(self._threads):
                scanner = PieceScanner(self._file, self._settings, PIECE)
                stack.callback(scanner.close)
                self._scanners.append(scanner)
            self._idle = list(range(self._threads))
            with closing(way()) as pieces:
                return self._checked(pieces, descriptor, advance)

    def _after_breaks(self) -> Pieces:
        """Take any line break for the end of a row, which is right unless it is inside quotes."""
        return self._parallel([None] * len(self._pieces))

    def _outside_quotes(self) -> Pieces:
        """Counting quotes tells whether a piece starts inside one, unless some stand bare in cells."""

        def count(number: int) -> int:
            start = max(number * PIECE - 1, self._dialect.data_start)
            stop = (number + 1) * PIECE - 1
            with self._file.stream() as stream:
                stream.seek(start)
                text = np.frombuffer(stream.read(max(stop - start, 0)), np.uint8)
            return int(np.count_nonzero(text == self._quote[0]))

        counts = in_order((partial(count, number) for number in self._pieces[:-1]), self._threads)
        return self._parallel([total % 2 == 1 for total in accumulate(counts, initial=0)])

    def _one_by_one(self) -> Pieces:
        """Guess nothing: one thread starts each piece where the last one ended."""
        expected = self._dialect.data_start
        for number in self._pieces:
            scanned = self._scan(number, lambda *_, known=expected: known)
            piece = scanned[0]
            if piece.start is not None:
                expected = piece.stop
            yield scanned

    def _parallel(self, inside: Sequence[bool | None]) -> Pieces:
        """`inside` says whether each piece starts inside quotes, or is None if that is not known."""
        jobs = (
            partial(self._scan, number, partial(self._guess_start, inside[number])) for number in self._pieces
        )
        return in_order(jobs, self._threads)

    def _guess_start(self, inside: bool | None, text: memoryview, origin: int) -> int:
        """`text` starts at `origin`, which is one byte before the piece."""
        if origin < self._dialect.data_start or not origin:
            return self._dialect.data_start
        if inside is None:
            return origin + _after_first_break(text)
        for match in re.finditer(b"[\r\n" + self._quote + b"]", text):
            if match[0] == self._quote:
                inside = not inside
            elif not inside:
                return origin + match.end()
        return origin + len(text)

    def _scan(self, number: int, find_start: Callable[[memoryview, int], int]) -> Scanned:
        request, values = self._scanned_rows.request() if self._scanned_rows else (NO_REQUEST, [])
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
        expected, checked, scanned_rows = self._dialect.data_start, [], self._scanned_rows
        for number, (piece, values, thread) in enumerate(pieces):
            end = min((number + 1) * PIECE, self._file.size)
            right_start = expected if expected < end else None  # a long line may cover a whole piece
            if piece.start != right_start:
                advance(-number * PIECE)
                return None
            if piece.status == interface.MORE_ROOM:
                pieces.close()
                raise _too_many_texts(self._file, self._settings, self._scanners[thread].dictionary)
            if piece.status != interface.DONE:
                raise faults.in_line(
                    self._file, self._dialect, self._settings.wanted, piece.status, piece.stop
                )
            if number % _PIECES_AHEAD == 0:
                # The threads' reads interleave, which hides from the system that they are sequential.
                ahead = end + _PIECES_AHEAD * PIECE
                ask_for_stretch(descriptor, ahead, min(ahead + _PIECES_AHEAD * PIECE, self._file.size))
            if scanned_rows:
                scanned_rows.add(values, piece.rows, thread, self._scanners[thread].statistics)
            if piece.start is not None:
                expected = piece.stop
            checked.append(piece)
            advance(end - number * PIECE)
        return checked

    def _summed(self, pieces: Sequence[Piece]) -> tuple[dict[str, Any], dict[str, Array]]:
        """The notes and arrays of the whole file, from those of its pieces and threads."""
        texts = texts_of(self._scanners, self._file, self._settings, self._scanned_rows)
        notes, arrays = notes_and_arrays(self._file, pieces, variant_of(self._scanners), texts)
        return notes, arrays | statistics_of(self._scanners, self._settings)


def notes_and_arrays(
    file: LocalFile, pieces: Sequence[Piece], variant: int, texts: Sequence[bytes]
) -> tuple[dict[str, Any], dict[str, Array]]:
    """Those of a ScannedFile. Its index has some rows' numbers and offsets, and then the end of the file."""
    rows, offsets, rows_before = [], [], 0
    for piece in pieces:
        rows.append(piece.entries[:, INDEX_ROW] + rows_before)
        offsets.append(piece.entries[:, INDEX_OFFSET])
        rows_before += piece.rows
    arrays = {
        "index_rows": np.concatenate([*rows, [rows_before]]),
        "index_offsets": np.concatenate([*offsets, [file.size]]),
        "texts": np.frombuffer(b"".join(texts), np.uint8),
    }
    notes = {
        "digest": xxhash.xxh3_128_hexdigest(b"".join(piece.digest for piece in pieces)),
        "variant": variant,
        "longest_span": int(np.diff(arrays["index_offsets"]).max(initial=0)),
        "text_sizes": list(map(len, texts)),
    }
    return notes, arrays


def statistics_of(scanners: Sequence[PieceScanner], settings: ParseSettings) -> dict[str, Array]:
    """Of each wanted value, over all threads."""
    places = expand(settings.parser.places, widths_of(settings.wanted))
    statistics = {}
    for name, join in JOINS.items():
        statistics[name] = reduce(join, [getattr(scanner.statistics, name) for scanner in scanners])[places]
    return statistics


def variant_of(scanners: Sequence[PieceScanner]) -> int:
    variant = interface.SHORT
    for scanner in scanners:
        variant |= int(scanner.record[0]["variant"])
    return variant


def texts_of(
    scanners: Sequence[PieceScanner],
    file: LocalFile,
    settings: ParseSettings,
    scanned_rows: ScannedRows | None,
) -> list[bytes]:
    """The sorted distinct texts of each column that was scanned as text."""
    numbers = np.flatnonzero(settings.wanted["kind"] == interface.TEXT).tolist()
    if not numbers:
        return []
    parts = [scanner.dictionary for scanner in scanners]
    try:
        texts, ranks = dictionaries.sorted_texts(parts, numbers, len(scanners))
    except dictionaries.HasZeroByte:
        raise faults.zero_byte(file) from None
    # Threads meet many of the same texts, so the first sum is only a cheap upper bound of the second.
    may_be_too_many = sum(part.size[0] for part in parts) > MOST_TEXTS
    if may_be_too_many and sum(text.count(0) for text in texts) > MOST_TEXTS:
        raise _too_many_texts(file, settings, max(parts, key=lambda part: part.size[0]))
    if scanned_rows:
        scanned_rows.note_texts(numbers, list(map(dictionaries.columns_of, parts)), ranks)
    return texts


def _too_many_texts(file: LocalFile, settings: ParseSettings, words: StringDictionary) -> Exception:
    columns = dictionaries.columns_of(words)
    fullest = np.bincount(columns[columns != interface.MARKERS]).argmax()
    name = settings.dialect.names[settings.wanted["position"][fullest]]
    return faults.too_many_texts(file, name, MOST_TEXTS, MOST_TEXT_BYTES)


def _after_first_break(text: memoryview) -> int:
    """The position after the first CR or LF, or else the end."""
    # Two patterns of one byte are searched many times faster than one with a choice.
    line_feed = re.search(b"\n", text)
    end = line_feed.end() if line_feed else len(text)
    carriage_return = re.search(b"\r", text[:end])
    return carriage_return.end() if carriage_return else end
