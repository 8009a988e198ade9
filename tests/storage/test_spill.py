"""Arrays that grow with the rows go to disk, and nothing that is made from them changes."""

import errno
import pickle
import tempfile

import numpy as np
import pytest
from support import ids, same

import nextbatch
from nextbatch import DataError
from nextbatch.core.resources import Resources
from nextbatch.storage import spill
from nextbatch.storage.spill import Spill, pieces_of, spilled, take_rows


@pytest.fixture
def folders(monkeypatch):
    """Where each nameless file was made."""
    made, make = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda dir=None: made.append(dir) or make(dir=dir))
    return made


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(spill, "_IN_MEMORY", 800)
    monkeypatch.setattr(spill, "_SHARES_OF_MEMORY", 10**9)


@pytest.mark.parametrize(("count", "on_disk"), [(0, False), (100, False), (101, True), (5000, True)])
def test_pieces_are_joined_in_memory_or_on_disk(count, on_disk, little_memory):
    values = spilled(np.array_split(np.arange(count), 7), np.int64, Resources(memory=0))
    assert isinstance(values, np.memmap) == on_disk
    same(values, np.arange(count), np.int64)


def test_pieces_can_be_put_in_any_place(little_memory):
    values = Spill(np.uint32, Resources(memory=0))
    for start in (4000, 0, 2000, 1000, 3000):
        values.append(np.arange(start, start + 1000), at=start)
    same(np.concatenate(list(pieces_of(values.finish()))), np.arange(5000), np.uint32)


def test_a_large_map_is_read_a_few_pages_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "_TOUCHED_AT_ONCE", 100_000)
    np.save(tmp_path / "a.npy", np.arange(600_000).reshape(-1, 3))
    values = np.load(tmp_path / "a.npy", mmap_mode="r")
    for rows in (np.random.default_rng(0).integers(0, 200_000, 500), np.arange(70_000), np.arange(0)):
        same(take_rows(values, rows), 3 * rows[:, None] + np.arange(3))


def uses_of(data):
    train, validation = data.split(0.8, 0.2, group=0)
    earlier, _ = data.windows(3, group=np.arange(len(data)) % 4).split(0.5, 0.5)
    fold, _ = data.folds(3)[1]
    return [
        ids(validation.batches(64)),
        ids(pickle.loads(pickle.dumps(train)).batches(64, seed=0, balance=True)),
        ids((x[:, 0], y) for x, y in earlier.batches(64, seed=0)),
        fold.batches(64, seed=0).state_dict(),
    ]


def test_splits_balancing_and_windows_are_the_same_from_disk(monkeypatch):
    x, y = np.arange(3000)[:, None], np.arange(3000) % 10 // 7
    in_memory = uses_of(nextbatch.load(x, y))
    monkeypatch.setattr(spill, "_IN_MEMORY", 800)
    monkeypatch.setattr(spill, "_SHARES_OF_MEMORY", 10**9)
    finish, results = Spill.finish, []
    monkeypatch.setattr(Spill, "finish", lambda self: results.append(finish(self)) or results[-1])
    assert uses_of(nextbatch.load(x, y)) == in_memory
    assert all(isinstance(result, np.memmap) for result in results)


def test_a_full_disk_is_named(little_memory, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    with pytest.raises(DataError, match=r"(?s)No space left.*cache_dir="):
        nextbatch.load(np.zeros((3000, 1))).split(0.5, 0.5)


def test_the_file_lies_in_the_chosen_cache_or_else_in_the_temporary_folder(little_memory, folders, write):
    unwritable = write("a file") / "below"
    chosen = unwritable.parent.parent / "chosen"
    for folder in (chosen, unwritable):
        same(spilled([np.arange(500)], np.int64, Resources(cache_dir=folder)), np.arange(500))
    assert folders == [chosen, None]


def test_the_row_numbers_of_three_million_rows_fit_in_the_default_memory(folders):
    assert len(spilled([np.arange(3_000_000)], np.int64, Resources())) == 3_000_000
    assert folders == []
