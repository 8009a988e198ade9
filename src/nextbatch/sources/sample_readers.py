"""Reads a loader's samples by the quickest route: from the source, from kept rows, or from a pool."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nextbatch.core.buffers import Allocate
from nextbatch.core.projection import Projection, row_bytes
from nextbatch.core.trees import Array
from nextbatch.order.window_layout import WindowShape
from nextbatch.sources.row_store import Job, RowStore
from nextbatch.sources.selection import Selection
from nextbatch.sources.source import arrays_for
from nextbatch.sources.stored_source import StoredSource
from nextbatch.sources.windows import Windows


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

    def pooled(
        self, parts: Iterable[Array], count: int, allocate: Allocate
    ) -> tuple["SampleReader", Iterator[Job]]:
        """A reader of `count` samples, part after part, in a new row store; and a job to read each part."""


def reader_for(samples: Selection, x: Sequence[Projection], y: Sequence[Projection]) -> SampleReader:
    if isinstance(samples, Windows):
        return _WindowReader(
            _RowReader(samples.ordered, [*x, *y]), len(x), samples.shape, samples.layout.starts
        )
    return _RowReader(samples, [*x, *y])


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
        if self.rows.in_memory:
            return self
        whole = _RowReader(self.rows.widened(), self.projections)
        if not whole.fits_in_memory:
            return self.kept_alone(upcoming)
        kept = whole.kept_alone(upcoming)  # one store then serves every part of a split
        return self if kept is whole else _RowReader(self.rows.over(kept.rows.source), self.projections)

    def note_served(self, count: int, world: int) -> None:
        if not self.in_memory:
            self.rows.kept.use_cache(self.rows.source, self.projections, count, world)

    def kept_alone(self, upcoming: int | None) -> "_RowReader":
        """As `stored`, from a store that has just these rows."""
        if not self.fits_in_memory:
            return self
        store = self.rows.kept.store(self.rows, self.rows.digest, self.projections, upcoming)
        return self if store is None else self._from(store)

    def pooled(
        self, parts: Iterable[Array], count: int, allocate: Allocate
    ) -> tuple["_RowReader", Iterator[Job]]:
        store = RowStore.empty(self.projections, count, allocate, self.rows.copy_rows)
        return self._from(store), store.filling(self.rows.reader, parts)

    def _from(self, store: RowStore) -> "_RowReader":
        source = StoredSource(self.rows.name, self.rows.schema, store)
        return _RowReader(Selection(source, self.rows.resources), self.projections, store)


class _WindowReader:
    """It wraps a reader of rows. Once those lie in order in a row store, a window is one copy."""

    def __init__(
        self, rows: _RowReader, inputs: int, shape: WindowShape, starts: Callable[[Array], Array]
    ) -> None:
        self._rows, self._inputs, self._shape, self._starts = rows, inputs, shape, starts

    @property
    def in_memory(self) -> bool:
        return self._rows.in_memory

    def fetch(self, samples: Array, allocate: Allocate) -> Job:
        if self._rows.store is not None:
            return self._gathering(self._rows.store, self._starts(samples), allocate)
        pool, (read,) = self.pooled([samples], len(samples), allocate)
        gather = pool.fetch(np.arange(len(samples)), allocate)

        def job() -> list[Array]:
            read()
            return gather()

        return job

    def stored(self, upcoming: int | None = None) -> "_WindowReader":
        kept = self._rows.kept_alone(upcoming)
        return self if kept is self._rows else _WindowReader(kept, self._inputs, self._shape, self._starts)

    def note_served(self, count: int, world: int) -> None:
        self._rows.note_served(count * self._shape.stride, world)

    def pooled(
        self, parts: Iterable[Array], count: int, allocate: Allocate
    ) -> tuple["_WindowReader", Iterator[Job]]:
        """Neighbouring windows share their rows, so each row is read and held once."""
        covers, starts, rows_before = [], [], 0
        for samples in parts:
            rows, own_starts = self._shape.cover(self._starts(samples))
            covers.append(rows)
            starts.append(rows_before + own_starts)
            rows_before += len(rows)
        pool, jobs = self._rows.pooled(covers, rows_before, allocate)
        return _WindowReader(pool, self._inputs, self._shape, np.concatenate(starts).take), jobs

    def _gathering(self, store: RowStore, starts: Array, allocate: Allocate) -> Job:
        x, y = self._rows.projections[: self._inputs], self._rows.projections[self._inputs :]
        read_labels = store.reader(starts + self._shape.span - 1, y, arrays_for(y, len(starts), allocate))
        length = self._shape.length
        return lambda: (
            [_windows_at(store.values(projection), starts, length) for projection in x] + read_labels()
        )


def _windows_at(rows: Array, starts: Array, length: int) -> Array:
    width = rows.shape[1]
    if not len(starts):
        return np.empty((0, length, width), rows.dtype)
    windows: Array = sliding_window_view(rows.reshape(-1), length * width)[starts * width]
    return windows.reshape(-1, length, width)
