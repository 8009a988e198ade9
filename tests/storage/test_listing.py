"""Which files a folder or a pattern stands for, and in what order."""

import gzip
import zipfile
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest
from support import read, same

import nextbatch
from nextbatch import DataError
from nextbatch.storage.listing import data_files, in_numeric_order


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(files, folder="table"):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def test_only_numbers_of_unequal_length_change_the_order_of_text():
    as_text = sorted(["a-b", "a.csv", "a01.csv", "a10.csv", "a_1", "B", "a/1", "a01/b"])
    assert in_numeric_order(reversed(as_text)) == as_text
    in_order = ["2/9", "2/10", "10/1", "x007", "x7", "x08", "x" + "9" * 5000]
    assert in_numeric_order(sorted(in_order)) == in_order


@pytest.mark.parametrize(
    "place",
    [
        "table",
        "table/",
        "table/*/*.csv",
        "table/month*",
        "memory://{}/table",
        "memory://{}/table/**/*.csv",
        "zip://::table.zip",
        "zip://table::table.zip",
        "zip://**/*.csv::table.zip",
    ],
)
def test_numbers_in_names_count_as_numbers(place, tmp_path):
    files = {
        f"month{month}/day{day}.csv": b"m,d\n%d,%d\n" % (month, day) for month in (9, 10) for day in (2, 11)
    }
    make(files)
    memory = fsspec.filesystem("memory")
    memory.pipe({f"/{tmp_path.name}/table/{name}": content for name, content in files.items()})
    with zipfile.ZipFile("table.zip", "w") as archive:
        for name in sorted(files):
            archive.write(f"table/{name}")
    same(read(place.format(tmp_path.name))[0], [[9, 2], [9, 11], [10, 2], [10, 11]])
    memory.rm(f"/{tmp_path.name}", recursive=True)


def test_what_is_no_data_is_skipped():
    others = ["_SUCCESS", ".part-0.csv.crc", "_temporary/0/a.csv", ".git/config", "README.md", "readme.txt"]
    others += ["LICENSE", "SHA256SUMS", "checksums.txt", "a.csv.md5", "iris.names", "Thumbs.db", "~$a.xlsx"]
    files = dict.fromkeys(others, "b\n7\n") | {"part-0.csv": "a\n1\n", "part-1.csv": ""}
    files |= {"part-2.csv.gz": gzip.compress(b""), "part-3.csv": "a\n", "licenses_2020.csv": "a\n0\n"}
    same(read(make(files, "_out.csv"))[0], [[0], [1]])


def test_a_folder_may_be_named_like_a_parquet_file():
    Path("out.parquet").mkdir()
    for part, values in enumerate([[1.0], [], [2.0]]):
        pd.DataFrame({"a": np.array(values)}).to_parquet(f"out.parquet/part-{part}.snappy.parquet")
    for place in ("out.parquet", "*.parquet"):
        same(read(place)[0], [[1], [2]])


def test_folders_of_arrays_and_of_their_labels_are_paired():
    for folder in ("x", "y"):
        Path(folder).mkdir()
        for part in (2, 10):
            np.save(f"{folder}/{part}.npy", [part])
    assert [array.tolist() for array in read("x", "y")] == [[2, 10], [2, 10]]


def test_links_are_followed_but_not_in_a_circle():
    make({"a.csv": "a\n1\n"})
    Path("table/more").symlink_to(Path(make({"b.csv": "a\n2\n"}, "elsewhere")).resolve())
    Path("elsewhere/back").symlink_to(Path("table").resolve())
    same(read("table")[0], [[1], [2]])
    Path("table/gone.csv").symlink_to("nowhere.csv")
    with pytest.raises(DataError, match=r"gone\.csv: the file cannot be read"):
        nextbatch.load("table")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "table: the folder holds no data file"),
        ({"_SUCCESS": "", "part-0.csv": "", "README": "hello"}, "table: the folder holds no data file"),
        ({"cat/1.wav": b"RIFF....WAVE", "dog/1.OGG": b"OggS\0"}, "and 1 more: this is audio"),
        ({"_delta_log/0.json": "{}", "a.csv": "a\n1\n"}, "Delta Lake"),
    ],
)
def test_a_folder_that_is_no_table_says_why(files, message):
    Path("table").mkdir()
    with pytest.raises(DataError, match=message):
        nextbatch.load(make(files))


@pytest.mark.parametrize("place", ["t[1]", "zip://t::t.zip"])
def test_the_fix_for_mixed_formats_works(place):
    files = {"about.json": '{"rows": 2}', "a.csv": "a\n1\n", "more/b.csv": "a\n2\n"}
    make(files, "t[1]")
    with zipfile.ZipFile("t.zip", "w") as archive:
        for name, content in files.items():
            archive.writestr(f"t/{name}", content)
    with pytest.raises(DataError, match=r"about\.json: this is JSON, but the format of .*a\.csv") as caught:
        nextbatch.load(place)
    same(eval(caught.value.fix.rpartition(": ")[2], {"load": read})[0], [[1], [2]])


def test_a_cameras_picture_counts_despite_its_underscore():
    paths = ["cats/_DSC0001.JPG", "cats/._DSC0001.JPG", "_trash/_MG_1.jpg", "cats/_SUCCESS"]
    assert data_files(paths, "pictures") == ["cats/_DSC0001.JPG"]
