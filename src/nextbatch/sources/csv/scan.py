"""The one parallel pass over a file: it checks every cell, measures each column and notes where rows start.

A Scanner cuts the file into pieces, and each of its threads takes one at a time with a PieceScanner. A piece
has to guess where its first line starts. The guesses hold if each is where the piece before ended.
Processes that share a cache divide a large file into segments of many pieces, which are joined alike.
"""

import math
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial, reduce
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
from nextbatch.sources.csv.kernels.texts import add_all
from nextbatch.sources.csv.parser import (
    NO_REQUEST,
    ParseSettings,
    new_statistics,
    read_only,
    widths_of,
)
from nextbatch.sources.csv.records import LONGEST_ROW
from nextbatch.sources.csv.scanned_rows import ScannedRows
from nextbatch.sources.csv.suspect_rows import Suspects, refuse_shifted_row, refuse_swallowed_rows
from nextbatch.storage.cache import Cache, NotesAndArrays
from nextbatch.storage.divided_work import DividedEntry, cut
from nextbatch.storage.local import HASHED_AT_ONCE, LocalFile
from nextbatch.storage.readahead import ask_for_stretch

PIECE = HASHED_AT_ONCE  # loader states hold a hash of the pieces' hashes, so this must never change
MOST_TEXT_BYTES = 1 << 30  # of distinct texts, in one thread's dictionary
TINY_FILE = 256 << 10  # it is scanned sooner than it is looked up, which matters once there are many

_TEXTS_MARGIN = 1.2  # an estimate this far above the limit is surely above it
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
    "id_forms": np.bitwise_or,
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


def _as_entry(pieces: Sequence[Piece]) -> NotesAndArrays:
    notes = [
        [piece.digest.hex(), piece.start, piece.stop, piece.rows, len(piece.entries), piece.suspects]
        for piece in pieces
    ]
    return {"pieces": notes}, {"entries": np.concatenate([piece.entries for piece in pieces])}


def _pieces_in(entry: NotesAndArrays) -> list[Piece]:
    notes, arrays = entry
    pieces, first = [], 0
    for digest, start, stop, rows, entry_count, suspects in notes["pieces"]:
        entries = np.array(arrays["entries"][first : first + entry_count])
        piece = Piece(bytes.fromhex(digest), start, stop, rows=rows, entries=entries)
        pieces.append(piece._replace(suspects=Suspects(*suspects)))
        first += entry_count
    return pieces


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
        self._stream = file.raw()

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
        self._stream, self._size = file.raw(), file.size
        piece = self.scan(0, file.size, lambda *_: self._settings.dialect.data_start, request)
        file.verify(self._stream.fileno())
        return piece

    def measured(self) -> dict[str, Array]:
        """Its statistics and texts, for another PieceScanner to `absorb`."""
        count = int(self.dictionary.size[0])
        return {name: getattr(self.statistics, name) for name in JOINS} | {
            "variant": self.record["variant"].copy(),
            "arena": self.dictionary.arena[: self.dictionary.starts[count]],
            "starts": self.dictionary.starts[: count + 1],
            "columns": self.dictionary.columns[:count],
        }

    def absorb(self, measured: Mapping[str, Array]) -> None:
        """As if it had scanned the other one's pieces too."""
        for name, join in JOINS.items():
            own = getattr(self.statistics, name)
            own[...] = join(own, measured[name])
        self.record["variant"] |= measured["variant"]
        arena, starts, columns = measured["arena"], measured["starts"], measured["columns"]
        if len(columns) == self._settings.markers.size[0]:
            return
        count = int(self.dictionary.size[0])
        used_bytes = int(self.dictionary.starts[count])
        has_room_for_entries = count + len(columns) <= len(self.dictionary.columns)
        has_room_for_bytes = used_bytes + len(arena) + PAD <= len(self.dictionary.arena)
        if not (has_room_for_entries and has_room_for_bytes):
            more_entries = len(columns) + int(_LEAST_GROWTH * count)
            more_bytes = len(arena) + int(_LEAST_GROWTH * used_bytes)
            self.dictionary = dictionaries.grown(self.dictionary, more_entries, more_bytes)
        # Copies, since Numba would compile again for the cache's read-only arrays.
        add_all(self.dictionary, np.pad(arena, (0, PAD)), np.array(starts), np.array(columns))

    @property
    def has_too_many_texts(self) -> bool:
        count = int(self.dictionary.size[0])
        return count > MOST_TEXTS or int(self.dictionary.starts[count]) > MOST_TEXT_BYTES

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
        if self.has_too_many_texts:
            return False
        entries = int(self.dictionary.size[0])
        used_bytes = int(self.dictionary.starts[entries])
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


