"""Tells the objects of other libraries by the names of their classes, without importing them."""

from collections.abc import Mapping
from typing import Any

_TABLE_LIBRARIES = ("pandas", "polars", "pyarrow", "narwhals", "modin", "cudf")
_TABLE_CLASSES = ("DataFrame", "LazyFrame", "Table", "RecordBatch")
_CHUNKING_LIBRARIES = ("h5py", "zarr")
# NumPy reads these as arrays, in one step.
_PLAIN_LIBRARIES = ("builtins", "array", "collections")
_ARRAY_MARKS = ("__array__", "__array_interface__", "__array_struct__", "toarray")


def is_from(given: Any, *libraries: str, named: tuple[str, ...] | None = None) -> bool:
    """Whether its class, or one above it, is from one of these libraries and has one of these names."""
    return any(
        (named is None or kind.__name__ in named) and kind.__module__.partition(".")[0] in libraries
        for kind in type(given).__mro__
        if kind is not object
    )


def is_table(given: Any) -> bool:
    return is_from(given, *_TABLE_LIBRARIES, named=_TABLE_CLASSES)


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
