"""Some rows of a source: what a Dataset counts, and what passes go over."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
import xxhash

from nextbatch.core.counting import pieces
from nextbatch.core.progress import progress
from nextbatch.core.projection import Projection
from nextbatch.core.ranges import Ranges
from nextbatch.core.resources import Resources
from nextbatch.core.threads import in_order
from nextbatch.core.trees import Array
from nextbatch.order.shuffle import CELL_BYTES, Mixing
from nextbatch.sources.row_store import Job, RowStore
from nextbatch.sources.source import Source, arrays_for
from nextbatch.sources.statistics import Statistics
from nextbatch.sources.stored_source import KeptRows
from nextbatch.storage.spill import spilled, take_rows

T = TypeVar("T")


class Cell(NamedTuple):
    row: int
    place: int  # among the slots that were searched
    value: Any


class Selection(Source):
    """It wraps a source, and numbers the chosen rows from 0. With none chosen, it has them all."""

    steps: tuple[int, ...] = ()  # the axes that a sample's x has before those of a row
    label_row_is_in_x = True

    def __init__(
        self, source: Source, resources: Resources, chosen: Array | None = None, kept: KeptRows | None = None
    ) -> None:
        self.source, self.resources, self._chosen = source, resources, chosen
        self.name, self.schema, self.in_memory = source.name, source.schema, source.in_memory
        self.is_whole = chosen is None
        self.copy_rows = source.copy_rows  # type: ignore[method-assign]
        self.kept = kept or KeptRows(resources)

    # As a source.

    def __len__(self) -> int:
        return len(self.source if self._chosen is None else self._chosen)

    def source_rows(self, rows: Array) -> Array:
        return rows if self._chosen is None else take_rows(self._chosen, rows).astype(np.int64)

    def read(self, rows: Array, entries: Sequence[int]) -> list[Array]:
        return self.source.read(self.source_rows(rows), entries)

    def reader(self, rows: Array, projections: Sequence[Projection], into: list[Array]) -> Job:
        return self.source.reader(self.source_rows(rows), projections, into)

    def ranges(self, slots: Array) -> Ranges:
        return self.source.ranges(slots) if self.is_whole else self.statistics.ranges[slots]

    def where(self, row: int) -> str:
        return self.source.where(int(self.source_rows(np.array([row]))[0]))

    @property
    def rows_per_job(self) -> int:
        return self.source.rows_per_job

    @property
    def row_bytes(self) -> float:
        return self.source.row_bytes

    def watch(self, slots: Array) -> None:
        self.source.watch(slots)

    def take_decoded(self) -> RowStore | None:
        decoded = self.source.take_decoded()  # even a part takes them, which frees their memory
        return decoded if self.is_whole else None

    def note_epochs(self, count: int) -> None:
        """So many epochs of these samples have been served, perhaps by other processes."""
        rows = self.feature_rows
        rows.kept.note_served_elsewhere(count * len(rows))

    # Other selections.

    def narrowed(self, rows: Iterable[Array]) -> "Selection":
        """Some of its rows, given in pieces."""
        dtype = np.uint32 if len(self.source) < 2**32 else np.int64
        return Selection(self.source, self.resources, spilled(map(self.source_rows, rows), dtype), self.kept)

    def widened(self) -> "Selection":
        """All rows of its source."""
        return Selection(self.source, self.resources, None, self.kept)

    def over(self, source: Source) -> "Selection":
        """The same rows of another reading of the data, with nothing measured or kept."""
        return Selection(source, self.resources, self._chosen)

    @property
    def feature_rows(self) -> "Selection":
        """The rows that x is made from."""
        return self

    @cached_property
    def digest(self) -> str:
        """Stands for the chosen rows, in their order. Loader states store it."""
        if self.is_whole:
            return "all"
        digest = xxhash.xxh3_64()
        for rows in pieces(len(self)):
            digest.update(self.source_rows(rows).astype("<i8").data)
        return digest.hexdigest()

    def description(self) -> dict[str, Any]:
        """What a loader state records of these samples."""
        return {"data": self.source.fingerprint, "rows": len(self), "split": self.digest, "windows": None}

    # Passes over the rows.

    def sweep(
        self, projection: Projection, work: Callable[[Array, Array], T], doing: str = "Reading"
    ) -> Generator[T, None, None]:
        """`work(rows, values)` for all rows in order, a piece at a time, on threads."""

        def job(rows: Array, read: Job) -> tuple[int, T]:
            (values,) = read()
            return len(rows), work(rows, values)

        self.watch(projection.slots)
        jobs = (
            partial(job, rows, self.reader(rows, [projection], arrays_for([projection], len(rows))))
            for rows in pieces(len(self), self.rows_per_job)
        )
        size = self.row_bytes
        bar = progress(f"{doing} {self.name}", round(len(self) * size), self.resources)
        with bar as advance, closing(in_order(jobs, self.resources.threads)) as results:
            for count, result in results:
                advance(round(count * size))
                yield result

    def values(self, slots: Array, dtype: Any) -> Generator[Array, None, None]:
        """Some slots of all rows, in pieces."""
        return self.sweep(Projection(slots, np.dtype(dtype)), lambda _, values: values)

    def first(self, slots: Array, test: Callable[[Array], Array], dtype: Any = np.float64) -> Cell | None:
        """The first cell in these slots that passes `test`."""
        rows_before = 0
        with closing(self.values(slots, dtype)) as all_values:
            for values in all_values:
                if len(hits := np.argwhere(test(values))):
                    row, place = hits[0].tolist()
                    return Cell(rows_before + row, place, values[row, place].item())
                rows_before += len(values)
        return None

    @cached_property
    def statistics(self) -> Statistics:
        """Of all slots, from one pass that scaling and the checks against a model share."""
        slots = np.arange(self.schema.slot_count)
        exact = self.source.ranges(slots)
        projection = Projection(slots, np.dtype(np.float64))
        measured = self.sweep(projection, lambda _, values: Statistics.of(values), "Measuring")
        return reduce(Statistics.merged, measured).with_integers_of(exact)

    # How it can be shuffled.

    @property
    def can_be_read_in_any_order(self) -> bool:
        """Each value counts as 8 bytes, so that a change of dtype does not change the order of an epoch."""
        return self.in_memory or len(self) * self.schema.slot_count * CELL_BYTES <= self.resources.memory

    def mixing(self) -> Mixing | None:
        """How a shuffle has to mix blocks of samples. None if they can be read in any order."""
        if self.can_be_read_in_any_order:
            return None
        return Mixing.choose(len(self), self.schema.cells, self.resources.memory)
