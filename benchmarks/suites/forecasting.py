"""What time=, freq=, several horizons, cuts by time and subsets add to an epoch."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import nextbatch
from benchmarks.epochs import BATCH_SIZE, epoch_of
from benchmarks.files import MB
from benchmarks.results import Cost
from benchmarks.settings import Settings, Suite
from benchmarks.timing import count_rows, warm_race

LENGTH, DAYS, FEATURES, ROW_BYTES = 28, 1000, 8, 60
MOST_ADDED = 20  # percent
BY_TIME = {"group": "store", "time": "date", "freq": "1D"}


def sales_file(settings: Settings, order: str) -> Path:
    """The same rows, by store and then date, by date and then store, or shuffled."""
    import polars as pl

    stores = max(2, round(settings.megabytes * MB / ROW_BYTES / DAYS))
    path = settings.folder / f"sales-{stores}-{order.replace(' ', '-')}.csv"
    if not path.exists():
        rng = np.random.default_rng(0)
        store, day = np.divmod(np.arange(stores * DAYS), DAYS)
        values = rng.integers(0, 10_000, (len(day), FEATURES + 1))
        columns = {"store": store, "date": np.datetime64("2022-01-01") + day}
        frame = pl.DataFrame(columns | {f"c{column}": values[:, column] for column in range(FEATURES + 1)})
        rows = {"by store": np.arange(len(day)), "by date": day.argsort(kind="stable")}
        frame[rows[order] if order in rows else rng.permutation(len(day))].write_csv(path)
    return path


def load(settings: Settings, order: str, fits: bool) -> nextbatch.Dataset:
    """Beyond memory, `memory` is a third of the parsed rows."""
    path = sales_file(settings, order)
    parsed_bytes = path.stat().st_size // ROW_BYTES * (FEATURES + 1) * 4
    return nextbatch.load(
        path,
        label="c0",
        drop=["store", "date"],
        cache_dir=settings.empty_folder(),
        progress=False,
        **({} if fits else {"memory": f"{max(1, parsed_bytes // 3000)}KB"}),
    )


def added(datasets: dict[str, nextbatch.Dataset], settings: Settings) -> Iterator[Cost]:
    """For each sample of a later epoch, against the first of the Datasets."""
    runs = {title: epoch_of(data.batches(BATCH_SIZE)) for title, data in datasets.items()}
    for run in runs.values():  # rows beyond memory reach the cache in the second epoch
        run()
    (_, plain), *others = warm_race(runs, settings.repeats).items()
    for title, rate in others:
        yield Cost(f"{title}: time added", "%", 100 * (plain / rate - 1), limit=MOST_ADDED)


def windows(settings: Settings, fits: bool) -> Iterator[Cost]:
    where = "in memory" if fits else "beyond memory"
    in_order, shuffled = load(settings, "by store", fits), load(settings, "shuffled", fits)
    by_time = shuffled.windows(LENGTH, **BY_TIME)
    datasets = {
        "plain": in_order.windows(LENGTH, group="store", time=False),
        f"{where}, `time=` and `freq=`, rows by store": in_order.windows(LENGTH, **BY_TIME),
        f"{where}, rows by date": load(settings, "by date", fits).windows(LENGTH, **BY_TIME),
        f"{where}, rows shuffled": by_time,
        f"{where}, rows shuffled, 7 horizons": shuffled.windows(LENGTH, range(1, 8), **BY_TIME),
        f"{where}, rows shuffled, the first 80% by time": by_time.split(0.8, 0.2)[0],
    }
    yield from added(datasets, settings)


def parts(settings: Settings, fits: bool) -> Iterator[Cost]:
    where, data = "in memory" if fits else "beyond memory", load(settings, "shuffled", fits)
    mask = data.column("c1") < 8000
    datasets = {
        "plain": data.split(0.8, 0.2)[0],
        f"{where}, `split(time=)` of rows": data.split(0.8, 0.2, time="date")[0],
        f"{where}, the last of `folds(4, time=)`": data.folds(4, time="date")[-1][0],
        f"{where}, `split(mask)`": data.split(mask)[0],
        f"{where}, `subset`": data.subset(mask),
    }
    yield from added(datasets, settings)


def first_epoch(settings: Settings) -> Iterator[Cost]:
    """Sorting is done once, and so has no limit of its own."""
    for fits, where in ((True, "in memory"), (False, "beyond memory")):
        for order, options in (("by store", {"group": "store", "time": False}), ("shuffled", BY_TIME)):
            title = f"{where}, rows {order}, {'with' if options['time'] else 'without'} `time=`"
            data, start = load(settings, order, fits), time.perf_counter()
            made = data.windows(LENGTH, **options)
            middle = time.perf_counter()
            count_rows(made.batches(BATCH_SIZE))
            end = time.perf_counter()
            yield Cost(f"{title}: making the windows", "s", middle - start)
            yield Cost(f"{title}: first epoch", "s", end - middle)


SUITE = Suite(
    "forecasting",
    f"Shuffled epochs of windows of {LENGTH} days, in batches of {BATCH_SIZE}, from a CSV file with {DAYS:,} "
    f"days of each store and {FEATURES} features. Windows are held against those of a sorted file without "
    "`time=`, and parts against a random 80%.",
    100,
    {
        "time-windows": partial(windows, fits=True),
        "time-windows-beyond-memory": partial(windows, fits=False),
        "time-parts": partial(parts, fits=True),
        "time-parts-beyond-memory": partial(parts, fits=False),
        "time-first-epoch": first_epoch,
    },
)
