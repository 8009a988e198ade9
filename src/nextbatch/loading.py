"""`load`: its options, checked and put in one form."""

import math
import numbers
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeAlias, TypeGuard

import numpy as np

from nextbatch import frameworks
from nextbatch.core.errors import DataError, Fix, shown
from nextbatch.core.foreign_names import explains_batch_size
from nextbatch.core.options import ReadOptions, Reference, whole_number
from nextbatch.core.resources import resources_of
from nextbatch.dataset import Dataset
from nextbatch.features.applying import apply_recipe
from nextbatch.features.learning import RecipeOptions, learn_recipe
from nextbatch.features.serving import Recipe
from nextbatch.features.treatments import Missing, Scale, checked_missing, checked_scale, only_drops
from nextbatch.sources.groups import names_a_column
from nextbatch.storage.local import started_over_if_unsure

Columns: TypeAlias = Reference | Iterable[Reference] | None
ColumnsByArray: TypeAlias = Columns | Mapping[str, Columns]
_Choice: TypeAlias = Mapping[str, Any]  # options of `load` that a fix offers together

_PREPARING = frozenset(
    {
        "features",
        "text",
        "classes",
        "tags",
        "shape",
        "pad",
        "scale",
        "scale_label",
        "missing",
        "one_hot",
        "hash",
        "min_count",
    }
)


