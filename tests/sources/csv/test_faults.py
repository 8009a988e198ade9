"""Files that change, scans that are killed or shared, and rows past the limits."""

import os
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest
from support import load_route, run_python, same, whole, write_numbered

import nextbatch
from nextbatch import DataError
from nextbatch.loader import prefetch
from nextbatch.sources.csv import dialect, scan

pytestmark = pytest.mark.filterwarnings("ignore:epoch .* has been served")


def rewrite(path):
    """At equal size and mtime."""
    status = path.stat()
    with path.open("r+b") as file:
        file.seek(path.read_bytes().index(b"\n77,") + 1)
        file.write(b"99")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def append(path):
    with path.open("ab") as file:
        file.write(path.read_bytes().splitlines(keepends=True)[-1])


def replace(path):
    path.with_suffix(".new").write_bytes(path.read_bytes().replace(b"\n77,", b"\n99,"))
    path.with_suffix(".new").replace(path)


CHANGES = {
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "appended": append,
    "replaced": replace,
    "deleted": os.unlink,
    "rewritten": rewrite,
}


@pytest.mark.parametrize("how", CHANGES)
@pytest.mark.parametrize("route", ["wide", "blocks"])
def test_a_change_during_an_epoch_is_an_error(route, how, tmp_path, monkeypatch):
    monkeypatch.setattr(prefetch, "_CHUNK_BYTES", 1)
    monkeypatch.setattr(prefetch, "_LARGE_CHUNKS_BYTES", 1)
    data = load_route(route, tmp_path)
    expected, before = data[:][0], threading.active_count()
    loader = data.batches(10)

    def two_epochs():
        for step, (x, _) in enumerate(batch for _ in range(2) for batch in loader):
            same(x, expected[x[:, 0].astype(int)])
            if not step:
                CHANGES[how](tmp_path / f"{route}.csv")

    with pytest.raises(DataError, match="changed since it was loaded"):
        two_epochs()
    assert threading.active_count() == before
    with pytest.raises(DataError, match="changed"):
        data.next_batch(1)


@pytest.mark.parametrize("how", CHANGES)
def test_a_change_during_a_scan_is_noticed_and_is_not_cached(how, tmp_path, monkeypatch):
    write_numbered(path := tmp_path / "data.csv", 5000)
    fill, changes = scan.PieceScanner._fill, [CHANGES[how]]

    def change_midway(self, start, stop):
        if start > 20_000 and changes:
            changes.pop()(path)
        return fill(self, start, stop)

    monkeypatch.setattr(scan, "PIECE", 4096)
    monkeypatch.setattr(scan.PieceScanner, "_fill", change_midway)
    if how == "rewritten":  # which may as well be a chmod, so the load starts over
        same(whole(nextbatch.load(path, threads=1))[0], np.loadtxt(path, delimiter=",", skiprows=1))
    else:
        with pytest.raises(DataError, match="changed"):
            nextbatch.load(path, threads=1)
    assert not changes
    if how not in ("deleted", "truncated"):
        same(whole(nextbatch.load(path))[0], np.loadtxt(path, delimiter=",", skiprows=1))


def test_the_scan_is_cached_until_the_file_or_the_options_change(tmp_path, monkeypatch):
    write_numbered(path := tmp_path / "data.csv", 50_000)
    scans, run = [], scan.Scanner.run
    monkeypatch.setattr(scan.Scanner, "run", lambda *given: scans.append(1) or run(*given))
    assert [nextbatch.load(path)[77][0][0] for _ in range(2)] == [77, 77]
    assert len(scans) == 1
    assert np.isnan(nextbatch.load(path, na_values=[77])[77][0][0])
    rewrite(path)
    assert nextbatch.load(path)[77][0][0] == 99
    assert len(scans) == 3


