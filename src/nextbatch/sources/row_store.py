"""Kept copies: data that fits in `memory` is read once, and gathered from afterwards."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from nextbatch.core.progress import progress
from nextbatch.core.schema import WIDE_CELLS, Projection
from nextbatch.core.threads import in_order
from nextbatch.core.trees import Array
from nextbatch.sources.selection import Selection
from nextbatch.sources.source import Source

_KEPT_AT_ONCE = 64 << 20


def row_bytes(projections: Iterable[Projection]) -> int:
    return sum(len(projection.slots) * projection.dtype.itemsize for projection in projections)


class Kept:
    """What a source's Datasets share, within `memory`. A copy answers only the picks that it was made for."""

    def __init__(self) -> None:
        self._copies: dict[Hashable, list[Array]] = {}
        self._served: dict[Hashable, int] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Kept, ()

    def find(self, rows: Selection, projections: Sequence[Projection]) -> list[Array] | None:
        return self._copies.get(_key(rows, projections))

    def when_worth_it(
        self, rows: Selection, projections: Sequence[Projection], asked: int
    ) -> list[Array] | None:
        """The copy, for a caller who is about to serve `asked` rows, or None if it should read them itself.

        Wide rows are read at random as quickly as in order. A large copy of them is made only once they have
        all been served, so that the first batch does not wait and a single pass takes no memory.
        """
        key = _key(rows, projections)
        served = self._served.get(key, 0)
        is_large = rows.source.cells >= WIDE_CELLS and rows.count * row_bytes(projections) > _KEPT_AT_ONCE
        if is_large and served < rows.count:
            self._served[key] = served + asked
            return None
        read = rows.source.already_read(projections)
        tables = self._copies.pop(key, None) or (read if rows.is_whole else None)
        if tables is None:
            self._make_room(rows.resources.memory - rows.count * row_bytes(projections))
            tables = [
                np.empty((rows.count, len(projection.slots)), projection.dtype) for projection in projections
            ]
            parts = map(rows.rows, rows.job_pieces())
            size = rows.source.row_bytes
            with progress(f"Reading {rows.source.name}", round(rows.count * size), rows.resources) as advance:
                for arrays in in_order(
                    fillers(rows.source, projections, parts, tables), rows.resources.threads
                ):
                    advance(round(len(arrays[0]) * size))
        self._copies[key] = tables
        return tables

    def _make_room(self, allowed: int) -> None:
        for key, tables in reversed(list(self._copies.items())):
            allowed -= sum(table.nbytes for table in tables)
            if allowed < 0:
                self._copies.pop(key, None)


def fillers(
    source: Source, projections: Sequence[Projection], parts: Iterable[Array], tables: list[Array]
) -> Iterator[Callable[[], list[Array]]]:
    """Jobs that read each part of the rows into the next rows of the tables."""
    start = 0
    for rows in parts:
        yield source.reading(rows, projections, [table[start : start + len(rows)] for table in tables])
        start += len(rows)


def _key(rows: Selection, projections: Sequence[Projection]) -> Hashable:
    return None if rows.is_whole else rows, *projections
