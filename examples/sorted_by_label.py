"""One model, trained on a file that is sorted by label and larger than `memory`, under three shuffles."""

import tempfile
from pathlib import Path

import numpy as np

import nextbatch

CLASSES, FEATURES, ROWS, TEST_ROWS = 10, 16, 1_000_000, 50_000
MEMORY, BUFFER_ROWS = "5MB", 10_000
BATCH, LEARNING_RATE = 256, 0.05


def write_sorted_file(path, rows, centres, rng):
    """Overlapping clouds of points: all of class 0, then all of class 1, and so on."""
    with path.open("w") as file:
        print(*(f"x{feature}" for feature in range(FEATURES)), "label", sep=",", file=file)
        for label, centre in enumerate(centres):
            points = rng.normal(centre, 1000, size=(rows // CLASSES, FEATURES)).astype(int)
            file.write(("%d," * FEATURES + f"{label}\n") * len(points) % tuple(points.ravel().tolist()))


def through_buffer(data, rng):
    """What streaming loaders do: draw at random from a buffer, and refill it in the file's order."""
    buffer_x, buffer_y = data[:BUFFER_ROWS]
    for start in range(BUFFER_ROWS, len(data), BATCH):
        x, y = data[start : start + BATCH]
        drawn = rng.choice(BUFFER_ROWS, len(x), replace=False)
        yield buffer_x[drawn], buffer_y[drawn]
        buffer_x[drawn], buffer_y[drawn] = x, y
    yield from nextbatch.load(buffer_x, buffer_y).batches(BATCH, seed=0)


def accuracy_after(batches, test):
    """Train a softmax classifier on one epoch, and give its percentage of right answers."""
    weights, bias = np.zeros((FEATURES, CLASSES)), np.zeros(CLASSES)
    for x, y in batches:
        odds = np.exp(x @ weights + bias)
        error = odds / odds.sum(axis=1, keepdims=True) - np.eye(CLASSES)[y]
        weights -= LEARNING_RATE / BATCH * x.T @ error
        bias -= LEARNING_RATE / BATCH * error.sum(axis=0)
    x, y = test[:]
    return 100 * np.mean((x @ weights + bias).argmax(axis=1) == y)


with tempfile.TemporaryDirectory() as folder:
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 600, size=(CLASSES, FEATURES))
    path, test_path = Path(folder, "sorted.csv"), Path(folder, "test.csv")
    write_sorted_file(path, ROWS, centres, rng)
    write_sorted_file(test_path, TEST_ROWS, centres, rng)
    print(f"{ROWS:,} rows sorted by label, {path.stat().st_size / 1e6:.0f} MB")

    on_disk = nextbatch.load(path, label="label", scale="standard", memory=MEMORY)
    in_memory = nextbatch.load(*on_disk[:])
    test = nextbatch.load(test_path, like=on_disk)

    shuffles = {
        "exact shuffle in memory": in_memory.batches(BATCH, seed=0),
        f"from the file, memory={MEMORY}": on_disk.batches(BATCH, seed=0),
        f"buffer of {BUFFER_ROWS:,} rows": through_buffer(in_memory, rng),
    }
    accuracies = {name: accuracy_after(batches, test) for name, batches in shuffles.items()}
    for name, accuracy in accuracies.items():
        print(f"{name:<28}{accuracy:6.2f}%")
