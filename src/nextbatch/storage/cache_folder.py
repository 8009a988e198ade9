"""A cache folder on disk: entries that are written whole, checked when read, and evicted when idle.

An entry is DIGEST.data, written as DIGEST.WRITER.part, and then DIGEST.record, which names that file and
vouches for it, and whose mtime is its last use. DIGEST.lock spares others from building it too. Where locks
do not work they do, and a second writer's file is DIGEST.WRITER.data, so nobody's data is ever written over.
"""

import errno
import json
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import xxhash

from nextbatch.core.errors import DataError, amount
from nextbatch.storage.leases import Lease, leased
from nextbatch.storage.local import HASHED_AT_ONCE, Stamp
from nextbatch.storage.locks import Busy, locked
from nextbatch.storage.owners import Owner, Owners, private, replace_whole

VERSION = 5  # raise it whenever anything that is cached changes its form or meaning
DEFAULT_GB = 50
KEPT_FREE = 0.1  # of the disk, by entries that only save time
MAX_ENTRIES = 10_000  # a sweep looks at every one
CHECKED_BYTES = 128 << 20  # hashing more would slow every load, so larger data is trusted by its mtime
SWEEP_SECONDS = 60  # between sweeps, unless a hundredth of the cap has been added since
_BACKDATED_SECONDS = 4  # two of the coarsest ticks that file times have

_OURS = re.compile(r"([0-9a-f]{32})(?:\.[0-9a-f]{16})?\.(record|data|part|lock)")


@dataclass(frozen=True)
class Entry:
    name: str  # of the source, as the user knows it
    size: int
    used: float  # seconds since 1970
    in_use: bool


class Stored(NamedTuple):
    """An entry that is there and sound."""

    digest: str
    path: Path
    notes: dict[str, Any]
    content_hash: str | None


@dataclass
class _Usage:
    used: float = 0  # seconds since 1970; 0 if it is unfinished or discarded
    size: int = 0
    files: list[str] = field(default_factory=list)  # the data and parts of all its writers


