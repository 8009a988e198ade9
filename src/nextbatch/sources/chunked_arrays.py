"""HDF5 files, and the arrays of h5py and Zarr. Each is decoded once, a few chunks at a time."""

import math
import os
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate, product
from pathlib import Path
from typing import Any

import numpy as np

from nextbatch.core.errors import DataError, Fix
from nextbatch.core.options import ReadOptions
from nextbatch.core.resources import Resources
from nextbatch.core.trees import Array, map_tree
from nextbatch.core.upgrades import Change
from nextbatch.order.shuffle import Mixing
from nextbatch.sources.arrays import ArraySource, open_arrays
from nextbatch.sources.decoding import Decoder, Encoded
from nextbatch.sources.hdf5_files import ClosedArray, opened_groups
from nextbatch.sources.library_types import is_chunked_array, is_from
from nextbatch.sources.members import arrays_of, choose_members, lacks_member
from nextbatch.sources.one_column import array_as_column
from nextbatch.sources.source import Source
from nextbatch.storage.copying import damaged, explained
from nextbatch.storage.local import LocalFile, name_of_all

_BYTES_PER_JOB = 2 << 20
# Chunks that each run down a whole column would make one job of the whole array. They are decoded in several.
_MOST_BYTES_PER_JOB = 32 << 20
_DEFLATE, _SHUFFLE = 1, 2  # HDF5's numbers for these filters


def open_hdf5(files: Sequence[LocalFile], y: Any, options: ReadOptions) -> ArraySource:
    with opened_groups(files) as groups:
        _refuse_a_frame(groups[0], files[0].name)
        source = _open_members(groups, [file.name for file in files], files, y, options)
    source.name, source.understood = name_of_all(files), ["HDF5"]
    return source


def open_group(group: Any, y: Any, options: ReadOptions) -> ArraySource:
    """An open h5py File or Group, or a group of Zarr's."""
    return _open_members([group], ["the group"], None, y, options)


def open_chunked(x: Any, y: Any, options: ReadOptions) -> ArraySource:
    """Arrays as `open_arrays` takes them, of which some are h5py's or Zarr's."""
    decoder = Decoder(options.resources)

    def decoded(given: Any) -> Any:
        if isinstance(given, list) and given and all(map(is_chunked_array, given)):
            return list(map(decoded, given))
        return joined_rows([given], decoder, options.resources) if is_chunked_array(given) else given

    x, y = (map_tree(decoded, dict(side) if isinstance(side, Mapping) else side) for side in (x, y))
    source = open_arrays(x, y, options, decoder.files)
    if decoder.files and Mixing.choose(len(source), source.schema.cells, options.resources.memory):
        what = (
            "arrays of h5py and Zarr that do not fit in memory= stay on disk, and are shuffled as files are"
        )
        source.changes = [*source.changes, Change(what, Fix("pass np.asarray(x) for each"))]
    return source


def _open_members(
    groups: Sequence[Any],
    names: Sequence[str],
    files: Sequence[LocalFile] | None,
    y: Any,
    options: ReadOptions,
) -> ArraySource:
    members = explained(partial(_members, groups[0]), damaged(names[0], "a group of arrays"))
    if not members:
        raise DataError.of("it holds no array", where=names[0], fix="check the step that wrote it")
    chosen = choose_members(members, names[0], options, has_y=y is not None)
    decoder = Decoder(options.resources)

    def array(member: str) -> Array:
        return joined_rows(_parts(groups, names, member), decoder, options.resources, files)

    if chosen.labels:
        y = arrays_of(chosen.labels, array)  # first, so that they get their little room in memory
    source = open_arrays(arrays_of(chosen.features, array), y, options, decoder.files)
    chosen.note_in(source)
    if files is None:  # the group may be closed after `load`, so only the weights can be named
        source.named_arrays = {
            member: partial(array_as_column, member, [groups[0][member][...]], len(source), names[0])
            for member in members
            if member in options.weight
        }
        return source
    source.named_arrays = {
        member: partial(_member_as_column, files, member, len(source)) for member in chosen.others(members)
    }
    source.file_names = list(names)
    sizes = (group[chosen.first].shape[0] for group in groups[:-1])
    source.file_starts = list(accumulate(sizes, initial=0))
    return source


def _parts(groups: Sequence[Any], names: Sequence[str], member: str) -> list[Any]:
    for group, name in zip(groups, names, strict=True):
        if member not in group:
            raise lacks_member(member, name, names[0])
    return [group[member] for group in groups]