def test_a_flipped_byte_anywhere_in_the_cache_is_harmless(write, cache_dir):
    path = write("a,t\n" + "".join(f"{row},t{row % 7}\n" for row in range(500)))
    expected = whole(nextbatch.load(path))[0]
    files = [file for file in cache_dir.rglob("*") if file.is_file() and file.stat().st_size]
    assert files
    for file in files:
        for at in range(0, file.stat().st_size, 23):
            content = bytearray(file.read_bytes())
            content[at] ^= 1
            file.write_bytes(content)
            data = nextbatch.load(path)
            same(whole(data)[0], expected)
            assert data.categories["t"] == [f"t{code}" for code in range(7)]


def test_kill_9_during_a_scan_leaves_nothing_wrong(tmp_path):
    x = write_numbered(path := tmp_path / "data.csv", 5000)
    code = """
        import os, sys, nextbatch
        from nextbatch.sources.csv import scan
        scan.Scanner._summed = lambda *_: os.kill(os.getpid(), 9)
        nextbatch.load(sys.argv[1])
    """
    assert subprocess.run([sys.executable, "-c", textwrap.dedent(code), path], check=False).returncode == -9
    same(whole(nextbatch.load(path))[0], x)


def test_eight_processes_scan_a_new_file_once(tmp_path):
    x = write_numbered(path := tmp_path / "data.csv", 100_000)
    nextbatch.load(path, drop="c1")  # so that none of them has to compile
    code = """
        import sys, nextbatch
        from nextbatch.sources.csv import scan
        run = scan.Scanner.run
        scan.Scanner.run = lambda *given: print("scanned") or run(*given)
        print("ready", flush=True)
        input()
        print(sum(x.sum(dtype="int64") for x, _ in nextbatch.load(sys.argv[1]).batches(999)))
    """
    command = [sys.executable, "-c", textwrap.dedent(code), path]
    processes = [subprocess.Popen(command, stdin=-1, stdout=-1, text=True) for _ in range(8)]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * 8
    for process in processes:
        print(file=process.stdin, flush=True)
    said = [line for process in processes for line in process.communicate()[0].split()]
    assert sorted(said) == [str(x.sum())] * 8 + ["scanned"]


def test_nothing_has_to_be_writable(write):
    """Not the home folder, and none that Numba would cache in. The compilation then says so each time."""
    blocked = write("", "a-file") / "folder"
    code = """
        import sys, nextbatch
        from numba.core import caching

        def refuse(self):
            raise PermissionError

        caching._CacheLocator.ensure_cache_path = refuse
        print(nextbatch.load(sys.argv[1])[1][0].tolist())
    """
    done = run_python(
        code, write("a,b\n1,2\n3,4\n"), HOME=blocked, XDG_CACHE_HOME=blocked, NEXTBATCH_CACHE_DIR=""
    )
    assert done.stdout == "[3.0, 4.0]\n"
    assert done.stderr.count("compiling") == 1


def test_too_many_columns_are_refused(write, monkeypatch):
    monkeypatch.setattr(dialect, "MOST_COLUMNS", 100)
    with pytest.raises(DataError, match="limit of 100"):
        nextbatch.load(write("1," * 200 + "1\n"))


@pytest.mark.parametrize(
    ("head", "filler", "words"),
    [
        ("", "1,", "longer than the limit"),
        ("a,b\n" + "1,2\n" * 50, "3", "line 52: this row is longer than the limit"),
        ("a,b\n" + "1,2\n" * 50, "3,", "line 52: this row has"),
        ("a,b\n" + "1,2\n" * 50 + '3,"4\n', "5,6\n", "line 52: a quote"),
    ],
    ids=["first line", "long cell", "many cells", "open quote"],
)
def test_an_endless_row_is_refused_in_bounded_memory(tmp_path, head, filler, words):
    with (path := tmp_path / "endless.csv").open("w") as file:
        file.write(head)
        file.writelines([filler * (2**20 // len(filler))] * 400)
    code = """
        import sys, nextbatch
        try:
            nextbatch.load(sys.argv[1], threads=2)
        except nextbatch.DataError as error:
            print(error)
        print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
    """
    *message, peak = run_python(code, path, timeout=120).stdout.splitlines()
    path.unlink()
    assert words in message[0]
    assert int(peak) < 500_000  # KB