@explains_batch_size("give the size afterwards: load(...).batches({0}) or load(...).next_batch({0})")
def load(
    source: Any,
    y: Any = None,
    *,
    label: ColumnsByArray = None,
    features: ColumnsByArray = None,
    drop: Columns = None,
    text: Columns = None,
    classes: Iterable[Any] | Literal["sorted"] | None = None,
    tags: str | None = None,
    weight: Any = None,
    shape: int | Sequence[int] | None = None,
    read: Callable[[Any], Any] | None = None,
    pad: float | None = None,
    max_length: int | None = None,
    sep: str | None = None,
    header: int | bool | Literal["infer"] | None = "infer",
    skiprows: int | Iterable[int] = 0,
    skipfooter: int | None = None,
    quotechar: str | None = "infer",
    escapechar: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str | None = None,
    na_values: Any = None,
    dayfirst: bool | None = None,
    scale: Scale = None,
    scale_label: Scale = None,
    missing: Missing = None,
    one_hot: bool | Columns = False,
    min_count: int | None = None,
    hash: Mapping[Reference, int] | None = None,
    like: Dataset | Recipe | str | os.PathLike[str] | None = None,
    memory: int | float | str = "1GB",
    threads: int | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Open your data as a Dataset, checking every cell that will be used.

    Most data needs only `label=`: how a file is written is worked out from the file. `print(data)` shows what
    was understood. Columns are given by name or by position, where -1 is the last, alone or in a list.
    Arrays keep their dtype and shape, and are neither copied nor changed.

    Args:
        source: A file, a folder, a glob, a list of paths or a URL; a pandas, Polars or Arrow table; an array,
            a sparse matrix, a tensor or a list of rows; a dict or tuple of those, for a model with several
            inputs; a folder of pictures; or anything with `__len__` and `__getitem__`.
        y: The labels, one a row, for any source but a file that has columns of its own. It may be the path
            of a .npy file.
        label: The column or columns to predict. A dict of them makes y a dict.
        features: The columns that make x, in this order; by default all others. A dict makes x a dict.
        drop: Columns to leave out of x, such as ids. `Dataset.column` can still read them.
        text: Columns to read as categories, even if they look like numbers or dates.
        classes: The labels in the order in which to number them from 0, or "sorted".
        tags: The mark, such as "|", between the tags of a label that has several. y then has a 0 or 1 for
            each tag, and `classes` are the tags.
        weight: A column, or an array, that says how much each row counts. Batches are then
            `(x, y, weight)`, and the column is no feature.
        shape: The shape of one row of x, such as (28, 28, 1). One axis may be -1. Pictures are resized to
            it: (height, width, channels).
        read: A function that gives the sample for one item of `source`, such as a path. It runs on several
            threads, for each row in each epoch.
        pad: The number, such as 0, that fills up rows of different lengths to the longest in their batch, or
            to the length that the model takes. It is never scaled. Without it, such rows are refused.
        max_length: How many of its first steps each such row keeps.
        sep: What separates the cells of a line, or " " for any run of spaces and tabs.
        header: The line that names the columns, counted from 0, or None if there is none.
        skiprows: How many lines to skip at the top of the file, or a list of their numbers from 0.
        skipfooter: How many lines to skip at the end of each file, such as totals or notes. 0 says that a
            row which looks like totals is a row.
        quotechar: The mark round cells that hold separators or line breaks, or None if quotes are plain text.
        escapechar: The mark, such as a backslash, that makes the next character plain text.
        decimal: The decimal mark, "." or ",".
        thousands: The mark that groups digits, such as the "," of 1,250.
        encoding: The file's encoding, such as "utf-8" or "cp1252".
        na_values: Further spellings of a missing cell, such as [-999, "unknown"].
        dayfirst: Whether the date 01/02/2024 lies in February.
        scale: "standard" gives each feature mean 0 and spread 1, "minmax" puts it into 0..1, "robust" goes by
            the median and the quartiles, "log1p" takes log(1 + value), and a number such as 255 divides by
            it. A list is applied in turn. A dict gives each column or input its own: {"area": "log1p"},
            where "x" stands for all other features. After a split, only the training part is measured.
        scale_label: The same for labels that are amounts, such as prices. `recipe.decode` undoes it.
        missing: What becomes of missing cells, which otherwise are NaN. "mean", "median", "mode" or a number
            fills them, and "drop" leaves out their rows. A dict gives each column or input its own:
            {"x": "median", "y": "drop"} fills the features, and drops the rows that have no label.
        one_hot: The columns that get a 0/1 feature for each of their values, or True for all text columns.
        min_count: Categories that come less often than this in the training rows share the code of unseen
            ones, so that the model learns what to do with those.
        hash: A number of buckets for each column whose texts are too many to number: {"user": 100_000}.
        like: A Dataset, its recipe, or the path of a saved one. The data is then prepared just as that was,
            which is what test data and data to predict on need.
        memory: How much to spend on rows that are kept or read ahead: bytes, or such as "500MB" or
            "2GiB". The parts of a split share it. The data may be far larger.
        threads: How many threads read; by default this process's share of the cores, and at most 32.
        cache_dir: The folder for indexes, downloads and unpacked files; by default NEXTBATCH_CACHE_DIR, or
            else the user's cache folder.
        progress: Whether long work shows a progress bar; by default it does in a terminal or a notebook.
            False also silences the notice that code is being compiled.
        storage_options: What fsspec needs to open a URL, such as {"anon": True}. It is never shown or stored.

    Raises:
        DataError: The data is bad or ambiguous, or an option does not suit it. The message says where, why,
            and what to do.

    Example:
        >>> data = nextbatch.load("pets.csv", label="kind", drop="id", scale="standard")
        >>> train, validation = data.split(0.75, 0.25)
        >>> x, y = train.next_batch(4)
        >>> x.shape, y.shape
        ((4, 2), (4,))
    """
    resources = resources_of(memory, threads, cache_dir, progress, frameworks.local_ranks)
    options = ReadOptions(
        label=_references(label, "label"),
        features=None if features is None else _references(features, "features"),
        drop=_references(drop, "drop"),
        weight=_references(weight, "weight") if names_a_column(weight) else (),
        tags=_separator(tags),
        label_groups=_groups(label, "label"),
        feature_groups=_groups(features, "features"),
        text=_references(text, "text"),
        hash=_buckets(hash),
        sep=sep,
        header=header,
        skiprows=_lines(skiprows),
        skipfooter=None if skipfooter is None else whole_number(skipfooter, "skipfooter", 0),
        quotechar=quotechar,
        escapechar=escapechar,
        decimal=decimal,
        thousands=thousands,
        encoding=encoding,
        na_values=_markers(na_values),
        dayfirst=dayfirst,
        read=read,
        pad=_padding_value(pad),
        max_length=None if max_length is None else whole_number(max_length, "max_length", 1),
        shape=_axes(shape),
        classes=list(classes) if _are_several(classes) else _plain(classes),
        resources=replace(resources, storage_options=_for_fsspec(storage_options)),
    )
    asked = RecipeOptions(
        classes=options.classes,
        shape=options.shape,
        scale=checked_scale(scale, "scale"),
        scale_label=checked_scale(scale_label, "scale_label"),
        missing=checked_missing(missing),
        min_count=None if min_count is None else whole_number(min_count, "min_count", 1),
        weight=options.weight[0] if options.weight else weight,
        one_hot=one_hot if isinstance(one_hot, bool) else _references(one_hot, "one_hot"),
    )
    if like is None:
        with _fixes_adjusted(partial(_added_to_own_options, options)):
            encoder = started_over_if_unsure(partial(learn_recipe, source, y, options, asked))
        return Dataset(encoder, trains=True)
    preparing = vars(asked) | {"one_hot": one_hot or None, "features": features, "text": text}
    preparing |= {"hash": hash, "pad": pad, "tags": tags}
    if settled := ", ".join(f"{name}=" for name in _settled_by_like(preparing)):
        cause = f"like= settles {settled} as the training data had it"
        raise DataError.of(cause, fix=f"pass {settled} only where the training data is loaded")
    with _fixes_adjusted(_if_like_accepts):
        apply = partial(apply_recipe, source, y, options, _recipe_of(like), asked.missing, asked.weight)
        encoder = started_over_if_unsure(apply)
    return Dataset(encoder, trains=False)


@contextmanager
def _fixes_adjusted(adjust: Callable[[_Choice], _Choice | None]) -> Iterator[None]:
    """The code that refuses a cell does not know the user's whole call, with which a fix has to work."""
    try:
        yield
    except DataError as error:
        fix = None if error.fix is None else error.fix.adjusted(adjust)
        if fix == error.fix:
            raise
        raise DataError.of(error.cause, where=error.where, fix=fix or "correct the data") from None


def _added_to_own_options(options: ReadOptions, choice: _Choice) -> _Choice | None:
    """A user replaces `drop="id"` by what the fix says, and the id must not become a feature by that."""
    if any(name in options.label for name in choice.get("drop", ())):
        return None
    adjusted = dict(choice)
    for name, own in (("drop", options.drop), ("text", options.text)):
        if name in choice:
            adjusted[name] = list(dict.fromkeys([*own, *choice[name]]))
    if "hash" in choice:
        adjusted["hash"] = {**options.hash, **choice["hash"]}
    return adjusted


def _if_like_accepts(choice: _Choice) -> _Choice | None:
    return None if "drop" in choice or _settled_by_like(choice) else choice


def _settled_by_like(options: _Choice) -> list[str]:
    """Those of these options that a recipe takes the place of. Rows may still be dropped."""
    given = [name for name, value in options.items() if name in _PREPARING and value is not None]
    return [name for name in given if not (name == "missing" and only_drops(options[name]))]


def _recipe_of(like: Dataset | Recipe | str | os.PathLike[str]) -> Recipe:
    if isinstance(like, Dataset):
        return like.recipe
    return like if isinstance(like, Recipe) else Recipe.load(like)


def _are_several(value: Any) -> TypeGuard[Iterable[Any]]:
    return isinstance(value, Iterable) and not isinstance(value, str)


def _axes(shape: int | Sequence[int] | None) -> list[int] | None:
    if shape is None:
        return None
    return [whole_number(axis, "an axis of shape=") for axis in np.ravel(shape).tolist()]


def _references(columns: ColumnsByArray, option: str) -> tuple[Reference, ...]:
    if columns is None:
        return ()
    if isinstance(columns, Mapping):
        return tuple(dict.fromkeys(name for group in columns.values() for name in _references(group, option)))
    given: list[Any] = list(columns) if _are_several(columns) else [columns]
    for name in given:
        if isinstance(name, bool) or not isinstance(name, str | numbers.Integral):
            fix = "labels in an array go second: load(x, y)" if option == "label" else None
            raise DataError.of(f"{option}= takes column names or positions, not {shown(name)}", fix=fix)
    return tuple(str(name) if isinstance(name, str) else int(name) for name in given)


def _groups(columns: ColumnsByArray, option: str) -> dict[str, tuple[Reference, ...]] | None:
    if not isinstance(columns, Mapping):
        return None
    return {key: _references(group, option) for key, group in columns.items()}


def _buckets(hashed: Mapping[Reference, int] | None) -> dict[Reference, int]:
    if not isinstance(hashed, Mapping | None):
        raise DataError.of(
            "hash= takes a number of buckets for each column", fix=Fix({"hash": {"user": 100_000}})
        )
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
        raise DataError.of("na_values= applies to every column", fix=Fix({"na_values": ["-200", "unknown"]}))
    if na_values is None:
        return ()
    return tuple(map(str, na_values)) if _are_several(na_values) else (str(na_values),)


def _for_fsspec(storage_options: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(storage_options, Mapping | None):  # what was given is not shown, since it may be a key
        raise DataError.of("storage_options= takes a dict", fix="pass one, such as {'anon': True}")
    return dict(storage_options or {})


def _separator(tags: Any) -> str | None:
    if tags is not None and (not isinstance(tags, str) or not tags):
        raise DataError.of(
            f"tags={shown(tags)} is not the mark between a label's tags", fix=Fix({"tags": "|"})
        )
    return tags


def _padding_value(pad: Any) -> float | None:
    if pad is None:
        return None
    if isinstance(pad, bool) or not isinstance(pad, numbers.Real) or not math.isfinite(pad):
        raise DataError.of(f"pad={shown(pad)} is not a number to fill rows up with", fix=Fix({"pad": 0}))
    value = float(pad)
    return int(value) if value.is_integer() else value


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
