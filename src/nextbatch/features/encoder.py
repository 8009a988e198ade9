"""A recipe at work on some samples of a source: it gives their x and y."""

import copy
import math
from collections.abc import Iterator, Sequence, Set
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce
from typing import Any

import numpy as np

from nextbatch.core.buffers import allocate
from nextbatch.core.errors import DataError, Fix, listed
from nextbatch.core.field import Field
from nextbatch.core.projection import Projection
from nextbatch.core.ranges import Ranges
from nextbatch.core.trees import Array, Tree, leaves, map_tree, named_leaves, rebuild
from nextbatch.core.upgrades import Change
from nextbatch.features.array_encoder import ArrayEncoder, Unseen
from nextbatch.features.classes import label_classes
from nextbatch.features.one_hot_labels import one_hot_recipe
from nextbatch.features.rare_categories import without_rare_categories
from nextbatch.features.recipe import ArrayRecipe, RecipeData
from nextbatch.features.scaling import check_logarithm, ranges_after, with_statistics
from nextbatch.features.sequence_encoder import SequenceEncoder, rows_for
from nextbatch.features.weights import RowWeights
from nextbatch.sources.groups import Groups
from nextbatch.sources.sample_readers import SampleReader, reader_for
from nextbatch.sources.selection import Selection
from nextbatch.sources.source import CELLS_PER_JOB

_ROWS_CHECKED = 32  # of those that the user's code gives


