"""Some rows of a source, and passes over them."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

import numpy as np

from nextbatch.core.progress import progress
from nextbatch.core.resources import Resources
from nextbatch.core.schema import Projection
from nextbatch.core.threads import in_order
from nextbatch.core.trees import Array
from nextbatch.sources.source import Source
from nextbatch.storage.spill import spilled, take_rows

T = TypeVar("T")

CELLS_A_JOB = 1 << 19
_ROWS_A_PIECE = 1 << 18


def pieces(count: int, size: int = _ROWS_A_PIECE) -> Iterator[Array]:
    """0..count-1 in pieces, so that nothing the size of the data is ever built."""
    return (np.arange(start, min(start + size, count)) for start in range(0, count, size))


def pieces_of(values: Array) -> Iterator[Array]:
    return (take_rows(values, piece) for piece in pieces(len(values)))


class Selection:
    """The rows are numbered 0..count-1 here; `rows` turns those numbers into the source's."""

    def __init__(self, source: Source, resources: Resources, chosen: Array | None = None) -> None:
        self.source, self.resources, self._chosen = source, resources, chosen
        self.count = source.rows if chosen is None else len(chosen)
        self.is_whole = chosen is None
        self.row_dtype = np.dtype(np.uint32 if source.rows < 2**32 else np.int64)

    def rows(self, numbers: Array) -> Array:
        return numbers if self._chosen is None else take_rows(self._chosen, numbers).astype(np.int64)

    def narrowed(self, numbers: Iterable[Array]) -> "Selection":
        return Selection(self.source, self.resources, spilled(map(self.rows, numbers), self.row_dtype))

    def over(self, source: Source) -> "Selection":
        """The same rows of another reading of the same data."""
        return Selection(source, self.resources, self._chosen)

    def where(self, number: int) -> str:
        return self.source.where(int(self.rows(np.array([number]))[0]))

    def job_pieces(self) -> Iterator[Array]:
        """All its numbers, as many at a time as one job reads."""
        return pieces(self.count, max(1, CELLS_A_JOB // self.source.cells))

    def sweep(
        self,
        projections: Sequence[Projection],
        work: Callable[[Array, list[Array]], T],
        doing: str = "Reading",
    ) -> Generator[T, None, None]:
        """`work(numbers, arrays)` for all rows in order, a piece at a time, on threads."""

        def job(numbers: Array, read: Callable[[], list[Array]]) -> tuple[int, T]:
            return len(numbers), work(numbers, read())

        jobs = (
            partial(job, numbers, self.source.reading(self.rows(numbers), projections))
            for numbers in self.job_pieces()
        )
        row_bytes = self.source.row_bytes
        bar = progress(f"{doing} {self.source.name}", round(self.count * row_bytes), self.resources)
        with bar as advance, closing(in_order(jobs, self.resources.threads)) as results:
            for count, result in results:
                advance(round(count * row_bytes))
                yield result

    def values(self, slots: Array, dtype: Any) -> Generator[Array, None, None]:
        """Some slots of all rows, in pieces."""
        return self.sweep([Projection(slots, np.dtype(dtype))], lambda _, arrays: arrays[0])

    def first(
        self, slots: Array, test: Callable[[Array], Array], dtype: Any = np.float64
    ) -> tuple[int, int, Any]:
        """The row, place in `slots` and value of the first cell that passes `test`; row -1 if none does."""
        row = 0
        with closing(self.values(slots, dtype)) as found:
            for values in found:
                if len(hits := np.argwhere(test(values))):
                    return row + int(hits[0, 0]), int(hits[0, 1]), values[tuple(hits[0])].item()
                row += len(values)
        return -1, -1, None
