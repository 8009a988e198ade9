"""Windows, and splits of them."""

import numpy as np
import pandas
import pytest
from support import ROUTES, joined, load_route, same, whole

import nextbatch
from nextbatch import DataError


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
        with pytest.raises(DataError, match="given its answer"):
            data.batches(2)
        for horizon, fix in ((0, "horizon=1 "), (range(3), r"horizon=range\(1, 4\)")):
            with pytest.raises(DataError, match=f"(?s)given its answer.*{fix}"):
                data.windows(2, horizon)


def test_windows_by_group_on_rows_that_were_dropped_with_their_group(write):
    data = nextbatch.load(write("t,g\n0,a\n1,a\n2,\n,a\n4,a\n5,a\n6,b\n7,b\n"), missing="drop")
    for group in ("g", data.column("g")):
        assert whole(data.windows(2, group=group))[0][..., 0].tolist() == [[0, 1], [4, 5], [6, 7]]
