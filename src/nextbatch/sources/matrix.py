"""Rows that lie in NumPy arrays, in memory or mapped from files. Nothing here waits for a compiler."""

import os
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import xxhash

from nextbatch.core.buffers import allocate
from nextbatch.core.errors import DataError
from nextbatch.core.ranges import Ranges
from nextbatch.core.schema import Column, Projection
from nextbatch.core.trees import Array
from nextbatch.sources.selection import pieces
from nextbatch.sources.source import Source
from nextbatch.storage.spill import take_rows

if TYPE_CHECKING:
    from nextbatch.storage.local import LocalFile

_CELLS_A_STEP = 1 << 18


@dataclass(frozen=True)
class Block:
    values: Array  # rows first; any further axes are read flat
    slots: Array  # the source slot of each value in a row

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle names a file that is mapped read-only, rather than holding all of it."""
        values = self.values
        if not (
            isinstance(values, np.memmap)
            and values.mode == "r"
            and values.filename
            and values.flags.c_contiguous
        ):
            return Block, (values, self.slots)
        whole: Any = values
        while isinstance(whole.base, np.memmap):  # a slice keeps the offset of the whole
            whole = whole.base
        offset = whole.offset + values.ctypes.data - whole.ctypes.data
        return _mapped_again, (values.filename, values.dtype, offset, values.shape, self.slots)

    def steps(self) -> Iterator[Array]:
        """All rows, in pieces that stay in the CPU's cache."""
        return map(self.take, pieces(len(self.values), max(1, _CELLS_A_STEP // len(self.slots))))

    @cached_property
    def ranges(self) -> Ranges:
        if self.values.dtype.kind == "c":
            fix = "x = np.stack([x.real, x.imag], axis=-1)"
            raise DataError.of("complex numbers cannot be checked, cast or scaled", fix=fix)
        return reduce(Ranges.merged, map(Ranges.of, self.steps()))

    def take(self, rows: Array) -> Array:
        return take_rows(self.values, rows).reshape(len(rows), len(self.slots))


def _mapped_again(path: str, dtype: Any, offset: int, shape: tuple[int, ...], slots: Array) -> Block:
    return Block(np.memmap(path, dtype, "r", offset, shape), slots)


@dataclass(frozen=True)
class _Route:
    """Where the columns of one block go in one pick."""

    block: int
    origin: Array | slice
    target: Array | slice


class MatrixSource(Source):
    def __init__(
        self,
        name: str,
        columns: Sequence[Column],
        blocks: Sequence[Block],
        *,
        in_memory: bool,
        file_starts: Sequence[int] = (0,),
        file_names: Sequence[str] = (),
        understood: Sequence[str] = (),
        ranges: Ranges | None = None,
        fingerprint: str | None = None,
        files: Sequence["LocalFile"] = (),
    ) -> None:
        self.name, self.columns, self.blocks, self.in_memory = name, columns, blocks, in_memory
        self.rows = len(blocks[0].values)
        self.file_starts, self.file_names, self.understood = file_starts, file_names, understood
        self.files = files
        self._ranges, self._fingerprint = ranges, fingerprint
        self._routes: WeakKeyDictionary[Projection, list[_Route]] = WeakKeyDictionary()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_routes": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _routes=WeakKeyDictionary())

    def reading(
        self, rows: Array, projections: Sequence[Projection], into: list[Array] | None = None
    ) -> Callable[[], list[Array]]:
        return partial(
            self._read, rows, [(projection, self._route(projection)) for projection in projections], into
        )

    def ranges(self) -> Ranges:
        if self._ranges is None:
            self._ranges = self.ranges_of(np.arange(self.first_slots[-1]))
        return self._ranges

    def ranges_of(self, slots: Array) -> Ranges:
        if self._ranges is not None:
            return self._ranges[slots]
        self._verify_files()
        blocks = [block for block in self.blocks if np.isin(block.slots, slots).any()]
        measured = np.concatenate([block.slots for block in blocks])
        order = measured.argsort()
        return Ranges.side_by_side([block.ranges for block in blocks])[
            order[measured[order].searchsorted(slots)]
        ]

    def where(self, row: int) -> str:
        if not self.file_names:
            return f"row {row}"
        file = bisect_right(self.file_starts, row) - 1
        return f"{self.file_names[file]}, row {row - self.file_starts[file]}"

    def fingerprint(self) -> str:
        if self._fingerprint is None:
            self._verify_files()
            digest = xxhash.xxh3_128()
            for block in self.blocks:
                for piece in block.steps():
                    digest.update(piece.view(np.uint8).data)
            for column in self.columns:
                if column.texts:
                    digest.update("\0".join(column.texts).encode(errors="surrogatepass"))
            self._fingerprint = digest.hexdigest()
        return self._fingerprint

    def _verify_files(self) -> None:
        # Touching a mapped page of a truncated file would kill the process.
        for file in self.files:
            os.close(file.open())

    def _route(self, projection: Projection) -> list[_Route]:
        if projection not in self._routes:
            routes = []
            for number, block in enumerate(self.blocks):
                place = np.full(self.first_slots[-1], -1)
                place[block.slots] = np.arange(len(block.slots))
                origin = place[projection.slots]
                target = np.flatnonzero(origin >= 0)
                if len(target):
                    routes.append(_Route(number, _as_slice(origin[target]), _as_slice(target)))
            self._routes[projection] = routes
        return self._routes[projection]

    def _read(
        self, rows: Array, projections: list[tuple[Projection, list[_Route]]], into: list[Array] | None
    ) -> list[Array]:
        self._verify_files()
        results = into or [
            allocate((len(rows), len(projection.slots)), projection.dtype) for projection, _ in projections
        ]
        indirect = []
        for (projection, routes), out in zip(projections, results, strict=True):
            block = self.blocks[routes[0].block]
            whole = len(routes) == 1 and _covers(routes[0].origin, len(block.slots))
            if whole and projection.scaling is None and block.values.dtype == projection.dtype:
                take_rows(block.values, rows, out.reshape(len(rows), *block.values.shape[1:]))
            else:
                indirect.append((projection, routes, out))
        if indirect:
            self._convert(rows, indirect)
        self._verify_files()
        return results

    def _convert(self, rows: Array, projections: list[tuple[Projection, list[_Route], Array]]) -> None:
        needed = {route.block for _, routes, _ in projections for route in routes}
        step = max(1, _CELLS_A_STEP // 4 // sum(len(self.blocks[block].slots) for block in needed))
        # Rows that `missing="drop"` leaves out may hold NaN in an integer column.
        with np.errstate(invalid="ignore"):
            for start in range(0, len(rows), step):
                taken = {block: self.blocks[block].take(rows[start : start + step]) for block in needed}
                for projection, routes, out in projections:
                    out = out[start : start + step]
                    values = out if projection.scaling is None else np.empty(out.shape)
                    for route in routes:
                        values[:, route.target] = taken[route.block][:, route.origin]
                    if projection.scaling is not None:
                        np.copyto(values, projection.scaling.fill, where=np.isnan(values))
                        values -= projection.scaling.shift
                        values /= projection.scaling.divisor
                        out[:] = values


def _as_slice(positions: Array) -> Array | slice:
    if (np.diff(positions) == 1).all():
        return slice(int(positions[0]), int(positions[-1]) + 1)
    return positions


def _covers(origin: Array | slice, width: int) -> bool:
    return isinstance(origin, slice) and origin == slice(0, width)
