"""Some rows of a source: what a Dataset counts, and what passes go over.

Over large files, a pass is cached, and the processes that share the cache divide it between them.
"""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
import xxhash

from nextbatch.core.buffers import allocate, free_idle_blocks
from nextbatch.core.counting import pieces
from nextbatch.core.progress import progress
from nextbatch.core.projection import Projection
from nextbatch.core.ranges import Ranges
from nextbatch.core.resources import Resources
from nextbatch.core.threads import in_order
from nextbatch.core.trees import Array
from nextbatch.order.shuffle import CELL_BYTES, Mixing
from nextbatch.sources.row_store import Job, RowStore
from nextbatch.sources.source import CELLS_PER_JOB, CacheKey, Source, arrays_for
from nextbatch.sources.statistics import Statistics, as_arrays, from_arrays
from nextbatch.sources.stored_source import KeptRows
from nextbatch.storage.cache import Cache, NotesAndArrays
from nextbatch.storage.divided_work import DividedEntry, cut, in_turns
from nextbatch.storage.spill import spilled, take_rows

T = TypeVar("T")

_MOST_CACHED_SLOTS = 4  # such as labels and groups; more would make the cache a second copy of the data
_VALUES_PER_SEGMENT = 1 << 20  # a thread holds them all, as 8 bytes each
_NARROW_DTYPES = (np.uint8, np.int16, np.int32, np.float32)


class Cell(NamedTuple):
    row: int
    place: int  # among the slots that were searched
    value: Any


