"""Compressed files and archives."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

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
