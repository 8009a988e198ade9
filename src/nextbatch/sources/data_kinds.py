"""Everything that `load` takes: paths, tables, arrays, datasets and items for `read=`.

Each reader is imported only when it is needed, so that arrays never wait for a compiler or a table library.
"""

import io
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nextbatch.core.errors import DataError, Fix
from nextbatch.core.options import ReadOptions
from nextbatch.core.upgrades import Change
from nextbatch.sources import picture_formats
from nextbatch.sources.arrays import open_arrays
from nextbatch.sources.formats import (
    is_path,
    labels_in_memory,
    listings_of,
    open_files,
    open_with_label_file,
    refuse_a_name_as_y,
)
from nextbatch.sources.library_types import (
    MOST_INPUTS,
    Records,
    is_chunked_array,
    is_dataset,
    is_from,
    is_group_of_arrays,
    is_image,
    is_table,
    table_of_hugging_face,
)
from nextbatch.sources.pillow_images import (
    as_list_of_images,
    modes_of_plain_images,
    need_converting,
    open_images,
)
from nextbatch.sources.ragged_lists import has_steps
from nextbatch.sources.row_keys import shared_index
from nextbatch.sources.sample_files import SampleFiles
from nextbatch.sources.source import Source
from nextbatch.sources.sparse import has_sparse, open_sparse
from nextbatch.sources.useless_options import (
    NOT_FOR_ARRAYS,
    NOT_FOR_OWN_CODE,
    NOT_FOR_SOURCES,
    NOT_FOR_TABLES,
    refuse_useless_options,
)


@dataclass(frozen=True)
class DataKind:
    """What `load` may be given in place of paths, alone or several in a list."""

    name: str
    matches: Callable[[Any], bool]
    open: Callable[[list[Any], Any, ReadOptions], Source]  # from those things, and y
    useless_options: Mapping[str, str] = field(default_factory=dict)


def open_source(given: Any, y: Any, options: ReadOptions, typed: ReadOptions | None = None) -> Source:
    """`typed` has the options as the user gave them, where a recipe has added its own to `options`."""
    index = shared_index(given, y)
    source = _opened(given, y, options, typed or options)
    files = source.row_keys
    is_of_rows = index is not None and len(index.values) == len(source)
    if is_of_rows and not (isinstance(files, SampleFiles) and files.go_by_name(y)):
        source.row_keys = index
    return source


def _opened(given: Any, y: Any, options: ReadOptions, typed: ReadOptions) -> Source:
    if isinstance(given, io.IOBase):
        cause = "the source is an open file, but shuffling needs to open it many times"
        raise DataError.of(cause, fix="pass its path; if it has none, save it to a file first")
    y = _with_items_read(y)
    if options.resources.storage_options:
        _refuse_storage_options_without_url(given, y, options)
    if options.read is not None:
        refuse_useless_options(NOT_FOR_OWN_CODE, typed, "what read= returns")
        return _open_with_read(given, y, options)
    paths = _paths_in(given)
    if "read" in options.trained and (paths or is_table(given)):  # arrays may be what the function gave
        raise without_read()
    if paths:
        return open_files(paths, y, options, typed)
    things = given if isinstance(given, list | tuple) and given else [given]
    for kind in DATA_KINDS:
        if all(map(kind.matches, things)):
            refuse_useless_options(kind.useless_options, typed, kind.name)
            return kind.open(list(things), y, options)
    if _suits_a_table(y) and (table := _as_table(given, options)) is not None:
        return _opened(table, y, options, typed)
    if (is_dataset(given) and not is_group_of_arrays(given)) or _are_records(given):
        refuse_useless_options(NOT_FOR_OWN_CODE, typed, "a dataset")
        return _open_dataset(given, y, options)
    refuse_useless_options(NOT_FOR_ARRAYS, typed, "arrays")
    source = _open_arrays(given, y, options)
    if is_from(given, "pandas", named=("Series",)):
        from nextbatch.sources.tables.frames import index_levels

        source.index_levels = index_levels([given], options.resources)
    return source


def _suits_a_table(y: Any) -> bool:
    """Whether it is absent, or one plain value a row. Beside a dataset, y may have any form."""
    if isinstance(y, list) or len(getattr(y, "shape", ())) == 1:
        return np.isscalar(next(iter(y), None))
    return y is None


def _as_table(given: Any, options: ReadOptions) -> Any:
    return (
        Records.of(given) if _are_records(given) else table_of_hugging_face(given, options.resources.memory)
    )


def without_read() -> DataError:
    return DataError.of(
        "the training data went through a read= function, and a recipe cannot hold that",
        fix="pass it again: load(items, like=recipe, read=function), or recipe.transform(function(item))",
    )


def _refuse_storage_options_without_url(given: Any, y: Any, options: ReadOptions) -> None:
    from nextbatch.storage.locating import refuse_unused_storage_options

    is_list_of_items = options.read is not None and not is_path(given)  # which the user's code opens
    places = [] if is_list_of_items else _paths_in(given) or []
    refuse_unused_storage_options([*places, *(_paths_in(y) or [])], options.resources)


def _with_items_read(given: Any) -> Any:
    """NumPy would ask a dataset for items until it raises IndexError, which may be never."""
    if is_dataset(given):
        return [given[row] for row in range(len(given))]
    return given


def _paths_in(given: Any) -> list[Any] | None:
    """The paths that were given, alone or several; None for other data."""
    if is_path(given):
        return [given]
    if getattr(given, "ndim", None) == 1 or is_from(given, "polars", named=("Series",)):
        first: Any = next(iter(given), None)  # of a table's column, perhaps
        if not (is_path(first) and picture_formats.has_picture_suffix(os.fspath(first))):
            return None
        given = list(given)
    if isinstance(given, list | tuple) and given and all(map(is_path, given)):
        return list(given)
    return None