class Selection(Source):
    """It wraps a source, and numbers the chosen rows from 0. With none chosen, it has them all."""

    steps: tuple[int, ...] = ()  # the axes that a sample's x has before those of a row
    label_steps: tuple[int, ...] = ()  # and those that its y has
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
        rows = self.source_rows(rows)
        if any(projection.rewrites and not self.source.has_stored(projection) for projection in projections):
            return _rewriting(self.source, rows, projections, into)
        return self.source.reader(rows, projections, into)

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
        return Selection(
            self.source,
            self.resources,
            spilled(map(self.source_rows, rows), dtype, self.resources),
            self.kept,
        )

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
        """`work(rows, values)` for all rows in order, a piece at a time. The rows are read on threads."""
        # Text is parsed whole for a few of its columns. Stored ones are read as quickly as cached ones.
        is_worth_caching = self.source.fingerprint_is_of_text and len(projection.slots) <= _MOST_CACHED_SLOTS
        key = self._pass_key("values", projection) if is_worth_caching else None
        if key is None:
            self.watch(projection.slots)
            with self._progress(doing) as advance:
                yield from self._sweep_pieces(self._piece_numbers(projection), projection, work, advance)
        else:
            with closing(self._cached_sweep(key, projection, lambda values: values, doing)) as all_values:
                for rows, values in zip(self._pieces(projection), all_values, strict=True):
                    yield work(rows, values)

    def values(self, slots: Array, dtype: Any) -> Generator[Array, None, None]:
        """Some slots of all rows, in pieces."""
        return self.sweep(Projection(slots, np.dtype(dtype)), lambda _, values: values)

    def complete_rows(self, slots: Array) -> Iterator[Array]:
        """The rows that have a value in each of these slots, in pieces."""

        def are_complete(values: Array) -> Array:
            return np.asarray(~np.isnan(values).any(axis=1))

        projection = Projection(slots, np.dtype(np.float64))
        key = self._pass_key("complete rows", projection)
        if key is None:
            marks = self.sweep(projection, lambda _, values: are_complete(values))
        else:
            marks = self._cached_sweep(key, projection, are_complete, "Reading")
        for rows, is_complete in zip(self._pieces(projection), marks, strict=True):
            yield rows[is_complete]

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
        known = self.source.measure(map(self.source_rows, pieces(len(self))))
        if known is not None:
            return known
        return self.statistics_of(Projection(np.arange(self.schema.slot_count), np.dtype(np.float64)))

    def statistics_of(self, projection: Projection) -> Statistics:
        """Of what a float64 projection gives."""
        key = self._pass_key("statistics", projection)
        if key is None:
            exact = self.source.ranges(projection.slots)
            measured = self.sweep(projection, _measured, "Measuring")
            statistics = reduce(Statistics.merged, measured).with_integers_of(exact)
        else:
            statistics = self._cached_statistics(key, projection)
        free_idle_blocks()  # the pieces' blocks would fit no chunk, and stay for the whole run
        return statistics

    def remembered(self, what: str, projection: Projection, find: Callable[[], Array]) -> Array:
        """What `find` works out from those values. For large files, one process does it for all."""
        key = self._pass_key(what, projection)
        if key is None:
            return find()
        _, arrays = Cache(self.resources).arrays(
            key.reading, f"{self.name} (statistics)", lambda: ({}, {"found": find()}), made_from=key.files
        )
        return np.array(arrays["found"])

    def _rows_per_piece(self, projection: Projection) -> int:
        """A sparse source reads many rows at once, which must not all become dense together."""
        return min(self.rows_per_job, max(1, CELLS_PER_JOB // len(projection.slots)))

    def _piece_numbers(self, projection: Projection) -> range:
        return range(math.ceil(len(self) / self._rows_per_piece(projection)))

    def _pieces(self, projection: Projection) -> Iterator[Array]:
        return pieces(len(self), self._rows_per_piece(projection))

    def _progress(self, doing: str) -> AbstractContextManager[Callable[[int], None]]:
        return progress(f"{doing} {self.name}", round(len(self) * self.row_bytes), self.resources)

    def _job(self, piece: int, projection: Projection) -> tuple[Array, Job]:
        """The rows of a piece, and the job that reads them."""
        size = self._rows_per_piece(projection)
        rows = np.arange(piece * size, min((piece + 1) * size, len(self)))
        return rows, self.reader(rows, [projection], arrays_for([projection], len(rows)))

    def _sweep_pieces(
        self,
        numbers: Iterable[int],
        projection: Projection,
        work: Callable[[Array, Array], T],
        advance: Callable[[int], None],
    ) -> Generator[T, None, None]:
        def job(rows: Array, read: Job) -> tuple[int, T]:
            (values,) = read()
            return len(rows), work(rows, values)

        jobs = (partial(job, *self._job(number, projection)) for number in numbers)
        size = self.row_bytes
        with closing(in_order(jobs, self.resources.threads)) as results:
            for count, result in results:
                advance(round(count * size))
                yield result

    # Passes that are cached.

    def _pass_key(self, what: str, projection: Projection) -> CacheKey | None:
        """Stands for all that decides the result of a pass. None if that is not to be cached."""
        values = self.source.cache_key
        if values is None:
            return None
        asked = xxhash.xxh3_128(projection.slots.astype("<i8").tobytes())
        for change in projection.changes:
            asked.update(change)
        rows = [self.digest, self._rows_per_piece(projection)]
        reading = [what, values.reading, rows, asked.hexdigest(), projection.dtype.str]
        return CacheKey(values.files, reading)

    def _cached_statistics(self, key: CacheKey, projection: Projection) -> Statistics:
        """The pieces are merged in their order, whoever has measured them, so every bit is the same."""

        def find(segment: range) -> NotesAndArrays:
            return {}, as_arrays(list(self._sweep_pieces(segment, projection, _measured, advance)))

        def lead() -> NotesAndArrays:
            measured = self._sweep_pieces(entry.own_pieces(), projection, _measured, advance)
            statistics = reduce(Statistics.merged, measured)
            for _, arrays in entry.other_segments():
                statistics = from_arrays(arrays, before=statistics)
            return {}, as_arrays([statistics.with_integers_of(self.source.ranges(projection.slots))])

        self.watch(projection.slots)
        entry = DividedEntry(
            Cache(self.resources),
            [key.reading, np.__version__],  # another NumPy may add in another order
            f"{self.name} (statistics)",
            key.files,
            self._segments(projection, values_per_piece=len(projection.slots)),
            find,
        )
        with self._progress("Measuring") as advance:
            _, arrays = entry.get(lead)
        return from_arrays(arrays)

    def _cached_sweep(
        self, key: CacheKey, projection: Projection, work: Callable[[Array], Array], doing: str
    ) -> Generator[Array, None, None]:
        """`work(values)` for each piece, where that gives a few values for each row."""

        def find(segment: range) -> NotesAndArrays:
            results = []
            for number in segment:
                _, read = self._job(number, projection)
                results.append(work(*read()))
            joined = np.concatenate(results)
            return {"dtype": joined.dtype.str}, {"values": _narrowest(joined)}

        def task(segment: range, wait: bool) -> NotesAndArrays:
            own_key, name = [key.reading, segment.start, segment.stop], f"{self.name} (columns)"
            return cache.arrays(own_key, name, partial(find, segment), made_from=key.files, wait=wait)

        self.watch(projection.slots)
        cache, size = Cache(self.resources), self._rows_per_piece(projection)
        values_per_row = min(len(projection.slots), _MOST_CACHED_SLOTS)
        segments = self._segments(projection, values_per_piece=size * values_per_row)
        results = in_turns([partial(task, segment) for segment in segments], self.resources.threads)
        with self._progress(doing) as advance, closing(results):
            for notes, arrays in results:
                values = np.asarray(arrays["values"])
                advance(round(len(values) * self.row_bytes))
                for start in range(0, len(values), size):
                    yield values[start : start + size].astype(notes["dtype"])

    def _segments(self, projection: Projection, values_per_piece: int) -> list[range]:
        """`values_per_piece` is about how many numbers a piece leaves."""
        count = len(self._piece_numbers(projection))
        return cut(count, len(self) * self.row_bytes, _VALUES_PER_SEGMENT // values_per_piece)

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


def _rewriting(source: Source, rows: Array, projections: Sequence[Projection], into: list[Array]) -> Job:
    """A job that reads the rows and then makes the projections' own changes, so that kept rows have them."""
    as_read = [projection.as_read for projection in projections]
    arrays = [
        out if out.dtype == projection.dtype else allocate(out.shape, projection.dtype)
        for projection, out in zip(as_read, into, strict=True)
    ]
    read = source.reader(rows, as_read, arrays)

    def job() -> list[Array]:
        read()
        for projection, values, out in zip(projections, arrays, into, strict=True):
            projection.rewrite(values, out)
        return into

    return job


def _measured(_: Array, values: Array) -> Statistics:
    return Statistics.of(values)


@np.errstate(invalid="ignore", over="ignore")
def _narrowest(values: Array) -> Array:
    """In the smallest dtype that gives every bit back."""
    for dtype in _NARROW_DTYPES:
        if np.dtype(dtype).itemsize >= values.itemsize:
            break
        narrow: Array = values.astype(dtype)
        if narrow.astype(values.dtype).tobytes() == values.tobytes():
            return narrow
    return values
