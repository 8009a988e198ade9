"""Shared by the tests of fitting data to models."""

import math
import runpy
from pathlib import Path

import numpy as np
import pytest

import nextbatch


def numbers(*shape):
    """Small whole numbers that differ from their neighbours."""
    return np.arange(math.prod(shape), dtype=np.float64).reshape(shape) % 251


def delivered(x, y=None, **options):
    """All rows as batches deliver them, in order."""
    batches = list(nextbatch.load(x, y).batches(4, shuffle=False, **options))
    return tuple(None if parts[0] is None else np.concatenate(parts) for parts in zip(*batches, strict=True))


def refusal(x, y=None, **options):
    """The message of data that both `check` and `batches` refuse."""
    assert not nextbatch.check(x, y, **options).ok
    with pytest.raises(nextbatch.ShapeError) as caught:
        nextbatch.load(x, y).batches(4, **options)
    return str(caught.value)


def numbered_rows(rows=50):
    """Data whose x and y both hold the row number."""
    column = np.arange(rows, dtype=np.float32)[:, None]
    return nextbatch.load(column, column.copy())


def assert_fresh_epochs(epochs, rows=50):
    """Each list of row numbers is a whole epoch, in an order of its own."""
    assert [sorted(epoch) for epoch in epochs] == [list(range(rows))] * len(epochs)
    assert len({tuple(epoch) for epoch in epochs}) == len(epochs) > 1


def run_example(name):
    """Run a script of examples/ and give its variables."""
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / name), run_name="__main__")
