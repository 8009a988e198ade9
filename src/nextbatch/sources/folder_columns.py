"""Folders named `key=value` as columns, as Spark, Hive, pyarrow, Polars and DuckDB partition a table."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import xxhash

from nextbatch.cells.dates import may_be_dates
from nextbatch.core.counting import as_slice
from nextbatch.core.errors import DataError, Fix, listed, plural, warn
from nextbatch.core.options import ReadOptions, find
from nextbatch.core.projection import Projection
from nextbatch.core.ranges import Ranges
from nextbatch.core.schema import Column, Kind, Schema
from nextbatch.core.trees import Array
from nextbatch.sources.row_store import Job, RowStore, StoredArray
from nextbatch.sources.source import CacheKey, Source, arrays_for, hash_content
from nextbatch.sources.stored_source import StoredSource
from nextbatch.sources.tables.parts import Part, RowGroup, of_objects
from nextbatch.sources.tables.table import Table
from nextbatch.sources.tables.table_source import open_in_memory
from nextbatch.storage.listing import Listing
from nextbatch.storage.local import LocalFile

_NULL = "__HIVE_DEFAULT_PARTITION__"


def _names_on(path: str) -> list[str]:
    inner_path = path.partition("::")[0] if "://" in path else path  # without the archive that it lies in
    return re.split(r"[/\\]", inner_path)


def _keys_of(folders: Sequence[str]) -> dict[str, str]:
    keys = {}
    for folder in folders:
        key, equals, value = folder.partition("=")
        if key and equals:
            keys[unquote(key)] = "" if value == _NULL else unquote(value)
    return keys


def _keys_of_file(file: LocalFile) -> dict[str, str]:
    return _keys_of(_names_on(file.name)[:-1])


class Partitions:
    """The `key=value` folders that some files lie in.

    Those below a folder that `load` was given are columns. Any other is one only if an option names it,
    since a glob or a list asks for files, and a folder far above them may have such a name by chance.
    """

    def __init__(self, listings: Sequence[Listing], options: ReadOptions) -> None:
        self._options = options
        self._files = [file for listing in listings for file in listing.files]
        self._keys = [_keys_of_file(file) for file in self._files]
        all_keys = dict.fromkeys(key for keys in self._keys for key in keys)
        shared = [key for key in all_keys if all(key in keys for keys in self._keys)]
        self._varying = [key for key in shared if len({keys[key] for keys in self._keys}) > 1]
        of_folders = _keys_below(listings)  # the columns that need no option
        if any(listing.is_folder for listing in listings):  # as in ["sales/year=2023", "sales/year=2024"]
            of_folders.update(self._varying)
        for key in all_keys:
            if key in of_folders and key not in shared:
                raise self._not_shared(key)
        named = {*options.label, *(options.features or ()), *options.drop, *options.text, *options.hash}
        named.update(options.optional, options.weight)
        self.columns = [key for key in shared if key in of_folders or key in named]

    def open(self, open_files: Callable[[ReadOptions], Source]) -> Source:
        """What `open_files` gives, with a column for each key that the files have no column for."""
        options = replace(self._options, added_columns=self.columns)
        source = open_files(options)
        if self._varying and options.features is None:
            self._warn_of_keys_left_out(source, options)
        added = [key for key in self.columns if source.schema.position(key) is None]
        if not added:
            return source
        keys_by_name = {file.name: keys for file, keys in zip(self._files, self._keys, strict=True)}
        names = _names_of_parts(source, self._files)
        texts = {key: [keys_by_name[name][key] for name in names] for key in added}
        return FolderColumns(source, names, texts, self._options)

    def _not_shared(self, key: str) -> DataError:
        has_it = [key in keys for keys in self._keys]
        inside, outside = self._files[has_it.index(True)], self._files[has_it.index(False)]
        return DataError.of(
            f"it lies in no folder named {key}=..., as {inside.name} does, and so lacks that column",
            where=outside.name,
            fix="move it into such a folder, or out of the table's; or name the files with a pattern",
        )

    def _warn_of_keys_left_out(self, source: Source, options: ReadOptions) -> None:
        names = source.schema.names
        left_out = [key for key in self._varying if key not in self.columns and key not in names]
        if not left_out:
            return

        # A position from the end would count the columns that this adds, so the fix has names.
        all_names = options.with_added(names)
        dropped = [all_names[at] for at in find(options.drop, all_names, "drop", source.name)]
        unchanged = {"drop": [*dropped, *left_out]}
        if any(isinstance(column, int) for column in options.label):
            unchanged["label"] = [
                all_names[at] for at in find(options.label, all_names, "label", source.name)
            ]
        warn(
            f"the files lie in folders that give the {plural('column', len(left_out))} {listed(left_out)}, "
            "which a pattern or a list of files leaves out",
            where=source.name,
            fix=Fix(
                "load the folder above those, to have it as a feature; or say that it is none: ", unchanged
            ),
        )


def _keys_below(listings: Sequence[Listing]) -> set[str]:
    below: set[str] = set()
    for listing in listings:
        if listing.is_folder:
            above = _keys_of(_names_on(listing.name))
            below.update(key for file in listing.files for key in _keys_of_file(file) if key not in above)
    return below


def _names_of_parts(source: Source, files: Sequence[LocalFile]) -> Sequence[str]:
    """The file of each of `source.file_starts`. A table does not count its files that have no rows."""
    return source.file_names if isinstance(source, StoredSource) else [file.name for file in files]


class _Constant(NamedTuple):
    """A column that has one value in each file."""

    column: Column
    values: Array  # a row for each file
    ranges: Ranges
    inferred: Mapping[str, Any]


class _Split(NamedTuple):
    """The part of a projection that one of two readers serves, and where that goes in the array."""

    projection: Projection
    places: Array | slice


class FolderColumns(Source):
    """It wraps a source of several files, and adds columns that have one value in each file."""

    def __init__(
        self,
        source: Source,
        file_names: Sequence[str],
        texts: Mapping[str, Sequence[str]],
        options: ReadOptions,
    ) -> None:
        """`texts` has, for each new column, its cell in each of the source's files."""
        self._source, self._options = source, options
        self._file_names, self._texts = file_names, texts
        self.name, self.in_memory, self.changes = source.name, source.in_memory, source.changes
        self.file_starts, self.fingerprint_is_of_text = source.file_starts, source.fingerprint_is_of_text
        self.copy_rows = source.copy_rows  # type: ignore[method-assign]
        self.understood = [*source.understood, f"{listed(list(texts))} from the names of folders"]
        self._own_slots, self.index_levels = source.schema.slot_count, dict(source.index_levels)
        self._splits: dict[Projection, tuple[_Split | None, _Split | None]] = {}

        # A file without rows gives no category, and has no say in a column's type.
        rows_of_files = np.diff([*source.file_starts, len(source)])
        filled = np.flatnonzero(rows_of_files)
        self._starts = np.array(source.file_starts)[filled]
        names = [*source.schema.names, *texts]
        used, forced = options.used(names, self.name), options.forced(names, self.name)
        constants: dict[str, _Constant] = {}
        for position, key in enumerate(texts, len(source.schema)):
            if position in used:
                cells = [(file_names[file], texts[key][file]) for file in filled.tolist()]
                own_options = _options_for(key, forced.get(position), options)
                constants[key] = _read_constant(key, cells, rows_of_files[filled], own_options)
        self._constants = list(constants.values())
        columns = [constants[key].column if key in constants else Column(key, "unread", 0) for key in texts]
        self._added = Schema.of(columns)
        self.schema = Schema([*source.schema.entries, *self._added.entries])
        self._store = RowStore(list(_blocks(self._constants, self._own_slots)))
        self.inferred = _all_inferred(source, self._constants)

    def __len__(self) -> int:
        return len(self._source)

    def read(self, rows: Array, entries: Sequence[int]) -> list[Array]:
        return self._read_exactly(rows, entries)

    def reader(self, rows: Array, projections: Sequence[Projection], into: list[Array]) -> Job:
        """The wrapped source still reads its share in one job, and straight into an array that is all its."""
        own, added = _Request(len(rows)), _Request(len(rows))
        for projection, out in zip(projections, into, strict=True):
            own_part, added_part = self._split(projection)
            own.add(own_part, out)
            added.add(added_part, out)
        jobs = []
        if own.projections:
            jobs.append(self._source.reader(rows, own.projections, own.arrays))
        if added.projections:
            files = self._starts.searchsorted(rows, side="right") - 1
            jobs.append(self._store.reader(files, added.projections, added.arrays))
        return partial(_run, jobs, [*own.copies, *added.copies], into)

    def _split(self, projection: Projection) -> tuple["_Split | None", "_Split | None"]:
        """The part that the wrapped source has, and the part that folders give."""
        if projection not in self._splits:
            is_own = projection.slots < self._own_slots
            self._splits[projection] = _part_of(projection, is_own), _part_of(projection, ~is_own)
        return self._splits[projection]

    def use_cache(self, projections: Sequence[Projection], pace: float) -> None:
        self._source.use_cache(self._own(projections), pace)

    def cached_bytes(self, projections: Sequence[Projection]) -> int:
        return self._source.cached_bytes(self._own(projections))

    def _own(self, projections: Sequence[Projection]) -> list[Projection]:
        return [own.projection for own, _ in map(self._split, projections) if own is not None]

    def ranges(self, slots: Array) -> Ranges:
        return self._ranges[slots]

    @cached_property
    def fingerprint(self) -> str:
        """As in a table, columns that are not read do not count."""
        if not self._constants:
            return self._source.fingerprint
        values = [self._starts.astype("<i8"), *(constant.values for constant in self._constants)]
        return xxhash.xxh3_128_hexdigest(
            f"{self._source.fingerprint}{hash_content(values, self._added)}".encode()
        )

    @cached_property
    def cache_key(self) -> CacheKey | None:
        own = self._source.cache_key
        return None if own is None else CacheKey(own.files, [own.reading, self.fingerprint])

    @property
    def rows_per_job(self) -> int:
        return self._source.rows_per_job

    @property
    def row_bytes(self) -> float:
        return self._source.row_bytes

    def where(self, row: int) -> str:
        return self._source.where(row)

    def with_column(self, position: int, as_text: bool) -> Source:
        if position < len(self._source.schema):
            return self._source.with_column(position, as_text)
        options = self._options.for_column(self.schema.names, position, as_text)
        return FolderColumns(self._source, self._file_names, self._texts, options)

    def unread_dates(self) -> Sequence[int]:
        added = enumerate(self._texts.values(), len(self._source.schema))
        own = [at for at, texts in added if self.schema[at].kind == "unread" and may_be_dates(texts)]
        return [*self._source.unread_dates(), *own]

    def take_decoded(self) -> RowStore | None:
        decoded = self._source.take_decoded()  # taking them frees their memory, even if they are too narrow
        return None if self._constants else decoded

    @cached_property
    def _ranges(self) -> Ranges:
        own = self._source.ranges(np.arange(self._own_slots))
        return Ranges.side_by_side([own, *(constant.ranges for constant in self._constants)])


