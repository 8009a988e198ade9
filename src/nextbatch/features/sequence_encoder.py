"""The recipe of a ragged array at work. A chunk holds references, and each batch is padded from those."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nextbatch.core.projection import Projection
from nextbatch.core.trees import Array
from nextbatch.core.upgrades import Change
from nextbatch.features.array_encoder import ArrayEncoder, Unseen
from nextbatch.features.recipe import ArrayRecipe
from nextbatch.sources.selection import Selection
from nextbatch.sources.sequences import Steps, steps_of


class SequenceEncoder(ArrayEncoder):
    """As an ArrayEncoder it reads the references. The recipe applies to the steps, through `step_encoder`."""

    def __init__(self, recipe: ArrayRecipe, rows: Selection, fills: bool = False) -> None:
        assert recipe.padding is not None
        super().__init__(ArrayRecipe(recipe.columns, (), recipe.dtype), rows.source)
        self.recipe, self.padding = recipe, recipe.padding
        sequences = rows.schema[self.positions[0]].sequences
        assert sequences is not None
        self.sequences = sequences
        self.steps = steps_of(rows, recipe.columns[0].name)
        self.step_encoder = ArrayEncoder(recipe, self.steps.source, fills)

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
        assert isinstance(self.steps.source, Steps)
        return self.steps.source.lengths

    def padded(
        self, references: Array, dtype: np.dtype[Any], length: int | None, value: float
    ) -> tuple[Array, Array]:
        """The rows with `length` steps, by default the longest's; and how many of each are no padding."""
        lengths = self.sequences.lengths(references)
        if length is None:
            length = int(lengths.max(initial=1))
        else:
            lengths = np.minimum(lengths, length)
        values = self.sequences.padded(references, lengths, length)
        projection = self.step_encoder.projection(dtype)
        if projection.scaling is not None:
            values = values.astype(np.float64)
            projection.scaling.apply(values)
        values = self.step_encoder.finish(values.astype(projection.dtype, copy=False), dtype)
        is_padded_already = value == 0 and projection.scaling is None and self.step_encoder.is_direct
        if not is_padded_already:
            values[np.arange(length) >= lengths[:, None]] = value
        return values, lengths


def rows_for(recipe: ArrayRecipe, rows: Selection) -> Selection:
    """What an array's recipe describes: these rows, or if it is ragged, their steps."""
    return rows if recipe.padding is None else steps_of(rows, recipe.columns[0].name)
