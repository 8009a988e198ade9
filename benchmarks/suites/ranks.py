"""One rank against two that share a cache, each a process with one thread."""

import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Barrier

import nextbatch
from benchmarks import contents
from benchmarks.contents import Content
from benchmarks.files import Table, as_gzip, as_many_files, as_parquet
from benchmarks.results import Cost
from benchmarks.settings import Settings, Suite

TARGET = 0.65
FILES = 8


def open_scaled(paths: list[Path], label: str | None, cache_dir: str) -> None:
    data = nextbatch.load(paths, label=label, scale="standard", memory="64MB", threads=1, cache_dir=cache_dir)
    train, _ = data.split(0.8, 0.2, seed=0)
    train[0]  # which needs the statistics


def rank_seconds(table: Table, warm_up: Table, cache_dir: str, start: Barrier) -> float:
    """Imports and the loading of kernels are the same for any number of ranks, and are left out."""
    open_scaled(warm_up.paths, warm_up.label, cache_dir)
    start.wait()
    began = time.perf_counter()
    open_scaled(table.paths, table.label, cache_dir)
    return time.perf_counter() - began


def job_seconds(table: Table, warm_up: Table, ranks: int, cache_dir: str) -> float:
    """Until the last rank is ready."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(ranks, context) as pool:
        start = manager.Barrier(ranks)
        futures = [pool.submit(rank_seconds, table, warm_up, cache_dir, start) for _ in range(ranks)]
        return max(future.result() for future in futures)


@dataclass(frozen=True)
class Opening:
    """A case."""

    title: str
    content: Content
    files: int
    convert: Callable[[Table], Table] | None = None  # for each file

    def table(self, settings: Settings) -> Table:
        table = settings.csv(self.content)
        if self.files > 1:
            table = as_many_files(table, self.files)
        if self.convert:
            parts = [self.convert(replace(table, paths=[path])) for path in table.paths]
            table = replace(table, paths=[part.paths[0] for part in parts])
        return table

    def __call__(self, settings: Settings) -> Iterator[Cost]:
        table, warm_up = self.table(settings), settings.csv(self.content, 3)
        if self.convert:
            warm_up = self.convert(warm_up)
        one, two, later = [], [], []
        for _ in range(settings.repeats):
            settings.empty_scratch()
            one.append(job_seconds(table, warm_up, 1, settings.empty_folder()))
            settings.empty_scratch()  # so that both jobs write to pages that have just been freed
            shared = settings.empty_folder()
            two.append(job_seconds(table, warm_up, 2, shared))
            later.append(job_seconds(table, warm_up, 1, shared))
        yield Cost(f"{self.title}: one rank", "s", min(one))
        yield Cost(f"{self.title}: two ranks, against one", "x", min(two) / min(one), TARGET)
        yield Cost(f"{self.title}: a later process, against one rank", "x", min(later) / min(one))


SUITE = Suite(
    "ranks",
    'The time to `load` with `scale="standard"`, split 80:20 and get a first row, with an empty cache and '
    "`threads=1`. It needs two idle cores.",
    800,
    {
        "ranks-files": Opening("eight files of 6,100 integers", contents.WIDE, FILES),
        "ranks-file": Opening("one file of 6,100 integers", contents.WIDE, 1),
        "ranks-labels": Opening("eight files of decimals with a class", contents.CLASSES, FILES),
        "ranks-narrow": Opening("one file of 29 long floats", contents.FLOATS, 1),
        "ranks-gz": Opening("eight .gz files of 6,100 integers", contents.WIDE, FILES, as_gzip),
        "ranks-parquet": Opening("eight Parquet files of 29 long floats", contents.FLOATS, FILES, as_parquet),
    },
)
