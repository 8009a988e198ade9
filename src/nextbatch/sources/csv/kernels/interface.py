"""The constants and records that kernels share with the Python that drives them."""

from typing import NamedTuple

import numpy as np

from nextbatch.core.trees import Array

PAD = 128  # bytes that vector loads may touch before and after the text
# Text is split, converted and delivered in whole lines of about this many bytes, within the CPU's cache.
SLAB = 8192

NO_MARK = -1  # for a quote or an escape that the file does not have; it equals no byte

# Why a kernel returned.
DONE, MORE_TEXT, MORE_ROOM, WRONG_WIDTH, STRAY_QUOTE, ESCAPED_QUOTE, WRONG_LIST, NOT_AS_SCANNED = range(8)
# What a cell's column holds. RAW_HASH is for recipes of release 0.1.0, which hashed a cell as it stood.
SKIP, NUMBER, TEXT, HASH, RAW_HASH = range(5)
# What a cell holds. A marker is a usual spelling of a missing number; an own marker is in `na_values`.
# A hashed cell is trimmed if it lost spaces or a ".0" on the way, or got its zeros back.
IS_WORD, IS_NUMBER, IS_MARKER, IS_OWN_MARKER, IS_TRIMMED, IS_EMPTY = range(6)
# Marks of a cell, and flags of a column.
INTEGER, FRACTION, ROUNDS32, ROUNDS64, WHOLE_ROUNDS32, OVERFLOWS32 = (1 << bit for bit in range(6))
# The variant of the vector conversion, as bits. It reads cells of up to 8 digits; also of up to 16 bytes;
# also with a decimal point; or all these, and those that are longer or have an exponent.
SHORT, LONG, POINT, LONGEST = 0, 1, 2, 7
# The dtypes that kernels write, and their positions.
DTYPES = tuple(map(np.dtype, ("float32", "float64", "int32", "int64")))
FLOAT32, FLOAT64, INT32, INT64 = range(4)

# The columns of `Layout.columns`: a column's position in the line, and its list's length or 0.
COLUMN_POSITION, COLUMN_LIST_LENGTH = range(2)
# The columns of `Layout.texts`: a cell's place in the layout, its column in the dictionary, its hash buckets,
# a bit for each marker that is missing there instead of being hashed, and the width of its ids.
TEXT_PLACE, TEXT_COLUMN, TEXT_BUCKETS, TEXT_NULLS, TEXT_ID_WIDTH = range(5)
# The columns of `ColumnStatistics.entries`: a row's number, and its offset in the file.
INDEX_ROW, INDEX_OFFSET = range(2)
# The columns of `Request.runs`. A run is cells that are neighbours both in the layout and in an output array.
RUN_FIRST_CELL = 0
RUN_CELLS = 1
RUN_ADDRESS = 2  # of its first value in the output's row 0
RUN_ROW_BYTES = 3  # of the output
RUN_DTYPE = 4  # a position in DTYPES
RUN_SCALING = 5  # its first cell's place in `Request.scaling`, or UNSCALED
RUN_FIELDS = 6
UNSCALED = -1

# How a dictionary packs an entry's number, what its text is, the text's length and its column into 64 bits.
ENTRY_SHIFT, WHAT_SHIFT, LENGTH_SHIFT = 32, 28, 24
WHAT_MASK, COLUMN_MASK = 7, (1 << LENGTH_SHIFT) - 1
MARKERS = COLUMN_MASK  # the column under which a dictionary holds the markers

SETTINGS = np.dtype(
    [
        (name, np.int64)
        for name in (
            "separator",  # a space stands for any run of spaces and tabs
            "quote",  # or NO_MARK
            "escape",  # or NO_MARK
            "decimal",
            "thousands",  # its UTF-8 bytes, little-endian
            "thousands_length",
            "doubts_quotes",  # they may be stray or escaped, since no option vouches for them
            "columns",  # in a line
            "line_cells",  # in a usual line, with any empty ones that trail it
            "width",  # cells that a row is laid out in
            "in_place",  # the layout is the file's own, so clean text needs no second look
            "slab",  # bytes of text to split at a time
            "variant",  # of the vector conversion; it widens as cells need it
            "scanning",  # or else reading
            "spacing",  # bytes between index entries
            "origin",  # the file offset of text[0]
            "position",  # in the text, of the next line or of a fault
            "limit",  # lines that start here or later belong to the next piece
            "stop",  # the end of the text
            "rows",  # before `position`
            "entries",  # in the index so far
            "has_quoted_breaks",  # in this slab
            "multiline_cells",  # how many were judged
            "rowlike_cells",  # of those, how many have lines as wide as the table
            "rowlike_lines",  # in the longest of those
            "rowlike_offset",  # in the file, of that cell's row
            "long_rows",  # with more cells than `line_cells`, all of them empty
            "long_row_offset",  # in the file, of the first
            "descriptor",
            "pread",  # the address of that C function
        )
    ]
)


class Layout(NamedTuple):
    """Which cells of a line are wanted, and how they are spelt."""

    columns: Array  # (n, 2) uint32; see COLUMN_POSITION
    kinds: Array  # uint8 for each cell of the layout
    texts: Array  # (n, 5) int64 for each cell of text; see TEXT_PLACE
    marker_starts: Array  # bool for each byte: a missing marker starts with it
    header: Array  # uint8: the cells of a line that is skipped wherever it comes again, each followed by a 0
    header_starts: Array  # bool for each byte: that line may start with it
    missing: Array  # float64: numbers that stand for a missing cell


class Workspace(NamedTuple):
    """One thread's buffers for a slab."""

    text: Array  # uint8
    ends: Array  # uint32: ends[c] is the byte before cell c, and ends[c + 1] the byte after it
    lines: Array  # uint32: the cell after each line, and then the first cell of each row
    before: Array  # uint32: like `ends`, for the layout's cells without spaces and quotes
    after: Array
    odd: Array  # uint32: cells that the vector conversion could not read
    values: Array  # float64
    exact: Array  # int64: integers past 2**53, and the keys of texts
    marks: Array  # uint8
    digits: Array  # uint8: a number spelt out for strtod


class StringDictionary(NamedTuple):
    """Distinct texts, in a hash table whose places are two numbers: a key, and a packed entry or 0."""

    table: Array  # int64
    arena: Array  # uint8: the texts, each followed by a 0
    starts: Array  # int64: where each entry starts in the arena, and then where the arena's free part does
    columns: Array  # int32 for each entry: what << WHAT_SHIFT | column
    size: Array  # int64, one element: the number of entries
    meanings: Array  # float64 for each entry, when reading


class ColumnStatistics(NamedTuple):
    """What a scan has learnt of each cell of the layout."""

    low: Array
    high: Array
    missing: Array  # int64
    flags: Array  # uint8
    counts: Array  # (n, 6) int64 by what cells hold; for numbers, only words are counted
    first_word: Array  # int64: file offset << 8 | length, of the first word among numbers
    markers: Array  # int64: a bit for each marker that was hashed
    id_forms: Array  # int64: see `categories.id_forms`
    entries: Array  # (n, 2) int64: the index of where rows start; see INDEX_ROW


class Request(NamedTuple):
    """Which rows of a file to read, and where to write their cells."""

    index_rows: Array  # rising; the last entry is the end of the file
    index_offsets: Array
    rows: Array
    targets: Array  # the output row of each
    runs: Array  # (n, RUN_FIELDS) int64
    scaling: Array  # (3, n) float64: fill, shift and divisor
