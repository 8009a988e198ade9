"""Everything that `load` takes: a table of the kinds of data, and one of the file formats.

Each reader is imported only when it is needed, so that arrays never wait for a compiler or a table library.
"""

import io
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from nextbatch.core.errors import DataError
from nextbatch.core.options import ReadOptions
from nextbatch.sources.arrays import open_arrays
from nextbatch.sources.source import Source
from nextbatch.storage.local import LocalFile, name_of_all

_TABLE_LIBRARIES = {"pandas", "polars", "pyarrow", "narwhals", "modin", "cudf"}
_TABLE_CLASSES = {"DataFrame", "LazyFrame", "Table", "RecordBatch"}
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "META-INF/manifest.xml"}
_HEAD_BYTES = 264  # a tar archive's signature is the last to end


@dataclass(frozen=True)
class DataKind:
    """What `load` may be given, alone or several in a list."""

    matches: Callable[[Any], bool]
    open: Callable[[list[Any], Any, ReadOptions], Source]  # from those things, and y


@dataclass(frozen=True)
class FileFormat:
    """It is known by its first bytes, by the members of a zip archive, or else by its suffix."""

    name: str
    open: Callable[[list[LocalFile], Any, ReadOptions], Source]  # from the files, and y
    signature: bytes | None = None  # a regular expression
    has_members: Callable[[Collection[str]], bool] | None = None
    suffixes: Collection[str] = ()
    takes_y: bool = False


def open_source(given: Any, y: Any, options: ReadOptions) -> Source:
    if isinstance(given, io.IOBase):
        cause = "the source is an open file, but shuffling needs to open it many times"
        raise DataError.of(cause, fix="pass its path; if it has none, save it to a file first")
    things = given if isinstance(given, list | tuple) and given else [given]
    for kind in DATA_KINDS:
        if all(map(kind.matches, things)):
            return kind.open(list(things), y, options)
    if not _is_path(y):
        return open_arrays(given, y, options)
    from nextbatch.sources.numpy_files import NumpyFiles

    mapped = NumpyFiles(options.resources)
    return open_arrays(given, mapped.array(_label_files([y], options)), options, mapped.files)


def _is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def _is_table(given: Any) -> bool:
    """By the names of its classes, so that no table library is imported to find out."""
    return any(
        kind.__name__ in _TABLE_CLASSES and kind.__module__.partition(".")[0] in _TABLE_LIBRARIES
        for kind in type(given).__mro__
    )


def _open_files(paths: list[Any], y: Any, options: ReadOptions) -> Source:
    file_format, files = _find_files(paths, options)
    if y is not None and not file_format.takes_y:
        _refuse_a_name_as_y(y)
        cause = "y goes with arrays, .npy files and DataFrames, but this file has columns of its own"
        fix = "put the labels in a column, and name it with label="
        raise DataError.of(cause, where=name_of_all(files), fix=fix)
    return file_format.open(files, y, options)


def _open_frames(tables: list[Any], y: Any, options: ReadOptions) -> Source:
    from nextbatch.sources.tables.frames import open_frames

    if y is not None and len(tables) > 1:
        cause = "y cannot stand beside a list of tables"
        raise DataError.of(cause, fix="join the tables first, or name their label column with label=")
    _refuse_a_name_as_y(y)
    return open_frames(tables, y, _is_table(y), options)


def _open_own_source(sources: list[Source], y: Any, options: ReadOptions) -> Source:
    if len(sources) > 1 or y is not None:
        cause = "a Source cannot be joined with others, or with a y"
        raise DataError.of(cause, fix="let one Source read all rows and columns")
    return sources[0]


DATA_KINDS = (
    DataKind(_is_path, _open_files),
    DataKind(_is_table, _open_frames),
    DataKind(lambda given: isinstance(given, Source), _open_own_source),
)  # anything else is taken for arrays


def _open_text(files: list[LocalFile], _: None, options: ReadOptions) -> Source:
    from nextbatch.storage.encodings import UTF8, as_utf8

    decoded = [as_utf8(file, options) for file in files]
    others = Counter(encoding for _, encoding in decoded if encoding != UTF8)
    source = _open_csv([file for file, _ in decoded], options, sorted(others))
    # UTF-8 is always recognised, so like= gains most from the commonest of the others.
    source.inferred = {**source.inferred, "encoding": max(others, key=others.__getitem__, default=UTF8)}
    return source


def _open_spreadsheets(files: list[LocalFile], _: None, options: ReadOptions) -> Source:
    from nextbatch.sources.spreadsheets import as_csv

    sheets = [as_csv(file, options) for file in files]
    return _open_csv(sheets, replace(options, sep=",", decimal=options.decimal or "."), ["the first sheet"])


def _open_csv(files: list[LocalFile], options: ReadOptions, notes: Sequence[str]) -> Source:
    from nextbatch.sources.csv.open_csv import open_csv

    source = open_csv(files, options)
    source.understood = [*source.understood, *notes]
    return source


