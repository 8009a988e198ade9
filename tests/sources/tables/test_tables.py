import io
import pickle
import subprocess
import sys
import zlib
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import csv, feather, parquet
from support import read, same

import nextbatch
from nextbatch import DataError
from nextbatch.sources.tables import table_source

NAN = np.nan
FORMS = [
    "pandas",
    "pandas on Arrow",
    "Polars",
    "Arrow",
    "Parquet",
    "Feather",
    "large Parquet",
    "large stream",
]


@pytest.fixture(params=FORMS)
def load(request, tmp_path, monkeypatch):
    """Loads columns in each form that a table can take. The large ones are read two rows at a time."""
    form = request.param

    def load(columns, **options):
        table, path = pa.table(columns), tmp_path / "table"
        if "large" in form:
            monkeypatch.setattr(table_source, "_rows_a_chunk", lambda *_: 2)
        if "Parquet" in form:
            parquet.write_table(table, path, row_group_size=3)
        elif form == "Feather":
            feather.write_feather(table, path)
        elif form == "large stream":
            with pa.ipc.new_stream(path, table.schema) as writer:
                writer.write_table(table, max_chunksize=3)
        sources = {
            "pandas": lambda: table.to_pandas(integer_object_nulls=True),
            "pandas on Arrow": lambda: table.to_pandas(types_mapper=pd.ArrowDtype),
            "Polars": lambda: pl.from_arrow(table),
            "Arrow": lambda: table,
        }
        return nextbatch.load(sources.get(form, lambda: path)(), **options)

    return load


def exactly(data):
    return next(iter(data.batches(len(data), shuffle=False, dtype="float64")))[0]


def test_every_type_of_column(load):
    moment = datetime(1970, 1, 2, 0, 0, 1, 500_000, UTC)
    cases = {
        "float": ([0.1, None, 2.5], [0.1, NAN, 2.5]),
        "int": ([2**40 + 1, None, -3], [2**40 + 1, NAN, -3]),
        "bool": ([True, None, False], [1, NAN, 0]),
        "word": (["null", "", " a "], [1, NAN, 0]),
        "late word": ([None, None, "z"], [NAN, NAN, 0]),
        "category": (pa.DictionaryArray.from_arrays([0, None, 2], ["z", "unused", "b"]), [1, NAN, 0]),
        "day": ([date(1970, 1, 2), None, date(1969, 12, 31)], [86400, NAN, -86400]),
        "stamp": (
            pa.array([moment, None, moment], pa.timestamp("us", "Asia/Tokyo")),
            [86401.5, NAN, 86401.5],
        ),
        "duration": ([timedelta(minutes=1), None, timedelta(0)], [60, NAN, 0]),
        "decimal": ([Decimal("0.10"), None, Decimal("1234.57")], [0.1, NAN, 1234.57]),
        "spelt number": (["1.5", "NA", "1e3"], [1.5, NAN, 1000]),
        "spelt bool": (["TRUE", "?", "false"], [1, NAN, 0]),
        "spelt day": (["1970-01-03", None, "N/A"], [172800, NAN, NAN]),
        "nothing": ([None] * 3, [NAN] * 3),
    }
    data = load({name: cells for name, (cells, _) in cases.items()})
    same(exactly(data).T, [values for _, values in cases.values()])
    categories = {name: list(values) for name, values in data.categories.items()}
    assert categories == {"word": ["a", "null"], "late word": ["z"], "category": ["b", "z"]}


