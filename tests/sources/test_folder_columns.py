"""`key=value` folders as columns."""

import pickle
import shutil
from pathlib import Path

import duckdb
import fsspec
import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import joined, read, same, whole

import nextbatch
from nextbatch import DataError, NextbatchWarning

FRAME = pd.DataFrame(
    {
        "a": np.arange(24) / 2,
        "word": ["p", "q", "r"] * 8,
        "y": [0, 1] * 12,
        "year": np.repeat([9, 10], 12),
        "site": np.tile(np.repeat(["a/b=c", "né 5%"], 6), 2),
    }
)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def partitioned(writer, frame=FRAME, keys=("year", "site")):
    if writer == "pyarrow":
        frame.to_parquet("table", partition_cols=list(keys))
    elif writer == "polars":  # its files hold the keys too
        pl.from_pandas(frame).write_parquet("table", partition_by=list(keys))
    else:
        duckdb.from_df(frame).query("f", f"COPY f TO 'table' (FORMAT csv, PARTITION_BY ({', '.join(keys)}))")
    return "table"


def make(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)


@pytest.mark.parametrize("writer", ["pyarrow", "polars", "csv"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"label": "y", "scale": "standard"},
        {"label": "site"},
        {"label": -1, "drop": [3, "word"]},
        {"label": ["year", "y"], "features": ["site", "a"]},
        {"features": ["year"]},
        {"features": "site", "label": "y"},
        {"features": {"one": ["a", "year", "y"], "two": "site"}},
        {"drop": ["year", "site"]},
        {"text": "year", "hash": {"site": 1000}},
        {"one_hot": True, "memory": 100},
    ],
    ids=str,
)
def test_a_partitioned_table_is_the_table_that_was_written(writer, options):
    data, expected = nextbatch.load(partitioned(writer), **options), nextbatch.load(FRAME, **options)
    assert data.features == expected.features
    assert data.categories == expected.categories
    for found in (data, pickle.loads(pickle.dumps(data)), nextbatch.load("table", like=expected)):
        np.testing.assert_equal(found[:], expected[:])
    np.testing.assert_equal(list(data.batches(5, seed=1)), list(expected.batches(5, seed=1)))
    for name in FRAME:
        assert data.column(name).tolist() == expected.column(name).tolist()


@pytest.mark.parametrize("writer", ["pyarrow", "csv"])
def test_a_dropped_key_makes_groups_and_rows_keep_their_places(writer):
    data = nextbatch.load(partitioned(writer), drop="site", label="y")
    parts = data.split(0.5, 0.5, group="site", seed=0)
    assert sorted(tuple(set(part.column("site"))) for part in parts) == [("a/b=c",), ("né 5%",)]
    assert len(data.windows(3)) == 4 * len(nextbatch.load(FRAME[:6], label="y").windows(3))
    with pytest.raises(DataError, match=r"year=9.*, (line 3|row 1)"):
        nextbatch.load("table", label="y", classes=[0])


@pytest.mark.parametrize("writer", ["pyarrow", "csv"])
def test_the_null_partition_is_missing(writer):
    frame = pd.DataFrame({"a": [1.0, 2, 3, 4, 5], "n": pd.array([1, 3, 3, None, None], "Int64")})
    path = partitioned(writer, frame, ["n"])
    same(read(path)[0][:, 1], [1, 3, 3, np.nan, np.nan])
    same(read(path, missing="mean")[0][3:, 1], [7 / 3] * 2, np.float32)
    same(read(path, missing="drop")[0][:, 0], [1, 2, 3])


def test_a_key_has_the_type_that_a_cell_would_have():
    make(
        {
            f"t/day=1970-01-0{n + 2}/ok={ok}/rate=0.{n}5/a.csv": "a;b\n1,5;2\n"
            for n, ok in enumerate(["false", "true"])
        }
    )
    same(read("t", decimal=",")[0], [[1.5, 2, 86400, 0, 0.05], [1.5, 2, 172800, 1, 0.15]], np.float32)
    make({"u/day=01%2F02%2F1970/a.csv": "a\n1\n"})
    with pytest.raises(DataError, match=r"day=01%2F02.*ambiguous") as caught:
        nextbatch.load("u")
    same(read("u", **caught.value.fix.options[0])[0], [[1, 31 * 86400]])


def test_the_order_of_dates_in_a_key_is_kept_for_other_data():
    make({"train/day=13%2F02%2F1970/a.csv": "a\n1\n", "test/day=01%2F02%2F1970/a.csv": "a\n1\n"})
    same(read("test", like=nextbatch.load("train"))[0], [[1, 31 * 86400]])


def test_a_name_in_an_option_still_marks_a_header_of_words():
    make({f"t/k={key}/a.csv": "owner,pet\nann,cat\nbob,dog\n" for key in (1, 2)})
    assert nextbatch.load("t", label="pet", drop="k").features == ["owner"]
    make({f"u/k={key}/a.csv": "0,pet\n1,2\n3,4\n" for key in (1, 2)})
    assert nextbatch.load("u", label="pet", drop="k").features == ["0"]


