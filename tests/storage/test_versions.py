"""A file is known by its content: what leaves that alone ends no run, and any change of it does."""

import gzip
import os
import pickle
import threading
from itertools import count

import numpy as np
import pytest
from support import ids, write_numbered

import nextbatch
from nextbatch import DataError
from nextbatch.core.resources import Resources
from nextbatch.storage import cache_folder, local, versions
from nextbatch.storage.cache import Cache
from nextbatch.storage.local import LocalFile, Stamp

ROWS = 300


def npy(folder):
    np.save(folder / "a.npy", np.arange(ROWS)[:, None] * np.ones(600, np.float32))
    return folder / "a.npy", {}


def csv(folder):
    write_numbered(folder / "a.csv", ROWS, 600)
    return folder / "a.csv", {}


def csv_with_footer(folder):
    path, _ = csv(folder)
    path.write_text(path.read_text() + "the end\n")
    return path, {"skipfooter": 1}


def set_attribute(path):
    try:
        os.setxattr(path, "user.backup", b"done")
    except (AttributeError, OSError):
        pytest.skip("no extended attributes here")


def rewrite_one_byte(path):
    """Away from the sampled blocks, and with the mtime put back."""
    before = path.stat()
    with open(path, "r+b") as stream:
        place = stream.read().index(b"1" if path.suffix == ".csv" else b"B", before.st_size // 8)
        stream.seek(place)
        stream.write(b"2")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


HARMLESS = {
    "chmod": lambda path: path.chmod(0o444),
    "chown": lambda path: os.chown(path, os.getuid(), os.getgid()),
    "link": lambda path: os.link(path, path.with_suffix(".backup")),
    "attribute": set_attribute,
    "touch -a": lambda path: os.utime(path, ns=(0, path.stat().st_mtime_ns)),
}


@pytest.fixture
def hashed(monkeypatch):
    """The name of a file for each time that all of it is read just to hash it."""
    names, take = [], LocalFile._hashed
    monkeypatch.setattr(
        LocalFile, "_hashed", lambda file, *rest: names.append(file.name) or take(file, *rest)
    )
    return names


@pytest.fixture
def on_node(monkeypatch):
    """Makes every inode that of another node."""
    stamp_of = Stamp.of

    def move_to(node):
        def of(descriptor):
            stamp = stamp_of(descriptor)
            return stamp._replace(inode=stamp.inode + node * 10**12)

        monkeypatch.setattr(Stamp, "of", of)

    return move_to


def load(path, options):
    return nextbatch.load(path, memory="100KB", **options)


def all_rows(data):
    return sorted(ids(data.batches(64))) == list(range(ROWS))


def data_files(cache_dir):
    return {path.name: path.stat().st_ino for path in cache_dir.rglob("*.data")}


@pytest.mark.parametrize("act", HARMLESS)
@pytest.mark.parametrize("make", [npy, csv, csv_with_footer])
def test_a_harmless_change_costs_one_hash_in_all(make, act, tmp_path, cache_dir, hashed):
    path, options = make(tmp_path)
    data = load(path, options)
    entries = data_files(cache_dir)
    hashed.clear()
    HARMLESS[act](path)
    assert all_rows(data)
    assert all_rows(load(path, options))
    assert len(hashed) == 1
    assert data_files(cache_dir) == entries


@pytest.mark.parametrize("make", [npy, csv, csv_with_footer])
def test_a_rewrite_that_hides_behind_its_old_mtime_is_caught(make, tmp_path):
    path, options = make(tmp_path)
    data = load(path, options)
    before = data[:][0].copy()
    path.chmod(0o600)
    assert all_rows(data)
    rewrite_one_byte(path)
    with pytest.raises(DataError, match="rewritten"):
        data[:]
    assert np.count_nonzero(load(path, options)[:][0] != before) == 1


@pytest.mark.parametrize("make", [npy, csv, csv_with_footer])
def test_a_harmless_change_at_any_moment_of_load_is_outlasted(make, tmp_path, monkeypatch):
    stamp_of, looks_left = Stamp.of, [0]

    def of(descriptor):
        looks_left[0] -= 1
        if looks_left[0] == 0:
            path.chmod(0o600)
        return stamp_of(descriptor)

    monkeypatch.setattr(Stamp, "of", of)
    for moment in count(1):
        path, options = make(tmp_path)
        looks_left[0] = moment
        data = load(path, options)
        has_come, looks_left[0] = looks_left[0] <= 0, 0
        assert all_rows(data)
        if not has_come:
            break
    assert moment > 5


def test_the_scan_gives_the_hash_of_a_csv_file(tmp_path, hashed):
    load(*csv(tmp_path))
    assert hashed == []


def test_a_large_file_is_hashed_beside_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(versions, "HASHED_IN_LOAD", 1000)
    path, options = npy(tmp_path)
    data = load(path, options)
    for thread in threading.enumerate():
        if thread.name.startswith("hashing"):
            thread.join()
    path.chmod(0o444)
    assert all_rows(data)


def test_without_a_hash_nothing_is_taken_on_trust(write):
    path = write("1,2\n" * 100)
    file = LocalFile(path)
    path.chmod(0o444)
    with pytest.raises(DataError, match="other permissions or links before"):
        file.open()


@pytest.mark.parametrize("checked_bytes", [0, 1 << 30])
def test_nodes_share_entries_and_leave_each_other_running(
    checked_bytes, tmp_path, cache_dir, on_node, monkeypatch
):
    monkeypatch.setattr(cache_folder, "CHECKED_BYTES", checked_bytes)
    path = tmp_path / "a.csv.gz"
    path.write_bytes(gzip.compress(csv(tmp_path)[0].read_bytes(), 1))
    first = load(path, {})
    entries = data_files(cache_dir)
    on_node(1)
    assert all_rows(load(path, {}))
    assert all_rows(pickle.loads(pickle.dumps(first)))
    on_node(0)
    assert all_rows(first)
    assert entries.items() <= data_files(cache_dir).items()
    assert not [name for name in data_files(cache_dir) if name.count(".") > 1]


def test_another_file_that_looks_the_same_on_another_node_shares_nothing(tmp_path, monkeypatch):
    path, _ = csv(tmp_path)
    stamp_of, cache = Stamp.of, Cache(Resources())
    monkeypatch.setattr(Stamp, "of", lambda descriptor: stamp_of(descriptor)._replace(ctime=1))
    first = LocalFile(path)
    cache.remember_contents([first])
    origin = cache.origin_of_file("key", made_from=[first])
    monkeypatch.setattr(Stamp, "of", lambda descriptor: stamp_of(descriptor)._replace(ctime=1, inode=1))
    assert cache.origin_of_file("key", made_from=[LocalFile(path)]) == origin
    rewrite_one_byte(path)
    monkeypatch.setattr(Stamp, "of", lambda descriptor: stamp_of(descriptor)._replace(ctime=1, inode=2))
    assert cache.origin_of_file("key", made_from=[LocalFile(path)]) != origin


def test_nodes_that_met_a_file_at_once_agree_afterwards(tmp_path, on_node):
    path, _ = csv(tmp_path)
    cache, files = Cache(Resources()), []

    def origin_on(node):
        on_node(node)
        files.append(LocalFile(path))
        return cache.origin_of_file("key", made_from=files[-1:])

    assert origin_on(0) != origin_on(1)
    for node in (0, 1):
        on_node(node)
        cache.remember_contents([files[node]])
    assert origin_on(0) == origin_on(1)


def test_a_file_without_pread_is_hashed_alike(write, monkeypatch):
    path = write(os.urandom(5 * local.HASHED_AT_ONCE + 5))
    with_pread, without = LocalFile(path), LocalFile(path)
    with_pread.take_content_hash()
    monkeypatch.delattr(os, "preadv", raising=False)
    without.take_content_hash()
    assert without.content.hash == with_pread.content.hash is not None
