"""Nothing is lost where locks are refused, or are granted to everyone."""

import errno
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from nextbatch.cli.output_files import staged
from nextbatch.core.resources import Resources
from nextbatch.storage import cache_folder, leases
from nextbatch.storage.cache import Cache

fcntl = pytest.importorskip("fcntl")


@pytest.fixture(params=[errno.ENOLCK, errno.ENOSYS, None], ids=["ENOLCK", "ENOSYS", "granted to all"])
def cache(request, monkeypatch):
    def flock(*_):
        if request.param:
            raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", flock)
    return Cache(Resources())


def put(cache, content=b"x"):
    return cache.file("key", "name", lambda out: out.write(content), len(content))


def on_a_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


@pytest.mark.parametrize("sees_the_other", [True, False])
def test_two_writers_of_one_entry_do_each_other_no_harm(sees_the_other, cache, cache_dir, monkeypatch):
    content, others = b"0123456789" * 2000, []

    def write(out):
        out.write(content[:15_000])
        others.append(on_a_thread(lambda: put(cache, content)))
        assert cache.clear() == 0
        if not sees_the_other:
            monkeypatch.setattr(cache_folder.CacheFolder, "get", lambda *_: None)
        out.write(content[15_000:])

    first = cache.file("key", "name", write, len(content))
    assert first.head(10**6) == others[0].head(10**6) == content
    assert len(list(cache_dir.rglob("*.data"))) == (1 if sees_the_other else 2)
    del first, others[0]
    cache.clear()
    assert not list(cache_dir.rglob("*.data"))


def test_a_lease_of_another_node_holds_until_that_has_long_been_silent(cache, cache_dir, monkeypatch):
    with monkeypatch.context() as other_node:
        other_node.setattr(leases, "_machine", lambda: "0" * 16)
        held = put(cache)
    (markers,) = [path for path in cache_dir.glob("entries/users/*") if path.is_dir()]
    long_ago = time.time() - leases.SILENT_SECONDS - 60
    assert cache.clear() == 0

    os.utime(markers, (long_ago, long_ago))
    monkeypatch.setattr(leases, "_RENEWAL_SECONDS", 0)
    assert held.read(0, 1) == b"x"
    assert cache.clear() == 0

    os.utime(markers, (long_ago, long_ago))
    assert on_a_thread(cache.clear) > 0


def test_a_lease_on_this_machine_holds_while_its_process_lives(cache, cache_dir):
    held = put(cache)
    assert cache.clear() == 0
    (markers,) = [path for path in cache_dir.glob("entries/users/*") if path.is_dir()]
    no_process = 2**22 + 1
    markers.rename(markers.with_name(markers.name.replace(f"-{os.getpid()}-", f"-{no_process}-")))
    assert cache.clear() > 0
    assert not os.path.exists(held.path)


@pytest.mark.usefixtures("cache")
def test_an_output_is_written_and_leaves_nothing_behind(tmp_path):
    with staged([tmp_path / "out.npy"], replace=False) as (part,):
        part.write_text("rows")
    assert os.listdir(tmp_path) == ["out.npy"]
