"""Brings rows that lie scattered over files into the order of their series, in one pass from start to end.

Reading a narrow row by itself costs ten times as much as reading it in order, and far more from a disk.
"""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import BinaryIO

import numpy as np
import xxhash

from nextbatch.core.counting import next_places, pieces
from nextbatch.core.errors import DataError
from nextbatch.core.progress import progress
from nextbatch.core.projection import Projection, row_bytes
from nextbatch.core.ranges import Ranges
from nextbatch.core.schema import WIDE_CELLS
from nextbatch.core.threads import in_order
from nextbatch.core.trees import Array
from nextbatch.sources.row_store import Job, RowStore, RowWriter, StoredArray
from nextbatch.sources.selection import Selection
from nextbatch.sources.series import listed_rows
from nextbatch.sources.sorting import sorted_by
from nextbatch.sources.source import arrays_for
from nextbatch.storage.cache import Cache
from nextbatch.storage.spill import Spill, spilled, take_rows

_ROWS_SAMPLED, _PLACES_SAMPLED = 256, 16
_NEAR_ROWS = 16  # a step forward of so few is no jump
_MOST_JUMPS = 1 / 16
_BUCKET_BYTES = 32 << 20  # they are put in order at once
_NUMBERS_BYTES = 32  # that this takes for each row


def are_scattered(rows: Selection) -> bool:
    """Whether reading them one after the other would jump about in files."""
    if rows.in_memory or rows.is_whole or rows.source.on_demand or rows.schema.cells >= WIDE_CELLS:
        return False
    size = min(_ROWS_SAMPLED, len(rows))
    firsts = np.linspace(0, len(rows) - size, _PLACES_SAMPLED).astype(np.int64)
    steps = np.diff(rows.source_rows((firsts[:, None] + np.arange(size)).reshape(-1)).reshape(-1, size))
    return bool(np.count_nonzero((steps < 0) | (steps > _NEAR_ROWS)) > _MOST_JUMPS * steps.size)


class ReadInFileOrder(Selection):
    """The same rows. Whoever would keep them in memory gets them all at once."""

    def __init__(self, rows: Selection, projections: Sequence[Projection]) -> None:
        super().__init__(rows.source, rows.resources, kept=rows.kept)
        self.is_whole, self._rows, self._projections = False, rows, projections

    def __len__(self) -> int:
        return len(self._rows)

    def source_rows(self, rows: Array) -> Array:
        return self._rows.source_rows(rows)

    def ranges(self, slots: Array) -> Ranges:
        """Those of all rows, which need no pass of their own."""
        return self.source.ranges(slots)

    def take_decoded(self) -> RowStore:
        super().take_decoded()  # which frees the source's own
        store = RowStore.empty(self._projections, len(self), copy_rows=self.copy_rows)
        with closing(_in_file_order(self._rows, self._projections)) as all_read:
            for places, arrays in all_read:
                for stored, values in zip(store.arrays, arrays, strict=True):
                    stored.values[places] = values
        return store


def cached_in_order(rows: Selection, projections: Sequence[Projection]) -> RowStore | None:
    """A copy in the cache, which ranks and later runs share. None for small files, or if there is no room."""
    values = rows.source.cache_key
    if values is None:
        return None
    asked = xxhash.xxh3_128()
    for projection in projections:
        for part in (
            projection.slots.astype("<i8").tobytes(),
            projection.dtype.str.encode(),
            *projection.changes,
        ):
            asked.update(part)
    key = ["rows in order", values.reading, rows.digest, asked.hexdigest()]
    write, size = partial(_write, rows, projections), len(rows) * row_bytes(projections)
    try:
        file = Cache(rows.resources).file(
            key, f"{rows.name} (rows in order)", write, size, made_from=values.files
        )
    except DataError:  # any fault of the data shows again when its rows are read one by one
        return None
    store, _ = RowStore.from_file(file)
    pairs = zip(store.arrays, projections, strict=True)
    return _UnmappedStore(
        [StoredArray(stored.values, projection, stored.file) for stored, projection in pairs]
    )


class _UnmappedStore(RowStore):
    """Windows read it in long stretches. A map would gain nothing, and the source may have one already."""

    def _share_out_maps(self) -> None:
        for stored in self.arrays:
            assert stored.in_file is not None
            stored.in_file.allow_map(0)


def _write(rows: Selection, projections: Sequence[Projection], out: BinaryIO) -> None:
    writer, done = RowWriter(out, projections, len(rows)), 0
    for arrays in in_own_order(rows, projections):
        writer.write(done, arrays)
        done += len(arrays[0])
    writer.finish({})


def in_own_order(rows: Selection, projections: Sequence[Projection]) -> Iterator[list[Array]]:
    """Their values in pieces. They are first dealt to buckets of places, so that no single one is written."""
    bucket_rows = max(1, _BUCKET_BYTES // (row_bytes(projections) + _NUMBERS_BYTES))
    bucket_starts = np.arange(0, len(rows), bucket_rows)
    free = bucket_starts.copy()
    widths = [1, *(len(projection.slots) for projection in projections)]
    spills = [Spill(dtype, rows.resources) for dtype in (np.uint32, *(each.dtype for each in projections))]
    with closing(_in_file_order(rows, projections)) as all_read:
        for places, arrays in all_read:
            buckets, places_in_buckets = np.divmod(places, bucket_rows)
            order, targets = next_places(buckets, free)
            starts = np.flatnonzero(np.diff(buckets[order], prepend=-1)).tolist()
            for spill, width, values in zip(spills, widths, [places_in_buckets, *arrays], strict=True):
                for start, part in zip(starts, np.split(values.take(order, 0), starts[1:]), strict=True):
                    spill.append(part.reshape(-1), at=int(targets[start]) * width)
    all_places, *dealt = (spill.finish().reshape(len(rows), -1) for spill in spills)
    for bucket in pieces(len(rows), bucket_rows):
        origins = np.empty(len(bucket), np.int64)
        origins[take_rows(all_places, bucket)[:, 0]] = np.arange(len(bucket))
        yield [take_rows(values, bucket).take(origins, 0) for values in dealt]


def _in_file_order(
    rows: Selection, projections: Sequence[Projection]
) -> Generator[tuple[Array, list[Array]], None, None]:
    """The place of each row among `rows`, and its values, a piece at a time."""
    resources, listed = rows.resources, listed_rows(rows)
    source_rows, places = sorted_by(listed, [spilled(pieces(len(rows)), listed.dtype, resources)], resources)
    in_files = Selection(rows.source, resources, source_rows, rows.kept)

    def job(piece: Array, read: Job) -> tuple[Array, list[Array]]:
        return take_rows(places, piece).astype(np.int64), read()

    for projection in projections:
        rows.watch(projection.slots)
    jobs = (
        partial(job, piece, in_files.reader(piece, projections, arrays_for(projections, len(piece))))
        for piece in pieces(len(rows), rows.rows_per_job)
    )
    with (
        progress(f"Sorting {rows.name}", round(len(rows) * rows.row_bytes), resources) as advance,
        closing(in_order(jobs, resources.threads)) as results,
    ):
        for own_places, arrays in results:
            advance(round(len(own_places) * rows.row_bytes))
            yield own_places, arrays
