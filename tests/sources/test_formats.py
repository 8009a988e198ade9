"""Paths and globs, and what cannot be opened."""

import gzip
import io
import sys

import numpy as np
import openpyxl
import pytest
from support import read, same

import nextbatch
from nextbatch import DataError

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
        (".", r"(?s)a folder.*\*\.csv"),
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


def workbook(path, rows):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("after an empty one")
    for row in rows:
        sheet.append(row)
    book.save(path)
    return path


def test_a_missing_extra_gets_its_install_line(tmp_path, write, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    for path, name in [(workbook(tmp_path / "a.xlsx", [[1]]), "excel"), (write(b"PAR1\x15"), "parquet")]:
        with pytest.raises(DataError, match=rf'pip install "nextbatch\[{name}\]"'):
            nextbatch.load(path)
