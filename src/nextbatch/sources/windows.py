"""Windows over rows in the order of their series: all that fit, or those that a split or a subset picked."""

import json
from collections.abc import Callable, Generator, Iterable
from typing import Any, Self, TypeVar

import numpy as np
import xxhash

from nextbatch.core.counting import pieces
from nextbatch.core.errors import DataError, plural, shown
from nextbatch.core.projection import Projection
from nextbatch.core.trees import Array
from nextbatch.order.shuffle import Mixing
from nextbatch.order.window_layout import Runs, WindowLayout, WindowShape
from nextbatch.sources.reordered_rows import are_scattered, in_own_order
from nextbatch.sources.selection import Selection
from nextbatch.sources.series import SeriesOrder, Stretches, listed_rows, marks_of
from nextbatch.sources.sorting import sorted_by
from nextbatch.sources.source import CELLS_PER_JOB, Source
from nextbatch.sources.times import Times
from nextbatch.storage.spill import spilled, take_rows

T = TypeVar("T")

_LONGEST_POOLED_WINDOW = 1 << 14  # cells; past this, the overlap between blocks would outweigh them


class Windows(Selection):
    """A sample for each window. As a selection it is the rows of their first labels."""

    def __init__(
        self,
        order: SeriesOrder,
        layout: WindowLayout,
        own_rows: Selection | None = None,
        *,
        is_picked: bool = True,
        reaches_back: bool = False,
    ) -> None:
        """`own_rows` are those that a split cuts and measures; by default, all that the windows cover.

        The windows lie within them, unless `reaches_back` says that their inputs may begin earlier.
        """
        super().__init__(order.rows.source, order.rows.resources, kept=order.rows.kept)
        self.order, self.layout, self.shape = order, layout, layout.shape
        self.is_whole, self.is_picked, self._reaches_back = False, is_picked, reaches_back
        self.steps, self.label_steps = (self.shape.length,), self.shape.label_steps
        self.label_row_is_in_x = self.shape.horizons[0] == 0
        # The rows that a loader reads, and the windows among those.
        self.ordered, self.layout_in_ordered = order.rows, layout
        if is_picked:
            covered, self.layout_in_ordered = layout.compacted()
            self.ordered = Stretches(order.rows, covered)
        self._feature_rows = own_rows if own_rows is not None and not reaches_back else self._covered_rows()
        self.own_rows = self._feature_rows if own_rows is None else own_rows

    @classmethod
    def filling(cls, order: SeriesOrder, shape: WindowShape, rows: Selection) -> Self:
        """All that fit. `order` has just these rows."""
        layout = WindowLayout.filling(shape, order.stretch_starts, len(rows))
        if not layout.count:
            fix = "a shorter length, or larger parts"
            if order.frequency is not None:
                fix += f"; or check freq={shown(order.frequency.given)}, since a longer step counts as a gap"
            elif order.times is None and len(rows.source.file_starts) > 1:
                fix += "; or time=, with which windows go on from file to file"
            raise DataError.of(
                f"a window needs {shape.span} rows in a row, label included, but the longest unbroken "
                f"stretch has {order.longest_stretch}",
                fix=fix,
            )
        return cls(order, layout, rows, is_picked=False)

    @classmethod
    def last(cls, order: SeriesOrder, length: int, rows: Selection, drop_short: bool) -> Self:
        """For each series that has any of these rows, the window that ends with the last of them."""
        marks, ends = marks_of(rows), np.full(len(order.series_starts), -1)
        for places in pieces(len(order.rows)):
            own = places[marks[order.rows.source_rows(places)]]
            series = order.series_starts.searchsorted(own, side="right") - 1
            is_last = np.diff(series, append=-1) != 0
            ends[series[is_last]] = own[is_last]
        ends = ends[ends >= 0]
        lengths = ends + 1 - order.stretch_starts[order.stretch_starts.searchsorted(ends, side="right") - 1]
        is_short = lengths < length
        if is_short.all() or (is_short.any() and not drop_short):
            first, fix = int(is_short.argmax()), "give it more rows, or fill its gaps"
            raise DataError.of(
                f"a window needs {length} rows in a row, but the series that ends here has only "
                f"{lengths[first]} since its start or its last gap ({is_short.sum():,} of {len(ends):,} "
                "series have too few)",
                where=order.rows.where(int(ends[first])),
                fix=fix if is_short.all() else f"drop_short=True leaves such series out; or {fix}",
            )
        return cls(order, WindowLayout.at(WindowShape(length, 0, 1), [ends[~is_short] - (length - 1)]))

    # As a selection.

    def __len__(self) -> int:
        return self.layout.count

    def source_rows(self, rows: Array) -> Array:
        return self.order.rows.source_rows(self.layout.starts(rows) + self.shape.label_offsets[0])

    def over(self, source: Source) -> Selection:
        order, own_rows = self.order.over(source), self.own_rows.over(source)
        return Windows(
            order, self.layout, own_rows, is_picked=self.is_picked, reaches_back=self._reaches_back
        )

    def narrowed(self, rows: Iterable[Array]) -> "Windows":
        return Windows(self.order, WindowLayout.at(self.shape, map(self.layout.starts, rows)))

    @property
    def feature_rows(self) -> Selection:
        return self._feature_rows

    def description(self) -> dict[str, Any]:
        layout, shape = self.layout_in_ordered, self.shape
        places = layout.first_starts.tolist() + (layout.counts.tolist() if self.is_picked else [])
        horizon = list(shape.horizons) if shape.label_steps else shape.horizon
        windows = [shape.length, horizon, shape.stride, xxhash.xxh3_64_hexdigest(json.dumps(places).encode())]
        return self.ordered.description() | {"rows": len(self), "windows": windows}

    def mixing(self) -> Mixing | None:
        cells = self.schema.cells
        if self.ordered.can_be_read_in_any_order or self.shape.span * cells > _LONGEST_POOLED_WINDOW:
            return None
        new_cells = cells * min(self.shape.stride, self.shape.span)
        return Mixing.choose(len(self), new_cells, self.resources.memory)

    def sweep(
        self, projection: Projection, work: Callable[[Array, Array], T], doing: str = "Reading"
    ) -> Generator[T, None, None]:
        """With several horizons, the values are `(windows, horizons, slots)`."""
        ordered, offsets, width = self.ordered, self.shape.label_offsets, len(projection.slots)
        if are_scattered(ordered):
            parts = (values for (values,) in in_own_order(ordered, [projection]))
        elif self.label_steps:  # a row is then the label of several windows, and is read only once
            parts = ordered.sweep(projection, lambda _, values: values, doing)
        else:
            yield from super().sweep(projection, work, doing)
            return
        values = spilled(map(np.ravel, parts), projection.dtype, self.resources).reshape(-1, width)
        for windows in pieces(len(self), max(1, CELLS_PER_JOB // (len(offsets) * width))):
            places = self.layout_in_ordered.starts(windows)[:, None] + offsets
            yield work(windows, take_rows(values, places.ravel()).reshape(-1, *self.label_steps, width))

    # Parts.

    def within(self, rows: Selection) -> "Windows":
        """Those that lie wholly in these rows."""
        marks, ordered, layout = marks_of(rows), self.ordered, self.layout_in_ordered

        def outsiders_before() -> Iterable[Array]:
            count = np.zeros(1, np.int64)
            yield count
            for places in pieces(len(ordered)):
                count = count[-1] + (~marks[ordered.source_rows(places)]).cumsum()
                yield count

        outsiders = spilled(outsiders_before(), np.int64, self.resources)

        def inside(windows: Array) -> Array:
            starts = layout.starts(windows)
            is_inside = take_rows(outsiders, starts) == take_rows(outsiders, starts + self.shape.span)
            return self.layout.starts(windows[is_inside])

        layout_inside = WindowLayout.at(self.shape, map(inside, pieces(len(self))))
        if not layout_inside.count:
            cause = f"a part of {len(rows):,} {plural('row', len(rows))} holds no whole window"
            raise DataError.of(cause, fix="a shorter length, or larger parts")
        return Windows(self.order, layout_inside, rows)

    def between(self, since: Any, until: Any, own_rows: Selection) -> "Windows":
        """Those whose labels all lie from one moment to just before another. None sets no limit."""
        order, times = self.order, self.order.times
        layout = self.layout.cut_at(order.stretch_starts)  # so that time rises within each run
        assert times is not None

        def labelled_before(moment: Any, offset: int) -> Array:
            return layout.leading(lambda starts: times.at(order.rows.source_rows(starts + offset)) < moment)

        first, last = self.shape.label_offsets[[0, -1]]
        skipped = np.zeros_like(layout.counts) if since is None else labelled_before(since, first)
        kept = layout.between(skipped, layout.counts if until is None else labelled_before(until, last))
        if not kept.count:
            limits = [] if since is None else [f"from {times.spelt(since)} on"]
            limits += [] if until is None else [f"before {times.spelt(until)}"]
            raise DataError.of(
                f"a part would be empty: no window has all its labels {' and '.join(limits)}",
                fix="a shorter length or horizon, or fewer and larger parts",
            )
        return Windows(order, kept, own_rows, reaches_back=since is not None or self._reaches_back)

    def cut_by(self, times: Times) -> "Windows":
        """The same windows, whose splits go by these times."""
        order = self.order.with_times(times)
        return Windows(
            order, self.layout, self.own_rows, is_picked=self.is_picked, reaches_back=self._reaches_back
        )

    def blind_to(self, chosen: Array, others: Array) -> Array:
        """Those of the chosen windows that hold no row which is a label of the others."""
        starts, other_starts = self.layout.starts(chosen), np.sort(self.layout.starts(others))
        first, last = self.shape.label_offsets[[0, -1]]
        earliest = other_starts.searchsorted(starts - last)
        return np.asarray(chosen[earliest == other_starts.searchsorted(starts + last - first, side="right")])

    def with_newest_rows(self, rest: Array, chosen: Array) -> "Windows":
        """The rest of a split by a mask, with the rows that follow each series' last window.

        A stride, a gap or a young series leaves such rows, and `last` needs them. A series whose last window
        was chosen adds none.
        """
        part, firsts = self.narrowed([rest]), self.order.series_starts

        def stops(windows: Array) -> Array:
            starts, found = self.layout.starts(windows), firsts.copy()
            np.maximum.at(found, firsts.searchsorted(starts, side="right") - 1, starts + self.shape.span)
            return found

        all_stops = stops(np.arange(len(self)))
        goes_on = (stops(chosen) < all_stops) | (all_stops == firsts)
        sizes = np.append(firsts[1:], len(self.order.rows)) - all_stops
        newest = marks_of(Stretches(self.order.rows, Runs(all_stops[goes_on], sizes[goes_on])))
        marks = marks_of(part.own_rows) | (newest & marks_of(self.own_rows))
        own_rows = self.widened().narrowed(piece[marks[piece]] for piece in pieces(len(marks)))
        return Windows(self.order, part.layout, own_rows, reaches_back=True)

    def _covered_rows(self) -> Selection:
        """In the order of the files, since passes go over them."""
        (source_rows,) = sorted_by(listed_rows(self.ordered), [], self.resources)
        return Selection(self.source, self.resources, source_rows, self.kept)
