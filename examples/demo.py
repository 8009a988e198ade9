"""A small NumPy autoencoder trains on shuffled batches from a wide CSV file of nine-digit integers."""

import itertools
import string
import tempfile
import time
from pathlib import Path

import numpy as np

import nextbatch

ROWS, COLUMNS, CAUSES = 1_650, 6_100, 8
EPOCHS, BATCH, HIDDEN, LEARNING_RATE = 8, 64, 12, 0.15


def write_wide_file(path):
    """A row counter under '#', then columns a, b, ... that depend on a few hidden causes."""
    names = (
        "".join(name) for size in (1, 2, 3) for name in itertools.product(string.ascii_lowercase, repeat=size)
    )
    rng = np.random.default_rng(0)
    effects = rng.normal(size=(CAUSES, COLUMNS))
    line = "%d" + ",%d" * COLUMNS + "\n"
    with path.open("w") as file:
        print("#", *itertools.islice(names, COLUMNS), sep=",", file=file)
        for row in range(ROWS):
            values = 5.5e8 + 1e7 * (rng.normal(size=CAUSES) @ effects + 0.5 * rng.normal(size=COLUMNS))
            file.write(line % (row, *values.astype(int).tolist()))


def train_step(weights, x):
    """One step of gradient descent on x @ weights @ weights.T - x. Gives the mean squared error."""
    code = x @ weights
    error = code @ weights.T - x
    weights -= LEARNING_RATE * 2 / x.size * (x.T @ (error @ weights) + error.T @ code)
    return np.square(error).mean()


def timed(loader):
    """One epoch's seconds, with nothing to do but take the batches."""
    start = time.perf_counter()
    for _ in loader:
        pass
    return time.perf_counter() - start


with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "wide.csv")
    print(f"Writing {ROWS:,} rows of {COLUMNS:,} nine-digit integers", flush=True)
    write_wide_file(path)
    megabytes = path.stat().st_size / 1e6

    # With so little memory every epoch is parsed from the file again, as one of 20 GB would be.
    data = nextbatch.load(path, scale="standard", memory="20MB", cache_dir=folder)
    print(data, end="\n\n")

    weights = np.random.default_rng(1).normal(scale=1e-3, size=(COLUMNS, HIDDEN)).astype(np.float32)
    loader = data.batches(BATCH, seed=0)
    losses = []
    for epoch in range(EPOCHS):
        losses.append(np.mean([train_step(weights, x) for x, _ in loader]))
        print(f"epoch {epoch}: loss {losses[-1]:.3f}", flush=True)

    seconds = np.median([timed(loader) for _ in range(5)])
    print(
        f"\nWithout the model, a shuffled epoch of this {megabytes:.0f} MB file takes {seconds:.3f} s: "
        f"{ROWS / seconds:,.0f} rows/s, {megabytes / seconds:,.0f} MB of text/s"
    )
