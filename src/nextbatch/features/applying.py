"""`like=`: reads other data by a finished recipe, and refuses data that is not of its kind."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nextbatch.cells import markers
from nextbatch.core.errors import DataError, Fix, listed, shown
from nextbatch.core.options import ReadOptions
from nextbatch.core.schema import Column, ColumnRun, Schema
from nextbatch.core.trees import Array, leaves, map_tree
from nextbatch.core.upgrades import Change
from nextbatch.features.encoder import Encoder
from nextbatch.features.recipe import ArrayRecipe, RecipeData, classes_of, column_names
from nextbatch.features.sequence_encoder import rows_for
from nextbatch.features.tags import joined, refuse_other_than_text
from nextbatch.features.treatments import Missing, assign, dropping
from nextbatch.features.value_checks import check_dtype, check_labels, check_nulls, complete_rows
from nextbatch.features.weights import apart_from_weight, with_weights
from nextbatch.sources.data_kinds import open_source
from nextbatch.sources.roles import ColumnGroup, Roles
from nextbatch.sources.selection import Selection
from nextbatch.sources.sequences import forget_other_lengths
from nextbatch.sources.source import Source

_SAME_COLUMNS = "give it the columns that the training data had"


def apply_recipe(
    given: Any, y: Any, options: ReadOptions, recipe: RecipeData, missing: Missing = None, weight: Any = None
) -> Encoder:
    """`missing` may only leave rows out."""
    y = joined(y, recipe.options.get("tags"))
    source = open_source(given, y, options_for(recipe, options), typed=options)
    _refuse_dropped_columns(source, recipe, options)
    of_columns = apart_from_weight(missing, weight, source)
    encoder = _encoder(source, y is not None, recipe, Selection(source, options.resources), of_columns)
    rows, weights = with_weights(encoder.samples, weight, missing)
    forget_other_lengths(rows)
    return replace(encoder, samples=rows, weights=weights)


def _encoder(source: Source, has_y: bool, recipe: RecipeData, rows: Selection, missing: Missing) -> Encoder:
    has_labels = _has_labels(source, recipe)
    if has_y and not has_labels:
        cause = "y was given, but the recipe has no labels of that form"
        raise DataError.of(cause, fix="pass them as in training")
    _check_unnamed_columns(source, recipe)
    for array in leaves(recipe.x) + leaves(recipe.y if has_labels else None):
        _check_raggedness(source, array)
        for column in _columns_to_check(array):
            _check_column(rows_for(array, rows).source, column)
    if has_labels and isinstance(recipe.y, ArrayRecipe) and recipe.y.tags is not None:
        refuse_other_than_text(
            source.schema.select(source.schema.positions(recipe.y.columns))[0], recipe.y.tags, source.name
        )
    for array in leaves(recipe.x):
        _check_axes(rows_for(array, rows).source, array)
    if has_labels:
        recipe = replace(
            recipe, y=map_tree(lambda array: _widened_for(rows_for(array, rows).source, array), recipe.y)
        )
    labels = leaves(recipe.y if has_labels else None)
    arrays = leaves(recipe.x) + labels
    is_used = np.zeros(len(source.schema), bool)
    is_used[_dropping(source, recipe, has_labels, has_y, "drop" if missing is None else missing)] = True
    # A null that stands for a category is no gap.
    are_categories = [name for array in arrays for name in array.nulls if array.null_is_a_category(name)]
    is_used[[source.schema.names.index(name) for name in are_categories]] = False
    used = np.flatnonzero(is_used)
    changes = []
    if missing is not None and len(used):
        rows = complete_rows(rows, used)
    elif (
        missing is None
        and recipe.missing == "drop"
        and len(used)
        and source.ranges(source.schema.slots(used)).missing.any()
    ):
        changes.append(Change("like= has stopped leaving out rows unasked", Fix({"missing": "drop"})))
    for array in arrays:
        check_nulls(rows_for(array, rows), array)
    for array in labels:
        check_labels(rows_for(array, rows), array, source.schema.are_arrays, missing or {})
    for array in arrays:
        check_dtype(rows_for(array, rows), array)
    return Encoder(rows, recipe, training=None, has_labels=has_labels, changes=changes)


def _dropping(
    source: Source, recipe: RecipeData, has_labels: bool, y_is_apart: bool, missing: Missing
) -> Array:
    """The positions of the columns that `missing` is for."""
    schema = source.schema
    x, y = (
        map_tree(lambda array: ColumnGroup(schema.positions(array.columns)), arrays)
        for arrays in (recipe.x, recipe.y if has_labels else None)
    )
    of_x, of_y = assign(schema, Roles(x, y), source.name, y_is_apart, missing=missing)
    return np.concatenate([dropping(schema, x, of_x), dropping(schema, y, of_y)])


def _refuse_dropped_columns(source: Source, recipe: RecipeData, options: ReadOptions) -> None:
    """Other columns are left out anyway, so training's own `drop=` may be given again."""
    if not options.drop:
        return
    names = source.schema.names
    positions = [
        column for column in options.drop if isinstance(column, int) and -len(names) <= column < len(names)
    ]
    dropped = {*options.drop, *(names[position] for position in positions)}
    if needed := [name for name in column_names(recipe.x) + column_names(recipe.y) if name in dropped]:
        raise DataError.of(
            f"drop= names {listed(needed)}, but like= settles the columns as the training data had them",
            fix="take it out of drop=; a model can do without a column only if it was trained without it",
        )


