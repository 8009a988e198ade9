"""A recipe at work on one source, with its statistics taken from the training rows on first use."""

from collections.abc import Callable, Iterator, Set
from dataclasses import replace
from functools import cache, cached_property, reduce

import numpy as np

from nextbatch.core.ranges import Ranges
from nextbatch.core.schema import Field
from nextbatch.core.trees import Array, Tree, leaves, map_tree, named_leaves, rebuild
from nextbatch.features.output import Output
from nextbatch.features.plan import Plan, positions_of
from nextbatch.features.recipe import Recipe
from nextbatch.features.statistics import Statistics, after
from nextbatch.sources.source import Source


class Prepared:
    def __init__(
        self, outline: Recipe, source: Source, training: Statistics | None, id_like: Set[str]
    ) -> None:
        """With `training` None, the outline is the finished recipe of other data."""
        self.outline, self._source, self._id_like = outline, source, id_like
        self._training = training if outline.scale is not None or outline.fills else None
        self.is_borrowed = training is None
        labels = {column.name for output in leaves(outline.y) for column in output.columns}
        present = [at for at, column in enumerate(source.columns) if column.width and column.name in labels]
        self.has_labels = len(present) == len(labels) > 0
        if self.has_labels and training is None:  # a test file may have the column with nothing in it
            self.has_labels = bool((source.ranges_of(source.slots(present)).missing < source.rows).any())

    def refitted(self, training: Statistics) -> "Prepared":
        return (
            self if self._training is None else Prepared(self.outline, self._source, training, self._id_like)
        )

    @cached_property
    def recipe(self) -> Recipe:
        training, outline = self._training, self.outline
        if training is None:
            return outline

        def fitted(output: Output) -> Output:
            slots = self._source.slots(positions_of(output, self._source))
            return replace(output, scaling=training.scaling(output, slots, outline.scale, outline.missing))

        return replace(outline, x=map_tree(fitted, outline.x))

    @cached_property
    def x(self) -> Tree[Plan]:
        return map_tree(lambda output: Plan(output, self._source, self.outline.fills), self.recipe.x)

    @cached_property
    def y(self) -> Tree[Plan]:
        return map_tree(
            lambda output: Plan(output, self._source), self.outline.y if self.has_labels else None
        )

    def fields(self, name: str, plans: Tree[Plan], statistics: Callable[[], Statistics]) -> Tree[Field]:
        """What the rows of `statistics` deliver."""
        return rebuild(plans, (self._field(key, plan, statistics) for key, plan in named_leaves(plans, name)))

    def _field(self, key: str, plan: Plan, statistics: Callable[[], Statistics]) -> Field:
        output, is_label = plan.output, key.startswith("y")

        def chunks(dtype: np.dtype = output.dtype) -> Iterator[Array]:
            return statistics().rows.sweep(
                [plan.projection(dtype)], lambda _, arrays: plan.finish(arrays[0], dtype)
            )

        @cache
        def ranges() -> Ranges:
            # Labels are few enough to read again, which spares a pass over every feature.
            if plan.is_direct and (statistics().rows.is_whole or not is_label):
                return after(statistics().ranges(plan.slots), plan.projection(output.dtype).scaling)
            exact = chunks(output.dtype if output.dtype.kind != "f" else np.dtype(np.float64))
            return reduce(Ranges.merged, (Ranges.of(chunk.reshape(len(chunk), -1)) for chunk in exact))

        codes, place = {}, 0
        for column, width in zip(output.columns, output.widths, strict=True):
            if output.is_coded(column) and column.name not in output.one_hot:
                codes[place] = column.buckets or len(output.categories[column.name])
            place += width
        ids = set() if is_label else self._id_like - output.one_hot
        return Field(
            key,
            output.shape,
            output.dtype,
            ranges,
            chunks,
            where=lambda row: statistics().rows.where(row),
            names=None if self._source.stored else output.names,
            classes=output.categories.get(output.columns[0].name) if is_label and place == 1 else None,
            codes=codes,
            id_like=[column.name for column in output.columns if column.name in ids],
        )
