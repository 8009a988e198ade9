"""What is learnt from the training data: how each array of x and y is made from named columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nextbatch.cells.categories import bucket
from nextbatch.core.counting import as_slice
from nextbatch.core.projection import Scaling
from nextbatch.core.schema import Schema
from nextbatch.core.trees import Array, Tree, leaves
from nextbatch.features.treatments import Missing, Scale, Treatments


@dataclass(frozen=True, eq=False)
class Logarithm:
    """After the Scaling, some slots become `(log1p(value) - shift) / divisor`."""

    places: Array  # among the array's slots
    shift: Array
    divisor: Array

    @property
    def digest(self) -> bytes:
        return b"log1p" + b"".join(values.tobytes() for values in vars(self).values())

    @np.errstate(invalid="ignore", divide="ignore")  # rows that are left out may hold anything
    def __call__(self, values: Array) -> None:
        """Change float64 rows in place."""
        places = as_slice(self.places)
        logarithms = values[:, places] + 1
        np.log(logarithms, out=logarithms)  # several times as quick as log1p, and within 1e-16 of it
        logarithms -= self.shift
        logarithms /= self.divisor
        values[:, places] = logarithms

    def undo(self, values: Array) -> None:
        values[:, self.places] = np.expm1(values[:, self.places] * self.divisor + self.shift)


class Padding(NamedTuple):
    """Of a ragged array."""

    value: float
    max_length: int | None
    longest: int  # of the rows that it was learnt from, for which a model may have been built


@dataclass(frozen=True, eq=False)
class ArrayRecipe:
    """How one array of x or y is made from named columns, whatever source they come from."""

    columns: Schema
    shape: tuple[int, ...]  # of one row
    dtype: np.dtype[Any]
    # For each column that is delivered as codes, the value of each code. None stands for a missing cell.
    categories: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    one_hot: frozenset[str] = frozenset()
    scaling: Scaling | None = None
    array_shape: tuple[int, ...] | None = None  # of a row, where the user passed an array
    # For a text or hashed column, what stood for "no value" in training: None for empty cells, and markers
    # such as "NA", which among words are categories. Readers disagree on those: pandas makes them all nulls.
    nulls: Mapping[str, Sequence[str | None]] = field(default_factory=dict)
    logarithm: Logarithm | None = None
    # The coded columns whose missing cells get a code: this one, or for None one that stands for just that.
    filled: Mapping[str, int | None] = field(default_factory=dict)
    tags: str | None = None  # what separates them in its one column, which is in `one_hot` too
    padding: Padding | None = None  # if it is ragged; all of the above is then about one step
    treatments: Treatments = field(default_factory=Treatments)  # what is still to be learnt; never saved

    @property
    def size(self) -> int:
        """How many values a row has. A one-hot column gives one for each category."""
        return self.columns.slot_count + sum(len(self.categories[name]) - 1 for name in self.one_hot)

    @property
    def names(self) -> list[str]:
        """The name of each value in a row."""
        if self.columns.slot_count == len(self.columns) and not self.one_hot:
            return list(self.columns.names)
        names = []
        for column in self.columns:
            if column.name in self.one_hot:
                values = self.categories[column.name]
                names += [f"{column.name}={'<missing>' if value is None else value}" for value in values]
            else:
                names += column.slot_names
        return names

    def takes_nulls(self) -> Array:
        """For each slot, whether a null needs no NaN there: it is a category, or a one-hot row of zeros."""
        takes = np.zeros(self.columns.slot_count, bool)
        for position in self.coded_columns:
            name = self.columns[position].name
            takes[self.columns.first_slots[position]] = name in self.one_hot or self.null_is_a_category(name)
        return takes

    def null_is_a_category(self, name: str) -> bool:
        """Whether training had no empty cell in this column, and one marker that a null can stand for."""
        return self.code_of_null(name) is not None

    def code_of_null(self, name: str) -> int | None:
        """The code or bucket of that marker, or None if there is no such one."""
        nulls = self.nulls.get(name, ())
        if len(nulls) != 1 or nulls[0] is None:
            return None
        buckets = self.columns[self.columns.names.index(name)].buckets
        if buckets:
            return bucket(nulls[0], buckets)
        categories = self.categories[name]
        return categories.index(nulls[0]) if nulls[0] in categories else len(categories)  # it was too rare

    def code_of_missing(self, name: str) -> float:
        """A null is the category that its marker was. Else filling makes it the last, or an unseen one."""
        code = self.code_of_null(name)
        if code is not None:
            return code
        if name not in self.filled:
            return np.nan
        if (mode := self.filled[name]) is not None:
            return mode
        if buckets := self.columns[self.columns.names.index(name)].buckets:
            return buckets
        categories = self.categories[name]
        return len(categories) - 1 if len(categories) and categories[-1] is None else len(categories)

    def knows_null(self, name: str) -> bool:
        """Whether training settled what a null in this column is: a missing cell, or one marker."""
        nulls = self.nulls.get(name, ())
        return None in nulls or len(nulls) == 1

    @cached_property
    def coded_columns(self) -> list[int]:
        """The positions of the columns that hold codes or buckets, which are never scaled."""
        hashed = self.columns.positions_of_kind("hash").tolist()
        if not self.categories:
            return list(hashed)
        named = [position for position, name in enumerate(self.columns.names) if name in self.categories]
        return sorted({*hashed, *named})

    @property
    def cardinalities(self) -> dict[str, int]:
        """How many codes each column can give, in any data."""
        counts = {}
        for column in map(self.columns.__getitem__, self.coded_columns):
            if column.name in self.one_hot:
                continue
            if column.buckets:
                counts[column.name] = column.buckets + (self.code_of_missing(column.name) == column.buckets)
            else:
                counts[column.name] = len(self.categories[column.name]) + 1
        return counts

    @property
    def rescaled(self) -> Array:
        """For each slot of the columns, whether the values that are present change."""
        changed = np.zeros(self.columns.slot_count, bool) if self.scaling is None else self.scaling.rescaled
        if self.logarithm is not None:
            changed[self.logarithm.places] = True
        return changed

    @property
    def is_centred(self) -> bool:
        """Whether it is scaled by statistics that move its values towards 0."""
        return any(part is not None and part.shift.any() for part in (self.scaling, self.logarithm))

    @property
    def coded_slots(self) -> Array:
        """For each slot of the columns, whether it is a code."""
        coded = np.zeros(self.columns.slot_count, bool)
        coded[self.columns.slots(self.coded_columns)] = True
        return coded


@dataclass(frozen=True, eq=False)
class RecipeData:
    """All that a Recipe holds. The Recipe itself adds what users do with it."""

    x: Tree[ArrayRecipe]
    y: Tree[ArrayRecipe]
    class_count: int | None  # if the label is a whole number from 0 up, the highest plus 1
    unnamed_columns: int
    cell_options: Mapping[str, Any]  # the options of `load` that say how cells are written
    # These options are kept as they were given. The arrays have what follows from them.
    scale: Scale = None
    missing: Missing = None
    scale_label: Scale = None
    min_count: int | None = None
    horizons: int = 0  # if it is that of windows whose labels have an axis of steps, how many
    inferred: Mapping[str, Any] = field(default_factory=dict)  # what reading worked out by itself
    first_release: bool = False  # learnt by release 0.1.0, whose rules for texts it keeps

    @property
    def options(self) -> dict[str, Any]:
        """Those of `load` that prepare values, as far as they were given."""
        names = ("scale", "missing", "scale_label", "min_count")
        options = {name: getattr(self, name) for name in names}
        options["tags"] = self.y.tags if isinstance(self.y, ArrayRecipe) else None
        return {name: value for name, value in options.items() if value is not None}


def classes_of(recipe: RecipeData) -> list[Any] | None:
    """What each label stands for, if there is one label a row and nextbatch has numbered it."""
    y = recipe.y
    if not isinstance(y, ArrayRecipe) or len(y.columns) > 1 or not y.categories:
        return None
    return list(y.categories[y.columns[0].name])


def column_names(arrays: Tree[ArrayRecipe]) -> list[str]:
    return [name for array in leaves(arrays) for name in array.columns.names]
