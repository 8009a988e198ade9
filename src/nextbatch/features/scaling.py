"""What `scale=` and `missing=` do to each slot, worked out from the training rows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np

from nextbatch.core.errors import DataError, Fix, shown
from nextbatch.core.projection import Projection, Scaling
from nextbatch.core.ranges import Ranges
from nextbatch.core.schema import Column
from nextbatch.core.trees import Array
from nextbatch.features.array_encoder import code_of_value, plain_number
from nextbatch.features.order_statistics import modes, quantiles
from nextbatch.features.recipe import ArrayRecipe, Logarithm
from nextbatch.features.treatments import ColumnMissing, ScaleStep, Treatment
from nextbatch.sources.selection import Selection
from nextbatch.sources.sequences import SampledSteps
from nextbatch.sources.source import refuse_complex
from nextbatch.sources.statistics import Moments, Statistics

_TOO_LARGE_TO_SQUARE = 1e150
_LEVELS = np.arange(256)  # of a channel of a picture
_QUARTILES = (0.25, 0.5, 0.75)
_FLOAT64 = np.dtype(np.float64)


@np.errstate(invalid="ignore", over="ignore")
def with_statistics(
    array: ArrayRecipe, training: Selection, na_values: Sequence[str], is_label: bool
) -> ArrayRecipe:
    """Fill first and then scale, as a SimpleImputer followed by a scaler does."""
    positions = training.schema.positions(array.columns)
    slots, is_coded = training.schema.slots(positions), array.coded_slots
    first = training.schema[positions[0]]
    scaling = _unchanged(len(slots))
    logarithms, filled = [], dict(array.filled)
    for treatment, columns in array.treatments.groups(array.columns):
        places = array.columns.slots(columns)
        if treatment.scale:
            refuse_complex(first.dtype)
        if isinstance(training.source, SampledSteps) and _takes_several_passes(treatment):
            training = Selection(training.source.copy_of_all(), training.resources)
        if treatment.missing == "mode":
            filled |= _commonest_codes(array, training, slots[places[is_coded[places]]])
        places = places[~is_coded[places]]
        if not treatment.changes_values or not len(places):
            continue
        is_picture = first.channel_axis is not None and len(positions) == 1
        fit = _PictureFit(training, slots, first) if is_picture else _Fit(training, slots[places], is_label)
        fit.fill(treatment.missing, array.dtype)
        for step in treatment.scale:
            fit.refuse_infinities(na_values)
            fit.scale(step)
        fit.refuse_infinities(na_values)
        for name, values in vars(fit.scaling).items():
            getattr(scaling, name)[places] = values
        if fit.logarithm is not None:
            logarithms.append((places, fit.logarithm.shift, fit.logarithm.divisor))
    logarithm = Logarithm(*map(np.concatenate, zip(*logarithms, strict=True))) if logarithms else None
    return replace(array, scaling=scaling, logarithm=logarithm, filled=filled)


@np.errstate(invalid="ignore", over="ignore")
def ranges_after(ranges: Ranges, scaling: Scaling | None, array: ArrayRecipe) -> Ranges:
    """The ranges of an array's slots once they are filled and scaled. `scaling` fills the codes too."""
    if scaling is None:
        return ranges
    ranges = _filled(ranges, scaling.fill)
    unscaled, empty = ~array.rescaled, ranges.low > ranges.high
    ends = (np.array([ranges.low, ranges.high]) - scaling.shift) / scaling.divisor
    if array.logarithm is not None:
        array.logarithm(ends)
    return replace(
        Ranges.of(np.where(empty, np.nan, ends)),
        missing=ranges.missing,
        fractional=ranges.fractional | ~unscaled,
        rounds32=ranges.rounds32 & unscaled,
        rounds64=ranges.rounds64 & unscaled,
    )


def check_logarithm(rows: Selection, array: ArrayRecipe) -> None:
    """Refuse a value of -1 or less, which has none."""
    if array.logarithm is not None and array.scaling is not None:
        places = array.logarithm.places
        slots = rows.schema.slots(rows.schema.positions(array.columns))
        _refuse_values_without_logarithm(rows, slots[places], array.scaling[places])


