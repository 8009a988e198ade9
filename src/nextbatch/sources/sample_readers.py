"""Reads a loader's samples by the quickest route: from the source, from kept rows, or from a pool."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from nextbatch.core.buffers import Allocate
from nextbatch.core.projection import Projection, row_bytes
from nextbatch.core.trees import Array
from nextbatch.order.window_layout import Runs, WindowShape
from nextbatch.sources.reordered_rows import ReadInFileOrder, are_scattered, cached_in_order
from nextbatch.sources.row_store import Job, RowStore, StoredArray
from nextbatch.sources.selection import Selection
from nextbatch.sources.source import arrays_for
from nextbatch.sources.stored_source import StoredSource
from nextbatch.sources.windows import Windows

_ROWS_AT_ONCE = 1 << 18  # for narrow rows, their numbers take more room than they do
# Two pools are held at a time. Each may take this share of `memory`, and so many bytes more.
_POOL_SHARE, _POOL_MARGIN = 3 / 8, 64 << 20


class Pooled(Protocol):
    """The samples of a pool, numbered from 0."""

    def fetch(self, samples: Array, allocate: Allocate) -> Job: ...


class SampleReader(Protocol):
    """All that a loader knows of where its samples come from."""

    @property
    def in_memory(self) -> bool:
        """Whether any sample is as quick to get as any other, once `stored` has been used."""

    def fetch(self, samples: Array, allocate: Allocate) -> Job:
        """A job that gives these samples: the arrays of x, and then those of y."""

    def stored(self, upcoming: int | None = None) -> "SampleReader":
        """A reader of the same samples from a row store if they are kept in one, or else itself.

        A loader says how many samples it is about to serve, and the store is then filled if that pays.
        """

    def note_served(self, count: int, world: int) -> None:
        """Each of `world` ranks has served `count` more samples. A loop starts by saying 0."""

    def pooled(self, parts: Iterable[Array], count: int, allocate: Allocate) -> tuple[Pooled, Iterator[Job]]:
        """A reader of `count` samples, part after part, in a new row store; and a job to read each part."""


def reader_for(samples: Selection, x: Sequence[Projection], y: Sequence[Projection]) -> SampleReader:
    if isinstance(samples, Windows):
        return _WindowReader(
            _RowReader(samples.ordered, [*x, *y]), len(x), samples.shape, samples.layout_in_ordered.starts
        )
    return _RowReader(samples, [*x, *y])


def is_worth_keeping(rows: Selection, projections: Sequence[Projection]) -> bool:
    """Rows in memory gain by a second copy only if it spares each epoch the rewriting."""
    return not rows.in_memory or any(projection.rewrites for projection in projections)


class _RowReader:
    def __init__(
        self, rows: Selection, projections: Sequence[Projection], store: RowStore | None = None
    ) -> None:
        self.rows, self.projections = rows, projections
        self.store = store  # if it has just these rows, one after the other

    @property
    def fits_in_memory(self) -> bool:
        return len(self.rows) * row_bytes(self.projections) <= self.rows.resources.memory

    @property
    def in_memory(self) -> bool:
        return self.rows.in_memory or self.fits_in_memory

    def fetch(self, samples: Array, allocate: Allocate) -> Job:
        return self.rows.reader(
            samples, self.projections, arrays_for(self.projections, len(samples), allocate)
        )

    def stored(self, upcoming: int | None = None) -> "_RowReader":
        if not is_worth_keeping(self.rows, self.projections):
            return self
        whole = _RowReader(self.rows.widened(), self.projections)
        if not whole.fits_in_memory:
            return self.kept_alone(upcoming)
        kept = whole.kept_alone(upcoming)  # one store then serves every part of a split
        return self if kept is whole else _RowReader(self.rows.over(kept.rows.source), self.projections)

    def note_served(self, count: int, world: int) -> None:
        if not self.in_memory:
            self.rows.kept.use_cache(self.rows.source, self.projections, count, world)

    def kept_alone(self, upcoming: int | None, scattered: bool = False) -> "_RowReader":
        """As `stored`, from a store that has just these rows."""
        if not self.fits_in_memory or self.rows.source.on_demand:
            return self
        rows = ReadInFileOrder(self.rows, self.projections) if scattered else self.rows
        store = self.rows.kept.store(rows, self.rows.digest, self.projections, upcoming)
        return self if store is None else self._from(store)

    def cached_in_order(self) -> "_RowReader":
        """For scattered rows beyond `memory`: a reader of a copy in the cache, if one can be made."""
        store = cached_in_order(self.rows, self.projections)
        if store is None:
            return self
        source = StoredSource(self.rows.name, self.rows.schema, store, in_memory=False)
        return _RowReader(Selection(source, self.rows.resources), self.projections)

    def pooled(
        self, parts: Iterable[Array], count: int, allocate: Allocate
    ) -> tuple["_RowReader", Iterator[Job]]:
        store = RowStore.empty(self.projections, count, allocate, self.rows.copy_rows)
        return self._from(store), store.filling(self.rows.reader, parts)

    def stored_runs(self, parts: Sequence[Runs], allocate: Allocate) -> tuple[RowStore, Iterator[Job]]:
        """A new row store for these rows, and a job to read each part."""
        store = RowStore.empty(self.projections, sum(map(len, parts)), allocate, self.rows.copy_rows)

        def jobs() -> Iterator[Job]:
            start = 0
            for runs in parts:
                rest = RowStore([StoredArray(stored.values[start:], stored.holds) for stored in store.arrays])
                reads = rest.filling(self.rows.reader, runs.rows(_ROWS_AT_ONCE))
                yield next(reads) if len(runs) <= _ROWS_AT_ONCE else partial(_run_all, reads)
                start += len(runs)

        return store, jobs()

    def _from(self, store: RowStore) -> "_RowReader":
        source = StoredSource(self.rows.name, self.rows.schema, store)
        return _RowReader(Selection(source, self.rows.resources), self.projections, store)


class _Cover(NamedTuple):
    """The rows that some windows need, and where among those each window starts and has its labels."""

    runs: Runs
    starts: Array
    labels: Array  # for each window, the first of each of the shape's `label_clusters`

    @classmethod
    def of(cls, starts: Array, shape: WindowShape) -> "_Cover":
        runs, places = Runs.covering(starts, shape.span)
        skips_rows = shape.horizons[-1] > len(shape.horizons)
        if len(runs) > len(starts) * 2 and skips_rows:  # those before a far label may be of no use
            own_runs, own_places = Runs.covering(starts, shape.length)
            labels = []
            for cluster in shape.label_clusters:
                label_runs, label_places = Runs.covering(starts + cluster[0], cluster[-1] + 1 - cluster[0])
                labels.append(len(own_runs) + label_places)
                own_runs += label_runs
            if len(own_runs) < len(runs):
                return cls(own_runs, own_places, np.column_stack(labels))
        return cls(runs, places, _first_labels(places, shape))


class _WindowReader:
    """It wraps a reader of rows. Once those lie in order in a row store, a window is one copy."""

    def __init__(
        self, rows: _RowReader, inputs: int, shape: WindowShape, starts: Callable[[Array], Array]
    ) -> None:
        self._rows, self._inputs, self._shape, self._starts = rows, inputs, shape, starts
        self._are_scattered = are_scattered(rows.rows)

    @property
    def in_memory(self) -> bool:
        return self._rows.in_memory

    def fetch(self, samples: Array, allocate: Allocate) -> Job:
        starts = self._starts(samples)
        if self._rows.store is not None:
            return self.gathering(self._rows.store, starts, _first_labels(starts, self._shape), allocate)
        cover = _Cover.of(starts, self._shape)
        store, (read,) = self._rows.stored_runs([cover.runs], allocate)
        gather = self.gathering(store, cover.starts, cover.labels, allocate)

        def job() -> list[Array]:
            read()
            return gather()

        return job

    def stored(self, upcoming: int | None = None) -> "_WindowReader":
        if self._are_scattered and upcoming is not None and not self.in_memory:
            self._rows, self._are_scattered = (
                self._rows.cached_in_order(),
                False,
            )  # the pools read by this one
        kept = self._rows.kept_alone(upcoming, self._are_scattered)
        return self if kept is self._rows else _WindowReader(kept, self._inputs, self._shape, self._starts)

    def note_served(self, count: int, world: int) -> None:
        self._rows.note_served(count * self._shape.stride, world)

    def pooled(self, parts: Iterable[Array], count: int, allocate: Allocate) -> tuple[Pooled, Iterator[Job]]:
        """Neighbouring windows share their rows, so each row is read and held once."""
        covers, all_samples, rows_before = [], [], 0
        for samples in parts:
            runs, starts, labels = _Cover.of(self._starts(samples), self._shape)
            covers.append(_Cover(runs, _narrow(rows_before + starts), _narrow(rows_before + labels)))
            all_samples.append(_narrow(samples))
            rows_before += len(runs)
        allowed = _POOL_SHARE * self._rows.rows.resources.memory + _POOL_MARGIN
        if rows_before * row_bytes(self._rows.projections) > allowed:
            # Long windows, or those that `balance=` draws, share too few rows.
            return _Unpooled(self, np.concatenate(all_samples)), iter([list] * len(covers))
        store, jobs = self._rows.stored_runs([cover.runs for cover in covers], allocate)
        starts = np.concatenate([cover.starts for cover in covers])
        labels = np.concatenate([cover.labels for cover in covers])
        return _WindowPool(self, store, starts, labels), jobs

    def gathering(self, store: RowStore, starts: Array, labels: Array, allocate: Allocate) -> Job:
        """A job that gives the windows that start, and have their labels, at these rows of a store."""
        x, y = self._rows.projections[: self._inputs], self._rows.projections[self._inputs :]
        shape = self._shape
        # With several horizons, each array of y is a window of its own.
        stepped, single = (y, y[:0]) if shape.label_steps else (y[:0], y)
        read_single = store.reader(labels[:, 0], single, arrays_for(single, len(starts), allocate))
        return lambda: [
            *(_windows_at(store.values(projection), starts, shape.length) for projection in x),
            *(_labels_at(store.values(projection), labels, shape) for projection in stepped),
            *read_single(),
        ]


class _WindowPool(NamedTuple):
    reader: _WindowReader
    store: RowStore
    starts: Array
    labels: Array

    def fetch(self, samples: Array, allocate: Allocate) -> Job:
        starts, labels = self.starts[samples].astype(np.int64), self.labels[samples].astype(np.int64)
        return self.reader.gathering(self.store, starts, labels, allocate)


class _Unpooled(NamedTuple):
    """It stands for a pool that would not fit in memory, and reads each window when it is asked for."""

    reader: _WindowReader
    samples: Array

    def fetch(self, samples: Array, allocate: Allocate) -> Job:
        return self.reader.fetch(self.samples[samples].astype(np.int64), allocate)


def _narrow(numbers: Array) -> Array:
    """In half the room, if they fit. A pool has millions."""
    return numbers.astype(np.uint32) if numbers.max(initial=0) < 2**32 else numbers


def _run_all(jobs: Iterable[Job]) -> list[Array]:
    for job in jobs:
        job()
    return []


def _first_labels(starts: Array, shape: WindowShape) -> Array:
    return np.asarray(starts[:, None] + [cluster[0] for cluster in shape.label_clusters])


def _labels_at(rows: Array, labels: Array, shape: WindowShape) -> Array:
    parts = []
    for firsts, cluster in zip(labels.T, shape.label_clusters, strict=True):
        part = _windows_at(rows, firsts, cluster[-1] + 1 - cluster[0])
        parts.append(part if part.shape[1] == len(cluster) else part.take(cluster - cluster[0], axis=1))
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


def _windows_at(rows: Array, starts: Array, length: int) -> Array:
    width = rows.shape[1]
    if not len(starts):
        return np.empty((0, length, width), rows.dtype)
    # As one item each, NumPy copies them twice as quickly as it would the rows of a sliding view.
    step, count = width * rows.itemsize, len(rows) - length + 1
    items: Array = np.ndarray(count, f"V{length * step}", np.ascontiguousarray(rows), strides=(step,))
    return items[starts].view(rows.dtype).reshape(-1, length, width)
