"""pandas with its own parser. Its PyArrow engine is the PyArrow peer plus a conversion."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.files import Table
from benchmarks.peers import Form, Pair, rows_in_chunk


def read_csv(path: Path, table: Table, **options: object) -> pd.DataFrame | Iterator[pd.DataFrame]:
    types = {name: "category" if kind == "text" else kind for name, kind in table.types.items()}
    return pd.read_csv(
        path,
        sep=table.separator,
        names=list(types),
        header=0 if table.has_header else None,
        usecols=table.used if len(table.used) < len(types) else None,
        dtype=types if table.text else table.dtype,
        na_filter=bool(table.text),  # only the tables with text have gaps
        low_memory=False,
        **options,
    )


def to_pair(frame: pd.DataFrame, table: Table) -> Pair:
    for name in table.text:
        column = frame[name].astype("category").cat  # its categories are sorted
        frame[name] = column.codes.astype(table.dtype).where(column.codes >= 0)
    y = frame.pop(table.label).to_numpy(np.int64) if table.label else None
    return np.ascontiguousarray(frame.to_numpy(table.dtype)), y


def stream(table: Table, megabytes: int) -> Iterator[Pair]:
    chunksize = rows_in_chunk(table, megabytes)
    for path in table.paths:
        with read_csv(path, table, chunksize=chunksize) as frames:
            yield from (to_pair(frame, table) for frame in frames)


def read_whole(table: Table) -> Iterator[Pair]:
    (path,) = table.paths
    yield to_pair(pd.read_parquet(path) if table.is_parquet else read_csv(path, table), table)


def forms(table: Table) -> dict[str, Form]:
    if table.text:
        return {"read whole, as category": read_whole}
    return {f"chunks of {megabytes} MB": partial(stream, megabytes=megabytes) for megabytes in (2, 32)}