class CacheFolder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.owners = Owners(folder / "owners", self.evict, self.has_entry)
        self._swept = float("-inf")
        self._added = 0  # bytes since then

    @contextmanager
    def locked(self, digest: str, wait: bool = True, remove: bool = False) -> Iterator[None]:
        """Hold an entry's lock. A folder that cannot be written has none, and may still be read."""
        with suppress(OSError):
            if not self.folder.is_dir():
                self.folder.parent.mkdir(0o700, parents=True, exist_ok=True)
                self.folder.mkdir(0o700, exist_ok=True)
        with locked(self.folder / f"{digest}.lock", wait, remove):
            yield

    def get(self, digest: str) -> Stored | None:
        """It needs no lock."""
        record = self._record(digest)
        if record is None or record["version"] != VERSION or "data" not in record:
            return None
        path, seal = self.folder / record["data"], record["seal"]
        try:
            if seal != _seal(path, is_sealed=len(seal) > 1):
                return None
        except OSError:
            return None
        with suppress(OSError):
            os.utime(self._record_path(digest))
        return Stored(digest, path, record["notes"], seal.get("hash"))

    def lease(self, stored: Stored) -> Lease:
        """An eviction removes the record before it looks for leases, so one of the two sees the other."""
        lease = Lease(self.folder, stored.digest)
        self._record_path(stored.digest).stat()
        stored.path.stat()
        return lease

    def make_way(self, digest: str, size: int) -> None:
        """Before `put`: remove what is left of a damaged entry, and others if the room is needed."""
        if (self.folder / f"{digest}.data").exists():
            self._remove_unless_leased(digest, self._data_of(digest))
        self._make_room(size)

    def put(
        self,
        digest: str,
        name: str,
        write: Callable[[BinaryIO], dict[str, Any]],
        size: int,
        *,
        owners: Sequence[Owner] = (),
        is_sealed: bool = True,
    ) -> Stored:
        """Make an entry of about `size` bytes; `write` gives its notes. An OSError leaves nothing behind.

        An entry that is not sealed may change later, in all but its size. The caller holds a lease unless it
        can do without the entry, since where locks do not work a part looks like that of a dead writer.
        """
        part = self.folder / f"{digest}.{os.urandom(8).hex()}.part"
        data = None
        try:
            with open(part, "w+b", opener=private) as out:
                notes = write(out)
            stored = self.get(digest)  # another writer's, who was quicker
            if stored is None:
                data = self._named(part, digest)
                stored = self._publish(digest, name, data, notes, is_sealed)
        except BaseException:
            with suppress(OSError):
                if data is not None:
                    data.unlink()
            raise
        finally:
            with suppress(OSError):
                part.unlink()
        self.owners.add_entry(digest, owners)
        written = stored.path.stat().st_size
        if written > size:
            self._sweep_if_due(written - size, coming=0)
        return stored

    def can_spare(self, size: int) -> bool:
        """Whether it fits under the cap beside the entries in use, and leaves the disk some room."""
        busy = leased(self.folder)
        in_use = sum(usage.size for digest, usage in self._usage().items() if digest in busy)
        disk = shutil.disk_usage(self.folder)
        return in_use + size <= _cap() and disk.free - size >= KEPT_FREE * disk.total

    def entries(self) -> list[Entry]:
        """Most recently used first."""
        usages = self._usage()
        busy = leased(self.folder) if usages else set()
        entries = []
        for digest, usage in reversed(usages.items()):
            record = self._record(digest)
            if record or usage.size:
                name = record["name"] if record else "(unfinished or damaged)"
                entries.append(Entry(name, usage.size, usage.used, in_use=digest in busy))
        return entries

    def clear(self) -> int:
        """Remove every entry that is not in use, and give the bytes freed."""
        freed = 0
        for digest, usage in self._usage().items():
            if self.evict(digest, usage):
                freed += usage.size
        self.owners.sweep(self.owners.places())
        return freed

    def discard(self, digest: str) -> None:
        """Now, or if it is in use, at a later sweep."""
        if self.has_entry(digest) and not self.evict(digest):
            with suppress(OSError):
                os.utime(self._record_path(digest), (0, 0))

    def evict(self, digest: str, usage: _Usage | None = None) -> bool:
        """Unless it is in use, or has been since `usage` was taken. The result says whether it is gone."""
        record = self._record_path(digest)
        try:
            with locked(self.folder / f"{digest}.lock", wait=False, remove=True):
                if usage and record.exists() and record.stat().st_mtime > usage.used:
                    return False
                return self._remove_unless_leased(digest, usage.files if usage else self._data_of(digest))
        except (OSError, Busy):
            return False

    def _remove_unless_leased(self, digest: str, files: Sequence[str]) -> bool:
        if digest in leased(self.folder):
            return False
        record = self._record_path(digest)
        content = record.read_bytes() if record.exists() else None
        record.unlink(missing_ok=True)
        if digest in leased(self.folder):  # see `lease`
            if content is not None:
                replace_whole(record, content)
            return False
        for name in files:
            (self.folder / name).unlink(missing_ok=True)
        return True

    def _named(self, part: Path, digest: str) -> Path:
        """Give the finished part a name that no other file has. Unlike a rename, a link replaces nothing."""
        data = self.folder / f"{digest}.data"
        try:
            os.link(part, data)
        except OSError:  # the name is taken, or this disk has no links
            data = part.replace(part.with_suffix(".data"))
        return data

    def _publish(self, digest: str, name: str, data: Path, notes: dict[str, Any], is_sealed: bool) -> Stored:
        with suppress(OSError):  # so that any later write shows in the mtime, however soon it comes
            backdated = int(time.time()) - _BACKDATED_SECONDS
            os.utime(data, (backdated, backdated))
        seal = _seal(data, is_sealed)
        record = {"version": VERSION, "name": name, "data": data.name, "seal": seal, "notes": notes}
        body = json.dumps(record).encode()
        replace_whole(self._record_path(digest), xxhash.xxh3_64_hexdigest(body).encode() + b"\n" + body)
        return Stored(digest, data, notes, seal.get("hash"))

    def _record_path(self, digest: str) -> Path:
        return self.folder / f"{digest}.record"

    def has_entry(self, digest: str) -> bool:
        return self._record_path(digest).exists()

    def _record(self, digest: str) -> dict[str, Any] | None:
        try:
            checksum, _, body = self._record_path(digest).read_bytes().partition(b"\n")
        except OSError:
            return None
        return json.loads(body) if checksum == xxhash.xxh3_64_hexdigest(body).encode() else None

    def _data_of(self, digest: str) -> list[str]:
        record = self._record(digest) or {}
        return [record.get("data", f"{digest}.data")]

    def _usage(self) -> dict[str, _Usage]:
        """Of each entry, oldest first."""
        usages: dict[str, _Usage] = {}
        with suppress(OSError):
            for name in os.listdir(self.folder):
                ours = _OURS.fullmatch(name)
                if not ours:
                    continue
                digest, suffix = ours.groups()
                usage = usages.setdefault(digest, _Usage())
                with suppress(FileNotFoundError):
                    status = os.stat(os.path.join(self.folder, name))
                    usage.size += status.st_size
                    if suffix == "record":
                        usage.used = status.st_mtime
                    elif suffix != "lock":
                        usage.files.append(name)
        return dict(sorted(usages.items(), key=lambda item: item[1].used))

    def _make_room(self, size: int) -> None:
        self._sweep_if_due(size, coming=size)
        lacking = size - shutil.disk_usage(self.folder).free
        if lacking <= 0:
            return
        busy = leased(self.folder)
        idle = {digest: usage for digest, usage in self._usage().items() if digest not in busy}
        if sum(usage.size for usage in idle.values()) >= lacking:
            for digest, usage in idle.items():
                if lacking > 0 and self.evict(digest, usage):
                    lacking -= usage.size
        require_space(self.folder, size)

    def _sweep_if_due(self, added: int, coming: int) -> None:
        """Remove what is outdated or was left behind, then the oldest entries until all are under the cap."""
        cap = _cap()
        self._added += added
        is_due = self._added >= cap / 100 or time.monotonic() >= self._swept + SWEEP_SECONDS
        if not is_due:
            return
        self.owners.sweep(self.owners.places())
        self._swept, self._added = time.monotonic(), 0
        usages = self._usage()
        busy = leased(self.folder)
        total = coming + sum(usage.size for usage in usages.values())
        count = len(usages)
        for digest, usage in usages.items():
            if digest in busy:
                continue
            unwanted = not usage.used or total > cap or count > MAX_ENTRIES
            if unwanted and self.evict(digest, usage):
                total -= usage.size
                count -= 1
            elif len(usage.files) > 1:
                self._remove_spare_files(digest, usage)

    def _remove_spare_files(self, digest: str, usage: _Usage) -> None:
        """Data that was damaged or written twice, and the parts of killed writers."""
        spare = set(usage.files) - set(self._data_of(digest))
        if digest not in leased(self.folder):
            for name in spare:
                with suppress(OSError):
                    (self.folder / name).unlink()


