"""What a table's own types say about a column is kept: categories, masks, periods, tensors and the index."""

import datetime
import decimal
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import same

import nextbatch
from nextbatch import DataError

NAN = np.nan
LEVELS = ["low", "medium", "high"]
FORMS = {
    "pandas": lambda frame: frame,
    "Arrow": pa.Table.from_pandas,
    "Parquet": lambda frame: frame.to_parquet("a.parquet", row_group_size=2) or "a.parquet",
    "Feather": lambda frame: frame.to_feather("a.feather") or "a.feather",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def x_of(*given, **options):
    return nextbatch.load(*given, **options)[:][0]


@pytest.mark.parametrize("memory", ["1GB", 1])
@pytest.mark.parametrize("form", FORMS)
def test_a_categorical_keeps_its_kind_and_order(form, memory):
    frame = pd.DataFrame(
        {
            "level": pd.Categorical(["high", "low", None, "medium"], [*LEVELS, "unused"], ordered=True),
            "zip": pd.Categorical(["94110", "02134", "10001", "02134"]),
            "size": pd.Categorical([10, 2, 300, 2]),
            "plain": ["1", "2", "3", "4"],
        }
    )
    data = nextbatch.load(FORMS[form](frame), memory=memory)
    assert data.categories == {
        "level": LEVELS,
        "zip": ["02134", "10001", "94110"],
        "size": ["2", "10", "300"],
    }
    same(data[:][0], [[2, 2, 1, 1], [0, 0, 0, 2], [NAN, 1, 2, 3], [1, 0, 0, 4]])
    frame.to_csv("a.csv", index=False)
    same(x_of("a.csv", like=data), data[:][0])


def test_a_null_meets_its_marker_among_ordered_categories():
    levels = ["low", "high", "None"]
    train = nextbatch.load(pd.DataFrame({"c": pd.Categorical(levels, levels, ordered=True)}))
    same(x_of(pd.DataFrame({"c": ["low", None]}), like=train), [[0], [2]])


def test_polars_categories():
    levels, zips = pl.Series(["high", None, "low"], dtype=pl.Enum(LEVELS)), pl.Series(["9", "02", "9"])
    frame = pl.DataFrame({"level": levels, "zip": zips.cast(pl.Categorical)})
    frame.write_parquet("a.parquet")
    for source in (frame, "a.parquet", frame.to_arrow().to_pandas(types_mapper=pd.ArrowDtype)):
        assert nextbatch.load(source).categories == {"level": ["low", "high"], "zip": ["02", "9"]}


def test_tables_share_one_order_or_are_refused():
    def table(*levels):
        return pd.DataFrame({"c": pd.Categorical(levels, levels, ordered=True)})

    assert nextbatch.load([table("medium", "high"), table("low", "medium")]).categories == {"c": LEVELS}
    with pytest.raises(DataError, match="different orders"):
        nextbatch.load([table("low", "high"), table("high", "low")])


@pytest.mark.parametrize("x", [np.zeros((3, 1)), pd.DataFrame({"a": [1, 2, 3]})])
def test_categorical_labels(x):
    cells = ["high", "low", "medium"]
    for y in (
        pd.Series(pd.Categorical(cells, LEVELS, ordered=True)),
        pl.Series(cells, dtype=pl.Enum(LEVELS)),
    ):
        data = nextbatch.load(x, y)
        assert (data.classes, data[:][1].tolist()) == (LEVELS, [2, 0, 1])
    data = nextbatch.load(x, pd.Series([10, 2, 10], dtype="category"))
    assert (data.classes, data[:][1].tolist()) == ([2, 10], [1, 0, 1])
    assert data.recipe.decode([1, 0]).tolist() == [10, 2]


@pytest.mark.parametrize("form", ["pandas", "Parquet", "large Parquet"])
@pytest.mark.parametrize("values", [[10, 2, -1], [0.5, 2, 1e-7], [True, False, True]])
def test_a_categorical_gives_back_the_values_that_it_holds(form, values, tmp_path):
    cells = pd.Series(values * 30_000).astype("category")
    source = frame = pd.DataFrame({"level": 0.5, "size": cells, "kind": cells})
    if form != "pandas":
        frame.to_parquet(source := tmp_path / "data.parquet")
    data = nextbatch.load(source, label="kind", memory="1MB" if "large" in form else "1GB")
    data.recipe.save(tmp_path / "recipe.json")
    assert nextbatch.Recipe.load(tmp_path / "recipe.json").decode(data[:3][1]).tolist() == values
    assert data.column("size")[:3].tolist() == values
    same(nextbatch.load(frame[:3].assign(kind=values), like=data)[:][1], data[:3][1])


@pytest.mark.parametrize("form", ["pandas", "Arrow", "Feather"])
def test_bins_keep_their_order(form):
    if form == "Feather" and pa.__version__.startswith("16."):
        pytest.skip("this pyarrow cannot read its own file of intervals")
    frame = pd.DataFrame({"bin": pd.cut([50, 1, 5, -1], [0, 2, 10, 100]), "n": 1})
    source = FORMS[form](frame)
    data = nextbatch.load(source)
    assert data.categories == {"bin": ["(0, 2]", "(2, 10]", "(10, 100]"]}
    same(data[:][0][:, 0], [2, 0, 1, NAN])
    assert nextbatch.load(source, drop="bin").features == ["n"]


@pytest.mark.parametrize("frequency", ["M", "Q", "W", "D", "h"])
@pytest.mark.parametrize("form", FORMS)
def test_a_period_is_its_first_moment(form, frequency):
    periods = pd.period_range("2012-01-01", periods=3, freq=frequency)
    source = FORMS[form](pd.DataFrame({"p": periods.append(pd.PeriodIndex([None], freq=frequency))}))
    found = nextbatch.load(source).column("p")
    assert found.tolist() == [*periods.to_timestamp().to_pydatetime(), None]


def test_the_types_of_pandas_are_known_before_it_is_imported():
    frame = pd.DataFrame(
        {"bin": pd.cut([5, 1], [0, 2, 10]), "p": pd.period_range("1970-01", periods=2, freq="M")}
    )
    frame.to_feather("a.feather")
    code = "import nextbatch; print(nextbatch.load('a.feather')[:][0].tolist())"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "[[1.0, 0.0], [0.0, 2678400.0]]"


@pytest.mark.parametrize("dtype", [float, int])
def test_masked_rows_keep_their_masks(dtype):
    rows = list(np.ma.masked_equal(np.array([[1, 2], [-9, 4]], dtype), -9))
    column = pd.Series(rows, dtype=object)
    for source in (rows, [[row] for row in rows], column.to_numpy(), pd.DataFrame({"c": column})):
        same(x_of(source).reshape(2, 2), [[1, 2], [NAN, 4]])


def test_a_tensor_is_read_along_its_logical_axes():
    tensors = np.arange(48).reshape(2, 2, 3, 4).transpose(0, 2, 3, 1)
    # The logical axes 3, 4 and 2 are the stored axes 1, 2 and 0.
    kind = pa.fixed_shape_tensor(pa.int64(), [2, 3, 4], permutation=[1, 2, 0])
    stored = pa.FixedSizeListArray.from_arrays(pa.array(np.arange(48)), 24)
    same(x_of(pa.table({"t": pa.ExtensionArray.from_storage(kind, stored)})), tensors.reshape(2, -1))


@pytest.mark.parametrize("memory", ["1GB", 1])
def test_parquet_as_other_programs_write_it(memory):
    stamps = pa.array([datetime.datetime(1970, 1, 2), datetime.datetime(9999, 12, 31)], pa.timestamp("us"))
    pq.write_table(
        pa.table({"until": stamps, "a": ["y", "x"], "b": ["x", "y"]}),
        "a.parquet",
        use_deprecated_int96_timestamps=True,
        store_schema=False,
        use_dictionary=False,
        column_encoding={"a": "DELTA_BYTE_ARRAY", "b": "DELTA_LENGTH_BYTE_ARRAY"},
    )
    same(x_of("a.parquet", memory=memory), [[86400, 1, 0], [253402214400, 0, 1]])


@pytest.mark.parametrize("memory", ["1GB", 1])
def test_row_groups_are_believed_over_a_footer_that_says_no_rows(memory, tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"a": range(37)}), path)
    # In Thrift, the footer's count is an i64 field before the list of row groups.
    path.write_bytes(path.read_bytes().replace(b"\x16\x4a\x19\x1c", b"\x16\x00\x19\x1c", 1))
    assert pq.read_metadata(path).num_rows == 0
    same(x_of(path, memory=memory)[:, 0], np.arange(37))


