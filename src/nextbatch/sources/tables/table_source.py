"""A table as a source: decoded once into a row store, in memory if it fits and else in the cache."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import accumulate

from nextbatch.core.counting import pieces
from nextbatch.core.errors import DataError
from nextbatch.core.extras import extra
from nextbatch.core.options import ReadOptions
from nextbatch.core.progress import progress
from nextbatch.core.ranges import Ranges
from nextbatch.core.resources import Resources
from nextbatch.core.schema import Schema
from nextbatch.core.trees import Array
from nextbatch.sources.roles import ColumnGroup, Roles, roles_by_name
from nextbatch.sources.row_store import RowStore
from nextbatch.sources.source import Source, hash_content
from nextbatch.sources.stored_source import StoredSource
from nextbatch.sources.tables.conversion import Conversion
from nextbatch.sources.tables.parts import BadCells, Part
from nextbatch.sources.tables.table import Table
from nextbatch.storage.cache import Cache
from nextbatch.storage.local import LocalFile, name_of_all

_SMALLEST_CHUNK, _LARGEST_CHUNK = 4 << 20, 64 << 20
# A text is held this often while it is sorted: as it was read, joined to the others, and in its place.
_TEXT_COPIES = 3
_TEXT_MARGIN = 64 << 20  # bytes beyond `memory`, so that few texts never cost a second pass
_FIRST_ROWS = 64


class TableSource(StoredSource):
    """`open_again` opens the table as it was at `load`, for the columns that are not stored."""

    open_again: Callable[[ReadOptions], Source]
    first_part: Callable[[], Part]  # the same for the first part that has rows
    label_count = 0  # the last columns, where they came as a y beside the table

    def __init__(
        self, table: Table, schema: Schema, store: RowStore, ranges: Ranges, options: ReadOptions
    ) -> None:
        super().__init__(table.name, schema, store, in_memory=store.arrays[0].file is None)
        self._ranges, self._options = ranges, options
        starts = accumulate((part.rows for part in table.parts), initial=0)
        filled = [(start, part.name) for start, part in zip(starts, table.parts, strict=False) if part.rows]
        self.file_starts = [start for start, _ in filled]
        self.file_names = [name for _, name in filled]

    def ranges(self, slots: Array) -> Ranges:
        return self._ranges[slots]

    @cached_property
    def fingerprint(self) -> str:
        """Of the packed bytes, so a change of packing would void the states that users have stored."""
        file = self.store.arrays[0].file
        if file is None:
            return hash_content(self._packed_rows(), self.schema)
        notes, _ = Cache(self._options.resources).arrays(
            "fingerprint",
            self.name,
            lambda: ({"hash": hash_content(self._packed_rows(), self.schema)}, {}),
            made_from=[file],
        )
        return str(notes["hash"])

    def roles(self, options: ReadOptions) -> Roles:
        own = len(self._own_names)
        y = ColumnGroup(range(own, len(self.schema))) if self.label_count else None
        return roles_by_name(self._own_names, options, self.name, y)

    def with_column(self, position: int, as_text: bool) -> Source:
        if not as_text and self.schema[position].kind not in ("unread", "hash"):
            return self
        try:
            return self.open_again(self._options.for_column(self._own_names, position, as_text))
        except DataError as error:
            as_categories = {"text": [self.schema.names[position]]}
            if as_text or error.fix is None or as_categories not in error.fix.options:
                raise
        return self.with_column(position, as_text=True)  # such as integers that no dtype holds

    def unread_dates(self) -> Sequence[int]:
        unread = {self.schema.names[at]: at for at in self.schema.positions_of_kind("unread").tolist()}
        if not unread:
            return ()
        part, found = self.first_part(), []
        own = [at for at, name in enumerate(part.names) if name in unread]
        for at, cells in zip(own, part.head(own, _FIRST_ROWS) if own else (), strict=True):
            with suppress(BadCells):  # it may have been dropped because it cannot be read
                if cells().may_be_dates:
                    found.append(unread[part.names[at]])
        return found

    @property
    def _own_names(self) -> list[str]:
        return self.schema.names[: len(self.schema) - self.label_count]

    def _packed_rows(self) -> Iterator[Array]:
        self.store.verify()
        for stored in self.store.arrays:
            yield from map(stored.take, pieces(len(self), self.rows_per_job))


def open_in_memory(
    table: Table,
    options: ReadOptions,
    advance: Callable[[int], None] = lambda _: None,
    rows_a_chunk: int | None = None,
) -> TableSource:
    table.survey(advance, rows_a_chunk)
    store = RowStore.empty(table.layout, table.rows)
    ranges = table.pack([stored.values for stored in store.arrays], lambda _, arrays: advance(len(arrays[0])))
    source = TableSource(table, Schema.of(table.columns), store, ranges, options)
    source.inferred, source.changes = table.inferred, table.changes
    return source


def options_for_one_column(name: str, resources: Resources) -> ReadOptions:
    return ReadOptions(features=[name], lenient=True, resources=resources)


def open_table_files(
    files: Sequence[LocalFile], format_name: str, options: ReadOptions, of_index: bool = False
) -> TableSource:
    """Parquet or Arrow files: their columns, or else the index that pandas has stored beside those."""
    name, resources = name_of_all(files), options.resources
    pyarrow = extra("pyarrow", "parquet", name)
    from nextbatch.sources.tables.arrow_files import ArrowFile

    parts = [ArrowFile(file, format_name, resources, of_index) for file in files]
    table = Table(parts, name, options)
    row_bytes = parts[0].row_bytes(table.used)
    texts = [part.text_size(positions) for part, positions in zip(parts, table.positions, strict=True)]
    chunk = _rows_a_chunk(row_bytes + max(size.a_row for size in texts), resources.memory)
    table.read_lists(chunk, files)
    if table.padded:
        row_bytes = parts[0].row_bytes([at for at in table.used if at not in table.padded]) + 8 * len(
            table.padded
        )
    room = resources.memory - 2 * table.rows * row_bytes  # it is held twice while its columns become rows
    with progress(f"Reading {name}", 2 * table.rows * row_bytes, resources) as advance:

        def advance_rows(rows: int) -> None:
            advance(rows * row_bytes)

        if room < 0:
            cached = Conversion(table, files, options, chunk, row_bytes, advance_rows).result()
            source = TableSource(table, cached.schema, cached.store, cached.ranges, options)
            source.inferred, source.changes = cached.inferred, cached.changes
        elif _TEXT_COPIES * sum(size.total for size in texts) > room + _TEXT_MARGIN:
            source = open_in_memory(table, options, advance_rows, chunk)
        else:
            source = open_in_memory(table, options, advance_rows)
    pyarrow.default_memory_pool().release_unused()
    Cache(resources).remember_contents(files)  # columns that were left out may be read later
    source.understood = [format_name]
    source.open_again = partial(open_table_files, files, format_name, of_index=of_index)
    first_file = next(file for file, part in zip(files, parts, strict=True) if part.rows)
    source.first_part = partial(ArrowFile, first_file, format_name, resources, of_index)
    source.index_levels = {
        level: partial(open_table_files, files, format_name, options_for_one_column(level, resources), True)
        for level in parts[0].index_names
        if all(level in part.index_names for part in parts)
    }
    return source


def _rows_a_chunk(row_bytes: float, memory: int) -> int:
    return int(min(max(memory // 16, _SMALLEST_CHUNK), _LARGEST_CHUNK) // row_bytes) + 1
