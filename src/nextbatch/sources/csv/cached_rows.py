"""Parsed rows that do not fit in memory, kept in the cache so that later epochs need not parse them.

The file has a byte for each piece, which says whether it is written, and then the packed rows. Any process
may write a piece at any time, with no lock, since all write the same bytes. Nothing in it is trusted: a row
that fails its check is parsed from the text, as are the rows of pieces that nobody has written yet.
"""

import math
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from weakref import WeakSet

import numpy as np

from nextbatch.core.buffers import PAGE
from nextbatch.core.projection import Projection
from nextbatch.core.resources import Resources
from nextbatch.core.schema import WIDE_CELLS
from nextbatch.core.trees import Array
from nextbatch.sources.csv.column_map import cast_written, written_arrays
from nextbatch.sources.csv.kernels.packed_rows import DAMAGED, PADDING, Stored
from nextbatch.sources.csv.kernels.parse import SPAN
from nextbatch.sources.csv.packing import RowPacker, RowUnpacker
from nextbatch.sources.csv.parser import pread_address, read_only
from nextbatch.sources.row_store import Job, Reader
from nextbatch.sources.source import CacheKey, Source, arrays_for
from nextbatch.storage.cache import Cache
from nextbatch.storage.mapping import bytes_to_map
from nextbatch.storage.readahead import ask_for_rows, rows_are_cached
from nextbatch.storage.shared_file import SharedFile

_MAPPED_BEYOND_MEMORY = 120 << 20  # what Python, the compiler and the chunks leave of 400 MB
_FEWEST_PIECES = 64  # so that one is a small part of a rank's share
_MOST_LEFT_OUT = 0.1  # of a piece's rows; with more, unpacking the rest would gain little
_WRITTEN, _WRITTEN_IN_PART = 1, 2  # a piece's byte, which is 0 until then


