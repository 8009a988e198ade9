"""Arrow columns as cells."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from nextbatch.cells import joined_texts
from nextbatch.cells.text_sorting import PackedTexts, narrow
from nextbatch.core.trees import Array
from nextbatch.core.upgrades import START_AFRESH, Change
from nextbatch.order.permutation import below
from nextbatch.sources.tables.distinct_texts import TextNumbers
from nextbatch.sources.tables.parts import (
    BadCells,
    Cells,
    empty,
    index_names,
    of_array,
    of_codes,
    of_flat_lists,
    of_objects,
    of_one_length,
)

_MANY_TEXTS = 1000  # fewer sort quickly enough as they are
_MANY_ROWS = 1 << 17  # a hash table for fewer is small, whatever they hold
# A sample of 8 * sqrt(rows) meets about 32 texts twice if each has two rows, and more if they have more.
_SAMPLE_BY_ROOT, _FEW_REPEATS = 8, 24
_INT64_DIGITS, _FLOAT64_DIGITS = 18, 15  # how many decimal digits each always holds
_STRING_TYPES = {pa.string().id, pa.large_string().id, pa.string_view().id}
INTERVAL, HIDDEN_INTERVAL = b"pandas.interval", b"pandas_interval"


def jobs_for(table: Any) -> list[Callable[[], Cells]]:
    """A job that gives the cells of each column, with what pandas has noted about it."""
    notes = (table.schema.metadata or {}).get(b"pandas")
    if notes and not any(word in notes for word in (b"categorical", b"period", b"interval")):
        return [partial(cells_of, column) for column in table.columns]  # spares a look at each of thousands
    categorical = categorical_names(table.schema)
    by_field = zip(table.schema, table.columns, strict=True)
    return [partial(_cells_of_field, field, column, categorical) for field, column in by_field]


def categorical_names(schema: Any) -> set[str]:
    if b"categorical" not in (schema.metadata or {}).get(b"pandas", b""):
        return set()
    notes = schema.pandas_metadata.get("columns", [])
    return {note.get("field_name") for note in notes if note["pandas_type"] == "categorical"}


def _cells_of_field(field: Any, column: Any, categorical: set[str]) -> Cells:
    name, settings = _extension_of(field)
    if column.null_count == len(column):
        return empty(len(column))
    if name == b"pandas.period":
        return _periods(column, json.loads(settings)["freq"])
    if name in (INTERVAL, HIDDEN_INTERVAL):
        intervals = partial(_intervals, closed=json.loads(settings)["closed"])
        return _dictionary_cells(column, intervals) if types.is_dictionary(column.type) else intervals(column)
    cells = cells_of(column)
    if field.name in categorical and cells.items is None:  # Parquet keeps only a dictionary of strings
        cells.is_categorical = True
    return cells


def cells_of(column: Any) -> Cells:
    """From an Array or a ChunkedArray."""
    column = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
    kind = column.type
    if column.null_count == len(column):
        return empty(len(column))
    if types.is_floating(kind) or types.is_timestamp(kind) or types.is_date(kind) or types.is_duration(kind):
        return of_array(column.to_numpy())
    if types.is_integer(kind) or types.is_boolean(kind):
        if not column.null_count:
            return of_array(column.to_numpy())
        zero = False if types.is_boolean(kind) else 0
        return of_array(column.fill_null(zero).to_numpy(), column.is_null().to_numpy())
    if is_string(kind):
        texts = column.cast(pa.large_string())
        return _cells_of_ids(texts) if _mostly_differ(texts) else _text_cells(texts.dictionary_encode())
    if types.is_dictionary(kind) and is_string(kind.value_type) and not kind.ordered:
        cells = _text_cells(column.cast(pa.dictionary(pa.int32(), pa.large_string())))
        cells.is_categorical = True
        return cells
    if types.is_dictionary(kind) and (kind.ordered or isinstance(kind.value_type, pa.BaseExtensionType)):
        return _dictionary_cells(column, cells_of)
    if types.is_dictionary(kind):  # only a way to store numbers in less room
        return cells_of(column.cast(kind.value_type))
    if types.is_map(kind):
        raise BadCells("holds maps from keys to values, which are no lists", fix="give each key a column")
    # Decimals go by way of text, since the direct cast does not round correctly.
    if types.is_decimal(kind) and kind.scale == 0 and kind.precision <= _INT64_DIGITS:
        return cells_of(column.cast(pa.string()).cast(pa.int64()))
    if types.is_decimal(kind) and kind.precision <= _FLOAT64_DIGITS:
        return cells_of(column.cast(pa.string()).cast(pa.float64()))
    if is_list(kind):
        lengths: Array = pc.list_value_length(column).fill_null(-1).to_numpy()
        items = of_one_length(cells_of(pc.list_flatten(column)))
        if items.kind == "empty":
            items = Cells("number", items.values)
        return of_flat_lists(items, lengths)
    if isinstance(kind, pa.BaseExtensionType) and is_list(kind.storage_type):  # tensors
        return _in_logical_order(of_one_length(cells_of(_storage(column))), kind)
    if getattr(kind, "extension_name", "") in ("pandas.period", "pandas.interval"):
        return _cells_of_field(pa.field("", kind), column, set())
    return of_objects(column.to_pylist())


def _extension_of(field: Any) -> tuple[bytes, bytes]:
    """Its name and settings. Arrow leaves them with the field until pandas has registered its types."""
    if isinstance(field.type, pa.ExtensionType):
        return field.type.extension_name.encode(), field.type.__arrow_ext_serialize__()
    notes = field.metadata or {}
    return notes.get(b"ARROW:extension:name", b""), notes.get(b"ARROW:extension:metadata", b"")


def _storage(column: Any) -> Any:
    if not isinstance(column.type, pa.BaseExtensionType):
        return column
    return pa.chunked_array([chunk.storage for chunk in column.chunks])


def _dictionary_cells(column: Any, read_categories: Callable[[Any], Cells]) -> Cells:
    """The chunks' dictionaries stand one after another as the categories."""
    dictionaries, codes, first = [column.chunks[0].dictionary], [], 0
    for chunk in column.chunks:
        if not chunk.dictionary.equals(dictionaries[-1]):
            first += len(dictionaries[-1])
            dictionaries.append(chunk.dictionary)
        own = chunk.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        codes.append(np.where(own < 0, -1, own + first))
    return of_codes(
        np.concatenate(codes), read_categories(pa.chunked_array(dictionaries)), column.type.ordered
    )