def options_for(recipe: RecipeData, options: ReadOptions) -> ReadOptions:
    """The recipe says which columns to read and as what, so nothing is inferred again."""
    labels = column_names(recipe.y)
    if strangers := [name for name in options.label if isinstance(name, str) and name not in labels]:
        cause = f"label= names {listed(strangers)}, but the recipe's label is {listed(labels) or None}"
        raise DataError.of(cause, fix="leave out label=; like= finds the label if the data has it")
    columns = [column for array in leaves(recipe.x) + leaves(recipe.y) for column in _columns_to_check(array)]
    kinds = {column.name: column.kind for column in columns if column.kind != "hash"}
    for array in leaves(recipe.x) + leaves(recipe.y):
        if array.padding is not None:
            kinds[array.columns[0].name] = "sequence"
            max_length = options.max_length or array.padding.max_length
            options = replace(options, pad=array.padding.value, max_length=max_length)
    if options.pad is None and options.max_length is not None:
        raise DataError.of("max_length= has no effect, since the recipe pads no rows", fix="leave it out")
    trained = recipe.cell_options
    inherited = {name: value for name, value in trained.items() if getattr(options, name) is None}
    if options.dayfirst is None and inherited.get("dayfirst") is None:
        inherited["dayfirst"] = recipe.inferred.get("dayfirst")
    # A marker that was missing in training must not become a value because this data has a further one.
    inherited["na_values"] = tuple(dict.fromkeys([*trained.get("na_values", ()), *options.na_values]))
    return replace(
        options,
        trained=recipe.inferred,
        null_markers=_null_markers(recipe),
        known_letters=_letters_of(recipe),
        first_release=recipe.first_release,
        shape=recipe.x.shape if isinstance(recipe.x, ArrayRecipe) else None,
        classes=classes_of(recipe),
        tags=recipe.y.tags if isinstance(recipe.y, ArrayRecipe) else None,
        label=(),
        drop=(),
        features=_feature_names(recipe),
        optional=labels,
        kinds=kinds,
        hash={column.name: column.buckets for column in columns if column.kind == "hash"},
        **inherited,
    )


def _columns_to_check(array: ArrayRecipe) -> Iterator[Column]:
    """Of a vast matrix only the first and the last, since all between are alike."""
    for entry in array.columns.entries:
        if isinstance(entry, ColumnRun) and entry.is_vast_matrix:
            yield from (entry.column(0), entry.column(-1))
        else:
            yield from Schema([entry])


def _feature_names(recipe: RecipeData) -> Sequence[str]:
    entry, *others = (entry for array in leaves(recipe.x) for entry in array.columns.entries)
    if isinstance(entry, ColumnRun) and not others:
        return entry.names
    return list(dict.fromkeys(column_names(recipe.x)))


def _null_markers(recipe: RecipeData) -> dict[str, list[str]]:
    """For hashed columns: a marker that training did not have is a null, if it settled what a null is."""
    found = {}
    for array in leaves(recipe.x) + leaves(recipe.y):
        for _, column in array.columns.single_columns():
            if column.kind == "hash" and array.knows_null(column.name):
                had = array.nulls[column.name]
                found[column.name] = [marker for marker in markers.IN_ORDER if marker not in had]
    return found


