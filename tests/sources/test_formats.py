"""Paths and globs, and what cannot be opened."""

import glob
import gzip
import io
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import read, same, workbook

import nextbatch
from nextbatch import DataError

PINNED = Path(__file__).parent.parent / "stored" / "numbered-files-1.json"

TEXT = b"a,b\n" + b"".join(b"%d,%d\n" % (row, row * row) for row in range(300))

ROWS = [[row, row * row] for row in range(300)]


def test_globs_are_sorted_and_lists_keep_their_order(write, tmp_path, monkeypatch):
    second, first = write("b,a\n4,3\n", "part2.csv"), write(gzip.compress(b"a,b\n1,2\n"), "part1.csv.gz")
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    same(read("~/part*")[0], [[1, 2], [3, 4]])
    same(read([second, first])[0], [[4, 3], [2, 1]])
    same(read(write("a\n7\n", "part[1].csv"))[0], [[7]])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("dta.csv", r"no such file; the nearest names are 'data\.csv'"),
        ("*.tsv", "no file matches"),
        (".", r"(?s)its format is .*\*\.csv"),
        ("empty.csv", "empty"),
        ("random.csv", "binary"),
        ("floats.csv", "binary"),
        ("data.json", "JSON"),
        ("a,b\n1,2\n", "several lines"),
        (["data.csv", "x.npy"], r"x\.npy: its format is \.npy, but that of data\.csv is text"),
        (io.StringIO("a\n1\n"), "open file"),
    ],
)
def test_what_cannot_be_opened_says_why(write, tmp_path, monkeypatch, source, message):
    write(TEXT)
    write("", "empty.csv")
    write(np.random.default_rng(0).bytes(3000), "random.csv")
    write(np.arange(500.0).tobytes(), "floats.csv")
    write('{"a": 1}', "data.json")
    np.save(tmp_path / "x.npy", ROWS)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DataError, match=message):
        nextbatch.load(source)


@pytest.mark.parametrize("y", ["b", [0] * 300])
def test_y_beside_a_text_file_points_to_label(write, y):
    with pytest.raises(DataError, match="label="):
        nextbatch.load(write(TEXT), y)


def test_a_missing_extra_gets_its_install_line(tmp_path, write, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    for path, name in [(workbook(tmp_path / "a.xlsx", [[1]]), "excel"), (write(b"PAR1\x15"), "parquet")]:
        with pytest.raises(DataError, match=rf'pip install "nextbatch\[{name}\]"'):
            nextbatch.load(path)


def numbered_files():
    for day in range(1, 13):
        Path(f"day{day}.csv").write_text("day,v\n" + "".join(f"{day},{row}\n" for row in range(3)))
        Path(f"padded{day:02}.csv").write_text(f"day,v\n{day},0\n{day},1\n")
        np.save(f"y{day}.npy", [day, day])
    np.save("x.npy", np.arange(48).reshape(24, 2))


NUMBERED = {"csv": ["day*.csv"], "labels": ["x.npy", "y*.npy"], "padded": ["padded*.csv"]}


@pytest.mark.parametrize("case", NUMBERED)
def test_a_state_from_before_numeric_order_goes_on_after_the_step_it_names(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    numbered_files()
    pinned, arguments = json.loads(PINNED.read_text())[case], NUMBERED[case]
    if case != "padded":  # whose order is as it was
        with pytest.raises(DataError, match="order of the numbers") as caught:
            nextbatch.load(*arguments).batches(4).load_state_dict(pinned["state"])
        step = caught.value.fix.partition(" as ")[2].partition(";")[0]
        arguments = [*arguments[:-1], eval(step, {"glob": glob})]
    loader = nextbatch.load(*arguments).batches(4)
    loader.load_state_dict(pinned["state"])
    assert [[x.tolist(), y if y is None else y.tolist()] for x, y in loader] == pinned["batches"]


FOR_TEXT = {"sep": ";", "encoding": "cp1252", "quotechar": None, "escapechar": "\\"}
FOR_LINES = {"header": None, "skiprows": 1, "skipfooter": 1}
FOR_CELLS = {"decimal": ",", "thousands": ",", "dayfirst": False}


def of_kind(kind, folder):
    frame = pd.DataFrame({"0": [1.0, 2], "1": [3.0, 4]})
    frame.to_parquet(folder / "a.parquet")
    frame.to_feather(folder / "a.feather")
    np.save(folder / "a.npy", frame)
    np.savez(folder / "a.npz", x=frame)
    workbook(folder / "a.xlsx", [["a", "b"], [1, 3], [2, 4]])
    return {"frame": frame, "array": frame.to_numpy()}.get(kind, folder / f"a.{kind}")


@pytest.mark.parametrize(
    ("kind", "useless"),
    [
        ("xlsx", FOR_TEXT),
        *[(kind, FOR_TEXT | FOR_LINES) for kind in ("parquet", "feather", "frame")],
        *[(kind, FOR_TEXT | FOR_LINES | FOR_CELLS) for kind in ("npy", "npz", "array")],
    ],
)
def test_an_option_without_effect_is_refused_and_no_other(kind, useless, tmp_path):
    source = of_kind(kind, tmp_path)
    train = nextbatch.load(source)
    for option, value in (FOR_TEXT | FOR_LINES | FOR_CELLS).items():
        if option not in useless:
            assert len(nextbatch.load(source, **{option: value})) > 0
            continue
        for like in (None, train):
            with pytest.raises(DataError, match=rf"(?s){option}= has no effect on .*leave it out; \w"):
                nextbatch.load(source, like=like, **{option: value})


@pytest.mark.parametrize("kind", ["parquet", "frame", "npy", "array"])
def test_what_a_recipe_passes_on_is_never_refused(kind, tmp_path, write):
    options = {"sep": ";", "header": None, "decimal": ",", "thousands": ".", "dayfirst": True}
    train = nextbatch.load(write("1,5;3\n2;4\n".encode("utf-16")), **options)
    same(read(of_kind(kind, tmp_path), like=train)[0], [[1, 3], [2, 4]])
