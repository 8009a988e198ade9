"""A local file's proof that it has not changed."""

import os
import pickle

import pytest

from nextbatch import DataError
from nextbatch.storage.local import LocalFile


def rewrite_in_place(path):
    before = path.stat()
    with open(path, "r+b") as stream:
        stream.seek(10_000)
        stream.write(b"x")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace(path):
    other = path.with_suffix(".new")
    other.write_bytes(path.read_bytes())
    other.replace(path)


CHANGES = {
    "deleted": os.unlink,
    "replaced": replace,
    "truncated": lambda path: os.truncate(path, 5),
    "appended to": lambda path: path.write_bytes(path.read_bytes() + b"1"),
    "rewritten": rewrite_in_place,
}


@pytest.mark.parametrize("how", CHANGES)
def test_a_change_is_named_at_open_and_after_reading(write, how):
    path = write("1,2\n" * 50_000)
    file = pickle.loads(pickle.dumps(LocalFile(path, "mine.csv")))
    descriptor = file.open()
    file.verify(descriptor)
    CHANGES[how](path)
    for check in (file.open, lambda: file.verify(descriptor)):
        with pytest.raises(DataError, match=rf"mine\.csv.*{how}"):
            check()
    os.close(descriptor)


def test_the_stamp_changes_with_a_rewrite_right_after_a_look(write):
    path = write("1,2\n" * 50_000)
    seen = set()
    for _ in range(5):
        assert LocalFile(path).stamp == LocalFile(path).stamp
        seen.add(LocalFile(path).stamp)
        rewrite_in_place(path)
    assert len(seen) == 5
