"""What `scale=` and `missing=` do to each slot, worked out from the training rows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from nextbatch.core.errors import DataError, Fix, shown
from nextbatch.core.projection import Projection, Scaling
from nextbatch.core.ranges import Ranges
from nextbatch.core.schema import Column
from nextbatch.core.trees import Array
from nextbatch.features.recipe import ArrayRecipe, Missing, Recipe, is_filling
from nextbatch.sources.selection import Selection
from nextbatch.sources.source import refuse_complex
from nextbatch.sources.statistics import Moments

_TOO_LARGE_TO_SQUARE = 1e150
_LEVELS = np.arange(256)  # of a channel of a picture


@np.errstate(invalid="ignore", over="ignore")
def fit_scaling(training: Selection, array: ArrayRecipe, recipe: Recipe) -> Scaling:
    """Fill first and then scale, as a SimpleImputer followed by a scaler does."""
    scale, missing = recipe.scale, recipe.missing
    positions = training.schema.positions(array.columns)
    slots = training.schema.slots(positions)
    if scale is not None:
        refuse_complex(training.schema[positions[0]].dtype)
    column = training.schema[positions[0]]
    fill = _fill_values(training, slots, array.dtype, missing)
    if array.dtype == np.float16 and scale is None and missing != "mean" and np.isinf(np.float16(fill[0])):
        raise DataError.of(f"missing={missing} is too large for {array.dtype}", fix=Fix({"missing": 0}))
    shift, divisor = np.zeros(len(slots)), np.ones(len(slots))
    if column.channel_axis is not None and len(positions) == 1 and scale in ("standard", "minmax"):
        shift, divisor = _by_channel(training, slots, column, scale)
    elif scale == "standard":
        shift, divisor = _standard(training, slots, fill)
    elif scale == "minmax":
        shift, divisor = _minmax(_filled(_ranges_of_all(training, slots), fill))
    elif scale is not None:
        divisor[:] = scale
    coded = array.coded_slots
    fill[coded], shift[coded], divisor[coded] = np.nan, 0, 1
    broken = ~np.isfinite(shift + divisor)
    if missing == "mean":
        broken |= ~np.isfinite(fill) & ~coded
    if broken.any():
        raise _infinite_value(training, slots[broken][:1], recipe.cell_options["na_values"])
    return Scaling(fill, shift, divisor)


@np.errstate(invalid="ignore", over="ignore")
def ranges_after(ranges: Ranges, scaling: Scaling | None) -> Ranges:
    """The ranges of some slots once they are filled and scaled."""
    if scaling is None:
        return ranges
    ranges = _filled(ranges, scaling.fill)
    unscaled, empty = ~scaling.rescaled, ranges.low > ranges.high
    ends = (np.array([ranges.low, ranges.high]) - scaling.shift) / scaling.divisor
    return replace(
        Ranges.of(np.where(empty, np.nan, ends)),
        missing=ranges.missing,
        fractional=ranges.fractional | ~unscaled,
        rounds32=ranges.rounds32 & unscaled,
        rounds64=ranges.rounds64 & unscaled,
    )


def _fill_values(training: Selection, slots: Array, dtype: np.dtype, missing: Missing) -> Array:
    if missing == "mean":
        means = training.statistics.moments.mean[slots]
        return means if dtype.kind == "f" else np.rint(means)  # only data that is read like this has gaps
    return np.full(len(slots), missing if is_filling(missing) else np.nan, np.float64)


def _filled(ranges: Ranges, fill: Array) -> Ranges:
    gets_filled = (ranges.missing > 0) & ~np.isnan(fill)
    if not gets_filled.any():
        return ranges
    with_fill = ranges.with_fill(np.where(gets_filled, fill, np.nan))
    return replace(with_fill, missing=np.where(gets_filled, 0, ranges.missing))


def _ranges_of_all(training: Selection, slots: Array) -> Ranges:
    """A source's own ranges may be of only a few rows."""
    return training.statistics.ranges[slots] if training.source.is_sampled(slots) else training.ranges(slots)


def _by_channel(training: Selection, slots: Array, pictures: Column, scale: str) -> tuple[Array, Array]:
    """The shift and the divisor. Scaling each pixel by itself would stamp a pattern on every picture."""
    assert pictures.shape is not None
    assert pictures.channel_axis is not None
    channels = math.prod(pictures.shape[pictures.channel_axis : pictures.channel_axis + 1])
    run = math.prod(pictures.shape[pictures.channel_axis + 1 :])  # of neighbouring values in one channel

    def count_levels(_: Array, pixels: Array) -> Array:
        by_channel = pixels.reshape(-1, channels, run).swapaxes(0, 1)
        return np.array([np.bincount(values.ravel(), minlength=len(_LEVELS)) for values in by_channel])

    counts = reduce(np.add, training.sweep(Projection(slots, np.dtype(np.uint8)), count_levels, "Measuring"))
    if scale == "minmax":
        shift = np.where(counts > 0, _LEVELS, np.inf).min(axis=1)
        divisor = np.where(counts > 0, _LEVELS, -np.inf).max(axis=1) - shift
    else:
        shares = counts / counts.sum(axis=1, keepdims=True)
        shift = shares @ _LEVELS
        divisor = np.sqrt((shares * (_LEVELS - shift[:, None]) ** 2).sum(axis=1))
    channel_of_slot = np.arange(len(slots)) // run % channels
    return shift[channel_of_slot], np.where(divisor > 0, divisor, 1)[channel_of_slot]


def _minmax(ranges: Ranges) -> tuple[Array, Array]:
    """The shift and the divisor. A constant column becomes 0."""
    low, high = ranges.low, ranges.high
    return np.where(low <= high, low, 0), np.where(low < high, high - low, 1)


def _standard(training: Selection, slots: Array, fill: Array) -> tuple[Array, Array]:
    ranges, moments = training.statistics.ranges[slots], training.statistics.moments[slots]
    filled_cells = np.where(np.isnan(fill), 0, ranges.missing)
    moments = moments.merged(Moments(filled_cells, np.nan_to_num(fill), np.zeros(len(slots))))
    spread = np.sqrt(moments.squares / np.maximum(moments.count, 1))
    # Rounding can give a constant column a tiny spread, and a mean that is not quite its value.
    ranges = _filled(ranges, fill)
    varies = (ranges.low < ranges.high) & (spread != 0)
    constant, _ = _minmax(ranges)
    return np.where(varies, moments.mean, constant), np.where(varies, spread, 1)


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
