"""PyArrow: streamed on one thread, or read whole on all."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from benchmarks.files import MB, Table
from benchmarks.peers import Form, Pair

TYPES = {"int32": pa.int32(), "float32": pa.float32(), "text": pa.dictionary(pa.int32(), pa.string())}


def csv_options(table: Table, megabytes: int) -> dict[str, object]:
    return {
        "read_options": csv.ReadOptions(
            block_size=megabytes * MB, column_names=list(table.types), skip_rows=int(table.has_header)
        ),
        "parse_options": csv.ParseOptions(delimiter=table.separator),
        "convert_options": csv.ConvertOptions(
            column_types={name: TYPES[kind] for name, kind in table.types.items()},
            include_columns=table.used,
            null_values=[""],
            strings_can_be_null=True,
        ),
    }


def to_pair(batch: pa.RecordBatch, table: Table) -> Pair:
    """From a batch whose text is already codes."""
    y = None
    if table.label:
        y = batch[table.label].to_numpy().astype(np.int64)
        batch = batch.drop_columns([table.label])
    x = batch.to_tensor(null_to_nan=table.dtype == "float32", row_major=True).to_numpy()
    return x.astype(table.dtype, copy=False), y


def sorted_codes(column: pa.ChunkedArray, dtype: str) -> pa.Array:
    merged = column.combine_chunks()
    ranks = pc.subtract(pc.rank(merged.dictionary), 1).cast(TYPES[dtype])
    return ranks.take(merged.indices)


def stream(table: Table, megabytes: int) -> Iterator[Pair]:
    options = csv_options(table, megabytes)
    for path in table.paths:
        for batch in csv.open_csv(path, **options):
            yield to_pair(batch, table)


def read_whole(table: Table, megabytes: int) -> Iterator[Pair]:
    options = csv_options(table, megabytes)
    for path in table.paths:
        if table.is_parquet:
            whole = parquet.read_table(path, read_dictionary=table.text)
        else:
            whole = csv.read_csv(path, **options)
        for name in table.text:
            codes = sorted_codes(whole[name], table.dtype)
            whole = whole.set_column(whole.schema.get_field_index(name), name, codes)
        for batch in whole.to_batches():
            yield to_pair(batch, table)


def forms(table: Table) -> dict[str, Form]:
    if table.is_parquet:
        return {"read_table": partial(read_whole, megabytes=1)}
    readers = {"read_csv": read_whole} if table.text else {"read_csv": read_whole, "open_csv": stream}
    return {
        f"{name}, {megabytes} MB blocks": partial(read, megabytes=megabytes)
        for name, read in readers.items()
        for megabytes in (2, 16)
    }
