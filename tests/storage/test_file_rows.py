"""Rows from a file are the same by every route, and nothing that happens to the file crashes the process."""

import errno
import os
import sys

import numpy as np
import pytest
from support import run_python, same, write_numbered

import nextbatch
from nextbatch import DataError
from nextbatch.sources import row_store
from nextbatch.sources.csv import parser
from nextbatch.storage import file_rows
from nextbatch.storage.file_rows import FileRows
from nextbatch.storage.local import LocalFile

VALUES = np.arange(6000, dtype=np.int32).reshape(-1, 3)
ROWS = {
    "none": np.arange(0),
    "in order": np.arange(100, 1900),
    "a part": np.flatnonzero(np.arange(1900) % 5 > 1)[7:],
    "a few": np.array([1999, 3, 3, 4]),
    "scattered": np.random.default_rng(0).integers(0, 2000, 500),
    "blocks": (np.random.default_rng(0).permutation(200)[:, None] * 10 + np.arange(10)).ravel(),
}


@pytest.fixture
def nothing_copied(monkeypatch):
    monkeypatch.setattr(file_rows, "COPIED_BYTES", 0)


def rows_in(path, mapped_share=1.0):
    path.write_bytes(b"header" + VALUES.tobytes())
    in_file = FileRows(LocalFile(path), 6, len(VALUES), VALUES[0].nbytes)
    in_file.allow_map(int(mapped_share * VALUES.nbytes))
    return in_file


def taken(in_file, rows):
    out = np.empty((len(rows), 3), np.int32)
    with in_file.reading() as take:
        take(rows, out)
    return out


@pytest.mark.parametrize("route", ["copied", 1, 0.5, 0, "open for writing"])
def test_every_route_gives_the_rows(route, tmp_path, request):
    if route != "copied":
        request.getfixturevalue("nothing_copied")
    in_file = rows_in(tmp_path / "rows", 1 if isinstance(route, str) else route)
    with open(tmp_path / "rows", "r+b" if route == "open for writing" else "rb"):
        for rows in ROWS.values():
            same(taken(in_file, rows), VALUES[rows])


@pytest.mark.usefixtures("nothing_copied")
@pytest.mark.parametrize("rows", ["in order", "scattered"])
def test_a_file_that_is_cut_short_during_a_plain_read_is_named(rows, tmp_path):
    in_file = rows_in(tmp_path / "rows", mapped_share=0)

    def read_after_the_check():
        with in_file.reading() as take:
            os.truncate(tmp_path / "rows", 100)
            take(ROWS[rows], np.empty((len(ROWS[rows]), 3), np.int32))

    with pytest.raises(DataError, match="truncated"):
        read_after_the_check()


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere nothing is mapped, or can be cut short")
@pytest.mark.parametrize("source", ["path", "np.load(path, mmap_mode='r')"])
def test_a_writer_that_comes_in_the_middle_of_a_read_crashes_nothing(source, tmp_path):
    code = f"""
        import sys, threading, numpy as np, nextbatch
        from nextbatch.storage import file_rows, spill
        path = sys.argv[1]
        np.save(path, np.ones((2000, 600), "f4"))
        file_rows.COPIED_BYTES = 0
        data = nextbatch.load({source}, memory="1MB")
        writer = threading.Thread(target=np.save, args=(path, np.ones((1, 600), "f4")))

        def interrupted(take):
            def after_the_writer_has_started(*arguments):
                if writer.ident is None:
                    writer.start()
                    writer.join(0.3)
                take(*arguments)
            return after_the_writer_has_started

        file_rows._take, spill._take = interrupted(file_rows._take), interrupted(spill._take)
        rows = np.array([1999, 5, 1000])
        assert data[rows][0].all()
        writer.join()
        try:
            data[rows]
        except nextbatch.DataError as error:
            print(error)
    """
    assert "a.npy: the file has" in run_python(code, tmp_path / "a.npy").stdout