@dataclass(frozen=True, eq=False)
class Encoder:
    """Nothing is measured until it is needed, so that a split can first say which rows train."""

    samples: Selection
    loaded: RecipeData  # with nothing that depends on which rows train, unless it came whole from other data
    training: Selection | None  # the rows that give the statistics; None under `like=`
    has_labels: bool
    id_like: Set[str] = frozenset()  # text columns that differ in most rows
    changes: Sequence[Change] = ()  # in what the recipe learnt; the source has its own
    grouped_by_column: bool = False  # a column's values decided which rows the samples have
    revision: int = 0  # of the source, when this was made
    makes_one_hot: bool = False  # of the labels
    weights: RowWeights | None = None

    @cached_property
    def unfitted(self) -> RecipeData:
        """With its final codes and shapes, but without the statistics, which take a pass over all columns."""
        recipe, training, min_count = self.loaded, self.training, self.loaded.min_count
        if training is None or min_count is None:
            return recipe
        x = map_tree(
            lambda array: without_rare_categories(array, rows_for(array, training), min_count), recipe.x
        )
        return replace(recipe, x=x)

    @cached_property
    def recipe(self) -> RecipeData:
        if self.training is None:
            return self.loaded
        x = map_tree(lambda array: self._fitted(array, is_label=False), self.unfitted.x)
        return replace(self.unfitted, x=x, y=self._fitted_labels)

    @cached_property
    def x(self) -> Tree[ArrayEncoder]:
        return map_tree(self._encoder_of, self.recipe.x)

    @cached_property
    def y(self) -> Tree[ArrayEncoder]:
        is_scaled = self.has_labels and self.loaded.scale_label is not None
        return map_tree(self._encoder_of, self._fitted_labels if is_scaled else self.label_recipes)

    @cached_property
    def label_recipes(self) -> Tree[ArrayRecipe]:
        """Their statistics may be left out."""
        if self.makes_one_hot:
            assert isinstance(self.loaded.y, ArrayRecipe)
            return one_hot_recipe(self.loaded, rows_for(self.loaded.y, self.samples.widened()).source)
        return self.loaded.y if self.has_labels else None

    @cached_property
    def with_one_hot_labels(self) -> "Encoder":
        labels = self.label_recipes
        if self.loaded.scale_label is not None:
            cause = "one_hot=True is for classes, but scale_label= makes the labels amounts"
            raise DataError.of(cause, fix="leave out one of the two")
        if isinstance(labels, ArrayRecipe) and labels.size == 1:
            return replace(self, makes_one_hot=True)
        if self.classes is not None:  # they are one-hot already
            return self
        if labels is None:
            fix = Fix("load(..., ", {"label": ...}, ") names them; for features, give one_hot= to load")
            raise DataError.of("one_hot=True encodes the labels, but the data has none", fix=fix)
        raise DataError.of(
            "one_hot=True needs one class a row, but the data has several labels a row",
            fix="leave it out; model= and loss= give any labels the form that the loss takes",
        )

    @cached_property
    def arrays(self) -> list[ArrayEncoder]:
        """Those of x, and then those of y. Lists of arrays and of dtypes have this order too."""
        return leaves(self.x) + leaves(self.y)

    @cached_property
    def ragged(self) -> dict[int, SequenceEncoder]:
        """By their places among `arrays`. They are read as references, which still have to be padded."""
        return {place: array for place, array in enumerate(self.arrays) if isinstance(array, SequenceEncoder)}

    @cached_property
    def classes(self) -> Groups | None:
        """The samples grouped by label, if the labels are classes."""
        if self.samples.label_steps:
            cause = "this needs one class a window, but several horizons give each window several labels"
            raise DataError.of(cause, fix="make the windows with one horizon, such as horizon=1")
        return label_classes(self.plain_labels())

    def plain_labels(self) -> Tree[Field]:
        """y before any scaling, so that `scale_label=` changes no split."""
        plain = map_tree(lambda array: replace(array, scaling=None, logarithm=None), self.label_recipes)
        arrays = map_tree(self._encoder_of, plain)
        return rebuild(
            arrays, (self._field(key, array, True, False) for key, array in named_leaves(arrays, "y"))
        )

    @property
    def labels_among_features(self) -> list[str]:
        schema = self.samples.schema

        def positions(arrays: Tree[ArrayRecipe]) -> Array:
            return np.concatenate([schema.positions(array.columns) for array in leaves(arrays)])

        is_label, features = np.zeros(len(schema), bool), positions(self.loaded.x)
        copied = list(self.samples.source.copied_labels.values())
        is_label[copied] = not set(copied).issuperset(features.tolist())  # an autoencoder's y is all of x
        is_label[positions(self.loaded.y)] = True
        return [schema[position].name for position in features[is_label[features]]]

    def refuse_label_among_features(self) -> None:
        if self.has_labels and self.samples.label_row_is_in_x and (both := self.labels_among_features):
            raise DataError.of(
                f"{listed(both)} is both a label and a feature, so the model would be given its answer",
                fix="leave it out of the features, as label= does by itself; "
                "or, to forecast it from its own past, data.windows(length)",
            )

    @cached_property
    def unseen(self) -> list[Unseen]:
        """The features' values that training did not have. Only data that is read `like=` other has any."""
        if self.training is not None:
            return []
        return [found for array in leaves(self.x) for found in array.unseen(self.samples.feature_rows)]

    def with_arrays(self, arrays: list[ArrayEncoder]) -> "Encoder":
        """One that reads and finishes by these instead."""
        other = copy.copy(self)
        vars(other)["arrays"] = arrays
        return other

    def projections(self, dtypes: Sequence[np.dtype[Any]]) -> list[Projection]:
        return [array.projection(dtype) for array, dtype in zip(self.arrays, dtypes, strict=True)]

    def reader(self, dtypes: Sequence[np.dtype[Any]]) -> SampleReader:
        """What it fetches is for `finish`."""
        projections, inputs = self.projections(dtypes), len(leaves(self.x))
        return reader_for(self.samples, projections[:inputs], projections[inputs:])

    def finish(self, values: Sequence[Array], dtypes: Sequence[np.dtype[Any]]) -> list[Array]:
        parts = zip(self.arrays, values, dtypes, strict=True)
        return [array.finish(read, dtype) for array, read, dtype in parts]

    def read(self, samples: Array, dtypes: Sequence[np.dtype[Any]] | None = None) -> list[Array]:
        """Now and on this thread, by default in the recipe's dtypes. It uses kept rows, but keeps none."""
        dtypes = dtypes or [array.recipe.dtype for array in self.arrays]
        job = self.reader(dtypes).stored().fetch(samples, allocate)
        return self.finish(job(), dtypes)

    def read_padded(self, samples: Array, dtypes: Sequence[np.dtype[Any]] | None = None) -> list[Array]:
        """As `read`, with each ragged array padded to the longest of these rows."""
        dtypes = dtypes or [array.recipe.dtype for array in self.arrays]
        arrays = self.read(samples, dtypes)
        for place, array in self.ragged.items():
            arrays[place], _ = array.padded(arrays[place], dtypes[place], None, array.padding.value)
        return arrays

    def weighted(self, arrays: list[Array], samples: Array) -> list[Array]:
        """With the weights of these samples as a last array, if there are any."""
        return arrays if self.weights is None else [*arrays, self.weights.of(self.samples, samples)]

    def some_samples(self, count: int, dtypes: Sequence[np.dtype[Any]] | None = None) -> list[Array]:
        """To try a model or a transform on."""
        return self.read_padded(spread(count, len(self.samples)), dtypes)

    def x_fields(self, for_checks: bool = False) -> Tree[Field]:
        """x as the checks against a model see it. Those look at few rows of what the user's code gives."""
        fields = (self._field(key, array, False, for_checks) for key, array in named_leaves(self.x, "x"))
        return rebuild(self.x, fields)

    def y_fields(self, for_checks: bool = False) -> Tree[Field]:
        fields = (self._field(key, array, True, for_checks) for key, array in named_leaves(self.y, "y"))
        return rebuild(self.y, fields)

    @cached_property
    def _fitted_labels(self) -> Tree[ArrayRecipe]:
        return map_tree(lambda array: self._fitted(array, is_label=True), self.loaded.y)

    def _fitted(self, array: ArrayRecipe, is_label: bool) -> ArrayRecipe:
        if self.training is None or not array.treatments.change_values:
            return array
        na_values = self.loaded.cell_options["na_values"]
        fitted = with_statistics(array, rows_for(array, self.training), na_values, is_label)
        if fitted.logarithm is not None:
            check_logarithm(rows_for(array, self.samples.feature_rows), fitted)
        return fitted

    def _encoder_of(self, recipe: ArrayRecipe) -> ArrayEncoder:
        if recipe.padding is None:
            return ArrayEncoder(recipe, self.samples.source)
        return SequenceEncoder(recipe, self.samples)

    def _field(self, key: str, array: ArrayEncoder, is_label: bool, for_checks: bool) -> Field:
        recipe = array.recipe
        rows = self.samples if is_label else self.samples.feature_rows
        steps = self.samples.label_steps if is_label else self.samples.steps
        is_sample = for_checks and rows.source.is_sampled(array.slots)
        if isinstance(array, SequenceEncoder):
            steps, rows, array = (array.sequences.longest,), array.steps, array.step_encoder
        elif is_sample:
            rows = rows if steps else rows.feature_rows
            rows = rows.narrowed([np.unique(spread(_ROWS_CHECKED, len(rows)))])
        values = _Values(array, rows, is_sample, is_label)
        classes, id_like = None, []
        names = None if rows.schema.are_arrays else recipe.names
        if names is not None and is_label and self.samples.label_steps:
            names = list(names) * steps[0]
        if is_label and recipe.size == 1 and not recipe.one_hot:
            classes = recipe.categories.get(recipe.columns[0].name)
        if not is_label:
            id_like = [name for name in recipe.categories if name in self.id_like - recipe.one_hot]
        return Field(
            key,
            (*steps, *recipe.shape),
            recipe.dtype,
            cache(values.ranges),
            values.chunks,
            where=rows.where,
            names=names,
            classes=classes,
            codes=_code_counts(recipe),
            id_like=id_like,
            is_windows=bool(steps) and not (is_label and self.samples.label_steps),
            horizons=math.prod(self.samples.label_steps) if is_label and self.samples.steps else 0,
            padding=None if recipe.padding is None else recipe.padding.value,
            is_sample=is_sample,
            is_decoded_picture=not is_label and rows.schema[array.positions[0]].channel_axis is not None,
            can_be_scaled=is_label and not recipe.categories and not recipe.is_centred,
        )


