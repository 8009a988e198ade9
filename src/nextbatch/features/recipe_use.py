"""Notices a recipe whose statistics are not those of the rows that the model was given.

After `train, validation = data.split(...)`, `data` still has a recipe, but one of all rows. That is right
for a model that is then trained on `data`, so only the use of the Datasets tells whether it is a mistake.
"""

import math
from typing import Any

import numpy as np

from nextbatch.core.errors import DataError
from nextbatch.core.trees import leaves
from nextbatch.features.recipe import ArrayRecipe, RecipeData

_ROUNDING = 1e-9
# A share of a column's spread. Folds and a second split are sound practice, and their rows differ by chance.
_CHANCE = 0.2


class RecipeUse:
    """Shared by all Datasets and recipes that take their statistics from the same rows."""

    def __init__(self, whole: "RecipeUse | None" = None, is_fold: bool = False) -> None:
        self._whole, self._is_fold = whole, is_fold  # the former is of the data that was split
        self._was_trained_on = False
        self._of_part: RecipeData | None = None  # of the part of these rows that was last trained on
        self._tolerance = _ROUNDING
        self._gaps: dict[str, float] = {}  # to that recipe, for "x" and "y"

    @property
    def _is_of_a_part(self) -> bool:
        return self._whole is not None

    def note_training(self, recipe: RecipeData) -> None:
        self._was_trained_on = True
        part, is_of_a_fold = self, False
        while (whole := part._whole) is not None and whole._of_part is not recipe:
            is_of_a_fold |= part._is_fold
            whole._of_part, whole._gaps = recipe, {}
            whole._tolerance = _CHANCE if is_of_a_fold or whole._is_of_a_part else _ROUNDING
            part = whole

    def check(self, recipe: RecipeData, roles: str) -> None:
        """`roles` is "x", "y" or "xy": the arrays that the recipe is about to be used for."""
        if self._of_part is None or self._was_trained_on:
            return
        for role in roles:
            gaps = self._gaps
            if role not in gaps:
                pairs = zip(leaves(getattr(recipe, role)), leaves(getattr(self._of_part, role)), strict=True)
                gaps[role] = max((_gap(*pair) for pair in pairs), default=0)
            if gaps[role] > self._tolerance:
                raise self._refusal()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy would never hear of later training, and so starts afresh."""
        return RecipeUse, ()

    def _refusal(self) -> DataError:
        if self._is_of_a_part:
            return DataError.of(
                "the training part of this split was split again, and only a piece of it has given rows. "
                "That piece has other statistics or codes, so the model was not trained on such values",
                fix="split once, such as data.split(0.7, 0.1, 0.2), or by a mask of the rows that train; "
                "for a model of the whole training part, call its batches() first",
            )
        return DataError.of(
            "this has the statistics of the data before its split, but only a part of that has given rows. "
            "That part has other statistics or codes, so the model was not trained on such values",
            fix="go by the split: give train to like=, and use train.recipe or validation.last_windows(); "
            "for a model of all rows, call data.batches() first",
        )


def _gap(own: ArrayRecipe, other: ArrayRecipe) -> float:
    """About how far apart the two put one value, as a share of its column's spread."""
    if own.categories != other.categories or own.filled != other.filled:
        return math.inf
    gaps = [np.zeros(1)]
    for step, other_step in (own.scaling, other.scaling), (own.logarithm, other.logarithm):
        if step is not None and other_step is not None:
            gaps += [(step.shift - other_step.shift) / step.divisor, other_step.divisor / step.divisor - 1]
    if own.scaling is not None and other.scaling is not None:
        fill, divisor = own.scaling.fill, own.scaling.divisor
        spread = np.where(own.scaling.rescaled, divisor, np.fmax(abs(fill), 1))  # unscaled, it is not known
        gaps.append((fill - other.scaling.fill) / spread)
    return float(np.nanmax(abs(np.concatenate(gaps))))
