"""Scanned files as one source: any rows, parsed straight into the batch in one GIL-free call a file."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from itertools import accumulate
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import xxhash

from nextbatch.core.buffers import allocate
from nextbatch.core.options import ReadOptions
from nextbatch.core.ranges import Ranges
from nextbatch.core.schema import Column, Projection
from nextbatch.core.trees import Array
from nextbatch.sources.csv import dictionaries, faults
from nextbatch.sources.csv.column_map import ColumnMap, written_dtype
from nextbatch.sources.csv.harvest import Harvest
from nextbatch.sources.csv.kernels.gather import gather
from nextbatch.sources.csv.kernels.interface import Request, StringDictionary
from nextbatch.sources.csv.parser import WANTED, ParseSettings, read_only
from nextbatch.sources.csv.reading import Reading
from nextbatch.sources.csv.scan import PieceScanner, ScannedFile
from nextbatch.sources.source import Source

_SHORT_ROW = 512  # bytes


def _as_bytes(values: Array) -> Array:
    return values.reshape(-1).view(np.uint8)


class CsvSource(Source):
    in_memory = False
    harvest: Harvest | None = None

    def __init__(
        self,
        files: Sequence[ScannedFile],
        columns: Sequence[Column],
        ranges: Ranges,
        meanings: Mapping[int, tuple[Sequence[str], Array]],
        options: ReadOptions,
    ) -> None:
        self._files, self.columns, self._ranges = files, columns, ranges
        self._meanings, self._options = meanings, options
        self.name = files[0].file.name + (f" and {len(files) - 1:,} more files" if len(files) > 1 else "")
        *self.file_starts, self.rows = accumulate((file.rows for file in files), initial=0)
        self._file_starts = np.array(self.file_starts)
        self.understood = files[0].settings.dialect.in_words()
        self._routes: WeakKeyDictionary[Projection, dict[Any, ColumnMap]] = WeakKeyDictionary()

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if name not in ("_routes", "_dictionary", "harvest")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _routes=WeakKeyDictionary())

    @property
    def row_bytes(self) -> float:
        return sum(file.file.size for file in self._files) / self.rows

    def ranges(self) -> Ranges:
        return self._ranges

    def fingerprint(self) -> str:
        return xxhash.xxh3_128_hexdigest("".join(file.notes["digest"] for file in self._files).encode())

    def where(self, row: int) -> str:
        number = bisect_right(self.file_starts, row) - 1
        scanned, row = self._files[number], row - self.file_starts[number]
        rows, offsets = scanned.index
        entry = int(rows.searchsorted(row, side="right")) - 1
        start, stop = offsets[entry : entry + 2].tolist()
        every_row = ParseSettings(scanned.settings.dialect, np.empty(0, WANTED), self._options)
        with scanned.file.stream(), closing(PieceScanner(scanned.file, every_row, stop - start)) as scanner:
            starts = scanner.scan(start, stop, lambda *_: start).entries[:, 1]
            return faults.line_at(scanned.file, int(starts[row - rows[entry]]))

    def already_read(self, projections: Sequence[Projection]) -> list[Array] | None:
        harvest, self.harvest = self.harvest, None
        meanings = {number: values for number, (_, values) in self._meanings.items()}
        return harvest.hand_over(projections, self._ranges, meanings) if harvest else None

    def reading(
        self, rows: Array, projections: Sequence[Projection], into: list[Array] | None = None
    ) -> Callable[[], list[Array]]:
        results = into or [
            allocate((len(rows), len(projection.slots)), projection.dtype) for projection in projections
        ]
        written = [
            out if out.dtype == written_dtype(projection) else np.empty(out.shape, written_dtype(projection))
            for out, projection in zip(results, projections, strict=True)
        ]
        requests, runs = [], {}
        for scanned, own_rows, targets in self._by_file(np.ascontiguousarray(rows, np.int64)):
            if scanned.settings not in runs:
                routes = self._routes_for(scanned.settings, projections)
                runs[scanned.settings] = routes, routes.runs(written)
            routes, table = runs[scanned.settings]
            requests.append(
                (scanned, routes.parser, Request(*scanned.index, own_rows, targets, table, routes.scaling))
            )
        return Reading(requests, self._dictionary, written, results)

    def take(self, table: Array, places: Array, out: Array) -> None:
        # Arrays must not wait for the compiler, but here it is at hand.
        row_bytes = table.shape[1] * table.itemsize
        if row_bytes > _SHORT_ROW:
            super().take(table, places, out)
        else:
            gather(_as_bytes(table), places, row_bytes, np.empty(0, np.int64), _as_bytes(out))

    @cached_property
    def _dictionary(self) -> StringDictionary:
        return dictionaries.of(self._options.na_values, self._meanings)

    def _routes_for(self, settings: ParseSettings, projections: Sequence[Projection]) -> ColumnMap:
        known, key = self._routes.setdefault(projections[0], {}), (settings, *projections[1:])
        if key not in known:
            known[key] = ColumnMap(settings, projections)
        return known[key]

    def _by_file(self, rows: Array) -> list[tuple[ScannedFile, Array, Array]]:
        """Each file with its own numbers for the rows, and their places in the result."""
        if len(self._files) == 1 or not len(rows):
            return [(self._files[0], read_only(rows), read_only(np.arange(len(rows))))]
        order = read_only(
            np.arange(len(rows)) if (rows[1:] >= rows[:-1]).all() else rows.argsort(kind="stable")
        )
        rows = rows[order]
        cuts = np.append(rows.searchsorted(self._file_starts), len(rows))
        own_rows = read_only(rows - self._file_starts.repeat(np.diff(cuts)))
        used = np.flatnonzero(np.diff(cuts))
        parts = zip(used.tolist(), cuts[used].tolist(), cuts[used + 1].tolist(), strict=True)
        return [(self._files[file], own_rows[start:stop], order[start:stop]) for file, start, stop in parts]
