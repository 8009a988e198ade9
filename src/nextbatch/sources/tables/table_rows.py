"""The parts of a table as one run of chunks, with columns matched by name and errors given a place."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from nextbatch.core.errors import DataError, listed, shown
from nextbatch.core.options import ReadOptions
from nextbatch.core.threads import in_order
from nextbatch.sources.tables.cells import BadCells, Cells
from nextbatch.sources.tables.parts import Part

T = TypeVar("T")

_ROWS_FOR_THREADS = 1 << 15


@dataclass
class Rows:
    """Some consecutive rows of one part."""

    part: Part
    start: int  # within the part
    count: int
    cells: dict[int, Cells]  # by the column's position in the first part

    def where(self, row: int) -> str:
        return f"{self.part.name}, row {self.start + row}"

    def find(self, position: int, text: str) -> str | None:
        cells = self.cells[position]
        hits = np.isin(cells.values, [code for code, other in enumerate(cells.texts) if other == text])
        return self.where(int(hits.argmax())) if hits.any() else None


class TableRows:
    def __init__(self, parts: Sequence[Part], used: Sequence[int], options: ReadOptions) -> None:
        for part in parts:
            if twice := [name for name, times in Counter(part.names).items() if times > 1]:
                found = f"several columns are named {listed(twice)}"
                raise DataError.of(found, where=part.name, fix="rename them")
        first, *others = self._parts = parts
        matches = [used, *(options.match(first.names, first.name, part.names, part.name) for part in others)]
        self._places = [dict(zip(used, match, strict=True)) for match in matches]
        self._names, self._threads = first.names, options.resources.threads

    def float_size(self, position: int) -> int:
        """The bytes of a value, if every part is known to hold plain floats there; else 0."""
        sizes = [part.float_size(at[position]) for part, at in zip(self._parts, self._places, strict=True)]
        return max(sizes) if all(sizes) else 0

    def read(
        self, positions: Sequence[int], rows_a_chunk: int, prepare: Callable[[int, Cells], Cells]
    ) -> Iterator[Rows]:
        def cells(rows: Rows, columns: dict[int, Callable[[], Cells]], position: int) -> Cells:
            with self.blaming(position, rows.where):
                return prepare(position, columns[position]())

        for part, places in zip(self._parts, self._places, strict=True):
            start = 0
            for count, columns in part.chunks([places[at] for at in positions], rows_a_chunk):
                rows = Rows(part, start, count, {})
                work = partial(cells, rows, dict(zip(positions, columns, strict=True)))
                rows.cells = self.each_column(count, positions, work)
                yield rows
                start += count

    def each_column(self, rows: int, positions: Sequence[int], work: Callable[[int], T]) -> dict[int, T]:
        """On threads, if the columns are long enough to pay for them."""
        jobs = (partial(work, position) for position in positions)
        results = in_order(jobs, self._threads) if rows >= _ROWS_FOR_THREADS else (job() for job in jobs)
        return dict(zip(positions, results, strict=True))

    @contextmanager
    def blaming(self, position: int, where: Callable[[int], str]) -> Iterator[None]:
        try:
            yield
        except BadCells as bad:
            name = self._names[position]
            fix = f"{bad.fix}, or drop=[{name!r}]" if bad.fix else f"drop=[{name!r}]"
            raise DataError.of(f"column {shown(name)} {bad.found}", where=where(bad.row), fix=fix) from None
