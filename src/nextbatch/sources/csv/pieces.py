"""One thread's share of a scan: a piece of the file at a time, into a tally and a lexicon of its own."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import xxhash

from nextbatch.schema import Array
from nextbatch.sources.csv import lexicon
from nextbatch.sources.csv.forms import Form
from nextbatch.sources.csv.kernels import shapes
from nextbatch.sources.csv.kernels.parse import parse
from nextbatch.sources.csv.kernels.shapes import PAD, SLAB, Request
from nextbatch.sources.csv.parser import NO_REQUEST, new_tally
from nextbatch.sources.csv.records import LONGEST_ROW
from nextbatch.sources.files.local import LocalFile
from nextbatch.sources.text.words import MOST_TEXTS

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

    def __init__(self, file: LocalFile, form: Form, piece_bytes: int) -> None:
        self._form, self._size = form, file.size
        self.record = form.parser.settings.copy()
        self.record["scanning"], self.record["spacing"] = 1, form.spacing
        self.tally = new_tally(
            form.parser.width, piece_bytes // max(form.spacing, len(form.dialect.names)) + 2
        )
        self.lexicon = form.markers
        self._work = form.parser.workspace(0)
        self._stream = open(file.open(), "rb", buffering=0)  # noqa: SIM115

    def close(self) -> None:
        self._stream.close()
        self._form.parser.release(self._work)

    def scan(
        self,
        begin: int,
        end: int,
        find_start: Callable[[memoryview, int], int],
        request: Request = NO_REQUEST,
    ) -> Piece:
        """Hash the bytes begin..end-1, and scan the lines that start among them."""
        end, origin = min(end, self._size), max(begin - 1, 0)
        tail = self._form.dialect.row_bytes * 9 // 8 + 1024
        size = self._fill(origin, end + tail)
        text = self._work.text[PAD : PAD + end - origin].data
        digest, start = xxhash.xxh3_64_digest(text[begin - origin :]), find_start(text, origin)
        if start >= end:
            return Piece(digest, None)
        settings, position = self.record[0], start
        settings["rows"] = settings["entries"] = 0
        while True:
            at_end = origin + size == self._size
            settings["origin"], settings["position"] = origin - PAD, position - origin + PAD
            settings["limit"], settings["stop"] = end - origin + PAD, PAD + size + at_end
            status = parse(
                self.record, self._form.parser.layout, self._work, self.lexicon, self.tally, request
            )
            position = int(settings["position"]) + origin - PAD
            if status == shapes.MORE_ROOM and self._grow(size):
                continue
            if status != shapes.MORE_TEXT or at_end or tail >= LONGEST_ROW:
                entries = self.tally.entries[: settings["entries"]].copy()
                return Piece(digest, start, position, status, int(settings["rows"]), entries)
            origin, tail = position, min(8 * tail, LONGEST_ROW)
            size = self._fill(origin, end + tail)

    def _fill(self, start: int, stop: int) -> int:
        size = min(stop, self._size) - start
        self._work = self._form.parser.with_room(self._work, size)
        self._stream.seek(start)
        unfilled = self._work.text[PAD : PAD + size].data
        while unfilled and (got := self._stream.readinto(unfilled)):
            unfilled = unfilled[got:]
        self._work.text[PAD + size] = ord("\n")
        return size

    def _grow(self, text_bytes: int) -> bool:
        entries = int(self.lexicon.size[0])
        used = int(self.lexicon.starts[entries])
        if fits := entries <= MOST_TEXTS and used <= MOST_TEXT_BYTES:
            more = min(3 * entries, MOST_TEXTS - entries) + 3 * SLAB + 2 * len(self._form.dialect.names)
            more_bytes = min(3 * used, MOST_TEXT_BYTES - used) + 2 * text_bytes
            self.lexicon = lexicon.grown(self.lexicon, more, more_bytes)
        return fits