class _Request:
    """What one reader is asked for. A part of an array is read apart, and then copied into its places."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self.projections: list[Projection] = []
        self.arrays: list[Array] = []
        self.copies: list[tuple[Array, Array | slice, Array]] = []

    def add(self, part: _Split | None, out: Array) -> None:
        if part is None:
            return
        array = out
        if len(part.projection.slots) < out.shape[1]:
            (array,) = arrays_for([part.projection], self._rows)
            self.copies.append((out, part.places, array))
        self.projections.append(part.projection)
        self.arrays.append(array)


def _run(jobs: list[Job], copies: list[tuple[Array, Array | slice, Array]], into: list[Array]) -> list[Array]:
    for job in jobs:
        job()
    for out, places, values in copies:
        out[:, places] = values
    return into


def _part_of(projection: Projection, is_chosen: Array) -> _Split | None:
    places = np.flatnonzero(is_chosen)
    if not len(places):
        return None
    scaling = None if projection.scaling is None else projection.scaling[places]
    part = replace(projection, slots=projection.slots[places], scaling=scaling)
    return _Split(part, as_slice(places))


def _blocks(constants: Sequence[_Constant], first_slot: int) -> Iterator[StoredArray]:
    for constant in constants:
        slots = np.arange(first_slot, first_slot + constant.column.width)
        yield StoredArray(constant.values, Projection(slots, constant.values.dtype))
        first_slot += constant.column.width


def _all_inferred(source: Source, constants: Sequence[_Constant]) -> dict[str, Any]:
    """What holds for single columns is joined. What holds for the whole table is the files' to say."""
    inferred = dict(source.inferred)
    for constant in constants:
        for what, by_column in constant.inferred.items():
            if isinstance(by_column, Mapping):
                inferred[what] = {**inferred.get(what, {}), **by_column}
    return inferred


