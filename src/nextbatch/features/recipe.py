"""The recipe: all that was learnt from the training data, to apply to other data or to keep as JSON."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from nextbatch.cells.categories import bucket
from nextbatch.core.errors import DataError, Fix
from nextbatch.core.projection import Scaling
from nextbatch.core.schema import Column, ColumnRun, Entry, NumberedNames, Schema
from nextbatch.core.trees import Array, Tree, leaves
from nextbatch.sources.array_values import as_array

FORMAT = "nextbatch recipe"
VERSION = 2

_LONGEST_FIXED = 64  # characters

Scale: TypeAlias = Literal["standard", "minmax"] | float | None
Missing: TypeAlias = Literal["mean", "drop"] | float | None


def is_filling(missing: Missing) -> bool:
    return missing not in (None, "drop")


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
    padding: Padding | None = None  # if it is ragged; all of the above is then about one step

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
        return categories.index(nulls[0]) if nulls[0] in categories else None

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
    def coded_slots(self) -> Array:
        """For each slot of the columns, whether it is a code."""
        coded = np.zeros(self.columns.slot_count, bool)
        coded[self.columns.slots(self.coded_columns)] = True
        return coded


@dataclass(frozen=True, eq=False)
class Recipe:
    """What a Dataset learnt from its training rows: columns, types, codes, classes and statistics.

    Other data must be prepared in just the same way before a model sees it. `data.recipe` gives the recipe,
    and `nextbatch.load(other, like=recipe)` applies it.

    Example:
        >>> train = nextbatch.load([[10.0], [20.0], [30.0]], scale="minmax")
        >>> nextbatch.load([[15.0]], like=train.recipe)[0]
        (array([0.25], dtype=float32), None)
    """

    x: Tree[ArrayRecipe]
    y: Tree[ArrayRecipe]
    scale: Scale
    missing: Missing
    class_count: int | None  # if the label is a whole number from 0 up, the highest plus 1
    unnamed_columns: int
    cell_options: Mapping[str, Any]  # the options of `load` that say how cells are written
    inferred: Mapping[str, Any] = field(default_factory=dict)  # what reading worked out by itself
    first_release: bool = False  # learnt by release 0.1.0, whose rules for texts it keeps

    def decode(self, predictions: Any, *, logits: bool = False) -> Array:
        """Turn a model's predictions back into labels as the data spells them.

        Args:
            predictions: A class number for each sample, or a row of scores or probabilities for each. For
                ragged labels, each step of each sample has one, with the classes on the last axis.
            logits: Matters only for two classes and one score a sample. That score is a probability, unless
                this says that it is a logit.

        Example:
            >>> data = nextbatch.load([[1.0], [2.0], [3.0]], ["cat", "dog", "eel"])
            >>> data.recipe.decode([[0.1, 0.2, 0.7], [0.8, 0.1, 0.1]]).tolist()
            ['eel', 'cat']
        """
        if not isinstance(self.y, ArrayRecipe) or self.y.size > 1:
            fix = Fix("load(..., ", {"label": ...}, ")")
            raise DataError.of("decode() needs data with one label a row", fix=fix)
        classes = classes_of(self)
        if classes is None and self.class_count in (1, 2):
            classes = [0, 1]
        if self.y.padding is None:
            return _decode(predictions, classes, logits)
        steps = np.atleast_2d(as_array(predictions, "predictions"))
        return _decode(steps.reshape(-1, *steps.shape[2:]), classes, logits).reshape(steps.shape[:2])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the recipe to a JSON file, which every later release of nextbatch opens.

        Args:
            path: The file to write. `nextbatch.load(other, like=path)` reads it.

        Example:
            >>> nextbatch.load([[10.0], [30.0]], scale="minmax").recipe.save("recipe.json")
            >>> nextbatch.load([[20.0]], like="recipe.json")[0]
            (array([0.5], dtype=float32), None)
        """
        content = {
            "format": FORMAT,
            "version": VERSION,
            "x": _tree_to_json(self.x),
            "y": _tree_to_json(self.y),
            "scale": self.scale,
            "missing": self.missing,
            "class_count": self.class_count,
            "unnamed_columns": self.unnamed_columns,
            "cell_options": self.cell_options,
            "inferred": self.inferred,
            "first_release": self.first_release,
        }
        target = Path(path).expanduser()
        unfinished = target.with_name(f"{target.name}.{os.getpid()}.tmp")
        try:
            unfinished.write_text(json.dumps(content, allow_nan=False) + "\n", encoding="utf-8")
            unfinished.replace(target)
        finally:
            unfinished.unlink(missing_ok=True)

    def __repr__(self) -> str:
        features = sum(array.size for array in leaves(self.x))
        return f"Recipe({features} features, scale={self.scale!r}, missing={self.missing!r})"


