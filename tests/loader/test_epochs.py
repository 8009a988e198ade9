"""Loaders and next_batch, on every route from source to batch."""

import gc
import pickle
import threading
from itertools import islice

import numpy as np
import psutil
import pytest
from support import ROUTES, ids, joined, load_route, same, write_numbered

import nextbatch
from nextbatch import DataError, NextbatchWarning
from nextbatch.loader.prefetch import Prefetcher

pytestmark = pytest.mark.filterwarnings("ignore:epoch .* has been served")


@pytest.fixture(params=ROUTES)
def data(request, tmp_path):
    return load_route(request.param, tmp_path)


def test_each_loop_is_every_row_once_in_a_new_order(data):
    loader = data.batches(64)
    first, second = list(loader), list(loader)
    assert [len(x) for x, _ in first] == [64] * (len(loader) - 1) + [len(data) % 64]
    assert sorted(ids(first)) == sorted(ids(second)) == list(range(len(data)))
    assert ids(first) != ids(second)
    assert loader.epoch == 2
    x, y = joined(first)
    same(x, data[:][0][ids(first)])
    same(y, data[:][1][ids(first)])


def test_the_order_depends_on_seed_and_epoch_alone(data):
    loader = data.batches(50, seed=3)
    first, second = ids(loader), ids(loader)
    assert ids(data.batches(7, seed=3, dtype="float64")) == first
    assert ids(data.batches(999, seed=3, epoch=1)) == second
    assert ids(data.batches(50, seed=4)) not in (first, second)
    assert ids(data.next_batch(len(data) // 4, seed=3) for _ in range(8)) == first + second
    assert ids([loader._epochs.batch(1, 2)]) == second[100:150]
    assert ids(loader._epochs.stream(0, 1, 2)) == [row for at, row in enumerate(first) if at // 50 % 2]
    drawn = data.batches(50)
    assert ids(drawn) == ids(data.batches(50, seed=drawn.seed))


@pytest.mark.parametrize("route", ["wide", "blocks"])
def test_threads_do_not_change_the_order(route, tmp_path):
    one, many = (ids(load_route(route, tmp_path, threads=threads).batches(32, seed=0)) for threads in (1, 5))
    assert one == many


def test_a_break_ends_the_epoch_but_an_unused_iter_does_not(data):
    loader = data.batches(10, seed=0)
    iter(loader)
    for _ in loader:
        assert loader.epoch == 0
        break
    assert loader.epoch == 1
    assert ids(loader) == ids(data.batches(10, seed=0, epoch=1))


def test_drop_last_gives_only_full_batches(data):
    loader = data.batches(64, drop_last=True)
    assert [len(x) for x, _ in loader] == [64] * (len(data) // 64) == [64] * len(loader)


def test_batches_can_be_kept_and_changed(data):
    loader, expected = data.batches(32, shuffle=False), data[:][0]
    kept = [x[1:] for x, _ in loader]
    for x, _ in loader:
        x[:] = -1
    same(np.concatenate(kept), np.delete(expected, slice(None, None, 32), axis=0))
    same(joined(loader)[0], expected)


def test_next_batch_spans_epochs_with_any_sizes(data):
    sizes = [1, 5, len(data) - 7, 2, 64, 2 * len(data), 3]
    batches = [data.next_batch(size) for size in sizes]
    assert [len(x) for x, _ in batches] == sizes
    assert data.epochs_completed == 3
    for epoch in np.reshape(ids(batches)[: 3 * len(data)], (3, -1)):
        assert sorted(epoch) == list(range(len(data)))


def test_next_batch_keeps_to_one_order_but_may_change_its_dtype(data):
    expected = ids(data.batches(30, seed=1))[:30]
    batches = [data.next_batch(10, seed=1), data.next_batch(10, dtype="float64"), data.next_batch(10, seed=1)]
    assert ids(batches) == expected
    assert batches[1][0].dtype == "float64"
    with pytest.raises(DataError, match="seed=1"):
        data.next_batch(10, seed=2)
    with pytest.raises(TypeError, match="sead"):
        data.next_batch(10, sead=2)


@pytest.mark.parametrize("shard", [None, (1, 3)])
def test_next_batch_may_take_turns_between_many_options(data, shard):
    turns = [
        {},
        {"dtype": "float64"},
        {"to": "torch"},
        {"one_hot": True},
        {"dtype": "int32"},
        {"dtype": "int64"},
    ]
    rng = np.random.default_rng(0)
    # Runs of one option leave the other streams behind, by little or by much.
    calls = [
        (size, turns[turn]) for size, turn, run in rng.integers(0, (40, 6, 30), (40, 3)) for _ in range(run)
    ]
    batches = [data.next_batch(size + 1, seed=0, shard=shard, **options) for size, options in calls]
    plain = pickle.loads(pickle.dumps(data))
    plain.load_state_dict(plain.state_dict() | {"epoch": 0, "position": 0})
    expected = plain.next_batch(sum(len(x) for x, _ in batches), seed=0, shard=shard)[0]
    same(np.concatenate([np.asarray(x) for x, _ in batches]), expected)


def test_calls_that_take_turns_do_not_start_reading_again(tmp_path, monkeypatch):
    data, starts, chunks = load_route("blocks", tmp_path), [], Prefetcher.chunks
    monkeypatch.setattr(Prefetcher, "chunks", lambda *arguments: starts.append(1) or chunks(*arguments))
    for options in [{}, {"dtype": "float64"}, {"to": "torch"}] * 200:
        data.next_batch(100, **options)
    assert len(starts) == 2  # torch takes the chunks that NumPy does


def test_two_threads_share_the_cursor(data):
    batches = []
    threads = [
        threading.Thread(target=lambda: batches.extend([data.next_batch(10) for _ in range(len(data) // 20)]))
        for _ in range(2)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(ids(batches)) == list(range(len(data)))


def test_rebuilding_a_served_epoch_warns():
    data = nextbatch.load(np.arange(10))
    list(data.batches(5, seed=0))
    with pytest.warns(NextbatchWarning, match="epoch=1"):
        data.batches(5, seed=0)


@pytest.mark.parametrize("size", [32, 256, 1024])
def test_a_sorted_file_ten_times_memory_is_mixed_like_an_exact_shuffle(tmp_path, size):
    path, rows = tmp_path / "sorted.csv", 300_000
    write_numbered(path, rows, 4, np.arange(rows) * 10 // rows)
    data = nextbatch.load(path, label="y", memory=path.stat().st_size // 10)
    loader = data.batches(size, seed=0, drop_last=True)
    assert loader.state_dict()["of"]["memory"] != "exact"
    shares = np.array([np.bincount(y, minlength=10) / size for _, y in loader])
    assert shares.std(axis=0).max() < 1.5 * np.sqrt(0.1 * 0.9 / size)


def resources():
    return threading.active_count(), psutil.Process().num_fds()


@pytest.mark.parametrize("route", ["threaded arrays", "wide", "blocks"])
def test_nothing_is_left_running(route, tmp_path):
    data = load_route(route, tmp_path)
    gc.collect()
    before = resources()
    for _ in data.batches(8):
        assert resources() > before
        break
    assert resources() == before

    def interrupted(data):
        for _ in data.batches(8):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted(data)
    assert resources() == before

    loader = data.batches(8)
    running = iter(loader)
    next(running)
    loader.close()
    assert resources() == before

    data.next_batch(8)
    del data, loader, running
    assert resources() == before


def test_a_thousand_dropped_loaders_leave_nothing(tmp_path):
    data = load_route("wide", tmp_path)

    def churn(count):
        for _ in range(count):
            list(islice(data.batches(8), 1))
        return resources(), psutil.Process().memory_info().rss

    (before, memory), (after, memory_after) = churn(100), churn(1000)
    assert after == before
    assert memory_after - memory < 30e6