def test_files_without_a_header_or_without_rows():
    make({"t/k=a/0.csv": "1,2\n3,4\n", "t/k=b/0.csv": "", "t/k=c/0.csv": "5,6\n"})
    assert [array.tolist() for array in read("t", label="k")] == [[[1, 2], [3, 4], [5, 6]], [0, 0, 1]]
    make({"u/k=1/0.csv": "a\n1\n", "u/k=none/0.csv": "a\n", "u/k=7/0.csv": "a\n2\n"})
    same(read("u")[0], [[1, 1], [2, 7]])
    for key, values in {"1": [1.0], "2": [], "3": [2.0]}.items():
        Path(f"v/k={key}").mkdir(parents=True)
        pd.DataFrame({"a": np.array(values)}).to_parquet(f"v/k={key}/0.parquet")
    same(read("v")[0], [[1, 1], [2, 3]])


def test_one_partition_is_served_like_the_whole():
    train = nextbatch.load(partitioned("pyarrow"), label="y", scale="standard")
    (last,) = Path("table/year=10").glob("site=n*")
    for part in (last, next(last.iterdir()), f"{last}/*.parquet"):
        np.testing.assert_equal(read(part, like=train), train[18:])
    assert nextbatch.load("table/year=10", label="y").features == ["a", "word", "site"]
    assert nextbatch.load(["table/year=9", "table/year=10"], label="y").features == train.features


def test_a_state_knows_the_values_of_the_keys():
    make({"t/k=1/0.csv": "a\n1\n", "t/k=2/0.csv": "a\n2\n"})
    state = nextbatch.load("t").batches(1).state_dict()
    shutil.copytree("t", "copy")
    nextbatch.load("copy").batches(1).load_state_dict(state)
    Path("t/k=2").rename("t/k=3")
    with pytest.raises(DataError, match="the data's content"):
        nextbatch.load("t").batches(1).load_state_dict(state)


@pytest.mark.parametrize("options", [{"label": "y"}, {"label": -1, "drop": -2}])
def test_a_pattern_keeps_its_columns_and_says_what_it_leaves_out(options):
    pattern = partitioned("csv") + "/*/*/*.csv"
    with pytest.warns(NextbatchWarning, match="columns 'year', 'site', which a pattern") as caught:
        data = nextbatch.load(pattern, **options)
    np.testing.assert_equal(whole(data), whole(nextbatch.load(FRAME[["a", "word", "y"]], **options)))
    quiet = nextbatch.load(pattern, **options | caught[0].message.fix.options[0])
    loader, resumed = data.batches(5), quiet.batches(5)
    resumed.load_state_dict(loader.state_dict())
    np.testing.assert_equal(joined(resumed), joined(loader))
    assert quiet.column("year").tolist() == FRAME["year"].tolist()


def test_a_pattern_gives_the_keys_that_options_name():
    same(read(partitioned("csv") + "/**/*.csv", features=["a"], label="year")[1], FRAME["year"])


def test_a_key_that_is_the_same_for_all_files_is_no_loss():
    make({"lr=0.1/a.csv": "a\n1\n", "lr=0.1/b=2.csv": "a\n2\n"})
    for place in ("lr=0.1", "lr=0.1/*.csv"):
        same(read(place)[0], [[1], [2]])


def test_keys_in_a_store(tmp_path):
    memory, folder = fsspec.filesystem("memory"), f"memory://{tmp_path.name}/v=1"
    memory.pipe({f"{folder}/k={key}/a.csv": b"a\n1\n" for key in (2, 10)} | {f"{folder}/_SUCCESS": b""})
    same(read(folder)[0], [[1, 2], [1, 10]])
    memory.rm(folder, recursive=True)


def test_a_file_outside_the_partitions_is_refused():
    make({"t/k=1/a.csv": "a\n1\n", "t/all.csv": "a\n1\n"})
    with pytest.raises(DataError, match=r"all\.csv: it lies in no folder named k="):
        nextbatch.load("t")


def test_arrays_cannot_take_keys():
    for key in (1, 2):
        Path(f"t/k={key}").mkdir(parents=True)
        np.save(f"t/k={key}/x.npy", [[key]])
    with pytest.raises(DataError, match="values for 'k'") as caught:
        nextbatch.load("t")
    same(eval(caught.value.fix.rpartition(": ")[2], {"load": read})[0], [[1], [2]])


def test_labels_keep_their_fractions_where_all_features_come_from_folders(tmp_path):
    frame = pd.DataFrame({"year": [2023, 2024], "units": [3, 1], "price": [0.5, 2.25]})
    frame.to_parquet(tmp_path / "t", partition_cols=["year"])
    _, y = nextbatch.load(tmp_path / "t", features="year", label=["units", "price"])[:]
    assert y.tolist() == [[3, 0.5], [1, 2.25]]