def test_a_map_is_no_list():
    table = pa.table(
        {"m": pa.array([[(1, 0.5)], [(7, 3.0)]], pa.map_(pa.int32(), pa.float64())), "n": [1, 2]}
    )
    for source in (table, table.to_pandas(types_mapper=pd.ArrowDtype), pl.from_arrow(table)):
        with pytest.raises(DataError, match="'m'") as caught:
            nextbatch.load(source)
        assert nextbatch.load(source, **caught.value.fix.options[-1]).features == ["n"]


def test_the_index_of_pandas_is_no_feature_after_polars():
    pd.DataFrame({"a": [1, 2, 3]}, [7, 3, 9]).to_parquet("a.parquet")
    frame = pl.read_parquet("a.parquet")
    frame.write_parquet("b.parquet")
    frame.write_csv("b.csv")
    for source in (frame, "b.parquet", "b.csv"):
        data = nextbatch.load(source)
        assert (data.features, data.column("__index_level_0__").tolist()) == (["a"], [7, 3, 9])


def test_labels_with_the_same_index_in_another_order_are_refused():
    x, y = pd.DataFrame({"a": [10, 20, 30]}, ["p", "q", "r"]), pd.Series([3, 1, 2], ["r", "p", "q"])
    for labels in (y, y.to_frame()):
        with pytest.raises(DataError, match=r"(?s)row 0: .*same index.*y\.loc\[x\.index\]"):
            nextbatch.load(x, labels)
    assert nextbatch.load(x, y.loc[x.index])[:][1].tolist() == [1, 2, 3]
    assert nextbatch.load(x, y.reset_index(drop=True))[:][1].tolist() == [3, 1, 2]


