"""The other ways from a file to batches.

Each peer's module has `forms(table)`: its plausible ways to read that table, by name. A form yields
chunks `(x, y)`, with x row-major and text as sorted codes. `shuffled_batches` does the rest for all.
"""

import importlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from benchmarks.files import Table

Pair = tuple[np.ndarray, np.ndarray | None]
Form = Callable[[Table], Iterable[Pair]]

# The name on the command line, to the name in reports and the library to import.
PEERS = {
    "loadtxt": ("np.loadtxt", "numpy"),
    "pandas": ("pandas", "pandas"),
    "pyarrow": ("PyArrow", "pyarrow"),
    "polars": ("Polars", "polars"),
    "duckdb": ("DuckDB", "duckdb"),
    "tfdata": ("tf.data", "tensorflow"),
    "dataloader": ("DataLoader", "torch"),
}


def forms_of(peers: Iterable[str], table: Table) -> dict[tuple[str, str], Form]:
    """By peer and form. Only the peers asked for are imported."""
    return {
        (PEERS[peer][0], name): form
        for peer in peers
        for name, form in importlib.import_module(f"{__name__}.with_{peer}").forms(table).items()
    }


def rows_in_chunk(table: Table, megabytes: float) -> int:
    return max(1, round(table.rows * megabytes / table.megabytes))


def shuffled_batches(chunks: Iterable[Pair], size: int) -> Iterator[Pair]:
    """Peers shuffle only inside a chunk, and may end each chunk with a short batch."""
    rng = np.random.default_rng()
    gathered = max(size, 256 // size * size)  # tiny batches are cheaper as views of one larger gather
    for chunk_x, chunk_y in chunks:
        order = rng.permutation(len(chunk_x))
        for first in range(0, len(order), gathered):
            rows = order[first : first + gathered]
            x, y = chunk_x.take(rows, axis=0), None if chunk_y is None else chunk_y.take(rows)
            for start in range(0, len(x), size):
                yield x[start : start + size], None if y is None else y[start : start + size]


def with_known_categories(table: Table) -> Table:
    """What a peer has learnt by the end of its first epoch."""
    from benchmarks.peers import with_polars

    categories = with_polars.sorted_values(with_polars.scan(table).collect(), table.text)
    return replace(table, categories={name: values.to_list() for name, values in categories.items()})