def _open_with_read(given: Any, y: Any, options: ReadOptions) -> Source:
    from nextbatch.sources.datasets import open_files_as_items, open_items

    y = labels_in_memory(y, options)
    if is_path(given):
        return open_files_as_items(listings_of([given], options)[0], y, options)
    return open_items(given, y, options)


def _open_dataset(dataset: Any, y: Any, options: ReadOptions) -> Source:
    from nextbatch.sources.datasets import open_dataset

    return open_dataset(dataset, labels_in_memory(y, options), options)


def _open_arrays(x: Any, y: Any, options: ReadOptions) -> Source:
    if is_from(x, "torch", named=("DataLoader",)):
        cause = "this is a DataLoader, which makes batches of its own"
        raise DataError.of(cause, fix="pass the dataset that it reads: load(loader.dataset)")
    if y is None and _are_pairs(x, options):
        source = _open_arrays([pair[0] for pair in x], [pair[1] for pair in x], options)
        change = Change(
            "a pair of arrays is (x, y), and no longer two rows of x", Fix("pass np.array(pairs)")
        )
        source.changes = [*source.changes, change]
        return source
    x = as_list_of_images(x)
    if need_converting(x, options):
        return open_images(x, labels_in_memory(y, options), options)
    if has_sparse(x, y):
        return open_sparse(x, labels_in_memory(y, options), options)
    if isinstance(x, dict | list | tuple) and any(map(_is_dataset_of_samples, _parts_by_type(x))):
        cause = "x holds datasets, where arrays are expected"
        raise DataError.of(
            cause,
            fix="pass one of them, such as x['train']; or join them, as torch's ConcatDataset does",
        )
    # h5py's Group is also a dict of arrays, and is taken for one unless options name some of them.
    names_arrays = options.chooses_columns and not options.follows_recipe
    if is_group_of_arrays(x) and (names_arrays or "arrays" in options.trained or not is_from(x, "h5py")):
        from nextbatch.sources.chunked_arrays import open_group

        return open_group(x, labels_in_memory(y, options), options)
    if any(map(is_chunked_array, _parts_by_type(x) + _parts_by_type(y))):
        from nextbatch.sources.chunked_arrays import open_chunked

        return open_chunked(x, labels_in_memory(y, options), options)
    modes = modes_of_plain_images(x, options)
    source = open_with_label_file(x, y, options) if is_path(y) else open_arrays(x, y, options)
    if modes:
        source.inferred = {**source.inferred, "modes": modes}
    return source


def _is_dataset_of_samples(given: Any) -> bool:
    """Unlike a class of the user's own that only stands for a row, and that NumPy can read."""
    if not is_dataset(given):
        return False
    try:
        given[len(given)]
    except IndexError:
        return len(given) > 0 and isinstance(given[0], tuple | dict)
    except Exception:
        return True
    return True


def _are_records(given: Any) -> bool:
    """A list of dicts is a dataset whose samples are at hand."""
    return isinstance(given, list) and bool(given) and all(type(row) is dict for row in given)


def _are_pairs(x: Any, options: ReadOptions) -> bool:
    """Such as list(zip(samples, labels)). Two plain lists of numbers are the two rows of one sample.

    Under `pad=` they are not, since samples that all have two steps would need no padding.
    """
    if not isinstance(x, list) or not x or not _is_pair(x[0]):
        return False
    sample, label = x[0]
    if options.pad is not None:
        return has_steps(sample) and all(map(_is_pair, x))
    if options.follows_recipe and tuple(options.shape or ()) == (2, *getattr(sample, "shape", ())):
        return False  # training had them as x, beside its y
    has_axes = isinstance(sample, list) or is_image(sample) or bool(getattr(sample, "shape", ()))
    is_one_value = isinstance(label, str | int | float) or getattr(label, "shape", None) == ()
    are_arrays = all(hasattr(part, "shape") or is_image(part) for part in (sample, label))
    return has_axes and (is_one_value or are_arrays) and all(map(_is_pair, x))


def _is_pair(item: Any) -> bool:
    return isinstance(item, tuple) and len(item) == 2


def _parts_by_type(given: Any) -> list[Any]:
    """One of each type among a model's several inputs, or among the first of many rows."""
    parts = [given]
    if isinstance(given, Mapping):
        parts = list(given.values())
    elif isinstance(given, list | tuple):
        parts = list(given[:MOST_INPUTS])
    return list({type(part): part for part in parts}.values())


def _open_frames(tables: list[Any], y: Any, options: ReadOptions) -> Source:
    from nextbatch.sources.tables.frames import open_frames

    if y is not None and len(tables) > 1:
        cause = "y cannot stand beside a list of tables"
        raise DataError.of(cause, fix="join the tables first, or name their label column with label=")
    refuse_a_name_as_y(y)
    return open_frames(tables, y, is_table(y), options)


def _open_own_source(sources: list[Source], y: Any, options: ReadOptions) -> Source:
    if len(sources) > 1 or y is not None:
        cause = "a Source cannot be joined with others, or with a y"
        raise DataError.of(cause, fix="let one Source read all rows and columns")
    return sources[0]


DATA_KINDS = (
    DataKind("a table", is_table, _open_frames, NOT_FOR_TABLES),
    DataKind("a Source", lambda given: isinstance(given, Source), _open_own_source, NOT_FOR_SOURCES),
)  # anything else is taken for arrays
