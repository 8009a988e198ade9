"""`load`: its options, checked and put in one form."""

import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from nextbatch import frameworks
from nextbatch.core.errors import DataError, shown
from nextbatch.core.options import ReadOptions, Reference, whole_number
from nextbatch.core.resources import resources_of
from nextbatch.dataset import Dataset, building
from nextbatch.features.preparation import Missing, Preparation, Scale
from nextbatch.features.recipe import Recipe

Columns: TypeAlias = Reference | Iterable[Reference] | None
Groups: TypeAlias = Columns | Mapping[str, Columns]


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
        return Dataset(building.learn(source, y, options, preparation))
    settled = {"features": features, "text": text, "classes": classes, "shape": shape, "scale": scale}
    settled |= {"missing": None if missing == "drop" else missing, "one_hot": one_hot or None, "hash": hash}
    if given := [f"{name}=" for name, value in settled.items() if value is not None]:
        found = f"like= settles {', '.join(given)} as the training data had it"
        raise DataError.of(found, fix=f"pass {', '.join(given)} only where the training data is loaded")
    recipe = (
        like.recipe if isinstance(like, Dataset) else like if isinstance(like, Recipe) else Recipe.open(like)
    )
    return Dataset(building.apply(source, y, options, recipe, drops="drop" in (missing, recipe.missing)))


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
