"""Files on this machine: finding them, and proving that they have not changed since."""

import glob
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import BinaryIO, NamedTuple

import xxhash

from nextbatch.core.errors import DataError, listed, nearest
from nextbatch.storage.listing import data_files, in_numeric_order, is_hidden

# The blocks of a file that go into its identity, beside its stamp.
SAMPLES = 5
SAMPLE_BYTES = 4096

_KEPT_BYTES = 1024  # enough for a format's signature, and for most headers
_MOST_NAMES = 10_000  # of a folder that are searched for a hint, so that an error stays quick

_MAGIC = re.compile(r"[*?\[]")


class Stamp(NamedTuple):
    size: int
    mtime: int
    ctime: int
    inode: int

    @classmethod
    def of(cls, descriptor: int) -> "Stamp":
        # Always by descriptor: on Windows, stat and fstat may disagree about one file.
        status = os.fstat(descriptor)
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


class LocalFile:
    """A file as it was when this object was made. It holds no descriptor, and can be pickled.

    A copy in the cache has an `origin`, which stands for its content, and a `lease`, which keeps it there.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        name: str | None = None,
        *,
        origin: str | None = None,
        lease: object = None,
    ) -> None:
        self.path = os.path.abspath(path)
        self.name = os.fspath(path) if name is None else name
        self._identity, self._lease = origin, lease
        try:
            with open(self.path, "rb", buffering=0) as stream:
                self.stamp = Stamp.of(stream.fileno())
        except OSError as error:
            raise self._unreadable(error) from None
        self.size = self.stamp.size
        if origin is None:
            _outwait_tick(self.stamp)

    def __repr__(self) -> str:
        return f"LocalFile({self.name!r})"

    def identity(self) -> str:
        """A cache key part, which is another as soon as the content may be."""
        if self._identity is None:
            digest = xxhash.xxh3_128(repr(tuple(self.stamp)).encode())
            for block in self.samples(SAMPLES, SAMPLE_BYTES):
                digest.update(block)
            self._identity = digest.hexdigest()
        return self._identity

    def samples(self, count: int, size: int) -> list[bytes]:
        """Blocks spread evenly from the start to the end; of a small file, all of it as one."""
        with self.stream() as stream:
            if self.size <= count * size:
                return [stream.read(self.size)]
            blocks = []
            for number in range(count):
                stream.seek((self.size - size) * number // (count - 1))
                blocks.append(stream.read(size))
            return blocks

    def head(self, size: int) -> bytes:
        """The very first bytes are kept, since each of many small files is looked into several times."""
        if size > _KEPT_BYTES:
            return self._read_head(size)
        return self._first_bytes[:size]

    @cached_property
    def _first_bytes(self) -> bytes:
        return self._read_head(_KEPT_BYTES)

    def _read_head(self, size: int) -> bytes:
        size, head = min(size, self.size), b""
        descriptor = self.open()
        try:
            while len(head) < size:
                block = os.read(descriptor, size - len(head))
                if not block:
                    break
                head += block
            self.verify(descriptor)
        finally:
            os.close(descriptor)
        return head

    def open(self) -> int:
        """A read-only binary descriptor, which the caller closes."""
        try:
            descriptor = os.open(self.path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        except FileNotFoundError:
            raise self._changed("deleted or moved") from None
        except OSError as error:
            raise self._unreadable(error) from None
        try:
            self.verify(descriptor)
        except BaseException:
            os.close(descriptor)
            raise
        return descriptor

    def verify(self, descriptor: int) -> None:
        """Refuse a file that has changed. Called after reading, it vouches for what was read."""
        now = Stamp.of(descriptor)
        if now == self.stamp:
            return
        if now.inode != self.stamp.inode:
            raise self._changed("replaced")
        if now.size != self.size:
            how = "truncated" if now.size < self.size else "appended to"
            raise self._changed(f"{how}, from {self.size:,} to {now.size:,} bytes")
        raise self._changed("rewritten" if os.fstat(descriptor).st_nlink else "deleted or replaced")

    @contextmanager
    def stream(self) -> Iterator[BinaryIO]:
        """The file for reading, verified before and after. A change explains any error in between."""
        descriptor = self.open()
        try:
            with open(descriptor, "rb", closefd=False) as stream:
                yield stream
        except Exception:
            self.verify(descriptor)
            raise
        else:
            self.verify(descriptor)
        finally:
            os.close(descriptor)

    def _changed(self, how: str) -> DataError:
        return DataError.of(
            f"the file has changed since it was loaded: it was {how}",
            where=self.name,
            fix="call nextbatch.load() again once nothing is writing to it, or load a copy",
        )

    def _unreadable(self, error: OSError) -> DataError:
        return DataError.of(f"the file cannot be read: {error.strerror}", where=self.name)


def _outwait_tick(stamp: Stamp) -> None:
    """File times move in ticks. Once the tick of the last write is over, any further write shows."""
    written, tick = (stamp.mtime, 0.02) if sys.platform == "win32" else (stamp.ctime, 0.011)
    if written % 10**9 == 0:
        tick = 2.0  # this file system keeps whole seconds, FAT only even ones
    age = (time.time_ns() - written) / 1e9
    if abs(age) < tick:
        time.sleep(tick - age)


def name_of_all(files: Sequence[LocalFile]) -> str:
    return files[0].name if len(files) == 1 else f"{files[0].name} and {len(files) - 1:,} more"


class Listing(NamedTuple):
    """The files that one path or URL stands for."""

    name: str  # of that path, without credentials
    files: list[LocalFile]
    is_folder: bool = False
    is_reordered: bool = False  # they match a pattern, and as text their names would sort otherwise


def local_files(place: str) -> Listing:
    path = os.path.expanduser(place)
    if os.path.isfile(path):
        return Listing(place, [LocalFile(path, place)])
    if os.path.isdir(path):
        return Listing(place, _files_of_folder(place), is_folder=True)
    if os.path.exists(path):
        cause = "this is a pipe or a device, and rows can be shuffled only from a file"
        raise DataError.of(cause, where=place, fix="save the data to a file first")
    if "\n" in place:
        cause = "the source is a text of several lines, where a path is expected"
        raise DataError.of(cause, fix="save the text to a file, and pass its path")
    if not _MAGIC.search(path):
        raise _missing(place, path)
    matches = in_numeric_order(glob.glob(path, recursive=True))
    paths = list(filter(os.path.isfile, matches))
    if paths:
        return Listing(place, list(map(LocalFile, paths)), is_reordered=paths != sorted(paths))
    folders = [match for match in matches if os.path.isdir(match) and not is_hidden(os.path.basename(match))]
    if folders and "**" not in path:  # with it, each folder would come with those below it
        files = [file for folder in folders for file in _files_of_folder(folder)]
        return Listing(place, files, is_folder=True)
    raise DataError.of("no file matches this pattern", where=place, fix=_check_path(path))


def paths_in_folder(folder: str) -> list[str]:
    """Its data files, each by its path from there."""
    return data_files(_walk(os.path.expanduser(folder), above=()), folder)


def _files_of_folder(folder: str) -> list[LocalFile]:
    names = [os.path.join(folder, *path.split("/")) for path in paths_in_folder(folder)]
    return [LocalFile(os.path.expanduser(name), name) for name in names]


def _walk(folder: str, above: tuple[str, ...]) -> Iterator[str]:
    """Links are followed, except back to a folder `above`. Hidden folders are named, but not entered."""
    real_path = os.path.realpath(folder)
    if real_path in above:
        return
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        raise DataError.of(f"the folder cannot be read: {error.strerror}", where=folder) from None
    for entry in entries:
        if entry.is_dir() and not is_hidden(entry.name):
            yield from (f"{entry.name}/{path}" for path in _walk(entry.path, (*above, real_path)))
        elif entry.is_dir() or entry.is_file() or entry.is_symlink():  # a broken link is data that is missing
            yield entry.name


def _missing(place: str, path: str) -> DataError:
    close = nearest(os.path.basename(path), _names_in(os.path.dirname(path) or "."))
    cause = "there is no such file"
    if close:
        cause += f"; the nearest names are {listed(close)}"
    return DataError.of(cause, where=place, fix=_check_path(path))


def _check_path(path: str) -> str:
    if os.path.isabs(path):
        return "check the path"
    return f"check the path, which is taken from {os.getcwd()}"


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)[:_MOST_NAMES]
    except (OSError, ValueError):
        return []
