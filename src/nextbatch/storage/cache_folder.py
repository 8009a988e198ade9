"""A cache folder on disk: entries that are written whole, checked when read, and evicted when idle.

An entry is DIGEST.data, written as DIGEST.part, and then DIGEST.record, which vouches for it and whose
mtime is its last use. All three change only under DIGEST.lock.
"""

import errno
import json
import os
import re
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import xxhash
from filelock import Timeout

from nextbatch.core.errors import DataError, amount
from nextbatch.storage.leases import leased, lock_at
from nextbatch.storage.local import Stamp

VERSION = 2  # raise it whenever anything that is cached changes its form or meaning
DEFAULT_GB = 50
KEPT_FREE = 0.1  # of the disk, by entries that only save time
MAX_ENTRIES = 10_000  # a sweep looks at every one
CHECKED_BYTES = 128 << 20  # hashing more would slow every load, so larger data is trusted by its stamp
SWEEP_SECONDS = 60  # between sweeps, unless a hundredth of the cap has been added since
_HASHED_AT_ONCE = 1 << 18  # bytes

_OURS = re.compile(r"([0-9a-f]{32})\.(record|data|part|lock)")


class Busy(Exception):
    """Another process or thread holds the entry, and the caller did not want to wait."""


@dataclass(frozen=True)
class Entry:
    name: str  # of the source, as the user knows it
    size: int
    used: float  # seconds since 1970
    in_use: bool