class _Fit:
    """Works out one treatment for some slots. Each step is measured on what those before it give."""

    def __init__(self, training: Selection, slots: Array, are_few: bool) -> None:
        """`are_few` says that no one else needs the pass over all slots that the first step would share."""
        self._training, self._slots, self._are_few = training, slots, are_few
        self.scaling = _unchanged(len(slots))
        self.logarithm: Logarithm | None = None
        self._is_scaled, self._fill_is_measured = False, False

    def fill(self, missing: ColumnMissing, dtype: np.dtype) -> None:
        if missing is None or missing == "drop":
            return
        if isinstance(missing, str):
            fill = self._typical_values(missing)
            # Only data that is read like this has gaps where the dtype is whole.
            self.scaling.fill[:] = fill if dtype.kind == "f" else np.rint(fill)
            self._fill_is_measured = True
        elif dtype == np.float16 and np.isinf(np.float16(missing)):
            raise DataError.of(f"missing={missing} is too large for {dtype}", fix=Fix({"missing": 0}))
        else:
            self.scaling.fill[:] = missing

    def scale(self, step: ScaleStep) -> None:
        count = len(self._slots)
        if step == "log1p":
            _refuse_values_without_logarithm(self._training, self._slots, self.scaling)
            self.logarithm = Logarithm(np.arange(count), np.zeros(count), np.ones(count))
        else:
            shift, divisor = self._measured(step) if isinstance(step, str) else (0, step)
            last = self.logarithm or self.scaling
            last.shift[:] += shift * last.divisor
            last.divisor[:] *= divisor
        self._is_scaled = True

    def refuse_infinities(self, na_values: Sequence[str]) -> None:
        last = self.logarithm or self.scaling
        broken = ~np.isfinite(last.shift + last.divisor)
        if self._fill_is_measured:
            broken |= ~np.isfinite(self.scaling.fill)
        if broken.any():
            raise _infinite_value(self._training, self._slots[broken][:1], na_values)

    def _typical_values(self, missing: str) -> Array:
        """0 for a column with no values at all."""
        if missing == "mean":
            return self._unscaled.moments.mean
        if missing == "mode":
            values = modes(self._training, self._slots)
        else:
            (values,) = quantiles(self._training, Projection(self._slots, _FLOAT64), [0.5])
        return np.where(np.isnan(values), 0, values)

    def _measured(self, step: str) -> tuple[Array, Array]:
        """The shift and the divisor. A constant column becomes 0."""
        if step == "robust":
            return _robust(*quantiles(self._training, self._so_far, _QUARTILES))
        if self._is_scaled:
            statistics = self._training.statistics_of(self._so_far)
            return _standard(statistics) if step == "standard" else _minmax(statistics.ranges)
        fill = self.scaling.fill
        if step == "minmax":
            # A source's own ranges need no pass, but may be of only a few rows.
            are_known = self._training.is_whole and not self._training.source.is_sampled(self._slots)
            ranges = self._training.ranges(self._slots) if are_known else self._unscaled.ranges
            return _minmax(_filled(ranges, fill))
        ranges, moments = self._unscaled.ranges, self._unscaled.moments
        filled_cells = np.where(np.isnan(fill), 0, ranges.missing)
        moments = moments.merged(Moments(filled_cells, np.nan_to_num(fill), np.zeros(len(fill))))
        return _standard(Statistics(_filled(ranges, fill), moments))

    @property
    def _so_far(self) -> Projection:
        return Projection(self._slots, _FLOAT64, self.scaling, tuple(filter(None, [self.logarithm])))

    @cached_property
    def _unscaled(self) -> Statistics:
        if self._are_few and not self._training.source.is_sampled(self._slots):
            return self._training.statistics_of(Projection(self._slots, _FLOAT64))
        statistics = self._training.statistics
        return Statistics(statistics.ranges[self._slots], statistics.moments[self._slots])


class _PictureFit(_Fit):
    """All pixels of a channel are scaled alike. Scaling each by itself would stamp a pattern on a picture."""

    def __init__(self, training: Selection, slots: Array, pictures: Column) -> None:
        super().__init__(training, slots, are_few=False)
        assert pictures.shape is not None
        assert pictures.channel_axis is not None
        self._channels = math.prod(pictures.shape[pictures.channel_axis : pictures.channel_axis + 1])
        self._run = math.prod(pictures.shape[pictures.channel_axis + 1 :])  # of neighbours in one channel

    def _measured(self, step: str) -> tuple[Array, Array]:
        firsts, counts = np.arange(self._channels) * self._run, self._counts
        levels = np.repeat(_LEVELS[:, None], self._channels, axis=1).astype(np.float64)
        self.scaling[firsts].apply(levels)
        if self.logarithm is not None:
            Logarithm(
                np.arange(self._channels), self.logarithm.shift[firsts], self.logarithm.divisor[firsts]
            )(levels)
        levels = np.where(counts > 0, levels.T, np.nan)
        if step == "standard":
            shares, levels = counts / counts.sum(axis=1, keepdims=True), np.nan_to_num(levels)
            shift = (shares * levels).sum(axis=1)
            spread = np.sqrt((shares * (levels - shift[:, None]) ** 2).sum(axis=1))
            divisor = np.where(spread > 0, spread, 1)
        elif step == "minmax":
            shift, divisor = _minmax(Ranges.of(levels.T))
        else:
            shift, divisor = _robust(*np.transpose(list(map(_quartiles_of_counts, levels, counts))))
        channel_of_slot = np.arange(len(self._slots)) // self._run % self._channels
        return shift[channel_of_slot], divisor[channel_of_slot]

    @cached_property
    def _counts(self) -> Array:
        """Of each level in each channel."""

        def count(_: Array, pixels: Array) -> Array:
            by_channel = pixels.reshape(-1, self._channels, self._run).swapaxes(0, 1)
            return np.array([np.bincount(values.ravel(), minlength=len(_LEVELS)) for values in by_channel])

        pixels = Projection(self._slots, np.dtype(np.uint8))
        return np.asarray(reduce(np.add, self._training.sweep(pixels, count, "Measuring")))


