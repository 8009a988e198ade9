"""Loops that overlap: peeks, iterators that were left behind, and threads."""

import threading
from itertools import islice

import numpy as np
import pytest
from support import ids

import nextbatch

ROWS, SIZE = 200, 10


def new_loader(**options):
    return nextbatch.load(np.arange(ROWS)[:, None]).batches(SIZE, seed=0, **options)


def order(epoch):
    return ids(new_loader(epoch=epoch))


def position(loader):
    state = loader.state_dict()
    return state["epoch"], state["position"]


PEEKS = {
    "one batch": lambda loader: next(iter(loader)),
    "twice": lambda loader: [next(iter(loader)), next(iter(loader))],
    "several batches": lambda loader: list(islice(loader, 5)),
    "a whole pass": list,
}


@pytest.mark.parametrize("at", [2, 7, ROWS // SIZE])
@pytest.mark.parametrize("peek", PEEKS)
def test_a_peek_changes_no_state_and_no_later_epoch(peek, at):
    loader = new_loader()
    for epoch in range(2):
        seen = []
        for step, batch in enumerate(loader, 1):
            seen.append(batch)
            if step == at:
                PEEKS[peek](loader)
            assert (position(loader), loader.epoch) == ((epoch, step * SIZE), epoch)
        assert (ids(seen), loader.epoch) == (order(epoch), epoch + 1)


def test_a_peek_at_every_step_and_a_break_after_the_last():
    loader = new_loader()
    for step, _ in enumerate(loader, 1):
        next(iter(loader))
        assert position(loader) == (0, step * SIZE)
        if step == 5:
            break
    assert position(loader) == (0, 5 * SIZE)
    assert ids(loader) == order(1)


def test_a_peek_whose_iterator_is_kept_gives_way_as_the_loop_goes_on():
    loader = new_loader()
    for step, _ in enumerate(loader, 1):
        if step == 3:
            kept = iter(loader)
            next(kept)
        if step > 3:
            assert position(loader) == (0, step * SIZE)
    assert ids(loader) == order(1)


def test_a_peek_inside_a_restored_epoch():
    first, resumed = new_loader(), new_loader()
    list(islice(first, 4))
    resumed.load_state_dict(first.state_dict())
    for step, _ in enumerate(resumed, 5):
        next(iter(resumed))
        assert position(resumed) == (0, step * SIZE)


@pytest.mark.parametrize("steps", [3, ROWS // SIZE])
def test_an_iterator_that_was_left_behind_holds_nothing_up(steps):
    loader = new_loader()
    left_behind = iter(loader)
    next(left_behind)
    epoch = 1
    for _ in range(3):
        for step, batch in enumerate(islice(loader, steps), 1):
            if step == 1:
                assert ids([batch]) == order(epoch)[:SIZE]
            if step == 2:
                next(iter(loader))
            assert position(loader) == (epoch, step * SIZE)
        epoch += 1
        assert loader.epoch == epoch


def test_an_iterator_left_behind_after_several_batches_is_given_up_after_an_epoch():
    loader = new_loader()
    left_behind = iter(loader)
    next(left_behind), next(left_behind)
    for epoch in (1, 2):
        seen = []
        for batch in loader:
            seen.append(batch)
            next(iter(loader))
        assert ids(seen) == order(epoch)
    assert (position(loader), loader.epoch) == ((2, ROWS), 3)


def test_loops_side_by_side_each_use_up_an_epoch():
    loader = new_loader()
    for first in (0, 2):
        left, right = zip(*zip(loader, loader, strict=False), strict=True)
        assert (ids(left), ids(right)) == (order(first), order(first + 1))


def test_a_loop_that_fails_before_its_first_batch_uses_up_no_epoch():
    errors = [ZeroDivisionError()]

    def fail_once(x, y):
        if is_armed and errors:
            raise errors.pop()
        return x, y

    is_armed = False
    loader = new_loader(transform=fail_once)
    list(loader)
    is_armed = True
    with pytest.raises(ZeroDivisionError):
        list(loader)
    assert ids(loader) == order(1)


def test_threads_that_start_together_get_different_epochs(monkeypatch):
    count = 4
    loader, orders, together = new_loader(), [], threading.Barrier(count, timeout=60)
    expected = [order(epoch) for epoch in range(2 * count)]
    schedule = loader._epochs.schedule
    draw = schedule.epoch

    def draw_together(number):
        together.wait()  # so that no thread has a batch before all have begun
        return draw(number)

    monkeypatch.setattr(schedule, "epoch", draw_together)
    threads = [
        threading.Thread(target=lambda: orders.extend([ids(loader), ids(loader)])) for _ in range(count)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(orders) == sorted(expected)
    assert loader.epoch == 2 * count
