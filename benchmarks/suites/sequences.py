"""Rows that are made dense a batch at a time: token lists and sparse matrices."""

from collections.abc import Callable, Iterator

import numpy as np

import nextbatch
from benchmarks.files import MB
from benchmarks.results import Comparison
from benchmarks.settings import Settings, Suite
from benchmarks.timing import Run, compare, count_rows

BATCH_SIZE = 64
FEWEST_TOKENS, MOST_TOKENS, VOCABULARY = 5, 200, 30_000
COLUMNS, FILLED = 5000, 40


def shuffled_rows(count: int) -> Iterator[np.ndarray]:
    order = np.random.default_rng().permutation(count)
    return (order[start : start + BATCH_SIZE] for start in range(0, count, BATCH_SIZE))


def first_and_later(
    work: str,
    load: Callable[[], nextbatch.Dataset],
    peers: dict[str, Run],
    repeats: int,
    targets: tuple[float, float],
) -> Iterator[Comparison]:
    """A first epoch includes `load`. A peer's epochs are all alike."""
    loader = load().batches(BATCH_SIZE)
    ours = {"first": lambda: count_rows(load().batches(BATCH_SIZE)), "later": lambda: count_rows(loader)}
    for result, target in zip(compare(work, ours, peers, repeats), targets, strict=True):
        yield Comparison(result.work, result.unit, result.rate, result.peers, target)


def tokens(settings: Settings) -> Iterator[Comparison]:
    import torch
    from torch.nn.utils.rnn import pad_sequence

    rng = np.random.default_rng(0)
    count = max(BATCH_SIZE, round(settings.megabytes * MB / (4 * (FEWEST_TOKENS + MOST_TOKENS))))
    lengths = rng.integers(FEWEST_TOKENS, MOST_TOKENS + 1, count)
    rows = [rng.integers(1, VOCABULARY, length) for length in lengths]
    labels = rng.integers(0, 2, count)

    def numpy_loop() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for chosen in shuffled_rows(count):
            x = np.zeros((len(chosen), lengths[chosen].max()), np.int64)
            for place, row in enumerate(chosen.tolist()):
                steps = rows[row]
                x[place, : len(steps)] = steps
            yield x, labels[chosen]

    def collate(pairs: list) -> tuple:
        steps, classes = zip(*pairs, strict=True)
        return pad_sequence(steps, batch_first=True), torch.tensor(classes)

    pairs = list(zip(map(torch.from_numpy, rows), labels.tolist(), strict=True))
    data_loader = torch.utils.data.DataLoader(pairs, BATCH_SIZE, shuffle=True, collate_fn=collate)
    peers = {
        "NumPy loop": lambda: count_rows(numpy_loop()),
        "DataLoader with `pad_sequence`": lambda: count_rows(data_loader),
    }
    work = f"{FEWEST_TOKENS} to {MOST_TOKENS} tokens"
    yield from first_and_later(
        work, lambda: nextbatch.load(rows, labels, pad=0), peers, settings.repeats, (1.5, 3)
    )


def sparse(settings: Settings) -> Iterator[Comparison]:
    import scipy.sparse

    rng = np.random.default_rng(0)
    count = max(BATCH_SIZE, round(settings.megabytes * MB / (8 * FILLED) / 2))
    density = FILLED / COLUMNS
    x = scipy.sparse.random_array((count, COLUMNS), density=density, format="csr", dtype=np.float32, rng=rng)
    labels = rng.integers(0, 2, count)
    peers = {
        "`x[rows].toarray()`": lambda: count_rows(
            (x[rows].toarray(), labels[rows]) for rows in shuffled_rows(count)
        )
    }
    work = f"CSR, {FILLED} of {COLUMNS:,} columns"
    yield from first_and_later(work, lambda: nextbatch.load(x, labels), peers, settings.repeats, (1.2, 2))


SUITE = Suite(
    "sequences",
    f"Shuffled epochs in batches of {BATCH_SIZE}, from int64 arrays of tokens and from a float32 matrix.",
    100,
    {"tokens": tokens, "sparse": sparse},
)
