"""Arrow columns as cells, and Parquet and Arrow files as parts of a table."""

import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from nextbatch.core.extras import extra
from nextbatch.core.resources import Resources
from nextbatch.core.trees import Array
from nextbatch.sources.tables.parts import Cells, Chunk, Part, empty, of_array, of_flat_lists, of_objects
from nextbatch.storage.copying import damaged, explained
from nextbatch.storage.local import LocalFile

_READ_BUFFER = 1 << 16  # for each column; without it a whole row group is read at once
_MANY_TEXTS = 1000  # fewer sort quickly enough as they are
# For 0 to 8 bytes, the mask that keeps that many leading bytes of a 64-bit number.
_LEADING_BYTES = np.array([2**64 - 256 ** (8 - count) for count in range(9)], np.uint64)
_LONG_BATCH = 1 << 15  # rows; a row group this long is worth the work that each chunk costs
_INT64_DIGITS, _FLOAT64_DIGITS = 18, 15  # how many decimal digits each always holds
_ROWS_TO_MEASURE = 16  # lists have one length, so a few rows tell their size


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
        return _text_cells(column.cast(pa.large_string()).dictionary_encode())
    if types.is_dictionary(kind) and _is_string(kind.value_type):
        return _text_cells(column.cast(pa.dictionary(pa.int32(), pa.large_string())).unify_dictionaries())
    if types.is_dictionary(kind):
        return cells_of(column.cast(kind.value_type))
    # Decimals go by way of text, since the direct cast does not round correctly.
    if types.is_decimal(kind) and kind.scale == 0 and kind.precision <= _INT64_DIGITS:
        return cells_of(column.cast(pa.string()).cast(pa.int64()))
    if types.is_decimal(kind) and kind.precision <= _FLOAT64_DIGITS:
        return cells_of(column.cast(pa.string()).cast(pa.float64()))
    if _is_list(kind):
        lengths: Array = pc.list_value_length(column).fill_null(-1).to_numpy()
        items = cells_of(pc.list_flatten(column))
        if items.kind == "empty":
            items = Cells("number", items.values)
        return of_flat_lists(items, lengths)
    if isinstance(kind, pa.BaseExtensionType) and _is_list(kind.storage_type):  # tensors
        return cells_of(pa.chunked_array([chunk.storage for chunk in column.chunks]))
    return of_objects(column.to_pylist())


def data_columns(schema: Any) -> list[int]:
    """All but the index that pandas stores beside them."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return [position for position, name in enumerate(schema.names) if name not in index]


class ArrowFile(Part):
    def __init__(self, file: LocalFile, format_name: str, resources: Resources) -> None:
        self._file, self._threads = file, resources.threads > 1
        self._parquet = extra("pyarrow.parquet", "parquet", file.name) if format_name == "Parquet" else None
        self._explain = damaged(file.name, format_name)
        with file.stream():
            schema, self.rows = explained(self._outline, self._explain)
        self._fields = data_columns(schema)
        self._types, self._all_names = schema.types, schema.names
        self.name, self.names = file.name, [self._all_names[field] for field in self._fields]

    def float_size(self, position: int) -> int:
        kind = self._types[self._fields[position]]
        return max(4, kind.bit_width // 8) if types.is_floating(kind) else 0

    def row_bytes(self, positions: Sequence[int]) -> int:
        """Roughly what a row of these columns takes once it is read."""
        kinds = [self._types[self._fields[position]] for position in positions]
        size = max(kind.bit_width // 8 if types.is_primitive(kind) else 8 for kind in kinds)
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

    def chunks(self, positions: Sequence[int], rows: int) -> Iterator[Chunk]:
        for table in self._tables(positions, rows):
            yield len(table), [partial(cells_of, column) for column in table.columns]

    def _outline(self) -> tuple[Any, int]:
        with pa.OSFile(self._file.path) as handle:
            if self._parquet:
                reader = self._parquet.ParquetFile(handle)
                return reader.schema_arrow, reader.metadata.num_rows
            schema, _ = self._record_batches(handle, [])
            return schema, sum(map(len, self._record_batches(handle, [0])[1]))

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
        assert self._parquet
        names = [self._all_names[field] for field in fields]
        if rows >= self.rows:
            texts = [self._all_names[field] for field in fields if _is_string(self._types[field])]
            reader = self._parquet.ParquetFile(handle, read_dictionary=texts, page_checksum_verification=True)
            whole = reader.read(names, use_threads=self._threads)
            # Joining row groups costs a copy, but spares work for each group, most of all for texts.
            apart = not texts and self.rows >= _LONG_BATCH * reader.num_row_groups
            yield from whole.to_batches() if apart else [whole]
            return
        reader = self._parquet.ParquetFile(
            handle, buffer_size=_READ_BUFFER, pre_buffer=False, page_checksum_verification=True
        )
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
        handle.seek(0)
        if self._file.head(6) == b"ARROW1":
            reader = pa.ipc.open_file(handle, options=options)
            return reader.schema, map(reader.get_batch, range(reader.num_record_batches))
        reader = pa.ipc.open_stream(handle, options=options)
        return reader.schema, reader


def _text_cells(encoded: Any) -> Cells:
    """From chunks that share a dictionary."""
    dictionary = encoded.chunks[-1].dictionary.fill_null("")
    order, distinct = _sorting_order(dictionary)
    texts = dictionary.take(order).to_pylist()
    if texts[0] != "":
        texts.insert(0, "")  # missing comes first
    ranks = np.zeros(len(order) + 1, np.int32)  # the last is for nulls
    ranks[order] = np.arange(len(texts) - len(order), len(texts))
    indices = pa.chunked_array([chunk.indices for chunk in encoded.chunks]).fill_null(len(order))
    return Cells("text", ranks.take(indices.to_numpy()), texts=texts, ordered=distinct)


def _sorting_order(texts: Any) -> tuple[Array, bool]:
    """The order of Python's `sorted`, and whether all texts differ, which Arrow does not promise."""
    if len(texts) >= _MANY_TEXTS:
        # Ids mostly differ within eight bytes, and those sort several times faster as one number.
        _, offsets, content = texts.buffers()
        bounds = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)
        padded = content.to_pybytes() + bytes(8)
        keys = np.ndarray(len(padded) - 7, ">u8", padded, strides=(1,))[bounds[:-1]].astype(np.uint64)
        keys &= _LEADING_BYTES[np.minimum(np.diff(bounds), 8)]
        order = keys.argsort()
        if np.diff(keys[order]).all():
            return order, True
    order = pc.sort_indices(texts).to_numpy()
    ordered = texts.take(order)
    return order, not pc.equal(ordered[1:], ordered[:-1]).true_count


def _is_string(kind: Any) -> bool:
    return str(kind) in ("string", "large_string", "string_view")


def _is_list(kind: Any) -> bool:
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))
