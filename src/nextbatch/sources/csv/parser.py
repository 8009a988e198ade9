"""Sets up the kernel for one way of reading a file, and holds the memory that it works in.

ParseSettings say how a file is written and which columns are wanted. A Parser puts that in the kernel's
terms.
"""

import ctypes
import os
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import xxhash

from nextbatch.cells.markers import MISSING, missing_numbers
from nextbatch.core.options import ReadOptions
from nextbatch.core.trees import Array
from nextbatch.sources.csv import dictionaries
from nextbatch.sources.csv.dialect import Dialect
from nextbatch.sources.csv.kernels import interface
from nextbatch.sources.csv.kernels.interface import (
    PAD,
    SLAB,
    ColumnStatistics,
    Layout,
    Request,
    StringDictionary,
    Workspace,
)
from nextbatch.sources.csv.kernels.numbers import DIGITS_KEPT
from nextbatch.sources.csv.kernels.vectors import VECTOR_WIDTH
from nextbatch.storage.local import LocalFile

NO_WORD = np.iinfo(np.int64).max  # the `first_word` of a column that has none

_SPARE_CELLS = 4096  # for separators that trail a row
_SPARE_VALUES = 64  # for vectors that reach past the last cell
_EXPONENT_BYTES = 16  # after the digits of a number that is spelt out for strtod
# Converting a few cells that nobody wants costs less than picking out the others, down to one in three.
_COLUMNS_PER_WANTED = 3
_PREAD = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


# A column to parse: its position in a line, its kind, its list's length or 0, its buckets, its
# dictionary number, and where it is hashed, the markers that are missing, as bits, and the width of its ids.
WANTED = np.dtype(
    [(name, np.int64) for name in ("position", "kind", "length", "buckets", "number", "nulls", "id_width")]
)


def widths_of(wanted: Array) -> Array:
    """The values that each column gives: one, or its list's length."""
    return np.asarray(np.maximum(wanted["length"], 1))


@dataclass(frozen=True, eq=False)
class ParseSettings:
    """What files that are written alike share."""

    dialect: Dialect
    wanted: Array  # the source's used columns, in its order
    options: ReadOptions
    spacing: int = 0  # bytes between index entries

    def __reduce__(self) -> tuple[Any, ...]:
        return ParseSettings, (self.dialect, self.wanted, self.options, self.spacing)

    @cached_property
    def parser(self) -> "Parser":
        return Parser(self.dialect, self.wanted, self.options)

    @cached_property
    def markers(self) -> StringDictionary:
        """It is full, so a scan that meets a text grows a copy and leaves this one as it is."""
        return dictionaries.of(self.options.na_values)

    @cached_property
    def key(self) -> str:
        """Of all that a scan's result depends on, apart from the file."""
        dialect = self.dialect
        marks = dialect.separator, dialect.quoting, dialect.decimal, dialect.thousands, self.options.na_values
        lines = len(dialect.names), dialect.header, dialect.data_start, self.spacing
        checks = dialect.doubts_quotes, dialect.line_cells
        return xxhash.xxh3_128_hexdigest(repr((marks, lines, checks)).encode() + self.wanted.tobytes())


