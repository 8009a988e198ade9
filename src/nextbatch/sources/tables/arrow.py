"""Arrow columns as cells, and Parquet and Arrow files as parts of a table."""

import io
import json
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from nextbatch.cells import joined_texts
from nextbatch.cells.text_sorting import PackedTexts, narrow
from nextbatch.core.extras import extra
from nextbatch.core.resources import Resources
from nextbatch.core.trees import Array
from nextbatch.core.upgrades import START_AFRESH, Change
from nextbatch.order.permutation import below
from nextbatch.sources.tables.distinct_texts import TextNumbers
from nextbatch.sources.tables.parts import (
    BadCells,
    Cells,
    Part,
    RowGroup,
    empty,
    index_names,
    of_array,
    of_codes,
    of_flat_lists,
    of_objects,
    of_one_length,
)
from nextbatch.storage.copying import damaged, explained
from nextbatch.storage.local import LocalFile

_READ_BUFFER = 1 << 16  # for each column; without it a whole row group is read at once
_MANY_TEXTS = 1000  # fewer sort quickly enough as they are
_MANY_ROWS = 1 << 17  # a hash table for fewer is small, whatever they hold
# A sample of 8 * sqrt(rows) meets about 32 texts twice if each has two rows, and more if they have more.
_SAMPLE_BY_ROOT, _FEW_REPEATS = 8, 24
_LONG_BATCH = 1 << 15  # rows; a row group this long is worth the work that each chunk costs
_INT64_DIGITS, _FLOAT64_DIGITS = 18, 15  # how many decimal digits each always holds
_FULL_DICTIONARY, _CODE_BYTES = 1 << 20, 3  # in Parquet; such a dictionary's codes take no more
_ROWS_TO_MEASURE = 16  # a few rows tell roughly the size of lists
_STRING_TYPES = {pa.string().id, pa.large_string().id, pa.string_view().id}
_NANOSECONDS_END = 2**63 / 1e9  # seconds from 1970, either way
_INTERVAL, _HIDDEN_INTERVAL = b"pandas.interval", b"pandas_interval"


def jobs_for(table: Any) -> list[Callable[[], Cells]]:
    """A job that gives the cells of each column, with what pandas has noted about it."""
    notes = (table.schema.metadata or {}).get(b"pandas")
    if notes and not any(word in notes for word in (b"categorical", b"period", b"interval")):
        return [partial(cells_of, column) for column in table.columns]  # spares a look at each of thousands
    categorical = _categorical_names(table.schema)
    by_field = zip(table.schema, table.columns, strict=True)
    return [partial(_cells_of_field, field, column, categorical) for field, column in by_field]


def _categorical_names(schema: Any) -> set[str]:
    if b"categorical" not in (schema.metadata or {}).get(b"pandas", b""):
        return set()
    notes = schema.pandas_metadata.get("columns", [])
    return {note.get("field_name") for note in notes if note["pandas_type"] == "categorical"}


def _cells_of_field(field: Any, column: Any, categorical: set[str]) -> Cells:
    name, settings = _extension_of(field)
    if column.null_count == len(column):
        return empty(len(column))
    if name == b"pandas.period":
        return _periods(column, json.loads(settings)["freq"])
    if name in (_INTERVAL, _HIDDEN_INTERVAL):
        intervals = partial(_intervals, closed=json.loads(settings)["closed"])
        return _dictionary_cells(column, intervals) if types.is_dictionary(column.type) else intervals(column)
    cells = cells_of(column)
    if field.name in categorical and cells.items is None:  # Parquet keeps only a dictionary of strings
        cells.is_categorical = True
    return cells


