"""Windows and splits by time, against references that take one row at a time."""

import json
import pickle
from datetime import date, timedelta
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from fitting_helpers import run_example
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from sklearn.model_selection import TimeSeriesSplit
from support import joined, same, whole

import nextbatch
from nextbatch import DataError, ShapeError, Spec
from nextbatch.core import counting
from nextbatch.core.options import ReadOptions
from nextbatch.core.resources import Resources
from nextbatch.sources import reordered_rows, sorting, stored_source
from nextbatch.sources.csv import csv_source
from nextbatch.storage.cache import Cache

FIRST_DAY = np.datetime64("2024-01-01")
BY_TIME = {"group": "store", "time": "date", "freq": "1D"}


def sales(stores=3, days=100, seed=0):
    """Shuffled rows. `v` tells a row's store and day."""
    store, day = np.divmod(np.random.default_rng(seed).permutation(stores * days), days)
    return pd.DataFrame({"store": store, "date": FIRST_DAY + day, "v": 1000.0 * store + day})


def load(source, **options):
    return nextbatch.load(source, label="v", features="v", **options)


def as_lists(data):
    x, y = data[:]
    return [(inputs, np.ravel(labels).tolist()) for inputs, labels in zip(x[..., 0].tolist(), y, strict=True)]


def reference(rows, length, horizons, stride, step=None, left_out=()):
    """From `(store, day)` pairs, each of which has the value `1000 * store + day`."""
    stretches = []
    for before, (store, day) in pairwise([(None, None), *sorted(rows)]):
        goes_on = store == before[0]
        if goes_on and step is None:
            goes_on = not any(other == store and before[1] < its_day < day for other, its_day in left_out)
        elif goes_on:
            goes_on = day - before[1] == step
        if not goes_on:
            stretches.append([])
        stretches[-1].append(1000 * store + day)
    return [
        (values[start : start + length], [values[start + length - 1 + ahead] for ahead in horizons])
        for values in stretches
        for start in range(0, len(values) - length - horizons[-1] + 1, stride)
    ]


@st.composite
def cases(draw):
    """Rows in any order, with gaps and with rows that were left out; their windows, and those expected."""
    every_row = [
        (store, day) for store in range(draw(st.integers(1, 3))) for day in range(draw(st.integers(8, 40)))
    ]
    absent, left_out = (draw(st.sets(st.sampled_from(every_row), max_size=3)) for _ in range(2))
    rows = draw(st.permutations([row for row in every_row if row not in absent]))
    kept = [row for row in rows if row not in left_out]
    length, stride, step = draw(st.integers(1, 4)), draw(st.integers(1, 3)), draw(st.sampled_from([None, 1]))
    horizons = sorted(draw(st.sets(st.sampled_from([1, 2, 3, 5, 25]), min_size=1, max_size=3)))
    expected = reference(kept, length, horizons, stride, step, left_out - absent)
    assume(expected)
    data = nextbatch.load([[store, day, 1000 * store + day] for store, day in rows], label=2, features=2)
    if len(kept) < len(rows):
        data = data.subset([row in kept for row in rows])
    return data.windows(length, horizons, stride, group=0, time=1, freq=step), expected, kept


@pytest.fixture(params=["large pieces", "small pieces"])
def any_pieces(request, monkeypatch):
    if request.param == "small pieces":
        monkeypatch.setattr(counting.pieces, "__defaults__", (7,))
        monkeypatch.setattr(sorting, "_SORTED_AT_ONCE", 10)


FUZZED = settings(max_examples=40, deadline=None, suppress_health_check=list(HealthCheck))


@FUZZED
@given(cases())
def test_windows_follow_time_and_stop_at_gaps(any_pieces, case):
    windows, expected, _ = case
    assert as_lists(windows) == expected
    assert windows.column(2).tolist() == [labels for _, labels in expected]


@pytest.mark.parametrize(("length", "horizon", "stride"), [(7, 0, 7), (21, range(1, 8), 28), (14, 1, 28)])
def test_windows_that_go_on_evenly_from_series_to_series_are_still_cut_by_time(length, horizon, stride):
    data = nextbatch.load(sales(4, days=140), label="v", features="store")
    windows = data.windows(length, horizon, stride, **BY_TIME)
    for picked in windows.subset(slice(None)), windows.split(0.75, 0.25, group="store")[0]:
        for past, future in picked.split(0.6, 0.4), *picked.folds(2):
            assert past.column("date").max() < future.column("date").min()
            assert set(past.column("store").ravel()) == set(future.column("store").ravel())


def labelled_between(windows, since, until):
    return [window for window in windows if all(since <= label % 1000 < until for label in window[1])]


def nearest_cut(days, wanted):
    """The day before which the number of rows comes nearest to `wanted`; the later of two."""
    return min(sorted(set(days))[:0:-1], key=lambda cut: abs(sum(day < cut for day in days) - wanted))


@FUZZED
@given(cases(), st.sampled_from([0.5, 0.75]))
def test_a_split_of_windows_keeps_all_labels_on_their_side_of_the_cut(any_pieces, case, share):
    windows, expected, rows = case
    assume(len(rows) * share % 1 != 0.5)
    cut = nearest_cut([day for _, day in rows], round(len(rows) * share))
    sides = [labelled_between(expected, 0, cut), labelled_between(expected, cut, 1000)]
    if all(sides):
        assert list(map(as_lists, windows.split(share, 1 - share))) == sides
    else:
        with pytest.raises(DataError, match="would be empty"):
            windows.split(share, 1 - share)


@FUZZED
@given(cases(), st.data())
def test_a_subset_of_windows_has_those_windows_in_that_order(any_pieces, case, draws):
    windows, expected, _ = case
    numbers = draws.draw(st.lists(st.integers(-len(expected), -1), min_size=1, max_size=20))
    subset = windows.subset(numbers)
    assert as_lists(subset) == [expected[number] for number in numbers]
    same(whole(subset)[1], subset[:][1])


