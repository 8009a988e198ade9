"""The table of file formats, and the way from some paths to the one format of their files.

Each reader is imported only when it is needed.
"""

import glob
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from nextbatch.core.errors import DataError, Fix, listed
from nextbatch.core.extras import extra
from nextbatch.core.options import ReadOptions
from nextbatch.core.upgrades import Change
from nextbatch.sources import picture_formats
from nextbatch.sources.arrays import open_arrays
from nextbatch.sources.file_format import HEAD_BYTES, FileFormat
from nextbatch.sources.refused_formats import (
    HDF5_SIGNATURE,
    LIBSVM_SIGNATURE,
    REFUSED_FORMATS,
    TEXT_START,
    is_json_lines,
    is_libsvm,
)
from nextbatch.sources.source import Source
from nextbatch.sources.useless_options import (
    NOT_FOR_ARRAYS,
    NOT_FOR_JSON,
    NOT_FOR_PICTURES,
    NOT_FOR_SHEETS,
    NOT_FOR_TABLES,
    refuse_useless_options,
)
from nextbatch.storage.listing import Listing, no_data_in
from nextbatch.storage.local import LocalFile, name_of_all

_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "META-INF/manifest.xml"}
_ZARR_NOTES = ("zarr.json", ".zarray", ".zgroup")
_SCIPY_MEMBERS = {"format.npy", "shape.npy", "data.npy"}


def _open_text(files: list[LocalFile], _: None, options: ReadOptions) -> Source:
    from nextbatch.storage.encodings import UTF8, as_utf8

    decoded = [as_utf8(file, options) for file in files]
    for file, encoding in decoded:
        if encoding != UTF8:  # JSON and XML are often UTF-16, which hides their signatures
            hidden_format = _format_of(file, members=())
            if hidden_format is not TEXT and not hidden_format.is_refused:
                return hidden_format.open([file for file, _ in decoded], None, options)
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


def _open_hdf5(files: list[LocalFile], y: Any, options: ReadOptions) -> Source:
    from nextbatch.sources.chunked_arrays import open_hdf5

    return open_hdf5(files, labels_in_memory(y, options), options)


def _open_idx(files: list[LocalFile], y: Any, options: ReadOptions) -> Source:
    from nextbatch.sources.idx_files import open_idx

    return open_idx(files, labels_in_memory(y, options), options)


def _open_json_lines(files: list[LocalFile], _: None, options: ReadOptions) -> Source:
    extra("pyarrow", "parquet", files[0].name)
    from nextbatch.sources.json_lines import open_json_lines

    return open_json_lines(files, options)


def _open_libsvm(files: list[LocalFile], _: None, options: ReadOptions) -> Source:
    from nextbatch.sources.sparse_files import open_libsvm

    return open_libsvm(files, None, options)


def _open_matrix_market(files: list[LocalFile], y: Any, options: ReadOptions) -> Source:
    from nextbatch.sources.sparse_files import open_matrix_market

    return open_matrix_market(files, labels_in_memory(y, options), options)


def _open_scipy_npz(files: list[LocalFile], y: Any, options: ReadOptions) -> Source:
    from nextbatch.sources.sparse_files import open_scipy_npz

    return open_scipy_npz(files, labels_in_memory(y, options), options)


def _open_pictures(listings: list[Listing], others: list[str], y: Any, options: ReadOptions) -> Source:
    from nextbatch.sources.pictures import open_pictures

    return open_pictures(listings, others, _picture_labels(y, options), options)


def _open_zipped_pictures(files: list[LocalFile], y: Any, options: ReadOptions) -> Source:
    from nextbatch.sources.pictures import open_zipped_pictures

    return open_zipped_pictures(files, _picture_labels(y, options), options)


def _picture_labels(y: Any, options: ReadOptions) -> Any:
    """A table of labels, or a folder of masks, is left for an error that says how to pass those."""
    if is_path(y) and not _names_npy(os.fspath(y)):
        return y
    return labels_in_memory(y, options)


def _is_workbook(members: Collection[str]) -> bool:
    return not _WORKBOOK_PARTS.isdisjoint(members)


def _are_all_npy(members: Collection[str]) -> bool:
    return bool(members) and all(member.endswith(".npy") for member in members)


