"""`load`: check the options, open the source, and settle what its columns are for."""

import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np

from nextbatch import frameworks
from nextbatch.dataset import Dataset
from nextbatch.dataset.origin import Origin
from nextbatch.dataset.view import View
from nextbatch.errors import DataError, listed, shown
from nextbatch.features import checks, roles
from nextbatch.features.output import Output
from nextbatch.features.preparation import Missing, Preparation, Scale
from nextbatch.features.prepared import Prepared
from nextbatch.features.recipe import Recipe
from nextbatch.features.statistics import Statistics
from nextbatch.loader.options import whole_number
from nextbatch.schema import leaves, map_tree
from nextbatch.sources.base import Source
from nextbatch.sources.opening import open_source
from nextbatch.sources.options import ReadOptions, Reference
from nextbatch.sources.resources import resources_of
from nextbatch.sources.selection import Selection

Columns: TypeAlias = Reference | Iterable[Reference] | None
Groups: TypeAlias = Columns | Mapping[str, Columns]

_SPELLING = ("decimal", "thousands", "na_values", "dayfirst")


def load(
    source: Any,
    y: Any = None,
    *,
    label: Groups = None,
    features: Groups = None,
    drop: Columns = None,
    text: Columns = None,
    classes: Iterable[Any] | Literal["sorted"] | None = None,
    shape: int | Sequence[int] | None = None,
    sep: str | None = None,
    header: int | bool | Literal["infer"] | None = "infer",
    skiprows: int | Iterable[int] = 0,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str | None = None,
    na_values: Any = None,
    dayfirst: bool | None = None,
    scale: Scale = None,
    missing: Missing = None,
    one_hot: bool | Columns = False,
    hash: Mapping[Reference, int] | None = None,
    like: Dataset | Recipe | str | os.PathLike[str] | None = None,
    memory: int | float | str = "1GB",
    threads: int | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> Dataset:
    """Open a file, files, a URL, a table or arrays as a Dataset, checking every cell that will be used.

    docs/reference.md describes each option.
    """
    options = ReadOptions(
        label=_references(label, "label"),
        features=None if features is None else _references(features, "features"),
        drop=_references(drop, "drop"),
        text=_references(text, "text"),
        hash=_buckets(hash),
        sep=sep,
        header=header,
        skiprows=_lines(skiprows),
        decimal=decimal,
        thousands=thousands,
        encoding=encoding,
        na_values=_markers(na_values),
        dayfirst=dayfirst,
        resources=resources_of(memory, threads, cache_dir, progress, frameworks.local_ranks()),
    )
    preparation = Preparation(
        _groups(features, "features"),
        _groups(label, "label"),
        list(classes) if isinstance(classes, Iterable) and not isinstance(classes, str) else classes,
        None
        if shape is None
        else [whole_number(axis, "an axis of shape=") for axis in np.ravel(shape).tolist()],
        _plain(scale),
        _plain(missing),
        one_hot if isinstance(one_hot, bool) else _references(one_hot, "one_hot"),
    )
    if like is None:
        return _learn(source, y, options, preparation)
    settled = {"features": features, "text": text, "classes": classes, "shape": shape, "scale": scale}
    settled |= {"missing": None if missing == "drop" else missing, "one_hot": one_hot or None, "hash": hash}
    if given := [f"{name}=" for name, value in settled.items() if value is not None]:
        found = f"like= settles {', '.join(given)} as the training data had it"
        raise DataError.of(found, fix=f"pass {', '.join(given)} only where the training data is loaded")
    recipe = (
        like.recipe if isinstance(like, Dataset) else like if isinstance(like, Recipe) else Recipe.open(like)
    )
    return _apply(source, y, options, recipe, drops="drop" in (missing, recipe.missing))


def _learn(given: Any, y: Any, options: ReadOptions, preparation: Preparation) -> Dataset:
    as_they_are = preparation.scale is None and not (preparation.fills or preparation.feature_groups)
    origin = _open(given, y, options, as_they_are)
    source, rows = origin.source, Selection(origin.source, options.resources)
    if source.stored and (
        unused := [name for name in ("text", "hash", "na_values") if getattr(options, name)]
    ):
        fix = (
            "x = np.where(x == marker, np.nan, x)"
            if unused == ["na_values"]
            else "load(pandas.DataFrame(x), ...)"
        )
        raise DataError.of(
            f"{unused[0]}= is for files and tables; an array's values are taken as they are", fix=fix
        )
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
    return Dataset(
        View(origin, statistics, Prepared(outline, source, statistics, roles.id_like(source, options)), True)
    )


def _apply(given: Any, y: Any, options: ReadOptions, recipe: Recipe, drops: bool) -> Dataset:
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
    return Dataset(View(origin, Statistics(rows), prepared, trains=False))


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


def _references(columns: Groups, option: str) -> tuple[Reference, ...]:
    if columns is None:
        return ()
    if isinstance(columns, Mapping):
        return tuple(dict.fromkeys(name for group in columns.values() for name in _references(group, option)))
    given = [columns] if isinstance(columns, str) or not isinstance(columns, Iterable) else list(columns)
    if odd := [
        name for name in given if isinstance(name, bool) or not isinstance(name, str | numbers.Integral)
    ]:
        fix = "labels in an array go second: load(x, y)" if option == "label" else None
        raise DataError.of(f"{option}= takes column names or positions, not {shown(odd[0])}", fix=fix)
    return tuple(str(name) if isinstance(name, str) else int(name) for name in given)


def _groups(columns: Groups, option: str) -> dict[str, tuple[Reference, ...]] | None:
    if not isinstance(columns, Mapping):
        return None
    return {key: _references(group, option) for key, group in columns.items()}


def _buckets(hashed: Mapping[Reference, int] | None) -> dict[Reference, int]:
    if not isinstance(hashed, Mapping | None):
        raise DataError.of("hash= takes a number of buckets for each column", fix='hash={"user": 100_000}')
    buckets = {name: whole_number(count, "a number of buckets", 1) for name, count in (hashed or {}).items()}
    if max(buckets.values(), default=0) > 2**32:
        raise DataError.of("hash= gives at most 2**32 buckets")
    return buckets


def _lines(skiprows: int | Iterable[int] | None) -> int | tuple[int, ...]:
    if isinstance(skiprows, Iterable):
        return tuple(whole_number(line, "a line in skiprows=", 0) for line in skiprows)
    return whole_number(skiprows or 0, "skiprows", 0)


def _markers(na_values: Any) -> tuple[str, ...]:
    if isinstance(na_values, Mapping):
        raise DataError.of("na_values= applies to every column", fix='na_values=["-200", "unknown"]')
    several = isinstance(na_values, Iterable) and not isinstance(na_values, str)
    return tuple(map(str, na_values if several else [] if na_values is None else [na_values]))


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
