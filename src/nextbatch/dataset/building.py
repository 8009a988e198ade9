"""Open a source, and either learn a recipe from it or apply one to it."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nextbatch.core.errors import DataError, listed
from nextbatch.core.options import ReadOptions
from nextbatch.core.trees import leaves, map_tree
from nextbatch.dataset.origin import Origin
from nextbatch.dataset.view import View
from nextbatch.features import checks, roles
from nextbatch.features.output import Output
from nextbatch.features.preparation import Preparation
from nextbatch.features.prepared import Prepared
from nextbatch.features.recipe import Recipe
from nextbatch.features.statistics import Statistics
from nextbatch.sources.formats import open_source
from nextbatch.sources.selection import Selection
from nextbatch.sources.source import Source

_SPELLING = ("decimal", "thousands", "na_values", "dayfirst")


def learn(given: Any, y: Any, options: ReadOptions, preparation: Preparation) -> View:
    as_they_are = preparation.scale is None and not (preparation.fills or preparation.feature_groups)
    origin = _open(given, y, options, as_they_are)
    source, rows = origin.source, Selection(origin.source, options.resources)
    if source.stored:
        _refuse_text_options(options)
    x_groups, y_groups = roles.assign(source, options, preparation)
    if preparation.missing == "drop":
        groups = [*leaves(x_groups), *leaves(y_groups)]
        rows = checks.complete_rows(rows, [at for group in groups for at in group.columns])
    outputs = roles.Outputs(rows, options, preparation)
    labels = outputs.labels(y_groups)
    for output, group in zip(leaves(labels), leaves(y_groups), strict=True):
        checks.check_labels(rows, output, may_be_missing=group.stored is not None and not output.categories)
        if preparation.classes is None:
            checks.warn_of_twin_classes(output)
    spelling = {name: getattr(options, name) for name in _SPELLING} | dict(source.spelling)
    outline = Recipe(
        outputs.features(x_groups),
        labels,
        preparation.scale,
        preparation.missing,
        outputs.is_binary(y_groups),
        checks.unnamed_columns(source),
        spelling,
    )
    statistics = Statistics(rows)
    return View(
        origin, statistics, Prepared(outline, source, statistics, roles.id_like(source, options)), True
    )


def apply(given: Any, y: Any, options: ReadOptions, recipe: Recipe, drops: bool) -> View:
    features = [column for output in leaves(recipe.x) for column in output.columns]
    labels = [column for output in leaves(recipe.y) for column in output.columns]
    if strangers := [
        name for name in options.label if isinstance(name, str) and name not in {c.name for c in labels}
    ]:
        known = listed([column.name for column in labels]) or None
        found = f"label= names {listed(strangers)}, but the recipe's label is {known}"
        raise DataError.of(found, fix="leave out label=; like= finds the label if the data has it")
    inherited = {
        name: value for name, value in recipe.spelling.items() if getattr(options, name) in (None, ())
    }
    options = replace(
        options,
        label=(),
        drop=(),
        features=list(dict.fromkeys(column.name for column in features)),
        optional=[column.name for column in labels],
        kinds={column.name: column.kind for column in [*features, *labels] if column.kind != "hash"},
        hash={column.name: column.buckets for column in [*features, *labels] if column.kind == "hash"},
        **inherited,
    )
    origin = _open(given, y, options, as_they_are=False)
    source, rows = origin.source, Selection(origin.source, options.resources)
    recipe = replace(recipe, y=map_tree(partial(_for_labels_of, source), recipe.y))
    prepared = Prepared(recipe, source, None, set())
    outputs: list[Output] = leaves(recipe.x) + (leaves(recipe.y) if prepared.has_labels else [])
    checks.check_columns(source, recipe, outputs, y is not None and not prepared.has_labels)
    checks.check_arrays(source, recipe)
    if drops:
        used = {column.name for output in outputs for column in output.columns}
        rows = checks.complete_rows(
            rows, [at for at, column in enumerate(source.columns) if column.name in used]
        )
    for output in leaves(recipe.y) if prepared.has_labels else []:
        checks.check_labels(rows, output, may_be_missing=bool(source.stored) and not output.categories)
    for output in outputs:
        checks.check_dtype(rows, output)
    return View(origin, Statistics(rows), prepared, trains=False)


def _for_labels_of(source: Source, output: Output) -> Output:
    """Amounts that happened to be whole in training may have fractions here."""
    names = {column.name for column in output.columns}
    slots = source.slots([at for at, column in enumerate(source.columns) if column.name in names])
    widens = (
        len(slots)
        and output.dtype.kind in "iu"
        and not output.categories
        and source.ranges_of(slots).fractional.any()
    )
    return replace(output, dtype=np.dtype(np.float32)) if widens else output


def _open(given: Any, y: Any, options: ReadOptions, as_they_are: bool) -> Origin:
    resources = replace(options.resources, wants_values=as_they_are)
    source = open_source(given, y, replace(options, resources=resources))
    complete = all(column.kind not in ("unread", "hash") for column in source.columns)
    return Origin(source, options, None if complete else partial(open_source, _anchored(given), None))


def _anchored(given: Any) -> Any:
    """Relative paths as they stand now, so that `column` still finds them after a change of folder."""
    if isinstance(given, list | tuple):
        return [_anchored(path) for path in given]
    return os.path.abspath(given) if isinstance(given, str | os.PathLike) and os.path.exists(given) else given


def _refuse_text_options(options: ReadOptions) -> None:
    if options.na_values:
        raise DataError.of("na_values= is for files and tables", fix="x = np.where(x == marker, np.nan, x)")
    if options.text or options.hash:
        raise DataError.of("text= and hash= are for files and tables", fix="load(pandas.DataFrame(x), ...)")
