"""What the options of `windows` and `last_windows` mean, and which data they suit."""

from dataclasses import dataclass, replace
from typing import Any

from nextbatch.core.errors import DataError, Fix, listed
from nextbatch.core.options import whole_number
from nextbatch.features.encoder import Encoder
from nextbatch.order.window_layout import WindowShape
from nextbatch.sources.date_order import refuse_reordered_rows, refuse_windows_against_dates
from nextbatch.sources.groups import names_columns
from nextbatch.sources.series import Series, SeriesOrder
from nextbatch.sources.times import Times
from nextbatch.sources.windows import Windows


@dataclass(frozen=True)
class SeriesOptions:
    group: Any
    time: Any
    freq: Any

    @property
    def has_time(self) -> bool:
        return self.time is not None and self.time is not False


def windows(encoder: Encoder, shape: WindowShape, options: SeriesOptions, scattered: bool) -> Encoder:
    _refuse_unsuited_rows(encoder, shape.length, scattered)
    if shape.label_steps:  # so that `decode` takes a prediction for each, also for the last windows
        encoder = replace(encoder, loaded=replace(encoder.loaded, horizons=len(shape.horizons)))
    if not encoder.has_labels:
        if (
            shape.horizon not in (0, 1) and encoder.unfitted.y is None
        ):  # data to predict on may just lack them
            fix = Fix("name the column to forecast: load(..., ", {"label": ...}, ")")
            raise DataError.of("horizon= says where the label lies, but the data has no labels", fix=fix)
        shape = replace(shape, horizon=0)
    elif shape.horizons[0] == 0 and (both := encoder.labels_among_features):
        later = f"range(1, {len(shape.horizons) + 1})" if shape.label_steps else "1"
        raise DataError.of(
            f"with a horizon of 0 the label is that of the window's own last row, and {listed(both)} is a "
            "feature too, so the model would be given its answer",
            fix=f"horizon={later} forecasts what follows the window; or leave it out of the features",
        )
    samples = Windows.filling(_ordered(encoder, options), shape, encoder.samples)
    return _with_samples(encoder, samples, options)


def last_windows(
    encoder: Encoder, length: int | None, options: SeriesOptions, drop_short: bool, scattered: bool
) -> Encoder:
    samples = encoder.samples
    if isinstance(samples, Windows):
        given = {"length": length, **vars(options)}
        if names := ", ".join(f"{name}=" for name, value in given.items() if value is not None):
            cause = f"these are windows already, which settles {names}"
            raise DataError.of(cause, fix=f"leave out {names}")
        last = Windows.last(samples.order, samples.shape.length, samples.own_rows, drop_short)
    else:
        if length is None:
            cause = "last_windows needs a length, since these are rows and not yet windows"
            raise DataError.of(cause, fix="give the length, group=, time= and freq= that training had")
        length = whole_number(length, "length", 1)
        _refuse_unsuited_rows(encoder, length, scattered)
        last = Windows.last(_ordered(encoder, options), length, samples, drop_short)
    return replace(_with_samples(encoder, last, options), has_labels=False, weights=None)


def _refuse_unsuited_rows(encoder: Encoder, length: int, scattered: bool) -> None:
    are_windows = isinstance(encoder.samples, Windows)
    if are_windows or scattered:
        what = "are windows already" if are_windows else "were drawn at random by a split"
        raise DataError.of(
            f"windows need consecutive rows, but these {what}",
            fix=f"make them once, and split them afterwards: data.windows({length}).split(0.8, 0.2)",
        )
    if encoder.ragged:
        cause = "windows are runs of rows that have one size, but these rows differ in length"
        raise DataError.of(cause, fix="load the steps as rows, and tell the series apart with group=")


def _ordered(encoder: Encoder, options: SeriesOptions) -> SeriesOrder:
    rows = encoder.samples
    if options.freq is not None and not options.has_time:
        raise DataError.of(
            "freq= is the step of time=, which is not given", fix='name its column: time="date"'
        )
    series = None if options.group is None else Series.of(rows, options.group)
    if options.has_time:
        return SeriesOrder.by_time(rows, series, Times.of(rows, options.time), options.freq)
    refuse_reordered_rows(rows)
    if options.time is None:
        refuse_windows_against_dates(rows, series)
    return SeriesOrder.by_position(rows, series)


def _with_samples(encoder: Encoder, samples: Windows, options: SeriesOptions) -> Encoder:
    count = len(encoder.samples)
    by_column = names_columns(options.group, count) or (
        options.has_time and names_columns(options.time, count)
    )
    return replace(encoder, samples=samples, grouped_by_column=encoder.grouped_by_column or by_column)
