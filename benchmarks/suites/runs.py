"""Whole training runs on data beyond `memory`, beside converting it to .npy once and mapping that."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import nextbatch
from benchmarks import contents
from benchmarks.contents import Content
from benchmarks.epochs import BATCH_SIZE, all_rows, epoch_of, hand_written_loop, load, text_rate
from benchmarks.files import Table
from benchmarks.peers import Form, forms_of
from benchmarks.results import Comparison
from benchmarks.settings import Settings, Suite
from benchmarks.suites.arrays import random_arrays, rows_of_floats
from benchmarks.timing import Run, compare, count_rows, warm_race

EPOCHS = 10
MEMORY_SHARE = 0.16  # of the file's size: 64 MB for 400 MB
MAPPED = "`memmap[order[i:j]]`"


def memory_for(settings: Settings) -> str:
    return f"{max(1, round(MEMORY_SHARE * settings.megabytes * 1000))}KB"


def write_npy(path: Path, shape: tuple[int, int], dtype: np.dtype, chunks: Iterable[np.ndarray]) -> None:
    with path.open("wb") as file:
        header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(chunk.data for chunk in chunks)


def converted(form: Form, table: Table, folder: str) -> np.ndarray:
    """The table's features as a mapped .npy file."""
    path = Path(folder, "x.npy")
    write_npy(path, (table.rows, len(table.features)), np.dtype(table.dtype), (x for x, _ in form(table)))
    return np.load(path, mmap_mode="r")


def mapped_epoch(x: np.ndarray) -> Run:
    return lambda: count_rows(hand_written_loop(x, None, BATCH_SIZE))


def quickest_conversion(table: Table, settings: Settings) -> Form:
    def convert(form: Form) -> int:
        return len(converted(form, table, settings.empty_folder()))

    forms = forms_of(["polars"], table).values()
    rates = warm_race({form: partial(convert, form) for form in forms}, 1, between=settings.empty_scratch)
    return max(rates, key=rates.get)


@dataclass(frozen=True)
class TrainingRun:
    """A case. The targets are ratios to the mapped file."""

    title: str
    content: Content
    run_target: float
    later_target: float

    def __call__(self, settings: Settings) -> Iterator[Comparison]:
        table = settings.csv(self.content)
        form, unit = quickest_conversion(table, settings), text_rate(table)

        def new_loader() -> nextbatch.Loader:
            return load(table, settings.empty_folder(), memory=memory_for(settings)).batches(BATCH_SIZE)

        def our_run() -> int:
            loader = new_loader()
            return sum(all_rows(table, loader) for _ in range(EPOCHS))

        def their_run() -> int:
            epoch = mapped_epoch(converted(form, table, settings.empty_folder()))
            return sum(epoch() for _ in range(EPOCHS))

        ours, peers = {"ten epochs from the text": our_run}, {f"Polars, then {MAPPED}": their_run}
        yield from compare(
            self.title, ours, peers, settings.repeats, self.run_target, unit, between=settings.empty_scratch
        )
        loader = new_loader()
        for _ in range(2):
            all_rows(table, loader)
        ours = {"a later epoch": epoch_of(loader)}
        peers = {MAPPED: mapped_epoch(converted(form, table, settings.empty_folder()))}
        yield from compare(self.title, ours, peers, 3 * settings.repeats, self.later_target, unit)


def npy(settings: Settings) -> Iterator[Comparison]:
    for columns in (29, 784, 6100):
        path = Path(settings.empty_folder(), "x.npy")
        np.save(path, random_arrays(rows_of_floats(settings.megabytes, columns), columns)[0])
        ours = {"an epoch": epoch_of(nextbatch.load(path, memory=memory_for(settings)).batches(BATCH_SIZE))}
        peers = {MAPPED: mapped_epoch(np.load(path, mmap_mode="r"))}
        unit = "MB/s", 4 * columns / 1e6
        yield from compare(f"x.npy of {columns:,} columns", ours, peers, 3 * settings.repeats, 1.2, unit)


def alternating_options(settings: Settings) -> Iterator[Comparison]:
    """As a program does that trains two models in turn, or takes a batch to look at between two steps."""
    for title, content in (("wide file", contents.WIDE), ("short decimals", contents.DECIMALS)):
        table = settings.csv(content)
        pairs = range(table.rows // BATCH_SIZE // 2)

        def calls(second: dict, table: Table = table, pairs: range = pairs) -> Run:
            data = load(table, settings.empty_folder(), memory=memory_for(settings))
            options = [{}, second]
            return lambda: count_rows(data.next_batch(BATCH_SIZE, **each) for _ in pairs for each in options)

        ours = {
            '`next_batch`, every other call with `to="torch"`': calls({"to": "torch"}),
            '`next_batch`, every other call with `dtype="float64"`': calls({"dtype": "float64"}),
        }
        yield from compare(title, ours, {"plain": calls({})}, settings.repeats, 0.5, text_rate(table))


SUITE = Suite(
    "runs",
    "MB of text a second, from the page cache, into batches of 256, with `memory` at 16% of the file. A run "
    "starts with an empty cache. The peer is given the types, and converts with Polars in its quickest form.",
    400,
    {
        "run-wide": TrainingRun("6,100 integers", contents.WIDE, 2.5, 1),
        "run-mixed": TrainingRun("3,000 signed integers", contents.MIXED, 2.5, 1),
        "run-pixels": TrainingRun("785 pixel values", contents.PIXELS, 2.5, 1.5),
        "run-floats": TrainingRun("29 long floats", contents.FLOATS, 2, 1),
        "run-decimals": TrainingRun("11 short decimals", contents.DECIMALS, 3, 3),
        "npy": npy,
        "alternating": alternating_options,
    },
)
