"""The seed that is drawn for `seed=None`."""

import numpy as np
import pytest
from support import ids

import nextbatch
from nextbatch import NextbatchWarning


def numbered():
    return nextbatch.load(np.arange(100)[:, None])


def orders_after(seed):
    np.random.seed(seed)
    return [ids(numbered().batches(20)), ids(numbered().batches(20)), ids([numbered().next_batch(100)])]


def test_the_global_seed_fixes_an_order_of_its_own_for_each_loader():
    orders = orders_after(0)
    assert orders == orders_after(0)
    assert len(set(map(tuple, orders + orders_after(1)))) == 6


def test_only_a_shuffle_without_a_seed_moves_the_global_generator():
    started, resumed = numbered(), numbered()
    started.next_batch(5)
    np.random.seed(0)
    ids(numbered().batches(20, seed=1))
    ids(numbered().batches(20, shuffle=False))
    numbered().state_dict()
    resumed.load_state_dict(started.state_dict())
    resumed.next_batch(200)
    assert np.random.random() == np.random.RandomState(0).random()


def test_a_state_brings_its_seed_whatever_the_global_one():
    np.random.seed(0)
    loader = numbered().batches(20)
    running = iter(loader)
    next(running)
    np.random.seed(1)
    resumed = numbered().batches(20)
    resumed.load_state_dict(loader.state_dict())
    assert (ids(resumed), ids(resumed)) == (ids(running), ids(loader))


def test_seeding_anew_for_each_epochs_loader_warns_of_the_repeated_order():
    data = numbered()
    np.random.seed(0)
    first = ids(data.batches(20))
    assert ids(data.batches(20)) != first
    np.random.seed(0)
    with pytest.warns(NextbatchWarning, match=r"np\.random\.seed.*epoch=1"):
        assert ids(data.batches(20)) == first
    np.random.seed(0)
    assert ids(data.batches(20, epoch=1)) != first
