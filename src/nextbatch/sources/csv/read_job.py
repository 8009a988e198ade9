"""The job that reads some rows: one GIL-free call for each file."""

import os
import weakref
from collections.abc import Sequence
from contextlib import nullcontext

from nextbatch.core.errors import DataError
from nextbatch.core.forks import Lock
from nextbatch.core.trees import Array
from nextbatch.sources.csv.column_map import cast_written
from nextbatch.sources.csv.kernels.interface import DONE, Request, StringDictionary
from nextbatch.sources.csv.kernels.parse import SPAN, parse
from nextbatch.sources.csv.parser import NO_STATISTICS, CarefulPread, Parser
from nextbatch.sources.csv.readahead import ask_ahead, is_cached
from nextbatch.sources.csv.scan import ScannedFile

_FEW_BYTES_A_FILE = 64 << 10  # with fewer, threads would do little but hand the GIL back and forth
_one_at_a_time = Lock()


class _Opened:
    """A descriptor that closes with the last reference to it, so that a cancelled job leaves none."""

    def __init__(self, scanned: ScannedFile) -> None:
        self.descriptor = scanned.file.open()
        weakref.finalize(self, os.close, self.descriptor)


class ReadJob:
    def __init__(
        self,
        requests: Sequence[tuple[ScannedFile, Parser, Request]],
        words: StringDictionary,
        written: list[Array],
        results: list[Array],
    ) -> None:
        self._requests, self._words, self._written, self._results = requests, words, written, results
        # Here on the caller's thread, since a worker waits for the GIL at each system call.
        self._first = _Opened(requests[0][0])
        self._is_cached = is_cached(self._first.descriptor, requests[0][2])

    def __call__(self) -> list[Array]:
        if not self._is_cached:
            for number, (_, _, request) in enumerate(self._requests):
                opened = self._opened(number)
                ask_ahead(opened.descriptor, request)
        files, size = len(self._requests), sum(out.nbytes for out in self._written)
        takes_turns = files > 1 and size < files * _FEW_BYTES_A_FILE
        with _one_at_a_time if takes_turns else nullcontext():
            for number, (scanned, parser, request) in enumerate(self._requests):
                self._read(scanned, parser, request, self._opened(number))
        cast_written(self._written, self._results)
        return self._results

    def _opened(self, number: int) -> _Opened:
        scanned, _, _ = self._requests[number]
        return self._first if number == 0 else _Opened(scanned)

    def _read(self, scanned: ScannedFile, parser: Parser, request: Request, opened: _Opened) -> None:
        work, record = parser.workspace(max(SPAN, scanned.notes["longest_span"])), parser.record.copy()
        record["descriptor"], record["variant"] = opened.descriptor, scanned.variant
        status = parse(record, parser.layout, work, self._words, NO_STATISTICS, request)
        careful = None
        if status != DONE:  # perhaps only a read failed, and the kernel cannot tell why
            careful = CarefulPread(scanned.file)
            record["pread"] = careful.address
            status = parse(record, parser.layout, work, self._words, NO_STATISTICS, request)
        parser.release(work)
        scanned.file.verify(opened.descriptor)
        if careful and careful.error:
            raise careful.error
        if status != DONE:
            raise DataError.of(
                "its rows are not as they were when it was loaded; the file or its disk has changed",
                where=scanned.file.name,
                fix="run `nextbatch cache clear`, and load it again",
            )
