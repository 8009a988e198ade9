"""How much memory and how many threads this process may use."""

import math
import numbers
import os
import re
from dataclasses import dataclass

from nextbatch.core.errors import DataError, Fix, shown

_MOST_THREADS = 32
_POWERS = {None: 0, "K": 1, "M": 2, "G": 3, "T": 4}


@dataclass(frozen=True)
class Resources:
    memory: int = 10**9
    threads: int = 1
    cache_dir: str | os.PathLike[str] | None = None
    progress: bool | None = None  # None: only in a terminal or a notebook


def resources_of(
    memory: float | str,
    threads: int | None,
    cache_dir: str | os.PathLike[str] | None,
    progress: bool | None,
    local_ranks: int,
) -> Resources:
    if threads is not None and not (isinstance(threads, numbers.Integral) and threads >= 1):
        raise DataError.of(f"threads must be a whole number of at least 1, not {shown(threads)}")
    return Resources(_bytes(memory), int(threads or _own_cores(local_ranks)), cache_dir, progress)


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
    all_cores = os.cpu_count() or 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else all_cores
    # A launcher that pins each rank to its cores has shared them out already.
    share = cores if cores * ranks <= all_cores else cores // max(ranks, 1)
    return max(1, min(share, _MOST_THREADS))
