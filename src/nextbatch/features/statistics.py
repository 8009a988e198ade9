"""The statistics of some rows, from one lazy pass that scaling and model checks share."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from nextbatch.core.errors import DataError, shown
from nextbatch.core.ranges import Ranges
from nextbatch.core.schema import Projection, Scaling
from nextbatch.core.trees import Array
from nextbatch.features.output import Output
from nextbatch.features.preparation import Missing, Scale, is_filling
from nextbatch.sources.selection import Selection


@dataclass(frozen=True)
class Moments:
    """Of the cells that are not missing. Squares are of distances from the mean, which keeps them stable."""

    count: Array
    mean: Array
    squares: Array

    @classmethod
    def of(cls, values: Array, missing: Array) -> "Moments":
        """Uses up `values`."""
        absent = np.isnan(values) if missing.any() else None
        count = len(values) - missing
        if absent is not None:
            values[absent] = 0
        mean = values.sum(axis=0) / np.maximum(count, 1)
        values -= mean
        if absent is not None:
            values[absent] = 0
        return cls(count, mean, np.einsum("ij,ij->j", values, values))

    def merged(self, other: "Moments") -> "Moments":
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / np.maximum(count, 1)
        return Moments(
            count, self.mean + gap * share, self.squares + other.squares + gap * (gap * self.count * share)
        )

    def __getitem__(self, slots: Array) -> "Moments":
        return Moments(self.count[slots], self.mean[slots], self.squares[slots])


class Statistics:
    def __init__(self, rows: Selection) -> None:
        self.rows = rows

    def ranges(self, slots: Array) -> Ranges:
        return self.rows.source.ranges_of(slots) if self.rows.is_whole else self._measured[0][slots]

    @np.errstate(invalid="ignore", over="ignore")
    def scaling(self, output: Output, slots: Array, scale: Scale, missing: Missing) -> Scaling:
        """Fill first and then scale, as a SimpleImputer followed by a scaler does."""
        fill, shift, divisor = np.full(len(slots), np.nan), np.zeros(len(slots)), np.ones(len(slots))
        coded = output.coded_slots
        if is_filling(missing):
            fill[:] = self._measured[1].mean[slots] if missing == "mean" else missing
        if missing == "mean" and output.dtype.kind != "f":
            fill = np.rint(fill)  # only data that is read like this can have gaps
        if (
            output.dtype == np.float16
            and scale is None
            and isinstance(missing, int | float)
            and np.isinf(np.float16(missing))
        ):
            raise DataError.of(f"missing={missing} is too large for {output.dtype}", fix="missing=0")
        if scale in ("standard", "minmax"):
            ranges = self._measured[0][slots] if scale == "standard" else self.ranges(slots)
            filled = np.where(np.isnan(fill), 0, ranges.missing)
            low = np.where(filled, np.fmin(ranges.low, fill), ranges.low)
            high = np.where(filled, np.fmax(ranges.high, fill), ranges.high)
            shift, divisor = np.where(low <= high, low, 0), np.where(low < high, high - low, 1)
            if scale == "standard":
                moments = self._measured[1][slots].merged(
                    Moments(filled, np.nan_to_num(fill), np.zeros(len(slots)))
                )
                spread = np.sqrt(moments.squares / np.maximum(moments.count, 1))
                varies = (low < high) & (spread != 0)
                shift, divisor = np.where(varies, moments.mean, shift), np.where(varies, spread, 1)
        elif scale is not None:
            divisor[:] = scale
        fill[coded], shift[coded], divisor[coded] = np.nan, 0, 1
        broken = ~np.isfinite(shift + divisor + (fill if missing == "mean" else 0)) & ~coded
        if broken.any():
            self._refuse_infinite(slots[broken][:1])
        return Scaling(fill, shift, divisor)

    def _refuse_infinite(self, slot: Array) -> None:
        row, _, value = self.rows.first(slot, lambda values: np.abs(values) > 1e150)
        name = self.rows.source.column_at(slot[0]).name
        raise DataError.of(
            f"column {shown(name)} holds {value}, so it has no mean or spread",
            where=self.rows.where(max(row, 0)),
            fix=("x[np.isinf(x)] = np.nan" if self.rows.source.stored else f'na_values=["{value}"]')
            + ' with missing="mean" or missing="drop", or drop= the column',
        )

    @cached_property
    def _measured(self) -> tuple[Ranges, Moments]:
        @np.errstate(invalid="ignore", over="ignore")
        def measure(_: Array, arrays: list[Array]) -> tuple[Ranges, Moments]:
            ranges = Ranges.of(arrays[0])
            return ranges, Moments.of(arrays[0], ranges.missing)

        source = self.rows.source
        whole = source.ranges()
        projection = Projection(np.arange(source.first_slots[-1]), np.dtype(np.float64))
        with np.errstate(invalid="ignore", over="ignore"):
            ranges, moments = reduce(
                lambda one, other: (one[0].merged(other[0]), one[1].merged(other[1])),
                self.rows.sweep([projection], measure, "Measuring"),
            )
        # Integers past 2**53 look like fractions once they are float64; the source knows better.
        large = ~whole.fractional & ranges.fractional
        return replace(
            ranges,
            fractional=ranges.fractional & ~large,
            rounds32=ranges.rounds32 | large & whole.rounds32,
            rounds64=large & whole.rounds64,
        ), moments


@np.errstate(invalid="ignore", over="ignore")
def after(ranges: Ranges, scaling: Scaling | None) -> Ranges:
    """The ranges of some slots once they are filled and scaled."""
    if scaling is None:
        return ranges
    filled = (ranges.missing > 0) & ~np.isnan(scaling.fill)
    if filled.any():
        ranges = ranges.with_fill(np.where(filled, scaling.fill, np.nan))
        ranges = replace(ranges, missing=np.where(filled, 0, ranges.missing - 1))
    unscaled, empty = ~scaling.rescaled, ranges.low > ranges.high
    ends = (np.array([ranges.low, ranges.high]) - scaling.shift) / scaling.divisor
    scaled = Ranges.of(np.where(empty, np.nan, ends))
    return replace(
        scaled,
        missing=ranges.missing,
        fractional=ranges.fractional | ~unscaled,
        rounds32=ranges.rounds32 & unscaled,
        rounds64=ranges.rounds64 & unscaled,
    )
