"""Scans many small files as the pieces of one, since setting up a Scanner costs more than such a scan.

The files share their statistics and their texts, so it cannot say which of them has a fault. It then gives
up, and a Scanner for each finds out.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial

from nextbatch.core.errors import DataError
from nextbatch.core.threads import in_order
from nextbatch.core.trees import Array
from nextbatch.sources.csv import scan
from nextbatch.sources.csv.kernels import interface
from nextbatch.sources.csv.parser import NO_REQUEST, NO_WORD, ParseSettings
from nextbatch.sources.csv.scan import Piece, PieceScanner, ScannedFile
from nextbatch.sources.csv.scanned_rows import ScannedRows
from nextbatch.sources.csv.suspect_rows import refuse_shifted_row, refuse_swallowed_rows
from nextbatch.storage.local import LocalFile


class SmallFilesScanner:
    """For files that are written alike, and each shorter than a piece."""

    def __init__(
        self, files: Sequence[LocalFile], settings: ParseSettings, scanned_rows: ScannedRows | None
    ) -> None:
        self._files, self._settings, self._scanned_rows = files, settings, scanned_rows
        self._threads = settings.options.resources.threads
        self._scanners: list[PieceScanner] = []
        self._idle = list(range(self._threads))
        self._scanned_bytes = 0

    def run(self, advance: Callable[[int], None]) -> tuple[list[ScannedFile], dict[str, Array]] | None:
        """Each file's index, and the statistics of them all. None if it gave up."""
        with suppress(DataError, UnicodeDecodeError):
            with ExitStack() as stack:
                for _ in range(self._threads):
                    scanner = PieceScanner(self._files[0], self._settings, scan.PIECE)
                    self._scanners.append(stack.enter_context(closing(scanner)))
                pieces = self._checked_pieces(advance)
            if pieces is not None:
                return self._summed(pieces)
        advance(-self._scanned_bytes)
        return None

    def _groups(self) -> Iterator[list[LocalFile]]:
        """Neighbours that fit in one piece together, each with a line break after it."""
        group: list[LocalFile] = []
        size = 0
        for file in self._files:
            if size + file.size >= scan.PIECE:
                yield group
                group, size = [], 0
            group.append(file)
            size += file.size + 1
        yield group

    def _scan(self, group: Sequence[LocalFile]) -> tuple[list[Piece], list[Array], int]:
        """A piece for each file, the values of them all, and the thread's number."""
        request, values = self._scanned_rows.request() if self._scanned_rows else (NO_REQUEST, [])
        dialect, pieces = self._settings.dialect, []
        thread = self._idle.pop()
        try:
            for file in group:
                piece = self._scanners[thread].scan_whole(file, request)
                pieces.append(piece)
                if piece.status != interface.DONE:
                    break
                refuse_swallowed_rows(file, dialect, [piece.suspects])
                refuse_shifted_row(file, dialect, [piece.suspects], piece.rows)
                request = request._replace(targets=request.targets[piece.rows :])
        finally:
            self._idle.append(thread)
        return pieces, values, thread

    def _checked_pieces(self, advance: Callable[[int], None]) -> list[Piece] | None:
        if self._scanned_rows:
            self._scanned_rows.start()
        checked: list[Piece] = []
        jobs = (partial(self._scan, group) for group in self._groups())
        with closing(in_order(jobs, self._threads)) as results:
            for pieces, values, thread in results:
                statistics = self._scanners[thread].statistics
                if pieces[-1].status != interface.DONE or (statistics.first_word != NO_WORD).any():
                    return None
                if self._scanned_rows:
                    self._scanned_rows.add(values, sum(piece.rows for piece in pieces), thread, statistics)
                size = sum(file.size for file in self._files[len(checked) : len(checked) + len(pieces)])
                self._scanned_bytes += size
                advance(size)
                checked += pieces
        return checked

    def _summed(self, pieces: Sequence[Piece]) -> tuple[list[ScannedFile], dict[str, Array]]:
        """The first file is given the texts of them all."""
        texts = scan.texts_of(self._scanners, self._files[0], self._settings, self._scanned_rows)
        for joined in texts:
            joined.decode()  # or else the first file would be blamed for any text that is no UTF-8
        variant, scanned = scan.variant_of(self._scanners), []
        for file, piece in zip(self._files, pieces, strict=True):
            notes, arrays = scan.notes_and_arrays(file, [piece], variant, texts)
            scanned.append(ScannedFile(file, self._settings, notes, arrays, {}))
            texts = [b""] * len(texts)
        return scanned, scan.statistics_of(self._scanners, self._settings)
