import bz2
import gzip
import io
import lzma
import sys
import tarfile
import zipfile
from datetime import date, datetime

import numpy as np
import openpyxl
import pytest
from support import read, same
from xopen import xopen

import nextbatch
from nextbatch import DataError
from nextbatch.storage import copying

TEXT = b"a,b\n" + b"".join(b"%d,%d\n" % (row, row * row) for row in range(300))
ROWS = [[row, row * row] for row in range(300)]


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def zstd(content):
    buffer = io.BytesIO()
    with xopen(buffer, "wb", threads=0, format="zst") as stream:
        stream.write(content)
    return buffer.getvalue()


PACKERS = {
    "gz": gzip.compress,
    "joined.gz": lambda content: gzip.compress(content[:99]) + gzip.compress(content[99:]),
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": zstd,
    "zip": lambda content: zipped({"d/": "", "d/a.csv": content, "__MACOSX/._a": "x", "README.txt": "x"}),
    "misnamed": gzip.compress,
}


@pytest.mark.parametrize("suffix", PACKERS)
def test_packed_files_read_like_plain_ones_and_damage_is_refused(write, suffix):
    packed = PACKERS[suffix](TEXT)
    same(read(write(packed, f"data.csv.{suffix}"))[0], ROWS)
    with pytest.raises(DataError, match=r"(?s)cut\..*cut short"):
        nextbatch.load(write(packed[: len(packed) // 2], f"cut.{suffix}"))


def test_a_packed_file_is_unpacked_once_and_again_when_it_changes(write, cache_dir):
    def copies():
        return [(path, path.stat().st_mtime_ns) for path in cache_dir.rglob("*.data")]

    path = write(gzip.compress(TEXT), "data.gz")
    read(path)
    first = copies()
    read(path)
    assert copies() == first
    same(read(write(gzip.compress(b"a,b\n1,2\n"), "data.gz"))[0], [[1, 2]])


@pytest.mark.parametrize("suffix", ["bz2", "zip"])
def test_a_decompression_bomb_is_refused(write, monkeypatch, suffix):
    monkeypatch.setattr(copying, "ALWAYS_UNPACKED", 10_000)
    monkeypatch.setattr(copying, "MAX_RATIO", 100)
    with pytest.raises(DataError, match=r"(?s)limit.*unpack it yourself"):
        nextbatch.load(write(PACKERS[suffix](b"0,0\n" * 10**6), "bomb"))


def test_the_fixes_for_archives_of_several_files_work(write, tmp_path):
    with tarfile.open(tmp_path / "data.tar.gz", "w:gz") as archive:
        archive.add(write(TEXT), "folder/a.csv")
    for path in (write(zipped({"a.csv": TEXT, "b.csv": "c\n1\n"}), "data.zip"), tmp_path / "data.tar.gz"):
        with pytest.raises(DataError) as caught:
            nextbatch.load(path)
        fix = str(caught.value).rpartition(": ")[2]
        same(eval(fix, {"load": read})[0], ROWS)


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


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        *[(wide, ["Zürich", "東京"]) for wide in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32")],
        ("cp1252", ["café", "tea"]),
        ("cp1252", ["Logroño", "Málaga"]),
        ("cp1252", ["São Paulo", "Zürich", "Åre"]),
        ("cp1252", ["°C", "µg"]),
        ("cp1252", ["à", "è"]),
        ("cp1252", ["5 € net", "Größe"]),
        ("cp1251", ["Москва", "Новосибирск", "Санкт-Петербург"]),
        ("cp932", ["こんにちは", "大阪", "東京"]),
    ],
)
def test_encodings_are_recognised(write, encoding, words):
    text = "word,n\r\n" + "".join(f"{word},1\r\n" for word in words)
    assert list(nextbatch.load(write(text.encode(encoding))).categories["word"]) == words


def test_encoding_settles_it_and_a_wrong_one_is_refused(write):
    path = write("word,n\nLodz,0\nŁódź,1\n".encode("cp1250"))
    assert list(nextbatch.load(path, encoding="cp1250").categories["word"]) == ["Lodz", "Łódź"]
    with pytest.raises(DataError, match="line 3: the text is not valid ascii"):
        nextbatch.load(path, encoding="ascii")
    with pytest.raises(DataError, match="not an encoding"):
        nextbatch.load(path, encoding="klingon")


def test_utf8_is_not_copied_wherever_the_samples_cut_it(write, cache_dir):
    path = write("word,n\n" + "東京都千代田区,1\n" * 60_000)
    assert list(nextbatch.load(path).categories["word"]) == ["東京都千代田区"]
    assert all(cached.stat().st_size != path.stat().st_size for cached in cache_dir.rglob("*.data"))


def workbook(path, rows):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("after an empty one")
    for row in rows:
        sheet.append(row)
    book.save(path)
    return path


def test_a_spreadsheet_keeps_types_and_precision(tmp_path):
    rows = [
        ["third", "id", "ok", "when", "note"],
        [1 / 3, 893745698, True, date(1970, 1, 2), 'b, "c"'],
        [None, 2, False, datetime(1970, 1, 1, 0, 1), "a"],
    ]
    data = nextbatch.load(workbook(tmp_path / "data.xlsx", rows))
    same(data[:][0], [[1 / 3, 893745698, 1, 86400, 1], [np.nan, 2, 0, 60, 0]])
    assert list(data.categories["note"]) == ["a", 'b, "c"']


def test_a_spreadsheet_error_is_not_taken_for_a_gap(tmp_path):
    path = workbook(tmp_path / "data.xlsx", [["a", "b"], [1, 2], [3, "#DIV/0!"]])
    with pytest.raises(DataError, match=r"line 3.*#DIV/0!"):
        nextbatch.load(path)


def test_a_missing_extra_gets_its_install_line(tmp_path, write, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    for path, name in [(workbook(tmp_path / "a.xlsx", [[1]]), "excel"), (write(b"PAR1\x15"), "parquet")]:
        with pytest.raises(DataError, match=rf'pip install "nextbatch\[{name}\]"'):
            nextbatch.load(path)
