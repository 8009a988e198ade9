"""The source protocol: a length, a schema, and a way to read any rows. All else has a default."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import xxhash

from nextbatch.core.buffers import Allocate, allocate
from nextbatch.core.counting import pieces
from nextbatch.core.errors import DataError
from nextbatch.core.options import ReadOptions
from nextbatch.core.projection import Projection, exact_dtype
from nextbatch.core.ranges import Ranges
from nextbatch.core.schema import Schema
from nextbatch.core.trees import Array
from nextbatch.core.upgrades import Change
from nextbatch.sources.roles import Roles, roles_by_name
from nextbatch.sources.row_store import Job, RowStore, StoredArray
from nextbatch.sources.statistics import Statistics
from nextbatch.storage.local import LocalFile
from nextbatch.storage.spill import take_rows

BatchReader: TypeAlias = Callable[[Sequence[Array]], Iterator[Array]]  # from each batch's rows to its values

CELLS_PER_JOB = 1 << 19
_CELLS_MEASURED_AT_ONCE = 1 << 18  # they stay in the CPU's cache


class CacheKey(NamedTuple):
    """Stands for a source's values in the cache: its files, and all else that decides them."""

    files: Sequence[LocalFile]
    reading: Any  # anything that JSON can hold


class Source(ABC):
    """Rows with random access, as they were at `load`. It can be pickled, and read by many threads."""

    name: str  # for messages; never holds credentials
    schema: Schema

    in_memory = False  # any row is as quick to get as any other, and nothing is gained by keeping a copy
    on_demand = False  # the user's own code gives the rows; it may be slow or random, so none is kept
    fingerprint_is_of_text = False  # and not of the values, which options such as na_values= change
    file_starts: Sequence[int] = (0,)  # the first row of each file
    understood: Sequence[str] = ()  # short phrases for repr: the format, the dialect
    inferred: Mapping[str, Any] = MappingProxyType({})  # options of `load` that reading worked out
    changes: Sequence[Change] = ()
    # Each level of a pandas index, and how to open it as a source of one column. It is no part of the schema.
    index_levels: Mapping[str, Callable[[], "Source"]] = MappingProxyType({})
    # The same for the arrays of an .npz or HDF5 file. Unlike an index, they are opened only by name.
    named_arrays: Mapping[str, Callable[[], "Source"]] = MappingProxyType({})
    copied_labels: Mapping[int, int] = MappingProxyType(
        {}
    )  # labels that came as y, to the column that they are
    row_keys: Any = None  # a pandas index, or the files that are its rows; see `row_keys.py`

    @abstractmethod
    def __len__(self) -> int:
        """The number of rows, at least 1."""

    @abstractmethod
    def read(self, rows: Array, entries: Sequence[int]) -> list[Array]:
        """For each of these entries of the schema, an array of numbers with a row for each of `rows`.

        `rows` is int64, in any order, and may have repeats. The dtypes must hold the values exactly.
        """

    # What follows has defaults, which need only `read`.

    def reader(self, rows: Array, projections: Sequence[Projection], into: list[Array]) -> Job:
        """A job that fills an array of `into` for each projection, and gives them.

        A source overrides this if it can write straight into the batch. Small Python steps then belong here,
        outside the job, since its thread has to wait for the GIL at each of its own.
        """
        entries = self.schema.entries_at(np.concatenate([projection.slots for projection in projections]))

        def job() -> list[Array]:
            stored_arrays = [
                StoredArray(values, Projection(self.schema.entry_slots(entry), values.dtype))
                for entry, values in zip(entries, self.read(rows, entries), strict=True)
            ]
            return RowStore(stored_arrays).reader(np.arange(len(rows)), projections, into)()

        return job

    def ranges(self, slots: Array) -> Ranges:
        """Of these slots, over all rows. Each entry is measured once, when it is first asked for."""
        entries = self.schema.entries_at(slots)
        for entry in entries:
            if entry not in self._entry_ranges:
                self._entry_ranges[entry] = reduce(Ranges.merged, map(_measured, self._all_rows(entry)))
        measured = np.concatenate([self.schema.entry_slots(entry) for entry in entries])
        joined = Ranges.side_by_side([self._entry_ranges[entry] for entry in entries])
        return joined[measured.searchsorted(slots)]

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the content, free of paths and times. Loader states store it, so it must never change."""
        entries = self.schema.entries_at(np.arange(self.schema.slot_count))
        return hash_content((piece for entry in entries for piece in self._all_rows(entry)), self.schema)

    @property
    def rows_per_job(self) -> int:
        """How many rows a pass over the data reads at once."""
        return max(1, CELLS_PER_JOB // self.schema.cells)

    @property
    def row_bytes(self) -> float:
        """Roughly what reading a row takes, for progress bars."""
        return 4 * self.schema.cells

    def where(self, row: int) -> str:
        """A row in words: "train.csv, line 39" or "row 37"."""
        return f"row {row}"

    def roles(self, options: ReadOptions) -> Roles:
        """Which columns make x, and which y."""
        return roles_by_name(self.schema.names, options, self.name)

    def with_column(self, position: int, as_text: bool) -> "Source":
        """A source of the same rows that has read this column. Override it if columns can be left unread."""
        return self

    def unread_dates(self) -> Sequence[int]:
        """The positions of the unread columns that begin with dates, found without a pass."""
        return ()

    def measure(self, rows: Iterable[Array]) -> Statistics | None:
        """The statistics of all slots in these rows, if it has a quicker way to them than reading."""
        return None

    def batch_reader(self, projection: Projection) -> BatchReader | None:
        """For a projection that is best read only as each batch is due. `reader` must take RowNumbers."""
        return None

    def is_sampled(self, slots: Array) -> bool:
        """Whether these slots cost a call of the user's code, so that checks look only at a few rows."""
        return False

    @property
    def cache_key(self) -> CacheKey | None:
        """For what passes over the rows find, such as statistics. None if that is not to be cached."""
        return None

    # For sources that can decode rows ahead of their use.

    def has_stored(self, projection: Projection) -> bool:
        """Whether it has that very projection, and so nothing is left to rewrite."""
        return False

    def take_decoded(self) -> RowStore | None:
        """All rows, if opening the source had to decode them anyway. They are handed over once."""
        return None

    @staticmethod
    def copy_rows(values: Array, rows: Array, out: Array) -> None:
        """How to gather rows that were read from this source and kept."""
        take_rows(values, rows, out)

    def use_cache(self, projections: Sequence[Projection], pace: float) -> None:  # noqa: B027
        """From now on, read these projections from decoded rows in the cache, as far as it has them.

        For each row that is read, add `pace` of those that it lacks.
        """

    def cached_bytes(self, projections: Sequence[Projection]) -> int:
        """The size of the decoded rows that the cache has, for these projections or for any in use."""
        return 0

    # For sources whose values the user can still change.

    revision = 0  # it rises each time that they turn out to have changed

    def watch(self, slots: Array) -> None:  # noqa: B027
        """Something is about to be learnt from these slots."""

    def look_for_changes(self) -> None:  # noqa: B027
        """If watched values have changed, forget what was measured and raise `revision`."""

    def _read_exactly(self, rows: Array, entries: Sequence[int]) -> list[Array]:
        """`read`, for a source that has a `reader` and `ranges` of its own."""
        all_slots = map(self.schema.entry_slots, entries)
        projections = [Projection(slots, exact_dtype(self.ranges(slots))) for slots in all_slots]
        return self.reader(rows, projections, arrays_for(projections, len(rows)))()

    def _forget_measurements(self) -> None:
        self._entry_ranges.clear()
        vars(self).pop("fingerprint", None)

    @cached_property
    def _entry_ranges(self) -> dict[int, Ranges]:
        return {}

    def _all_rows(self, entry: int) -> Iterator[Array]:
        slots = self.schema.entry_slots(entry)
        self.watch(slots)
        for rows in pieces(len(self), max(1, _CELLS_MEASURED_AT_ONCE // len(slots))):
            (values,) = self.read(rows, [entry])
            yield values.reshape(len(rows), len(slots))


def arrays_for(projections: Iterable[Projection], rows: int, new: Allocate = allocate) -> list[Array]:
    return [new((rows, len(projection.slots)), projection.dtype) for projection in projections]


def hash_content(values: Iterable[Array], schema: Schema) -> str:
    """A fingerprint of the bytes of some arrays, and of the texts and sequences that they refer to."""
    digest = xxhash.xxh3_128()
    for piece in values:
        digest.update(np.ascontiguousarray(piece).view(np.uint8).data)
    for _, column in schema.single_columns():
        if column.texts:
            digest.update("\0".join(column.texts).encode(errors="surrogatepass"))
        if column.sequences is not None:
            digest.update(column.sequences.digest)
    return digest.hexdigest()


def refuse_complex(dtype: np.dtype[Any] | None) -> None:
    if dtype is not None and dtype.kind == "c":
        fix = "x = np.stack([x.real, x.imag], axis=-1)"
        raise DataError.of("complex numbers cannot be checked, cast or scaled", fix=fix)


def _measured(values: Array) -> Ranges:
    refuse_complex(values.dtype)
    return Ranges.of(values)
