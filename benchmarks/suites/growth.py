"""How time and memory grow with ten times the rows, groups, classes, folds, files or distinct texts."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import nextbatch
from benchmarks import contents
from benchmarks.epochs import BATCH_SIZE, WARM_UP_MB, too_little_memory
from benchmarks.files import MB, Table
from benchmarks.probes import scan_and_epoch
from benchmarks.processes import in_new_process, peak_megabytes
from benchmarks.results import Cost
from benchmarks.settings import Settings, Suite

MEMORY_MB, MARGIN_MB = 50, 400
MOST_GROWTH = 15  # sorting, and data that outgrows the CPU's cache, add a little to ten; quadratic is 100
ROWS_A_MEGABYTE = 5000  # so the usual size has half a million rows
ROWS_EACH = 100  # of a group, a class or a file
MOST_BYTES_A_TEXT = 100

# Makes its data from a count and a folder, and gives the work to be timed.
Task = Callable[[int, Path], Callable[[], object]]


def rows(settings: Settings) -> Iterator[Cost]:
    """Narrow rows beyond `memory`, at the given size and at ten times that."""
    small, large = (settings.csv(contents.CLASSES, settings.megabytes * factor) for factor in (1, 10))
    warm_up = str(settings.csv(contents.CLASSES, WARM_UP_MB).paths[0])
    memory = small.parsed_bytes / 3 / MB

    def measure(table: Table, split: bool, balance: bool) -> tuple[float, float]:
        options = {
            "label": table.label,
            "memory": too_little_memory(small),
            "cache_dir": settings.empty_folder(),
        }
        return in_new_process(scan_and_epoch, warm_up, str(table.paths[0]), options, split, balance)

    for title, *use in (("narrow rows", False, False), ("a split", True, False), ("balancing", False, True)):
        rounds = [(measure(small, *use), measure(large, *use)) for _ in range(settings.repeats)]
        (short, small_peak), (long, large_peak) = (min(runs) for runs in zip(*rounds, strict=True))
        yield Cost(f"{title}: time at ten times the rows, scan included", "x", long / short, limit=11)
        yield Cost(f"{title}: peak memory", "MB", small_peak, limit=memory + 400)
        yield Cost(f"{title}: peak memory at ten times the rows", "MB", large_peak, limit=memory + 400)


def zeros(count: int, labels: np.ndarray | None = None) -> nextbatch.Dataset:
    return nextbatch.load(np.zeros((count, 1), np.uint8), labels, memory=MEMORY_MB * MB)


def windows_of_series(count: int, _: Path) -> Callable[[], object]:
    data, series = zeros(count * ROWS_EACH), np.arange(count * ROWS_EACH) % count
    return lambda: data.windows(7, group=series).split(0.8, 0.2)


def split_by_group(count: int, _: Path) -> Callable[[], object]:
    data, groups = zeros(count * ROWS_EACH), np.arange(count * ROWS_EACH) % count
    return lambda: data.split(0.8, 0.2, group=groups)


def stratified_split(count: int, _: Path) -> Callable[[], object]:
    data = zeros(count * ROWS_EACH, np.arange(count * ROWS_EACH) % count)
    return lambda: data.split(0.8, 0.2, stratify=True)


def balanced_batch(count: int, _: Path) -> Callable[[], object]:
    data = zeros(count * ROWS_EACH, np.arange(count * ROWS_EACH) % count)
    return lambda: data.next_batch(BATCH_SIZE, balance=True)


def batch_of_each_fold(count: int, _: Path) -> Callable[[], object]:
    data = nextbatch.load(np.ones((1_000_000, 16), np.float32), memory=MEMORY_MB * MB)
    return lambda: [(train, train.next_batch(BATCH_SIZE)) for train, _ in data.folds(count)]


def epoch_of_files(count: int, folder: Path) -> Callable[[], object]:
    for file in range(count):
        lines = (f"{row},file{file},{row % 2}\n" for row in range(ROWS_EACH))
        (folder / f"{file}.csv").write_text("n,name,y\n" + "".join(lines))

    def epoch(pattern: str) -> int:
        data = nextbatch.load(folder / pattern, label="y", memory=MEMORY_MB * MB, cache_dir=folder / "cache")
        return sum(len(x) for x, _ in data.batches(BATCH_SIZE))

    epoch("0.csv")  # loads the kernels
    return lambda: epoch("*.csv")


def first_batch_of_ids(count: int, folder: Path) -> Callable[[], object]:
    def first_batch(name: str) -> object:
        return nextbatch.load(folder / name, text=["id"], cache_dir=folder / "cache").next_batch(BATCH_SIZE)

    for name, ids in (("few.csv", 20_000), ("ids.csv", count)):
        with open(folder / name, "w") as file:
            file.write("id,n\n")
            file.writelines(f"u{number:09d},1\n" for number in range(ids))
    first_batch("few.csv")  # loads the kernels
    return lambda: first_batch("ids.csv")


def seconds_and_peak(task: Task, count: int, folder: str) -> tuple[float, float]:
    work = task(count, Path(folder))
    start = time.perf_counter()
    work()
    return time.perf_counter() - start, peak_megabytes()


def best_of(settings: Settings, task: Task, count: int) -> tuple[float, float]:
    runs = range(settings.repeats)
    return min(in_new_process(seconds_and_peak, task, count, settings.empty_folder()) for _ in runs)


def tenfold(settings: Settings, work: str, task: Task, count: int, things: str) -> Iterator[Cost]:
    (short, _), (long, peak) = best_of(settings, task, count), best_of(settings, task, 10 * count)
    yield Cost(f"{work}: time at {10 * count:,} {things}, against {count:,}", "x", long / short, MOST_GROWTH)
    yield Cost(f"{work}: peak memory at {10 * count:,} {things}", "MB", peak, MEMORY_MB + MARGIN_MB)


def usual_rows(settings: Settings) -> int:
    return round(settings.megabytes * ROWS_A_MEGABYTE)


def groups(settings: Settings) -> Iterator[Cost]:
    count = usual_rows(settings) // ROWS_EACH
    yield from tenfold(settings, "split windows", windows_of_series, count, "series")
    yield from tenfold(settings, "a split by group", split_by_group, count, "groups")


def classes(settings: Settings) -> Iterator[Cost]:
    count = usual_rows(settings) // ROWS_EACH
    yield from tenfold(settings, "a stratified split", stratified_split, count, "classes")
    yield from tenfold(settings, "a first balanced batch", balanced_batch, count, "classes")


def folds(settings: Settings) -> Iterator[Cost]:
    return tenfold(settings, "a batch of each fold", batch_of_each_fold, 10, "folds")


def files(settings: Settings) -> Iterator[Cost]:
    return tenfold(settings, "loading and an epoch", epoch_of_files, usual_rows(settings) // 500, "files")


def texts(settings: Settings) -> Iterator[Cost]:
    count = usual_rows(settings)
    (short, low), (long, high) = (best_of(settings, first_batch_of_ids, n * count) for n in (1, 10))
    yield Cost(
        f"a first batch: time at {10 * count:,} ids, against {count:,}", "x", long / short, MOST_GROWTH
    )
    each = (high - low) * MB / (9 * count) - len("u000000000")
    yield Cost("a first batch: peak memory for each id, beyond its text", "bytes", each, MOST_BYTES_A_TEXT)


SUITE = Suite(
    "growth",
    "Each in a new process, at the usual size and at ten times that. A group, class or file has 100 rows.",
    100,
    {
        "more-rows": rows,
        "more-groups": groups,
        "more-classes": classes,
        "more-folds": folds,
        "more-files": files,
        "more-texts": texts,
    },
)