@pytest.mark.usefixtures("nothing_copied")
def test_kept_rows_and_mapped_pages_share_the_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(row_store, "MAPPED_BEYOND_MEMORY", 0)
    monkeypatch.setattr(row_store, "COMPILER_BYTES", 0)
    monkeypatch.setattr(row_store, "_kept_bytes", {})
    allowed, allow_map = [], FileRows.allow_map
    monkeypatch.setattr(
        FileRows, "allow_map", lambda *given: allowed.append(allow_map(*given)) or allowed[-1]
    )
    np.save(tmp_path / "a.npy", np.ones((100, 1000), np.float32))
    data = nextbatch.load(tmp_path / "a.npy", memory=390_000)
    list(data.batches(10))
    assert allowed[-1] == 390_000
    train, validation = data.split(0.5, 0.5)
    list(train.batches(10))
    validation[:5]
    assert allowed[-1] == 190_000


@pytest.mark.usefixtures("nothing_copied")
def test_scaled_rows_are_right_across_tiles_and_reads(tmp_path, monkeypatch):
    monkeypatch.setattr(row_store, "_CELLS_PER_TILE", 21)
    np.save(tmp_path / "a.npy", VALUES)
    rows = ROWS["scattered"]
    x, _ = nextbatch.load(tmp_path / "a.npy", scale=4, memory=0)[rows]
    same(x, VALUES[rows] / 4)


@pytest.mark.parametrize("values", [VALUES.reshape(50, 4, 30), VALUES.astype(">f8")])
def test_a_file_in_fortran_order_is_read_by_rows(values, tmp_path, monkeypatch):
    monkeypatch.setattr("nextbatch.sources.numpy_files._BYTES_JOINED_AT_ONCE", 5000)
    np.save(tmp_path / "x.npy", np.asfortranarray(values))
    np.save(tmp_path / "y.npy", np.resize(["cat", "dog"], len(values)))
    data = nextbatch.load(tmp_path / "x.npy", tmp_path / "y.npy")
    same(data[:][0], values)
    assert data.classes == ["cat", "dog"]


@pytest.fixture
def failing(monkeypatch):
    """Makes the kernels' reads fail, and then the next few of Python's with an error."""

    def fail(code, times):
        left, preadv = [code] * times, os.preadv

        def failing_preadv(descriptor, buffers, offset, flags=0):
            if left and not flags:
                raise OSError(left[-1], os.strerror(left.pop()))
            return preadv(descriptor, buffers, offset, flags)

        monkeypatch.setattr(os, "preadv", failing_preadv)

    broken = parser._PREAD(lambda *_: -1)
    monkeypatch.setattr(
        parser, "pread_address", lambda: parser.ctypes.cast(broken, parser.ctypes.c_void_p).value
    )
    monkeypatch.setattr("nextbatch.storage.scattered_reads.read_stretches", lambda *_: 0)
    monkeypatch.setattr(FileRows, "allow_map", lambda *_: 0)
    return fail


@pytest.mark.skipif(not hasattr(os, "preadv"), reason="it is what fails")
@pytest.mark.usefixtures("nothing_copied")
@pytest.mark.parametrize("name", ["a.csv", "a.npy"])
def test_an_error_of_the_disk_is_got_over_or_named_as_such(name, tmp_path, failing):
    x = write_numbered(tmp_path / "a.csv", 100, 600)
    np.save(tmp_path / "a.npy", x)
    data, rows = nextbatch.load(tmp_path / name, memory=0), np.arange(0, 100, 2)
    for code in (errno.EINTR, errno.ESTALE):
        failing(code, times=2)
        same(data[rows][0], x[rows])
    for code in (errno.EIO, errno.ESTALE):
        failing(code, times=1 if code == errno.EIO else 3)
        with pytest.raises(DataError, match=f"{name}: the file cannot be read: {os.strerror(code)}"):
            data[rows]