class _Values:
    """One array's values in some rows, for its Field."""

    def __init__(self, array: ArrayEncoder, rows: Selection, is_sample: bool, is_label: bool) -> None:
        self._array, self._rows, self._is_sample, self._is_label = array, rows, is_sample, is_label
        dtype = array.recipe.dtype
        self._exact = np.dtype(np.float64) if dtype.kind == "f" else dtype

    def chunks(self) -> Iterator[Array]:
        dtype = self._array.recipe.dtype
        if self._is_sample:
            return (chunk.astype(dtype, copy=False) for chunk in self._sample)
        return self._read(dtype)

    def ranges(self) -> Ranges:
        array, rows = self._array, self._rows
        # A part's labels are few enough to read again, which spares a pass over every feature.
        if array.is_direct and not self._is_sample and (rows.is_whole or not self._is_label):
            return ranges_after(
                rows.ranges(array.slots), array.projection(array.recipe.dtype).scaling, array.recipe
            )
        chunks = self._sample if self._is_sample else self._read(self._exact)
        return reduce(Ranges.merged, (Ranges.of(chunk.reshape(len(chunk), -1)) for chunk in chunks))

    @cached_property
    def _sample(self) -> list[Array]:
        """Kept, so that the user's code runs once for all the rules."""
        return list(self._read(self._exact))

    def _read(self, dtype: np.dtype[Any]) -> Iterator[Array]:
        # One-hot rows can be far wider than those that were read, so they are finished a few at a time.
        together = max(1, CELLS_PER_JOB // (self._array.recipe.size * math.prod(self._rows.label_steps)))
        with closing(self._rows.sweep(self._array.projection(dtype), lambda _, values: values)) as parts:
            for values in parts:
                for start in range(0, len(values), together):
                    yield self._array.finish(values[start : start + together], dtype)


def spread(count: int, rows: int) -> Array:
    """That many row numbers, from the first to the last, since the first rows are often alike."""
    return np.linspace(0, rows - 1, count).astype(np.int64)


def _code_counts(recipe: ArrayRecipe) -> dict[int, int]:
    """The number of categories, for each place in a row that holds a code."""
    counts, added_by_one_hot = {}, 0
    for position in recipe.coded_columns:
        column = recipe.columns[position]
        count = column.buckets or len(recipe.categories[column.name])
        if column.name in recipe.one_hot:
            added_by_one_hot += len(recipe.categories[column.name]) - 1
        else:
            counts[int(recipe.columns.first_slots[position]) + added_by_one_hot] = count
    return counts
