""".npy and .npz files as a source. Nothing in them is ever unpickled."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from nextbatch.core.errors import DataError, listed, shown
from nextbatch.core.options import ReadOptions
from nextbatch.core.progress import progress
from nextbatch.core.resources import Resources
from nextbatch.core.trees import Array
from nextbatch.sources.arrays import open_arrays
from nextbatch.sources.mapped import MappedBlock
from nextbatch.sources.matrix import MatrixSource
from nextbatch.sources.selection import pieces
from nextbatch.sources.source import Source
from nextbatch.storage.archives import unzip, zip_members
from nextbatch.storage.cache import Cache
from nextbatch.storage.copying import BLOCK, damaged, explained
from nextbatch.storage.local import LocalFile
from nextbatch.storage.spill import take_rows

_USUAL_MEMBERS = [(("x", "X"), ("y", "Y")), (("arr_0",), ("arr_1",))]


class Mapper:
    """Maps .npy files, and tells a source made of those maps which files it depends on."""

    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._mapped: list[tuple[Array, LocalFile]] = []

    def array(self, files: Sequence[LocalFile]) -> Array:
        """The rows of all the files, in order."""
        file = files[0] if len(files) == 1 else self._joined(files)
        self._mapped.append((_map(file), file))
        return self._mapped[-1][0]

    def open(self, x: Any, y: Any, options: ReadOptions, parts: Sequence[LocalFile] = ()) -> MatrixSource:
        """`parts` are the files of x, for messages."""
        arrays = open_arrays(x, y, options)
        assert isinstance(arrays, MatrixSource)
        origins = {id(array): file for array, file in self._mapped}
        blocks = [
            MappedBlock(block.values, block.slots, file) if (file := origins.get(id(block.values))) else block
            for block in arrays.blocks
        ]
        source = MatrixSource(
            arrays.name,
            arrays.columns,
            blocks,
            in_memory=arrays.in_memory,
            file_starts=[0, *accumulate(len(_map(part)) for part in parts[:-1])],
            file_names=[part.name for part in parts],
            files=list(origins.values()),
        )
        source.stored = arrays.stored
        return source

    def _joined(self, files: Sequence[LocalFile]) -> LocalFile:
        # One map at a time, since each holds a descriptor.
        outlines = [(array.shape, array.dtype) for array in map(_map, files)]
        shape, dtype = outlines[0]
        for file, (other_shape, other_dtype) in zip(files, outlines, strict=True):
            if other_dtype.kind == dtype.kind in "US":
                dtype = other_dtype = np.promote_types(dtype, other_dtype)
            if not other_shape or (other_shape[1:], other_dtype) != (shape[1:], dtype):
                raise DataError.of(
                    f"it holds {other_dtype} {other_shape}, but {files[0].name} holds {dtype} {shape}",
                    where=file.name,
                    fix="save all parts with one dtype, and one shape after the first axis",
                )
        rows, size = sum(shape[0] for shape, _ in outlines), sum(file.size for file in files)

        def write(out: BinaryIO) -> None:
            header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": (rows, *shape[1:])}
            npy.write_array_header_2_0(out, header)
            with progress(f"Joining {files[0].name} and others", size, self._resources) as advance:
                for file in files:
                    array = _map(file)
                    step = 1 + 8 * BLOCK // max(1, array[:1].nbytes)
                    for numbers in pieces(len(array), step):
                        with file.stream():
                            piece = take_rows(array, numbers)
                        advance(out.write(piece.astype(dtype, copy=False).tobytes()))

        key = ["joined", [file.identity() for file in files]]
        return Cache(self._resources).file(key, files[0].name, write, size)


def open_npz(files: Sequence[LocalFile], y: Any, mapper: Mapper, options: ReadOptions) -> Source:
    archives = [(file, zip_members(file)) for file in files]
    members = [member.removesuffix(".npy") for member in archives[0][1]]
    features, labels, named = _choose(members, files[0].name, options)

    def array(name: str) -> Array:
        member = f"{name}.npy"
        if lacking := [file for file, sizes in archives if member not in sizes]:
            found = f"it has no array {shown(name)}, as {files[0].name} has"
            raise DataError.of(found, where=lacking[0].name, fix="save the same arrays in every file")
        return mapper.array(
            [unzip(file, member, sizes[member], options.resources) for file, sizes in archives]
        )

    def tree(names: Sequence[str]) -> Any:
        return {name: array(name) for name in names} if len(names) > 1 else array(names[0]) if names else None

    if y is not None and named and labels:
        raise DataError.of(
            "both y and label= give the labels", where=files[0].name, fix="pass only one of them"
        )
    source = mapper.open(tree(features), tree(labels) if y is None else y, options)
    source.chosen = named
    return source


def _choose(members: list[str], where: str, options: ReadOptions) -> tuple[list[str], list[str], bool]:
    """The arrays of x and of y, and whether the options named them rather than columns."""
    asked = [] if options.kinds else [*(options.features or ()), *options.label, *options.drop]
    named = any(isinstance(name, str) and (name in members or not name.isdigit()) for name in asked)
    features: list[str]
    features, labels, dropped = [], [], []
    if named:
        if strangers := [name for name in asked if name not in members]:
            raise _unclear(f"it has no array {listed(strangers)}", members, where)
        features, labels, dropped = (
            [str(n) for n in group] for group in (options.features or (), options.label, options.drop)
        )
    if features:
        return features, labels, named
    rest = [name for name in members if name not in labels + dropped]
    for xs, ys in _USUAL_MEMBERS:
        if usual := [name for name in xs if name in rest]:
            own = [] if options.label else [name for name in ys if name in rest][:1]
            return usual[:1], labels or own, named
    if len(rest) != 1:
        raise _unclear("it is not clear which array is x", members, where)
    return rest, labels, named


def _unclear(found: str, members: list[str], where: str) -> DataError:
    x = next((name for name in members if name.lower().startswith("x")), members[0])
    y = next((name for name in members if name.lower() == f"y{x.lower()[1:]}"), members[-1])
    fix = f"features={x!r}" + (f", label={y!r}" if y != x else "")
    return DataError.of(
        f"{found}; its arrays are {listed(members, 20)}", where=where, fix=f"name them: {fix}"
    )


def _map(file: LocalFile) -> Array:
    def explain(error: Exception) -> DataError:
        if "objects" not in str(error):
            return damaged(file.name, "a NumPy array")(error)
        found = "it holds pickled Python objects, which could run any code if they were loaded"
        return DataError.of(
            found, where=file.name, fix="save plain numbers: np.save(path, np.array(x, 'float32'))"
        )

    with file.stream():
        return explained(lambda: npy.open_memmap(file.path, "r"), explain)
