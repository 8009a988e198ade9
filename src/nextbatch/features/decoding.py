"""The way back: from a model's predictions to labels, and from scaled values to their own units."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from nextbatch.core.errors import DataError, Fix, listed
from nextbatch.core.trees import Array, Tree, leaves, rebuild
from nextbatch.features.recipe import ArrayRecipe, RecipeData, classes_of
from nextbatch.sources.array_values import as_array

_LONGEST_FIXED = 64  # characters


def decode(recipe: RecipeData, predictions: Any, logits: bool) -> Any:
    y = recipe.y
    if isinstance(y, ArrayRecipe) and (y.size == 1 or y.tags is not None):
        if y.padding is None and not recipe.horizons:
            return _one_label(recipe, y, _scores(predictions), logits)
        steps = np.atleast_2d(_with_horizons(recipe, y, predictions))
        if y.tags is None:
            _refuse_classes_before_steps(recipe, steps)
        labels = _one_label(recipe, y, _scores(steps.reshape(-1, *steps.shape[2:])), logits)
        return labels.reshape(steps.shape[:2])
    has_classes = isinstance(y, dict | tuple) and any(array.categories for array in leaves(recipe.y))
    if y is None or (recipe.scale_label is None and not has_classes):
        fix = Fix("use the recipe of the training data; or load(..., ", {"label": ...}, ")")
        raise DataError.of("decode() needs data with one label a row, or with scale_label=", fix=fix)
    return _of_each(y, predictions, "y", partial(_one_output, recipe, logits))


def _one_output(recipe: RecipeData, logits: bool, array: ArrayRecipe, given: Any, name: str) -> Any:
    if array.categories and array.size == 1:
        return decode(replace(recipe, y=array), given, logits)
    values = _unscaled_array(array, _with_horizons(recipe, array, given), name)
    has_steps = recipe.horizons or array.padding is not None
    of_one_label = values.shape[2:] if has_steps else values.shape[1:]
    if array.size == 1 and array.dtype.kind in "iu" and math.prod(of_one_label) > 1:
        cause = f"{name} has several scores a row, but its labels are plain numbers"
        raise DataError.of(cause, fix="pass its classes: scores.argmax(-1)")
    return values


def _with_horizons(recipe: RecipeData, array: ArrayRecipe, predictions: Any) -> Array:
    """A model may give no axis for a single horizon, and one flat row for the labels of several."""
    values, count = as_array(predictions, "predictions"), recipe.horizons
    if values.ndim == 1 and count * array.size == 1:
        return values[:, None]
    if count and array.size > 1 and values.shape[1:] == (count * array.size,):
        return values.reshape(len(values), count, array.size)
    return values


def inverse(recipe: RecipeData, x: Any) -> Any:
    return _of_each(recipe.x, x, "x", _unscaled_input)


def _unscaled_input(recipe: ArrayRecipe, given: Any, name: str) -> Array:
    """Unlike those of y, the steps of x may have been put last for a model."""
    values = as_array(given, name)
    is_square = len(recipe.shape) == 1 and values.shape[1:] == (recipe.size, recipe.size)
    if is_square and recipe.size > 1 and recipe.rescaled.any():
        raise DataError.of(
            f"{name} has {recipe.size} steps of {recipe.size} values, so it is not clear which axis is which",
            fix=f"pass the steps as rows: {name}.reshape(-1, {recipe.size}); "
            f"if the steps come last, as for a Conv1d, first {name}.swapaxes(1, 2)",
        )
    return _unscaled_array(recipe, values, name)


def _of_each(
    arrays: Tree[ArrayRecipe], given: Any, name: str, convert: Callable[[ArrayRecipe, Any, str], Any]
) -> Any:
    """All of x or y, in the form that it is given in."""
    if isinstance(arrays, ArrayRecipe):
        return convert(arrays, given, name)
    if isinstance(arrays, dict) and isinstance(given, dict) and set(given) <= set(arrays):
        return {key: convert(arrays[key], given[key], f"{name}[{key!r}]") for key in given}
    if isinstance(arrays, tuple) and isinstance(given, tuple | list) and len(given) == len(arrays):
        return rebuild(arrays, (convert(*pair, name) for pair in zip(arrays, given, strict=True)))
    form = f"a dict of {listed(list(arrays))}" if isinstance(arrays, dict) else f"{len(arrays or ())} arrays"
    raise DataError.of(f"{name} is {form}, but this is not", fix="pass it in the form that the batches have")


def _unscaled_array(recipe: ArrayRecipe, given: Any, name: str) -> Array:
    """In the layout that it is given in, which `model=` may have changed."""
    values = as_array(given, name)
    axis, place = _channels_moved(values.shape, recipe, name)
    moved = np.array(np.moveaxis(values, axis, place) if axis else values, np.float64, order="C")
    return np.moveaxis(_unscaled(moved, recipe), place, axis) if axis else _unscaled(moved, recipe)


def _channels_moved(shape: tuple[int, ...], recipe: ArrayRecipe, name: str) -> tuple[int, int]:
    """The axis to move, and where to, so that the last axes are those of a row. It is 0 if none has to."""
    if _ends_in_rows(shape, recipe):
        return 0, 0
    if len(shape) > 2 and _ends_in_rows((shape[0], *shape[2:], shape[1]), recipe):
        return 1, -1
    if len(shape) > 2 and _ends_in_rows((shape[0], shape[-1], *shape[1:-1]), recipe):
        return -1, 1
    sides = [size for size in shape[1:] if size > 1]
    if len(recipe.shape) == 1 and sides == [math.sqrt(recipe.size)] * 2:  # a flat row as a square picture
        return 0, 0
    raise DataError.of(
        f"a row of {name} has shape {recipe.shape}, but this has shape {shape}",
        fix="put the rows first, and keep the other axes in the order that they have without model=",
    )


def _unscaled(values: Array, recipe: ArrayRecipe) -> Array:
    """It changes `values`."""
    if recipe.scaling is None:
        return values
    rows = values.reshape(-1, recipe.size)
    widths = np.ones(recipe.columns.slot_count, np.int64)  # a one-hot slot has become several values
    for name in recipe.one_hot:
        widths[recipe.columns.first_slots[recipe.columns.names.index(name)]] = len(recipe.categories[name])
    places = widths.cumsum() - widths
    slots = rows[:, places]
    if recipe.logarithm is not None:
        recipe.logarithm.undo(slots)
    rows[:, places] = slots * recipe.scaling.divisor + recipe.scaling.shift
    return values


def _ends_in_rows(shape: tuple[int, ...], recipe: ArrayRecipe) -> bool:
    """Whether the last axes are those of a row, or one flat row. Axes of length 1 do not count."""
    long_axes = [size for size in shape if size != 1]
    for row in (recipe.shape, recipe.array_shape or recipe.shape, (recipe.size,)):
        axes = [size for size in row if size != 1]
        if math.prod(row) == recipe.size and long_axes[len(long_axes) - len(axes) :] == axes:
            return True
    return False


def _refuse_classes_before_steps(recipe: RecipeData, scores: Array) -> None:
    """torch has the classes on axis 1 and Keras on the last, and only probabilities show which is meant."""
    count = len(classes_of(recipe) or ()) or recipe.class_count
    if scores.ndim != 3 or scores.shape[1] != count or scores.shape[2] == 1:
        return
    if not _are_probabilities(scores) or _are_probabilities(scores.swapaxes(1, 2)):
        raise DataError.of(
            f"the predictions have shape {scores.shape}, so their {count} classes may be on axis 1",
            fix="choose the classes yourself: decode(predictions.argmax(1)) if they are, "
            "or decode(predictions.argmax(2)) if they come last",
        )


def _are_probabilities(scores: Array) -> bool:
    """Along the last axis."""
    return bool(scores.size and scores.min() >= 0 and np.allclose(scores.sum(axis=-1), 1, atol=1e-3))


def _scores(predictions: Any) -> Array:
    values = np.atleast_1d(as_array(predictions, "predictions"))
    if values.ndim == 3 and values.shape[-1] == 1:  # one amount for each of several steps
        values = values[..., 0]
    if values.dtype.kind not in "biuf" or values.ndim > 2 or np.isnan(values).any():
        cause = f"predictions must be rows of numbers with no NaN, not {values.dtype} {values.shape}"
        raise DataError.of(cause, fix="pass the model's output for a batch")
    return values


def _one_label(recipe: RecipeData, y: ArrayRecipe, values: Array, logits: bool) -> Array:
    if y.tags is not None:
        return _tags(y, values, logits)
    scores_a_row = values.shape[1] if values.ndim == 2 else 1
    if scores_a_row == 1:
        values = values.reshape(len(values))
    if y.scaling is not None:
        return _unscaled_array(y, values, "y")
    classes = classes_of(recipe)
    if classes is None and recipe.class_count in (1, 2):
        classes = [0, 1]
    if scores_a_row > 1:
        if classes is None and _are_amounts(recipe, scores_a_row):
            _refuse_scores_of_classes(recipe, y, values)
            return values
        if classes is not None and scores_a_row < len(classes):
            cause = f"the predictions have {scores_a_row} scores a row, but there are {len(classes)} classes"
            raise DataError.of(cause, fix="decode with the recipe of the data that the model was trained on")
        values = values.argmax(axis=1)
    if classes is None:
        return values
    if len(classes) == 2 and values.dtype.kind == "f":
        values = _decided(values, logits)
    return _named(values, classes)


def _are_amounts(recipe: RecipeData, scores_a_row: int) -> bool:
    """Whether a row of numbers cannot be a score for each class, and so is a forecast for several steps."""
    if recipe.first_release:  # it did not count the classes
        return False
    return recipe.class_count is None or scores_a_row < recipe.class_count


def _refuse_scores_of_classes(recipe: RecipeData, y: ArrayRecipe, rows: Array) -> None:
    """scikit-learn gives one for each label that occurs, such as -1 and 1, and the recipe lists none."""
    may_be_classes = y.dtype.kind in "iu" and recipe.class_count in (None, rows.shape[1] + 1)
    if may_be_classes or _are_probabilities(rows):
        raise DataError.of(
            "these may be scores of classes, but the labels are numbers that do not count up from 0",
            fix=Fix(
                "number them so, for training too: load(..., ",
                {"classes": "sorted"},
                "); for a forecast of several steps, use the recipe of the windows",
            ),
        )


def _decided(scores: Array, logits: bool) -> Array:
    """For each score, whether it says yes."""
    outside = np.argwhere((scores < 0) | (scores > 1))
    if len(outside) and not logits:
        raise DataError.of(
            f"the score {scores[tuple(outside[0])]:g} is no probability, since it lies outside 0..1",
            where=f"row {outside[0, 0]}",
            fix="decode(predictions, logits=True), for every batch, if the model ends without a sigmoid",
        )
    return np.asarray(scores > (0 if logits else 0.5))


def _named(numbers: Array, classes: Sequence[Any]) -> Array:
    unknown = (numbers < 0) | (numbers >= len(classes)) | (numbers % 1 != 0)
    if unknown.any():
        raise DataError.of(
            f"{numbers[unknown][0]} is not the index of one of the {len(classes)} classes",
            where=f"row {unknown.argmax()}",
            fix="pass indices, or scores with a row a sample (for one sample, scores[None])",
        )
    types = set(map(type, classes))
    are_of_one_type = len(types) == 1 or types == {int, float}
    # In an array of strings, each is as long as the longest.
    are_short = all(len(name) <= _LONGEST_FIXED for name in classes if isinstance(name, str))
    return np.array(classes, None if are_of_one_type and are_short else object)[numbers.astype(np.int64)]


def _tags(y: ArrayRecipe, scores: Array, logits: bool) -> Array:
    assert y.tags is not None
    if scores.shape[1:] != (y.size,):
        cause = f"the predictions have shape {scores.shape}, but each row needs a score for {y.size} tags"
        raise DataError.of(cause, fix="pass the model's output for a batch (for one sample, scores[None])")
    tags = list(map(str, y.categories[y.columns[0].name]))
    return np.array([y.tags.join(compress(tags, row)) for row in _decided(scores, logits).tolist()], object)
