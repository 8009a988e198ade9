"""Which cache entries are in use, by this process or any other.

A process that uses entries has one folder of empty marker files, and holds one lock for all of them.
The system frees that lock when the process dies, however it dies, and its markers then count for nothing.
"""

import os
import re
import shutil
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock

_USERS = "users"
_LOCK = re.compile(r"[0-9a-f]{16}\.lock")


class Lease:
    """Keeps an entry from being evicted for as long as this object, or a pickled copy of it, lives."""

    def __init__(self, folder: Path, digest: str) -> None:
        self._place = folder, digest
        with suppress(OSError):  # where nothing can be written, nothing is evicted either
            key = os.getpid(), folder
            self._user = _users.get(key) or _users.setdefault(key, _User(folder))
            marker = self._user.markers / f"{digest}.{os.urandom(8).hex()}"
            marker.touch(0o600)
            when_dropped(self, marker.unlink)

    def __reduce__(self) -> tuple[type["Lease"], tuple[Path, str]]:
        return Lease, self._place


class _User:
    def __init__(self, folder: Path) -> None:
        self.markers = markers = folder / _USERS / os.urandom(8).hex()
        markers.parent.mkdir(0o700, exist_ok=True)
        lock = lock_at(markers.with_suffix(".lock"))
        lock.acquire()
        when_dropped(self, lambda: _leave(markers, lock))
        markers.mkdir(0o700)


_users: "weakref.WeakValueDictionary[tuple[int, Path], _User]" = weakref.WeakValueDictionary()


def leased(folder: Path) -> set[str]:
    """The digests of the entries in use. The markers of dead processes are removed on the way."""
    digests: set[str] = set()
    for path in (folder / _USERS).glob("*.lock"):
        if not _LOCK.fullmatch(path.name):
            continue
        markers, lock = path.with_suffix(""), lock_at(path)
        try:
            lock.acquire(blocking=False)
        except (OSError, RuntimeError):  # it is held; by this very thread, if filelock says so
            with suppress(OSError):
                digests.update(marker.partition(".")[0] for marker in os.listdir(markers))
        else:
            _leave(markers, lock)
    return digests


def lock_at(path: Path) -> BaseFileLock:
    return FileLock(path, mode=0o600, thread_local=False)


def when_dropped(owner: object, clean: Callable[[], object]) -> None:
    """Clean up when `owner` is collected or the process ends, but never in a forked child."""
    process = os.getpid()

    def clean_if_ours() -> None:
        if os.getpid() == process:
            with suppress(OSError):
                clean()

    weakref.finalize(owner, clean_if_ours)


def _leave(markers: Path, lock: BaseFileLock) -> None:
    shutil.rmtree(markers, ignore_errors=True)
    lock.release()
    with suppress(OSError):
        os.unlink(lock.lock_file)