def _periods(column: Any, frequency: str) -> Cells:
    """As pandas writes them in a CSV file, such as 2012-01."""
    try:
        import pandas
    except ImportError:
        raise BadCells("holds periods, which only pandas can read", fix="pip install pandas") from None
    ordinals = cells_of(_storage(column))
    distinct, codes = np.unique(ordinals.values, return_inverse=True)
    texts = [str(pandas.Period(ordinal=ordinal, freq=frequency)) for ordinal in distinct.tolist()]
    if ordinals.missing is not None:
        codes[ordinals.missing] = len(texts)
    return Cells("text", codes, texts=[*texts, ""], ordinals=ordinals)


def _intervals(column: Any, closed: str) -> Cells:
    """As pandas prints them, such as (0, 10]."""
    opening = "[" if closed in ("left", "both") else "("
    closing = "]" if closed in ("right", "both") else ")"
    bounds = _storage(column).to_pylist()
    return of_objects([f"{opening}{one['left']}, {one['right']}{closing}" if one else None for one in bounds])


def _in_logical_order(cells: Cells, kind: Any) -> Cells:
    """A tensor may be stored with its axes in another order than they have."""
    permutation = getattr(kind, "permutation", None)
    if not permutation or cells.width == 1:
        return cells
    places = np.arange(cells.width).reshape(kind.shape).transpose(permutation).ravel()
    if (np.diff(places) == 1).all():
        return cells
    missing = None if cells.missing is None else cells.missing[:, places]
    change = Change("has the axes of its tensors in their right order", START_AFRESH)
    return replace(cells, values=cells.values[:, places], missing=missing, change=change)


def data_columns(schema: Any, index: dict[str, int] | None = None) -> list[int]:
    """All but the index that pandas stores beside them."""
    levels = set((index_columns(schema) if index is None else index).values())
    return [position for position in range(len(schema)) if position not in levels]


