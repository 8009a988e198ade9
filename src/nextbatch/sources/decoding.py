"""Decodes rows once, on threads: into memory as far as they fit, and else into a file in the cache."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO

import numpy as np

from nextbatch.core.buffers import allocate
from nextbatch.core.progress import progress
from nextbatch.core.resources import Resources
from nextbatch.core.threads import in_order
from nextbatch.core.trees import Array
from nextbatch.storage.cache import Cache
from nextbatch.storage.cache_folder import require_space
from nextbatch.storage.local import LocalFile


@dataclass(frozen=True)
class Encoded:
    """An array whose rows are slow to get at, such as pictures or compressed chunks."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    decode: Callable[[int, Array], None]  # fills an array with the rows from this one on
    rows_per_job: int
    # What stands for its content in the cache, as JSON values. It is asked for only if the rows go there.
    key: Callable[[], object]
    # Which array this is, whatever its content. Its rows take the place of those that it had earlier.
    place: object
    made_from: Sequence[LocalFile] = ()  # beside `key`; the cache drops the rows when one of these changes

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Decoder:
    """The arrays of one `load` share `memory`. `files` is for `open_arrays`."""

    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._room = resources.memory
        self.files: list[tuple[Array, LocalFile]] = []

    def fits(self, size: int) -> bool:
        return size <= self._room

    def array(self, encoded: Encoded) -> Array:
        if not self.fits(encoded.nbytes):
            write = partial(self._write, encoded)
            key = ["decoded", encoded.key(), encoded.shape, encoded.dtype.str]
            file = Cache(self._resources).file(
                key, encoded.name, write, encoded.nbytes, made_from=encoded.made_from, newest_of=encoded.place
            )
            return self.mapped(file, encoded.dtype, encoded.shape, offset=0)
        self._room -= encoded.nbytes
        values = np.empty(encoded.shape, encoded.dtype)
        self._run(encoded, lambda start, stop: values[start:stop], lambda _: None)
        return values

    def mapped(self, file: LocalFile, dtype: np.dtype[Any], shape: tuple[int, ...], offset: int) -> Array:
        """For rows that lie plainly in a file."""
        with file.stream():
            values = np.memmap(file.path, dtype, "r", offset, shape)
        Cache(self._resources).remember_contents([file])
        self.files.append((values, file))
        return values

    def _write(self, encoded: Encoded, out: BinaryIO) -> None:
        def new_piece(start: int, stop: int) -> Array:
            return allocate((stop - start, *encoded.shape[1:]), encoded.dtype)

        require_space(os.path.dirname(out.name), encoded.nbytes)
        self._run(encoded, new_piece, lambda piece: out.write(piece.reshape(-1).view(np.uint8).data))

    def _run(
        self, encoded: Encoded, piece_for: Callable[[int, int], Array], done: Callable[[Array], object]
    ) -> None:
        """`done` gets the pieces in order."""
        rows, step = encoded.shape[0], encoded.rows_per_job

        def job(start: int) -> Array:
            piece = piece_for(start, min(start + step, rows))
            encoded.decode(start, piece)
            return piece

        jobs: Iterator[Callable[[], Array]] = (partial(job, start) for start in range(0, rows, step))
        bar = progress(f"Decoding {encoded.name}", encoded.nbytes, self._resources)
        with bar as advance, closing(in_order(jobs, self._resources.threads)) as pieces:
            for piece in pieces:
                done(piece)
                advance(piece.nbytes)
