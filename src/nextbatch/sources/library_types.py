"""Tells the objects of other libraries by the names of their classes, without importing them."""

from collections.abc import Mapping, Sequence
from datetime import date
from functools import lru_cache
from numbers import Number
from types import NoneType
from typing import Any

import numpy as np

_TABLE_LIBRARIES = ("pandas", "polars", "pyarrow", "narwhals", "modin", "cudf")
_TABLE_CLASSES = ("DataFrame", "LazyFrame", "Table", "RecordBatch")
_CHUNKING_LIBRARIES = ("h5py", "zarr")
# NumPy reads these as arrays, in one step.
_PLAIN_LIBRARIES = ("builtins", "array", "collections")
_ARRAY_MARKS = ("__array__", "__array_interface__", "__array_struct__", "toarray")
_PLAIN_VALUES = (Number, str, NoneType, np.generic, date)

MOST_INPUTS = 64  # of a model, in one list or tuple


class Records(dict[str, list[Any]]):
    """The columns of a list of dicts, which are a table that needs no library."""

    @classmethod
    def of(cls, rows: Sequence[dict[Any, Any]]) -> "Records | None":
        """None unless all have the same texts as keys, and plain values."""
        keys = rows[0].keys()
        if not keys or set(map(type, keys)) != {str} or any(row.keys() != keys for row in rows):
            return None
        columns = cls({key: [row[key] for row in rows] for key in keys})
        kinds = {kind for cells in columns.values() for kind in set(map(type, cells))}
        return columns if all(issubclass(kind, _PLAIN_VALUES) for kind in kinds) else None


def is_from(given: Any, *libraries: str, named: tuple[str, ...] | None = None) -> bool:
    """Whether its class, or one above it, is from one of these libraries and has one of these names."""
    kind: type = type(given)
    return _inherits(kind, libraries, named)


@lru_cache  # every `load` asks several times, and mostly about the same few classes
def _inherits(kind: type, libraries: tuple[str, ...], named: tuple[str, ...] | None) -> bool:
    return any(
        (named is None or base.__name__ in named) and base.__module__.partition(".")[0] in libraries
        for base in kind.__mro__
    )


def is_table(given: Any) -> bool:
    return isinstance(given, Records) or is_from(given, *_TABLE_LIBRARIES, named=_TABLE_CLASSES)


def has_index(given: Any) -> bool:
    return is_from(given, "pandas", named=("Series", "DataFrame"))


def is_image(given: Any) -> bool:
    return is_from(given, "PIL", named=("Image",))


def is_chunked_array(given: Any) -> bool:
    return is_from(given, *_CHUNKING_LIBRARIES, named=("Dataset", "Array"))


def is_group_of_arrays(given: Any) -> bool:
    return is_from(given, *_CHUNKING_LIBRARIES, named=("Group",))


def is_dataset(given: Any) -> bool:
    """It has `__len__` and `__getitem__`, and is nothing more particular."""
    kind = type(given)
    if not hasattr(kind, "__len__") or not hasattr(kind, "__getitem__"):
        return False
    if isinstance(given, list | tuple | str | bytes | Mapping) or kind.__module__ in _PLAIN_LIBRARIES:
        return False
    return not any(hasattr(kind, mark) for mark in _ARRAY_MARKS) and not is_table(given)


def is_hugging_face(given: Any) -> bool:
    """A Dataset of that library itself. A subclass may have code of its own."""
    return type(given).__name__ == "Dataset" and type(given).__module__ == "datasets.arrow_dataset"


def table_of_hugging_face(given: Any, memory: int) -> Any:
    """Its Arrow table, if that is all there is to it: one plain value a cell, and no code to run."""
    if not is_hugging_face(given) or given.data.nbytes > memory:
        return None
    settings = given.format
    if settings["type"] == "custom" or settings["format_kwargs"]:
        return None
    columns = given.column_names if settings["output_all_columns"] else settings["columns"]
    if any(type(given.features[name]).__name__ not in ("Value", "ClassLabel") for name in columns):
        return None
    return given.with_format("arrow", columns=columns)[:]