def classes_of(recipe: Recipe) -> list[Any] | None:
    """What each label stands for, if there is one label a row and nextbatch has numbered it."""
    y = recipe.y
    if not isinstance(y, ArrayRecipe) or len(y.columns) > 1 or not y.categories:
        return None
    return list(y.categories[y.columns[0].name])


def column_names(arrays: Tree[ArrayRecipe]) -> list[str]:
    return [name for array in leaves(arrays) for name in array.columns.names]


def read_recipe(path: str | os.PathLike[str]) -> Recipe:
    fix = Fix.described('like=train, or the file that train.recipe.save("recipe.json") wrote', {"like": ...})
    try:
        content = json.loads(Path(path).expanduser().read_bytes())
        if content["format"] != FORMAT:
            raise ValueError("its format is another")
        if content["version"] == 1:
            content = _from_version_1(content)
        if content["version"] == VERSION:
            return Recipe(
                x=_tree_from_json(content["x"]),
                y=_tree_from_json(content["y"]),
                scale=content["scale"],
                missing=content["missing"],
                class_count=content["class_count"],
                unnamed_columns=content["unnamed_columns"],
                cell_options=content["cell_options"],
                inferred=content["inferred"],
                first_release=content["first_release"],
            )
    except OSError as error:
        raise DataError.of(
            f"the recipe cannot be read: {error.strerror}", where=str(path), fix=fix
        ) from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise DataError.of("this is not a recipe, or it is damaged", where=str(path), fix=fix) from error
    cause = f"the recipe has version {content['version']}, and this release reads up to {VERSION}"
    raise DataError.of(cause, where=str(path), fix="upgrade nextbatch")


def _from_version_1(content: dict[str, Any]) -> dict[str, Any]:
    for tree in filter(None, (content["x"], content["y"])):
        for array in tree["arrays"]:
            array["nulls"] = {}
    return content | {
        "version": 2,
        "cell_options": content["spelling"],
        "class_count": 2 if content["binary"] else None,
        "inferred": {},
        "first_release": True,
    }


def _decode(predictions: Any, classes: Sequence[Any] | None, logits: bool) -> Array:
    values = np.atleast_1d(as_array(predictions, "predictions"))
    if values.dtype.kind not in "biuf" or values.ndim > 2 or np.isnan(values).any():
        cause = f"predictions must be rows of numbers with no NaN, not {values.dtype} {values.shape}"
        raise DataError.of(cause, fix="pass the model's output for a batch")
    scores_a_row = values.shape[1] if values.ndim == 2 else 1
    if scores_a_row > 1:
        if classes is not None and scores_a_row < len(classes):
            cause = f"the predictions have {scores_a_row} scores a row, but there are {len(classes)} classes"
            raise DataError.of(cause, fix="decode with the recipe of the data that the model was trained on")
        values = values.argmax(axis=1)
    values = values.reshape(len(values))
    if classes is None:
        return values
    if len(classes) == 2 and values.dtype.kind == "f":
        outside = (values < 0) | (values > 1)
        if outside.any() and not logits:
            raise DataError.of(
                f"the score {values[outside][0]:g} is no probability, since it lies outside 0..1",
                where=f"row {outside.argmax()}",
                fix="decode(predictions, logits=True), for every batch, if the model ends without a sigmoid",
            )
        values = values > (0 if logits else 0.5)
    unknown = (values < 0) | (values >= len(classes)) | (values % 1 != 0)
    if unknown.any():
        raise DataError.of(
            f"{values[unknown][0]} is not the index of one of the {len(classes)} classes",
            where=f"row {unknown.argmax()}",
            fix="pass indices, or scores with a row a sample (for one sample, scores[None])",
        )
    are_of_one_type = len(set(map(type, classes))) == 1
    # In an array of strings, each is as long as the longest.
    are_short = all(len(name) <= _LONGEST_FIXED for name in classes if isinstance(name, str))
    return np.array(classes, None if are_of_one_type and are_short else object)[values.astype(np.int64)]


