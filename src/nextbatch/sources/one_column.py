"""A single column as a source, for values that the data has beside its x and y."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nextbatch.core.errors import DataError, shown
from nextbatch.core.schema import Column, Schema
from nextbatch.core.trees import Array
from nextbatch.sources.source import Source
from nextbatch.storage.spill import take_rows


class OneColumn(Source):
    in_memory = True

    def __init__(self, column: Column, values: Array) -> None:
        self.name, self.schema, self._values = column.name, Schema([column]), values

    def __len__(self) -> int:
        return len(self._values)

    def read(self, rows: Array, entries: Sequence[int]) -> list[Array]:
        return [take_rows(self._values, rows)]


def column_source(name: str, values: Sequence[Any], as_text: bool) -> Source:
    """For `with_column`: one value a row, such as the name of its file."""
    if not as_text and all(isinstance(value, int | float | np.number) for value in values):
        return OneColumn(Column(name), np.array(values))
    texts, codes = np.unique(np.array(list(map(str, values)), object), return_inverse=True)
    return OneColumn(Column(name, "text", texts=texts.tolist()), codes)


def array_as_column(name: str, parts: Iterable[Any], rows: int, where: str) -> Source:
    """A further array of an .npz or HDF5 file, from its part in each file."""
    # One of many values a row may be huge, and is not read.
    flat = [np.array(part[...]).ravel() if part.shape[1:] in ((), (1,)) else np.empty(0) for part in parts]
    values: Array = np.concatenate(flat)
    if len(values) != rows:
        cause = f"the array {shown(name)} does not have one value for each of the {rows:,} rows"
        raise DataError.of(cause, where=where, fix="name another array")
    if values.dtype.kind == "M":
        return OneColumn(Column(name, "date"), (values - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    if values.dtype.kind in "biuf":
        return OneColumn(Column(name, "boolean" if values.dtype == bool else "number"), values)
    texts = [text.decode(errors="backslashreplace") if isinstance(text, bytes) else text for text in values]
    return column_source(name, texts, as_text=True)