def _letters_of(recipe: RecipeData) -> str:
    letters: set[str] = set()
    for array in leaves(recipe.x) + leaves(recipe.y):
        for _, column in array.columns.single_columns():
            if column.kind == "text":
                texts = "".join(map(str, array.categories[column.name]))
                letters.update("" if texts.isascii() else texts)
    return "".join(sorted(letter for letter in letters if not letter.isascii()))


def _has_labels(source: Source, recipe: RecipeData) -> bool:
    """A test file may lack the label's column, or have it with nothing in it."""
    positions = []
    for name in column_names(recipe.y):
        position = source.schema.position(name)
        if position is None or not source.schema[position].width:
            return False
        positions.append(position)
    return bool(positions) and bool(
        (source.ranges(source.schema.slots(positions)).missing < len(source)).any()
    )


def _check_unnamed_columns(source: Source, recipe: RecipeData) -> None:
    """Without names, one column more or less may shift all the others. Only a last label can be absent."""
    count, expected = source.schema.count_unnamed(), recipe.unnamed_columns
    absent, labels = range(count, expected), column_names(recipe.y)
    are_the_labels = 0 < len(absent) == len(labels) and list(map(str, absent)) == labels
    if expected and count != expected and not are_the_labels:
        cause = f"the training data had {expected} columns without names, but this has {count}"
        raise DataError.of(cause, where=source.name, fix=_SAME_COLUMNS)


def _check_raggedness(source: Source, array: ArrayRecipe) -> None:
    if array.padding is None:
        return
    name = array.columns[0].name
    position = source.schema.position(name)
    if position is None or source.schema[position].kind != "sequence":
        cause = f"the recipe has {shown(name)} with a list of steps in each row, but this data has not"
        fix = "pass a list of rows, even for one: [[5, 8, 2]]"
        if name.partition("[")[0] not in ("x", "y"):
            fix = f"pass a table with that column, or to recipe.transform a record: {{{name!r}: [5, 8, 2]}}"
        raise DataError.of(cause, where=source.name, fix=fix)


def _check_column(source: Source, wanted: Column) -> None:
    position = source.schema.position(wanted.name)
    column = None if position is None else source.schema[position]
    if column is not None and column.kind == "text" and wanted.kind != "text":
        cause = f"{shown(wanted.name)} holds text, but in the recipe it is numbers"
        raise DataError.of(cause, where=source.name, fix="pass it as the training data had it")
    if column is not None and column.width and wanted.kind == "hash" and column.kind != "hash":
        cause = f"the recipe hashes {shown(wanted.name)}, and only the cells of a table can be hashed"
        raise DataError.of(
            cause, where=source.name, fix="pass a file or a DataFrame, as the training data was"
        )
    if column is None or column.width != wanted.width:
        has = f"{column.width} values a row" if column is not None and column.width else "no such column"
        cause = (
            f"the recipe has {shown(wanted.name)} with {wanted.width} values a row, but this data has {has}"
        )
        raise DataError.of(cause, where=source.name, fix=_SAME_COLUMNS)


def _check_axes(source: Source, array: ArrayRecipe) -> None:
    """Refuse an array whose axes are not those of the training data. A flat row has none to confuse."""

    def long_axes(shape: tuple[int, ...] | None) -> list[int]:
        return [size for size in shape or () if size > 1]

    shape = source.schema[source.schema.positions(array.columns)[0]].shape
    axes = long_axes(shape)
    if len(axes) > 1 and axes not in (long_axes(array.array_shape), long_axes(array.shape)):
        trained = array.array_shape or array.shape
        raise DataError.of(
            f"its rows have shape {shape}, but those of the training data had {trained}",
            where=source.name,
            fix="move its axes to the same places, as with np.moveaxis(x, 1, -1)",
        )


def _widened_for(source: Source, labels: ArrayRecipe) -> ArrayRecipe:
    """Amounts that happened to be whole in training may have fractions here."""
    if labels.dtype.kind not in "iu" or labels.categories:
        return labels
    slots = source.schema.slots(source.schema.positions(labels.columns))
    return replace(labels, dtype=np.dtype(np.float32)) if source.ranges(slots).fractional.any() else labels
