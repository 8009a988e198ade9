"""Notices a recipe whose statistics are not those of the rows that the model was given.

After `train, validation = data.split(...)`, `data` still has a recipe, but one of all rows. That is right
for a model that is then trained on `data`, so only the use of the Datasets tells whether it is a mistake.
"""

from typing import Any

from nextbatch.core.errors import DataError


class RecipeUse:
    """Shared by all Datasets and recipes that take their statistics from the same rows."""

    def __init__(self, whole: "RecipeUse | None" = None) -> None:
        self._whole = whole  # of the data that these rows were split from
        self._was_trained_on = False
        self._part_was_trained_on = False

    def note_training(self) -> None:
        self._was_trained_on, whole = True, self._whole
        while whole is not None:
            whole._part_was_trained_on, whole = True, whole._whole

    @property
    def is_of_other_rows(self) -> bool:
        return self._part_was_trained_on and not self._was_trained_on

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy would never hear of later training, and so starts afresh."""
        return RecipeUse, ()


def recipe_of_other_rows() -> DataError:
    return DataError.of(
        "this recipe is that of the data before its split, but only a part of the split has given batches. "
        "That part has statistics of its own, so the model would get values that it was not trained on",
        fix="take the part that trains: like=train, or train.recipe; for a model of all rows, train it first",
    )


def codes_of_other_rows() -> DataError:
    return DataError.of(
        "the training part of this split was split again, and only a piece of it has given batches. "
        "min_count= gave that piece codes of its own, which differ from those here",
        fix="split once, such as train, validation, test = data.split(0.7, 0.1, 0.2)",
    )
