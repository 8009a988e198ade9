"""Balancing and weighting by class."""

import numpy as np
import pandas
import pytest
from support import ROUTES, ids, joined, load_route, same

import nextbatch
from nextbatch import DataError


@pytest.mark.parametrize("route", ROUTES)
def test_balance_draws_by_weight_and_keeps_the_length(route, tmp_path):
    data = load_route(route, tmp_path)
    loader = data.batches(64, balance=True, seed=0)
    x, y = joined(loader)
    assert len(loader) == len(data.batches(64))
    assert np.abs(np.bincount(y) - len(data) / 3).max() < 1
    same(y, data[:][1][x[:, 0].astype(int)])
    assert len({row for _ in range(20) for row in ids(loader)}) > 0.99 * len(data)
    assert np.bincount(joined(data.batches(64, balance={0: 1, 1: 0, 2: 3}))[1]).tolist() == [
        len(data) / 4,
        0,
        len(data) * 3 / 4,
    ]


def test_weights_may_name_classes_and_labels_may_be_one_hot():
    data = nextbatch.load(np.zeros((8, 1)), ["cat"] * 6 + ["dog"] * 2)
    assert data.class_weights == {0: 8 / 12, 1: 2}
    assert joined(data.batches(8, balance={"cat": 1, "dog": 3}))[1].sum() == 6
    with pytest.raises(DataError, match="no weight for 'dog'"):
        data.batches(8, balance={"cat": 1})
    hot = nextbatch.load(np.zeros((8, 1)), np.eye(2)[[0] * 6 + [1] * 2])
    assert joined(hot.batches(8, balance=True))[1].sum(axis=0).tolist() == [4, 4]


def test_weights_in_a_series_go_by_its_index():
    data = nextbatch.load(np.zeros((9, 1)), np.arange(9) % 3)
    assert set(joined(data.batches(9, balance=pandas.Series({2: 1, 1: 0, 0: 0, 7: 1})))[1]) == {2}