def _tree_to_json(tree: Tree[ArrayRecipe]) -> dict[str, Any] | None:
    if tree is None:
        return None
    arrays = [_array_to_json(array) for array in leaves(tree)]
    if isinstance(tree, dict):
        return {"form": "dict", "keys": list(tree), "arrays": arrays}
    return {"form": "tuple" if isinstance(tree, tuple) else "array", "keys": None, "arrays": arrays}


def _tree_from_json(content: Mapping[str, Any] | None) -> Tree[ArrayRecipe]:
    if content is None:
        return None
    arrays = [_array_from_json(array) for array in content["arrays"]]
    if content["form"] == "dict":
        return dict(zip(content["keys"], arrays, strict=True))
    return tuple(arrays) if content["form"] == "tuple" else arrays[0]


def _array_to_json(array: ArrayRecipe) -> dict[str, Any]:
    scaling = None
    if array.scaling is not None:
        scaling = {
            name: [None if math.isnan(value) else value for value in values.tolist()]
            for name, values in vars(array.scaling).items()
        }
    content = {
        "columns": [column for entry in array.columns.entries for column in _entry_to_json(entry)],
        "shape": array.shape,
        "array_shape": array.array_shape,
        "dtype": array.dtype.name,
        "categories": {name: list(values) for name, values in array.categories.items()},
        "nulls": array.nulls,
        "one_hot": sorted(array.one_hot),
        "scaling": scaling,
    }
    return content if array.padding is None else content | {"padding": array.padding._asdict()}


def _entry_to_json(entry: Entry) -> list[dict[str, Any]]:
    if isinstance(entry, ColumnRun) and entry.is_vast_matrix:
        return [{"numbered": [int(entry.names[0]), int(entry.names[-1]) + 1]}]
    return [
        {"name": column.name, "kind": column.kind, "width": column.width, "buckets": column.buckets}
        for column in Schema([entry])
    ]


def _schema_from_json(columns: Sequence[Mapping[str, Any]]) -> Schema:
    entries: list[Entry] = []
    for are_runs, alike in groupby(columns, lambda column: "numbered" in column):
        if are_runs:
            entries += [ColumnRun(NumberedNames(range(*run["numbered"]))) for run in alike]
        else:
            entries += Schema.of(Column(**column) for column in alike).entries
    return Schema(entries)


def _array_from_json(content: Mapping[str, Any]) -> ArrayRecipe:
    columns = _schema_from_json(content["columns"])
    scaling = None
    if content["scaling"] is not None:
        per_slot = {
            name: np.array(values, np.float64).reshape(columns.slot_count)
            for name, values in content["scaling"].items()
        }
        scaling = Scaling(**per_slot)
    array = ArrayRecipe(
        columns,
        tuple(content["shape"]),
        np.dtype(content["dtype"]),
        categories=content["categories"],
        nulls=content["nulls"],
        one_hot=frozenset(content["one_hot"]),
        scaling=scaling,
        array_shape=None if content["array_shape"] is None else tuple(content["array_shape"]),
        padding=Padding(**content["padding"]) if "padding" in content else None,
    )
    if math.prod(array.shape) != array.size or array.dtype.kind not in "biufc":
        raise ValueError("its shape or dtype does not suit its columns")
    return array
