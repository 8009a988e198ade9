"""CSV files with columns of lists that differ in length.

The kernels read rows of one size. They pass over such a column, whose steps are read by themselves, once.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from nextbatch.cells import ragged_lists
from nextbatch.core.errors import DataError, Fix, shown
from nextbatch.core.progress import progress
from nextbatch.core.projection import Projection
from nextbatch.core.ranges import Ranges
from nextbatch.core.schema import Column, Kind, Schema
from nextbatch.core.trees import Array
from nextbatch.sources.csv.csv_source import CsvSource
from nextbatch.sources.csv.dialect import Dialect
from nextbatch.sources.csv.parser import WANTED, ParseSettings
from nextbatch.sources.csv.records import split_cells
from nextbatch.sources.csv.scan import PieceScanner, ScannedFile
from nextbatch.sources.list_columns import ListColumn, Lists, padded_columns
from nextbatch.sources.row_store import Job

PASSED_OVER: tuple[Kind, int] = "hash", 1  # the one way to scan any text without keeping it
_BYTES_AT_ONCE = 1 << 20


class PaddedCsvSource(CsvSource):
    """A row's number is the reference to its steps."""

    def __init__(self, scanned: CsvSource, padded: Mapping[int, Column]) -> None:
        """`scanned` has passed over the padded columns, which are given by their positions."""
        super().__init__(scanned._files, scanned.schema, scanned._ranges, scanned._meanings, scanned._options)
        self.inferred, self.changes = scanned.inferred, scanned.changes
        by_name = {column.name: column for column in padded.values()}
        self.schema = Schema(
            by_name.get(entry.name, entry) if isinstance(entry, Column) else entry
            for entry in self.schema.entries
        )
        self._references = self.schema.slots(list(padded))

    def reader(self, rows: Array, projections: Sequence[Projection], into: list[Array]) -> Job:
        places = [np.flatnonzero(np.isin(projection.slots, self._references)) for projection in projections]
        needs_text = any(len(own) < out.shape[1] for own, out in zip(places, into, strict=True))
        parse = super().reader(rows, projections, into) if needs_text else list

        def job() -> list[Array]:
            parse()
            for own, out in zip(places, into, strict=True):
                out[:, own] = rows[:, None]
            return into

        return job

    def ranges(self, slots: Array) -> Ranges:
        ranges = super().ranges(slots)  # a copy
        for place in np.flatnonzero(np.isin(slots, self._references)).tolist():
            ranges.replace_columns(place, Ranges.of(np.array([[0], [len(self) - 1]])))
        return ranges


def padded_in(source: CsvSource, positions: Collection[int]) -> dict[int, Column]:
    """Among these columns of lists, those that `pad=` is for."""
    names, options, files = source.schema.names, source._options, source._files
    _, labels = options.roles(names, source.name)
    columns = {
        at: ListColumn(names[at], partial(_lists, source, names[at]), at in labels) for at in positions
    }
    reading = [[file.settings.key, file.rows] for file in files]
    return padded_columns(columns, options, [file.file for file in files], reading)


def _lists(source: CsvSource, name: str) -> Iterator[Lists]:
    options, row_bytes, done = source._options, source.row_bytes, 0

    def where(row: int) -> str:
        return source.where(done + row)

    with progress(f"Reading {source.name}", round(len(source) * row_bytes), options.resources) as advance:
        for file in source._files:
            dialect = file.settings.dialect
            for cells in filter(None, _cells(file, dialect.names.index(name))):
                try:
                    yield Lists(*ragged_lists.read(cells, dialect.marks, options.na_values), where)
                except ragged_lists.BadList as bad:
                    cause = f"column {shown(name)} {bad.cause}"
                    fix = Fix("correct the cell, or ", {"drop": [name]})
                    raise DataError.of(cause, where=where(bad.row), fix=fix) from None
                done += len(cells)
                advance(round(len(cells) * row_bytes))


def _cells(scanned: ScannedFile, position: int) -> Iterator[list[str]]:
    """A column's cells, a piece at a time. The kernels say where rows start, as they skip other lines."""
    _, offsets = scanned.index
    if not scanned.rows:
        return
    firsts = offsets.searchsorted(np.arange(offsets[0], offsets[-1], _BYTES_AT_ONCE))
    bounds = np.unique(np.append(offsets[firsts], offsets[-1]))
    dialect = scanned.settings.dialect
    every_row = ParseSettings(dialect, np.empty(0, WANTED), scanned.settings.options)
    with (
        scanned.file.stream() as stream,
        closing(PieceScanner(scanned.file, every_row, int(np.diff(bounds).max()))) as scanner,
    ):
        for start, stop in pairwise(bounds.tolist()):
            starts = scanner.scan(start, stop, partial(_at, start)).entries[:, 1] - start
            stream.seek(start)
            text = stream.read(stop - start)
            records = (text[first:last] for first, last in pairwise([*starts.tolist(), len(text)]))
            yield [_cell(record, dialect, position) for record in records]


def _cell(lines: bytes, dialect: Dialect, position: int) -> str:
    """Of the row that these lines start with. It ends at the first line end outside quotes."""
    records = (record.decode(errors="replace") for record in accumulate(lines.splitlines(keepends=True)))
    cells = (split_cells(record.rstrip("\r\n"), dialect.separator, dialect.quoting) for record in records)
    return next(filter(None, cells))[position]


def _at(start: int, text: memoryview, origin: int) -> int:
    return start
