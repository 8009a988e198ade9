"""Everything that was learnt from the training data, to apply to other data or to keep as JSON."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from nextbatch.core.errors import DataError
from nextbatch.core.schema import Column, Scaling
from nextbatch.core.trees import Array, Tree, leaves
from nextbatch.features.decoding import decode
from nextbatch.features.output import Output
from nextbatch.features.preparation import Missing, Scale, is_filling

FORMAT = "nextbatch recipe"
VERSION = 1


@dataclass(frozen=True, eq=False)
class Recipe:
    """The columns, types, codes, classes and statistics of a Dataset. `load(..., like=recipe)` applies it."""

    x: Tree[Output]
    y: Tree[Output]
    scale: Scale
    missing: Missing
    binary: bool  # the labels are numbers, all 0 or 1
    unnamed_columns: int
    spelling: Mapping[str, Any]  # the options of `load` that say how cells are written

    @property
    def fills(self) -> bool:
        return is_filling(self.missing)

    @property
    def classes(self) -> list[Any] | None:
        if not isinstance(self.y, Output) or len(self.y.columns) > 1 or not self.y.categories:
            return None
        return list(self.y.categories[self.y.columns[0].name])

    def decode(self, predictions: Any, *, logits: bool | None = None) -> Array:
        """Labels as the data spells them, from indices, or from a model's scores or probabilities.

        One score a row is taken for a probability if all lie in 0..1, else for a logit; `logits=` says which.
        """
        if not isinstance(self.y, Output) or sum(self.y.widths) > 1:
            raise DataError.of("decode() needs data with one label a row", fix="load(..., label=...)")
        classes = [0, 1] if self.binary and self.classes is None else self.classes
        return decode(predictions, classes, logits)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as versioned JSON, for `load(..., like=path)`."""
        content = {"format": FORMAT, "version": VERSION, **vars(self)}
        content |= {"x": _tree_to_json(self.x), "y": _tree_to_json(self.y)}
        target = Path(path).expanduser()
        unfinished = target.with_name(f"{target.name}.{os.getpid()}.tmp")
        try:
            unfinished.write_text(json.dumps(content, allow_nan=False) + "\n", encoding="utf-8")
            unfinished.replace(target)
        finally:
            unfinished.unlink(missing_ok=True)

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "Recipe":
        fix = 'like=train, or the file that train.recipe.save("recipe.json") wrote'
        try:
            content = json.loads(Path(path).expanduser().read_bytes())
            if content["format"] != FORMAT:
                raise ValueError("its format is another")
            if content["version"] <= VERSION:
                x, y = _tree_from_json(content["x"]), _tree_from_json(content["y"])
                return cls(x, y, *(content[field.name] for field in fields(cls)[2:]))
        except OSError as error:
            raise DataError.of(
                f"the recipe cannot be read: {error.strerror}", where=str(path), fix=fix
            ) from error
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise DataError.of("this is not a recipe, or it is damaged", where=str(path), fix=fix) from error
        found = f"the recipe has version {content['version']}, and this release reads up to {VERSION}"
        raise DataError.of(found, where=str(path), fix="upgrade nextbatch")

    def __repr__(self) -> str:
        features = sum(sum(output.widths) for output in leaves(self.x))
        return f"Recipe({features} features, scale={self.scale!r}, missing={self.missing!r})"


def _tree_to_json(tree: Tree[Output]) -> dict[str, Any] | None:
    if tree is None:
        return None
    form = "dict" if isinstance(tree, dict) else "tuple" if isinstance(tree, tuple) else "array"
    keys = list(tree) if isinstance(tree, dict) else None
    return {"form": form, "keys": keys, "arrays": [_output_to_json(output) for output in leaves(tree)]}


def _tree_from_json(content: Mapping[str, Any] | None) -> Tree[Output]:
    if content is None:
        return None
    outputs = [_output_from_json(output) for output in content["arrays"]]
    if content["form"] == "dict":
        return dict(zip(content["keys"], outputs, strict=True))
    return tuple(outputs) if content["form"] == "tuple" else outputs[0]


def _output_to_json(output: Output) -> dict[str, Any]:
    def finite(values: Array) -> list[float | None]:
        return [None if math.isnan(value) else value for value in values.tolist()]

    return {
        "columns": [
            {"name": c.name, "kind": c.kind, "width": c.width, "buckets": c.buckets} for c in output.columns
        ],
        "shape": output.shape,
        "array_shape": output.array_shape,
        "dtype": output.dtype.name,
        "categories": {name: list(values) for name, values in output.categories.items()},
        "one_hot": sorted(output.one_hot),
        "scaling": output.scaling and {name: finite(values) for name, values in vars(output.scaling).items()},
    }


def _output_from_json(content: Mapping[str, Any]) -> Output:
    columns = [Column(**column) for column in content["columns"]]
    slots = sum(column.width for column in columns)

    def per_slot(values: Sequence[float | None]) -> Array:
        return np.array(values, np.float64).reshape(slots)

    scaling = content["scaling"] and Scaling(
        **{name: per_slot(values) for name, values in content["scaling"].items()}
    )
    output = Output(
        columns,
        tuple(content["shape"]),
        np.dtype(content["dtype"]),
        content["categories"],
        frozenset(content["one_hot"]),
        scaling,
        content["array_shape"] and tuple(content["array_shape"]),
    )
    if math.prod(output.shape) != sum(output.widths) or output.dtype.kind not in "biufc":
        raise ValueError("its shape or dtype does not suit its columns")
    return output
