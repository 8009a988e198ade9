"""An entry goes when the file or URL that it belongs to has changed or is gone, unless it is in use."""

import gc
import gzip
import shutil

import pytest
from support import write_numbered

import nextbatch
from nextbatch.core.resources import Resources
from nextbatch.storage import cache_folder, owners
from nextbatch.storage.cache import Cache
from nextbatch.storage.local import LocalFile


@pytest.fixture
def cache():
    return Cache(Resources())


def put(cache, name, **belonging):
    return cache.file(name, name, lambda out: out.write(b"x"), 1, **belonging)


def names(cache):
    return sorted(entry.name for entry in cache.entries())


@pytest.mark.parametrize("packed", [False, True])
def test_nothing_is_left_of_a_files_older_versions(packed, tmp_path, cache_dir):
    path, seen = tmp_path / "a.csv", []
    for rows in (200, 201, 202):
        write_numbered(path, rows, 600)
        if packed:
            path.write_bytes(gzip.compress(path.read_bytes(), 1))
        loader = nextbatch.load(path, memory="100KB", scale="standard").batches(50)
        for _ in range(3):
            list(loader)
        assert any("parsed rows" in name for name in names(Cache(Resources())))
        del loader
        gc.collect()
        seen.append(set(cache_dir.rglob("*.data")))
    assert not seen[0] & seen[1]
    assert not seen[1] & seen[2]


def test_an_older_version_stays_for_as_long_as_it_is_in_use(cache, write):
    old = put(cache, "old", made_from=[LocalFile(write("1"))])
    put(cache, "derived", made_from=[old])
    put(cache, "new", made_from=[LocalFile(write("22"))])
    assert names(cache) == ["new", "old"]
    put(cache, "derived late", made_from=[old])
    assert "new" in names(cache)
    del old
    put(cache, "other", made_from=[LocalFile(write("3", "other.csv"))])
    assert names(cache) == ["new", "other"]


@pytest.mark.parametrize("are_many", [False, True])
def test_the_entries_of_what_is_gone_go(are_many, cache, write, tmp_path, monkeypatch):
    if are_many:
        monkeypatch.setattr(owners, "_FEW_OWNERS", 0)
        monkeypatch.setattr(cache_folder, "SWEEP_SECONDS", 0)
    kept, gone, folder = write("1", "kept"), write("2", "gone"), tmp_path / "pictures"
    folder.mkdir()
    put(cache, "of one", made_from=[LocalFile(kept)])
    put(cache, "of both", made_from=[LocalFile(kept), LocalFile(gone)])
    put(cache, "of a folder", newest_of=folder)
    gone.unlink()
    shutil.rmtree(folder)
    put(cache, "other", made_from=[LocalFile(write("3", "other"))])
    assert names(cache) == ["of one", "other"]
    assert len(list(cache.folder.glob("entries/owners/*"))) == 2


def test_a_newer_download_displaces_the_older_once_it_is_whole(cache):
    put(cache, "its scan", made_from=[put(cache, "first", newest_of=["url"])])
    with pytest.raises(ZeroDivisionError):
        cache.file("failed", "failed", lambda _: 1 / 0, 1, newest_of=["url"])
    assert cache.newest(["url"], "name").origin == put(cache, "first", newest_of=["url"]).origin
    put(cache, "second", newest_of=["url"])
    assert names(cache) == ["second"]
    assert cache.newest(["another url"], "name") is None


def test_what_was_made_from_a_discarded_copy_stays(cache, write):
    packed = [LocalFile(write("1"))]
    copy = put(cache, "copy", made_from=packed)
    put(cache, "its scan", made_from=[copy])
    assert copy.origin == cache.origin_of_file("copy", made_from=packed)
    del copy
    cache.discard_file("copy", made_from=packed)
    assert names(cache) == ["its scan"]
