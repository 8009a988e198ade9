"""A recipe as versioned JSON."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from nextbatch.core.errors import DataError, Fix
from nextbatch.core.projection import Scaling
from nextbatch.core.schema import Column, ColumnRun, Entry, NumberedNames, Schema
from nextbatch.core.trees import Tree, leaves
from nextbatch.features.recipe import ArrayRecipe, Logarithm, Padding, RecipeData

FORMAT = "nextbatch recipe"
VERSION = 2

_PLAIN_FIELDS = [field.name for field in fields(RecipeData) if field.name not in ("x", "y")]


def write_recipe(recipe: RecipeData, path: str | os.PathLike[str]) -> None:
    content = {
        "format": FORMAT,
        "version": VERSION,
        "x": _tree_to_json(recipe.x),
        "y": _tree_to_json(recipe.y),
    }
    content |= {name: getattr(recipe, name) for name in _PLAIN_FIELDS}
    target = Path(path).expanduser()
    unfinished = target.with_name(f"{target.name}.{os.getpid()}.tmp")
    try:
        unfinished.write_text(json.dumps(content) + "\n", encoding="utf-8")
        unfinished.replace(target)
    finally:
        unfinished.unlink(missing_ok=True)


def read_recipe(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The fields of a RecipeData."""
    fix = Fix.described('like=train, or the file that train.recipe.save("recipe.json") wrote', {"like": ...})
    try:
        content = json.loads(Path(path).expanduser().read_bytes())
        if content["format"] != FORMAT:
            raise ValueError("its format is another")
        if content["version"] == 1:
            content = _from_version_1(content)
        if content["version"] == VERSION:
            arrays = {"x": _tree_from_json(content["x"]), "y": _tree_from_json(content["y"])}
            return arrays | {name: content[name] for name in _PLAIN_FIELDS}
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
        fills = tree is content["x"] and content["missing"] not in (None, "drop")
        for array in tree["arrays"]:
            hashed = [column["name"] for column in array["columns"] if column["kind"] == "hash"]
            filled = dict.fromkeys([*array["categories"], *hashed]) if fills else {}
            array |= {"nulls": {}, "filled": filled, "logarithm": None, "tags": None, "padding": None}
    return content | {
        "version": 2,
        "cell_options": content["spelling"],
        "class_count": 2 if content["binary"] else None,
        "scale_label": None,
        "min_count": None,
        "horizons": 0,
        "inferred": {},
        "first_release": True,
    }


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
    return {
        "columns": [column for entry in array.columns.entries for column in _entry_to_json(entry)],
        "shape": array.shape,
        "array_shape": array.array_shape,
        "dtype": array.dtype.name,
        "categories": {name: list(values) for name, values in array.categories.items()},
        "nulls": array.nulls,
        "one_hot": sorted(array.one_hot),
        "filled": array.filled,
        "tags": array.tags,
        "scaling": _statistics_to_json(array.scaling),
        "logarithm": _statistics_to_json(array.logarithm),
        "padding": None if array.padding is None else array.padding._asdict(),
    }


def _statistics_to_json(statistics: Scaling | Logarithm | None) -> dict[str, list[float | None]] | None:
    if statistics is None:
        return None
    return {
        name: [None if math.isnan(value) else value for value in values.tolist()]
        for name, values in vars(statistics).items()
    }


def _statistics_from_json(content: Mapping[str, Any], count: int) -> dict[str, Any]:
    return {name: np.array(values, np.float64).reshape(count) for name, values in content.items()}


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
    scaling = logarithm = None
    if content["scaling"] is not None:
        scaling = Scaling(**_statistics_from_json(content["scaling"], columns.slot_count))
    if content["logarithm"] is not None:
        places = np.arange(columns.slot_count)[content["logarithm"]["places"]]
        logarithm = Logarithm(**_statistics_from_json(content["logarithm"], len(places)) | {"places": places})
    array = ArrayRecipe(
        columns,
        tuple(content["shape"]),
        np.dtype(content["dtype"]),
        categories=content["categories"],
        nulls=content["nulls"],
        one_hot=frozenset(content["one_hot"]),
        scaling=scaling,
        array_shape=None if content["array_shape"] is None else tuple(content["array_shape"]),
        logarithm=logarithm,
        filled=content["filled"],
        tags=content["tags"],
        padding=None if content["padding"] is None else Padding(**content["padding"]),
    )
    if math.prod(array.shape) != array.size or array.dtype.kind not in "biufc":
        raise ValueError("its shape or dtype does not suit its columns")
    return array
