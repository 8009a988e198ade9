"""idx files, in which MNIST comes: a short header, and then an array."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from nextbatch.core.errors import DataError
from nextbatch.core.options import ReadOptions
from nextbatch.core.trees import Array
from nextbatch.sources.arrays import ArraySource, open_arrays
from nextbatch.sources.chunked_arrays import joined_rows
from nextbatch.sources.decoding import Decoder
from nextbatch.sources.file_format import HEAD_BYTES
from nextbatch.storage.local import LocalFile, name_of_all

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_WORD = 4  # bytes: of the start of the header, and of the length of each axis


def open_idx(files: Sequence[LocalFile], y: Any, options: ReadOptions) -> ArraySource:
    decoder = Decoder(options.resources)
    parts = [_mapped(file, decoder) for file in files]
    _refuse_labels_among(files, parts)
    x = parts[0] if len(parts) == 1 else joined_rows(parts, decoder, options.resources, files)
    source = open_arrays(x, y, options, decoder.files)
    source.name, source.understood = name_of_all(files), ["idx"]
    source.file_names = [file.name for file in files]
    source.file_starts = list(accumulate(map(len, parts[:-1]), initial=0))
    return source


def idx_labels(files: Sequence[LocalFile], options: ReadOptions) -> Array:
    """Class numbers become int64, which losses take, as they do from any table."""
    decoder = Decoder(options.resources)
    labels = np.concatenate([_mapped(file, decoder) for file in files])
    return labels.astype(np.int64) if labels.dtype.kind in "iu" and labels.ndim == 1 else labels


def _mapped(file: LocalFile, decoder: Decoder) -> Array:
    """The header has two zeros, a type, the number of axes, and the length of each."""
    head = file.head(HEAD_BYTES)
    _, _, type_code, axes = head[:_WORD]
    offset = _WORD + _WORD * axes
    shape = tuple(int.from_bytes(head[start : start + _WORD], "big") for start in range(_WORD, offset, _WORD))
    dtype = np.dtype(_DTYPES[type_code])
    expected = offset + math.prod(shape) * dtype.itemsize
    if file.size != expected:
        raise DataError.of(
            f"an idx array of shape {shape} takes {expected:,} bytes, but the file has {file.size:,}",
            where=file.name,
            fix="if it is damaged or cut short, download or write it again",
        )
    if not math.prod(shape):
        return np.empty(shape, dtype)
    return decoder.mapped(file, dtype, shape, offset)


def _refuse_labels_among(files: Sequence[LocalFile], parts: Sequence[Array]) -> None:
    """MNIST's folder has four files: pictures and labels, for training and for testing."""
    by_length = sorted(zip(files, parts, strict=True), key=lambda pair: -len(pair[1]))
    for x_file, x in by_length:
        for y_file, y in by_length:
            if x.ndim > 1 and y.ndim == 1 and len(x) == len(y):
                raise DataError.of(
                    "some of these idx files hold samples, and others their labels",
                    where=name_of_all(files),
                    fix=f"name one of each: load({x_file.name!r}, {y_file.name!r})",
                )