class CachedRows:
    """It reads what `parse` reads from the source. `key` stands for those values."""

    def __init__(
        self, source: Source, parse: Reader, key: CacheKey, forms: Array, resources: Resources
    ) -> None:
        self._name, self._rows, self._parse = source.name, len(source), parse
        self._cache, self._packer = Cache(resources), RowPacker(forms)
        piece_rows = min(source.rows_per_job, math.ceil(len(source) / _FEWEST_PIECES))
        self._piece_shift = piece_rows.bit_length() - 1
        self._pieces = math.ceil(len(source) / (1 << self._piece_shift))
        self._key = ["rows", key.reading, self._piece_shift, forms.tobytes().hex()]
        self._made_from = key.files
        self._rows_start = math.ceil(self._pieces / PAGE) * PAGE
        self.nbytes = self._rows_start + len(source) * self._packer.row_bytes + PADDING
        # A map spares a system call for each row, but its pages count towards the size of the process.
        most_mapped = _MAPPED_BEYOND_MEMORY
        if source.schema.cells >= WIDE_CELLS:  # narrow rows spend `memory` on the pools of the shuffle
            most_mapped += resources.memory
        self._mapped_rows = len(source) * bytes_to_map(self.nbytes, most_mapped) // self.nbytes
        self._unpackers: dict[tuple[Projection, ...], RowUnpacker] = {}
        self._file = self._cache.find_shared(self._key, self.nbytes, made_from=key.files)
        self._has_tried_to_make = False
        self._to_write: deque[int] = deque()  # pieces; threads share it
        self.pace = 0.0  # rows that are written for each row that is read
        self._credit = 0.0  # the part of a piece that is due by that
        self._is_complete = False
        self._jobs_that_may_parse: WeakSet[Job] = WeakSet()
        self.was_complete_at_first = self.is_complete()

    def is_complete(self) -> bool:
        """Whether every row has been written. Damage may still show later."""
        file = self._file
        if not self._is_complete and file is not None and file.is_whole():
            self._is_complete = bool((file.content[: self._pieces] == _WRITTEN).all())
        return self._is_complete

    @property
    def needs_text(self) -> bool:
        return not self.is_complete() or len(self._jobs_that_may_parse) > 0

    @property
    def written_bytes(self) -> int:
        """Another process may have begun since."""
        self._file = self._file or self._cache.find_shared(self._key, self.nbytes, made_from=self._made_from)
        file = self._file
        if file is None or not file.is_whole():
            return 0
        return self.nbytes * int(np.count_nonzero(file.content[: self._pieces])) // self._pieces

    def reader(self, rows: Array, projections: Sequence[Projection], into: list[Array]) -> Job:
        job = self._job(rows, projections, into)
        if not self._is_complete:
            self._jobs_that_may_parse.add(job)
        return job

    def _job(self, rows: Array, projections: Sequence[Projection], into: list[Array]) -> Job:
        if self.pace and not self._has_tried_to_make:
            self._start_writing()
        file = self._file
        if file is None or not len(rows) or not file.is_whole():
            return self._parse(rows, projections, into)
        rows, key = np.ascontiguousarray(rows, np.int64), tuple(projections)
        if key not in self._unpackers:
            self._unpackers[key] = RowUnpacker(self._packer, projections)
        written = written_arrays(projections, into)
        outcomes = np.empty(len(rows), np.uint8)
        unpack_rows = self._unpackers[key].job(self._stored(file), rows, written, outcomes)
        due = self._pieces_due(len(rows))
        place = file.descriptor, rows, self._rows_start, self._packer.row_bytes
        is_cached = rows_are_cached(*place)

        def job() -> list[Array]:
            self._write_pieces(file, due)
            if not is_cached:
                ask_for_rows(*place)
            if not file.is_whole():  # touching a page that has been cut off would kill the process
                return self._parse(rows, projections, into)()
            failed = unpack_rows()
            cast_written(written, into)
            if failed:
                self._parse_some(rows, np.flatnonzero(outcomes), projections, into)
                self._to_repair(file, rows[outcomes == DAMAGED])
            return into

        return job

    def _stored(self, file: SharedFile) -> Stored:
        room = 0 if self._mapped_rows == self._rows else max(SPAN, self._packer.row_bytes)
        return Stored(
            file.content[self._rows_start :],
            self._mapped_rows,
            read_only(np.empty(room + PADDING, np.uint8)),
            self._packer.row_bytes,
            file.descriptor,
            self._rows_start,
            pread_address(),
            file.content[: self._pieces],
            self._piece_shift,
        )

    def _start_writing(self) -> None:
        self._has_tried_to_make = True
        name = f"{self._name} (parsed rows)"
        self._file = self._cache.make_shared(self._key, name, self.nbytes, made_from=self._made_from)
        # Each process takes them in an order of its own, so that two seldom write the same.
        self._to_write.extend(np.random.default_rng().permutation(self._pieces).tolist())

    def _parse_some(
        self, rows: Array, places: Array, projections: Sequence[Projection], into: list[Array]
    ) -> None:
        if len(places) == len(rows):
            self._parse(rows, projections, into)()
            return
        parsed = self._parse(rows[places], projections, arrays_for(projections, len(places)))()
        for out, values in zip(into, parsed, strict=True):
            out[places] = values

    def _pieces_due(self, rows: int) -> int:
        if not self._to_write:
            return 0
        due, self._credit = divmod(self._credit + self.pace * rows / (1 << self._piece_shift), 1)
        return int(due)

    def _write_pieces(self, file: SharedFile, count: int) -> None:
        """They are chosen only now, so that a job which is cancelled takes none away."""
        with suppress(IndexError):  # another thread has taken the last
            while count and self._to_write and file.is_whole():
                piece = self._to_write.popleft()
                if not file.content[piece]:
                    self._write(file, piece)
                    count -= 1

    def _write(self, file: SharedFile, piece: int) -> None:
        first = piece << self._piece_shift
        rows = np.arange(first, min(first + (1 << self._piece_shift), self._rows))
        packed, left_out = self._packer.packed(self._parse, rows)
        if left_out > _MOST_LEFT_OUT * len(rows):
            return
        mark = bytes([_WRITTEN_IN_PART if left_out else _WRITTEN])
        try:
            file.write([(self._rows_start + first * self._packer.row_bytes, packed.data), (piece, mark)])
        except OSError:  # such as a full disk
            self._to_write.clear()

    def _to_repair(self, file: SharedFile, rows: Array) -> None:
        pieces = np.unique(rows >> self._piece_shift).tolist()
        with suppress(OSError):
            if pieces:
                file.write([(piece, b"\0") for piece in pieces])
                self._to_write.extend(pieces)
