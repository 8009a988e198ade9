"""The recipe of a ragged array at work. A chunk holds references, and each batch is padded from those."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nextbatch.core.errors import DataError, Fix
from nextbatch.core.projection import Projection
from nextbatch.core.trees import Array
from nextbatch.core.upgrades import Change
from nextbatch.features.array_encoder import ArrayEncoder, Unseen
from nextbatch.features.recipe import ArrayRecipe
from nextbatch.sources.selection import Selection
from nextbatch.sources.sequences import SampledSteps, Steps, steps_of


class SequenceEncoder(ArrayEncoder):
    """As an ArrayEncoder it reads the references. The recipe applies to the steps, through `step_encoder`."""

    def __init__(self, recipe: ArrayRecipe, rows: Selection) -> None:
        assert recipe.padding is not None
        super().__init__(ArrayRecipe(recipe.columns, (), recipe.dtype), rows.source)
        self.recipe, self.padding = recipe, recipe.padding
        sequences = rows.schema[self.positions[0]].sequences
        assert sequences is not None
        self.sequences = sequences
        self.steps = steps_of(rows, recipe.columns[0].name)
        self.step_encoder = ArrayEncoder(recipe, self.steps.source)
        self._is_sampled = rows.source.is_sampled(self.slots)

    @property
    def values_in_a_chunk(self) -> int:
        """A reference to what the user's code gave holds all of it."""
        return self.sequences.longest * self.recipe.size if self._is_sampled else 1

    def changes(self) -> Iterator[Change]:
        return iter(())  # release 0.1.0 had no ragged rows

    def projection(self, dtype: np.dtype[Any]) -> Projection:
        return Projection(self.slots, self.sequences.reference_dtype)

    def finish(self, values: Array, dtype: np.dtype[Any]) -> Array:
        """The references, for `padded`."""
        return values.reshape(len(values))

    def unseen(self, rows: Selection) -> Iterator[Unseen]:
        return self.step_encoder.unseen(self.steps)

    def row_lengths(self) -> Array:
        assert isinstance(self.steps.source, Steps | SampledSteps)
        return self.steps.source.lengths

    def padded(
        self, references: Array, dtype: np.dtype[Any], length: int | None, value: float, cuts: bool = False
    ) -> tuple[Array, Array]:
        """The rows with `length` steps, by default the longest's; and how many of each are no padding.

        `cuts` is for a trial of the model. Otherwise only rows that `load` did not see can be too long.
        """
        lengths = self.sequences.lengths(references)
        if length is None:
            length = max(lengths.item(lengths.argmax()), 1) if len(lengths) else 1  # `max` takes far longer
        elif cuts:
            lengths = np.minimum(lengths, length)
        elif self._is_sampled and lengths.max(initial=0) > length:
            raise DataError.of(
                f"a row of {self.sequences.step.name} has {lengths.max()} steps; the model takes {length}",
                fix=Fix("keep the first steps of each, with load(..., ", {"max_length": length}, ")"),
            )
        values = self.sequences.padded(references, lengths, length)
        projection = self.step_encoder.projection(dtype)
        if self._is_sampled and projection.scaling is None:
            _refuse_lossy_cast(values, dtype, self.sequences.step.name)
        if value == 0 and projection.scaling is None and self.step_encoder.is_direct:  # padded already
            return self.step_encoder.from_values(values, dtype), lengths
        is_padding = np.arange(length) >= lengths[:, None]
        if self._is_sampled and self.recipe.logarithm is not None:  # whose check is not for the padding
            values = np.where(is_padding[..., None], np.nan, values)
        values = self.step_encoder.from_values(values, dtype)
        values[is_padding] = value
        return values, lengths


def _refuse_lossy_cast(values: Array, dtype: np.dtype[Any], name: str) -> None:
    if dtype.kind == "f" or np.can_cast(values.dtype, dtype):
        return
    with np.errstate(invalid="ignore"):
        changed = values[values.astype(dtype) != values]
    if len(changed):
        fix = f"correct it, or ask for a dtype or a model that takes {values.dtype}"
        raise DataError.of(f"a row of {name} holds {changed[0]}, which {dtype} cannot", fix=fix)


def rows_for(recipe: ArrayRecipe, rows: Selection) -> Selection:
    """What an array's recipe describes: these rows, or if it is ragged, their steps."""
    return rows if recipe.padding is None else steps_of(rows, recipe.columns[0].name)
