"""The Recipe as users hold it: to save, to prepare single records with, and to decode predictions."""

import io
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from nextbatch.core.errors import DataError
from nextbatch.core.trees import leaves
from nextbatch.features import decoding
from nextbatch.features.recipe import ArrayRecipe, RecipeData
from nextbatch.features.recipe_files import read_recipe, write_recipe
from nextbatch.features.recipe_use import RecipeUse
from nextbatch.sources.array_values import as_array
from nextbatch.sources.data_kinds import without_read
from nextbatch.sources.library_types import is_from, is_image, is_table
from nextbatch.sources.pixels import as_own_image

if TYPE_CHECKING:
    from nextbatch.features.records import RecordReader


@dataclass(frozen=True, eq=False, repr=False)
class Recipe(RecipeData):
    """What a Dataset learnt from its training rows: columns, types, codes, classes and statistics.

    Other data must be prepared in just the same way before a model sees it. `data.recipe` gives the recipe.
    `nextbatch.load(other, like=recipe)` applies it to a file, and `recipe.transform` to single records.

    Example:
        >>> train = nextbatch.load([[10.0], [20.0], [30.0]], scale="minmax")
        >>> nextbatch.load([[15.0]], like=train.recipe)[0]
        (array([0.25], dtype=float32), None)
    """

    use: RecipeUse = field(default_factory=RecipeUse)  # never saved

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a recipe that was saved, by this release of nextbatch or by an earlier one.

        Args:
            path: The file that `save` wrote.

        Example:
            >>> nextbatch.load("pets.csv", label="kind", scale="standard").recipe.save("recipe.json")
            >>> nextbatch.Recipe.load("recipe.json")
            Recipe(3 features, scale='standard')
        """
        return cls(**read_recipe(path))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the recipe to a JSON file, which every later release of nextbatch opens.

        Args:
            path: The file to write. `Recipe.load(path)` and `nextbatch.load(other, like=path)` read it.

        Example:
            >>> nextbatch.load([[10.0], [30.0]], scale="minmax").recipe.save("recipe.json")
            >>> nextbatch.load([[20.0]], like="recipe.json")[0]
            (array([0.5], dtype=float32), None)
        """
        self.use.check(self, "xy")
        write_recipe(self, path)

    def transform(self, records: Any) -> Any:
        """x for new records, just as `like=` would give it. It always has a batch axis, even for one record.

        Args:
            records: A dict from column to value, a list of such dicts, or a DataFrame. Each record needs
                every feature, with None for a missing one; other keys are ignored. If the training data was
                arrays, pass those, or one row of them. For pictures, pass paths, open files or Pillow images.

        Example:
            >>> recipe = nextbatch.load("pets.csv", label="kind", drop="id").recipe
            >>> recipe.transform({"weight": 4.5, "colour": "white"}).tolist()
            [[4.5, 2.0]]
        """
        self.use.check(self, "x")
        try:
            return self._x_of(records)
        except DataError as error:
            if error.fix is None or not error.fix.options:
                raise
            fix = "give each value as the training data had it, or None if it is missing"
            raise DataError.of(error.cause, where=error.where, fix=fix) from None  # it takes no options

    def decode(self, predictions: Any, *, logits: bool = False) -> Any:
        """Turn a model's predictions back into labels as the data spells them, or into its own units.

        Args:
            predictions: For classes, a class number for each sample, or a row of scores or probabilities.
                For `tags=`, a score for each tag. For amounts, the model's output, which `scale_label=` is
                undone on. For ragged labels and several horizons, each step of each sample has one.
                Padded steps are decoded like the others, so cut them off by their lengths. For
                several outputs, pass a dict or a tuple.
            logits: Matters only for tags, and for two classes with one score a sample. Such a score is a
                probability, unless this says that it is a logit.

        Example:
            >>> data = nextbatch.load([[1.0], [2.0], [3.0]], ["cat", "dog", "eel"])
            >>> data.recipe.decode([[0.1, 0.2, 0.7], [0.8, 0.1, 0.1]]).tolist()
            ['eel', 'cat']
            >>> prices = nextbatch.load([[1.0], [2.0]], [100, 300], scale_label="minmax")
            >>> prices.recipe.decode([0.25]).tolist()
            [150.0]
        """
        self.use.check(self, "y")
        return decoding.decode(self, predictions, logits)

    def inverse(self, x: Any) -> Any:
        """Scaled features back in their own units, as float64: for what an autoencoder gives, say.

        Codes and one-hot columns stay as they are.

        Args:
            x: Rows of x, or a model's output of the same shape.

        Example:
            >>> data = nextbatch.load([[10.0], [30.0]], scale="minmax")
            >>> data.recipe.inverse([[0.5]]).tolist()
            [[20.0]]
        """
        self.use.check(self, "x")
        return decoding.inverse(self, x)

    def __repr__(self) -> str:
        features = sum(array.size for array in leaves(self.x))
        options = "".join(f", {name}={value!r}" for name, value in self.options.items())
        return f"Recipe({features} features{options})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_record_reader"}

    @cached_property
    def _record_reader(self) -> "RecordReader":
        from nextbatch.features.records import RecordReader

        return RecordReader(self)

    @cached_property
    def _is_of_arrays(self) -> bool:
        """Whether x came in arrays of its own, and not in a table's columns."""
        array = leaves(self.x)[0]
        if array.padding is None:
            return array.array_shape is not None
        return array.columns[0].name.partition("[")[0] == "x"

    def _x_of(self, records: Any) -> Any:
        from nextbatch.features.records import x_like  # training should not wait for the rules of tables

        if isinstance(records, list | tuple) and not records:
            raise DataError.of("there are no records", fix="pass a dict, or a list of one or more")
        several = records if isinstance(records, list) else [records]
        if is_image(several[0]) and not {"picture", "read"} & self.inferred.keys():
            return x_like(self, several)  # as plain arrays
        if is_image(several[0]) or (isinstance(several[0], io.IOBase) and "picture" in self.inferred):
            if self.inferred.get("read") == "numbers":
                raise without_read()
            return x_like(self, several, read=as_own_image)  # converted and resized as the files were
        if self._is_of_arrays:
            return x_like(self, self._with_batch_axis(records))
        if is_from(records, "pandas", named=("Series",)):
            records = records.to_dict()
        if isinstance(records, Mapping):
            return self._record_reader.x([records])
        if isinstance(records, list | tuple) and not isinstance(records[0], list | tuple):
            return self._record_reader.x(records)
        # Labels play no part, unless their column is needed to count those without names.
        return x_like(self if self.unnamed_columns else replace(self, y=None), records)

    def _with_batch_axis(self, given: Any) -> Any:
        def of_array(array: ArrayRecipe, rows: Any) -> Any:
            if array.padding is not None or isinstance(rows, str | os.PathLike | io.IOBase) or is_table(rows):
                return rows
            if hasattr(rows, "toarray") or (
                isinstance(rows, list) and isinstance(rows[0], str | os.PathLike)
            ):
                return rows
            values, shape = as_array(rows, "x"), array.array_shape or array.shape
            lacks_channel = len(shape) > 2 and (*values.shape, 1) == shape
            return values[None] if lacks_channel or values.shape in (shape, array.shape) else rows

        if isinstance(self.x, dict) and isinstance(given, Mapping) and set(given) == set(self.x):
            return {key: of_array(array, given[key]) for key, array in self.x.items()}
        return of_array(self.x, given) if isinstance(self.x, ArrayRecipe) else given