class _Scanned(NamedTuple):
    number: int
    piece: Piece
    values: list[Array]
    thread: int


Pieces: TypeAlias = Generator[_Scanned, None, None]
Way: TypeAlias = Callable[[Iterable[int]], Pieces]  # scans the pieces with these consecutive numbers


class Scanner:
    """Scans one file. It tries the ways to find the pieces' first lines, from the quickest to the surest."""

    def __init__(
        self,
        file: LocalFile,
        settings: ParseSettings,
        threads: int,
        advance: Callable[[int], None],
        scanned_rows: ScannedRows | None = None,
    ) -> None:
        self._file, self._settings, self._dialect = file, settings, settings.dialect
        self._advance, self._scanned_rows = advance, scanned_rows
        self._pieces = range(math.ceil(file.size / PIECE))
        self._threads = min(threads, len(self._pieces))
        self._quote = settings.dialect.quoting.quote.encode()
        self._scanners: list[PieceScanner] = []
        self._idle: list[int] = []
        self._entries_allowed = MOST_TEXTS  # in all threads' dictionaries, before their texts are counted

    def cached(self, cache: Cache, wait: bool) -> NotesAndArrays:
        """What `run` gives, now or earlier. To wait for another process is to help it."""

        def find(segment: range) -> NotesAndArrays:
            return Scanner(self._file, self._settings, self._threads, self._advance).run_segment(segment)

        key = ["csv", self._settings.key]
        segments = cut(len(self._pieces), self._file.size)
        entry = DividedEntry(cache, key, self._file.name, [self._file], segments, find)
        return entry.get(partial(self.run, entry), wait)

    def run(self, entry: DividedEntry | None = None) -> NotesAndArrays:
        """What the cache keeps of the file."""
        with self._file.stream() as stream:  # which vouches for all that the threads read
            checked = self._from_start(entry, stream.fileno())
            if entry is not None and not self._add_other_segments(checked, entry):
                # A fault, or a helper's wrong guess. A scan of the whole file tells which.
                self._advance(-len(checked) * PIECE)
                checked = self._from_start(None, stream.fileno())
            suspects = [piece.suspects for piece in checked]
            refuse_swallowed_rows(self._file, self._dialect, suspects)
            refuse_shifted_row(self._file, self._dialect, suspects, sum(piece.rows for piece in checked))
            return self._summed(checked)

    def run_segment(self, segment: range) -> NotesAndArrays:
        """A helper's share. It has no pieces if it has a fault, which is for the leader to report."""
        ways = self._guessing_ways()
        if self._quote:
            ways.append(partial(self._outside_quotes, starts_inside=True))
        with self._file.stream() as stream:
            for way in ways:
                with self._scanning(way, segment) as pieces:
                    checked = self._checked_segment(pieces, segment, stream.fileno())
                if checked is not None:
                    first, *others = self._scanners
                    for other in others:
                        first.absorb(other.measured())
                    self._advance(len(segment) * PIECE)
                    notes, arrays = _as_entry(checked)
                    return notes, arrays | first.measured()
        return {"pieces": []}, {}

    def _guessing_ways(self) -> list[Way]:
        if not self._quote:
            return [self._after_breaks]
        if self._dialect.has_line_breaks:
            return [self._outside_quotes]
        return [self._after_breaks, self._outside_quotes]

    def _from_start(self, entry: DividedEntry | None, descriptor: int) -> list[Piece]:
        """All pieces, or those that come before the helpers'."""
        ways = [*self._guessing_ways(), self._one_by_one]
        while True:
            numbers = self._pieces if entry is None else entry.own_pieces()
            with self._scanning(ways.pop(0), numbers) as pieces:
                checked = self._checked(pieces, descriptor)
            if checked is not None:
                return checked
            if self._scanned_rows:
                self._scanned_rows.start()

    @contextmanager
    def _scanning(self, way: Way, numbers: Iterable[int]) -> Iterator[Pieces]:
        """Scan afresh, in one of the ways."""
        with ExitStack() as stack:
            self._scanners = []
            for _ in range(self._threads):
                scanner = PieceScanner(self._file, self._settings, PIECE)
                stack.callback(scanner.close)
                self._scanners.append(scanner)
            self._idle = list(range(self._threads))
            with closing(way(numbers)) as pieces:
                yield pieces

    def _after_breaks(self, numbers: Iterable[int]) -> Pieces:
        """Take any line break for the end of a row, which is right unless it is inside quotes."""
        find_start = partial(self._guess_start, None)
        return in_order((partial(self._scan, number, find_start) for number in numbers), self._threads)

    def _outside_quotes(self, numbers: Iterable[int], starts_inside: bool = False) -> Pieces:
        """Counting quotes tells whether a piece starts inside one, unless some stand bare in cells."""

        def count(number: int) -> tuple[int, int]:
            if number == self._pieces[-1]:
                return number, 0  # no piece comes after it
            start = max(number * PIECE - 1, self._dialect.data_start)
            stop = (number + 1) * PIECE - 1
            with self._file.stream() as stream:
                stream.seek(start)
                text = np.frombuffer(stream.read(max(stop - start, 0)), np.uint8)
            return number, int(np.count_nonzero(text == self._quote[0]))

        def jobs(counts: Iterable[tuple[int, int]]) -> Iterator[Callable[[], _Scanned]]:
            inside = starts_inside
            for number, quotes in counts:
                yield partial(self._scan, number, partial(self._guess_start, inside))
                if quotes % 2 == 1:
                    inside = not inside

        with closing(in_order((partial(count, number) for number in numbers), self._threads)) as counts:
            yield from in_order(jobs(counts), self._threads)

    def _one_by_one(self, numbers: Iterable[int]) -> Pieces:
        """Guess nothing: one thread starts each piece where the last one ended."""
        expected = self._dialect.data_start
        for number in numbers:
            scanned = self._scan(number, lambda *_, known=expected: known)
            if scanned.piece.start is not None:
                expected = scanned.piece.stop
            yield scanned

    def _guess_start(self, inside: bool | None, text: memoryview, origin: int) -> int:
        """`text` starts at `origin`, one byte before the piece. `inside` is None if it is not known."""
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

    def _scan(self, number: int, find_start: Callable[[memoryview, int], int]) -> _Scanned:
        request, values = self._scanned_rows.request() if self._scanned_rows else (NO_REQUEST, [])
        thread = self._idle.pop()
        try:
            piece = self._scanners[thread].scan(number * PIECE, (number + 1) * PIECE, find_start, request)
            return _Scanned(number, piece, values, thread)
        finally:
            self._idle.append(thread)

    def _refuse_too_many_texts(self) -> None:
        """Each thread may be within the limit, while together they take many times its memory."""
        parts = [scanner.dictionary for scanner in self._scanners]
        entries = sum(int(part.size[0]) for part in parts)
        if entries > _TEXTS_MARGIN * self._entries_allowed:
            if dictionaries.estimated_texts(parts) > _TEXTS_MARGIN * MOST_TEXTS:
                raise _too_many_texts(self._file, self._settings, max(parts, key=lambda part: part.size[0]))
            self._entries_allowed = entries  # the threads have met the same texts

    def _checked(self, pieces: Pieces, descriptor: int) -> list[Piece] | None:
        """None if a guess was wrong."""
        expected, checked, scanned_rows = self._dialect.data_start, [], self._scanned_rows
        for number, piece, values, thread in pieces:
            if not self._starts_right(number, piece, expected):
                self._advance(-number * PIECE)
                return None
            if piece.status == interface.MORE_ROOM:
                pieces.close()
                raise _too_many_texts(self._file, self._settings, self._scanners[thread].dictionary)
            self._refuse_too_many_texts()
            if piece.status != interface.DONE:
                raise faults.in_line(
                    self._file, self._dialect, self._settings.wanted, piece.status, piece.stop
                )
            self._ask_ahead(descriptor, number, self._pieces)
            if scanned_rows:
                scanned_rows.add(values, piece.rows, thread, self._scanners[thread].statistics)
            if piece.start is not None:
                expected = piece.stop
            checked.append(piece)
            self._advance(self._end_of(number) - number * PIECE)
        return checked

    def _checked_segment(self, pieces: Pieces, segment: range, descriptor: int) -> list[Piece] | None:
        """None after a fault or a wrong guess. Only the leader can tell whether the first guess is right."""
        expected, checked = None, []
        for number, piece, _, _ in pieces:
            if expected is not None and not self._starts_right(number, piece, expected):
                return None
            if piece.status != interface.DONE:
                return None
            self._ask_ahead(descriptor, number, segment)
            if piece.start is not None:
                expected = piece.stop
            checked.append(piece)
        return checked

    def _add_other_segments(self, checked: list[Piece], entry: DividedEntry) -> bool:
        """Append the pieces that helpers have scanned. False if some are of no use."""
        if len(checked) == len(self._pieces):
            return True
        if self._scanned_rows:
            self._scanned_rows.give_up()
            self._scanned_rows = None
        stops = (piece.stop for piece in checked if piece.start is not None)
        expected = max(stops, default=self._dialect.data_start)
        with closing(entry.other_segments()) as segments:
            for notes, arrays in segments:
                if not notes["pieces"] or self._scanners[0].has_too_many_texts:
                    return False
                for piece in _pieces_in((notes, arrays)):
                    if not self._starts_right(len(checked), piece, expected):
                        return False
                    if piece.start is not None:
                        expected = piece.stop
                    checked.append(piece)
                self._scanners[0].absorb(arrays)
        return not self._scanners[0].has_too_many_texts

    def _starts_right(self, number: int, piece: Piece, expected: int) -> bool:
        """`expected` is where the line before ended."""
        if expected >= self._end_of(number):  # a long line covers the whole piece
            return piece.start is None
        return piece.start == expected

    def _end_of(self, number: int) -> int:
        return min((number + 1) * PIECE, self._file.size)

    def _ask_ahead(self, descriptor: int, number: int, numbers: range) -> None:
        """The threads' reads interleave, which hides from the system that they are sequential."""
        if (number - numbers.start) % _PIECES_AHEAD == 0:
            ahead = self._end_of(number) + _PIECES_AHEAD * PIECE
            ask_for_stretch(descriptor, ahead, min(ahead + _PIECES_AHEAD * PIECE, self._end_of(numbers[-1])))

    def _summed(self, pieces: Sequence[Piece]) -> NotesAndArrays:
        """The notes and arrays of the whole file, from those of its pieces and threads."""
        texts = texts_of(self._scanners, self._file, self._settings, self._scanned_rows)
        notes, arrays = notes_and_arrays(self._file, pieces, variant_of(self._scanners), texts)
        return notes, arrays | statistics_of(self._scanners, self._settings)


def notes_and_arrays(
    file: LocalFile, pieces: Sequence[Piece], variant: int, texts: Sequence[bytes]
) -> NotesAndArrays:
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
    for scanner in scanners:  # so that sorting can free them
        scanner.dictionary = settings.markers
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
