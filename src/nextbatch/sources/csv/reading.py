"""The job that reads some rows: one GIL-free call for each file."""

import os
import threading
import weakref
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np

from nextbatch.core.errors import DataError
from nextbatch.core.trees import Array
from nextbatch.sources.csv.kernels.interface import DONE, Request, StringDictionary
from nextbatch.sources.csv.kernels.parse import SPAN, parse
from nextbatch.sources.csv.parser import NO_STATISTICS, Parser
from nextbatch.sources.csv.readahead import ask_ahead, is_cached
from nextbatch.sources.csv.scan import ScannedFile

_BIT = 64 << 10  # bytes
_one_at_a_time = [threading.Lock()]
if hasattr(os, "register_at_fork"):  # a child would inherit it held, by a thread that it does not have
    os.register_at_fork(after_in_child=lambda: _one_at_a_time.insert(0, threading.Lock()))


class _Opened:
    """A descriptor that closes with the last reference to it, so that a cancelled job leaves none."""

    def __init__(self, scanned: ScannedFile) -> None:
        self.descriptor = scanned.file.open()
        weakref.finalize(self, os.close, self.descriptor)


class Reading:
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
        for number, (scanned, _, request) in enumerate(() if self._is_cached else self._requests):
            opened = _Opened(scanned) if number else self._first
            ask_ahead(opened.descriptor, request)
        # With a few rows a file, threads would do little but hand the GIL back and forth.
        in_bits = len(self._requests) > 1 and sum(out.nbytes for out in self._written) < _BIT * len(
            self._requests
        )
        with _one_at_a_time[0] if in_bits else nullcontext():
            for number, (scanned, parser, request) in enumerate(self._requests):
                self._read(scanned, parser, request, _Opened(scanned) if number else self._first)
        for written, out in zip(self._written, self._results, strict=True):
            if written is not out:
                with np.errstate(invalid="ignore"):
                    out[:] = written
        return self._results

    def _read(self, scanned: ScannedFile, parser: Parser, request: Request, opened: _Opened) -> None:
        work, record = parser.workspace(max(SPAN, scanned.notes["longest_span"])), parser.record.copy()
        record["descriptor"], record["variant"] = opened.descriptor, scanned.variant
        status = parse(record, parser.layout, work, self._words, NO_STATISTICS, request)
        parser.release(work)
        scanned.file.verify(opened.descriptor)
        if status != DONE:
            raise DataError.of(
                "its rows are not as they were when it was loaded; the file or its disk has changed",
                where=scanned.file.name,
                fix="run `nextbatch cache clear`, and load it again",
            )
