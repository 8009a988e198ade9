"""Everything that `load` takes: a table of the kinds of data, and one of the file formats.

Each reader is imported only when it is needed, so that arrays never wait for a compiler or a table library.
"""

import glob
import io
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NamedTuple

from nextbatch.core.errors import DataError, Fix, listed
from nextbatch.core.options import ReadOptions
from nextbatch.core.upgrades import Change
from nextbatch.sources.arrays import open_arrays
from nextbatch.sources.file_format import HEAD_BYTES, FileFormat
from nextbatch.sources.refused_formats import REFUSED_FORMATS
from nextbatch.sources.source import Source
from nextbatch.storage.listing import no_data_in
from nextbatch.storage.local import Listing, LocalFile, name_of_all

_TABLE_LIBRARIES = {"pandas", "polars", "pyarrow", "narwhals", "modin", "cudf"}
_TABLE_CLASSES = {"DataFrame", "LazyFrame", "Table", "RecordBatch"}
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "META-INF/manifest.xml"}
_DEFAULTS = ReadOptions()

# Options that would have no effect, each with what the user probably meant.
_NOT_FOR_SHEETS = {
    "sep": "if one column holds whole lines, split it with Text to Columns, or load the CSV file itself",
    "encoding": "if its texts are garbled, load the CSV file that it was made from",
    "quotechar": "its cells are apart already",
    "escapechar": "its cells are apart already",
}
_NOT_FOR_TABLES = _NOT_FOR_SHEETS | {
    "sep": "if one column holds whole lines, load the CSV file itself",
    "header": "its columns have their names already; if those are wrong, load the CSV file itself",
    "skiprows": "to leave out rows, pass a slice of the table, such as table[1:]",
    "skipfooter": "to leave out rows, pass a slice of the table, such as table[:-1]",
}
_FOR_TEXT_ONLY = "it is for numbers and dates that are written as text, in a CSV file or a DataFrame"
_NOT_FOR_ARRAYS = _NOT_FOR_SHEETS | {
    "sep": "it is for a CSV file, which you can load by its path",
    "encoding": "it is for a CSV file, which you can load by its path",
    "header": "if the first row is no sample, pass a slice of the array, such as x[1:]",
    "skiprows": "to leave out rows, pass a slice of the array, such as x[1:]",
    "skipfooter": "to leave out rows, pass a slice of the array, such as x[:-1]",
    "decimal": _FOR_TEXT_ONLY,
    "thousands": _FOR_TEXT_ONLY,
    "dayfirst": _FOR_TEXT_ONLY,
}
_NOT_FOR_SOURCES = dict.fromkeys([*_NOT_FOR_ARRAYS, "na_values"], "a Source does its own reading")


@dataclass(frozen=True)
class DataKind:
    """What `load` may be given in place of paths, alone or several in a list."""

    name: str
    matches: Callable[[Any], bool]
    open: Callable[[list[Any], Any, ReadOptions], Source]  # from those things, and y
    useless_options: Mapping[str, str] = field(default_factory=dict)


def open_source(given: Any, y: Any, options: ReadOptions, typed: ReadOptions | None = None) -> Source:
    """`typed` has the options as the user gave them, where a recipe has added its own to `options`."""
    typed = typed or options
    if isinstance(given, io.IOBase):
        cause = "the source is an open file, but shuffling needs to open it many times"
        raise DataError.of(cause, fix="pass its path; if it has none, save it to a file first")
    things = given if isinstance(given, list | tuple) and given else [given]
    if all(map(_is_path, things)):
        return _open_files(list(things), y, options, typed)
    for kind in DATA_KINDS:
        if all(map(kind.matches, things)):
            _refuse_useless_options(kind.useless_options, typed, kind.name)
            return kind.open(list(things), y, options)
    _refuse_useless_options(_NOT_FOR_ARRAYS, typed, "arrays")
    if not _is_path(y):
        return open_arrays(given, y, options)
    from nextbatch.sources.numpy_files import NumpyFiles

    mapped, labels = NumpyFiles(options.resources), _label_files([y], options)
    source = open_arrays(given, mapped.array(labels.files), options, mapped.files)
    source.changes = [*source.changes, *labels.changes]
    return source


def _refuse_useless_options(
    useless: Mapping[str, str], typed: ReadOptions, what: str, where: str | None = None
) -> None:
    for option, meant in useless.items():
        if getattr(typed, option) != getattr(_DEFAULTS, option):
            raise DataError.of(
                f"{option}= has no effect on {what}", where=where, fix=f"leave it out; {meant}"
            )


