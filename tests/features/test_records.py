"""`recipe.transform` gives what `like=` gives, to the last bit, or the same refusal."""

import datetime
import decimal
import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from support import run_python, same

from nextbatch import DataError, Recipe, load
from nextbatch.features import records

TRAINING = """\
count,amount,price,flag,day,clock,word,marked,code,user,vector,y
1,0.5,$5,true,13/01/2021,10:30:00,Zürich,a,101,7,"[1, 2]",0
20,2.25,"$1,250",false,02/03/2021,11:00:05,Oslo,NA,102,8,"[3, 4]",1
3,,$7,true,04/05/2021,00:00:01,,b,101,9,"[5, 6]",0
3,8,$7,true,04/05/2021,00:00:01,Oslo,b,101,9,"[5, 6]",0
"""
NUMBERS = [
    4,
    2.5,
    -0.0,
    np.float32(0.1),
    np.int8(3),
    "6",
    " 1e2 ",
    "-0",
    "NA",
    "",
    -999,
    "-999.0",
    2**24 + 1,
    2**53 + 1,
    10**30,
]
OTHERS = [None, np.nan, pd.NA, np.inf, True, "x", [1, 2], [3], {"a": 1}, b"7"]
CELLS = {
    "count": [*NUMBERS, decimal.Decimal("1.5"), "1,5", "1,234", -3],
    "amount": NUMBERS,
    "price": ["$9", "$2,000.50", 3, "3", "€3", "12%"],
    "flag": [False, np.True_, "TRUE", "?", 1, "yes"],
    "day": [
        "01/02/2022",
        "2022-02-01",
        datetime.date(2022, 2, 1),
        pd.Timestamp("2022-02-01 10:00"),
        pd.NaT,
        "02/13/2022",
    ],
    "clock": ["9:05 PM", datetime.time(1, 2, 3), 60],
    "word": ["Oslo", " Oslo ", "Zu\u0308rich", "Rome", "NA", "", "-999"],
    "marked": ["a", "NA", "n/a", "c"],
    "code": [101, 101.0, "102", "102.0", 5],
    "user": [7, 7.0, "7", " 7", "NA", "é"],
    "vector": [[7, 8], (0.5, None), np.array([1, -999]), "[1, 2]", "1;2", [1, 2, 3]],
}
RECORD = {name: cells[0] for name, cells in CELLS.items()}
OPTIONS = [
    {},
    {"scale": "standard", "missing": "mean"},
    {"scale": {"count": ["log1p", "robust"], "day": "minmax"}, "missing": "mode", "min_count": 2},
    {"one_hot": ["word", "marked", "count", "flag"], "missing": 0, "scale": "minmax"},
    {"features": {"ids": ["code", "user"], "whole": ["count", "day"], "rest": ["amount", "word", "vector"]}},
]


def outcome(work):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            x = work()
        except DataError:
            return "refused"
    arrays = x.values() if isinstance(x, dict) else [x]
    return [(array.dtype, array.shape, np.nan_to_num(array, nan=-77).tolist()) for array in arrays], len(
        caught
    )


def as_frame(rows):
    """As pandas types them. It would take a dict for one cell, and cannot hold a vast integer."""
    return pd.DataFrame({name: pd.Series([row[name] for row in rows]) for name in rows[0]})


@pytest.fixture(params=OPTIONS, ids=range(len(OPTIONS)))
def recipe(request, write, tmp_path):
    reading = {"label": "y", "text": "code", "hash": {"user": 97}, "na_values": [-999]}
    load(write(TRAINING), **reading, **request.param).recipe.save(tmp_path / "recipe.json")
    return Recipe.load(tmp_path / "recipe.json")


def test_any_cell_is_read_as_like_reads_it(recipe):
    differences, served = [], 0
    for name, cells in CELLS.items():
        for cell in [*cells, *OTHERS]:
            for rows in ([RECORD | {name: cell}], [RECORD, RECORD | {name: cell}]):
                found = outcome(lambda rows=rows: recipe.transform(rows))
                if found != outcome(lambda rows=rows: load(as_frame(rows), like=recipe)[:][0]):
                    differences.append((name, cell, len(rows)))
                served += found != "refused"
    assert not differences
    assert served > 150


