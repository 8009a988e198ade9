"""The file systems behind URLs: what they say of a file's version, and how they send it from an offset."""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from typing import Any, BinaryIO, TypeVar

from nextbatch.core.threads import run_for
from nextbatch.storage.copying import BLOCK
from nextbatch.storage.retries import CutShort

T = TypeVar("T")

# What file systems call the facts that change with a file's content.
_CHECKSUMS = {"etag", "content-md5", "md5hash", "digest", "crc", "generation", "sha", "blob_id"}
_TIMES = {"last-modified", "lastmodified", "last_modified", "mtime", "updated", "created"}
_SETTLED_SECONDS = 2  # HTTP dates count whole seconds, so one that is under way says nothing yet


@dataclass(frozen=True)
class Version:
    """Equal for equal content, if it has any `marks`. Without them the store has given no proof of that."""

    size: int | None = None
    marks: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, facts: Mapping[str, Any]) -> "Version":
        known = {key.lower(): str(value) for key, value in facts.items() if value is not None}
        date = parsedate_tz(known.get("last-modified", ""))
        if date and time.time() - mktime_tz(date) < _SETTLED_SECONDS:
            return cls(facts.get("size"))
        marks = {key: value for key, value in known.items() if key in _CHECKSUMS | _TIMES}
        return cls(facts.get("size"), marks)

    @property
    def has_checksum(self) -> bool:
        return not _CHECKSUMS.isdisjoint(self.marks)

    def contradicts(self, other: "Version") -> bool:
        """A listing and a look at one file may give different facts, and round the same time otherwise."""
        shared = self.marks.keys() & other.marks.keys()
        compared = (shared & _CHECKSUMS) or shared
        return any(self.marks[key] != other.marks[key] for key in compared)


class Changed(Exception):
    """The file is no longer the version that was asked for."""

    def __init__(self, version: Version) -> None:
        self.version = version  # to ask for instead


class DiskFailed(Exception):
    """Carries an error of our own disk past the code that retries and explains those of the network."""

    def __init__(self, error: OSError) -> None:
        self.error = error


class Download:
    """The bytes of one file that have arrived so far, over all tries."""

    def __init__(self, out: BinaryIO, version: Version, advance: Callable[[int], None]) -> None:
        self._out, self._advance = out, advance
        self.version = version  # that was asked for
        self.size = 0
        self.furthest = 0  # that any try has reached
        self.resumes_if: Version | None = None  # the file is still this, the rest can be added
        self.unproven_size: int | None = None  # of the latest try that ended with no sign of being whole

    def write(self, block: bytes) -> None:
        try:
            self._out.write(block)
        except OSError as error:
            raise DiskFailed(error) from None
        self.size += len(block)
        if self.size > self.furthest:
            self._advance(self.size - self.furthest)
            self.furthest = self.size

    def start_over(self) -> None:
        try:
            self._out.seek(0)
            self._out.truncate()
        except OSError as error:
            raise DiskFailed(error) from None
        self.size, self.resumes_if = 0, None


class _LateExecutor(ThreadPoolExecutor):
    """For an event loop, which looks up hosts in an executor, once the main script has ended."""

    def submit(self, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        future: Future[T] = Future()
        job = partial(function, *arguments, **keywords)
        threading.Thread(target=run_for, args=(job, future), daemon=True).start()
        return future


class Store:
    """Any fsspec file system."""

    def __init__(self, system: Any) -> None:
        self.system = system
        if getattr(system, "async_impl", False) and not threading.main_thread().is_alive():
            system.loop.set_default_executor(_LateExecutor())  # its own takes no more jobs

    def refresh(self) -> None:
        """fsspec keeps each file system for the life of the process, and s3fs each listing."""
        self.system.invalidate_cache()

    def facts(self, path: str) -> Mapping[str, Any]:
        """As fsspec's `info` has them."""
        return dict(self.system.info(path))

    def version(self, facts: Mapping[str, Any]) -> Version:
        return Version.of(facts)

    def reads_ranges(self, facts: Mapping[str, Any]) -> bool:
        return True

    def send(self, path: str, download: Download) -> None:
        """One try at the rest of the file."""
        if download.resumes_if is None:
            download.start_over()
        is_resumed = download.size > 0
        if download.version.marks:
            download.resumes_if = download.version
        try:
            with self.system.open(path, "rb") as stream:
                if is_resumed:
                    stream.seek(download.size)
                while block := stream.read(BLOCK):
                    download.write(block)
        except DiskFailed:
            raise
        except Exception:
            self._check_version(path, download.version)  # a change explains any error
            raise
        expected = download.version.size
        # A large file comes in several requests, between which it may have been replaced.
        if is_resumed or download.size > BLOCK or download.size != expected:
            self._check_version(path, download.version)
        if expected is not None and download.size < expected:
            raise CutShort

    def _check_version(self, path: str, expected: Version) -> None:
        self.refresh()
        now = self.version(self.facts(path))
        if now.size != expected.size or now.contradicts(expected):
            raise Changed(now)


class ArchiveStore(Store):
    """The members of a zip or tar archive that lies in another store."""

    def __init__(self, outer: Store, path: str, open_archive: Callable[[Mapping[str, Any]], Any]) -> None:
        """`open_archive` gives the archive's file system, from the facts about it."""
        super().__init__(None)
        self._outer, self._path, self._open_archive = outer, path, open_archive
        self._archive: Version | None = None

    def refresh(self) -> None:
        self._outer.refresh()
        facts = self._outer.facts(self._path)
        now = self._outer.version(facts)
        if self._archive is None or now.size != self._archive.size or now.contradicts(self._archive):
            self.system, self._archive = self._open_archive(facts), now

    def version(self, facts: Mapping[str, Any]) -> Version:
        """A member's own size and time prove nothing: tools that pack reproducibly give all the same time."""
        archive = self._archive
        if archive is None or not archive.marks:
            return Version(facts.get("size"))
        return Version(facts.get("size"), {**archive.marks, "archive": str(archive.size)})
