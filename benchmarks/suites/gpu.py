"""Batches onto a GPU, beside torch's DataLoader."""

import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np

import nextbatch
from benchmarks import contents
from benchmarks.epochs import BATCH_SIZE, load, parsing_again, text_rate, too_little_memory
from benchmarks.peers import forms_of, shuffled_batches
from benchmarks.results import Comparison
from benchmarks.settings import Settings, Suite
from benchmarks.suites.arrays import random_arrays, rows_of_floats
from benchmarks.timing import Run, compare, count_rows


def require_device(settings: Settings) -> None:
    import torch

    if settings.device != "cpu" and not torch.cuda.is_available():
        raise SystemExit(
            "The gpu suite needs a GPU and a CUDA build of torch. --device cpu tries its code without."
        )


def onto(device: str, batches: Callable[[], Iterable]) -> Run:
    """An epoch that ends when the last batch has arrived."""
    import torch

    def run() -> int:
        rows = count_rows(batches())
        if device != "cpu":
            torch.cuda.synchronize(device)
        return rows

    return run


def data_loaders(x: np.ndarray, y: np.ndarray, size: int, device: str) -> dict[str, Run]:
    import torch
    from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset

    def moved(loader: DataLoader) -> Run:
        return onto(
            device, lambda: ([part.to(device, non_blocking=True) for part in batch] for batch in loader)
        )

    rows = TensorDataset(torch.from_numpy(x), torch.from_numpy(y))
    sampler = BatchSampler(RandomSampler(rows), size, drop_last=False)
    pin = device != "cpu"
    return {
        "DataLoader": moved(DataLoader(rows, size, shuffle=True, pin_memory=pin)),
        "DataLoader with a batch sampler": moved(DataLoader(rows, None, sampler=sampler, pin_memory=pin)),
    }


def ours(data: nextbatch.Dataset, size: int, device: str) -> Run:
    loader = data.batches(size, to="torch", device=device)
    return onto(device, lambda: loader)


def narrow(settings: Settings) -> list[Comparison]:
    require_device(settings)
    x, y = random_arrays(min(1_000_000, rows_of_floats(settings.megabytes, 28)), 28)
    kept = {"room on the GPU": ours(nextbatch.load(x, y), 1024, settings.device)}
    peers = data_loaders(x, y, 1024, settings.device)
    return compare(f"{len(x):,} x 28 by 1,024", kept, peers, settings.repeats, 20, ("M rows/s", 1e-6))


@contextmanager
def crowded(device: str, free_bytes: int) -> Iterator[None]:
    """Fills the GPU as a large model would, so that the data cannot be kept there."""
    import torch

    ballast = None
    if device != "cpu":
        gc.collect()
        torch.cuda.empty_cache()
        free, _ = torch.cuda.mem_get_info(device)
        ballast = torch.empty(max(0, free - free_bytes), dtype=torch.uint8, device=device)
    yield
    del ballast


def wide(settings: Settings) -> Iterator[Comparison]:
    require_device(settings)
    x, y = random_arrays(rows_of_floats(settings.megabytes, 6100), 6100)
    peers = data_loaders(x, y, BATCH_SIZE, settings.device)

    def measure(way: str, target: float) -> list[Comparison]:
        runs = {way: ours(nextbatch.load(x, y), BATCH_SIZE, settings.device)}
        unit = ("GB/s", x[0].nbytes / 1e9)
        return compare(f"{len(x):,} x 6,100 by 256", runs, peers, settings.repeats, target, unit)

    yield from measure("room on the GPU", 10)
    with crowded(settings.device, free_bytes=x.nbytes // 2):
        yield from measure("streamed", 1.5)


def text(settings: Settings) -> list[Comparison]:
    require_device(settings)
    table = settings.csv(contents.WIDE)
    data = load(table, settings.empty_folder(), memory=too_little_memory(table))
    parsing = parsing_again(table, settings, to="torch", device=settings.device)
    peers = {
        f"{peer} ({name}), to NumPy alone": lambda form=form: count_rows(
            shuffled_batches(form(table), BATCH_SIZE)
        )
        for (peer, name), form in forms_of(["polars"], table).items()
        if name != "collect"
    }
    parsed = {
        "parsed again": onto(settings.device, lambda: parsing),
        "from the cache": ours(data, BATCH_SIZE, settings.device),
    }
    return compare("the wide CSV", parsed, peers, settings.repeats, unit=text_rate(table))


SUITE = Suite(
    "gpu",
    "Shuffled float32 batches, delivered on the device. The wide CSV's target is 6,000 MB/s on 16 cores.",
    4880,
    {"gpu-narrow": narrow, "gpu-wide": wide, "gpu-csv": text},
)
