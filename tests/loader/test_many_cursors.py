"""The cursors of many folds share `memory`, and serve the same rows whether or not they read ahead."""

import numpy as np
import pytest
from peaks import extra_megabytes
from support import ids, write_numbered

import nextbatch
from nextbatch.loader import memory_claims


@pytest.mark.parametrize("memory", ["100KB", "1MB"], ids=["pools", "row stores"])
def test_cursors_that_take_turns_serve_their_own_epochs(memory, tmp_path, monkeypatch):
    monkeypatch.setattr(memory_claims, "_FOR_CHUNKS", 0)
    write_numbered(tmp_path / "a.csv", 60_000)
    trains = [train for train, _ in nextbatch.load(tmp_path / "a.csv", memory=memory).folds(3)]
    served = [[], [], []]
    for _ in range(100):
        for train, batches in zip(trains, served, strict=True):
            batches.append(train.next_batch(1000, seed=1))
    for train, batches in zip(trains, served, strict=True):
        loader = train.batches(1000, seed=1)
        assert ids(batches) == (ids(loader) + ids(loader) + ids(loader))[:100_000]


def test_a_cursor_that_is_in_use_takes_the_room_of_idle_ones(monkeypatch):
    monkeypatch.setattr(memory_claims, "_FOR_CHUNKS", 0)
    idle, busy = nextbatch.load(np.zeros((4000, 2)), memory=0).split(0.5, 0.5)
    idle.next_batch(10)
    reads_ahead = [busy.next_batch(10)[0].base.shape[0] > 20 for _ in range(300)]
    assert not any(reads_ahead[:100])
    assert all(reads_ahead[-50:])


def test_a_hundred_folds_that_have_each_served_a_batch_stay_within_memory():
    before = "data = nextbatch.load(np.ones((200_000, 64), 'f4'), memory='20MB')"
    work = "folds = data.folds(100)\nfor train, _ in folds: train.next_batch(64)"
    assert extra_megabytes(before, work) < 250