def _member_as_column(files: Sequence[LocalFile], member: str, rows: int) -> Source:
    with opened_groups(files) as groups:
        parts = _parts(groups, [file.name for file in files], member)
        return array_as_column(member, parts, rows, name_of_all(files))


def _members(group: Any, above: str = "") -> list[str]:
    """The paths of the arrays at any depth."""
    found = []
    if hasattr(group, "visititems"):  # unlike indexing, it follows no link in a circle or to another file
        group.visititems(lambda path, member: found.append(path) if getattr(member, "shape", None) else None)
        return found
    for name in sorted(group.keys()):
        if not is_chunked_array(group[name]):
            found += _members(group[name], f"{above}{name}/")
        elif group[name].shape:
            found.append(above + name)
    return found


def _refuse_a_frame(file: Any, where: str) -> None:
    for name in file:
        member = file.get(name)
        if member is not None and "pandas_type" in member.attrs:
            fix = f"read it into a table first: load(pandas.read_hdf(path, {name!r}))"
            raise DataError.of("it holds a table in pandas' own layout", where=where, fix=fix)


def joined_rows(
    parts: Sequence[Any], decoder: Decoder, resources: Resources, files: Sequence[LocalFile] | None = None
) -> Array:
    """The rows of some arrays that can be sliced, one after the other. `files` are those that they are in."""
    first = parts[0]
    names = [file.name for file in files] if files else [getattr(first, "name", None) or "the array"]
    dtype = np.dtype(first.dtype)
    if dtype.names:
        fix = "read it into a table first: load(pandas.DataFrame(h5py.File(path)[name][:]))"
        raise DataError.of("the array has named fields, like a table", where=names[0], fix=fix)
    if dtype.kind not in "biufc" or not first.shape or not math.prod(first.shape):
        # Labels as text are small. For all else, `open_arrays` says what is wrong.
        whole = [np.asarray(part[...]) for part in parts]
        return whole[0] if len(whole) == 1 else np.concatenate(whole)
    for part, name in zip(parts, names, strict=True):
        if part.shape[1:] != first.shape[1:] or part.dtype != dtype:
            raise DataError.of(
                f"it holds {part.dtype} {part.shape}, but {names[0]} holds {dtype} {first.shape}",
                where=name,
                fix="save all parts with one dtype, and one shape after the first axis",
            )
    starts = list(accumulate((part.shape[0] for part in parts), initial=0))
    readers = [_reader_of(part) for part in parts]

    def decode(row: int, out: Array) -> None:
        while len(out):
            number = bisect_right(starts, row) - 1
            count = min(len(out), starts[number + 1] - row)
            read = partial(readers[number], row - starts[number], out[:count])
            explained(read, damaged(names[number], "an array"))
            row, out = row + count, out[count:]

    path = getattr(first, "name", None)
    if files is None and (own_file := _read_only_file(first)) is not None:
        files = [own_file]
    encoded = Encoded(
        names[0],
        (starts[-1], *first.shape[1:]),
        dtype.newbyteorder("="),
        decode,
        _rows_per_job(first, resources),
        key=lambda: [path, None if files and not any(map(_lies_elsewhere, parts)) else _content_key(first)],
        made_from=files or (),
        place=["array", [file.path for file in files] if files else _location(first), path],
    )
    if len(parts) == 1 and not decoder.fits(encoded.nbytes):
        offset = _plain_offset(first)
        if offset is not None and files:
            return decoder.mapped(files[0], dtype, encoded.shape, offset)
    return decoder.array(encoded)


