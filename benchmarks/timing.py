"""How contenders are timed."""

import gc
import time
from collections.abc import Callable, Hashable, Iterable, Mapping

from benchmarks.results import Comparison, Peer

# Does the work once and returns how many rows it delivered.
Run = Callable[[], int]
Untimed = Callable[[], None] | None  # tidies up after a run


def count_rows(batches: Iterable) -> int:
    return sum(batch[0].shape[0] for batch in batches)


def rows_per_second(run: Run) -> float:
    gc.collect()  # so that nobody pays for the garbage of the contender before
    start = time.perf_counter()
    rows = run()
    return rows / (time.perf_counter() - start)


def race(runs: Mapping[Hashable, Run], repeats: int, between: Untimed = None) -> dict[Hashable, float]:
    """The best rate of each. They take turns, so a busy spell on the machine hurts all alike."""
    best = dict.fromkeys(runs, 0.0)
    for _ in range(repeats):
        for name, run in runs.items():
            best[name] = max(best[name], rows_per_second(run))
            if between is not None:
                between()
    return best


def warm_race(runs: Mapping[Hashable, Run], repeats: int, between: Untimed = None) -> dict[Hashable, float]:
    race(runs, 1, between)
    return race(runs, repeats, between)


def compare(
    work: str,
    ours: Mapping[str, Run],
    peers: Mapping[str, Run],
    repeats: int,
    target: float | None = None,
    unit: tuple[str, float] = ("k rows/s", 1e-3),
    between: Untimed = None,
) -> list[Comparison]:
    """Each of `ours` against the same peers. `unit` is a name, and how much of it one row is."""
    name, per_row = unit
    rates = warm_race({**ours, **peers}, repeats, between)
    theirs = {peer: Peer(rates[peer] * per_row) for peer in peers}
    return [Comparison(f"{work}, {way}", name, rates[way] * per_row, theirs, target) for way in ours]