@FUZZED
@given(st.lists(st.integers(0, 12), min_size=6, max_size=60), st.integers(2, 5))
def test_equal_times_are_never_on_both_sides_of_a_fold(any_pieces, times, k):
    data, times = nextbatch.load(np.arange(len(times))[:, None]), np.array(times)
    if len(set(times)) <= k:
        with pytest.raises(DataError, match="would be empty"):
            data.folds(k, time=times)
        return
    for train, validation in data.folds(k, time=times):
        validated = times[validation.column(0)]
        same(np.sort(train.column(0)), np.flatnonzero(times < validated.min()))
        same(validation.column(0), np.flatnonzero((times >= validated.min()) & (times <= validated.max())))
    assert validated.max() == times.max()


@pytest.mark.parametrize(("rows", "k"), [(6, 5), (100, 3), (103, 4), (17, 2)])
def test_folds_by_time_are_those_of_scikit_learn(rows, k):
    times = np.random.default_rng(0).permutation(rows)
    data = nextbatch.load(times[:, None], scale="standard")
    for (train, validation), expected in zip(
        data.folds(k, time=0), TimeSeriesSplit(k).split(times), strict=True
    ):
        for part, own in zip((train, validation), expected, strict=True):
            same(np.sort(part.column(0)), own)
        past = expected[0]
        np.testing.assert_allclose(
            validation[:][0][:, 0], (validation.column(0) - past.mean()) / (past.std() or 1), 1e-5
        )


@pytest.mark.parametrize("options", [BY_TIME, {"group": "store"}], ids=["by time", "by position"])
def test_folds_of_windows_train_and_scale_on_the_past_alone(options):
    frame = sales() if "time" in options else sales().sort_values("date")
    folds = load(frame, scale="minmax").windows(5, range(1, 4), **options).folds(3)
    for (train, validation), cut in zip(folds, (25, 50, 75), strict=True):
        assert (train.column("v") % 1000).max() == cut - 1
        days = validation.column("v") % 1000
        assert (days.min(), days.max()) == (cut if "time" in options else cut + 5, cut + 24)
        np.testing.assert_allclose(
            validation[:][0][:, -1, 0] * (2000 + cut - 1), validation.column("v")[:, 0] - 1, 1e-5
        )


def test_a_released_state_of_a_fold_of_windows_goes_on_once_its_step_is_taken():
    pinned = json.loads((Path(__file__).parents[1] / "stored" / "window-folds-1.json").read_text())
    windows = nextbatch.load(np.arange(99)[:, None]).windows(2)
    with pytest.raises(DataError, match=r"(?s)stopped training on the future.*time=False"):
        windows.folds(3)[1][0].batches(4).load_state_dict(pinned["state"])
    loader = windows.folds(3, time=False)[1][0].batches(4)
    loader.load_state_dict(pinned["state"])
    assert next(iter(loader))[0][:, 0, 0].tolist() == pinned["next rows"]


def test_parts_of_windows_can_be_cut_again():
    train, later = load(sales()).windows(30, 2, **BY_TIME).split(0.8, 0.2)
    days = [
        np.unique(part.column("v") % 1000).tolist()
        for part in (*train.split(0.5, 0.5), *later.split(0.5, 0.5))
    ]
    assert days == [list(range(*ends)) for ends in ((31, 40), (40, 80), (80, 90), (90, 100))]


def test_windows_by_position_can_be_cut_by_a_time_that_agrees_with_them():
    frame = sales().sort_values("date")
    ordered = load(frame).windows(5, group="store")
    expected = load(frame).windows(5, **BY_TIME).split(0.7, 0.3)
    assert list(map(as_lists, ordered.split(0.7, 0.3, time="date"))) == list(map(as_lists, expected))
    with pytest.raises(DataError, match="made in another order"):
        load(sales()).windows(5, group="store", time=False).split(0.7, 0.3, time="date")


def test_windows_by_time_can_be_split_by_series():
    windows = load(sales(stores=4)).windows(5, **BY_TIME)
    for train, validation in windows.folds(2, group="store"):
        assert set(train.column("store")).isdisjoint(validation.column("store"))
        assert sorted(as_lists(train) + as_lists(validation)) == as_lists(windows)


@pytest.mark.parametrize("columns", [slice(None), 0], ids=["each label", "first label"])
def test_a_mask_cuts_windows_at_a_date(columns):
    windows = load(sales(), scale="minmax").windows(5, range(1, 8), **BY_TIME)
    train, validation = windows.split(windows.column("date")[:, columns] < FIRST_DAY + 72)
    assert (len(train), train.column("date").max()) == (3 * (72 - 11), FIRST_DAY + 71)
    assert (len(validation), validation.column("date").min()) == (3 * (28 - 6), FIRST_DAY + 72)
    np.testing.assert_allclose(validation[-1][0][-1], 2092 / 2071, 1e-6)
    with pytest.raises(DataError, match="holds a label of the others"):
        windows.split(np.arange(len(windows)) % 2 == 0)


def test_a_split_of_a_subset_of_windows_has_only_those():
    windows = load(sales().sort_values("date")).windows(2, group="store")
    even = windows.subset(windows.column("v") % 2 == 0)
    days = [np.unique(part.column("v") % 1000).tolist() for part in even.split(0.5, 0.5)]
    assert days == [list(range(2, 50, 2)), list(range(52, 100, 2))]


# Where times come from.

TIMES = {
    "datetime64": lambda days: days,
    "nanoseconds": lambda days: days.astype("datetime64[ns]"),
    "a pandas column with a zone": lambda days: pd.Series(days).dt.tz_localize("Europe/Berlin"),
    "a Polars column": lambda days: pl.Series(days),
    "dates": lambda days: days.tolist(),
    "texts": lambda days: [f"{day:%b %d, %Y}" for day in days.tolist()],
    "durations": lambda days: days - FIRST_DAY,
}


