"""What `load` takes for rows on demand: the items of `read=`, and anything with `__getitem__`."""

import os
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np

from nextbatch.core.errors import DataError, Fix, plural, shown
from nextbatch.core.options import ReadOptions
from nextbatch.core.upgrades import Change
from nextbatch.sources.library_types import has_index, is_chunked_array, is_dataset, is_from, is_table
from nextbatch.sources.on_demand import Items, OnDemandSource
from nextbatch.sources.sample_files import Labels, SampleFiles, labels_of
from nextbatch.sources.source import Source
from nextbatch.storage.listing import Listing


def open_dataset(dataset: Any, y: Any, options: ReadOptions) -> Source:
    name = type(dataset).__name__
    if is_from(dataset, "keras", "tf_keras", "tensorflow", named=("PyDataset", "Sequence")):
        raise DataError.of(
            "each of its items is a whole batch, where a dataset has one sample",
            where=name,
            fix="load the arrays or files that it reads, or load(items, y, read=function)",
        )
    if isinstance(dataset, list):  # it may change later
        return _open(Items("a list of dicts", list(map(dict, dataset)), len(dataset)), Labels(y), options)
    source = _open(Items(name, dataset, len(dataset)), Labels(y), options)
    step = Fix("pass np.array([dataset[row] for row in range(len(dataset))])")
    source.changes = [Change("a dataset is read on demand, and no longer copied into an array", step)]
    return source


def open_items(given: Any, y: Any, options: ReadOptions) -> Source:
    items = _by_position(given)
    name = f"{len(items):,} {plural('item', len(items))}"
    files = None
    are_one_table = has_index(given) and has_index(y) and given.index.equals(y.index)
    if (
        not are_one_table
        and isinstance(items, list)
        and all(isinstance(item, str | os.PathLike) for item in items)
    ):
        files = SampleFiles.listed(name, items)
    labels = labels_of(files, y, options) if files and files.go_by_name(y) else Labels(y)
    source = _open(Items(name, items, len(items), _function(options)), labels, options)
    source.row_keys = files
    return source


def open_files_as_items(listing: Listing, y: Any, options: ReadOptions) -> Source:
    """A folder or a pattern, whose subfolders name the classes as they do for pictures."""
    paths = [file.path for file in listing.files]
    items = Items(listing.name, paths, len(paths), _function(options), listing.files)
    files = SampleFiles.of([listing])
    source = _open(items, labels_of(files, y, options), options)
    source.row_keys = files
    return source


def _open(items: Items, labels: Labels, options: ReadOptions) -> Source:
    if not items.count:
        raise DataError.of("there are no rows", where=items.name, fix="check the step that made it")
    return OnDemandSource(items, labels, options)


def _function(options: ReadOptions) -> Any:
    if not callable(options.read):
        cause = f"read= takes a function from an item to a sample, not {shown(options.read)}"
        raise DataError.of(cause, fix="pass the function without calling it, such as read=np.load")
    return options.read


def _by_position(given: Any) -> Any:
    """Something whose `[row]` is the item in that place. A list is copied, since it may change later."""
    if is_table(given):
        import narwhals as nw

        frame = nw.from_native(given)
        return (frame.collect() if isinstance(frame, nw.LazyFrame) else frame).rows(named=True)
    if isinstance(given, Set | Mapping):
        cause = f"read= needs its items in an order, but they are a {type(given).__name__}"
        raise DataError.of(cause, fix="pass a list of them, such as sorted(items)")
    if isinstance(given, range) or is_dataset(given) or is_chunked_array(given):
        return given
    if isinstance(given, np.ndarray) and given.ndim > 1:
        return given
    if hasattr(given, "to_list"):  # a Series, whose index may be any
        return given.to_list()
    if not isinstance(given, Iterable) or getattr(given, "shape", None) == ():
        cause = f"read= needs a list of items, but the source is one {type(given).__name__}"
        raise DataError.of(cause, fix="for row numbers, load(range(count), read=function)")
    return given.tolist() if isinstance(given, np.ndarray) else list(given)
