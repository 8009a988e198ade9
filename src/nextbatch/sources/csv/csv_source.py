"""Scanned files as one source: any rows, parsed straight into the batch in one GIL-free call a file."""

import weakref
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from itertools import accumulate
from typing import Any

import numpy as np
import xxhash

from nextbatch.core.options import ReadOptions
from nextbatch.core.projection import Projection
from nextbatch.core.ranges import Ranges
from nextbatch.core.schema import Schema
from nextbatch.core.trees import Array
from nextbatch.order.shuffle import CELL_BYTES
from nextbatch.sources.csv import dictionaries, faults
from nextbatch.sources.csv.cached_rows import CachedRows
from nextbatch.sources.csv.column_map import ColumnMap, written_arrays
from nextbatch.sources.csv.footers import with_footer
from nextbatch.sources.csv.kernels.gather import gather
from nextbatch.sources.csv.kernels.interface import Request, StringDictionary
from nextbatch.sources.csv.packing import can_serve, forms_for
from nextbatch.sources.csv.parser import WANTED, ParseSettings, read_only
from nextbatch.sources.csv.read_job import ReadJob
from nextbatch.sources.csv.scan import TINY_FILE, PieceScanner, ScannedFile
from nextbatch.sources.csv.scanned_rows import ScannedRows
from nextbatch.sources.row_store import Job, RowStore
from nextbatch.sources.source import CacheKey, Source
from nextbatch.storage.copies import CachedCopy
from nextbatch.storage.divided_work import SMALLEST_SEGMENT
from nextbatch.storage.local import name_of_all

_COLUMN_MAPS_KEPT = 256  # one for each way of writing a file and each set of projections
_SHORT_ROW = 512  # bytes; NumPy gathers longer rows as quickly as the kernel does