def require_space(place: str | Path, size: int) -> None:
    free = shutil.disk_usage(place).free
    if free < size:
        raise OSError(errno.ENOSPC, f"about {amount(size)} of space is needed, and {amount(free)} is free")


def _seal(path: Path, is_sealed: bool) -> dict[str, Any]:
    """The size, and for a sealed entry what changes if any byte does. It is the same on every node."""
    with open(path, "rb", buffering=0) as stream:
        stamp = Stamp.of(stream.fileno())
        if not is_sealed:
            return {"size": stamp.size}
        if stamp.size > CHECKED_BYTES:
            return {"size": stamp.size, "mtime": stamp.mtime}
        digest = xxhash.xxh3_128()
        while block := stream.read(min(stamp.size, HASHED_AT_ONCE)):
            digest.update(xxhash.xxh3_64_digest(block))
        return {"size": stamp.size, "hash": digest.hexdigest()}


def _cap() -> float:
    setting = os.environ.get("NEXTBATCH_CACHE_GB") or DEFAULT_GB
    try:
        return float(setting) * 1e9
    except ValueError:
        cause = f"NEXTBATCH_CACHE_GB is {setting!r}, which is not a number"
        raise DataError.of(cause, fix=f"NEXTBATCH_CACHE_GB={DEFAULT_GB}") from None
