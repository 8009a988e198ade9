"""`min_count=`: categories that are rare in the training rows get the code of unseen ones."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nextbatch.core.errors import DataError, Fix, shown
from nextbatch.core.projection import Projection
from nextbatch.core.schema import Column
from nextbatch.core.trees import Array
from nextbatch.features.order_statistics import value_counts
from nextbatch.features.recipe import ArrayRecipe
from nextbatch.sources.selection import Selection

_MOST_ONE_HOT = 100_000


def without_rare_categories(array: ArrayRecipe, training: Selection, min_count: int) -> ArrayRecipe:
    columns = map(array.columns.__getitem__, array.coded_columns)
    names = [column.name for column in columns if column.name in array.categories and not column.buckets]
    slots = training.schema.slots([training.schema.names.index(name) for name in names])
    if not len(slots):
        return array
    categories = dict(array.categories)
    are_large = training.source.ranges(slots).rounds64
    for dtype, own in ((np.float64, slots[~are_large]), (np.int64, slots[are_large])):
        tallies = value_counts(training, Projection(own, np.dtype(dtype))) if len(own) else []
        for slot, (values, counts) in zip(own, tallies, strict=True):
            column = training.schema.column_at(slot)
            common = _as_categories(column, categories[column.name], values[counts >= min_count])
            if not common:
                raise DataError.of(
                    f"no value of column {shown(column.name)} comes {min_count} times in the training rows",
                    where=training.name,
                    fix=Fix({"drop": [column.name]}, ", or a lower min_count="),
                )
            has_code_for_missing = categories[column.name][-1] is None
            if has_code_for_missing and len(training) * column.width - counts.sum() >= min_count:
                common.append(None)
            categories[column.name] = common
    fewer = replace(array, categories=categories)
    refuse_wide_one_hot(fewer, training.name)
    if fewer.size == array.size:
        return fewer
    if array.shape != (array.size,):
        cause = "shape= fixes the size of a row, but min_count= changes how many one-hot features it has"
        raise DataError.of(cause, fix="leave out shape=")
    return replace(fewer, shape=(fewer.size,))


def refuse_wide_one_hot(array: ArrayRecipe, where: str) -> None:
    for name in array.one_hot:
        if (count := len(array.categories[name])) > _MOST_ONE_HOT:
            cause = f"one-hot rows for the {count:,} values of column {shown(name)} would be too wide"
            raise DataError.of(cause, where=where, fix=Fix({"hash": {name: 1000}}, ", or keep codes"))


def _as_categories(column: Column, categories: Sequence[Any], values: Array) -> list[Any]:
    if column.kind == "text":
        return list(map(column.texts.__getitem__, values.astype(np.int64).tolist()))
    kept = set(values.tolist())
    return [category for category in categories if category in kept]