class CsvSource(Source):
    open_again: Callable[[ReadOptions], "CsvSource"]  # the same files and dialects, under other options
    scanned_rows: ScannedRows | None = None
    fingerprint_is_of_text = True

    def __init__(
        self,
        files: Sequence[ScannedFile],
        schema: Schema,
        ranges: Ranges,
        meanings: Mapping[int, tuple[Sequence[str], Array]],
        options: ReadOptions,
    ) -> None:
        self._files, self._ranges, self._meanings, self._options = files, ranges, meanings, options
        self.schema = schema
        self.name = name_of_all([scanned.file for scanned in files]) + (" files" if len(files) > 1 else "")
        *self.file_starts, self._rows = accumulate((file.rows for file in files), initial=0)
        self._file_starts = np.array(self.file_starts)
        self.understood = files[0].settings.dialect.in_words()
        wholes = (with_footer(scanned.file) for scanned in files)
        self._copies = [file for file in wholes if isinstance(file, CachedCopy)]  # such as of .gz files
        self._start_in_this_process()

    def _start_in_this_process(self) -> None:
        self._column_map = lru_cache(_COLUMN_MAPS_KEPT)(ColumnMap)
        self._cached_rows: dict[tuple[Projection, ...], CachedRows] = {}
        self._cached_by_forms: dict[bytes, CachedRows] = {}
        self._has_dropped_copies = False

    def __getstate__(self) -> dict[str, Any]:
        made_again = {"_column_map", "_cached_rows", "_cached_by_forms", "scanned_rows"}
        made_again |= {"_dictionary", "_dictionary_of_numbers", "_usual_cached_rows"}
        return {name: value for name, value in vars(self).items() if name not in made_again}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_in_this_process()

    def __len__(self) -> int:
        return self._rows

    def read(self, rows: Array, entries: Sequence[int]) -> list[Array]:
        return self._read_exactly(rows, entries)

    def reader(self, rows: Array, projections: Sequence[Projection], into: list[Array]) -> Job:
        if self._cached_rows and (cached := self._cached_rows.get(tuple(projections))):
            return cached.reader(rows, projections, into)
        if self._may_lack_text:
            for forms, cached in self._usual_cached_rows:
                if cached.is_complete() and can_serve(forms, self._ranges, projections):
                    return cached.reader(rows, projections, into)
        return self._parse(rows, projections, into)

    def _parse(self, rows: Array, projections: Sequence[Projection], into: list[Array]) -> Job:
        return self._reader(rows, projections, into, self._dictionary)

    def read_numbers(self, rows: Array, slots: Array) -> Array:
        """Columns of numbers as float64, without the time that a dictionary of all texts takes to make."""
        values = np.empty((len(rows), len(slots)))
        if values.size:
            self._reader(rows, [Projection(slots, values.dtype)], [values], self._dictionary_of_numbers)()
        return values

    def _reader(
        self, rows: Array, projections: Sequence[Projection], into: list[Array], dictionary: StringDictionary
    ) -> Job:
        written = written_arrays(projections, into)
        requests, by_settings = [], {}
        for scanned, own_rows, targets in self._by_file(np.ascontiguousarray(rows, np.int64)):
            if scanned.settings not in by_settings:
                column_map = self._column_map(scanned.settings, tuple(projections))
                by_settings[scanned.settings] = column_map, column_map.runs.table(written)
            column_map, runs = by_settings[scanned.settings]
            request = Request(*scanned.index, own_rows, targets, runs, column_map.runs.scaling)
            requests.append((self._with_text(scanned), column_map.parser, request))
        return ReadJob(requests, dictionary, written, into)

    def _with_text(self, scanned: ScannedFile) -> ScannedFile:
        """For a job, which has to keep a copy from being dropped while it reads."""
        if not self._copies:
            return scanned
        file = with_footer(scanned.file)
        return replace(scanned, file=file.whole()) if isinstance(file, CachedCopy) else scanned

    def ranges(self, slots: Array) -> Ranges:
        return self._ranges[slots]

    @cached_property
    def fingerprint(self) -> str:
        return xxhash.xxh3_128_hexdigest("".join(file.notes["digest"] for file in self._files).encode())

    @cached_property
    def cache_key(self) -> CacheKey | None:
        size = sum(scanned.file.size for scanned in self._files)
        return self._values_key if size >= SMALLEST_SEGMENT or self._may_lack_text else None

    @cached_property
    def _values_key(self) -> CacheKey:
        meanings = xxhash.xxh3_128()
        for number, (_, values) in sorted(self._meanings.items()):
            meanings.update(np.append(number, values).data)
        settings = xxhash.xxh3_128("".join(scanned.settings.key for scanned in self._files).encode())
        # The fingerprint covers the tiny files too, and to look up thousands of them would take long.
        first, *others = (scanned.file for scanned in self._files)
        files = [first, *(file for file in others if file.size > TINY_FILE)]
        return CacheKey(files, [self.fingerprint, settings.hexdigest(), meanings.hexdigest()])

    @property
    def row_bytes(self) -> float:
        return sum(file.file.size for file in self._files) / len(self)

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

    def with_column(self, position: int, as_text: bool) -> Source:
        return self.open_again(self._options.for_column(self.schema.names, position, as_text))

    def unread_dates(self) -> Sequence[int]:
        dialects = {scanned.settings.dialect for scanned in self._files}
        names = {dialect.names[at] for dialect in dialects for at in dialect.date_columns}
        return [
            at for at in self.schema.positions_of_kind("unread").tolist() if self.schema.names[at] in names
        ]

    def take_decoded(self) -> RowStore | None:
        scanned_rows, self.scanned_rows = self.scanned_rows, None
        if scanned_rows is None:
            return None
        meanings = {slot: values for slot, (_, values) in self._meanings.items()}
        blocks = scanned_rows.finish(meanings, self._ranges)
        return RowStore(blocks, self.copy_rows) if blocks else None

    def use_cache(self, projections: Sequence[Projection], pace: float) -> None:
        cached = self._cached_rows.get(tuple(projections))
        if cached is None:
            cached = self._cached_rows[tuple(projections)] = self._cached_for(projections)
        cached.pace = pace
        if self._copies and not self._has_dropped_copies and not cached.needs_text:
            self._has_dropped_copies = True
            for copy in self._copies:
                # A program that needs the text in spite of the rows would have to unpack it in each run.
                if not (cached.was_complete_at_first and copy.was_needed_again):
                    copy.drop()

    def cached_bytes(self, projections: Sequence[Projection]) -> int:
        self._cached_for(projections)
        return max(cached.written_bytes for cached in self._cached_by_forms.values())

    def _cached_for(self, projections: Sequence[Projection]) -> CachedRows:
        """Projections that differ only in their statistics, as those of folds do, share it."""
        if self._copies and any(projection.scaling is not None for projection in projections):
            projections = [*projections, self._all_slots(np.float64)]  # for the statistics of other splits
        return self._cached_in(forms_for(self._ranges, projections))

    def _cached_in(self, forms: Array) -> CachedRows:
        if forms.tobytes() not in self._cached_by_forms:
            # A weak link back, so that a source which is dropped lets go of its files at once.
            parse = partial(CsvSource._parse, weakref.proxy(self))
            self._cached_by_forms[forms.tobytes()] = CachedRows(
                self, parse, self._values_key, forms, self._options.resources
            )
        return self._cached_by_forms[forms.tobytes()]

    @cached_property
    def _may_lack_text(self) -> bool:
        """Unpacked text is dropped once its rows are in the cache, where only those beyond `memory` go."""
        is_beyond_memory = len(self) * self.schema.slot_count * CELL_BYTES > self._options.resources.memory
        return is_beyond_memory and any(copy.can_be_dropped for copy in self._copies)

    @cached_property
    def _usual_cached_rows(self) -> list[tuple[Array, CachedRows]]:
        """What plain and scaled batches leave, with the forms. They serve reads outside a loop too."""
        usual_forms = [
            forms_for(self._ranges, [self._all_slots(dtype)]) for dtype in (np.float32, np.float64)
        ]
        return [(forms, self._cached_in(forms)) for forms in usual_forms]

    def _all_slots(self, dtype: type) -> Projection:
        return Projection(np.arange(self.schema.slot_count), np.dtype(dtype))

    @staticmethod
    def copy_rows(values: Array, rows: Array, out: Array) -> None:
        """Arrays must not wait for the compiler, but here it is at hand."""
        row_bytes = values.shape[1] * values.itemsize
        if row_bytes > _SHORT_ROW:
            values.take(rows, 0, out, "clip")
        else:
            gather(_as_bytes(values), rows, row_bytes, np.empty(0, np.int64), _as_bytes(out))

    @cached_property
    def _dictionary(self) -> StringDictionary:
        return dictionaries.of(self._options.na_values, self._meanings)

    @cached_property
    def _dictionary_of_numbers(self) -> StringDictionary:
        """With only the columns of numbers that were scanned as text, such as prices."""
        settings = self._files[0].settings
        positions = settings.wanted["position"]
        meanings = {
            number: meaning
            for number, meaning in self._meanings.items()
            if self.schema[int(positions[number])].kind == "number"
        }
        if len(meanings) == len(self._meanings):
            return self._dictionary
        return dictionaries.of(self._options.na_values, meanings) if meanings else settings.markers

    def _by_file(self, rows: Array) -> list[tuple[ScannedFile, Array, Array]]:
        """Each file with its own numbers for the rows, and their places in the result."""
        if len(self._files) == 1 or not len(rows):
            return [(self._files[0], read_only(rows), read_only(np.arange(len(rows))))]
        are_sorted = (rows[1:] >= rows[:-1]).all()
        order = read_only(np.arange(len(rows)) if are_sorted else rows.argsort(kind="stable"))
        rows = rows[order]
        cuts = np.append(rows.searchsorted(self._file_starts), len(rows))
        own_rows = read_only(rows - self._file_starts.repeat(np.diff(cuts)))
        used = np.flatnonzero(np.diff(cuts))
        parts = zip(used.tolist(), cuts[used].tolist(), cuts[used + 1].tolist(), strict=True)
        return [(self._files[file], own_rows[start:stop], order[start:stop]) for file, start, stop in parts]


def _as_bytes(values: Array) -> Array:
    return values.reshape(-1).view(np.uint8)
