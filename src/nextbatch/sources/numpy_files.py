""".npy and .npz files as a source. Nothing in them is ever unpickled."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from nextbatch.core.errors import DataError, Fix, listed, shown
from nextbatch.core.options import ReadOptions
from nextbatch.core.progress import progress
from nextbatch.core.resources import Resources
from nextbatch.core.trees import Array
from nextbatch.sources.arrays import ArraySource, open_arrays
from nextbatch.sources.roles import both_give_labels
from nextbatch.storage.archives import unzip, zip_members
from nextbatch.storage.cache import Cache
from nextbatch.storage.copying import damaged, explained
from nextbatch.storage.local import LocalFile, name_of_all

_USUAL_MEMBERS = [(("x", "X"), ("y", "Y")), (("arr_0",), ("arr_1",))]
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
    archives = [(file, zip_members(file)) for file in files]
    members = [member.removesuffix(".npy") for member in archives[0][1]]
    chosen = choose_members(members, files[0].name, options)

    def array(name: str) -> Array:
        member = f"{name}.npy"
        if lacking := [file for file, sizes in archives if member not in sizes]:
            cause = f"it has no array {shown(name)}, as {files[0].name} has"
            raise DataError.of(cause, where=lacking[0].name, fix="save the same arrays in every file")
        return mapped.array(
            [unzip(file, member, sizes[member], options.resources) for file, sizes in archives]
        )

    def arrays(names: Sequence[str]) -> Any:
        return array(names[0]) if len(names) == 1 else {name: array(name) for name in names}

    if y is not None and chosen.by_options and chosen.labels:
        raise both_give_labels(files[0].name)
    if y_files:
        y = mapped.array(y_files)
    elif y is None and chosen.labels:
        y = arrays(chosen.labels)
    source = open_arrays(arrays(chosen.features), y, options, mapped.files)
    source.name, source.understood = name_of_all(files), [".npz"]
    source.store.memory = options.resources.memory
    source.options_name_columns = not chosen.by_options
    return source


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
                fix="save all parts with one dtype, and one shape after the first axis",
            )
        rows += len(other)
        if are_texts:
            dtype = np.promote_types(dtype, other.dtype)
    return (rows, *first.shape[1:]), dtype


class _Members(NamedTuple):
    features: list[str]
    labels: list[str]
    by_options: bool  # `features=`, `label=` and `drop=` name arrays of the file, and so no columns


def choose_members(members: list[str], where: str, options: ReadOptions) -> _Members:
    asked = [] if options.follows_recipe else [*(options.features or ()), *options.label, *options.drop]
    by_options = any(isinstance(name, str) and (name in members or not name.isdigit()) for name in asked)
    labels: list[str] = []
    rest = members
    if by_options:
        if strangers := [name for name in asked if name not in members]:
            raise _unclear(f"it has no array {listed(strangers)}", members, where)
        labels = list(map(str, options.label))
        if options.features:
            return _Members(list(map(str, options.features)), labels, by_options)
        rest = [name for name in members if name not in asked]
    for x_names, y_names in _USUAL_MEMBERS:
        if usual := [name for name in x_names if name in rest]:
            if not options.label:
                labels = [name for name in y_names if name in rest][:1]
            return _Members(usual[:1], labels, by_options)
    if len(rest) != 1:
        raise _unclear("it is not clear which array is x", members, where)
    return _Members(rest, labels, by_options)


def _unclear(cause: str, members: list[str], where: str) -> DataError:
    x = next((name for name in members if name.lower().startswith("x")), members[0])
    y = next((name for name in members if name.lower() == f"y{x.lower()[1:]}"), members[-1])
    fix = Fix("name them: ", {"features": x} if y == x else {"features": x, "label": y}, quote="'")
    return DataError.of(f"{cause}; its arrays are {listed(members, 20)}", where=where, fix=fix)


def _map(file: LocalFile) -> Array:
    def explain(error: Exception) -> DataError:
        if "objects" not in str(error):
            return damaged(file.name, "a NumPy array")(error)
        cause = "it holds pickled Python objects, which could run any code if they were loaded"
        fix = "save plain numbers: np.save(path, np.array(x, 'float32'))"
        return DataError.of(cause, where=file.name, fix=fix)

    with file.stream():
        return explained(lambda: npy.open_memmap(file.path, "r"), explain)