def index_columns(schema: Any) -> dict[str, int]:
    """The name and the position of each of that index's levels."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    stored = {position: name for position, name in enumerate(schema.names) if name in index}
    names = [None if name.startswith("__index_level_") else name for name in stored.values()]
    return dict(zip(index_names(names), stored, strict=True))


def _mostly_differ(texts: Any) -> bool:
    """Whether most rows have a text of their own. Sorting them then takes far less room than a hash table."""
    if len(texts) < _MANY_ROWS:
        return False
    count = _SAMPLE_BY_ROOT * math.isqrt(len(texts))
    rows = np.unique(below(0, np.arange(count), len(texts)))
    sample, start = [], 0
    for chunk in texts.chunks:  # Arrow's own `take` would join them first
        own = rows[rows.searchsorted(start) : rows.searchsorted(start + len(chunk))]
        sample.append(chunk.take(own - start))
        start += len(chunk)
    counts = pc.value_counts(pa.concat_arrays(sample)).field("counts").to_numpy()
    return 2 * len(counts) > len(rows) and int(np.count_nonzero(counts > 1)) < _FEW_REPEATS


def _cells_of_ids(texts: Any) -> Cells:
    distinct, ranks = _distinct(texts.chunks)
    return Cells("text", ranks[:-1], texts=distinct, ordered=True)


def _text_cells(encoded: Any) -> Cells:
    """From chunks of codes. Neighbours may share a dictionary."""
    dictionaries: list[Any] = []
    firsts, count = [], 0
    for chunk in encoded.chunks:
        if not dictionaries or not _is_same(chunk.dictionary, dictionaries[-1]):
            dictionaries.append(chunk.dictionary)
            count += len(chunk.dictionary)
        firsts.append(count - len(chunk.dictionary))
    distinct, ranks = _distinct(dictionaries)
    codes, done = np.empty(len(encoded), np.int32), 0
    for chunk, first in zip(encoded.chunks, firsts, strict=True):
        indices = chunk.indices.fill_null(count - first).to_numpy()
        ranks[first:].take(indices, out=codes[done : done + len(chunk)], mode="clip")
        done += len(chunk)
    return Cells("text", codes, texts=distinct, ordered=True)


def _is_same(one: Any, other: Any) -> bool:
    """Comparing a large dictionary with itself for each of many chunks would take long."""

    def place(array: Any) -> list[int]:
        return [array.offset, len(array), *(buffer.address for buffer in array.buffers() if buffer)]

    return bool(place(one) == place(other) or one.equals(other))


def _distinct(chunks: Sequence[Any]) -> tuple[Sequence[str], Array]:
    """The distinct texts of some large strings, sorted; the rank of each; and last the rank of a null."""
    if sum(map(len, chunks)) >= _MANY_TEXTS:
        packed = _packed(chunks)
        if np.count_nonzero(packed.content) == len(packed.content):  # or else a text holds a 0
            joined, ranks = packed.distinct()
            return joined_texts.split(joined), ranks.astype(np.int32, copy=False)
    numbers = TextNumbers()
    codes = [numbers.numbers(chunk.fill_null("").to_pylist()) for chunk in chunks]
    codes.append(numbers.numbers([""]))
    texts, ranks = numbers.sorted()
    return texts, ranks.astype(np.int32).take(np.concatenate(codes))


def _packed(chunks: Sequence[Any]) -> PackedTexts:
    """With "" for nulls, and once more at the end."""
    contents, sizes = [], []
    for chunk in filter(len, chunks):
        filled = chunk.fill_null("") if chunk.null_count else chunk
        _, offsets, content = filled.buffers()
        bounds = np.frombuffer(offsets, np.int64, len(filled) + 1, 8 * filled.offset)
        contents.append(np.frombuffer(content or b"", np.uint8)[bounds[0] : bounds[-1]])
        sizes.append(narrow(np.diff(bounds), bounds[-1]))
    joined = contents[0] if len(contents) == 1 else np.concatenate(contents)
    all_sizes = np.concatenate([*sizes, np.zeros(1, np.int32)])
    return PackedTexts(joined, all_sizes.cumsum(dtype=np.int64) - all_sizes, all_sizes)


def is_string(kind: Any) -> bool:
    return kind.id in _STRING_TYPES


def is_list(kind: Any) -> bool:
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))