def _open_parquet(files: list[LocalFile], _: None, options: ReadOptions) -> Source:
    from nextbatch.sources.tables.table_source import open_table_files

    return open_table_files(files, "Parquet", options)


def _open_arrow(files: list[LocalFile], _: None, options: ReadOptions) -> Source:
    from nextbatch.sources.tables.table_source import open_table_files

    return open_table_files(files, "Arrow", options)


def _open_npy(files: list[LocalFile], y: Any, options: ReadOptions) -> Source:
    from nextbatch.sources.numpy_files import open_npy

    return open_npy(files, y, _files_named_by(y, options), options)


def _open_npz(files: list[LocalFile], y: Any, options: ReadOptions) -> Source:
    from nextbatch.sources.numpy_files import open_npz

    return open_npz(files, y, _files_named_by(y, options), options)


def _refuse_tar(files: list[LocalFile], *_: Any) -> Source:
    fix = f"name the files in it: load({f'tar://**/*.csv::{files[0].name}'!r})"
    raise DataError.of("this is a tar archive", where=files[0].name, fix=fix)


def _refuse_json(files: list[LocalFile], *_: Any) -> Source:
    fix = "read it into a table first: load(pandas.read_json(...))"
    raise DataError.of("JSON is not a format that nextbatch reads", where=files[0].name, fix=fix)


def _is_workbook(members: Collection[str]) -> bool:
    return not _WORKBOOK_PARTS.isdisjoint(members)


def _are_all_npy(members: Collection[str]) -> bool:
    return bool(members) and all(member.endswith(".npy") for member in members)


NPY = FileFormat(".npy", _open_npy, rb"\x93NUMPY", takes_y=True)
TEXT = FileFormat("text", _open_text)
FILE_FORMATS = (
    FileFormat("Parquet", _open_parquet, rb"PAR1\x15"),
    FileFormat("Arrow", _open_arrow, rb"ARROW1\0\0|\xff\xff\xff\xff...\0"),
    NPY,
    FileFormat("spreadsheet", _open_spreadsheets, rb"\xd0\xcf\x11\xe0", _is_workbook),
    FileFormat(".npz", _open_npz, has_members=_are_all_npy, takes_y=True),
    FileFormat("tar", _refuse_tar, rb".{257}ustar[\0 ]"),
    FileFormat("JSON", _refuse_json, suffixes=(".json", ".jsonl", ".ndjson")),
)  # anything else is taken for TEXT


def _find_files(paths: list[Any], options: ReadOptions) -> tuple[FileFormat, list[LocalFile]]:
    """The files, downloaded and unpacked, and the format that they share."""
    from nextbatch.storage.archives import unpack
    from nextbatch.storage.locating import locate

    files, formats = [], []
    for packed in locate([os.fsdecode(path) for path in paths], options.resources):
        file, members = unpack(packed, options.resources, _is_one_document)
        files.append(file)
        formats.append(_format_of(file, members))
        if formats[-1] is not formats[0]:
            raise DataError.of(
                f"its format is {formats[-1].name}, but that of {files[0].name} is {formats[0].name}",
                where=file.name,
                fix="load files of one format together",
            )
    return formats[0], files


def _is_one_document(members: Collection[str]) -> bool:
    """Some formats are zip archives themselves, and must not be unpacked."""
    return any(known.has_members and known.has_members(members) for known in FILE_FORMATS)


def _format_of(file: LocalFile, members: Collection[str]) -> FileFormat:
    head = file.head(_HEAD_BYTES)
    if not head:
        raise DataError.of("the file is empty", where=file.name, fix="check the step that wrote it")
    suffixes = {suffix.lower() for suffix in PurePosixPath(file.name).suffixes[-2:]}
    for known in FILE_FORMATS:
        if known.signature and re.match(known.signature, head, re.DOTALL):
            return known
        if known.has_members and known.has_members(members):
            return known
        if not suffixes.isdisjoint(known.suffixes):
            return known
    return TEXT


def _files_named_by(y: Any, options: ReadOptions) -> list[LocalFile]:
    """None, unless y is a path or a list of them."""
    if _is_path(y):
        return _label_files([y], options)
    if isinstance(y, list | tuple) and y and _names_npy(y[0]):
        return _label_files(list(y), options)
    return []


def _names_npy(label: Any) -> bool:
    """A list of strings may as well be text labels."""
    return isinstance(label, os.PathLike) or (isinstance(label, str) and ".npy" in label)


def _label_files(paths: list[Any], options: ReadOptions) -> list[LocalFile]:
    if not _names_npy(paths[0]) and not os.path.exists(paths[0]):
        _refuse_a_name_as_y(paths[0])
    file_format, files = _find_files(paths, options)
    if file_format is not NPY:
        cause = f"y may name .npy files, but this is {file_format.name}"
        raise DataError.of(cause, where=files[0].name, fix="read the labels into an array, and pass that")
    return files


def _refuse_a_name_as_y(y: Any) -> None:
    if isinstance(y, str):
        cause = "y is one text, a scalar, but each row needs a label"
        raise DataError.of(cause, fix="to name a column of labels, write label= before it")
