"""What scaling, filling, splitting and windows cost."""

import csv
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import nextbatch
from benchmarks import contents
from benchmarks.epochs import BATCH_SIZE, epoch_of, load, text_rate, too_little_memory
from benchmarks.results import Comparison, Cost
from benchmarks.settings import Settings, Suite
from benchmarks.suites.arrays import random_arrays, rows_of_floats
from benchmarks.timing import compare, race, warm_race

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


def treatments(settings: Settings) -> Iterator[Cost]:
    """Each on top of `scale="standard"`, for 13 counts and 26 columns of text."""
    table = settings.csv(contents.CLICKS)
    rng = np.random.default_rng(0)
    steps = {
        "medians and quartiles": {"scale": "robust", "missing": "median"},
        "logarithms": {"scale": [1000, "log1p", "standard"]},
        "`min_count=`": {"min_count": 2},
        "`scale_label=`": {"scale_label": ["log1p", "standard"]},
        "`weight=`": {"weight": rng.random(table.rows)},
    }
    for where, memory in (("kept", "4GB"), ("beyond memory", too_little_memory(table))):
        dataset = partial(load, table, settings.empty_folder(), memory=memory, scale="standard", missing=0)
        for title, options in steps.items():
            runs = {
                "plain": epoch_of(dataset().batches(BATCH_SIZE)),
                "prepared": epoch_of(dataset(**options).batches(BATCH_SIZE)),
            }
            race(runs, 1)  # the second epoch writes the parsed rows
            rates = warm_race(runs, settings.repeats)
            yield Cost(
                f"{title}, {where}: time added", "%", 100 * (rates["plain"] / rates["prepared"] - 1), limit=20
            )


def serving(settings: Settings) -> Iterator[Cost]:
    """A table like that of house prices: 36 numbers, a date and 43 texts, with gaps."""
    rng = np.random.default_rng(0)
    columns = {f"n{number}": rng.integers(0, 5000, 1000).tolist() for number in range(36)}
    columns |= {f"t{number}": rng.choice(list("abcdefgh"), 1000).tolist() for number in range(43)}
    columns["sold"] = [f"2020-{1 + row % 12:02}-{1 + row % 28:02}" for row in range(1000)]
    path = Path(settings.empty_folder(), "houses.csv")
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    record = {name: cells[0] for name, cells in columns.items()} | {"n1": None, "t1": None, "t2": "unseen"}
    as_text = {name: "" if cell is None else str(cell) for name, cell in record.items()}
    for title, given, options in (
        ("codes", record, {}),
        ("one-hot", record, {"one_hot": True}),
        ("every cell as text", as_text, {}),
    ):
        recipe = nextbatch.load(path, scale=["log1p", "robust"], missing="median", **options).recipe
        rates = warm_race({"": partial(served, recipe, given)}, settings.repeats)
        yield Cost(f"one record of 80 columns, {title}", "ms", 1000 / rates[""], limit=1)


def served(recipe: nextbatch.Recipe, record: dict) -> int:
    return sum(len(recipe.transform(record)) for _ in range(200))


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
    "Later epochs in batches of 256. Beyond memory, `memory` is a third of the parsed size.",
    200,
    {"scaling": scaling, "treatments": treatments, "serving": serving, "parts": parts, "windows": windows},
)