def test_a_table_means_what_its_csv_twin_does(load, write):
    rng = np.random.default_rng(0)
    columns = {
        "#": np.arange(40),
        "size": rng.normal(size=40),
        "count": pa.array(rng.integers(-99, 99, 40), mask=rng.random(40) < 0.2),
        "town": rng.choice(["Åre", "None", "b, c", "", "unknown"], 40),
        "zip": rng.choice([501, 10001, 9], 40),
        "user": rng.choice(["u1", "u2", "ü3", ""], 40),
        "kind": rng.choice(["cat", "dog"], 40),
    }
    buffer = io.BytesIO()
    csv.write_csv(pa.table(columns), buffer)
    options = {"label": "kind", "text": "zip", "hash": {"user": 1000}, "na_values": ["unknown", 9]}
    data, twin = load(columns, **options), nextbatch.load(write(buffer.getvalue()), **options)
    for ours, theirs in zip(data[:], twin[:], strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    assert (data.features, data.classes, data.categories) == (twin.features, twin.classes, twin.categories)
    assert zlib.crc32("ü3".encode()) % 1000 in data[:][0][:, -1]


@pytest.mark.parametrize("prefix", ["", "a long shared start "])
def test_many_texts_get_the_codes_of_their_sorted_order(prefix):
    rng = np.random.default_rng(0)
    cells = [
        prefix + "".join(rng.choice(list("xyZé"), rng.integers(1, 5))) + f"{n:x}"[: n % 4]
        for n in range(5000)
    ]
    cells = sorted(
        {cell.encode()[: 7 + 99 * bool(prefix)].decode(errors="ignore") for cell in cells},
        key=lambda cell: cell[::-1],
    )
    assert len(cells) > 1000
    for table in (pa.table({"c": cells}), [pa.table({"c": cells[:1500]}), pa.table({"c": cells[1500:]})]):
        data = nextbatch.load(table)
        assert list(data.categories["c"]) == sorted(cells)
        assert data.column("c").tolist() == cells


@pytest.mark.parametrize("library", [pd, pl])
def test_long_string_columns_of_frames(library):
    same(read(library.DataFrame({"c": ["b", None, "a", ""] * 5000}))[0][:, 0], [1, NAN, 0, NAN] * 5000)


def test_a_dictionary_may_repeat_texts_or_have_no_filled_cell():
    repeated = pa.DictionaryArray.from_arrays([0, 1, 2], ["b", "a", "b"])
    data = nextbatch.load(
        pa.table({"c": repeated, "blank": pa.DictionaryArray.from_arrays([0] * 3, ["", "x"])})
    )
    same(exactly(data), [[1, NAN], [0, NAN], [1, NAN]])


def test_large_integers_stay_exact_or_are_refused(load):
    ids = [2**62 + 1, 5, -(2**63)]
    assert load({"id": ids, "n": [1, 2, 3]})[:][0][:, 0].tolist() == ids
    assert load({"id": ids, "f": [0.5] * 3}, drop="id").column("id").tolist() == ids
    for columns in ({"id": ids, "f": [0.5] * 3}, {"id": [*ids, None]}, {"id": np.array([2**63], np.uint64)}):
        with pytest.raises(DataError, match="'id'"):
            load(columns)


@pytest.mark.parametrize(
    "cells",
    [
        [[1, 2], None, [3, 4]],
        pa.array([[1, 2], [NAN, NAN], [3, 4]], pa.list_(pa.float32(), 2)),
        [[[1], [2]], [[None], [None]], [[3], [4]]],
        ["[1, 2.0]", None, "[3,4]"],
        ["1 2", "", "3 4"],
    ],
)
def test_a_list_is_that_many_features(load, cells):
    same(
        exactly(load({"a": [7, 8, 9], "list": cells, "b": [0, 0, 1]})),
        [[7, 1, 2, 0], [8, NAN, NAN, 0], [9, 3, 4, 1]],
    )


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([[1, 2], [3, 4], [5]], r"row 2: column 'c' holds a list of 1"),
        ([["a"], ["b"], ["c"]], r"row 0: column 'c' holds .*not of numbers"),
        ([{"a": 1}] * 3, r"row 0: column 'c' holds a dict"),
        (["1"] * 30 + ["1O"], r"row 30: column 'c' holds numbers.*'1O'"),
        (["1", "2", "1,250"], r'(?s)row 2: .*thousands=","'),
        (["01/02/2020"] * 3, "dayfirst="),
    ],
)
def test_bad_cells_are_located_and_can_be_dropped(load, cells, message):
    columns = {"n": range(len(cells)), "c": cells}
    with pytest.raises(DataError, match=message):
        load(columns)
    assert load(columns, drop="c").features == ["n"]


