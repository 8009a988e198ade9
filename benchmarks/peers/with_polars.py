"""Polars: streamed, or read whole where the codes have yet to be learnt."""

from collections.abc import Iterator
from functools import partial

import polars as pl

from benchmarks.files import Table
from benchmarks.peers import Form, Pair, rows_in_chunk

TYPES = {"int32": pl.Int32, "float32": pl.Float32, "text": pl.String}


def scan(table: Table, text_types: dict[str, pl.DataType] | None = None) -> pl.LazyFrame:
    if table.is_parquet:
        return pl.scan_parquet(table.paths).cast(text_types or {})
    schema = {name: TYPES[kind] for name, kind in table.types.items()} | (text_types or {})
    rows = pl.scan_csv(table.paths, schema=schema, separator=table.separator, has_header=table.has_header)
    return rows.select(table.used) if len(table.used) < len(schema) else rows


def sorted_values(frame: pl.DataFrame, names: list[str]) -> dict[str, pl.Series]:
    lists = frame.select(pl.col(names).drop_nulls().unique().cast(pl.String).sort().implode())
    return {name: lists[name][0] for name in names}


def to_pair(frame: pl.DataFrame, table: Table) -> Pair:
    if table.label is None:
        return frame.to_numpy(order="c"), None
    y = frame[table.label].to_physical().cast(pl.Int64)
    codes = pl.col([name for name in table.text if name != table.label]).to_physical()
    x = frame.drop(table.label).with_columns(codes).cast(TYPES[table.dtype])
    return x.to_numpy(order="c"), y.to_numpy()


def stream(table: Table, megabytes: int | None) -> Iterator[Pair]:
    enums = {name: pl.Enum(values) for name, values in (table.categories or {}).items()}
    chunk_size = megabytes and rows_in_chunk(table, megabytes)
    for frame in scan(table, enums).collect_batches(chunk_size=chunk_size, maintain_order=False):
        yield to_pair(frame, table)


def read_whole(table: Table, categorical: bool = False) -> Iterator[Pair]:
    text_types = {name: pl.Categorical(pl.Categories.random()) for name in table.text if categorical}
    frame = scan(table, text_types).collect()
    if table.text:
        frame = frame.cast({name: pl.Enum(found) for name, found in sorted_values(frame, table.text).items()})
    for chunk in frame.iter_slices(rows_in_chunk(table, 16)):
        yield to_pair(chunk, table)


def forms(table: Table) -> dict[str, Form]:
    found: dict[str, Form] = {"collect": read_whole}
    if table.text:
        found["collect as Categorical"] = partial(read_whole, categorical=True)
    if table.categories or not table.text:
        found["collect_batches"] = partial(stream, megabytes=None)
        found["collect_batches of 4 MB"] = partial(stream, megabytes=4)
        found["collect_batches of 16 MB"] = partial(stream, megabytes=16)
    return found