class Parser:
    """The kernel lays the wanted cells of each row out in `width` places; `places` has each column's first.

    If most columns are wanted, the layout is simply the whole line, which is called parsing in place.
    """

    def __init__(self, dialect: Dialect, wanted: Array, options: ReadOptions) -> None:
        columns = len(dialect.names)
        positions, kinds, lengths = wanted["position"], wanted["kind"], wanted["length"]
        in_place = _COLUMNS_PER_WANTED * len(wanted) >= columns and not lengths.any()
        if in_place:
            self.width, self.places = columns, positions
            picked = _picked_columns(np.arange(columns), np.zeros(columns, np.int64))
            cell_kinds = np.full(columns, interface.SKIP)
            cell_kinds[positions] = kinds
        else:
            widths = widths_of(wanted)
            self.width, self.places = int(widths.sum()), widths.cumsum() - widths
            picked = _picked_columns(positions, lengths)
            cell_kinds = kinds.repeat(widths)
        missing = missing_numbers(options.na_values, dialect.marks)
        self.layout = Layout(
            picked,
            cell_kinds.astype(np.uint8),
            _text_cells(wanted, self.places),
            np.isin(np.arange(256), [text.encode()[0] for text in (*MISSING, *options.na_values) if text]),
            np.frombuffer(bytearray(dialect.header.encode()), np.uint8),
            _header_starts(dialect),
            np.array(missing, np.float64),
        )
        # Lists make a row's layout wider than its line, so fewer lines are taken at a time.
        slab = max(1, SLAB * columns // max(self.width, columns))
        self._rows_a_slab = slab // columns + 2
        self._columns = columns
        self._spare: list[Workspace] = []
        self.record = np.zeros(1, interface.SETTINGS)
        for name, value in {
            "separator": ord(dialect.separator),
            "quote": _byte_of(dialect.quoting.quote),
            "escape": _byte_of(dialect.quoting.escape),
            "decimal": ord(dialect.decimal),
            "thousands": int.from_bytes(dialect.thousands.encode(), "little"),
            "thousands_length": len(dialect.thousands.encode()),
            "doubts_quotes": dialect.doubts_quotes,
            "columns": columns,
            "line_cells": dialect.line_cells,
            "width": self.width,
            "in_place": in_place,
            "slab": slab,
            "pread": pread_address(),
        }.items():
            self.record[name] = value

    def workspace(self, text_bytes: int) -> Workspace:
        """One that no other thread is using. `release` keeps it for the next call."""
        try:
            work = self._spare.pop()
        except IndexError:
            work = self._new_workspace()
        return self.with_room(work, text_bytes)

    def _new_workspace(self) -> Workspace:
        borders = SLAB + self._columns + _SPARE_CELLS
        cells = max(borders, self._rows_a_slab * self.width + _SPARE_VALUES)
        return Workspace(
            text=scratch(0, "u1"),
            ends=scratch(borders, "u4"),
            lines=scratch(SLAB + 2, "u4"),
            before=scratch(cells, "u4"),
            after=scratch(cells, "u4"),
            odd=scratch(cells, "u4"),
            values=scratch(cells, "f8"),
            exact=scratch(cells, "i8"),
            marks=scratch(cells, "u1"),
            digits=scratch(DIGITS_KEPT + _EXPONENT_BYTES, "u1"),
        )

    @staticmethod
    def with_room(work: Workspace, text_bytes: int) -> Workspace:
        if len(work.text) < text_bytes + 2 * PAD:
            return work._replace(text=scratch(text_bytes + 2 * PAD, "u1"))
        return work

    def release(self, work: Workspace) -> None:
        self._spare.append(work)


def _byte_of(mark: str) -> int:
    return ord(mark) if mark else interface.NO_MARK


def _header_starts(dialect: Dialect) -> Array:
    starts = np.zeros(256, bool)
    if dialect.header:
        first_name = dialect.header.partition("\0")[0]
        first_byte = (first_name or dialect.separator).encode()[:1]
        starts[list(first_byte + b" \t" + "".join(dialect.quoting).encode())] = True
    return starts


def _picked_columns(positions: Array, list_lengths: Array) -> Array:
    picked = np.empty((len(positions), 2), np.uint32)
    picked[:, interface.COLUMN_POSITION] = positions
    picked[:, interface.COLUMN_LIST_LENGTH] = list_lengths
    return picked


def _text_cells(wanted: Array, places: Array) -> Array:
    cells = np.empty((len(wanted), 5), np.int64)
    cells[:, interface.TEXT_PLACE] = places
    cells[:, interface.TEXT_COLUMN] = wanted["number"]
    cells[:, interface.TEXT_BUCKETS] = wanted["buckets"]
    cells[:, interface.TEXT_NULLS] = wanted["nulls"]
    cells[:, interface.TEXT_ID_WIDTH] = wanted["id_width"]
    is_text = (wanted["kind"] == interface.TEXT) | (wanted["buckets"] > 0)
    return cells.compress(is_text, axis=0)


def scratch(size: int, dtype: str) -> Array:
    """Every buffer of a Workspace comes from here, so that the fuzzer can put a guard page behind it."""
    return np.empty(size, dtype)


def new_statistics(width: int, entries: int) -> ColumnStatistics:
    padded = width + VECTOR_WIDTH
    return ColumnStatistics(
        low=np.full(padded, np.inf),
        high=np.full(padded, -np.inf),
        missing=np.zeros(padded, np.int64),
        flags=np.zeros(padded, np.uint8),
        counts=np.zeros((width, interface.IS_EMPTY + 1), np.int64),
        first_word=np.full(width, NO_WORD),
        markers=np.zeros(width, np.int64),
        id_forms=np.zeros(width, np.int64),
        entries=np.empty((entries, 2), np.int64),
    )


def read_only(values: Array) -> Array:
    """Numba would compile again for each mix of writable and read-only arrays."""
    view = np.asarray(values).view()
    view.flags.writeable = False
    return view


_NO_ROWS = read_only(np.empty(0, np.int64))
# The kernel takes the same arguments for a scan and for a read. These stand in for those that do not apply.
NO_REQUEST = Request(
    index_rows=_NO_ROWS,
    index_offsets=_NO_ROWS,
    rows=_NO_ROWS,
    targets=_NO_ROWS,
    runs=np.empty((0, interface.RUN_FIELDS), np.int64),
    scaling=np.empty((3, 0)),
)
NO_STATISTICS = new_statistics(0, 0)


class CarefulPread:
    """A slow pread for kernels. It gets over an interruption or a stale handle, and keeps other errors."""

    def __init__(self, file: LocalFile) -> None:
        self._file = file
        self.error: BaseException | None = None
        self._function = _PREAD(self._read)
        self.address = ctypes.cast(self._function, ctypes.c_void_p).value or 0

    def _read(self, descriptor: int, address: int, size: int, offset: int) -> int:
        buffer = memoryview((ctypes.c_char * size).from_address(address)).cast("B")
        try:
            return self._file.read_into(descriptor, buffer, offset)
        except BaseException as error:  # it cannot pass through the kernel
            self.error = error
            return -1


def _seek_and_read(descriptor: int, address: int, size: int, offset: int) -> int:
    """For systems without pread. Each job has a descriptor of its own, so seeking is safe."""
    try:
        os.lseek(descriptor, offset, os.SEEK_SET)
        data = os.read(descriptor, size)
    except OSError:
        return -1
    ctypes.memmove(address, data, len(data))
    return len(data)


_SEEK_AND_READ = _PREAD(_seek_and_read)


@cache
def pread_address() -> int:
    function = ctypes.CDLL(None).pread if hasattr(os, "pread") else _SEEK_AND_READ
    return ctypes.cast(function, ctypes.c_void_p).value or 0
