"""Splits, folds, balancing and windows."""

import numpy as np
import pandas
import pytest
from support import ROUTES, ids, joined, load_route, same, whole

import nextbatch
from nextbatch import DataError


def rows_of(part):
    return ids(part.batches(500, shuffle=False))


@pytest.mark.parametrize("route", ROUTES)
def test_parts_are_disjoint_complete_stratified_and_repeatable(route, tmp_path):
    data = load_route(route, tmp_path)
    parts = data.split(0.8, 0.1, 0.1)
    assert sorted(row for part in parts for row in ids(part.batches(64))) == list(range(len(data)))
    for part, share in zip(parts, (0.8, 0.1, 0.1), strict=True):
        assert np.bincount(whole(part)[1]).tolist() == [
            round(len(data) * share * own) for own in (0.7, 0.2, 0.1)
        ]
    assert rows_of(parts[1]) == rows_of(load_route(route, tmp_path).split(0.8, 0.1, 0.1)[1])
    assert rows_of(parts[1]) != rows_of(data.split(0.8, 0.1, 0.1, seed=1)[1])
    assert ids(parts[0].batches(64)) != rows_of(parts[0])
    assert ids(parts[1].batches(64)) == rows_of(parts[1]) == parts[1].column(0).tolist()


def test_membership_is_the_same_for_a_file_and_its_arrays(tmp_path):
    assert rows_of(load_route("kept", tmp_path).split(700, 300)[1]) == rows_of(
        load_route("arrays", tmp_path).split(0.7, 0.3)[1]
    )


@pytest.mark.parametrize("labels", [np.arange(101), np.linspace(0, 1, 101), ["a"] * 99 + ["b", "c"], None])
def test_any_labels_split_to_exact_sizes(labels):
    parts = nextbatch.load(np.arange(101)[:, None], labels).split(0.6, 0.2, 0.2)
    assert [len(part) for part in parts] == [61, 20, 20]


def test_a_split_by_position_and_a_split_of_a_part():
    first, rest = nextbatch.load(np.arange(10)[:, None], np.arange(10) % 2).split(6, 4, shuffle=False)
    assert [rows_of(part) for part in (first, *rest.split(0.5, 0.5, shuffle=False))] == [
        [0, 1, 2, 3, 4, 5],
        [6, 7],
        [8, 9],
    ]


@pytest.mark.parametrize("shuffle", [True, False])
def test_a_group_stays_in_one_part(write, shuffle):
    text = "n,patient,y\n" + "".join(f"{n},p{n * n % 97},{n * n % 97 % 2}\n" for n in range(1000))
    parts = nextbatch.load(write(text), label="y", drop="patient").split(
        0.6, 0.2, 0.2, group="patient", shuffle=shuffle
    )
    patients = [set(part.column("patient")) for part in parts]
    assert sum(map(len, patients)) == len(set.union(*patients)) == 49
    assert [len(part) for part in parts] == pytest.approx([600, 200, 200], abs=25)


@pytest.mark.parametrize(
    ("sizes", "options", "words"),
    [
        ((0.8,), {}, r"split\(0.8, 0.2\)"),
        ((80, 20), {}, "10 rows"),
        ((0.99, 0.01), {}, "part 2 would be empty"),
        ((1.0, 0), {}, "positive"),
        ((0.5, 0.5), {"group": [1] * 10}, "only 1 groups"),
        ((0.5, 0.5), {"stratify": True}, "no labels"),
    ],
)
def test_bad_splits_are_refused(sizes, options, words):
    with pytest.raises(DataError, match=words):
        nextbatch.load(np.zeros((10, 2))).split(*sizes, **options)


def test_folds_validate_each_row_once_with_their_own_statistics():
    x = np.arange(50.0)[:, None] ** 2
    folds = nextbatch.load(x, np.arange(50) % 2, scale="standard").folds(5)
    assert sorted(value for _, held in folds for value in held.column(0)) == x[:, 0].tolist()
    for train, held in folds:
        seen = train.column(0)
        assert len(set(seen) | set(held.column(0))) == len(train) + len(held) == 50
        np.testing.assert_allclose(
            whole(held)[0][:, 0], (held.column(0) - seen.mean()) / seen.std(), rtol=1e-6
        )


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


