"""States and recipes that a release wrote still open, and the same batches follow them.

`python tests/test_stored.py` adds the entries that tests/stored/sources-2.json lacks. It never changes one.
"""

import gzip
import json
import os
import tempfile
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from PIL import Image

import nextbatch

PINNED = Path(__file__).resolve().parent / "stored" / "sources-1.json"
PINNED_2 = PINNED.with_name("sources-2.json")
ROWS, SIZE = 4000, 3


def table(start=0, stop=ROWS):
    """A column for each dtype that a table's rows are packed in, since a fingerprint hashes those bytes."""
    n = np.arange(start, stop)
    return pd.DataFrame(
        {
            "n": n,
            "small": n * 7 % 200,
            "share": np.where(n % 11 == 3, np.nan, n % 64 / 8),
            "town": np.array(["Oslo", "Bern", "", "Lima", "Bern"])[n % 5],
            "open": n % 3 == 0,
            "day": np.datetime64("2020-01-01") + (n % 365).astype("m8[D]"),
            "id": n * 1_000_003_001,
            "kind": np.array(["cat"] * 7 + ["dog"] * 2 + ["eel"])[n % 10],
        }
    )


def csv(name="a.csv", start=0, stop=ROWS):
    text = table(start, stop).to_csv(index=False, lineterminator="\n").encode()
    Path(name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
    return name


def parquet(name="a.parquet", start=0, stop=ROWS):
    table(start, stop).to_parquet(name, row_group_size=1500)
    return name


def feather():
    table().to_feather("a.feather")
    return "a.feather"


def spelt():
    frame = table()[["n", "share", "open", "day", "kind"]].astype(str).fillna("")
    return frame.assign(pair=[f"[{n % 4}, 0.5]" for n in range(ROWS)])


def pictures():
    return (np.arange(ROWS * 6) % 251).astype(np.uint8).reshape(ROWS, 2, 3)


def matrix():
    return np.arange(ROWS)[:, None] * np.array([1.0, 0.5, -2]) + np.array([0, 0.25, 1])


def classes():
    return np.array([0] * 7 + [1] * 2 + [2])[np.arange(ROWS) % 10]


def npy(name, values):
    np.save(name, values)
    return name


def npz():
    np.savez("a.npz", x=pictures(), y=classes())
    return "a.npz"


def wide():
    values = np.arange(40 * 600).reshape(40, 600) * 7 % 1000
    np.savetxt("wide.csv", values, "%d", ",", header=",".join(f"c{n}" for n in range(600)), comments="")
    return "wide.csv"


NAMED = {"label": "kind", "drop": ["id", "day"]}
SMALL = {"memory": "20KB"}
# What `load` is given: its arguments, the options that choose and prepare columns, and those for reading.
SOURCES = {
    "csv": (lambda: [csv()], {"label": "kind"}, {}),
    "csv beyond memory": (lambda: [csv()], NAMED, SMALL),
    "wide csv": (lambda: [wide()], {"label": -1, "features": ["c0", "c9", "c7"]}, SMALL),
    "several csv": (lambda: [[csv("a.csv", 0, 1500), csv("b.csv", 1500)]], NAMED, SMALL),
    "gz": (lambda: [csv("a.csv.gz")], NAMED, {}),
    "prepared csv": (lambda: [csv()], NAMED | {"scale": "standard", "missing": "mean", "one_hot": True}, {}),
    "hashed csv": (lambda: [csv()], NAMED | {"hash": {"town": 50}, "text": "small", "missing": "drop"}, {}),
    "two inputs": (lambda: [csv()], {"label": ["open", "small"], "features": {"a": "id", "b": [2, 3]}}, {}),
    "parquet": (lambda: [parquet()], {"label": "kind"}, {}),
    "parquet beyond memory": (lambda: [parquet()], NAMED, SMALL),
    "several parquet": (lambda: [[parquet("a.parquet", 0, 900), parquet("b.parquet", 900)]], NAMED, {}),
    "feather": (lambda: [feather()], {"label": "open", "features": ["n", "small"]}, {}),
    "pandas": (lambda: [table()], {"label": "kind"}, {}),
    "pandas of bytes": (lambda: [table()], {"label": "n", "features": ["small", "open"]}, {}),
    "pandas of texts": (lambda: [spelt()], {"label": "kind"}, {}),
    "pandas beside y": (lambda: [table()[["n", "town"]], table()["kind"]], {"scale": "minmax"}, {}),
    "polars": (lambda: [pl.from_pandas(table())], NAMED | {"hash": {"town": 50}}, {}),
    "arrow": (lambda: [pa.Table.from_pandas(table())], NAMED | {"missing": -1}, {}),
    "arrays": (lambda: [matrix(), classes()], {}, {}),
    "text labels": (lambda: [pictures(), table()["kind"].tolist()], {"scale": 255}, {}),
    "columns of an array": (lambda: [np.column_stack([matrix(), classes()])], {"label": -1, "drop": 1}, {}),
    "dict of arrays": (lambda: [{"a": matrix(), "b": pictures()}, classes() > 0], {}, {}),
    "npy": (lambda: [npy("x.npy", pictures()), npy("y.npy", classes())], {"shape": (3, 2)}, SMALL),
    "several npy": (lambda: [[npy("a.npy", matrix()[:700]), npy("b.npy", matrix()[700:])]], {}, SMALL),
    "npz": (lambda: [npz()], {}, {}),
}
USES = {
    "plain": lambda data: (data, {}),
    "part": lambda data: (data.split(0.7, 0.3, seed=1)[0], {}),
    "groups": lambda data: (data.split(0.5, 0.5, group="small")[0], {}),
    "balanced": lambda data: (data, {"balance": True}),
    # The days are out of order, so time=False is the upgrade step.
    "windows": lambda data: (data.windows(2, horizon=2, stride=3, time=False), {}),
    "series": lambda data: (data.windows(2, group="open", time=False).split(0.8, 0.2)[0], {}),
    "ranks": lambda data: (data, {"shard": (1, 3)}),
}
VARIED = ["csv beyond memory", "several csv", "prepared csv", "parquet beyond memory", "pandas"]
CASES = [
    *((source, "plain") for source in SOURCES),
    *((source, use) for source in VARIED for use in USES if use != "plain"),
    *((source, use) for source in ("text labels", "npy") for use in ("part", "balanced", "windows")),
]


def tokens():
    return [[1 + (row + step) % 50 for step in range(1 + row % 7)] for row in range(ROWS)]


def picture_files():
    for row in range(30):
        Path("pets", "ab"[row % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pictures()[row]).save(f"pets/{'ab'[row % 2]}/{row}.png")
    return "pets"


def hdf5():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=matrix(), compression="gzip")
        file["y"] = classes()
    return "a.h5"


TREATED = {
    "label": "small",
    "features": ["n", "share", "town"],
    "scale": {"n": ["log1p", "robust"]},
    "missing": {"share": "median", "town": "mode"},
    "scale_label": ["log1p", "standard"],
    "min_count": 900,
    "weight": "open",
}
# What came with release 0.2.0, and so with format 2.
SOURCES_2 = {
    "treated csv": (lambda: [csv()], TREATED, SMALL),
    "tags": (lambda: [matrix(), ["a|b", "b", "c|a", "c"] * (ROWS // 4)], {"tags": "|"}, {}),
    "ragged": (lambda: [tokens(), classes()], {"pad": 0, "max_length": 5}, {}),
    "ragged column": (lambda: [table().assign(t=tokens())], {"features": "t", "label": "kind", "pad": 0}, {}),
    "sparse": (lambda: [scipy.sparse.csr_array(matrix()), classes()], {}, {}),
    "pictures": (lambda: [picture_files()], {"scale": "standard"}, {}),
    "hdf5": (lambda: [hdf5()], {"features": "x", "label": "y"}, SMALL),
    "on demand": (lambda: [range(ROWS), classes()], {}, {"read": lambda row: [row, -row]}),
}
USES["by time"] = lambda data: (data.folds(2, time="day")[1][0], {})
USES["forecast"] = lambda data: (data.windows(2, range(1, 3), group="open", time="n").split(0.8, 0.2)[0], {})
CASES_2 = [*((source, "plain") for source in [*SOURCES_2, "prepared csv"]), ("csv", "by time")]
CASES_2 += [("pandas", "forecast"), ("treated csv", "part")]


def loaded(source, like=None):
    arguments, columns, reading = (SOURCES | SOURCES_2)[source]
    if like is not None:
        # The release dropped the rows of such a recipe unasked; asking is the upgrade step.
        columns = {"like": like, "missing": "drop" if columns.get("missing") == "drop" else None}
    return nextbatch.load(*arguments(), **columns, **reading)


def as_json(batch):
    arrays = [array for part in batch if part is not None for array in leaves(part)]
    return [{"dtype": array.dtype.name, "values": array.tolist()} for array in arrays]


def leaves(part):
    return part.values() if isinstance(part, dict) else [part]


def assert_batch(batch, pinned):
    for found, expected in zip(as_json(batch), pinned, strict=True):
        assert found["dtype"] == expected["dtype"]
        assert np.shape(found["values"]) == np.shape(expected["values"])
        # The last bits of a statistic may differ between machines.
        np.testing.assert_allclose(found["values"], expected["values"], rtol=1e-6)


def next_and_last(loader):
    first, *_, last = loader
    return [first, last]


def entry(source, use):
    data, options = USES[use](loaded(source))
    loader = data.batches(SIZE, seed=7, epoch=2, **options)
    batches = iter(loader)
    for _ in range(5):
        next(batches)
    state = loader.state_dict()
    following = next_and_last(batches)
    data.next_batch(len(data) + 5, seed=7, **options)
    pinned = {"state": state, "batches": list(map(as_json, following)), "cursor": data.state_dict()}
    pinned["next_batch"] = as_json(data.next_batch(SIZE, seed=7, **options))
    if use == "plain":
        data.recipe.save("recipe.json")
        served = loaded(source, like="recipe.json")
        pinned["recipe"] = json.loads(Path("recipe.json").read_text())
        pinned["served"] = as_json(served[[0, 3, -1]])
        pinned["served state"] = served.batches(SIZE).state_dict()
    return pinned


@pytest.fixture
def pinned(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return json.loads(PINNED.read_text())


@pytest.fixture
def pinned_2(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return json.loads(PINNED_2.read_text())


@pytest.mark.parametrize(("source", "use"), CASES)
def test_a_state_goes_on_with_the_same_batches(source, use, pinned):
    assert_state_goes_on(source, use, pinned[f"{source}, {use}"])


@pytest.mark.parametrize(("source", "use"), CASES_2)
def test_what_format_2_stored_opens_whole(source, use, pinned_2):
    saved = pinned_2[f"{source}, {use}"]
    assert_state_goes_on(source, use, saved)
    if use == "plain":
        Path("recipe.json").write_text(json.dumps(saved["recipe"]))
        served = loaded(source, like="recipe.json")
        assert_batch(served[[0, 3, -1]], saved["served"])
        served.batches(SIZE).load_state_dict(saved["served state"])
        served.recipe.save("again.json")
        assert json.loads(Path("again.json").read_text()) == saved["recipe"]


def assert_state_goes_on(source, use, saved):
    data, options = USES[use](loaded(source))
    loader = data.batches(SIZE, seed=7, **options)
    loader.load_state_dict(saved["state"])
    assert loader.state_dict() == saved["state"] | {"version": 2}
    for batch, expected in zip(next_and_last(loader), saved["batches"], strict=True):
        assert_batch(batch, expected)
    data.load_state_dict(saved["cursor"])
    assert_batch(data.next_batch(SIZE, **options), saved["next_batch"])


@pytest.mark.parametrize("source", SOURCES)
def test_a_recipe_gives_the_same_rows_and_is_saved_whole(source, pinned):
    saved = pinned[f"{source}, plain"]
    Path("recipe.json").write_text(json.dumps(saved["recipe"]))
    served = loaded(source, like="recipe.json")
    assert_batch(served[[0, 3, -1]], saved["served"])
    served.batches(SIZE).load_state_dict(saved["served state"])
    served.recipe.save("again.json")
    assert_batch(loaded(source, like="again.json")[[0, 3, -1]], saved["served"])
    again = json.loads(Path("again.json").read_text())
    assert (again.pop("inferred"), again.pop("first_release")) == ({}, True)
    assert [again.pop(key) for key in ("scale_label", "min_count", "horizons")] == [None, None, 0]
    for tree in filter(None, (again["x"], again["y"])):
        fills = tree is again["x"] and again["missing"] not in (None, "drop")
        for array in tree["arrays"]:
            assert [array.pop(key) for key in ("nulls", "logarithm", "tags", "padding")] == [
                {},
                None,
                None,
                None,
            ]
            coded = {column["name"] for column in array["columns"] if column["buckets"]} | set(
                array["categories"]
            )
            assert array.pop("filled") == dict.fromkeys(coded if fills else ())
    again["spelling"] = again.pop("cell_options")
    again["binary"] = again.pop("class_count") == 2
    assert again == saved["recipe"] | {"version": 2}


def test_a_state_of_rows_that_like_dropped_unasked_names_its_step(pinned):
    saved = pinned["hashed csv, plain"]
    Path("recipe.json").write_text(json.dumps(saved["recipe"]))
    with pytest.raises(nextbatch.DataError, match="leaving out rows") as refusal:
        nextbatch.load(csv(), like="recipe.json").batches(SIZE).load_state_dict(saved["served state"])
    (step,) = refusal.value.fix.options
    nextbatch.load(csv(), like="recipe.json", **step).batches(SIZE).load_state_dict(saved["served state"])


def add_missing_entries():
    entries = json.loads(PINNED_2.read_text()) if PINNED_2.exists() else {}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["NEXTBATCH_CACHE_DIR"] = folder
        for source, use in CASES_2:
            if (name := f"{source}, {use}") not in entries:
                entries[name] = entry(source, use)
    compact = partial(json.dumps, separators=(",", ":"))
    lines = [f"{compact(name)}:{compact(pinned)}" for name, pinned in entries.items()]
    PINNED_2.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    add_missing_entries()
