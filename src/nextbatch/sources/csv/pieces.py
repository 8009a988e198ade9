"""One thread's share of a scan: a piece of the file at a time, with its own statistics and dictionary."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import xxhash

from nextbatch.cells.words import MOST_TEXTS
from nextbatch.core.trees import Array
from nextbatch.sources.csv import dictionaries
from nextbatch.sources.csv.kernels import shapes
from nextbatch.sources.csv.kernels.parse import parse
from nextbatch.sources.csv.kernels.shapes import PAD, SLAB, Request
from nextbatch.sources.csv.parse_settings import ParseSettings
from nextbatch.sources.csv.parser import NO_REQUEST, new_statistics
from nextbatch.sources.csv.records import LONGEST_ROW
from nextbatch.storage.local import LocalFile

MOST_TEXT_BYTES = 1 << 30


class Piece(NamedTuple):
    digest: bytes
    start: int | None  # of its first line; None if no line starts in it
    stop: int = 0  # where the next line starts, or where the fault is
    status: int = shapes.DONE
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
            if status == shapes.MORE_ROOM and self._grow(size):
                continue
            if status != shapes.MORE_TEXT or at_end or tail >= LONGEST_ROW:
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
