"""Every column comes from the data as it was loaded, or the error says that it changed."""

import gzip
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import joined, same, whole

import nextbatch
from nextbatch import DataError, ShapeError, Spec

WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path),
}


def visits(first=0):
    patient = first + np.arange(200) // 10
    return pd.DataFrame({"patient": patient, "value": patient + 0.5, "ward": [f"w{n % 7}" for n in patient]})


@pytest.mark.parametrize("form", WRITERS)
def test_a_glob_is_not_searched_again(form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    WRITERS[form](visits(100), "b.data")
    WRITERS[form](visits(200), "c.data")
    data = nextbatch.load("*.data", features="value")
    WRITERS[form](visits(0), "a.data")
    monkeypatch.chdir(tmp_path.parent)
    for same_data in (data, pickle.loads(pickle.dumps(data))):
        same(same_data.column("patient") + 0.5, data[:][0][:, 0])


@pytest.mark.parametrize("form", WRITERS)
@pytest.mark.parametrize(
    "use",
    [
        lambda data: data.column("patient"),
        lambda data: data.split(0.5, 0.5, group="patient"),
        lambda data: data.split(0.5, 0.5, stratify="ward"),
        lambda data: data.windows(2, group="patient"),
    ],
)
def test_a_file_that_was_sorted_meanwhile_is_refused(form, use, tmp_path):
    WRITERS[form](visits(), tmp_path / "a.data")
    data = nextbatch.load(tmp_path / "a.data", features="value")
    WRITERS[form](visits()[::-1], tmp_path / "a.data")
    with pytest.raises(DataError, match="changed since it was loaded"):
        use(data)


def test_an_unpacked_file_outlives_its_archive(write):
    path = write(gzip.compress(b"id,v\n7,1\n8,2\n"), "a.csv.gz")
    data = nextbatch.load(path, drop="id")
    path.write_bytes(gzip.compress(b"id,v\n9,3\n"))
    same(data.column("id"), [7, 8])


def test_a_dropped_column_is_read_under_the_same_header(write):
    data = nextbatch.load(write("y,5,3\n1,4,7\n0,2,9\n1,8,1\n"), label="y", drop="3")
    same(data.column("3"), [7, 9, 1])


def test_a_sort_of_the_frame_moves_no_patient_between_parts():
    frame = visits()
    data = nextbatch.load(frame, features="value")
    frame.sort_values("ward", inplace=True)
    frame.loc[:, "patient"] = 0
    train, validation = (set(part[:][0][:, 0]) for part in data.split(0.8, 0.2, group="patient"))
    assert len(train) == 16
    assert not train & validation


@pytest.mark.parametrize(
    "table",
    [
        lambda columns: pd.DataFrame(columns, copy=False),
        pl.DataFrame,
        pl.LazyFrame,
        pa.table,
        pa.record_batch,
        lambda columns: [pl.DataFrame(columns)[:5], pl.DataFrame(columns)[5:]],
    ],
)
@pytest.mark.parametrize(
    "options", [{"drop": ["id", "day", "name"]}, {"hash": {"id": 3}, "drop": ["day", "name"]}]
)
def test_a_table_that_shares_an_array_is_not_reached_by_changes_to_it(table, options):
    columns = {
        "id": np.arange(9),
        "day": np.arange(9).astype("M8[ms]"),
        "name": list("abcdefghi"),
        "v": np.ones(9),
    }
    data = nextbatch.load(table(columns), **options)
    for name in ("id", "day"):
        columns[name][:] = columns[name][::-1].copy()
    assert list(map(int, data.column("id"))) == list(range(9))
    same(data.column("day"), np.arange(9).astype("M8[ms]").astype("M8[us]"))
    assert pickle.loads(pickle.dumps(data)).column("name").tolist() == list("abcdefghi")


def test_a_dropped_column_beside_labels_and_text_options():
    frame = pd.DataFrame({"zip": ["007", "008"], "code": ["01", "02"], "v": [1, 2]})
    data = nextbatch.load(frame, [0, 1], text=[0, "code"], drop="code")
    assert data.column("code").tolist() == ["01", "02"]


@pytest.mark.parametrize("mapped", [False, True])
def test_a_new_loader_measures_a_changed_array_again(mapped, tmp_path):
    x = np.arange(200).reshape(100, 2)
    if mapped:
        np.save(tmp_path / "x.npy", x)
        x = np.load(tmp_path / "x.npy", mmap_mode="r+")
    data = nextbatch.load(x)
    part, _ = data.split(0.9, 0.1)
    for one in (data, part):
        one.batches(4, dtype="uint8")
    x *= 10
    for call in (data.batches, part.batches, data.next_batch):
        with pytest.raises(DataError, match="uint8"):
            call(4, dtype="uint8")
    same(whole(data, dtype="int16")[0], x)


def test_statistics_and_the_recipe_follow_the_arrays():
    x = np.arange(20.0)[:, None]
    train, validation = nextbatch.load(x, scale="minmax").split(0.5, 0.5, shuffle=False)
    before = whole(validation)[0]
    x *= 100
    same(whole(validation)[0], before)
    same(nextbatch.load([[900.0]], like=train.recipe)[0][0], [1])


def test_changed_labels_are_checked_and_balanced_again():
    y = np.arange(100) // 90
    data = nextbatch.load(np.zeros((100, 1), np.float32), y)
    model = Spec((None, 1), (None, 2), "sparse_categorical_crossentropy")
    data.batches(10, balance=True, model=model)
    y[:] = y[::-1].copy()
    assert joined(data.batches(10, balance=True))[1].sum() == 50
    y += 1
    with pytest.raises(ShapeError):
        data.batches(10, model=model)


def test_kept_windows_and_states_follow_the_arrays():
    x = np.arange(10.0)[:, None]
    windows = nextbatch.load(x).windows(2)
    same(whole(windows)[0][0, :, 0], [0, 1])
    x += 5
    same(whole(windows)[0][0, :, 0], [5, 6])
    state = windows.batches(2).state_dict()
    x += 5
    with pytest.raises(DataError, match="content"):
        windows.batches(2).load_state_dict(state)


@pytest.mark.parametrize(
    ("options", "value", "words"),
    [
        ({"label": 1}, 0.5, "int64 cannot"),
        ({"label": 1, "classes": "sorted"}, 7, "changed since"),
        ({"one_hot": [1]}, 7, "changed since"),
        ({"missing": "drop"}, np.nan, "changed since"),
    ],
)
def test_a_change_that_does_not_suit_what_load_settled_is_refused(options, value, words):
    x = np.arange(20.0).reshape(10, 2) % 3
    data = nextbatch.load(x, **options)
    x[4, 1] = value
    with pytest.raises(DataError, match=words):
        data.batches(4)


def test_arrays_that_have_not_changed_are_not_measured_again():
    data = nextbatch.load(np.arange(20.0)[:, None], scale="standard")
    data.batches(4)
    recipe = data.recipe
    data.batches(4)
    assert data.recipe is recipe


def test_next_batch_keeps_no_statistics_from_before_a_change():
    x = np.arange(40.0).reshape(20, 2)
    data = nextbatch.load(x, scale="minmax")
    data.next_batch(4)
    x *= 10
    assert [data.next_batch(40, dtype=dtype)[0].max() for dtype in ("float64", None)] == [1, 1]


def test_a_column_of_an_array_is_not_cut_to_what_it_held_before():
    x = np.arange(4.0).reshape(2, 2)
    data = nextbatch.load(x)
    data.column(0)
    x += 0.5
    same(data.column(0), [0.5, 2.5])


@pytest.mark.parametrize(
    "by_group", [lambda data: data.split(0.5, 0.5, group=0)[0], lambda data: data.windows(2, group=0)]
)
def test_groups_of_an_array_that_was_shuffled_are_refused(by_group):
    x = np.column_stack([np.arange(200) // 10, np.arange(200)])
    grouped = by_group(nextbatch.load(x, drop=0))
    np.random.default_rng(0).shuffle(x)
    with pytest.raises(DataError, match="changed since"):
        grouped.batches(8)
    assert f"Dataset of {len(grouped)} " in repr(grouped)


def test_a_dropped_column_that_arrow_cannot_copy_does_not_stop_the_load():
    frame = pl.DataFrame({"a": [1.0, 2.0], "tags": [["a"], ["b", "c"]], "more": [{"k": 1}, {"k": 2}]})
    same(nextbatch.load(frame.to_arrow(compat_level=pl.CompatLevel.newest()), features="a")[:][0], [[1], [2]])