def _is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def _is_table(given: Any) -> bool:
    """By the names of its classes, so that no table library is imported to find out."""
    return any(
        kind.__name__ in _TABLE_CLASSES and kind.__module__.partition(".")[0] in _TABLE_LIBRARIES
        for kind in type(given).__mro__
    )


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
    DataKind("a table", _is_table, _open_frames, _NOT_FOR_TABLES),
    DataKind("a Source", lambda given: isinstance(given, Source), _open_own_source, _NOT_FOR_SOURCES),
)  # anything else is taken for arrays


def _open_text(files: list[LocalFile], _: None, options: ReadOptions) -> Source:
    from nextbatch.storage.encodings import UTF8, as_utf8

    decoded = [as_utf8(file, options) for file in files]
    for file, encoding in decoded:
        if encoding != UTF8:  # JSON and XML are often UTF-16, which hides their signatures
            hidden_format = _format_of(file, members=())
            if hidden_format.is_refused:
                named = LocalFile(file.path, f"{file.name} (in {encoding})")
                return hidden_format.open([named], None, options)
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

    return _with_labels(open_npy, files, y, options)


def _open_npz(files: list[LocalFile], y: Any, options: ReadOptions) -> Source:
    from nextbatch.sources.numpy_files import open_npz

    return _with_labels(open_npz, files, y, options)


def _is_workbook(members: Collection[str]) -> bool:
    return not _WORKBOOK_PARTS.isdisjoint(members)


def _are_all_npy(members: Collection[str]) -> bool:
    return bool(members) and all(member.endswith(".npy") for member in members)


NPY = FileFormat(".npy", _open_npy, rb"\x93NUMPY", takes_y=True, useless_options=_NOT_FOR_ARRAYS)
TEXT = FileFormat("text", _open_text)
# The first that matches is taken. Some of the refused would pass for a spreadsheet or an .npz file.
FILE_FORMATS = (
    FileFormat("Parquet", _open_parquet, rb"PAR1\x15", useless_options=_NOT_FOR_TABLES),
    FileFormat("Arrow", _open_arrow, rb"ARROW1\0\0|\xff\xff\xff\xff...\0", useless_options=_NOT_FOR_TABLES),
    NPY,
    *REFUSED_FORMATS,
    FileFormat(
        "spreadsheet", _open_spreadsheets, rb"\xd0\xcf\x11\xe0", _is_workbook, useless_options=_NOT_FOR_SHEETS
    ),
    FileFormat(".npz", _open_npz, has_members=_are_all_npy, takes_y=True, useless_options=_NOT_FOR_ARRAYS),
)  # anything else is taken for TEXT


class _Found(NamedTuple):
    """The files that some paths stand for, downloaded and unpacked, and the format that they share."""

    file_format: FileFormat
    listings: list[Listing]

    @property
    def files(self) -> list[LocalFile]:
        return [file for listing in self.listings for file in listing.files]

    @property
    def changes(self) -> list[Change]:
        return [_change_of_order(listing.name) for listing in self.listings if listing.is_reordered]


def _open_files(paths: list[Any], y: Any, options: ReadOptions, typed: ReadOptions) -> Source:
    found = _find_files(paths, options)
    file_format, files = found.file_format, found.files
    where = name_of_all(files)
    if y is not None and not file_format.takes_y and not file_format.is_refused:
        _refuse_a_name_as_y(y)
        cause = "y goes with arrays, .npy files and DataFrames, but this file has columns of its own"
        raise DataError.of(cause, where=where, fix="put the labels in a column, and name it with label=")
    _refuse_useless_options(file_format.useless_options, typed, f"{file_format.name} files", where)
    if file_format.is_refused or not any("=" in file.name for file in files):
        source = file_format.open(files, y, options)
    else:
        source = _open_partitioned(found, y, options)
    source.changes = [*source.changes, *found.changes]
    return source


def _open_partitioned(found: _Found, y: Any, options: ReadOptions) -> Source:
    from nextbatch.sources.folder_columns import Partitions

    partitions = Partitions(found.listings, options)
    open_files = partial(found.file_format.open, found.files, y)
    if not found.file_format.takes_y:
        return partitions.open(open_files)
    if partitions.columns and any(listing.is_folder for listing in found.listings):
        raise DataError.of(
            f"its folders give values for {listed(partitions.columns)}, but arrays cannot take more columns",
            where=found.listings[0].name,
            fix=f"name just the files: load({_pattern_for(found.listings[0], found.files[0])!r})",
        )
    return open_files(options)


def _change_of_order(pattern: str) -> Change:
    if "://" in pattern:
        step = f"pass the URLs that match {pattern} as a list, in the order of sorted()"
    else:
        matches = f"glob.glob({os.path.expanduser(pattern)!r}, recursive=True)"
        step = f"pass the files in their old order, as sorted({matches})"
    return Change(
        f"the files that match {pattern} come in the order of the numbers in their names", Fix(step)
    )


