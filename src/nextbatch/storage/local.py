"""A file on this machine: reading it, and proving that it has not changed since it was loaded."""

import errno
import io
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, BinaryIO, NamedTuple, TypeVar

import xxhash

from nextbatch.core.errors import DataError
from nextbatch.core.forks import Lock
from nextbatch.storage.leases import renew_leases
from nextbatch.storage.owners import Owner
from nextbatch.storage.sightings import Sighting, Sightings

# The blocks of a file that go into its look, beside its size and mtime.
SAMPLES = 5
SAMPLE_BYTES = 4096
HASHED_AT_ONCE = 1 << 20  # a piece of the CSV scan, whose hash is thus the file's content hash

_KEPT_BYTES = 1024  # enough for a format's signature, and for most headers
_READ_FOR_HASHING = 4 * HASHED_AT_ONCE  # each system call may be a wait for the GIL
_STALE_TRIES = 3  # NFS finds a file again at once, or never
_HASH_TRIES = 8  # while its ctime keeps changing
_MOST_STARTS = 4  # of a load; a chown, a chmod and a backup's attribute may each come in another

_READ_ONLY = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_one_check_at_a_time = Lock()  # all threads notice a chmod at once, and one hash serves them all

T = TypeVar("T")


class _PerhapsChanged(DataError):
    """The file's ctime or inode is another, and there is no earlier hash to compare its content with."""


def started_over_if_unsure(load: Callable[[], T]) -> T:
    """A chmod that comes before a file is hashed looks like a rewrite. Reading afresh is right for both."""
    for _ in range(_MOST_STARTS - 1):
        with suppress(_PerhapsChanged):
            return load()
    return load()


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

    @property
    def digest(self) -> str:
        return xxhash.xxh3_64_hexdigest(repr(tuple(self)).encode())


class Origin(NamedTuple):
    """What a copy in the cache was made from."""

    digest: str  # of its entry, which stands for its content
    owners: tuple[Owner, ...] = ()


@dataclass
class Content:
    """What is known of a file's content. Views of one file share it."""

    stamps: list[Stamp]  # under which the file is proven to have it
    hash: str | None = None
    version: str | None = None  # which stands for it in the cache's keys
    sightings: Sightings | None = None
    refuted: Stamp | None = None  # under which it was last found to have another

    def note_sighting(self, stamp: Stamp) -> None:
        if self.sightings and self.hash and self.version:
            self.sightings.add(Sighting(stamp.digest, self.hash, self.version))