NPY = FileFormat(".npy", _open_npy, rb"\x93NUMPY", takes_y=True, useless_options=NOT_FOR_ARRAYS)
IDX = FileFormat(
    "idx", _open_idx, rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x04]\0", takes_y=True, useless_options=NOT_FOR_ARRAYS
)
JSON_LINES = FileFormat(
    "JSON Lines", _open_json_lines, TEXT_START + rb"\{", confirm=is_json_lines, useless_options=NOT_FOR_JSON
)
PICTURE = FileFormat(
    "picture",
    lambda files, y, options: _open_pictures([Listing(file.name, [file]) for file in files], [], y, options),
    picture_formats.SIGNATURE,
    takes_y=True,
    useless_options=NOT_FOR_PICTURES,
)
TEXT = FileFormat("text", _open_text)
# The first that matches is taken. Some of the refused would pass for a spreadsheet or an .npz file.
FILE_FORMATS = (
    FileFormat("Parquet", _open_parquet, rb"PAR1\x15", useless_options=NOT_FOR_TABLES),
    FileFormat("Arrow", _open_arrow, rb"ARROW1\0\0|\xff\xff\xff\xff...\0", useless_options=NOT_FOR_TABLES),
    NPY,
    IDX,
    JSON_LINES,
    PICTURE,
    FileFormat(
        "libsvm",
        _open_libsvm,
        TEXT_START + LIBSVM_SIGNATURE,
        confirm=is_libsvm,
        useless_options=NOT_FOR_ARRAYS,
    ),
    FileFormat(
        "Matrix Market",
        _open_matrix_market,
        rb"%%MatrixMarket\s",
        takes_y=True,
        useless_options=NOT_FOR_ARRAYS,
    ),
    FileFormat(
        "sparse .npz",
        _open_scipy_npz,
        has_members=_SCIPY_MEMBERS.issubset,
        takes_y=True,
        useless_options=NOT_FOR_ARRAYS,
    ),
    *REFUSED_FORMATS,
    FileFormat("HDF5", _open_hdf5, HDF5_SIGNATURE, takes_y=True, useless_options=NOT_FOR_ARRAYS),
    FileFormat(
        "spreadsheet", _open_spreadsheets, rb"\xd0\xcf\x11\xe0", _is_workbook, useless_options=NOT_FOR_SHEETS
    ),
    FileFormat(".npz", _open_npz, has_members=_are_all_npy, takes_y=True, useless_options=NOT_FOR_ARRAYS),
    FileFormat(
        "zipped picture",
        _open_zipped_pictures,
        has_members=picture_formats.holds_pictures,
        takes_y=True,
        useless_options=NOT_FOR_PICTURES,
    ),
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


def is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def open_files(paths: list[Any], y: Any, options: ReadOptions, typed: ReadOptions) -> Source:
    _refuse_a_zarr_folder(paths[0])
    listings = listings_of(paths, options)
    # Pictures go by their suffixes, since there may be a million, with a few other files among them.
    if pictures := picture_formats.pictures_among(listings, options):
        refuse_useless_options(NOT_FOR_PICTURES, typed, "pictures", listings[0].name)
        return _open_pictures(*pictures, y, options)
    found = _find_files(listings, options)
    file_format, files = found.file_format, found.files
    where = name_of_all(files)
    if y is not None and not file_format.takes_y and not file_format.is_refused:
        refuse_a_name_as_y(y)
        cause = "y goes with arrays, .npy files and DataFrames, but this file has columns of its own"
        raise DataError.of(cause, where=where, fix="put the labels in a column, and name it with label=")
    refuse_useless_options(file_format.useless_options, typed, f"{file_format.name} files", where)
    if file_format is NPY and y is None:
        _refuse_samples_in_class_folders(found)
    if file_format.is_refused or not any("=" in file.name for file in files):
        source = file_format.open(files, y, options)
    else:
        source = _open_partitioned(found, y, options)
    source.changes = [*source.changes, *found.changes]
    return source


def _refuse_samples_in_class_folders(found: _Found) -> None:
    """In yes/1.npy and no/1.npy, each file is sooner one sample than a piece of a table."""
    folder = found.listings[0]
    subfolders = {os.path.dirname(file.name) for file in folder.files}
    if folder.is_folder and len(subfolders) > 1 and not any("=" in name for name in subfolders):
        raise DataError.of(
            "its .npy files lie in several folders, so each may be one sample of a class",
            where=folder.name,
            fix=f"if so, load({folder.name!r}, read=np.load); "
            f"to join their rows, load({_pattern_for(folder, found.files[0])!r})",
        )


def _refuse_a_zarr_folder(path: Any) -> None:
    folder = os.path.expanduser(os.fsdecode(path))
    if os.path.isdir(folder) and any(os.path.isfile(os.path.join(folder, name)) for name in _ZARR_NOTES):
        fix = f"open it first: load(zarr.open({folder!r}, mode='r'))"
        raise DataError.of("this folder holds the chunks of a Zarr store", where=os.fsdecode(path), fix=fix)


def _open_partitioned(found: _Found, y: Any, options: ReadOptions) -> Source:
    from nextbatch.sources.folder_columns import Partitions

    partitions = Partitions(found.listings, options)
    open_them = partial(found.file_format.open, found.files, y)
    if not found.file_format.takes_y:
        return partitions.open(open_them)
    if partitions.columns and any(listing.is_folder for listing in found.listings):
        raise DataError.of(
            f"its folders give values for {listed(partitions.columns)}, but arrays cannot take more columns",
            where=found.listings[0].name,
            fix=f"name just the files: load({_pattern_for(found.listings[0], found.files[0])!r})",
        )
    return open_them(options)


def _change_of_order(pattern: str) -> Change:
    if "://" in pattern:
        step = f"pass the URLs that match {pattern} as a list, in the order of sorted()"
    else:
        matches = f"glob.glob({os.path.expanduser(pattern)!r}, recursive=True)"
        step = f"pass the files in their old order, as sorted({matches})"
    return Change(
        f"the files that match {pattern} come in the order of the numbers in their names", Fix(step)
    )


def listings_of(paths: list[Any], options: ReadOptions) -> list[Listing]:
    from nextbatch.storage.locating import locate

    return [locate(os.fsdecode(path), options.resources) for path in paths]


def _find_files(located: list[Listing], options: ReadOptions) -> _Found:
    from nextbatch.storage.archives import unpack_all

    packed = [file for listing in located for file in listing.files]
    unpacked = unpack_all(packed, options.resources, _is_one_document)  # all at once, for ranks to share
    listings = []
    examples: dict[FileFormat, tuple[Listing, LocalFile]] = {}  # the first file of each format
    for listing in located:
        files = []
        for file, members in islice(unpacked, len(listing.files)):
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
    if is_path(y):
        labels = _label_files([y], options)
    elif isinstance(y, list | tuple) and y and _names_npy(y[0]):
        labels = _label_files(list(y), options)
    else:
        return open_arrays_of(files, y, [], options)
    if labels.file_format is IDX:
        return open_arrays_of(files, _idx_labels(labels.files, options), [], options)
    source = open_arrays_of(files, y, labels.files, options)
    source.changes = [*source.changes, *labels.changes]
    return source


def open_with_label_file(x: Any, path: Any, options: ReadOptions) -> Source:
    from nextbatch.sources.numpy_files import NumpyFiles

    mapped, labels = NumpyFiles(options.resources), _label_files([path], options)
    y = mapped.array(labels.files) if labels.file_format is NPY else _idx_labels(labels.files, options)
    source = open_arrays(x, y, options, mapped.files)
    source.changes = [*source.changes, *labels.changes]
    return source


def labels_in_memory(y: Any, options: ReadOptions) -> Any:
    """For a y that names files, their array. Any other stays as it is."""
    names_several = (
        isinstance(y, list | tuple) and len(y) > 0 and is_path(y[0]) and _names_npy(os.fspath(y[0]))
    )
    if not is_path(y) and not names_several:
        return y
    from nextbatch.sources.numpy_files import NumpyFiles

    labels = _label_files(list(y) if names_several else [y], options)
    if labels.file_format is IDX:
        return _idx_labels(labels.files, options)
    return np.array(NumpyFiles(options.resources).array(labels.files))


def _idx_labels(files: list[LocalFile], options: ReadOptions) -> Any:
    from nextbatch.sources.idx_files import idx_labels

    return idx_labels(files, options)


def _names_npy(label: Any) -> bool:
    """A list of strings may as well be text labels."""
    return isinstance(label, os.PathLike) or (isinstance(label, str) and ".npy" in label)


def _label_files(paths: list[Any], options: ReadOptions) -> _Found:
    if not _names_npy(paths[0]) and not os.path.exists(paths[0]) and "://" not in paths[0]:
        refuse_a_name_as_y(paths[0])
    found = _find_files(listings_of(paths, options), options)
    if found.file_format not in (NPY, IDX):
        cause = f"y may name .npy files or idx files, but this is {found.file_format.name}"
        raise DataError.of(
            cause, where=found.files[0].name, fix="read the labels into an array, and pass that"
        )
    return found


def refuse_a_name_as_y(y: Any) -> None:
    if isinstance(y, str):
        cause = "y is one text, a scalar, but each row needs a label"
        raise DataError.of(cause, fix="to name a column of labels, write label= before it")
