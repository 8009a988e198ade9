"""A table's cells as lists of any length, for `pad=`."""

from collections.abc import Callable

import numpy as np

from nextbatch.cells import numerals, ragged_lists
from nextbatch.cells.text_column import sample_of
from nextbatch.core.options import ReadOptions
from nextbatch.core.trees import Array
from nextbatch.sources.list_columns import Lists
from nextbatch.sources.tables.parts import BadCells, Cells


def are_lists(cells: Cells, options: ReadOptions) -> bool:
    if cells.kind != "text" or cells.is_categorical or options.pad is None:
        return cells.kind == "list"
    return ragged_lists.are_lists(sample_of(cells.texts), numerals.infer_marks((), options))


def as_lists(cells: Cells, options: ReadOptions, where: Callable[[int], str]) -> Lists:
    """A missing list is an empty one, and a single number a list of one."""
    if cells.items is not None:
        return Lists(np.maximum(cells.values, 0), _steps(cells.items), where)
    if cells.kind == "text":
        texts = np.array(list(cells.texts), object)[cells.values].tolist()
        try:
            return Lists(
                *ragged_lists.read(texts, numerals.infer_marks((), options), options.na_values), where
            )
        except ragged_lists.BadList as bad:
            raise BadCells(bad.cause, bad.row, "correct the cell") from None
    rows = _steps(cells).reshape(len(cells.values), -1)
    is_present = (rows == rows).any(axis=1)
    return Lists(is_present * cells.width, rows[is_present].ravel(), where)


def _steps(items: Cells) -> Array:
    if items.kind == "text":
        words: Array = np.array(list(items.texts), object)[items.values]
        return words
    if items.kind == "date":
        raise BadCells("holds dates, where lists of numbers are expected")
    if items.missing is not None and items.missing.any():
        return np.where(items.missing, np.nan, items.values)
    return items.values
