"""Labels as one-hot rows, for `one_hot=True` in `batches`, `next_batch` and `arrays`."""

from dataclasses import replace

import numpy as np

from nextbatch.core.errors import DataError, Fix
from nextbatch.core.trees import Array
from nextbatch.features.recipe import ArrayRecipe, RecipeData, classes_of
from nextbatch.sources.source import Source

_MOST_CLASSES = 100_000  # a higher label is an id or an amount
_NOT_CLASS_NUMBERS = Fix(
    "if each value is a class, load(..., ",
    {"classes": "sorted"},
    "); if they are amounts, leave out one_hot=",
)


def count_classes(source: Source, slots: Array) -> int | None:
    """The highest label plus 1, if there is one label a row and it is always a whole number from 0 up."""
    if len(slots) != 1 or source.is_sampled(slots):
        return None
    dtype = source.schema.column_at(slots[0]).dtype
    if dtype is not None and dtype.kind == "c":
        return None
    ranges = source.ranges(slots)
    if ranges.fractional[0] or not 0 <= ranges.low[0] <= ranges.high[0]:
        return None
    return int(ranges.high[0]) + 1


def one_hot_recipe(recipe: RecipeData, source: Source) -> ArrayRecipe:
    """All parts of a split, and all data that is read `like=` it, get rows of the same width."""
    labels = recipe.y
    assert isinstance(labels, ArrayRecipe)
    name = labels.columns[0].name
    if classes_of(recipe) is None:
        slots = source.schema.slots(source.schema.positions(labels.columns))
        if source.is_sampled(slots):
            raise DataError.of(
                "one_hot=True needs the number of classes, and only reading every row would tell it",
                fix=Fix("name them: load(..., ", Fix.described("classes=range(10)", {"classes": ...}), ")"),
            )
        count = _checked_count(count_classes(source, slots), recipe.class_count)
        labels = replace(labels, categories={name: range(count)})
    width = len(labels.categories[name])
    if labels.padding is not None:
        labels = replace(labels, padding=labels.padding._replace(value=0))  # a step of no class
    return replace(labels, one_hot=frozenset([name]), shape=(width,), dtype=np.dtype(np.float32))


def _checked_count(own: int | None, trained: int | None) -> int:
    if own is None:
        raise DataError.of(
            "one_hot=True needs classes that count from 0, but some labels are negative or fractional",
            fix=_NOT_CLASS_NUMBERS,
        )
    count = trained or own
    if own > count:
        raise DataError.of(
            f"the data has the label {own - 1}, but the labels of training end at {count - 1}",
            fix=f"load the training data with classes=range({own}), so that it has them all",
        )
    if count > _MOST_CLASSES:
        raise DataError.of(
            f"one_hot=True would give y {count:,} columns, since the highest label is {count - 1:,}",
            fix=_NOT_CLASS_NUMBERS,
        )
    return count
