"""A row store as a source, and the rule for when a source's rows are kept in one."""

from bisect import bisect_right
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

from nextbatch.core.counting import pieces
from nextbatch.core.progress import progress
from nextbatch.core.projection import Projection, row_bytes
from nextbatch.core.resources import Resources
from nextbatch.core.schema import WIDE_CELLS, Schema
from nextbatch.core.threads import in_order
from nextbatch.core.trees import Array
from nextbatch.sources.row_store import Job, RowStore
from nextbatch.sources.source import CacheKey, Source, hash_content
from nextbatch.storage.divided_work import SMALLEST_SEGMENT

KEPT_AT_ONCE = 64 << 20  # bytes of wide rows that are read so soon that a first batch can wait for them
_MAPPED_PER_LOOSE_BYTE = 8  # what is in memory is hashed for each pass, so it must be a small part
# Rows that go to the cache for each that is served. Alone it is soon full, yet no batch has to wait long.
_PACE = 16
_PACE_OF_A_RANK = 0.4  # so that it reads under 1.5 times its share; ranks that share a cache fill it together


class StoredSource(Source):
    """Rows that lie in a row store."""

    file_names: Sequence[str] = ()

    def __init__(self, name: str, schema: Schema, store: RowStore, in_memory: bool = True) -> None:
        self.name, self.schema, self.store, self.in_memory = name, schema, store, in_memory

    def __len__(self) -> int:
        return len(self.store)

    def read(self, rows: Array, entries: Sequence[int]) -> list[Array]:
        return self._read_exactly(rows, entries)

    def reader(self, rows: Array, projections: Sequence[Projection], into: list[Array]) -> Job:
        return self.store.reader(rows, projections, into)

    def has_stored(self, projection: Projection) -> bool:
        return projection in self.store

    @property
    def cache_key(self) -> CacheKey | None:
        """For large files that nextbatch has mapped itself. Labels beside them may lie in memory."""
        arrays = self.store.arrays
        files = [stored.file for stored in arrays if stored.file is not None]
        loose = [stored.values for stored in arrays if stored.file is None]
        loose_bytes = sum(values.nbytes for values in loose)
        mapped_bytes = sum(stored.values.nbytes for stored in arrays) - loose_bytes
        if mapped_bytes < max(SMALLEST_SEGMENT, _MAPPED_PER_LOOSE_BYTE * loose_bytes):
            return None
        layout = [
            [stored.values.shape, stored.values.dtype.str, getattr(stored.values, "offset", None)]
            for stored in arrays
        ]
        return CacheKey(files, [layout, hash_content(loose, self.schema)])

    def where(self, row: int) -> str:
        if not self.file_names:
            return super().where(row)
        file = bisect_right(self.file_starts, row) - 1
        return f"{self.file_names[file]}, row {row - self.file_starts[file]}"


class KeptRows:
    """The row stores that a source's Datasets share, within `memory`. The least recently used go first."""

    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._stores: dict[Hashable, RowStore] = {}
        self._served: dict[Hashable, int] = {}
        self._served_beyond_memory = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return KeptRows, (self._resources,)

    def store(
        self, source: Source, key: str, projections: Sequence[Projection], upcoming: int | None
    ) -> RowStore | None:
        """The store of a source, known by `key`; or None if the caller should read the source itself.

        A caller that is about to serve `upcoming` rows of an epoch has the store filled, if that pays.
        """
        entry = key, *projections
        if upcoming is None:
            return self._stores.get(entry)
        size = len(source) * row_bytes(projections)
        # Wide rows are read at random as quickly as in order. Keeping many only once all have been served
        # spares the first batch a wait, and a single pass the memory.
        served = self._served.get(entry, 0)
        if source.schema.cells >= WIDE_CELLS and size > KEPT_AT_ONCE and served < len(source):
            self._served[entry] = served + upcoming
            return None
        store = self._stores.pop(entry, None)
        if store is None:
            self._shrink_to(self._resources.memory - size)
            store = _cast(source, projections) or self._filled(source, projections)
        self._stores[entry] = store
        return store

    def note_served_elsewhere(self, rows: int) -> None:
        """At least so many have been served in all, though this process may have seen none of them."""
        self._served_beyond_memory = max(self._served_beyond_memory, rows)

    def use_cache(self, source: Source, projections: Sequence[Projection], served: int, world: int) -> None:
        """For rows that do not fit in memory, of which each of `world` ranks has just served some more.

        The cache is filled once they have made a whole pass, since a single one would gain nothing by it.
        """
        self._served_beyond_memory += served * world
        pace = 0.0
        if self._served_beyond_memory >= len(source):
            pace = _PACE if world == 1 else _PACE_OF_A_RANK
        source.use_cache([projection.as_read for projection in projections], pace)

    def _filled(self, source: Source, projections: Sequence[Projection]) -> RowStore:
        for projection in projections:
            source.watch(projection.slots)
        store = RowStore.empty(projections, len(source), copy_rows=source.copy_rows)
        jobs = store.filling(source.reader, pieces(len(source), source.rows_per_job))
        size = source.row_bytes
        with progress(f"Reading {source.name}", round(len(source) * size), self._resources) as advance:
            for arrays in in_order(jobs, self._resources.threads):
                advance(round(len(arrays[0]) * size))
        return store

    def _shrink_to(self, allowed: int) -> None:
        for entry, store in reversed(list(self._stores.items())):
            allowed -= store.nbytes
            if allowed < 0:
                self._stores.pop(entry, None)


def _cast(source: Source, projections: Sequence[Projection]) -> RowStore | None:
    """The rows that opening the source decoded, if they give these projections exactly."""
    decoded = source.take_decoded()
    if decoded is None or len(decoded.arrays) != len(projections):
        return None
    for stored, projection in zip(decoded.arrays, projections, strict=True):
        if stored.holds != replace(projection, dtype=stored.holds.dtype):
            return None
        ranges = source.ranges(projection.slots)
        if projection.dtype != stored.holds.dtype and (ranges.fractional | ranges.rounds32).any():
            return None
    return decoded.cast(projections)
