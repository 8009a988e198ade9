"""np.loadtxt, on a whole file or on a stretch of lines at a time. Numbers only."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.files import MB, Table
from benchmarks.peers import Form, Pair

STRETCH = 2 * MB


def parse(lines: list[str] | Path, table: Table, skiprows: int = 0) -> np.ndarray:
    usecols = table.feature_positions if len(table.features) < len(table.types) else None
    return np.loadtxt(
        lines,
        table.dtype,
        comments=None,
        delimiter=table.separator,
        skiprows=skiprows,
        usecols=usecols,
        ndmin=2,
    )


def stretches(table: Table, worker: int = 0, workers: int = 1) -> Iterator[np.ndarray]:
    """Every `workers`-th stretch of the files. A line goes with the line break before it."""
    starts = [(path, start) for path in table.paths for start in range(0, path.stat().st_size, STRETCH)]
    for path, start in starts[worker::workers]:
        with path.open("rb") as file:
            file.seek(start)
            if start or table.has_header:
                file.readline()
            remaining = start + STRETCH - file.tell()
            if remaining >= 0 and (text := file.read(remaining) + file.readline()):
                yield parse(text.decode().splitlines(), table)


def stream(table: Table) -> Iterator[Pair]:
    return ((x, None) for x in stretches(table))


def read_whole(table: Table) -> Iterator[Pair]:
    return ((parse(path, table, int(table.has_header)), None) for path in table.paths)


def forms(table: Table) -> dict[str, Form]:
    return {} if table.text else {"whole file": read_whole, "2 MB of lines at a time": stream}