def cells_of(column: Any) -> Cells:
    """From an Array or a ChunkedArray."""
    column = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
    kind = column.type
    if column.null_count == len(column):
        return empty(len(column))
    if types.is_floating(kind) or types.is_timestamp(kind) or types.is_date(kind) or types.is_duration(kind):
        return of_array(column.to_numpy())
    if types.is_integer(kind) or types.is_boolean(kind):
        if not column.null_count:
            return of_array(column.to_numpy())
        zero = False if types.is_boolean(kind) else 0
        return of_array(column.fill_null(zero).to_numpy(), column.is_null().to_numpy())
    if _is_string(kind):
        texts = column.cast(pa.large_string())
        return _cells_of_ids(texts) if _mostly_differ(texts) else _text_cells(texts.dictionary_encode())
    if types.is_dictionary(kind) and _is_string(kind.value_type) and not kind.ordered:
        cells = _text_cells(column.cast(pa.dictionary(pa.int32(), pa.large_string())))
        cells.is_categorical = True
        return cells
    if types.is_dictionary(kind) and (kind.ordered or isinstance(kind.value_type, pa.BaseExtensionType)):
        return _dictionary_cells(column, cells_of)
    if types.is_dictionary(kind):  # only a way to store numbers in less room
        return cells_of(column.cast(kind.value_type))
    if types.is_map(kind):
        raise BadCells("holds maps from keys to values, which are no lists", fix="give each key a column")
    # Decimals go by way of text, since the direct cast does not round correctly.
    if types.is_decimal(kind) and kind.scale == 0 and kind.precision <= _INT64_DIGITS:
        return cells_of(column.cast(pa.string()).cast(pa.int64()))
    if types.is_decimal(kind) and kind.precision <= _FLOAT64_DIGITS:
        return cells_of(column.cast(pa.string()).cast(pa.float64()))
    if _is_list(kind):
        lengths: Array = pc.list_value_length(column).fill_null(-1).to_numpy()
        items = of_one_length(cells_of(pc.list_flatten(column)))
        if items.kind == "empty":
            items = Cells("number", items.values)
        return of_flat_lists(items, lengths)
    if isinstance(kind, pa.BaseExtensionType) and _is_list(kind.storage_type):  # tensors
        return _in_logical_order(of_one_length(cells_of(_storage(column))), kind)
    if getattr(kind, "extension_name", "") in ("pandas.period", "pandas.interval"):
        return _cells_of_field(pa.field("", kind), column, set())
    return of_objects(column.to_pylist())


def _extension_of(field: Any) -> tuple[bytes, bytes]:
    """Its name and settings. Arrow leaves them with the field until pandas has registered its types."""
    if isinstance(field.type, pa.ExtensionType):
        return field.type.extension_name.encode(), field.type.__arrow_ext_serialize__()
    notes = field.metadata or {}
    return notes.get(b"ARROW:extension:name", b""), notes.get(b"ARROW:extension:metadata", b"")


def _storage(column: Any) -> Any:
    if not isinstance(column.type, pa.BaseExtensionType):
        return column
    return pa.chunked_array([chunk.storage for chunk in column.chunks])


def _dictionary_cells(column: Any, read_categories: Callable[[Any], Cells]) -> Cells:
    """The chunks' dictionaries stand one after another as the categories."""
    dictionaries, codes, first = [column.chunks[0].dictionary], [], 0
    for chunk in column.chunks:
        if not chunk.dictionary.equals(dictionaries[-1]):
            first += len(dictionaries[-1])
            dictionaries.append(chunk.dictionary)
        own = chunk.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        codes.append(np.where(own < 0, -1, own + first))
    return of_codes(
        np.concatenate(codes), read_categories(pa.chunked_array(dictionaries)), column.type.ordered
    )


def _periods(column: Any, frequency: str) -> Cells:
    """As pandas writes them in a CSV file, such as 2012-01."""
    try:
        import pandas
    except ImportError:
        raise BadCells("holds periods, which only pandas can read", fix="pip install pandas") from None
    ordinals = cells_of(_storage(column))
    distinct, codes = np.unique(ordinals.values, return_inverse=True)
    texts = [str(pandas.Period(ordinal=ordinal, freq=frequency)) for ordinal in distinct.tolist()]
    if ordinals.missing is not None:
        codes[ordinals.missing] = len(texts)
    return Cells("text", codes, texts=[*texts, ""], ordinals=ordinals)


def _intervals(column: Any, closed: str) -> Cells:
    """As pandas prints them, such as (0, 10]."""
    opening = "[" if closed in ("left", "both") else "("
    closing = "]" if closed in ("right", "both") else ")"
    bounds = _storage(column).to_pylist()
    return of_objects([f"{opening}{one['left']}, {one['right']}{closing}" if one else None for one in bounds])


def _in_logical_order(cells: Cells, kind: Any) -> Cells:
    """A tensor may be stored with its axes in another order than they have."""
    permutation = getattr(kind, "permutation", None)
    if not permutation or cells.width == 1:
        return cells
    places = np.arange(cells.width).reshape(kind.shape).transpose(permutation).ravel()
    if (np.diff(places) == 1).all():
        return cells
    missing = None if cells.missing is None else cells.missing[:, places]
    change = Change("has the axes of its tensors in their right order", START_AFRESH)
    return replace(cells, values=cells.values[:, places], missing=missing, change=change)


def data_columns(schema: Any, index: dict[str, int] | None = None) -> list[int]:
    """All but the index that pandas stores beside them."""
    levels = set((index_columns(schema) if index is None else index).values())
    return [position for position in range(len(schema)) if position not in levels]