@pytest.mark.parametrize("form", TIMES)
def test_an_array_of_times_may_have_any_form(form):
    days = np.delete(np.arange(120), 30)[::-1]
    windows = nextbatch.load(days[:, None], days).windows(3, time=TIMES[form](FIRST_DAY + days), freq="D")
    assert as_lists(windows) == reference([(0, day) for day in days.tolist()], 3, [1], 1, step=1)


@pytest.mark.parametrize(
    "times", [2**60 + np.arange(9), np.arange(9, dtype=np.float32) / 10, np.arange(9) / 10 - 7]
)
def test_numbers_are_compared_exactly_or_with_leeway_for_fractions(times):
    freq = 1 if times.dtype.kind == "i" else 0.1
    frame = pd.DataFrame({"t": times, "v": range(9)}).drop(4)[::-1]
    for time in ("t", frame["t"]):
        assert load(frame).windows(2, time=time, freq=freq)[:][1].tolist() == [2, 3, 7, 8]


@pytest.mark.parametrize("layout", ["month={month}/a.csv", "{month}.parquet", "date={day}/a.csv"])
def test_windows_go_on_from_file_to_file(layout, tmp_path):
    frame = sales(days=40)
    names = [layout.format(month=f"{day:%b}", day=f"{day:%Y-%m-%d}") for day in frame["date"]]
    for name, rows in frame.groupby(names):
        path = tmp_path / "sales" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        rows = rows.drop(columns="date") if "date=" in layout else rows
        rows.to_csv(path, index=False) if name.endswith("csv") else rows.to_parquet(path)
    assert as_lists(load(tmp_path / "sales").windows(7, **BY_TIME)) == as_lists(
        load(frame).windows(7, **BY_TIME)
    )


@pytest.mark.parametrize("options", [{"text": "date"}, {"hash": {"date": 5}}, {}], ids=str)
def test_dates_that_are_features_as_categories_still_order_the_rows(options):
    texts = sales()["date"].dt.strftime("%d %b %Y")
    frame = sales().assign(date=texts if options else texts.astype("category"))
    windows = nextbatch.load(frame, label="v", features=["v", "date"], **options).windows(3, **BY_TIME)
    assert as_lists(windows) == as_lists(load(sales()).windows(3, **BY_TIME))


