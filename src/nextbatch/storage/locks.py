"""File locks, on disks where they may not work.

NFS without its lock service refuses every lock, and Lustre with `localflock` grants one to each node. So a
lock only spares work: nothing may go wrong if two processes hold it at once.
"""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from filelock import FileLock, Timeout

# A rank usually waits for milliseconds. One that waits longer asks seldom, to spare a shared disk.
_EAGER_SECONDS = 1
_EAGER_POLL_SECONDS = 0.002


class Busy(Exception):
    """Another process or thread holds the lock, and the caller did not want to wait."""


class DiskLock:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = FileLock(path, mode=0o600, thread_local=False)

    def acquire(self, wait: bool = True) -> None:
        """Where no lock is to be had, the caller goes on without one."""
        try:
            if not _grants_locks(self._path.parent):
                return
            if wait:
                with suppress(Timeout):
                    self._lock.acquire(timeout=_EAGER_SECONDS, poll_interval=_EAGER_POLL_SECONDS)
                    return
            self._lock.acquire(blocking=wait)
        except (Timeout, RuntimeError):  # the second, if filelock sees that this very thread holds it
            raise Busy from None
        except OSError:
            pass

    def release(self, remove: bool = False) -> None:
        with suppress(OSError):
            self._lock.release()
            if remove:  # only now, since Windows removes no open file
                self._path.unlink()


@contextmanager
def locked(path: Path, wait: bool = True, remove: bool = False) -> Iterator[None]:
    """With `remove`, the lock's file goes afterwards."""
    lock = DiskLock(path)
    lock.acquire(wait)
    try:
        yield
    finally:
        lock.release(remove)


@lru_cache(maxsize=64)
def _grants_locks(folder: Path) -> bool:
    """If not, filelock would wait for ever, or fall back on a lock that outlives a killed holder."""
    if sys.platform == "win32":
        return True
    import fcntl

    with tempfile.TemporaryFile(dir=folder) as probe:
        try:
            fcntl.flock(probe.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True