def _options_for(key: str, forced: tuple[Kind, int] | None, options: ReadOptions) -> ReadOptions:
    """For a table of just this column. Programs write a folder's name, so its numbers have a point."""
    kind, buckets = forced or (None, 0)
    return replace(
        options,
        features=[key],
        label=(),
        drop=(),
        weight=(),
        tags=None,
        optional=(),
        text=[key] if kind == "text" and key not in options.kinds else [],
        hash={key: buckets} if kind == "hash" else {},
        decimal=".",
        thousands=None,
    )


class _FolderName(Part):
    """A table of one cell, under the name of a file that it is the value for."""

    def __init__(self, file_name: str, key: str, text: str) -> None:
        self.name, self.names, self.rows, self._text = file_name, [key], 1, text

    def chunks(self, positions: Sequence[int], rows: int) -> Iterator[RowGroup]:
        yield 1, [partial(of_objects, [self._text])]


def _read_constant(
    key: str, cells: Sequence[tuple[str, str]], rows: Array, options: ReadOptions
) -> _Constant:
    """From each file's name and text, and its number of rows. A table decides what the texts mean."""
    first_files: dict[str, str] = {}
    for name, text in cells:
        first_files.setdefault(text, name)
    parts = [_FolderName(name, key, text) for text, name in first_files.items()]
    table = open_in_memory(Table(parts, parts[0].name, options), options)
    row_of_text = {text: row for row, text in enumerate(first_files)}
    (values,) = table.read(np.array([row_of_text[text] for _, text in cells], np.int64), [0])
    missing = rows @ (values != values).astype(np.int64)
    ranges = replace(table.ranges(np.arange(values.shape[1])), missing=missing)
    return _Constant(table.schema[0], values, ranges, table.inferred)
