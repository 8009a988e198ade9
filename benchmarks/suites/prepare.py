"""What scaling, filling, splitting and windows cost."""

from collections.abc import Iterator
from functools import partial

import nextbatch
from benchmarks import contents
from benchmarks.epochs import BATCH_SIZE, epoch_of, load, text_rate, too_little_memory
from benchmarks.results import Comparison, Cost
from benchmarks.settings import Settings, Suite
from benchmarks.suites.arrays import random_arrays, rows_of_floats
from benchmarks.timing import compare, warm_race

WINDOW_LENGTH, WINDOW_COLUMNS, MOST_WINDOWS = 48, 14, 100_000


def scaling(settings: Settings) -> Iterator[Cost]:
    # Both sides deliver values of one width. Unscaled, nine digits with gaps need float64.
    for title, content, options, dtype in (
        ("wide file, scaled", contents.WIDE, {}, "float32"),
        ("wide file with 2% gaps, scaled and filled", contents.WIDE_GAPS, {"missing": "mean"}, "float64"),
    ):
        table = settings.csv(content)
        dataset = partial(load, table, settings.empty_folder(), memory=too_little_memory(table))
        runs = {
            "plain": epoch_of(dataset().batches(BATCH_SIZE)),
            "prepared": epoch_of(dataset(scale="standard", **options).batches(BATCH_SIZE, dtype=dtype)),
        }
        rates = warm_race(runs, settings.repeats)
        yield Cost(f"{title}: time added", "%", 100 * (rates["plain"] / rates["prepared"] - 1), limit=20)


def parts(settings: Settings) -> Iterator[Comparison]:
    for title, content in (("wide file", contents.WIDE), ("narrow file, stratified", contents.CLASSES)):
        table = settings.csv(content)
        data = load(table, settings.empty_folder(), memory=too_little_memory(table))
        train, _ = data.split(0.8, 0.2)
        ours = {"an 80% part": epoch_of(train.batches(BATCH_SIZE))}
        whole = {"the whole file": epoch_of(data.batches(BATCH_SIZE))}
        yield from compare(title, ours, whole, settings.repeats, 0.7, text_rate(table))


def windows(settings: Settings) -> list[Comparison]:
    import keras

    x, y = random_arrays(
        min(MOST_WINDOWS, rows_of_floats(settings.megabytes, WINDOW_COLUMNS)), WINDOW_COLUMNS
    )
    ours = nextbatch.load(x, y).windows(WINDOW_LENGTH).batches(BATCH_SIZE)
    usual = keras.utils.timeseries_dataset_from_array(
        x[:-1], y[WINDOW_LENGTH:], WINDOW_LENGTH, batch_size=BATCH_SIZE, shuffle=True
    )
    return compare(
        f"{WINDOW_LENGTH} rows of {WINDOW_COLUMNS} columns",
        {"`windows`": epoch_of(ours)},
        {"`timeseries_dataset_from_array`": epoch_of(usual)},
        settings.repeats,
        target=5,
    )


SUITE = Suite(
    "prepare",
    "Later epochs in batches of 256. Files are parsed again (`memory` is a third of the parsed size).",
    200,
    {"scaling": scaling, "parts": parts, "windows": windows},
)
