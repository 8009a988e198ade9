"""A batch that is kept holds little more than itself."""

import gc
import tracemalloc
from itertools import islice

import numpy as np
import pytest

import nextbatch
from nextbatch.core.buffers import bytes_held_by


def numbered(rows, columns):
    return nextbatch.load(np.arange(rows, dtype="f4")[:, None].repeat(columns, axis=1), np.arange(rows))


def is_within_limit(batch):
    return bytes_held_by(batch) <= max(256_000, 32 * batch.nbytes)


@pytest.mark.parametrize(("rows", "columns"), [(3_001, 64), (70_001, 8), (8_001, 784)])
@pytest.mark.parametrize("size", [1, 20, 32, 100])
def test_every_batch_of_an_epoch_is_right_and_holds_little(rows, columns, size):
    batches = list(numbered(rows, columns).batches(size))
    assert all(is_within_limit(x) and is_within_limit(y) for x, y in batches)
    x, y = map(np.concatenate, zip(*batches, strict=True))
    assert np.array_equal(x[:, -1], y)
    assert np.array_equal(np.sort(y), np.arange(rows))


def test_large_batches_are_not_copied():
    first, second = (x for x, _ in islice(numbered(8_000, 784).batches(32), 2))
    assert first.base is second.base


@pytest.mark.parametrize("to", ["numpy", "torch"])
def test_the_chunk_of_a_kept_batch_is_freed(to):
    """Windows are not gathered into reused blocks, so all memory that remains is held by a batch."""
    loader = numbered(100_000, 8).windows(8).batches(32, to=to)
    next(iter(loader))
    tracemalloc.start()
    try:
        kept = list(islice(loader, 0, None, 500))
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(kept) == 7
    assert held < len(kept) * 2 * 256_000
