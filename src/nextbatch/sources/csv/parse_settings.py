"""What files that are written alike share, and what a scan leaves of each."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import xxhash

from nextbatch.core.options import ReadOptions
from nextbatch.core.trees import Array
from nextbatch.sources.csv import dictionaries
from nextbatch.sources.csv.dialect import Dialect
from nextbatch.sources.csv.kernels.shapes import StringDictionary
from nextbatch.sources.csv.parser import Parser, read_only
from nextbatch.storage.local import LocalFile


@dataclass(frozen=True, eq=False)
class ParseSettings:
    dialect: Dialect
    wanted: Array  # the source's used columns, in its order
    options: ReadOptions
    spacing: int = 0  # bytes between index entries

    def __reduce__(self) -> tuple[Any, ...]:
        return ParseSettings, (self.dialect, self.wanted, self.options, self.spacing)

    @cached_property
    def parser(self) -> Parser:
        return Parser(self.dialect, self.wanted, self.options)

    @cached_property
    def markers(self) -> StringDictionary:
        """It is full, so a scan that meets a text grows a copy and leaves this one as it is."""
        return dictionaries.of(self.options.na_values)

    @cached_property
    def key(self) -> str:
        """Of all that a scan's result depends on, apart from the file."""
        dialect = self.dialect
        marks = dialect.separator, dialect.quote, dialect.decimal, dialect.thousands, self.options.na_values
        lines = len(dialect.names), dialect.header, dialect.data_start, self.spacing
        return xxhash.xxh3_128_hexdigest(repr((marks, lines)).encode() + self.wanted.tobytes())


@dataclass(frozen=True, eq=False)
class ScannedFile:
    file: LocalFile
    settings: ParseSettings
    notes: Mapping[str, Any]
    arrays: Mapping[str, Array]  # its index and its texts
    strays: Mapping[int, int]  # slot to the first word among its numbers, as ColumnStatistics notes it

    def __reduce__(self) -> tuple[Any, ...]:
        return ScannedFile, (self.file, self.settings, self.notes, self.arrays, self.strays)

    @property
    def rows(self) -> int:
        return int(self.arrays["index_rows"][-1])

    @cached_property
    def index(self) -> tuple[Array, Array]:
        return read_only(self.arrays["index_rows"]), read_only(self.arrays["index_offsets"])
