import errno
import gc
import shutil
import subprocess
import sys

import numpy as np
import psutil
import pytest

from nextbatch import DataError
from nextbatch.core.resources import Resources
from nextbatch.storage import cache_folder
from nextbatch.storage.cache import Cache

PRELUDE = """
import sys, time
from nextbatch.storage.cache import Cache
from nextbatch.core.resources import Resources
cache = Cache(Resources())
"""


@pytest.fixture
def cache():
    return Cache(Resources())


class Builder:
    def __init__(self, size=10):
        self.calls, self.values = 0, np.arange(size)

    def __call__(self):
        self.calls += 1
        return {"pair": (1, 2)}, {"values": self.values, "none": np.zeros((0, 3), np.float32)}


def put(cache, key, size=1000):
    return cache.file(key, key, lambda out: out.write(bytes(size)), size)


def names(cache):
    return {entry.name for entry in cache.entries()}


def start(code):
    return subprocess.Popen([sys.executable, "-c", PRELUDE + code], stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize("size", [10, 1_000_000])
def test_arrays_are_built_once_and_large_ones_are_mapped(cache, size):
    build = Builder(size)
    for _ in range(2):
        meta, arrays = cache.arrays({"a": 1}, "data.csv", build)
        assert meta == {"pair": [1, 2]}
        assert np.array_equal(arrays["values"], build.values)
        assert arrays["none"].shape == (0, 3)
        assert arrays["values"].flags.writeable == (size == 10)  # only a map is read-only
    assert build.calls == 1


def test_any_flipped_byte_means_a_rebuild(cache, cache_dir):
    build = Builder(2)
    cache.arrays("key", "data.csv", build)
    for path in [path for path in cache_dir.rglob("*") if path.is_file()]:
        for position in range(path.stat().st_size):
            content, calls = bytearray(path.read_bytes()), build.calls
            content[position] ^= 1
            path.write_bytes(content)
            assert cache.arrays("key", "data.csv", build)[1]["values"].tolist() == [0, 1]
            assert build.calls == calls + 1
    assert build.calls > 100


def test_data_too_large_to_hash_is_rebuilt_once_it_is_written_to(cache, monkeypatch):
    monkeypatch.setattr(cache_folder, "CHECKED_BYTES", 10)
    path = put(cache, "a").path
    with open(path, "ab") as stream:
        stream.write(b"x")
    assert put(cache, "a").head(2000) == bytes(1000)


def test_another_version_is_rebuilt(cache, monkeypatch):
    build = Builder()
    cache.arrays("key", "data.csv", build)
    monkeypatch.setattr(cache_folder, "VERSION", cache_folder.VERSION + 1)
    cache.arrays("key", "data.csv", build)
    assert build.calls == 2


def test_a_copy_keeps_its_origin_and_stays_valid_when_used_again(cache):
    first, second = put(cache, "a"), put(cache, "a")
    assert first.origin == second.origin != put(cache, "b").origin
    assert first.head(3) == bytes(3)


def test_the_cache_is_private(cache, cache_dir):
    held = put(cache, "a")
    assert held.path.startswith(str(cache_dir))
    assert sys.platform == "win32" or not any(path.stat().st_mode & 0o077 for path in cache_dir.rglob("*"))


def test_an_unwritable_folder_still_works(write):
    cache = Cache(Resources(cache_dir=write("a file") / "below"))
    assert cache.arrays("key", "data.csv", Builder(3))[1]["values"].tolist() == [0, 1, 2]
    assert put(cache, "a").head(2000) == bytes(1000)
    assert cache.entries() == []


def test_without_space_arrays_work_and_files_are_refused(cache, monkeypatch):
    usage = shutil.disk_usage(cache.folder)._replace(free=5)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert cache.arrays("key", "data.csv", Builder(3))[1]["values"].tolist() == [0, 1, 2]
    with pytest.raises(DataError, match=r"(?s)1 KB of space is needed, and 5 bytes is free.*cache_dir="):
        put(cache, "no room")


def test_a_disk_that_fills_up_leaves_nothing_behind(cache):
    def write(out):
        out.write(bytes(100))
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(DataError, match="No space left"):
        cache.file("filling", "data.gz", write, 1)
    assert cache.entries() == []


def test_the_least_recently_used_idle_entries_are_evicted(cache, monkeypatch):
    monkeypatch.setenv("NEXTBATCH_CACHE_GB", "0.000035")
    held = put(cache, "oldest, but in use", 10_000)
    put(cache, "used again", 10_000)
    put(cache, "idle", 10_000)
    put(cache, "used again", 10_000)
    record = next(p for p in cache.folder.rglob("*.record") if b"idle" in p.read_bytes())
    cache_folder.os.utime(record, (1, 1))  # clock ticks may be too coarse to order these
    put(cache, "new", 10_000)
    assert names(cache) == {held.name, "used again", "new"}


def test_clear_spares_what_is_in_use_and_what_is_not_ours(cache):
    view = cache.arrays("key", "mapped", Builder(1_000_000))[1]["values"][5:]
    put(cache, "idle")
    strangers = [cache.folder / "notes.txt", cache.folder / "entries" / "notes.data"]
    for path in strangers:
        path.write_text("mine")
    assert 1000 < cache.clear() < 2000
    assert [(entry.name, entry.in_use) for entry in cache.entries()] == [("mapped", True)]
    del view
    gc.collect()
    cache.clear()
    assert cache.entries() == []
    assert all(path.exists() for path in strangers)


def test_a_killed_process_frees_its_entries_and_its_leftovers_go(cache, cache_dir):
    code = """
held = cache.file("held", "held", lambda out: out.write(b"x"), 1)
cache.file("half", "half", lambda out: (out.write(bytes(10**5)), print(flush=True), time.sleep(600)), 1)
"""
    with start(code) as process:
        try:
            process.stdout.readline()
            assert cache.clear() == 0
            assert list(cache_dir.rglob("*.part"))
        finally:
            process.kill()
    put(cache, "other")
    assert not list(cache_dir.rglob("*.part"))
    assert {entry.name: entry.in_use for entry in cache.entries()} == {"held": False, "other": False}


def test_eight_processes_build_once_between_them():
    code = """
def write(out):
    print("built")
    time.sleep(0.3)
    out.write(b"content")
print(cache.file("key", "name", write, 7).head(10).decode())
"""
    printed = [
        word for process in [start(code) for _ in range(8)] for word in process.communicate()[0].split()
    ]
    assert sorted(printed) == ["built"] + ["content"] * 8


def test_many_entries_share_one_descriptor(cache):
    count = getattr(psutil.Process(), "num_fds", None) or psutil.Process().num_handles
    gc.collect()
    before = count()
    files = [put(cache, str(number), 1) for number in range(200)]
    assert count() <= before + 1
    del files
    assert count() <= before


def test_an_entry_can_be_tried_without_waiting_for_its_builder(cache):
    code = 'cache.arrays("key", "slow", lambda: (print(flush=True), time.sleep(600)))'
    with start(code) as process:
        try:
            process.stdout.readline()
            with pytest.raises(cache_folder.Busy):
                cache.arrays("key", "slow", Builder(), wait=False)
        finally:
            process.kill()
    assert cache.arrays("key", "slow", Builder(2), wait=False)[1]["values"].tolist() == [0, 1]


def test_a_claim_keeps_builders_off_and_leaves_nothing_behind(cache, cache_dir):
    with cache.claim("key"), pytest.raises(cache_folder.Busy):
        cache.arrays("key", "name", Builder(), wait=False)
    assert not [path for path in cache_dir.rglob("*") if path.is_file()]
    assert cache.find_arrays("key") is None
    cache.arrays("key", "name", Builder())
    with pytest.raises(cache_folder.Busy), cache.claim("key"):
        pass


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such limit")
def test_mapped_arrays_cost_no_descriptor(cache, monkeypatch):
    monkeypatch.setattr("nextbatch.storage.cache.MAPPED_BYTES", 8)
    gc.collect()
    before = psutil.Process().num_fds()
    mapped = [cache.arrays(number, "name", Builder())[1]["values"] for number in range(50)]
    assert not mapped[0].flags.writeable
    assert psutil.Process().num_fds() <= before + 1