@pytest.mark.parametrize("options", [{"drop": "id"}, {"scale": "standard"}])
@pytest.mark.parametrize("form", ["CSV", "objects", "texts", "Int128", "decimal", "uint64", "list"])
def test_ids_past_int64_stay_distinct_as_groups(form, options):
    ids = [2**63 + 1 + row // 2 for row in range(20)]
    frame = pd.DataFrame({"id": pd.Series(ids, dtype=object), "n": range(20)})
    frame.to_csv("a.csv", index=False)
    decimals = pa.array(map(decimal.Decimal, ids), pa.decimal128(30))
    pq.write_table(pa.table({"id": decimals, "n": range(20)}), "a.parquet")
    sources = {
        "CSV": "a.csv",
        "texts": frame.astype(str),
        "Int128": pl.DataFrame({"id": pl.Series(ids, dtype=pl.Int128), "n": range(20)}),
        "decimal": "a.parquet",
        "uint64": frame.astype("uint64"),
    }
    if form == "uint64":
        options = {"drop": "id"}  # as a feature it is refused
    group = [1, 1, *ids[2:]] if form == "list" else "id"
    parts = nextbatch.load(sources.get(form, frame), **options).split(0.5, 0.5, group=group)
    assert [len(part) for part in parts] == [10, 10]
    assert not set(parts[0].column("n") // 2) & set(parts[1].column("n") // 2)