@pytest.mark.parametrize(("length", "horizon", "stride"), [(5, 1, 1), (3, 0, 2), (2, 4, 9)])
@pytest.mark.parametrize("route", ROUTES)
def test_windows_have_the_label_horizon_rows_after_their_last(route, length, horizon, stride, tmp_path):
    data = load_route(route, tmp_path)
    rows, labels = data[:]
    windows = data.windows(length, horizon, stride)
    x, y = joined(windows.batches(100))
    starts = x[:, 0, 0].astype(int)
    assert sorted(starts) == list(range(0, len(data) - length - horizon + 1, stride))
    same(x, rows[starts[:, None] + np.arange(length)])
    same(y, labels[starts + length - 1 + horizon])
    same(windows[2][0], rows[2 * stride : 2 * stride + length])


def test_no_window_crosses_a_file_a_group_or_a_dropped_row(write, tmp_path):
    write("t,g\n0,a\n1,b\n2,a\n3,b\n4,a\n", "1.csv")
    write("t,g\n5,a\n6,a\n,a\n8,a\n9,a\n", "2.csv")
    data = nextbatch.load(tmp_path / "*.csv", drop="g", missing="drop")
    assert whole(data.windows(2, group="g"))[0][..., 0].tolist() == [[0, 2], [2, 4], [5, 6], [8, 9], [1, 3]]
    assert whole(data.windows(3))[0][..., 0].tolist() == [[0, 1, 2], [1, 2, 3], [2, 3, 4]]
    with pytest.raises(DataError, match="longest unbroken stretch has 5"):
        data.windows(6)


@pytest.mark.parametrize("group", [None, np.arange(200) % 2])
def test_a_split_of_windows_is_by_time_and_shares_no_row(group):
    times = np.arange(200)
    train, held = nextbatch.load(times[:, None], times).windows(5, 2, group=group).split(0.8, 0.2)
    used = [np.union1d(*whole(part)) for part in (train, held)]
    assert (used[0].tolist(), used[1].tolist()) == (list(range(160)), list(range(160, 200)))
    with pytest.raises(DataError, match="split them afterwards"):
        nextbatch.load(times).split(0.8, 0.2)[0].windows(5)


def test_a_label_may_be_a_feature_only_in_windows_that_end_before_it(write):
    text = "a,b\n" + "".join(f"{n},0\n" for n in range(6))
    for source in (write(text), pandas.read_csv(write(text))):
        data = nextbatch.load(source, label="a", features=["a"])
        x, y = whole(data.windows(2))
        assert (x[0].tolist(), y.tolist()) == ([[0], [1]], [2, 3, 4, 5])
        for leaky in (data, data.windows(2, horizon=0)):
            with pytest.raises(DataError, match="given its answer"):
                leaky.batches(2)


def test_windows_by_group_on_rows_that_were_dropped_with_their_group(write):
    data = nextbatch.load(write("t,g\n0,a\n1,a\n2,\n,a\n4,a\n5,a\n6,b\n7,b\n"), missing="drop")
    for group in ("g", data.column("g")):
        assert whole(data.windows(2, group=group))[0][..., 0].tolist() == [[0, 1], [4, 5], [6, 7]]


def test_the_numbering_of_classes_does_not_change_a_split():
    x, labels = np.arange(60)[:, None], ["a", "b", "c"] * 20
    one, other = (
        nextbatch.load(x, labels, classes=list(order)).split(0.8, 0.2)[1] for order in ("abc", "cab")
    )
    assert rows_of(one) == rows_of(other)


@pytest.mark.parametrize("seed", range(8))
def test_one_large_group_does_not_upset_the_sizes(seed):
    parts = nextbatch.load(np.zeros((100, 1))).split(
        0.8, 0.1, 0.1, seed=seed, group=np.maximum(np.arange(100), 49)
    )
    assert [len(part) for part in parts] == pytest.approx([80, 10, 10], abs=4)


def test_weights_in_a_series_go_by_its_index():
    data = nextbatch.load(np.zeros((9, 1)), np.arange(9) % 3)
    assert set(joined(data.batches(9, balance=pandas.Series({2: 1, 1: 0, 0: 0, 7: 1})))[1]) == {2}
