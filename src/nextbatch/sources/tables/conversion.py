"""Table files beyond `memory`, converted once into a row store in the cache.

The first process to come writes it, from the front. Others that share the cache convert some of the files
from the back, each into an entry of its own, which the first then only has to copy. They never write into its
file: where locks do not work, one of them might do so after that has been sealed.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property, partial, reduce
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from nextbatch.cells import joined_texts
from nextbatch.cells.joined_texts import JoinedTexts
from nextbatch.core.counting import pieces
from nextbatch.core.errors import DataError, Fix
from nextbatch.core.options import ReadOptions
from nextbatch.core.projection import row_bytes
from nextbatch.core.ranges import Ranges
from nextbatch.core.resources import Resources
from nextbatch.core.schema import Column, Schema
from nextbatch.core.trees import Array
from nextbatch.core.upgrades import Change
from nextbatch.sources.row_store import RowStore, RowWriter
from nextbatch.sources.tables.table import Table
from nextbatch.storage.cache import Cache
from nextbatch.storage.divided_work import cut
from nextbatch.storage.local import LocalFile
from nextbatch.storage.locks import Busy

_CACHED_FIELDS = ("name", "kind", "width", "buckets", "markers", "id_width", "texts_spell")
_MOST_SEGMENTS = 64  # the claim on each holds a descriptor
# Each helper surveys the whole table for itself, and the copying cannot keep up with more of them.
_MOST_HELPERS = 3
_COPIED_AT_ONCE = 1 << 20  # bytes, which stay in the CPU's cache


class Converted(NamedTuple):
    schema: Schema
    store: RowStore
    ranges: Ranges
    inferred: dict[str, Any]
    changes: list[Change]


class Conversion:
    """A segment is a range of the table's files."""

    def __init__(
        self,
        table: Table,
        files: Sequence[LocalFile],
        options: ReadOptions,
        rows_a_chunk: int,
        bytes_a_row: int,
        advance: Callable[[int], None],
    ) -> None:
        self._table, self._files, self._cache = table, files, Cache(options.resources)
        self._rows_a_chunk, self._advance = rows_a_chunk, advance
        self._key = ["table", repr(replace(options, resources=Resources()))]
        segments = cut(
            len(files), table.rows * bytes_a_row, least_per_segment=math.ceil(len(files) / _MOST_SEGMENTS)
        )
        self._segments = [segment for segment in segments if self._rows_in(segment)]

    def result(self) -> Converted:
        try:
            file = self._whole(wait=False)
        except Busy:
            self._help()
            file = self._whole(wait=True)
            for segment in self._segments:  # one may have been finished too late
                self._cache.discard_file(self._key_of(segment), made_from=self._files)
        store, notes = RowStore.from_file(file)
        columns = enumerate(notes["columns"])
        schema = Schema.of(self._table.padded.get(at) or _column_of(fields, file) for at, fields in columns)
        changes = [_change_of(*fields) for fields in notes["changes"]]
        return Converted(schema, store, _ranges_of(notes["ranges"]), notes["inferred"], changes)

    @cached_property
    def _surveyed(self) -> Table:
        self._table.survey(self._advance, self._rows_a_chunk, trusts_floats=True)
        return self._table

    def _whole(self, wait: bool) -> LocalFile:
        with (
            ExitStack() as claims
        ):  # they last until the entry is there, or a helper would take them for free
            write, table = partial(self._write_whole, claims), self._table
            return self._cache.file(
                self._key, table.name, write, table.rows, made_from=self._files, wait=wait
            )

    def _write_whole(self, claims: ExitStack, out: BinaryIO) -> None:
        table = self._surveyed
        writer = _TableWriter(out, table.layout, table.rows)
        remaining, ranges = deque(self._segments), []
        while remaining:
            # What is finished comes first, so that the helpers go on while it is copied.
            is_ready = self._cache.has_file(self._key_of(remaining[-1]), made_from=self._files)
            segment = remaining.pop() if is_ready else remaining.popleft()
            first_row, key = self._rows_in(range(segment.start)), self._key_of(segment)
            try:
                claims.enter_context(self._cache.claim(key, made_from=self._files, kind="file"))
            except Busy:
                ranges.append(self._copy(segment, writer, first_row))
                self._cache.discard_file(key, made_from=self._files)
                with suppress(Busy):
                    claims.enter_context(self._cache.claim(key, made_from=self._files, kind="file"))
            else:
                ranges.append(self._pack(segment, writer, first_row))
        notes = {
            "columns": [_column_as_json(column, writer) for column in table.columns],
            "ranges": _ranges_as_json(reduce(Ranges.merged, ranges)),
            "inferred": table.inferred,
            "changes": list(map(_change_as_json, table.changes)),
        }
        writer.finish(notes)

    def _help(self) -> None:
        """An error ends the help. The table is then converted in order, which reports the first error."""
        for place in range(min(_MOST_HELPERS, len(self._segments) - 1)):
            with suppress(Busy), self._cache.claim([self._key, "helper", place], made_from=self._files):
                with suppress(DataError):
                    self._convert_from_the_back()
                return

    def _convert_from_the_back(self) -> None:
        for segment in reversed(self._segments[1:]):
            if self._cache.has_file(self._key, made_from=self._files):
                return
            with suppress(Busy):
                self._segment(segment, wait=False)

    def _segment(self, segment: range, wait: bool) -> LocalFile:
        def write(out: BinaryIO) -> None:
            writer = RowWriter(out, layout, rows)
            writer.finish(_ranges_as_json(self._pack(segment, writer, 0)))

        layout, rows = self._surveyed.layout, self._rows_in(segment)
        key, name = self._key_of(segment), self._table.name
        return self._cache.file(key, name, write, rows, made_from=self._files, wait=wait)

    def _pack(self, segment: range, writer: RowWriter, first_row: int) -> Ranges:
        def write(row: int, arrays: list[Array]) -> None:
            writer.write(first_row + row, arrays)
            self._advance(len(arrays[0]))

        return self._table.pack(None, write, slice(segment.start, segment.stop))

    def _copy(self, segment: range, writer: RowWriter, first_row: int) -> Ranges:
        store, ranges = RowStore.from_file(self._segment(segment, wait=True))
        for rows in pieces(len(store), 1 + _COPIED_AT_ONCE // row_bytes(self._table.layout)):
            writer.write(first_row + int(rows[0]), [stored.take(rows) for stored in store.arrays])
            self._advance(len(rows))
        return _ranges_of(ranges)

    def _rows_in(self, segment: range) -> int:
        return sum(self._table.parts[number].rows for number in segment)

    def _key_of(self, segment: range) -> object:
        return ["segment", self._key, segment.start, segment.stop]


class _TableWriter(RowWriter):
    def append(self, content: Array) -> int:
        """Write some bytes after the rows, and give their offset."""
        offset = self._end
        self._out.seek(offset)
        self._out.write(content.data)
        self._end += content.nbytes
        return offset


def _ranges_as_json(ranges: Ranges) -> dict[str, Any]:
    return {field: [values.tolist(), values.dtype.str] for field, values in vars(ranges).items()}


def _ranges_of(fields: dict[str, Any]) -> Ranges:
    return Ranges(**{field: np.array(values, dtype) for field, (values, dtype) in fields.items()})


def _column_as_json(column: Column, writer: _TableWriter) -> dict[str, Any]:
    """Joined texts go beside the rows, and the JSON says where."""
    fields = {field: getattr(column, field) for field in _CACHED_FIELDS}
    if not isinstance(column.texts, JoinedTexts):
        return fields | {"texts": list(column.texts)}
    content = column.texts.content
    return fields | {"texts": {"offset": writer.append(content), "size": len(content)}}


def _column_of(fields: dict[str, Any], file: LocalFile) -> Column:
    texts = fields["texts"]
    if isinstance(texts, dict):
        with file.stream() as stream:
            stream.seek(texts["offset"])
            texts = joined_texts.split(np.fromfile(stream, np.uint8, texts["size"]))
    return Column(**fields | {"texts": texts})


def _change_as_json(change: Change) -> list[Any]:
    """A step offers one choice of options at most. JSON has no `...`, so None stands for it."""
    offered = change.step.options[0] if change.step.options else {}
    options = {name: None if value is ... else value for name, value in offered.items()}
    return [change.what, str(change.step), options]


def _change_of(what: str, text: str, stored: dict[str, Any]) -> Change:
    options = {name: ... if value is None else value for name, value in stored.items()}
    return Change(what, Fix.described(text, options) if options else Fix(text))