class CacheFolder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._swept = float("-inf")
        self._added = 0  # bytes since then

    def path(self, digest: str, suffix: str = "data") -> Path:
        return self.folder / f"{digest}.{suffix}"

    @contextmanager
    def locked(self, digest: str, wait: bool = True) -> Iterator[None]:
        """Hold an entry's lock. A folder that cannot be written has none, and may still be read."""
        lock = lock_at(self.path(digest, "lock"))
        with suppress(OSError):
            if not self.folder.is_dir():
                self.folder.parent.mkdir(0o700, parents=True, exist_ok=True)
                self.folder.mkdir(0o700, exist_ok=True)
            try:
                lock.acquire(blocking=wait)
            except Timeout:
                raise Busy from None
        try:
            yield
        finally:
            lock.release()

    def get(self, digest: str) -> dict[str, Any] | None:
        """What was noted with an entry, if the entry is there and sound."""
        record = self._record(digest)
        try:
            if record is None or record["version"] != VERSION:
                return None
            if record["seal"] != _seal(self.path(digest), is_sealed=len(record["seal"]) > 1):
                return None
        except OSError:
            return None
        with suppress(OSError):
            os.utime(self.path(digest, "record"))
        return dict(record["notes"])

    def put(
        self,
        digest: str,
        name: str,
        write: Callable[[BinaryIO], dict[str, Any]],
        size: int,
        *,
        is_sealed: bool = True,
    ) -> None:
        """Make an entry of about `size` bytes; `write` gives its notes. An OSError leaves nothing behind.

        An entry that is not sealed may change later, in all but its size.
        """
        part, data = self.path(digest, "part"), self.path(digest)
        try:
            self._make_room(size)
            with open(part, "w+b", opener=_private) as out:
                notes = write(out)
            os.replace(part, data)
            seal = _seal(data, is_sealed)
            body = json.dumps({"version": VERSION, "name": name, "seal": seal, "notes": notes}).encode()
            with open(self.path(digest, "record"), "wb", opener=_private) as out:
                out.write(xxhash.xxh3_64_hexdigest(body).encode() + b"\n" + body)
        except BaseException:
            self._delete(digest)
            raise
        written = seal[0]
        if written > size:
            self._sweep_if_due(written - size, coming=0)

    def can_spare(self, size: int) -> bool:
        """Whether it fits under the cap beside the entries in use, and leaves the disk some room."""
        busy = leased(self.folder)
        in_use = sum(taken for digest, (_, taken) in self._usage().items() if digest in busy)
        disk = shutil.disk_usage(self.folder)
        return in_use + size <= _cap() and disk.free - size >= KEPT_FREE * disk.total

    def entries(self) -> list[Entry]:
        """Most recently used first."""
        usage = self._usage()
        busy = leased(self.folder) if usage else set()
        entries = []
        for digest, (used, size) in reversed(usage.items()):
            record = self._record(digest)
            if record or size:
                name = record["name"] if record else "(unfinished or damaged)"
                entries.append(Entry(name, size, used, in_use=digest in busy))
        return entries

    def clear(self) -> int:
        """Remove every entry that is not in use, and give the bytes freed."""
        freed = 0
        for digest, (_, size) in self._usage().items():
            if self._evict(digest):
                freed += size
        return freed

    def _record(self, digest: str) -> dict[str, Any] | None:
        try:
            checksum, _, body = self.path(digest, "record").read_bytes().partition(b"\n")
        except OSError:
            return None
        return json.loads(body) if checksum == xxhash.xxh3_64_hexdigest(body).encode() else None

    def _usage(self) -> dict[str, tuple[float, int]]:
        """Each entry's last use (0 if it is unfinished) and size, oldest first."""
        used: dict[str, float] = {}
        sizes: dict[str, int] = defaultdict(int)
        with suppress(OSError):
            for name in os.listdir(self.folder):
                ours = _OURS.fullmatch(name)
                if not ours:
                    continue
                digest, suffix = ours.groups()
                used.setdefault(digest, 0)
                with suppress(FileNotFoundError):
                    status = os.stat(os.path.join(self.folder, name))
                    sizes[digest] += status.st_size
                    if suffix == "record":
                        used[digest] = status.st_mtime
        return {digest: (used[digest], sizes[digest]) for digest in sorted(used, key=used.__getitem__)}

    def _make_room(self, size: int) -> None:
        self._sweep_if_due(size, coming=size)
        lacking = size - shutil.disk_usage(self.folder).free
        if lacking <= 0:
            return
        busy = leased(self.folder)
        idle = {digest: taken for digest, (_, taken) in self._usage().items() if digest not in busy}
        if sum(idle.values()) >= lacking:
            for digest, taken in idle.items():
                if lacking > 0 and self._evict(digest):
                    lacking -= taken
        require_space(self.folder, size)

    def _sweep_if_due(self, added: int, coming: int) -> None:
        """Remove what killed processes left, then the oldest entries until the rest are under the cap."""
        cap = _cap()
        self._added += added
        if self._added < cap / 100 and time.monotonic() < self._swept + SWEEP_SECONDS:
            return
        self._swept, self._added = time.monotonic(), 0
        usage = self._usage()
        busy = leased(self.folder)
        total = coming + sum(size for _, size in usage.values())
        count = len(usage)
        for digest, (used, size) in usage.items():
            unwanted = not used or total > cap or count > MAX_ENTRIES
            if unwanted and digest not in busy and self._evict(digest, unless_used_after=used):
                total -= size
                count -= 1

    def _evict(self, digest: str, unless_used_after: float = float("inf")) -> bool:
        try:
            with lock_at(self.path(digest, "lock")).acquire(blocking=False):
                record = self.path(digest, "record")
                if record.exists() and record.stat().st_mtime > unless_used_after:
                    return False
                if digest in leased(self.folder):
                    return False
                self._delete(digest)
            self.path(digest, "lock").unlink(missing_ok=True)
        except (OSError, RuntimeError):  # the lock is held; by this very thread, if filelock says so
            return False
        return not self.path(digest).exists()

    def _delete(self, digest: str) -> None:
        for suffix in ("record", "data", "part"):
            with suppress(OSError):
                self.path(digest, suffix).unlink()


def require_space(place: str | Path, size: int) -> None:
    free = shutil.disk_usage(place).free
    if free < size:
        raise OSError(errno.ENOSPC, f"about {amount(size)} of space is needed, and {amount(free)} is free")


def _seal(path: Path, is_sealed: bool) -> list[int]:
    """The size, and then for a sealed entry what changes if any byte does."""
    with open(path, "rb", buffering=0) as stream:
        stamp = Stamp.of(stream.fileno())
        if not is_sealed:
            return [stamp.size]
        if stamp.size > CHECKED_BYTES:
            return list(stamp)
        digest = xxhash.xxh3_64()
        while block := stream.read(min(stamp.size, _HASHED_AT_ONCE)):
            digest.update(block)
        return [stamp.size, digest.intdigest()]


def _cap() -> float:
    setting = os.environ.get("NEXTBATCH_CACHE_GB") or DEFAULT_GB
    try:
        return float(setting) * 1e9
    except ValueError:
        cause = f"NEXTBATCH_CACHE_GB is {setting!r}, which is not a number"
        raise DataError.of(cause, fix=f"NEXTBATCH_CACHE_GB={DEFAULT_GB}") from None


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