def _quartiles_of_counts(levels: Array, counts: Array) -> Array:
    order = levels.argsort()
    ends = counts[order].cumsum()
    places = np.multiply(_QUARTILES, ends[-1] - 1)
    below, above = (levels[order][ends.searchsorted(rank(places), "right")] for rank in (np.floor, np.ceil))
    return np.asarray(below + (above - below) * (places % 1))


def _unchanged(count: int) -> Scaling:
    return Scaling(np.full(count, np.nan), np.zeros(count), np.ones(count))


def _commonest_codes(array: ArrayRecipe, training: Selection, slots: Array) -> dict[str, int]:
    columns = list(map(training.schema.column_at, slots))
    values = modes(training, slots).tolist() if len(slots) else []
    return {
        column.name: code_of_value(array, column, value)
        for column, value in zip(columns, values, strict=True)
        if not math.isnan(value)
    }


def _filled(ranges: Ranges, fill: Array) -> Ranges:
    gets_filled = (ranges.missing > 0) & ~np.isnan(fill)
    if not gets_filled.any():
        return ranges
    with_fill = ranges.with_fill(np.where(gets_filled, fill, np.nan))
    return replace(with_fill, missing=np.where(gets_filled, 0, ranges.missing))


def _minmax(ranges: Ranges) -> tuple[Array, Array]:
    low, high = ranges.low, ranges.high
    return np.where(low <= high, low, 0), np.where(low < high, high - low, 1)


def _standard(statistics: Statistics) -> tuple[Array, Array]:
    ranges, moments = statistics.ranges, statistics.moments
    spread = np.sqrt(moments.squares / np.maximum(moments.count, 1))
    # Rounding can give a constant column a tiny spread, and a mean that is not quite its value.
    varies = (ranges.low < ranges.high) & (spread != 0)
    constant, _ = _minmax(ranges)
    return np.where(varies, moments.mean, constant), np.where(varies, spread, 1)


def _robust(lower: Array, median: Array, upper: Array) -> tuple[Array, Array]:
    return np.where(np.isnan(median), 0, median), np.where(lower < upper, upper - lower, 1)


def _takes_several_passes(treatment: Treatment) -> bool:
    return treatment.missing in ("median", "mode") or "robust" in treatment.scale or len(treatment.scale) > 1


def _refuse_values_without_logarithm(rows: Selection, slots: Array, before: Scaling) -> None:
    def are_too_low(values: Array) -> Array:
        scaled = values.astype(np.float64)
        before.apply(scaled)
        return np.asarray(scaled <= -1)

    ranges = rows.source.ranges(slots)
    ends = np.array([ranges.low, ranges.high, np.where(ranges.missing > 0, np.nan, ranges.low)])
    if are_too_low(ends).any() and (cell := rows.first(slots, are_too_low)):
        name = rows.schema.column_at(slots[cell.place]).name
        held = "a missing cell" if math.isnan(cell.value) else plain_number(cell.value)
        is_as_given = not before.rescaled[cell.place] and not math.isnan(cell.value)
        raise DataError.of(
            f'"log1p" needs values above -1, but column {shown(name)} holds {held}'
            + ("" if is_as_given else ", which the steps before it make -1 or less"),
            where=rows.where(cell.row),
            fix="correct it, or name it in na_values= if it marks a gap; or scale that column another way",
        )


def _infinite_value(training: Selection, slot: Array, na_values: Sequence[str]) -> DataError:
    cell = training.first(slot, lambda values: np.abs(values) > _TOO_LARGE_TO_SQUARE)
    row, value = (0, None) if cell is None else (cell.row, cell.value)
    column = training.schema.column_at(slot[0])
    if column.dtype is None:
        markers = [*na_values, str(value)]
        fix = Fix(
            {"na_values": markers, "missing": "mean"}, ", or ", {"na_values": markers, "missing": "drop"}
        )
    else:  # an array, which takes no na_values=
        fix = Fix("x[np.isinf(x)] = np.nan, and then fill or drop such cells with missing=")
    return DataError.of(
        f"column {shown(column.name)} holds {value}, so it has no mean or spread",
        where=training.where(row),
        fix=Fix(fix, ", or drop= the column"),
    )