def test_several_columns_may_tell_the_series_apart():
    frame = sales(stores=4).assign(town=lambda rows: rows["store"] // 2, item=lambda rows: rows["store"] % 2)
    windows = load(frame).windows(3, group=["town", "item"], time="date")
    assert as_lists(windows) == as_lists(load(frame).windows(3, **BY_TIME))


def test_the_rows_of_other_series_are_no_gaps_in_a_subset():
    data = load(sales())
    assert len(data.subset(data.column("store") == 1).windows(3, time="date")) == 97


def test_a_dropped_row_of_no_known_series_may_be_a_gap_in_any(write):
    data = load(write("g,t,v\na,0,0\na,1,1\n,2,\na,3,3\na,4,4\na,,\n"), missing="drop")
    assert data.windows(1, group="g", time="t")[:][1].tolist() == [1, 4]


FREQUENCIES = [
    *(
        (freq, freq)
        for freq in ("1D", "2D", "h", "15min", "s", "W", "W-MON", "B", "MS", "ME", "BME", "QS", "YE")
    ),
    ("h", "H"),
    ("15min", "15T"),
    ("D", "1 day"),
    ("D", timedelta(days=1)),
    ("90min", "1.5 hours"),
    ("3h", np.timedelta64(3, "h")),
    ("MS", np.timedelta64(1, "M")),
    ("MS", "monthly"),
    ("5min", pd.Timedelta("5min")),
    ("MS", pd.offsets.MonthBegin()),
]


@pytest.mark.parametrize("zone", [None, "Europe/London", "Pacific/Auckland", "America/Los_Angeles"])
@pytest.mark.parametrize(("made_with", "freq"), FREQUENCIES, ids=str)
def test_a_frequency_finds_each_gap_and_no_other_in_any_zone(made_with, freq, zone):
    times = pd.date_range("2001-03-01", periods=200, freq=made_with, tz=zone)
    absent = [40, 81, 122, 163, 174, 180, 181]  # on each working day, and two together
    frame = pd.DataFrame({"date": times, "v": range(200)}).drop(absent)
    labels = load(frame).windows(1, time="date", freq=freq)[:][1]
    assert labels.tolist() == [row for row in range(1, 200) if row not in absent and row - 1 not in absent]


# Refusals.


def with_time_missing():
    frame = sales()
    frame.loc[7, "date"] = None
    return load(frame)


def one_store(order=1):
    return sales(stores=1).sort_values("date")[::order]


REFUSALS = [
    (lambda: load(sales()).windows(3, time="date"), r"two rows at 2024-01-01.*group="),
    (lambda: load(pd.concat([sales(), sales()[:1]])).windows(3, **BY_TIME), r"row 300.*two rows.*row 0"),
    (lambda: with_time_missing().windows(3, **BY_TIME), "row 7: time= has no value"),
    (lambda: with_time_missing().split(0.5, 0.5, time="date"), "row 7: time= has no value"),
    (lambda: load(one_store()).windows(3, time=[np.nan, *range(99)]), "row 0: time= has no value"),
    (lambda: load(one_store()).windows(3, time="date", freq="W"), "sooner than freq='W'"),
    (lambda: load(one_store()).windows(3, time="date", freq="B"), "2024-01-07 follows"),
    (lambda: load(one_store()).windows(3, time="date", freq="h"), "check freq='h'"),
    (lambda: load(one_store()).windows(3, time="date", freq="1m"), "no length of time"),
    (lambda: load(one_store()).windows(3, time="date", freq=1), "no length of time"),
    (lambda: load(one_store()).windows(3, time="v", freq="1D"), "positive number"),
    (lambda: load(one_store()).windows(3, freq="1D"), "not given"),
    (lambda: load(one_store()).windows(3, time=True), "name a column"),
    (lambda: load(one_store()).windows(3, time=["store", "date"]), "a date, and then a time of day"),
    (lambda: load(one_store()).windows(3, time=["date", "store"]), "a date, and then a time of day"),
    (lambda: load(one_store()).split(0.5, 0.5, time=FIRST_DAY), "at a moment of your choice"),
    (lambda: load(one_store().set_index("date")).windows(3, time="Date"), "write 'date'"),
    (lambda: load(one_store()).subset([[1], [2, 3]]), "np.concatenate"),
    (lambda: load(one_store()).split([[1], [2, 3]]), "np.concatenate"),
    (lambda: load(one_store().assign(date="soon")).windows(3, time="date"), "read as text"),
    (lambda: load(one_store()).subset(range(9)).windows(3, time=range(9)), "add freq="),
    (lambda: load(one_store()).subset([3, 2, 1, 0]).windows(2, time=False), "another order"),
    (lambda: load(one_store()).windows(3, []), "at least one step"),
    (lambda: load(one_store()).windows(3, [2, 1]), "rising order"),
    (lambda: load(one_store()).windows(3, [-1, 1]), "at least 0"),
    (lambda: load(one_store()).windows(3, [1, 2]).batches(2, balance=True), "several horizons"),
    (lambda: load(sales()).split(0.5, 0.5, time="date", group="store"), "group= would have no effect"),
    (lambda: load(sales()).folds(2, time="date", stratify=True), "stratify= would have no effect"),
    (lambda: load(sales()).windows(3, **BY_TIME).split(0.5, 0.5, seed=1), "seed= would have no effect"),
    (lambda: load(sales()).windows(3, **BY_TIME).split(0.5, 0.5, time=False), "leave out time=False"),
    (lambda: load(sales()).split(0.5, 0.5, time=np.zeros(300)), "only 1 different time"),
    (lambda: load(sales()).last_windows(), "needs a length"),
    (lambda: load(sales()).windows(3, **BY_TIME).last_windows(4), "leave out length="),
]


@pytest.mark.parametrize(("call", "message"), REFUSALS, ids=[message for _, message in REFUSALS])
def test_what_would_be_wrong_or_have_no_effect_is_refused(call, message):
    with pytest.raises(DataError, match=f"(?s){message}"):
        call()


def test_the_fix_for_a_missing_time_works():
    data = with_time_missing()
    with pytest.raises(DataError) as refusal:
        data.windows(1, group="store", time="date")
    fixed = eval(refusal.value.fix.partition("data = ")[2], {"data": data, "np": np})
    assert len(fixed.windows(1, **BY_TIME)) == 3 * 99 - 2


@pytest.mark.parametrize("name", ["date", "Fecha"])
@pytest.mark.parametrize("dropped", [True, False])
def test_newest_first_rows_are_refused_until_time_says_what_to_do(name, dropped, tmp_path):
    one_store(-1).rename(columns={"date": name}).to_csv(tmp_path / "a.csv", index=False)
    data = nextbatch.load(tmp_path / "a.csv", label="v", drop=name if dropped else None)
    for cut in (data.windows, lambda _, **time: data.split(0.5, 0.5, shuffle=False, **time)[0]):
        with pytest.raises(DataError, match=f"time='{name}'.*time=False"):
            cut(3)
        assert cut(3, time=name)[:][1].min() in (0, 3)
        assert cut(3, time=False)[0][1] in (99, 96)


def given_as(form, frame, folder):
    if form == "parquet":
        frame.to_parquet(folder / "a.parquet")
    elif form == "csv":
        frame.to_csv(folder / "a.csv", index=False)
    return {"frame": frame, "arrow": pa.table(frame)}.get(form, folder / f"a.{form}")


@pytest.mark.parametrize("form", ["frame", "arrow", "parquet", "csv"])
@pytest.mark.parametrize("as_text", [True, False])
def test_dropped_dates_are_found_among_many_columns_and_no_other_is_read(
    form, as_text, tmp_path, monkeypatch
):
    frame = one_store(-1).reset_index(drop=True)
    others = {f"day {number}": "word" if number % 2 else 1.5 for number in range(40)}
    frame = frame.assign(**others, notes=frame["date"].astype(str) if as_text else frame["date"])
    data = load(given_as(form, frame.drop(columns="date"), tmp_path))
    opened, for_column = [], ReadOptions.for_column

    def noted(options, names, position, as_text):
        opened.append(names[position])
        return for_column(options, names, position, as_text)

    monkeypatch.setattr(ReadOptions, "for_column", noted)
    with pytest.raises(DataError, match="'notes' goes back in time"):
        data.windows(3)
    assert opened == ["notes"]


def test_dates_in_the_names_of_folders_count_too(tmp_path):
    for day in (2, 1):
        (tmp_path / f"sold=2024-01-0{day}").mkdir()
        one_store()[["v"]].to_csv(tmp_path / f"sold=2024-01-0{day}" / "a.csv", index=False)
    data = load([tmp_path / f"sold=2024-01-0{day}" for day in (2, 1)])
    with pytest.raises(DataError, match="newest rows come first, by 'sold'"):
        data.split(0.5, 0.5, shuffle=False)


@pytest.mark.parametrize("form", ["frame", "arrow", "parquet", "series"])
@pytest.mark.parametrize("name", ["sold", None])
@pytest.mark.parametrize("make_index", [pd.date_range, pd.period_range])
def test_a_pandas_index_of_dates_counts_as_a_dropped_column(form, name, make_index, tmp_path):
    frame = pd.DataFrame({"v": np.arange(100.0)}, make_index("2024", periods=100, freq="D", name=name))

    def loaded(frame):
        if form == "series":
            return nextbatch.load(frame["v"], frame["v"])
        return pickle.loads(pickle.dumps(load(given_as(form, frame, tmp_path))))

    assert len(loaded(frame).windows(3)) == 97
    data, time = loaded(frame[::-1]), name or "index"
    for cut in (data.windows, lambda _, **time: data.split(0.5, 0.5, shuffle=False, **time)[0]):
        with pytest.raises(DataError, match=f"time='{time}'.*time=False"):
            cut(3)
        assert cut(3, time=time)[:][1].min() in (0, 3)
        assert cut(3, time=False)[0][1] in (99, 96)
    assert data.windows(3, time=time, freq="D").last_windows().column(time) == [FIRST_DAY + 99]


def test_the_levels_of_an_index_may_be_the_series_and_the_time():
    indexed = sales().set_index(["store", "date"])
    with pytest.raises(DataError, match="'date' goes back in time"):
        load(indexed).windows(3, group="store")
    expected = as_lists(load(sales()).windows(3, **BY_TIME))
    assert as_lists(load(indexed).windows(3, **BY_TIME)) == expected
    assert as_lists(load([indexed[:70], indexed[70:]]).windows(3, **BY_TIME)) == expected


@pytest.mark.parametrize("form", ["frame", "parquet", "csv"])
@pytest.mark.parametrize("features", [["v"], ["v", "day", "clock"]])
def test_the_day_and_the_time_of_day_may_be_two_columns(form, features, tmp_path):
    hours = np.random.default_rng(0).permutation(np.delete(np.arange(100), 50))
    moments = pd.DatetimeIndex(FIRST_DAY + hours.astype("m8[h]"))
    frame = pd.DataFrame({"v": hours, "day": moments.date, "clock": moments.time})
    data = nextbatch.load(given_as(form, frame, tmp_path), label="v", features=features)
    with pytest.raises(DataError, match="time of day has a column of its own"):
        data.windows(3, time="day")
    assert data.windows(3, time=["day", "clock"], freq="h")[:][1].tolist() == [*range(3, 50), *range(54, 100)]
    frame.loc[7, "clock"] = None
    with pytest.raises(DataError, match="has no value") as refusal:
        load(frame).windows(3, time=["day", "clock"])
    assert len(eval(refusal.value.fix.partition("data = ")[2], {"data": load(frame), "np": np})) == 98


def test_dates_need_to_be_in_order_only_in_one_column_and_within_each_series_and_file(any_pieces, tmp_path):
    frame = sales().sort_values("v")
    assert len(load(frame).windows(3, group="store")) == 3 * 97
    assert len(load(frame.assign(born=sales(seed=1)["date"].to_numpy())).windows(3, group="store")) == 3 * 97
    for store, rows in frame.groupby("store"):
        rows.to_csv(tmp_path / f"{store}.csv", index=False)
    assert len(load(tmp_path / "*.csv").windows(3)) == 3 * 97
    assert len(load(frame).split(0.5, 0.5, shuffle=False)[0]) == 150
    with pytest.raises(DataError, match=r"(?s)row 100.*group="):
        load(frame.assign(exported=date(2025, 1, 1))).windows(3)


@pytest.mark.parametrize("stores", [2, 24])
def test_series_that_take_turns_are_not_mixed(any_pieces, stores):
    frame = sales(stores, days=20).sort_values(["date", "store"])
    data = load(frame.assign(store=frame["store"] + 1)[["date", "store", "v"]])
    with pytest.raises(DataError, match=r"(?s)row 1: .*same 'date'.*group=.*time=False"):
        data.windows(3)
    assert len(data.windows(3, group="store")) == stores * 17
    assert len(data.windows(3, time=False)) == stores * 20 - 3


def test_nor_are_those_that_group_leaves_together():
    frame = sales(4).sort_values(["date", "store"]).assign(region=lambda rows: rows["store"] // 2)
    with pytest.raises(DataError, match="all that tell them apart"):
        load(frame).windows(3, group="region")


CLOCKS = {"colons": "{:02}:00".format, "dots": "{:02}.00.00".format, "hours": int, "from 1": lambda h: h + 1}


@pytest.mark.parametrize("form", ["frame", "csv"])
@pytest.mark.parametrize("features", [["v"], ["v", "clock"]])
@pytest.mark.parametrize("clock", CLOCKS)
def test_a_time_of_day_tells_the_rows_of_one_date_apart(clock, features, form, tmp_path):
    def windows(day, hour):
        frame = pd.DataFrame({"date": FIRST_DAY + day, "clock": map(CLOCKS[clock], hour), "v": 0.5})
        return nextbatch.load(given_as(form, frame, tmp_path), label="v", features=features).windows(3)

    day, hour = np.divmod(np.arange(100), 24)
    assert len(windows(day, hour)) == 97
    with pytest.raises(DataError, match="take turns"):
        windows(day.repeat(2), hour.repeat(2))


def test_opening_hours_are_hours_if_they_are_named_so():
    day, hour = np.divmod(np.arange(60), 12)
    assert len(load(pd.DataFrame({"date": FIRST_DAY + day, "hour": 8 + hour, "v": 0.5})).windows(3)) == 57


@pytest.mark.parametrize(
    ("start", "count", "freq"),
    [("2015-01-01", 60, "MS"), ("2015-01-31", 36, "ME"), ("2024-02-01", 29, "D"), ("2020-01-01", 900, "B")],
)
def test_a_year_of_two_digits_is_never_read_as_the_day(start, count, freq):
    days = pd.date_range(start, periods=count, freq=freq)
    with pytest.raises(DataError, match="year seems to come first"):
        nextbatch.load(pd.DataFrame({"date": days.strftime("%y-%m-%d")}))
    for day_format in ["%d.%m.%y", "%m/%d/%y"] * (freq != "MS"):  # the first of a month needs dayfirst=
        data = nextbatch.load(pd.DataFrame({"date": days.strftime(day_format)}))
        assert (data.column("date") == days).all()


def test_months_with_a_point_are_not_sorted_as_fractions(write):
    months = pd.date_range("2020-01-01", periods=24, freq="MS").strftime("%m.%Y")
    with pytest.raises(DataError, match="read as fractions"):
        load(write("m,v\n" + "".join(f"{month},1\n" for month in months))).windows(3, time="m")


def test_a_night_is_not_sorted_by_its_clock():
    def by_clock(*hours):
        return load(pd.DataFrame({"t": [f"{hour}:00" for hour in hours], "v": hours})).windows(2, time="t")

    with pytest.raises(DataError, match=r"row 2: .*passes midnight"):
        by_clock(22, 23, 0, 1)
    assert as_lists(by_clock(23, 1, 0)) == [([0, 1], [23])]


def test_a_few_repeated_dates_are_one_series():
    assert len(load(one_store().iloc[[0, 1, 1, *range(2, 100)]]).windows(3)) == 98


@pytest.mark.parametrize("form", ["frame", "parquet", "csv"])
@pytest.mark.parametrize("features", [["v"], ["v", "date"]])
def test_days_written_as_one_number_are_dates(form, features, tmp_path):
    frame = one_store(-1).assign(date=lambda rows: rows["date"].dt.strftime("%Y%m%d").astype(int))
    data = nextbatch.load(given_as(form, frame, tmp_path), label="v", features=features)
    with pytest.raises(DataError, match="'date' goes back in time"):
        data.windows(3)
    with pytest.raises(DataError, match="newest rows come first"):
        data.split(0.5, 0.5, shuffle=False)
    for time in "date", data.column("date"):  # the ends of the months are no gaps
        assert data.windows(3, time=time, freq="D")[:][1].tolist() == list(range(3, 100))


@pytest.mark.parametrize("other", [20240230, 20241301, 20240100, 20240101.5])
def test_other_numbers_of_eight_digits_are_not(other):
    frame = pd.DataFrame({"id": [*range(20240128, 20240101, -1), other], "v": 0.5})
    assert len(nextbatch.load(frame, label="v", features=["v", "id"]).windows(3)) == 25


@pytest.mark.parametrize("form", ["frame", "parquet", "csv"])
@pytest.mark.parametrize("is_dropped", [False, True])
@pytest.mark.parametrize(
    ("name", "first", "step"),
    [("Year", 1950, 1), ("unix", 1_700_000_000, 60), ("created_at", 1_700_000_000_000, 1)],
)
def test_years_and_timestamps_count_as_dates(form, is_dropped, name, first, step, tmp_path):
    frame = pd.DataFrame({name: first + step * np.arange(40), "v": np.arange(40)})

    def loaded(rows):
        features = ["v"] if is_dropped else ["v", name]
        return nextbatch.load(given_as(form, rows, tmp_path), label="v", features=features)

    assert len(loaded(frame).windows(3)) == 37
    data = loaded(frame[::-1].reset_index(drop=True))
    with pytest.raises(DataError, match=f"'{name}' goes back in time"):
        data.windows(3)
    with pytest.raises(DataError, match=f"newest rows come first, by '{name}'"):
        data.split(0.5, 0.5, shuffle=False)
    assert data.windows(3, time=name)[:][1].tolist() == list(range(3, 40))
    assert data.windows(3, time=False)[0][1] == 36


@pytest.mark.parametrize(
    "column",
    [
        {"time_to_failure": np.arange(40)[::-1]},
        {"account": 1_700_000_000 - np.arange(40)},
        {"altitude": 2000 - np.arange(40)},
        {"remaining_time": 2000 - np.arange(40)},
        {"response_time_ns": 4e8 + np.arange(40) % 7},
        {"year_built": 1950 + np.arange(40) % 7},
        {"year": 1950 + np.arange(40) // 12},
    ],
)
def test_other_numbers_say_nothing_about_the_order(column):
    data = load(pd.DataFrame(column | {"v": np.arange(40)}))
    assert data.windows(3)[:][1].tolist() == list(range(3, 40))
    assert data.split(0.5, 0.5, shuffle=False)[0][:][1].tolist() == list(range(20))


@pytest.mark.parametrize("form", ["frame", "parquet", "csv"])
@pytest.mark.parametrize(
    ("name", "first"),
    [("Year", 1950), ("timestamp", 1_700_000_000), ("unixTime_ms", 1_700_000_000_000), ("sent_at", 4e8)],
)
def test_windows_over_unsorted_years_or_timestamps_are_refused(form, name, first, tmp_path):
    order = np.random.default_rng(0).permutation(40)
    data = nextbatch.load(
        given_as(form, pd.DataFrame({name: first + order, "v": order}), tmp_path), label="v"
    )
    with pytest.raises(DataError, match=f"'{name}' goes back in time"):
        data.windows(3)
    assert data.windows(3, time=name)[:][1].tolist() == list(range(3, 40))
    assert data.windows(3, time=False)[:][1].tolist() == order[3:].tolist()
    assert data.split(0.5, 0.5, shuffle=False)[0][:][1].tolist() == order[:20].tolist()


def test_years_that_start_again_for_each_series_need_their_group():
    frame = pd.DataFrame({"land": np.repeat([1, 2], 10), "year": np.tile(np.arange(2000, 2010), 2)})
    data = nextbatch.load(frame.assign(v=np.arange(20)), label="v")
    with pytest.raises(DataError, match="with group= if there are several series"):
        data.windows(3)
    assert data.windows(3, group="land")[:][1].tolist() == [*range(3, 10), *range(13, 20)]


def test_one_timestamp_in_order_is_enough_beside_unsorted_ones():
    steps = np.arange(40)
    frame = pd.DataFrame({"joined_at": 1_600_000_000 + steps % 7, "ts": 1_700_000_000 + steps, "v": steps})
    assert nextbatch.load(frame, label="v").windows(3)[:][1].tolist() == list(range(3, 40))


def test_a_rising_timestamp_does_not_vouch_against_the_dates():
    data = load(one_store(-1).assign(scraped_at=1_700_000_000 + np.arange(100)))
    with pytest.raises(DataError, match="'date' goes back in time"):
        data.windows(3)
    with pytest.raises(DataError, match="newest rows come first"):
        data.split(0.5, 0.5, shuffle=False)


def test_the_fixes_for_falling_years_lead_to_the_months():
    months = np.arange(36)[::-1]
    data = load(pd.DataFrame({"year": 2020 + months // 12, "month": 1 + months % 12, "v": months}))
    with pytest.raises(DataError, match="time='year'"):
        data.windows(3)
    with pytest.raises(DataError, match=r'time=12 \* data.column\("year"\)'):
        data.windows(3, time="year")
    windows = data.windows(3, time=12 * data.column("year") + data.column("month"))
    assert windows[:][1].tolist() == list(range(3, 36))


def test_files_of_periods_have_to_be_in_order_or_a_split_would_train_on_the_future(any_pieces, tmp_path):
    frame = one_store()
    for month, rows in frame.groupby(frame["date"].dt.strftime("%b")):
        rows.to_csv(tmp_path / f"{month}.csv", index=False)
    with pytest.raises(DataError, match=r"Feb\.csv, line 2: .*goes back in time"):
        load(tmp_path / "*.csv").windows(3)
    assert len(load([tmp_path / "Jan.csv", tmp_path / "Mar.csv"]).windows(3)) == 2 * 28


# Several horizons.


def test_each_horizon_has_every_label_column():
    frame = sales().assign(w=lambda rows: -rows["v"])
    windows = nextbatch.load(frame, label=["v", "w"], features="v").windows(4, [1, 3, 40], **BY_TIME)
    assert "int64 (n, 3, 2)" in repr(windows)
    x, y = joined(windows.batches(50, model=Spec((None, 4, 1), (None, 3, 2), "mse")))
    same(y, (x[:, -1] + [1, 3, 40])[..., None] * [1, -1])
    with pytest.raises(ShapeError, match=r"\(3, 2\)"):
        windows.batches(50, model=Spec((None, 4, 1), (None, 2), "mse"))


def test_the_classes_of_three_steps_are_not_taken_for_three_probabilities():
    windows = nextbatch.load(np.zeros((12, 1)), list("uvw") * 4).windows(2, [1, 2, 3])
    with pytest.raises(ShapeError, match="a label for each of 3 steps"):
        windows.arrays(model=Spec((None, 2, 1), (None, 3), "categorical_crossentropy"))


def test_the_model_is_held_against_every_horizon():
    labels = np.append(np.arange(30) % 3, 3)  # only the last horizon of the last window sees the 3
    windows = nextbatch.load(np.zeros((31, 1)), labels).windows(2, [1, 2])
    assert windows.arrays(model=Spec((None, 2, 1), (None, 2, 4), "categorical_crossentropy"))[1].shape == (
        28,
        2,
        4,
    )
    same(windows.arrays(one_hot=True)[1].argmax(axis=2), windows[:][1])
    with pytest.raises(ShapeError, match="from 0 to 3"):
        windows.batches(4, model=Spec((None, 2, 1), (None, 2, 3), "sparse_categorical_crossentropy"))


@pytest.mark.parametrize(("horizon", "output"), [(range(1, 8), 1), (range(1, 8), 3), (1, 7), ([1], 7)])
def test_the_fix_for_an_output_of_another_width_names_the_horizon(horizon, output):
    data, model = load(one_store()), Spec((None, 4, 1), (None, output), "mse")
    with pytest.raises(ShapeError, match="horizon=") as refusal:
        data.windows(4, horizon).batches(8, model=model)
    horizon = eval(str(refusal.value).partition("horizon=")[2].partition(")`")[0])
    assert data.windows(4, horizon).next_batch(8, model=model)[1].shape == (8, output)


# The last windows.


def test_the_rest_of_a_mask_has_the_newest_rows_though_no_window_reaches_them():
    frame = sales().query("store < 2 or v >= 2095")  # too young for a window with labels
    windows = load(frame).windows(4, range(1, 8), stride=25, **BY_TIME)
    train, validation = windows.split(windows.column("date") < FIRST_DAY + 50)
    assert validation.last_windows().column("v").tolist() == [99, 1099, 2099]
    assert train.last_windows().column("v").tolist() == [35, 1035]
    _, others = windows.split(windows.column("store") == 0)
    assert others.last_windows().column("v").tolist() == [1099, 2099]


def test_the_last_windows_end_with_each_series_and_have_the_training_statistics(tmp_path):
    frame = sales().query("v < 2090")
    train, validation = load(frame, scale="minmax").windows(30, range(1, 8), **BY_TIME).split(0.5, 0.5)
    highest = train.column("v").max()
    train.recipe.save(tmp_path / "recipe.json")
    newest = frame.sort_values("date").groupby("store").tail(30)[::-1]
    served = nextbatch.load(newest, like=tmp_path / "recipe.json").last_windows(30, **BY_TIME)
    for last in (validation.last_windows(), served):
        x, y = next(iter(last.batches(10, model=Spec((None, 30, 1), (None, 7), "mse"))))
        assert y is None
        np.testing.assert_allclose(x[..., 0] * highest, np.add.outer([70, 1070, 2060], range(30)), 1e-6)
        assert last.column("store").tolist() == [0, 1, 2]
        assert (last.column("date") == FIRST_DAY + np.array([99, 99, 89])).all()
    assert train.last_windows().column("v").max() == highest


def test_a_series_with_a_gap_near_its_end_gets_no_stale_window():
    windows = load(sales().query("v != 1097")).windows(5, **BY_TIME)
    with pytest.raises(DataError, match=r"(?s)has only 2 .*1 of 3 series.*drop_short=True"):
        windows.last_windows()
    assert windows.last_windows(drop_short=True).column("store").tolist() == [0, 2]


# Beyond memory.


@pytest.mark.parametrize("keys", [np.arange(5000) % 3, np.arange(5000)[::-1], np.arange(5000) * 7919 % 601])
def test_sorting_in_buckets_is_a_stable_sort(keys, monkeypatch):
    monkeypatch.setattr(sorting, "_SORTED_AT_ONCE", 100)
    in_order, places = sorting.sorted_by(keys, [np.arange(5000)], Resources())
    same(places, keys.argsort(kind="stable"))
    same(in_order, np.sort(keys))


@pytest.mark.parametrize("route", ["in memory", "copied in order", "row by row"])
def test_shuffled_files_give_the_same_windows_to_ranks_and_after_a_resume(route, tmp_path, monkeypatch):
    monkeypatch.setattr(reordered_rows, "_BUCKET_BYTES", 30_000)
    if route == "copied in order":
        monkeypatch.setattr(csv_source, "SMALLEST_SEGMENT", 0)
    sales(stores=12, days=900).to_csv(tmp_path / "a.csv", index=False)

    def train():
        memory = "1GB" if route == "in memory" else "10KB"
        data = load(tmp_path / "a.csv", scale=2, memory=memory, cache_dir=tmp_path / "cache")
        return data.windows(4, [1, 2, 60], **BY_TIME).split(0.8, 0.2)[0]

    loaders = [train().batches(50, seed=0, shard=(rank, 2)) for rank in (0, 1)]
    x, y = joined(batch for loader in loaders for batch in loader)
    same(np.sort(2 * x[:, 0, 0]), np.add.outer(1000 * np.arange(12), np.arange(720 - 63)).ravel())
    same(2 * x[..., 0], 2 * x[:, 0] + np.arange(4))
    same(y, 2 * x[:, -1] + [1, 2, 60])
    same(np.sort(train().column("v"), axis=0), np.sort(y, axis=0))
    names = [entry.name for entry in Cache(Resources(cache_dir=tmp_path / "cache")).entries()]
    assert sum("rows in order" in name for name in names) == (route == "copied in order")

    batches = iter(loaders[0])
    next(batches)
    resumed = pickle.loads(pickle.dumps(train())).batches(50, seed=0, shard=(0, 2))
    resumed.load_state_dict(loaders[0].state_dict())
    same(joined(resumed)[1], joined(batches)[1])
    with pytest.raises(DataError, match="other data or options"):
        train().subset(slice(1, None)).batches(50).load_state_dict(resumed.state_dict())


def test_far_labels_are_read_without_the_rows_between(tmp_path, monkeypatch):
    np.save(tmp_path / "a.npy", np.arange(20_000)[:, None].repeat(2, axis=1))
    windows = nextbatch.load(tmp_path / "a.npy", label=-1, memory="1KB").windows(3, [1, 2, 5000, 5001, 9000])
    counts, reader = [], stored_source.StoredSource.reader
    monkeypatch.setattr(
        stored_source.StoredSource,
        "reader",
        lambda self, rows, *rest: counts.append(len(rows)) or reader(self, rows, *rest),
    )
    assert windows[[700, 10]][1].tolist() == [[703, 704, 5702, 5703, 9702], [13, 14, 5012, 5013, 9012]]
    assert sum(counts) == 2 * (3 + 5)


# With the other ways to prepare data.


def test_several_horizons_are_scaled_by_the_past_decoded_and_weighted_by_their_first_label():
    frame = sales().assign(weight=lambda rows: rows["v"] + 1)
    data = load(frame, scale_label="minmax", weight="weight")
    train, validation = data.windows(3, [2, 4], **BY_TIME).split(0.5, 0.5)
    _, y, weights = next(iter(validation.batches(1000, model=Spec((None, 3, 1), (None, 2), "mse"))))
    np.testing.assert_allclose(y, validation.column("v") / 2049, 1e-6)
    same(weights, validation.column("v")[:, 0] + 1)
    last = validation.last_windows()
    assert len(last[:]) == 2
    for part in (train, last):
        np.testing.assert_allclose(part.recipe.decode(y), validation.column("v"), 1e-6)


def test_the_last_windows_decode_a_class_for_each_horizon():
    windows = nextbatch.load(np.zeros((9, 1)), list("abcabcabc")).windows(2, [1, 2, 3])
    assert windows.last_windows().recipe.decode([[2, 0, 1]]).tolist() == [["c", "a", "b"]]


def test_the_example_beats_the_naive_forecast_and_forecasts_the_week_that_the_file_lacks():
    example = run_example("forecast_many_series.py")
    assert example["error"] < 0.9 * example["naive_error"]
    withheld = example["sales"][:, example["DAYS"] :]
    assert example["stores"].tolist() == [f"store {store:02}" for store in range(30)]
    assert abs(example["future"] - withheld).mean() < example["naive_error"]


@pytest.mark.parametrize(("form", "dayfirst"), [("%d/%m/%Y", True), ("%m/%d/%Y", False)])
def test_dropped_dates_count_though_they_leave_day_and_month_open(tmp_path, form, dayfirst):
    months = pd.date_range("2015", periods=40, freq="MS").strftime(form)
    frame, path = pd.DataFrame({"date": months, "sales": np.arange(40) % 7}), tmp_path / "sales.csv"
    frame.to_csv(path, index=False)
    assert len(nextbatch.load(path, drop="date").windows(3)) == 38
    frame[::-1].to_csv(path, index=False)
    data = nextbatch.load(path, drop="date")
    with pytest.raises(DataError, match="goes back in time"):
        data.windows(3)
    with pytest.raises(DataError, match="newest rows come first"):
        data.split(0.8, 0.2, shuffle=False)
    windows = nextbatch.load(path, drop="date", dayfirst=dayfirst).windows(3, time="date")
    assert windows[0][0].tolist() == [[0], [1], [2]]


def test_a_y_that_is_the_tables_own_column_is_only_for_forecasts():
    frame = pd.DataFrame({"a": np.arange(9.0) % 4, "price": np.arange(9.0)})
    for table in frame, pl.from_pandas(frame):
        data = nextbatch.load(table, table["price"])
        with pytest.raises(DataError, match="'price' is both a label and a feature"):
            data.batches(3)
        assert "given its answer" in str(nextbatch.check(data, model=Spec((None, 2))))
        with pytest.raises(DataError, match="given its answer"):
            data.windows(3, horizon=0)
        assert data.windows(3).next_batch(1, shuffle=False)[1].tolist() == [3]
        for y, options in (table["price"] + 1, {}), (table["price"], {"drop": "price"}), (table, {}):
            assert len(nextbatch.load(table, y, **options).next_batch(3)[0]) == 3
