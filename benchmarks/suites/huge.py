"""The 20 GB wide file, exactly shuffled from a cold page cache. Linux only."""

import os
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks import contents
from benchmarks.files import MB, rows_in
from benchmarks.probes import cold_run, evict
from benchmarks.processes import in_new_process
from benchmarks.results import Comparison, Cost, Peer, Result
from benchmarks.settings import Settings, Suite
from benchmarks.suites.runs import MAPPED, mapped_epoch, write_npy
from benchmarks.timing import rows_per_second

READERS = 32
DISTINCT_ROWS = 1000


def write_wide(path: Path, rows: int) -> np.ndarray:
    """Returns where each row starts, and the end. Column `a` repeats the counter, which `load` leaves out."""
    pool = contents.nine_and_one_digit(np.random.default_rng(0), DISTINCT_ROWS).drop("a")
    header, *lines = pool.write_csv().encode().splitlines(keepends=True)
    with path.open("wb") as file:
        lengths = [file.write(b"#,a," + header)]
        lengths += (file.write(b"%d,%d,%b" % (row, row, lines[row % DISTINCT_ROWS])) for row in range(rows))
    return np.cumsum(lengths)


def seconds_to_read(path: Path, starts: np.ndarray, order: np.ndarray) -> float:
    """Plain reads of the same rows in the same order, with no parsing."""
    rows = np.column_stack([np.diff(starts), starts[:-1]])[order].tolist()

    def read_share(reader: int) -> None:
        with path.open("rb", buffering=0) as file:
            for length, start in rows[reader::READERS]:
                os.pread(file.fileno(), length, start)

    evict(str(path))
    start = time.perf_counter()
    with ThreadPoolExecutor(READERS) as pool:
        list(pool.map(read_share, range(READERS)))
    return time.perf_counter() - start


def seconds_for_mapped_epoch(path: Path, rows: int, columns: int) -> float:
    """The usual loop over a .npy file of the same shape. Its values do not matter."""
    block = np.ones((DISTINCT_ROWS, columns), np.int32)
    write_npy(
        path, (rows, columns), block.dtype, (block[: rows - start] for start in range(0, rows, len(block)))
    )
    evict(str(path))
    return rows / rows_per_second(mapped_epoch(np.load(path, mmap_mode="r")))


def cold(settings: Settings) -> Iterator[Result]:
    if shutil.disk_usage(settings.scratch).free < 1.5 * settings.megabytes * MB:
        raise SystemExit(
            f"{settings.folder} has no room for {settings.megabytes:,g} MB. Pass --folder or --size."
        )
    warm_up, path = settings.scratch / "warm-up.csv", settings.scratch / "huge.csv"
    write_wide(warm_up, DISTINCT_ROWS)
    in_new_process(cold_run, str(warm_up), settings.empty_folder())  # compiles if need be

    rows = rows_in(contents.WIDE, settings.megabytes)
    starts = write_wide(path, rows)
    run = in_new_process(cold_run, str(path), settings.empty_folder())
    if not all(np.array_equal(np.sort(order), np.arange(rows)) for order in run.orders):
        raise RuntimeError("an epoch did not deliver every row exactly once")

    megabytes = starts[-1] / MB
    disk = {
        f"{READERS} threads of plain reads": Peer(megabytes / seconds_to_read(path, starts, run.orders[0]))
    }
    yield Comparison(
        f"the first epoch, each of {rows:,} rows once", "MB/s", megabytes / run.epoch_seconds, disk, 0.8
    )
    path.unlink()
    mapped_seconds = seconds_for_mapped_epoch(
        path.with_suffix(".npy"), rows, len(contents.WIDE.draw(np.random.default_rng(0), 1).columns)
    )
    peers = {MAPPED: Peer(megabytes / mapped_seconds)}
    yield Comparison("a later epoch", "MB/s", megabytes / run.later_seconds, peers, 2)
    yield Cost("the second epoch, which writes the parsed rows", "s", run.writing_seconds)
    yield Cost("the first `load`, which scans the file", "s", run.scan_seconds)
    yield Cost("a second `load`", "s", run.reload_seconds, limit=1)
    yield Cost("peak memory", "MB", run.peak_megabytes, limit=500)


SUITE = Suite(
    "huge",
    "One run in a new process, with default options. All files leave the page cache before each pass.",
    20_000,
    {"cold": cold},
)
