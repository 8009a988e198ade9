"""Parquet and Arrow files as parts of a table."""

import io
import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import types

from nextbatch.core.extras import extra
from nextbatch.core.resources import Resources
from nextbatch.core.upgrades import START_AFRESH, Change
from nextbatch.sources.tables.arrow import (
    HIDDEN_INTERVAL,
    INTERVAL,
    categorical_names,
    cells_of,
    data_columns,
    index_columns,
    is_list,
    is_string,
    jobs_for,
)
from nextbatch.sources.tables.parts import (
    Cells,
    Part,
    RowGroup,
)
from nextbatch.storage.copying import damaged, explained
from nextbatch.storage.local import LocalFile

_READ_BUFFER = 1 << 16  # for each column; without it a whole row group is read at once
_LONG_BATCH = 1 << 15  # rows; a row group this long is worth the work that each chunk costs
_FULL_DICTIONARY, _CODE_BYTES = 1 << 20, 3  # in Parquet; such a dictionary's codes take no more
_ROWS_TO_MEASURE = 16  # a few rows tell roughly the size of lists
_NANOSECONDS_END = 2**63 / 1e9  # seconds from 1970, either way


class TextSize(NamedTuple):
    """In bytes."""

    total: float
    a_row: float  # where they are longest


class ArrowFile(Part):
    def __init__(
        self, file: LocalFile, format_name: str, resources: Resources, of_index: bool = False
    ) -> None:
        self._file, self._threads = file, resources.threads > 1
        self._parquet = extra("pyarrow.parquet", "parquet", file.name) if format_name == "Parquet" else None
        self._explain = damaged(file.name, format_name)
        self._int96_names: set[str] = set()
        self._coded_names: set[str] = set()  # texts that are best read as a dictionary and codes
        self._text_sizes: dict[str, TextSize] = {}  # as far as the file notes them
        with file.stream():
            schema, self.rows = explained(self._outline, self._explain)
        index = index_columns(schema)
        self._fields, self.index_names = (
            list(index.values()) if of_index else data_columns(schema, index),
            list(index),
        )
        self._types, self._all_names = schema.types, schema.names
        self._plain_texts = set(compress(self._all_names, map(is_string, self._types)))
        self._categorical = categorical_names(schema)
        self.name = file.name
        self.names = self.index_names if of_index else [self._all_names[field] for field in self._fields]

    def float_size(self, position: int) -> int:
        kind = self._types[self._fields[position]]
        are_floats = types.is_floating(kind) and self.names[position] not in self._categorical
        return max(4, kind.bit_width // 8) if are_floats else 0

    def row_bytes(self, positions: Sequence[int]) -> int:
        """Roughly what a row of these columns takes once it is read."""
        kinds = [self._types[self._fields[position]] for position in positions]
        size = max((kind.bit_width // 8 if types.is_primitive(kind) else 8 for kind in kinds), default=0)
        nested = [
            at
            for at, kind in zip(positions, kinds, strict=True)
            if is_list(getattr(kind, "storage_type", kind))
        ]
        slots = len(positions)
        if nested and self.rows:
            with closing(self._tables(nested, _ROWS_TO_MEASURE)) as tables:
                first = next(tables).slice(0, _ROWS_TO_MEASURE)
            slots += math.ceil(first.nbytes / len(first) / 4)
        return int(max(size, 1) * slots)

    def text_size(self, positions: Sequence[int]) -> TextSize:
        """Roughly what the texts in these columns take once they are read."""
        texts = [at for at in positions if self.names[at] in self._plain_texts]
        if not texts or not self.rows:
            return TextSize(0, 0)
        sizes = [self._text_sizes[self.names[at]] for at in texts if self.names[at] in self._text_sizes]
        if len(sizes) == len(texts):
            return TextSize(sum(size.total for size in sizes), sum(size.a_row for size in sizes))
        with closing(self._tables(texts, _ROWS_TO_MEASURE)) as tables:
            first = next(tables)
        a_row = first.nbytes / len(first)
        # The first rows may be short ones, so the columns' share of the file counts too.
        a_row = max(a_row, self._file.size / self.rows * len(texts) / len(self.names))
        return TextSize(a_row * self.rows, a_row)

    def chunks(self, positions: Sequence[int], rows: int) -> Iterator[RowGroup]:
        for table in self._tables(positions, rows):
            jobs = jobs_for(table)
            for place, name in enumerate(table.schema.names):
                if name in self._plain_texts:  # its dictionary was only a way to read it
                    jobs[place] = partial(_plain_text_cells, table.column(place))
                elif name in self._int96_names:
                    jobs[place] = partial(_int96_cells, table.column(place))
            yield len(table), jobs

    def _outline(self) -> tuple[Any, int]:
        with pa.OSFile(self._file.path) as handle:
            if self._parquet:
                reader = self._open_parquet(handle)
                schema = reader.schema_arrow
                self._note_encodings(reader.metadata, schema)
                # Some writers leave the footer's own count at 0.
                groups = map(reader.metadata.row_group, range(reader.num_row_groups))
                return schema, sum(group.num_rows for group in groups)
            schema, _ = self._record_batches(handle, [])
            return schema, sum(map(len, self._record_batches(handle, [0])[1]))

    def _open_parquet(self, handle: Any, **options: Any) -> Any:
        assert self._parquet
        # As nanoseconds, Spark's timestamps would overflow past the year 2262.
        return self._parquet.ParquetFile(
            handle, coerce_int96_timestamp_unit="us", page_checksum_verification=True, **options
        )

    def _note_encodings(self, metadata: Any, schema: Any) -> None:
        if not any(is_string(kind) or types.is_timestamp(kind) for kind in schema.types):
            return
        groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        for number, column in enumerate(metadata.schema):
            if column.physical_type == "INT96":
                self._int96_names.add(column.path)
            elif column.physical_type == "BYTE_ARRAY":
                self._note_texts(column.path, [group.column(number) for group in groups if group.num_rows])

    def _note_texts(self, name: str, chunks: Sequence[Any]) -> None:
        """From what Parquet notes of the column in each row group."""
        encodings = {encoding for chunk in chunks for encoding in chunk.encodings}
        if "DELTA_BYTE_ARRAY" in encodings:
            return  # it leaves out what a text shares with the one before, so its size says little
        total = sum(chunk.total_uncompressed_size for chunk in chunks)
        a_row = max((chunk.total_uncompressed_size / max(chunk.num_values, 1) for chunk in chunks), default=0)
        has_codes = all(any("DICTIONARY" in encoding for encoding in chunk.encodings) for chunk in chunks)
        has_lengths = "DELTA_LENGTH_BYTE_ARRAY" in encodings  # which Arrow cannot read into a dictionary
        spelt_out = sum(chunk.total_uncompressed_size for chunk in chunks if _may_be_spelt_out(chunk))
        if has_codes and not has_lengths and 2 * spelt_out <= total:
            self._coded_names.add(name)
        self._text_sizes[name] = TextSize(total, a_row)

    def _tables(self, positions: Sequence[int], rows: int) -> Generator[Any, None, None]:
        fields = [self._fields[position] for position in positions]
        names = [self._all_names[field] for field in fields]
        with self._file.stream(), pa.OSFile(self._file.path) as handle:
            tables = (
                self._read_parquet(handle, fields, rows)
                if self._parquet
                else self._read_ipc(handle, fields, rows)
            )
            while True:
                table = explained(lambda: next(tables, None), self._explain)
                if table is None:
                    return
                if len(table):
                    yield table.select(names)

    def _read_parquet(self, handle: Any, fields: list[int], rows: int) -> Iterator[Any]:
        names = [self._all_names[field] for field in fields]
        texts = [name for name in names if name in self._plain_texts]
        coded = [name for name in texts if name in self._coded_names]
        if rows >= self.rows:
            reader = self._open_parquet(handle, read_dictionary=coded)
            whole = reader.read_row_groups(range(reader.num_row_groups), names, use_threads=self._threads)
            # Joining row groups costs a copy, but spares work for each group, most of all for texts.
            apart = not texts and self.rows >= _LONG_BATCH * reader.num_row_groups
            yield from whole.to_batches() if apart else [whole]
            return
        reader = self._open_parquet(handle, read_dictionary=coded, buffer_size=_READ_BUFFER, pre_buffer=False)
        yield from reader.iter_batches(rows, columns=names, use_threads=self._threads)

    def _read_ipc(self, handle: Any, fields: list[int], rows: int) -> Iterator[Any]:
        gathered, count = [], 0
        for batch in self._record_batches(handle, sorted(fields))[1]:
            for start in range(0, len(batch), rows):
                gathered.append(batch.slice(start, rows))
                count += len(gathered[-1])
                if count >= rows:
                    yield pa.Table.from_batches(gathered)
                    gathered, count = [], 0
        if gathered:
            yield pa.Table.from_batches(gathered)

    def _record_batches(self, handle: Any, fields: list[int]) -> tuple[Any, Iterable[Any]]:
        options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=self._threads)
        is_file = self._file.head(6) == b"ARROW1"
        open_reader = pa.ipc.open_file if is_file else pa.ipc.open_stream
        handle.seek(0)
        try:
            reader = open_reader(handle, options=options)
        except TypeError:
            handle.seek(0)
            disguised = _WithoutIntervalType(handle)
            reader = open_reader(disguised, options=options)
            disguised.is_at_schema = False
        if is_file:
            return reader.schema, map(reader.get_batch, range(reader.num_record_batches))
        return reader.schema, reader


class _WithoutIntervalType(io.RawIOBase):
    """An Arrow file whose schema has another name for pandas' intervals.

    Once pandas has registered that type, it fails on any file with a column from `pd.cut`, read or not.
    """

    def __init__(self, handle: Any) -> None:
        self._handle, self.is_at_schema = handle, True

    def read(self, size: int = -1) -> bytes:
        content: bytes = self._handle.read(None if size < 0 else size)
        return content.replace(INTERVAL, HIDDEN_INTERVAL) if self.is_at_schema else content

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return int(self._handle.seek(offset, whence))

    def readable(self) -> bool:
        return True


def _may_be_spelt_out(chunk: Any) -> bool:
    """Writers give up on a row group's dictionary once it has a megabyte, and spell out the other texts."""
    return bool(chunk.total_uncompressed_size > _FULL_DICTIONARY + _CODE_BYTES * chunk.num_values)


def _plain_text_cells(column: Any) -> Cells:
    return replace(cells_of(column), is_categorical=False)


def _int96_cells(column: Any) -> Cells:
    cells = cells_of(column)
    if (np.abs(cells.values) >= _NANOSECONDS_END).any():
        cells.change = Change("has its dates before 1677 or after 2262 read rightly", START_AFRESH)
    return cells
