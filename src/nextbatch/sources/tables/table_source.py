"""DataFrames, and Parquet and Arrow files, as a source: in memory if they fit, else mapped from the cache."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any, BinaryIO

import numpy as np

from nextbatch.core.extras import extra
from nextbatch.core.options import ReadOptions
from nextbatch.core.progress import progress
from nextbatch.core.ranges import Ranges
from nextbatch.core.resources import Resources
from nextbatch.core.schema import Column
from nextbatch.core.trees import Array
from nextbatch.sources.mapped import map_block
from nextbatch.sources.matrix import Block, MatrixSource
from nextbatch.sources.tables.parts import Part
from nextbatch.sources.tables.table import Table
from nextbatch.storage.cache import Cache
from nextbatch.storage.cache_folder import require_space
from nextbatch.storage.local import LocalFile

_SMALLEST_CHUNK, _LARGEST_CHUNK = 4 << 20, 64 << 20
_ALIGNMENT = 4096


def open_parts(
    parts: Sequence[Part], name: str, options: ReadOptions, labels: Sequence[int] = ()
) -> MatrixSource:
    return _in_memory(Table(parts, name, options, labels), lambda _: None, labels=labels)


def open_table_files(files: Sequence[LocalFile], form: str, name: str, options: ReadOptions) -> MatrixSource:
    pyarrow = extra("pyarrow", "parquet", name)
    from nextbatch.sources.tables.arrow import ArrowFile

    resources = options.resources
    parts = [ArrowFile(file, form, resources) for file in files]
    table = Table(parts, name, options)
    row_bytes = parts[0].row_bytes(table.used)
    with progress(f"Reading {name}", 2 * table.rows * row_bytes, resources) as advance:

        def advance_rows(rows: int) -> None:
            advance(rows * row_bytes)

        chunk = _rows_a_chunk(table.rows, row_bytes, resources.memory)
        if chunk is None:
            source = _in_memory(table, advance_rows)
        else:
            reading = replace(options, resources=Resources())
            key = ["table", [file.identity() for file in files], repr(reading)]
            write = partial(_write, table, chunk, advance_rows)
            source = _Converted(table, Cache(resources).file(key, name, write, table.rows), resources)
    pyarrow.default_memory_pool().release_unused()
    source.understood = [form]
    return source


def _rows_a_chunk(rows: int, row_bytes: int, memory: int) -> int | None:
    """None for a table that fits in memory twice, as it must while its columns become rows."""
    if 2 * rows * row_bytes <= memory:
        return None
    return min(max(memory // 16, _SMALLEST_CHUNK), _LARGEST_CHUNK) // row_bytes + 1


def _in_memory(table: Table, advance: Callable[[int], None], labels: Sequence[int] = ()) -> MatrixSource:
    table.survey(advance)
    arrays = [np.empty((table.rows, len(slots)), dtype) for slots, dtype in table.blocks]
    ranges = table.pack(arrays, lambda _, pieces: advance(len(pieces[0])))
    blocks = [Block(array, slots) for array, (slots, _) in zip(arrays, table.blocks, strict=True)]
    source = MatrixSource(table.name, table.columns, blocks, in_memory=True, ranges=ranges, **_places(table))
    source.labels, source.spelling = list(labels), table.spelling
    return source


def _places(table: Table) -> dict[str, Any]:
    starts = [0, *accumulate(part.rows for part in table.parts[:-1])]
    filled = [(start, part.name) for start, part in zip(starts, table.parts, strict=True) if part.rows]
    return {"file_starts": [start for start, _ in filled], "file_names": [name for _, name in filled]}


def _write(table: Table, rows_a_chunk: int, advance: Callable[[int], None], out: BinaryIO) -> None:
    """The blocks one after another, then their description as JSON, and then where that starts."""
    table.survey(advance, rows_a_chunk)
    row_sizes = [len(slots) * dtype.itemsize for slots, dtype in table.blocks]
    *offsets, end = 0, *accumulate(table.rows * size + -table.rows * size % _ALIGNMENT for size in row_sizes)
    require_space(os.path.dirname(out.name), end)

    def store(start: int, pieces: list[Array]) -> None:
        for offset, size, piece in zip(offsets, row_sizes, pieces, strict=True):
            out.seek(offset + start * size)
            out.write(piece.data)
        advance(len(pieces[0]))

    ranges = table.pack(None, store)
    description = {
        "columns": [[getattr(column, field) for field in Column.__slots__] for column in table.columns],
        "blocks": [[s.tolist(), dtype.str, at] for (s, dtype), at in zip(table.blocks, offsets, strict=True)],
        "ranges": {field: [values.tolist(), values.dtype.str] for field, values in vars(ranges).items()},
        "spelling": table.spelling,
    }
    out.seek(end)
    out.write(json.dumps(description).encode() + end.to_bytes(8, "little"))


class _Converted(MatrixSource):
    def __init__(self, table: Table, file: LocalFile, resources: Resources) -> None:
        with file.stream() as stream:
            stream.seek(file.size - 8)
            stream.seek(int.from_bytes(stream.read(8), "little"))
            description = json.loads(stream.read()[:-8])
        blocks = [
            map_block(file, np.array(slots, np.int64), dtype, offset, (table.rows, len(slots)))
            for slots, dtype, offset in description["blocks"]
        ]
        super().__init__(
            table.name,
            [Column(*fields) for fields in description["columns"]],
            blocks,
            in_memory=False,
            ranges=Ranges(**{field: np.array(*array) for field, array in description["ranges"].items()}),
            files=[file],
            **_places(table),
        )
        self.spelling, self._cache = description["spelling"], Cache(resources)

    def fingerprint(self) -> str:
        if self._fingerprint is None:
            key, measure = ["fingerprint", self.files[0].identity()], super().fingerprint
            self._fingerprint = self._cache.arrays(key, self.name, lambda: ({"hash": measure()}, {}))[0][
                "hash"
            ]
        return str(self._fingerprint)
