""".npy and .npz files as a source. Nothing in them is ever unpickled."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from nextbatch.core.errors import DataError
from nextbatch.core.options import ReadOptions
from nextbatch.core.progress import progress
from nextbatch.core.resources import Resources
from nextbatch.core.trees import Array
from nextbatch.sources.arrays import ArraySource, open_arrays
from nextbatch.sources.members import arrays_of, choose_members, lacks_member
from nextbatch.sources.one_column import array_as_column
from nextbatch.sources.source import Source
from nextbatch.storage.archives import unzip, zip_members
from nextbatch.storage.cache import Cache
from nextbatch.storage.copying import damaged, explained
from nextbatch.storage.local import LocalFile, name_of_all

_BYTES_JOINED_AT_ONCE = 8 << 20


def open_npy(files: list[LocalFile], y: Any, y_files: list[LocalFile], options: ReadOptions) -> ArraySource:
    mapped = NumpyFiles(options.resources)
    y = mapped.array(y_files) if y_files else y
    source = open_arrays(mapped.array(files), y, options, mapped.files)
    source.name, source.understood = name_of_all(files), [".npy"]
    source.store.memory = options.resources.memory
    source.file_names = [file.name for file in files]
    source.file_starts = list(accumulate((len(_map(file)) for file in files[:-1]), initial=0))
    return source


def open_npz(files: list[LocalFile], y: Any, y_files: list[LocalFile], options: ReadOptions) -> ArraySource:
    mapped = NumpyFiles(options.resources)
    members = [member.removesuffix(".npy") for member in zip_members(files[0])]
    chosen = choose_members(members, files[0].name, options, has_y=y is not None)

    def array(name: str) -> Array:
        return mapped.array(_unzipped(files, name, options.resources))

    if y_files:
        y = mapped.array(y_files)
    elif chosen.labels:
        y = arrays_of(chosen.labels, array)
    source = open_arrays(arrays_of(chosen.features, array), y, options, mapped.files)
    source.name, source.understood = name_of_all(files), [".npz"]
    source.store.memory = options.resources.memory
    chosen.note_in(source)
    source.named_arrays = {
        name: partial(_member_as_column, files, name, len(source), options.resources)
        for name in chosen.others(members)
    }
    return source


def _unzipped(files: Sequence[LocalFile], name: str, resources: Resources) -> list[LocalFile]:
    """An array's part in each of the .npz files."""
    member, parts = f"{name}.npy", []
    for file in files:
        sizes = zip_members(file)
        if member not in sizes:
            raise lacks_member(name, file.name, files[0].name)
        parts.append(unzip(file, member, sizes[member], resources))
    return parts


def _member_as_column(files: Sequence[LocalFile], name: str, rows: int, resources: Resources) -> Source:
    parts = _unzipped(files, name, resources)
    return array_as_column(name, map(_map, parts), rows, name_of_all(files))


class NumpyFiles:
    """Maps .npy files, and remembers the file behind each map. The row store reads that, and not the map."""

    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self.files: list[tuple[Array, LocalFile]] = []

    def array(self, files: Sequence[LocalFile]) -> Array:
        """The rows of all the files, in order."""
        file, array = files[0], _map(files[0])
        if len(files) > 1 or not array.flags.c_contiguous:  # in Fortran order, a row lies all over the file
            file = self._joined(files)
            array = _map(file)
        if array.dtype.kind not in "biufc" and array.shape:  # texts, which become codes in memory
            return _rows_between(file, array, 0, len(array))
        Cache(self._resources).remember_contents([file])
        self.files.append((array, file))
        return array

    def _joined(self, files: Sequence[LocalFile]) -> LocalFile:
        shape, dtype = _joined_shape_and_dtype(files)
        size = sum(file.size for file in files)

        def write(out: BinaryIO) -> None:
            header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
            npy.write_array_header_2_0(out, header)
            title = f"Joining {files[0].name} and others" if len(files) > 1 else f"Reading {files[0].name}"
            with progress(title, size, self._resources) as advance:
                for file in files:
                    array = _map(file)
                    step = 1 + _BYTES_JOINED_AT_ONCE // max(1, array[:1].nbytes)
                    for start in range(0, len(array), step):
                        piece = _rows_between(file, array, start, min(start + step, len(array)))
                        advance(out.write(piece.astype(dtype, copy=False).tobytes()))

        return Cache(self._resources).file("joined", files[0].name, write, size, made_from=files)


def _rows_between(file: LocalFile, mapped: Any, start: int, stop: int) -> Array:
    """`mapped[start:stop]`, without touching the map."""
    cells, row_shape = math.prod(mapped.shape[1:]), mapped.shape[1:]
    if mapped.flags.c_contiguous:
        row_bytes = cells * mapped.itemsize
        content = file.read(mapped.offset + start * row_bytes, mapped.offset + stop * row_bytes)
        return np.ndarray((stop - start, *row_shape), mapped.dtype, content)
    columns = np.empty((cells, (stop - start) * mapped.itemsize), np.uint8)
    with file.opened() as descriptor:
        for cell, column in enumerate(columns):
            file.read_into(
                descriptor, column.data, mapped.offset + (cell * len(mapped) + start) * mapped.itemsize
            )
    return np.ndarray((stop - start, *row_shape), mapped.dtype, columns, order="F")


def _joined_shape_and_dtype(files: Sequence[LocalFile]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    first = _map(files[0])
    rows, dtype = 0, first.dtype
    for file in files:  # one map at a time, since each holds a descriptor
        other = _map(file)
        are_texts = other.dtype.kind == dtype.kind and dtype.kind in "US"
        if not other.shape or other.shape[1:] != first.shape[1:] or (other.dtype != dtype and not are_texts):
            raise DataError.of(
                f"it holds {other.dtype} {other.shape}, but {files[0].name} holds {dtype} {first.shape}",
                where=file.name,
                fix="if it holds the labels, pass it as y; "
                "or save all parts with one dtype, and one shape after the first axis",
            )
        rows += len(other)
        if are_texts:
            dtype = np.promote_types(dtype, other.dtype)
    return (rows, *first.shape[1:]), dtype


def _map(file: LocalFile) -> Array:
    def explain(error: Exception) -> DataError:
        if "objects" not in str(error):
            return damaged(file.name, "a NumPy array")(error)
        cause = "it holds pickled Python objects, which could run any code if they were loaded"
        fix = "save plain numbers: np.save(path, np.array(x, 'float32'))"
        return DataError.of(cause, where=file.name, fix=fix)

    with file.stream():
        return explained(lambda: npy.open_memmap(file.path, "r"), explain)