def test_options_for_spelling_apply_to_text_cells(load):
    data = load({"n": ["1.250,5", "3"], "day": ["02/01/1970"] * 2}, thousands=".", decimal=",", dayfirst=True)
    same(exactly(data), [[1250.5, 86400], [3, 86400]])


def test_measurements_beside_a_marker_are_refused(load):
    columns = {"c": [*map(str, range(12)), "none given"]}
    with pytest.raises(DataError, match=r"(?s)row 12: .*na_values=\['none given'\]"):
        load(columns)
    same(exactly(load(columns, na_values="none given"))[-2:], [[11], [NAN]])


def test_like_carries_kinds_codes_and_the_order_of_dates(load):
    train = load({"day": ["13/01/1970", "02/01/1970"], "grade": ["1", "A"]})
    same(exactly(load({"grade": ["1"], "day": ["03/01/1970"]}, like=train)), [[172800, 0]])


@pytest.mark.parametrize("y", [[1, 0], np.array([1, 0]), pd.Series([1, 0], [5, 3]), pl.Series(["b", "a"])])
def test_y_beside_a_frame(y):
    x, labels = read(pd.DataFrame({"y": [1.5, 2.5], 7: [3, 4], "last": ["p", "q"]}), y, drop=-1)
    assert (x.tolist(), labels.tolist()) == ([[1.5, 3], [2.5, 4]], [1, 0])


def test_y_may_have_columns_and_must_have_a_label_a_row():
    frame, y = pl.DataFrame({"a": [1, 2]}), [[1, 2], [3, 4]]
    same(read(frame, y)[1], y)
    same(read(frame.lazy(), pd.DataFrame(y))[1], y)
    for wrong, message in [([1], "2 rows but y has 1"), (1, "scalar"), ("a", "label=")]:
        with pytest.raises(DataError, match=message):
            nextbatch.load(frame, wrong)


def test_pandas_own_dtypes_and_the_frame_is_left_alone():
    frame = pd.DataFrame(
        {
            "int": pd.array([2**40 + 1, None], "Int64"),
            "bool": pd.array([None, True], "boolean"),
            "mixed": [1, "?"],
            "level": pd.Categorical([10, 20]),
            "stamp": pd.to_datetime(["1970-01-01 01:00", None]).tz_localize("Europe/Paris"),
        }
    )
    before = frame.copy()
    same(exactly(nextbatch.load(frame, na_values=20)), [[2**40 + 1, NAN, 1, 0, 0], [NAN, 1, NAN, NAN, NAN]])
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame({"a": []}), "no rows"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "(?s)'a'.*rename"),
        (pd.DataFrame([[1, 2]], columns=[1, "1"]), "(?s)'1'.*rename"),
    ],
)
def test_unusable_frames(frame, message):
    with pytest.raises(DataError, match=message):
        nextbatch.load(frame)


@pytest.mark.parametrize("rows_a_chunk", [None, 1])
def test_files_are_matched_by_name_without_their_pandas_index(tmp_path, monkeypatch, rows_a_chunk):
    monkeypatch.setattr(table_source, "_rows_a_chunk", lambda *_: rows_a_chunk)
    pd.DataFrame({"n": [1, 2], "w": ["z", "m"]}, index=[9, 4]).to_parquet(tmp_path / "0.parquet")
    pd.DataFrame({"n": [], "w": []}).to_parquet(tmp_path / "1.parquet")
    pd.DataFrame({"w": ["a"], "n": [0.5]}).to_parquet(tmp_path / "2.parquet")
    same(read(tmp_path / "*.parquet")[0], [[1, 2], [2, 1], [0.5, 0]])
    for columns, message in [({"n": [1]}, "lacks 'w'"), ({"n": [1], "w": [2]}, "number cells here")]:
        pd.DataFrame(columns).to_parquet(tmp_path / "3.parquet")
        with pytest.raises(DataError, match=rf"3\.parquet.*{message}"):
            nextbatch.load(tmp_path / "*.parquet")


