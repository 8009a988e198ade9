"""How much memory and how many threads this process may use."""

import math
import numbers
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from nextbatch.core.errors import DataError, Fix, shown

_MOST_THREADS = 32
_POWERS = {None: 0, "K": 1, "M": 2, "G": 3, "T": 4}


@dataclass(frozen=True)
class Resources:
    memory: int = 10**9
    threads: int = 1
    cache_dir: str | os.PathLike[str] | None = None
    progress: bool | None = None  # None: only in a terminal or a notebook
    # Counts the ranks on this machine. None if the user chose the number of threads.
    local_ranks: Callable[[], int] | None = field(default=None, repr=False, compare=False)
    # For fsspec. They may hold credentials, and only `load` needs them, so no repr or pickle has them.
    storage_options: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"storage_options": {}}

    def threads_now(self) -> int:
        """For a loop. A job that started after `load`, as Lightning's does, shares the cores out anew."""
        return self.threads if self.local_ranks is None else _own_cores(self.local_ranks())


def resources_of(
    memory: float | str,
    threads: int | None,
    cache_dir: str | os.PathLike[str] | None,
    progress: bool | None,
    local_ranks: Callable[[], int],
) -> Resources:
    if threads is None:
        return Resources(_bytes(memory), _own_cores(local_ranks()), cache_dir, progress, local_ranks)
    if not (isinstance(threads, numbers.Integral) and threads >= 1):
        raise DataError.of(f"threads must be a whole number of at least 1, not {shown(threads)}")
    return Resources(_bytes(memory), int(threads), cache_dir, progress)


def _bytes(memory: float | str) -> int:
    if isinstance(memory, numbers.Real) and 0 <= memory < math.inf:
        return int(memory)
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([KMGT])(I?))?B?\s*", str(memory).upper())
    if match is None:
        raise DataError.of(
            f"memory={shown(memory)} is not an amount", fix=Fix({"memory": "500MB"}, ", or a number of bytes")
        )
    number, prefix, is_binary = match.groups()
    base = 1024 if is_binary else 1000
    return int(float(number) * base ** _POWERS[prefix])


def _own_cores(ranks: int) -> int:
    """The cores that this process may run on, or its share of them among the machine's ranks."""
    ranks = max(ranks, 1)
    all_cores = os.cpu_count() or 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else all_cores
    # A launcher that pins each rank to its cores has shared them out already.
    share = cores if cores * ranks <= all_cores else cores // ranks
    quota = cpu_quota()
    if quota is not None:
        share = min(share, math.ceil(quota / ranks))
    return max(1, min(share, _MOST_THREADS))


@cache
def cpu_quota(root: Path = Path("/")) -> float | None:
    """How many cores' worth of time Linux allows this container or job, as set by `docker run --cpus`."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return None
    quotas = []
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if not controllers:  # version 2 has one tree for all
            tree, files = root / "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            tree, files = root / "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # The limits of the groups above hold too, and a container sees its own group as the top one.
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            if quota := _quota_in([tree / folder / file for file in files]):
                quotas.append(quota)
    return min(quotas, default=None)


def _quota_in(files: list[Path]) -> float | None:
    """Together they hold the time allowed and the period that it is for. No limit is `max` or -1."""
    try:
        allowed, period = " ".join(file.read_text() for file in files).split()
    except (OSError, ValueError):
        return None
    return int(allowed) / int(period) if allowed.isdecimal() else None