def _find_files(paths: list[Any], options: ReadOptions) -> _Found:
    from nextbatch.storage.archives import unpack
    from nextbatch.storage.locating import locate

    listings = []
    examples: dict[FileFormat, tuple[Listing, LocalFile]] = {}  # the first file of each format
    for path in paths:
        listing = locate(os.fsdecode(path), options.resources)
        files = []
        for packed in listing.files:
            file, members = unpack(packed, options.resources, _is_one_document)
            if file.size or not listing.is_folder:  # Spark writes a file even for a part without rows
                examples.setdefault(_format_of(file, members), (listing, file))
                files.append(file)
        if not files:
            raise no_data_in(listing.name)
        listings.append(listing._replace(files=files))
    if len(examples) > 1:
        raise _mixed_formats(examples)
    (file_format,) = examples
    return _Found(file_format, listings)


def _mixed_formats(examples: Mapping[FileFormat, tuple[Listing, LocalFile]]) -> DataError:
    """It is blamed on the other file, if only one of the two could be read."""
    usual_format, odd_format, *_ = sorted(examples, key=lambda file_format: file_format.is_refused)
    (listing, usual), (_, odd) = examples[usual_format], examples[odd_format]
    fix = "load files of one format together"
    if listing.is_folder and not usual_format.is_refused:
        fix = "move it out of the folder, or start its name with _"
        if os.path.splitext(usual.name)[1] not in ("", os.path.splitext(odd.name)[1]):
            fix += f"; or name the files to read: load({_pattern_for(listing, usual)!r})"
    cause = f"its format is {odd_format.name}, but that of {usual.name} is {usual_format.name}"
    if odd_format.is_refused:
        cause = f"this is {odd_format.name}, but the format of {usual.name} is {usual_format.name}"
    return DataError.of(cause, where=odd.name, fix=fix)


def _pattern_for(folder: Listing, example: LocalFile) -> str:
    """For the files below the folder that have the example's suffix."""
    ending = "**/*" + os.path.splitext(example.name)[1]
    if "://" not in folder.name:
        is_pattern = not os.path.isdir(os.path.expanduser(folder.name))
        return os.path.join(folder.name if is_pattern else glob.escape(folder.name), ending)
    inner, link, archive = folder.name.partition("::")
    slash = "" if inner.endswith("/") else "/"
    return f"{inner}{slash}{ending}{link}{archive}"


def _is_one_document(members: Collection[str]) -> bool:
    """Some formats are zip archives themselves, and must not be unpacked."""
    return any(known.has_members and known.has_members(members) for known in FILE_FORMATS)


def _format_of(file: LocalFile, members: Collection[str]) -> FileFormat:
    head = file.head(HEAD_BYTES)
    if not head:
        raise DataError.of("the file is empty", where=file.name, fix="check the step that wrote it")
    if members or _any_signature().match(head):
        for known in FILE_FORMATS:
            if known.matches(file, head, members):
                return known
    return TEXT


@cache
def _any_signature() -> re.Pattern[bytes]:
    """Most text fails this one look, which counts where there are thousands of files."""
    signatures = [b"(?:%b)" % known.signature for known in FILE_FORMATS if known.signature]
    return re.compile(b"|".join(signatures), re.DOTALL)


def _with_labels(
    open_arrays_of: Callable[[list[LocalFile], Any, list[LocalFile], ReadOptions], Source],
    files: list[LocalFile],
    y: Any,
    options: ReadOptions,
) -> Source:
    """y may be a path or a list of them too."""
    if _is_path(y):
        labels = _label_files([y], options)
    elif isinstance(y, list | tuple) and y and _names_npy(y[0]):
        labels = _label_files(list(y), options)
    else:
        return open_arrays_of(files, y, [], options)
    source = open_arrays_of(files, y, labels.files, options)
    source.changes = [*source.changes, *labels.changes]
    return source


def _names_npy(label: Any) -> bool:
    """A list of strings may as well be text labels."""
    return isinstance(label, os.PathLike) or (isinstance(label, str) and ".npy" in label)


def _label_files(paths: list[Any], options: ReadOptions) -> _Found:
    if not _names_npy(paths[0]) and not os.path.exists(paths[0]):
        _refuse_a_name_as_y(paths[0])
    found = _find_files(paths, options)
    if found.file_format is not NPY:
        cause = f"y may name .npy files, but this is {found.file_format.name}"
        raise DataError.of(
            cause, where=found.files[0].name, fix="read the labels into an array, and pass that"
        )
    return found


def _refuse_a_name_as_y(y: Any) -> None:
    if isinstance(y, str):
        cause = "y is one text, a scalar, but each row needs a label"
        raise DataError.of(cause, fix="to name a column of labels, write label= before it")