def index_columns(schema: Any) -> dict[str, int]:
    """The name and the position of each of that index's levels."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    stored = {position: name for position, name in enumerate(schema.names) if name in index}
    names = [None if name.startswith("__index_level_") else name for name in stored.values()]
    return dict(zip(index_names(names), stored, strict=True))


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
        self._plain_texts = set(compress(self._all_names, map(_is_string, self._types)))
        self._categorical = _categorical_names(schema)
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
            if _is_list(getattr(kind, "storage_type", kind))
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
        if not any(_is_string(kind) or types.is_timestamp(kind) for kind in schema.types):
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
        return content.replace(_INTERVAL, _HIDDEN_INTERVAL) if self.is_at_schema else content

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


def _mostly_differ(texts: Any) -> bool:
    """Whether most rows have a text of their own. Sorting them then takes far less room than a hash table."""
    if len(texts) < _MANY_ROWS:
        return False
    count = _SAMPLE_BY_ROOT * math.isqrt(len(texts))
    rows = np.unique(below(0, np.arange(count), len(texts)))
    sample, start = [], 0
    for chunk in texts.chunks:  # Arrow's own `take` would join them first
        own = rows[rows.searchsorted(start) : rows.searchsorted(start + len(chunk))]
        sample.append(chunk.take(own - start))
        start += len(chunk)
    counts = pc.value_counts(pa.concat_arrays(sample)).field("counts").to_numpy()
    return 2 * len(counts) > len(rows) and int(np.count_nonzero(counts > 1)) < _FEW_REPEATS


def _cells_of_ids(texts: Any) -> Cells:
    distinct, ranks = _distinct(texts.chunks)
    return Cells("text", ranks[:-1], texts=distinct, ordered=True)


def _text_cells(encoded: Any) -> Cells:
    """From chunks of codes. Neighbours may share a dictionary."""
    dictionaries: list[Any] = []
    firsts, count = [], 0
    for chunk in encoded.chunks:
        if not dictionaries or not _is_same(chunk.dictionary, dictionaries[-1]):
            dictionaries.append(chunk.dictionary)
            count += len(chunk.dictionary)
        firsts.append(count - len(chunk.dictionary))
    distinct, ranks = _distinct(dictionaries)
    codes, done = np.empty(len(encoded), np.int32), 0
    for chunk, first in zip(encoded.chunks, firsts, strict=True):
        indices = chunk.indices.fill_null(count - first).to_numpy()
        ranks[first:].take(indices, out=codes[done : done + len(chunk)], mode="clip")
        done += len(chunk)
    return Cells("text", codes, texts=distinct, ordered=True)


def _is_same(one: Any, other: Any) -> bool:
    """Comparing a large dictionary with itself for each of many chunks would take long."""

    def place(array: Any) -> list[int]:
        return [array.offset, len(array), *(buffer.address for buffer in array.buffers() if buffer)]

    return bool(place(one) == place(other) or one.equals(other))


def _distinct(chunks: Sequence[Any]) -> tuple[Sequence[str], Array]:
    """The distinct texts of some large strings, sorted; the rank of each; and last the rank of a null."""
    if sum(map(len, chunks)) >= _MANY_TEXTS:
        packed = _packed(chunks)
        if np.count_nonzero(packed.content) == len(packed.content):  # or else a text holds a 0
            joined, ranks = packed.distinct()
            return joined_texts.split(joined), ranks.astype(np.int32, copy=False)
    numbers = TextNumbers()
    codes = [numbers.numbers(chunk.fill_null("").to_pylist()) for chunk in chunks]
    codes.append(numbers.numbers([""]))
    texts, ranks = numbers.sorted()
    return texts, ranks.astype(np.int32).take(np.concatenate(codes))


def _packed(chunks: Sequence[Any]) -> PackedTexts:
    """With "" for nulls, and once more at the end."""
    contents, sizes = [], []
    for chunk in filter(len, chunks):
        filled = chunk.fill_null("") if chunk.null_count else chunk
        _, offsets, content = filled.buffers()
        bounds = np.frombuffer(offsets, np.int64, len(filled) + 1, 8 * filled.offset)
        contents.append(np.frombuffer(content or b"", np.uint8)[bounds[0] : bounds[-1]])
        sizes.append(narrow(np.diff(bounds), bounds[-1]))
    joined = contents[0] if len(contents) == 1 else np.concatenate(contents)
    all_sizes = np.concatenate([*sizes, np.zeros(1, np.int32)])
    return PackedTexts(joined, all_sizes.cumsum(dtype=np.int64) - all_sizes, all_sizes)


def _is_string(kind: Any) -> bool:
    return kind.id in _STRING_TYPES


def _is_list(kind: Any) -> bool:
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))
