"""Processes that share a cache divide work by its locks. Here a thread stands for the other process."""

import threading
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest

from nextbatch.core.resources import Resources
from nextbatch.storage import divided_work
from nextbatch.storage.cache import Cache
from nextbatch.storage.divided_work import DividedEntry, cut, in_turns

PATIENCE = 60  # seconds, after which a thread is taken to hang


@pytest.fixture
def cache():
    return Cache(Resources())


@contextmanager
def other_holding(cache, key):
    """Another has the entry until the event is set, and then dies without having made it."""
    has_it, may_die = threading.Event(), threading.Event()

    def hold():
        with cache.claim(key):
            has_it.set()
            may_die.wait(PATIENCE)

    other = threading.Thread(target=hold)
    other.start()
    assert has_it.wait(PATIENCE)
    try:
        yield may_die
    finally:
        may_die.set()
        other.join()


def tasks_of(cache, count, work):
    def task(number, wait):
        notes, _ = cache.arrays(number, "task", lambda: ({"result": work(number)}, {}), wait=wait)
        return notes["result"]

    return [partial(task, number) for number in range(count)]


@pytest.mark.parametrize("threads", [1, 3])
def test_a_busy_task_is_put_off_and_done_if_its_owner_dies(cache, threads):
    done = []

    def work(number):
        done.append(number)
        if len(done) == 19:
            may_die.set()
        return number

    with other_holding(cache, 1) as may_die:
        assert list(in_turns(tasks_of(cache, 20, work), threads)) == list(range(20))
    assert sorted(done) == list(range(20))
    assert done[-1] == 1


def test_the_first_error_is_raised_though_a_later_one_was_met_first(cache):
    def work(number):
        may_die.set()
        raise ValueError(f"task {number}")

    with other_holding(cache, 0) as may_die, pytest.raises(ValueError, match="task 0"):
        list(in_turns(tasks_of(cache, 3, work)))


def test_a_caller_that_stops_early_leaves_the_rest_undone(cache):
    done = []
    assert next(in_turns(tasks_of(cache, 5, lambda number: done.append(number) or number))) == 0
    assert done == [0]


class Sum:
    """Adds up the numbers of 40 pieces, and notes which it has looked at."""

    def __init__(self, cache, on_piece=lambda _: None):
        self.pieces, self._on_piece = [], on_piece
        segments = [range(start, start + 4) for start in range(0, 40, 4)]
        self._entry = DividedEntry(cache, "sum", "sum", [], segments, self._find)

    def get(self):
        _, arrays = self._entry.get(self._lead)
        return int(arrays["sum"][0])

    def _find(self, pieces):
        total = 0
        for piece in pieces:
            self.pieces.append(piece)
            self._on_piece(piece)
            total += piece
        return {}, {"sum": np.array([total])}

    def _lead(self):
        _, own = self._find(self._entry.own_pieces())
        return {}, {"sum": sum((arrays["sum"] for _, arrays in self._entry.other_segments()), own["sum"])}


@pytest.mark.parametrize("most_claims", [100, 3])
def test_a_lone_process_does_it_all_and_leaves_one_entry(cache, monkeypatch, most_claims):
    monkeypatch.setattr(divided_work, "_MOST_CLAIMS", most_claims)
    lone, later = Sum(cache), Sum(cache)
    assert lone.get() == later.get() == 780
    assert lone.pieces == list(range(40))
    assert not later.pieces
    assert len(cache.entries()) == 1


def test_a_helper_works_from_the_back_until_it_meets_the_leader(cache):
    helper_is_done, results = threading.Event(), []
    helper = Sum(cache, lambda piece: piece == 23 and helper_is_done.set())
    thread = threading.Thread(target=lambda: results.append(helper.get()))

    def wait_in_the_middle(piece):
        if piece == 17:
            thread.start()
            assert helper_is_done.wait(PATIENCE)

    leader = Sum(cache, wait_in_the_middle)
    results.append(leader.get())
    thread.join()
    assert results == [780, 780]
    assert leader.pieces == list(range(20))
    assert sorted(helper.pieces) == list(range(20, 40))
    assert len(cache.entries()) == 1


def test_a_helper_takes_over_from_a_leader_that_dies_and_repeats_nothing(cache):
    with other_holding(cache, "sum") as may_die:
        helper = Sum(cache, lambda piece: piece == 28 and may_die.set())
        assert helper.get() == 780
    assert helper.pieces[0] == 36
    assert sorted(helper.pieces) == list(range(40))
    assert len(cache.entries()) == 1


@pytest.mark.parametrize(
    ("total_bytes", "most", "segments"),
    [(10**6, None, 1), (10**9, None, 32), (10**9, 10, 96), (2**37, None, 120)],
)
def test_segments_cover_all_pieces(total_bytes, most, segments):
    found = cut(960, total_bytes, most)
    assert [piece for segment in found for piece in segment] == list(range(960))
    assert len(found) == segments
