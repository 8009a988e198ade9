"""What `in_new_process` runs. No peer is imported here, so the peak memory is nextbatch's own."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import nextbatch
from benchmarks.processes import peak_megabytes


def scan_and_epoch(warm_up: str, path: str, options: dict, split: bool, balance: bool) -> tuple[float, float]:
    """Seconds and peak megabytes for `path`. Imports are paid on `warm_up`, or they would hide the growth."""
    for source in (warm_up, path):
        start = time.perf_counter()
        data = nextbatch.load(source, progress=False, **options)
        if split:
            data, _ = data.split(0.8, 0.2)
        for _ in data.batches(256, balance=balance or None):
            pass
    return time.perf_counter() - start, peak_megabytes()


def evict(path: str) -> None:
    """Drops this one file from the page cache."""
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@dataclass(frozen=True)
class ColdRun:
    scan_seconds: float
    epoch_seconds: float
    writing_seconds: float  # of the second epoch, which fills the cache
    later_seconds: float
    reload_seconds: float
    peak_megabytes: float
    orders: list[np.ndarray]


def cold_run(path: str, cache_dir: str) -> ColdRun:
    """For a file whose first feature is the row's number."""
    evict(path)
    start = time.perf_counter()
    data = nextbatch.load(path, cache_dir=cache_dir, progress=False)
    scan_seconds = time.perf_counter() - start

    loader, seconds, orders = data.batches(256), [], []
    for _ in range(3):
        for file in (path, *Path(cache_dir).rglob("*.data")):
            evict(str(file))
        start = time.perf_counter()
        orders.append(np.concatenate([x[:, 0].copy() for x, _ in loader]))
        seconds.append(time.perf_counter() - start)
    peak = peak_megabytes()

    start = time.perf_counter()
    nextbatch.load(path, cache_dir=cache_dir, progress=False)
    return ColdRun(scan_seconds, *seconds, time.perf_counter() - start, peak, orders)