class LocalFile:
    """A file as it was when this object was made. It holds no descriptor, and can be pickled.

    A copy in the cache has an `origin`, and a `lease`, which keeps it there.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        name: str | None = None,
        *,
        origin: Origin | None = None,
        lease: object = None,
    ) -> None:
        self.path = os.path.abspath(path)
        self.name = os.fspath(path) if name is None else name
        self.origin, self._lease = origin, lease
        try:
            with open(self.path, "rb", buffering=0) as stream:
                self.stamp = Stamp.of(stream.fileno())
        except OSError as error:
            raise self._unreadable(error) from None
        self.size = self.stamp.size
        self.content = Content([self.stamp])
        if origin is None:
            _outwait_tick(self.stamp)

    def __repr__(self) -> str:
        return f"LocalFile({self.name!r})"

    @cached_property
    def look(self) -> str:
        """A hash of what is quick to see, and the same for the same content on every node."""
        digest = xxhash.xxh3_64(f"{self.stamp.size} {self.stamp.mtime}".encode())
        block = memoryview(bytearray(SAMPLE_BYTES))
        last = max(0, self.stamp.size - SAMPLE_BYTES)
        with self.opened() as descriptor:
            for number in range(SAMPLES):
                digest.update(block[: self.read_into(descriptor, block, last * number // (SAMPLES - 1))])
        return digest.hexdigest()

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
            return self.read(0, size)
        return self._first_bytes[:size]

    @cached_property
    def _first_bytes(self) -> bytes:
        return self.read(0, _KEPT_BYTES)

    def read(self, start: int, stop: int) -> bytes:
        block = memoryview(bytearray(max(0, min(stop, self.size) - start)))
        descriptor = self.open_unverified()
        try:
            filled = self.read_into(descriptor, block, start)
            self.verify(descriptor)
        finally:
            os.close(descriptor)
        return bytes(block[:filled])

    def open(self) -> int:
        """A read-only binary descriptor, which the caller closes."""
        descriptor = self.open_unverified()
        try:
            self.verify(descriptor)
        except BaseException:
            os.close(descriptor)
            raise
        return descriptor

    def raw(self) -> io.FileIO:
        """The file opened without a buffer. Its reads get over what `read_into` gets over."""
        return _RawFile(self)

    def read_into(self, descriptor: int, buffer: memoryview, offset: int) -> int:
        """Fill `buffer`, or stop at the file's end, and give the count. The position does not move."""
        filled = 0
        while filled < len(buffer):
            count = self.retrying(descriptor, partial(_read_at, descriptor, buffer[filled:], offset + filled))
            if not count:
                break
            filled += count
        return filled

    def retrying(self, descriptor: int, call: Callable[[], T]) -> T:
        """Make a system call on the descriptor. If NFS has lost track of the file, it is opened again."""
        tries = 0
        while True:
            tries += 1
            try:
                return call()
            except OSError as error:
                if error.errno not in (errno.ESTALE, errno.EINTR) or tries == _STALE_TRIES:
                    raise self._unreadable(error) from None
            reopened = self.open_unverified()
            try:
                with suppress(OSError):
                    os.lseek(reopened, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
                os.dup2(reopened, descriptor, inheritable=False)  # the next `verify` vouches for this one
            finally:
                os.close(reopened)

    def verify(self, descriptor: int) -> None:
        """Refuse a file that has changed. Called after reading, it vouches for what was read."""
        self.verified_stamp(descriptor)

    def verified_stamp(self, descriptor: int) -> Stamp:
        now = self._stamp_now(descriptor)
        if now in self.content.stamps:
            return now
        if now.size != self.stamp.size and now.inode == self.stamp.inode:
            how = "truncated" if now.size < self.size else "appended to"
            raise self.changed(f"{how}, from {self.size:,} to {now.size:,} bytes")
        is_same: bool | None = False
        if (now.size, now.mtime) == (self.stamp.size, self.stamp.mtime):
            with _one_check_at_a_time:
                is_same = self._has_same_content(descriptor)
        if is_same:
            return now
        if not self.retrying(descriptor, partial(os.fstat, descriptor)).st_nlink:
            raise self.changed("deleted or replaced")
        how = "rewritten" if now.inode == self.stamp.inode else "replaced"
        if is_same is None:
            how += ", or else given other permissions or links before nextbatch had read all of it"
            raise self.changed(how, _PerhapsChanged)
        raise self.changed(how)

    def note_content_hash(self, content_hash: str) -> None:
        """From a pass that has read all of the file and verified it, which spares `take_content_hash`."""
        if self.content.hash is None and self.size == self.stamp.size:
            self.content.hash = content_hash
            self.content.note_sighting(self.stamp)

    def take_content_hash(self, is_wanted: Callable[[], bool] = lambda: True) -> None:
        """With it, a later change of ctime or inode can be told from a change of content.

        It gives up if the stamp changes meanwhile, and leaves that for the next read to report.
        """
        descriptor = self.open_unverified()
        try:
            content_hash = self._hashed(descriptor, self.stamp, is_wanted)
        finally:
            os.close(descriptor)
        if content_hash is not None:
            self.content.hash = content_hash
            self.content.note_sighting(self.stamp)

    @contextmanager
    def opened(self) -> Iterator[int]:
        """A descriptor, verified before and after. A change explains any error in between."""
        descriptor = self.open()
        try:
            yield descriptor
        except Exception:
            self.verify(descriptor)
            raise
        else:
            self.verify(descriptor)
        finally:
            os.close(descriptor)

    @contextmanager
    def stream(self) -> Iterator[BinaryIO]:
        """The file for reading, verified as by `opened`."""
        with self.opened() as descriptor, io.BufferedReader(_RawFile(self, descriptor)) as stream:
            yield stream

    def open_unverified(self) -> int:
        """For a caller that verifies the descriptor itself."""
        renew_leases()
        tries = 0
        while True:
            tries += 1
            try:
                return os.open(self.path, _READ_ONLY)
            except FileNotFoundError:
                if self.origin is not None:
                    fix = "load it again; `nextbatch cache clear` leaves what is in use"
                    raise DataError.of(
                        "its copy in the cache was deleted", where=self.name, fix=fix
                    ) from None
                raise self.changed("deleted or moved") from None
            except OSError as error:
                if error.errno != errno.ESTALE or tries == _STALE_TRIES:
                    raise self._unreadable(error) from None

    def _stamp_now(self, descriptor: int) -> Stamp:
        return self.retrying(descriptor, partial(Stamp.of, descriptor))

    def _has_same_content(self, descriptor: int) -> bool | None:
        """For a file whose ctime or inode alone is another. None if there is no telling."""
        content = self.content
        if content.hash is None and content.sightings:
            with content.sightings.hashing(self.stamp.digest):  # another process may be at it
                content.hash = content.hash or content.sightings.hash_under(self.stamp.digest)
        if content.hash is None:
            # Only nextbatch writes in the cache, and it never puts an mtime back.
            return True if self.origin else None
        for _ in range(_HASH_TRIES):
            now = self._stamp_now(descriptor)
            if now in content.stamps:
                return True
            if now == content.refuted or (now.size, now.mtime) != (self.stamp.size, self.stamp.mtime):
                return False
            with content.sightings.hashing(now.digest) if content.sightings else nullcontext():
                found = content.sightings.hash_under(now.digest) if content.sightings else None
                if found is None:
                    _outwait_tick(now)
                    found = self._hashed(descriptor, now)
                if found == content.hash:
                    content.stamps.append(now)
                    content.note_sighting(now)
                elif found is not None:
                    content.refuted = now
        return None

    def _hashed(
        self, descriptor: int, stamp: Stamp, is_wanted: Callable[[], bool] = lambda: True
    ) -> str | None:
        """None unless the file has this stamp throughout."""
        digest = xxhash.xxh3_128()
        buffer = memoryview(bytearray(min(stamp.size, _READ_FOR_HASHING)))
        for offset in range(0, stamp.size, _READ_FOR_HASHING):
            filled = buffer[: self.read_into(descriptor, buffer, offset)]
            if self._stamp_now(descriptor) != stamp or not is_wanted():
                return None
            for start in range(0, len(filled), HASHED_AT_ONCE):
                digest.update(xxhash.xxh3_64_digest(filled[start : start + HASHED_AT_ONCE]))
        return digest.hexdigest()

    def changed(self, how: str, kind: type[DataError] = DataError) -> DataError:
        return kind.of(
            f"the file has changed since it was loaded: it was {how}",
            where=self.name,
            fix="call nextbatch.load() again once nothing is writing to it, or load a copy",
        )

    def _unreadable(self, error: OSError) -> DataError:
        cause = f"the file cannot be read: {error.strerror}"
        if error.errno in (errno.EIO, errno.ESTALE):
            return DataError.of(cause, where=self.name, fix="check its disk, or the connection to it")
        return DataError.of(cause, where=self.name)


class _RawFile(io.FileIO):
    """It closes its descriptor only if it has opened it."""

    def __init__(self, file: LocalFile, descriptor: int | None = None) -> None:
        super().__init__(file.open() if descriptor is None else descriptor, "rb", closefd=descriptor is None)
        self._file = file

    def readinto(self, buffer: Any) -> int:
        return self._file.retrying(self.fileno(), partial(super().readinto, buffer))

    def readall(self) -> bytes:
        return self._file.retrying(self.fileno(), super().readall)


def _read_at(descriptor: int, buffer: memoryview, offset: int) -> int:
    if hasattr(os, "preadv"):
        return os.preadv(descriptor, [buffer], offset)
    position = os.lseek(descriptor, 0, os.SEEK_CUR)  # without pread, threads share no descriptor
    try:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return io.FileIO(descriptor, closefd=False).readinto(buffer)
    finally:
        os.lseek(descriptor, position, os.SEEK_SET)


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