def test_usual_records_build_no_table(recipe, monkeypatch):
    monkeypatch.setattr(records, "Table", None)
    usual = RECORD | {
        "day": "01/01/1970",
        "word": "Rome",
        "marked": None,
        "amount": "2.5",
        "unused": object(),
    }
    x = recipe.transform(usual)
    assert len(x["ids"] if isinstance(x, dict) else x) == 1


def test_a_python_number_is_not_read_by_the_marks_of_the_file(write):
    recipe = load(write("a;b\n1.250,5;2\n3,25;4\n")).recipe
    assert recipe.transform({"a": 2.125, "b": "1.000,5"}).tolist() == [[2.125, 1000.5]]
    assert recipe.transform([{"a": 2.125, "b": 1}, {"a": np.inf, "b": 1}])[0, 0] == 2.125


def test_each_kind_of_records_has_a_batch_axis():
    frame = pd.DataFrame({"a": [1.0, 3], "town": ["p", "q"], "y": [0, 1]})
    data = load(frame, label="y", scale="minmax")
    for given in (frame[1:], pl.from_pandas(frame[1:]), frame.iloc[1], frame.to_dict("records")[1:]):
        same(data.recipe.transform(given), [[1, 1]], np.float32)
    same(pickle.loads(pickle.dumps(data.recipe)).transform({"a": 2, "town": "p"}), [[0.5, 0]])
    arrays = load(np.array([[0.0, 0], [2, 4]]), scale="minmax").recipe
    for given in ([1, 1], (1, 1), np.ones(2), pd.Series([1, 1]), [[1, 1]]):
        same(arrays.transform(given), [[0.5, 0.25]])
    with pytest.raises(DataError, match="ragged"):
        arrays.transform([[1, 1], [1]])
    same(load({"u": np.eye(2), "v": np.eye(2)}).recipe.transform({"u": [1, 2], "v": [3, 4]})["v"], [[3, 4]])
    sparse = scipy.sparse.eye(3, format="csr")
    same(load(sparse).recipe.transform(sparse[:1]), [[1, 0, 0]])
    same(load([[1], [2, 3]], pad=0).recipe.transform([[4], [5, 6, 7]]), [[4, 0, 0], [5, 6, 7]])
    ragged = load(
        pd.DataFrame({"tokens": [[1], [2, 3]], "a": [1, 2]}), features={"t": "tokens", "a": "a"}, pad=0
    )
    same(ragged.recipe.transform({"tokens": [4, 5, 6], "a": 1})["t"], [[4, 5, 6]])


def test_a_key_that_is_absent_is_no_missing_cell():
    recipe = load(pd.DataFrame({"area": [1.0, 3], "town": ["p", "q"]}), missing="mean").recipe
    with pytest.raises(DataError, match=r"(?s)record 1.*rename 'Area' to 'area'"):
        recipe.transform([{"area": 1, "town": "p"}, {"Area": 1, "town": "p"}])
    with pytest.raises(DataError, match=r"(?s)'abc'.*Fix: give each value as"):
        recipe.transform({"area": "abc", "town": "p"})
    with pytest.raises(DataError, match="keys 'area', 'town'"):
        recipe.transform([1.0, "p"])
    with pytest.raises(DataError, match="no records"):
        recipe.transform([])


def test_a_server_needs_no_compiler_cache_or_table_library(recipe, tmp_path):
    code = f"""
        import sys
        sys.modules.update(dict.fromkeys(["numba", "llvmlite", "pandas", "polars", "pyarrow"]))
        import nextbatch
        recipe = nextbatch.Recipe.load(sys.argv[1])
        recipe.transform({RECORD!r})
        recipe.transform({RECORD!r} | {{"vector": "[1, 2]"}})
    """
    run_python(code, tmp_path / "recipe.json", NEXTBATCH_CACHE_DIR=tmp_path / "cache")
    assert not (tmp_path / "cache").exists()