@pytest.mark.parametrize(("rows", "width"), [(150_000, 9), (5_000, 300)])
def test_a_file_beyond_memory_is_converted_once(tmp_path, cache_dir, rows, width):
    values = np.random.default_rng(0).random((rows, width), np.float32)
    path = tmp_path / "large.parquet"
    pd.DataFrame(values).rename(columns=str).assign(row=np.arange(rows)).to_parquet(path)
    small, whole = (nextbatch.load(path, label="row", memory=memory) for memory in ("2MB", "1GB"))
    (converted,) = cache_dir.rglob("*.data")
    written = converted.stat().st_mtime_ns
    pickled = pickle.dumps(nextbatch.load(path, label="row", memory="2MB"))
    assert converted.stat().st_mtime_ns == written
    assert len(pickled) < values.nbytes / 20
    for data in (small, whole, pickle.loads(pickled)):
        x, y = map(np.concatenate, zip(*data.batches(4096), strict=True))
        same(np.sort(y), np.arange(rows))
        same(x, values[y])


def test_a_damaged_parquet_file_is_refused(write):
    content = pd.DataFrame({"a": range(100)}).to_parquet()
    with pytest.raises(DataError, match="cannot be read as Parquet"):
        nextbatch.load(write(content[:-20], "cut.parquet"))


def test_frames_need_no_pyarrow():
    code = """
import sys; sys.modules["pyarrow"] = None
import nextbatch, pandas, polars
for library in (pandas, polars):
    frame = library.DataFrame({"w": ["b", "a"], "n": [1, None], "l": [[1], [2]]})
    print(nextbatch.load(frame)[:][0].tolist())
"""
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert printed == "[[1.0, 1.0, 1.0], [0.0, nan, 2.0]]\n" * 2


@pytest.mark.parametrize("names", [["sales", "price"], ["price", "sales"]])
@pytest.mark.parametrize("label", ["sales", ["sales", "price"]])
def test_a_column_that_is_label_and_feature_leaves_the_others_their_own_ranges(load, label, names):
    columns = {"sales": [10, 20, 30, 40, 50], "price": [1.5, 2.5, 3.5, 5.5, None]}
    columns = {name: columns[name] for name in names}
    data = load(columns, label=label, features=["sales", "price"], scale="minmax", missing="drop")
    assert data.column("price").tolist() == [1.5, 2.5, 3.5, 5.5]
    x, y = data.windows(3)[0]
    np.testing.assert_allclose(x, [[0, 0], [1 / 3, 0.25], [2 / 3, 0.5]])
    assert y.tolist() == (40 if label == "sales" else [40, 5.5])


def test_a_number_that_is_one_columns_name_and_anothers_position_is_refused():
    frame = pd.DataFrame([[0, 1, 2, 3]])
    assert nextbatch.load(frame, label=1)[0][1] == 1
    with pytest.raises(DataError, match=r"(?s)name of one column and the position of another.*'1'.*'2'"):
        nextbatch.load(frame.drop(columns=0), label=1)
    assert [nextbatch.load(frame.drop(columns=0), label=name)[0][1] for name in "12"] == [1, 2]


@pytest.mark.parametrize(
    "use",
    [
        lambda frame: nextbatch.load(frame, weight=2),
        lambda frame: nextbatch.load(frame, one_hot=[1]),
        lambda frame: nextbatch.load(frame, scale={2: "minmax"}),
        lambda frame: nextbatch.load(frame).column(2),
    ],
)
def test_so_is_it_wherever_a_column_is_named(use):
    with pytest.raises(DataError, match="name of one column and the position of another"):
        use(pd.DataFrame([[0, 1, 2, 3]]).drop(columns=0))
