"""Inputs and uses far from those that the code was tuned on."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from benchmarks import contents
from benchmarks.contents import Content
from benchmarks.epochs import (
    BATCH_SIZE,
    Epochs,
    epoch_of,
    load,
    parsing_again,
    text_rate,
    too_little_memory,
)
from benchmarks.files import Table, as_crlf, as_many_files, as_savetxt, rows_in, write_csv
from benchmarks.processes import first_batch_code, seconds_to_run
from benchmarks.results import Comparison, Cost
from benchmarks.settings import Settings, Suite
from benchmarks.suites.csv import compilation
from benchmarks.timing import compare, rows_per_second

THREE_COLUMNS = Content("three-columns", partial(contents.short_decimals, width=3))
MANY_COLUMNS = Content("many-columns", partial(contents.nine_and_one_digit, width=50_000), "int32")


def ten_columns(table: Table) -> Table:
    return replace(table, features=table.features[:: len(table.features) // 10])


def few_rows(settings: Settings) -> Iterator[Comparison]:
    megabytes = 150 / rows_in(contents.DECIMALS, 1)
    return Epochs("150 rows", contents.DECIMALS, batch_size=32)(replace(settings, megabytes=megabytes))


def single_rows(settings: Settings) -> Iterator[Comparison]:
    smaller = replace(settings, megabytes=settings.megabytes / 20)
    return Epochs("batches of 1, a twentieth of the size", contents.DECIMALS, batch_size=1)(smaller)


def busy_step(settings: Settings) -> Iterator[Comparison]:
    """A step that holds the GIL for about twice as long as a batch takes to parse."""
    for title, content in (("wide file", contents.WIDE), ("short decimals", contents.DECIMALS)):
        table = settings.csv(content)
        loader = parsing_again(table, settings)
        step = range(additions_in(2 * BATCH_SIZE / rows_per_second(epoch_of(loader))))
        cached = load(table, settings.empty_folder(), memory=too_little_memory(table)).batches(BATCH_SIZE)
        epoch_of(cached)()
        ours = {
            "parsed again, with a step that holds the GIL": partial(train, loader, step, table.rows),
            "from the cache, with that step": partial(train, cached, step, table.rows),
        }
        alone = {"the steps alone": partial(train, range(len(loader)), step, table.rows)}
        yield from compare(title, ours, alone, settings.repeats, 0.9, text_rate(table))


def additions_in(seconds: float) -> int:
    start = time.perf_counter()
    sum(range(1_000_000))
    return round(1_000_000 * seconds / (time.perf_counter() - start))


def train(batches: Iterable, step: range, rows: int) -> int:
    for _ in batches:
        sum(step)  # one call into C, which never offers the GIL
    return rows


def startup(settings: Settings) -> Iterator[Cost]:
    from_csv = first_batch_code(repr(str(write_csv(contents.DECIMALS, 150, settings.folder).paths[0])))
    from_arrays = first_batch_code("numpy.zeros((150, 10))")
    seconds_to_run(from_csv, NEXTBATCH_CACHE_DIR=settings.empty_folder())  # compiles if need be
    for title, code, variable in (
        ("a small CSV not seen before", from_csv, "NEXTBATCH_CACHE_DIR"),
        ("arrays, nothing compiled yet", from_arrays, "NUMBA_CACHE_DIR"),
    ):
        times = (seconds_to_run(code, **{variable: settings.empty_folder()}) for _ in range(settings.repeats))
        yield Cost(f"a new process to its first batch: {title}", "s", min(times), limit=1)
    yield compilation(settings)


SUITE = Suite(
    "edges",
    "Files are timed as in the csv suite.",
    100,
    {
        "few-rows": few_rows,
        "few-columns": Epochs("3 columns", THREE_COLUMNS),
        "many-columns": Epochs("50,000 columns", MANY_COLUMNS),
        "small-batches": single_rows,
        "large-batches": Epochs("batches of 8,192", contents.DECIMALS, batch_size=8192),
        "many-files": Epochs(
            "1,000 files", contents.DECIMALS, first_target=1.5, convert=partial(as_many_files, count=1000)
        ),
        "some-columns": Epochs("10 of 6,100 columns", contents.WIDE, first_target=1.5, convert=ten_columns),
        "savetxt": Epochs("np.savetxt's format", contents.FLOATS, convert=as_savetxt),
        "crlf": Epochs("pixels with CRLF", contents.PIXELS, convert=as_crlf),
        "busy-step": busy_step,
        "startup": startup,
    },
)
