"""Sets up the kernel for one way of reading a file, and holds the memory that it works in."""

import ctypes
import os
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import xxhash

from nextbatch.cells import numerals
from nextbatch.cells.markers import MISSING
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

_SPARE_CELLS = 4096  # for separators that trail a row
_PREAD = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


# A column to parse: its position in a line, its kind, its list's length or 0, and its dictionary number.
WANTED = np.dtype([(name, np.int64) for name in ("position", "kind", "length", "buckets", "number")])


def widths_of(wanted: Array) -> Array:
    return np.asarray(np.maximum(wanted["length"], 1))


class Parser:
    def __init__(self, dialect: Dialect, wanted: Array, options: ReadOptions) -> None:
        columns = len(dialect.names)
        positions, kinds, lengths, buckets, numbers = (wanted[name] for name in WANTED.names or ())
        # Converting a few cells that nobody wants costs less than picking out the others.
        in_place = 3 * len(wanted) >= columns and not lengths.any()
        widths = widths_of(wanted)
        self.width = columns if in_place else int(widths.sum())
        self.places = positions if in_place else widths.cumsum() - widths
        if in_place:
            picked = np.stack([np.arange(columns), np.zeros(columns, np.int64)], axis=1)
            cell_kinds = np.full(columns, interface.SKIP)
            cell_kinds[positions] = kinds
        else:
            picked, cell_kinds = np.stack([positions, lengths], axis=1), kinds.repeat(widths)
        spelt = ReadOptions(decimal=dialect.decimal, thousands=dialect.thousands)
        missing = [
            float(number)
            for text in options.na_values
            if (number := numerals.plain(text, spelt) or numerals.plain(text, ReadOptions()))
        ]
        self.layout = Layout(
            picked.astype(np.uint32),
            cell_kinds.astype(np.uint8),
            np.stack([self.places, numbers, buckets], axis=1)[kinds >= interface.TEXT],
            np.isin(np.arange(256), [text.encode()[0] for text in (*MISSING, *options.na_values) if text]),
            np.frombuffer(bytearray(dialect.header.encode()), np.uint8),
            np.array(missing, np.float64),
        )
        slab = max(1, SLAB * columns // max(self.width, columns))
        self._rows_a_slab = slab // columns + 2
        self._columns = columns
        self._spare: list[Workspace] = []
        self.record = np.zeros(1, interface.SETTINGS)
        for name, value in {
            "separator": ord(dialect.separator),
            "quote": ord(dialect.quote),
            "decimal": ord(dialect.decimal),
            "thousands": int.from_bytes(dialect.thousands.encode(), "little"),
            "thousands_length": len(dialect.thousands.encode()),
            "columns": columns,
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
            borders = SLAB + self._columns + _SPARE_CELLS
            cells = max(borders, self._rows_a_slab * self.width + 64)
            sizes = (0, borders, SLAB + 2, cells, cells, cells, cells, cells, cells, DIGITS_KEPT + 16)
            dtypes = ("u1", "u4", "u4", "u4", "u4", "u4", "f8", "i8", "u1", "u1")
            work = Workspace(*map(scratch, sizes, dtypes))
        return self.with_room(work, text_bytes)

    @staticmethod
    def with_room(work: Workspace, text_bytes: int) -> Workspace:
        if len(work.text) < text_bytes + 2 * PAD:
            return work._replace(text=scratch(text_bytes + 2 * PAD, "u1"))
        return work

    def release(self, work: Workspace) -> None:
        self._spare.append(work)


def scratch(size: int, dtype: str) -> Array:
    return np.empty(size, dtype)


def new_statistics(width: int, entries: int) -> ColumnStatistics:
    padded = width + 8
    return ColumnStatistics(
        np.full(padded, np.inf),
        np.full(padded, -np.inf),
        np.zeros(padded, np.int64),
        np.zeros(padded, np.uint8),
        np.zeros((width, 5), np.int64),
        np.full(width, np.iinfo(np.int64).max),
        np.empty((entries, 2), np.int64),
    )


def read_only(values: Array) -> Array:
    """Numba would compile again for each mix of writable and read-only arrays."""
    view = np.asarray(values).view()
    view.flags.writeable = False
    return view


_NO_ROWS = read_only(np.empty(0, np.int64))
NO_REQUEST = Request(_NO_ROWS, _NO_ROWS, _NO_ROWS, _NO_ROWS, np.empty((0, 6), np.int64), np.empty((3, 0)))
NO_STATISTICS = new_statistics(0, 0)


def _seek_and_read(descriptor: int, address: int, size: int, offset: int) -> int:
    """For systems without pread. Each job has a descriptor of its own, so seeking is safe."""
    try:
        os.lseek(descriptor, offset, os.SEEK_SET)
        ctypes.memmove(address, data := os.read(descriptor, size), len(data))
    except OSError:
        return -1
    return len(data)


_SEEK_AND_READ = _PREAD(_seek_and_read)


@cache
def pread_address() -> int:
    function = ctypes.CDLL(None).pread if hasattr(os, "pread") else _SEEK_AND_READ
    return ctypes.cast(function, ctypes.c_void_p).value or 0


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
