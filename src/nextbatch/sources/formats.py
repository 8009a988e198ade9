"""Everything that `load` takes, sent to the reader for it. Each reader is imported only when it is needed."""

import io
import os
from dataclasses import replace
from typing import Any

from nextbatch.core.errors import DataError
from nextbatch.core.options import ReadOptions
from nextbatch.sources.arrays import open_arrays
from nextbatch.sources.source import Source
from nextbatch.storage.local import LocalFile

_TABLE_LIBRARIES = {"pandas", "polars", "pyarrow", "narwhals", "modin", "cudf"}
_TABLE_CLASSES = {"DataFrame", "LazyFrame", "Table", "RecordBatch"}


def open_source(source: Any, y: Any, options: ReadOptions) -> Source:
    if isinstance(source, io.IOBase):
        found = "the source is an open file, but shuffling needs to open it many times"
        raise DataError.of(found, fix="pass its path; if it has none, save it to a file first")
    given = (
        list(source) if isinstance(source, list | tuple) and source and _is_source(source[0]) else [source]
    )
    if all(map(_is_path, given)):
        return _open_files(given, y, options)
    if all(map(_is_table, given)):
        return _open_frames(given, y, options)
    if _is_path(y):
        from nextbatch.sources.numpy_files import Mapper

        mapper = Mapper(options.resources)
        return mapper.open(source, mapper.array(_label_files([y], options)), options)
    return open_arrays(source, y, options)


def _is_source(given: Any) -> bool:
    return _is_path(given) or _is_table(given)


def _is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def _is_table(given: Any) -> bool:
    """By the names of its classes, so that arrays never wait for a table library to be imported."""
    return any(
        kind.__name__ in _TABLE_CLASSES and kind.__module__.partition(".")[0] in _TABLE_LIBRARIES
        for kind in type(given).__mro__
    )


def _open_frames(tables: list[Any], y: Any, options: ReadOptions) -> Source:
    from nextbatch.sources.tables.frames import Frame
    from nextbatch.sources.tables.table_source import open_parts

    if len(tables) > 1:
        if y is not None:
            found = "y cannot stand beside a list of tables"
            raise DataError.of(found, fix="join the tables first, or name their label column with label=")
        frames = [Frame(table, f"table {number}") for number, table in enumerate(tables)]
        return open_parts(frames, f"{len(tables)} tables", options)
    frame = Frame(tables[0], type(tables[0]).__name__)
    _refuse_name(y)
    return open_parts([frame], frame.name, options, () if y is None else frame.add_labels(y, _is_table(y)))


def _open_files(paths: list[Any], y: Any, options: ReadOptions) -> Source:
    form, files = _bare_files(paths, options)
    name = files[0].name + (f" and {len(files) - 1:,} more" if len(files) > 1 else "")
    if form in (".npy", ".npz"):
        source = _open_numpy(form, files, y, options)
        source.name, source.understood = name, [form]
        return source
    if y is not None:
        _refuse_name(y)
        found = "y goes with arrays, .npy files and DataFrames, but this file has columns of its own"
        raise DataError.of(found, where=name, fix="put the labels in a column, and name it with label=")
    if form in ("Parquet", "Arrow"):
        from nextbatch.sources.tables.table_source import open_table_files

        return open_table_files(files, form, name, options)
    return _open_text(form, files, options)


def _open_text(form: str, files: list[LocalFile], options: ReadOptions) -> Source:
    from nextbatch.sources.spreadsheets import as_csv
    from nextbatch.storage.encodings import as_utf8

    if form == "spreadsheet":
        files, notes = [as_csv(file, options) for file in files], ["the first sheet"]
        options = replace(options, sep=",", decimal=options.decimal or ".")
    else:
        decoded = [as_utf8(file, options) for file in files]
        files, notes = [file for file, _ in decoded], sorted({was for _, was in decoded if was})
    from nextbatch.sources.csv.open_csv import open_csv

    source = open_csv(files, options)
    source.understood = [*source.understood, *notes]
    return source


def _open_numpy(form: str, files: list[LocalFile], y: Any, options: ReadOptions) -> Source:
    from nextbatch.sources.numpy_files import Mapper, open_npz

    mapper = Mapper(options.resources)
    paths = list(y) if isinstance(y, list | tuple) and y and _names_npy(y[0]) else [y] if _is_path(y) else []
    y = mapper.array(_label_files(paths, options)) if paths else y
    if form == ".npz":
        return open_npz(files, y, mapper, options)
    return mapper.open(mapper.array(files), y, options, files)


def _names_npy(label: Any) -> bool:
    """A list of strings may as well be text labels."""
    return isinstance(label, os.PathLike) or (isinstance(label, str) and ".npy" in label)


def _label_files(paths: list[Any], options: ReadOptions) -> list[LocalFile]:
    if not _names_npy(paths[0]) and not os.path.exists(paths[0]):
        _refuse_name(paths[0])
    form, files = _bare_files(paths, options)
    if form != ".npy":
        found = f"y may name .npy files, but this is {form}"
        raise DataError.of(found, where=files[0].name, fix="read the labels into an array, and pass that")
    return files


def _refuse_name(y: Any) -> None:
    if isinstance(y, str):
        found = "y is one text, a scalar, but each row needs a label"
        raise DataError.of(found, fix="to name a column of labels, write label= before it")


def _bare_files(paths: list[Any], options: ReadOptions) -> tuple[str, list[LocalFile]]:
    from nextbatch.storage.archives import unpack
    from nextbatch.storage.locating import locate

    files = locate([os.fsdecode(path) for path in paths], options.resources)
    unpacked = [unpack(file, options.resources) for file in files]
    first_form, first = unpacked[0]
    for form, file in unpacked:
        if form != first_form:
            raise DataError.of(
                f"its format is {form}, but that of {first.name} is {first_form}",
                where=file.name,
                fix="load files of one format together",
            )
    return first_form, [file for _, file in unpacked]