def _rows_per_job(array: Any, resources: Resources) -> int:
    """Whole chunks, so that none is decoded twice."""
    row_bytes = math.prod(array.shape[1:]) * np.dtype(array.dtype).itemsize
    chunk_rows = (getattr(array, "chunks", None) or (1,))[0]
    most_bytes = max(_MOST_BYTES_PER_JOB, resources.memory // (2 * resources.threads + 1))
    if chunk_rows * row_bytes > most_bytes:
        return int(max(1, most_bytes // row_bytes))
    return int(chunk_rows * max(1, _BYTES_PER_JOB // (chunk_rows * row_bytes)))


# What stands for an array in the cache


def _read_only_file(array: Any) -> LocalFile | None:
    """None where h5py may hold changes that the file does not have yet."""
    if not is_from(array, "h5py") or array.file.mode != "r" or array.file.driver not in ("sec2", "windows"):
        return None
    path = array.file.filename
    is_same = os.path.isfile(path) and os.path.samestat(
        os.stat(path), os.fstat(array.file.id.get_vfd_handle())
    )
    return LocalFile(path) if is_same else None


def _lies_elsewhere(array: Any) -> bool:
    """An HDF5 file may only point to the values, in other files."""
    is_hdf5 = isinstance(array, ClosedArray) or is_from(array, "h5py")
    return is_hdf5 and bool(array.is_virtual or array.external)


def _zarr_folder(array: Any) -> Path | None:
    root = getattr(array.store, "root", None) or getattr(array.store, "path", None)
    return Path(root, array.path) if root and os.path.isdir(root) else None


def _location(array: Any) -> str:
    return str(array.file.filename if is_from(array, "h5py") else _zarr_folder(array))


def _content_key(array: Any) -> object:
    """One that never comes again, unless files vouch for the content."""
    folder = _zarr_folder(array) if is_from(array, "zarr") else None
    if folder is not None:
        stamps = ((str(path), path.stat()) for path in sorted(folder.rglob("*")))
        return [(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for path, status in stamps]
    return os.urandom(16).hex()


# Reading HDF5's bytes directly


def _is_stored_as_numpy_does(array: Any) -> bool:
    if not is_from(array, "h5py"):
        return False
    from h5py import h5t

    return bool(array.id.get_type() == h5t.py_create(array.dtype))


def _plain_offset(array: Any) -> int | None:
    """Where the values start in their file, if they lie there as NumPy would have them."""
    if not _is_stored_as_numpy_does(array) or array.file.userblock_size:
        return None
    offset: int | None = array.id.get_offset()
    return offset


def _reader_of(array: Any) -> Callable[[int, Array], None]:
    if _is_stored_as_numpy_does(array) and array.chunks:
        settings = array.id.get_create_plist()
        filters = [settings.get_filter(number)[0] for number in range(settings.get_nfilters())]
        chunk_count = math.prod(
            math.ceil(size / step) for size, step in zip(array.shape, array.chunks, strict=True)
        )
        if filters in ([_DEFLATE], [_SHUFFLE, _DEFLATE]) and array.id.get_num_chunks() == chunk_count:
            return _GzipChunks(array, is_shuffled=_SHUFFLE in filters).read

    def read(row: int, out: Array) -> None:
        out[:] = array[row : row + len(out)]

    return read


class _GzipChunks:
    """h5py decodes on one thread at a time, and with zlib. Here all threads do, with ISA-L if it is there."""

    def __init__(self, dataset: Any, is_shuffled: bool) -> None:
        from h5py._objects import phil

        self._dataset, self._is_shuffled, self._library_lock = dataset, is_shuffled, phil
        self._chunk_shape, self._dtype = dataset.chunks, dataset.dtype
        self._zlib = _fastest_zlib()

    def read(self, row: int, out: Array) -> None:
        chunk_rows, *other_sizes = self._chunk_shape
        stop = row + len(out)
        row_starts = range(row - row % chunk_rows, stop, chunk_rows)
        other_starts = (range(0, size, step) for size, step in zip(out.shape[1:], other_sizes, strict=True))
        for first, *corner in product(row_starts, *other_starts):
            low, high = max(first, row), min(first + chunk_rows, stop)
            across = [slice(start, start + size) for start, size in zip(corner, other_sizes, strict=True)]
            target = out[low - row : high - row, *across]
            with self._library_lock:  # h5py takes it for its other calls, but not for this one
                skipped_filters, packed = self._dataset.id.read_direct_chunk((first, *corner))
            if skipped_filters:
                target[:] = self._dataset[low:high, *across]
            else:  # a chunk at an edge is as large as the others
                target[:] = self._inflated(packed)[low - first : high - first, *map(slice, target.shape[1:])]

    def _inflated(self, packed: bytes) -> Array:
        size = math.prod(self._chunk_shape) * self._dtype.itemsize
        inflater = self._zlib.decompressobj()
        content = np.frombuffer(inflater.decompress(packed, size + 1), np.uint8)
        if len(content) != size or not inflater.eof:
            raise ValueError("a chunk does not unpack to its size")
        if self._is_shuffled:  # the first bytes of all values, then their second bytes, and so on
            content = np.stack(list(content.reshape(self._dtype.itemsize, -1)), axis=1)
        values: Array = content.view(self._dtype)
        return values.reshape(self._chunk_shape)


def _fastest_zlib() -> Any:
    try:
        from isal import isal_zlib
    except ImportError:  # xopen brings it only for the usual processors
        import zlib

        return zlib
    return isal_zlib
