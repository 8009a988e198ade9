"""Which cache entries are in use, by this process or any other.

A process that uses entries has one folder of empty marker files, and holds one lock for all of them. It is
alive while that lock is held. A free lock proves nothing, since locks may not work: a process on this machine
is then looked up by its id, and one on another counts as alive until it has long read nothing.
"""

import os
import re
import shutil
import socket
import sys
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import xxhash

from nextbatch.storage.locks import Busy, DiskLock, locked

SILENT_SECONDS = 3 * 24 * 3600  # a job that is paused over a weekend keeps its entries
_RENEWAL_SECONDS = 600

_USERS = "users"
_USER = re.compile(r"(?P<machine>[0-9a-f]{16})-(?P<process>[0-9]+)-[0-9a-f]{16}")


class Lease:
    """Keeps an entry from being evicted for as long as this object, or a pickled copy of it, lives."""

    def __init__(self, folder: Path, digest: str) -> None:
        self._place = folder, digest
        with suppress(OSError):  # where nothing can be written, nothing is evicted either
            key = os.getpid(), folder
            self._user = _users.get(key) or _users.setdefault(key, _User(folder))
            self._marker = self._user.markers / f"{digest}.{os.urandom(8).hex()}"
            self._marker.touch(0o600)
            when_dropped(self, self._marker.unlink)

    def __reduce__(self) -> tuple[type["Lease"], tuple[Path, str]]:
        return Lease, self._place

    def end(self) -> None:
        """Now, although a traceback may still refer to it."""
        with suppress(OSError, AttributeError):  # there may be no marker
            self._marker.unlink()
            del self._user


class _User:
    def __init__(self, folder: Path) -> None:
        self.markers = markers = folder / _USERS / f"{_machine()}-{os.getpid()}-{os.urandom(8).hex()}"
        markers.parent.mkdir(0o700, exist_ok=True)
        lock = DiskLock(markers.with_suffix(".lock"))
        lock.acquire()

        def leave() -> None:
            shutil.rmtree(markers, ignore_errors=True)
            lock.release(remove=True)

        when_dropped(self, leave)
        markers.mkdir(0o700)


_users: "weakref.WeakValueDictionary[tuple[int, Path], _User]" = weakref.WeakValueDictionary()
_renewed = time.monotonic()


def renew_leases() -> None:
    """Show other machines that this process lives. Each read calls it, so it seldom does anything."""
    global _renewed
    if time.monotonic() < _renewed + _RENEWAL_SECONDS:
        return
    _renewed = time.monotonic()
    for reference in _users.valuerefs():
        user = reference()
        if user is not None:
            with suppress(OSError):
                os.utime(user.markers)


def leased(folder: Path) -> set[str]:
    """The digests of the entries in use. The markers of dead processes are removed on the way."""
    digests: set[str] = set()
    for markers in (folder / _USERS).glob("*"):
        user = _USER.fullmatch(markers.name)
        if user is None:
            continue
        with suppress(OSError, Busy):
            if _seems_dead(markers, user["machine"], int(user["process"])):
                with locked(markers.with_suffix(".lock"), wait=False, remove=True):
                    shutil.rmtree(markers, ignore_errors=True)
        with suppress(OSError):
            digests.update(marker.partition(".")[0] for marker in os.listdir(markers))
    return digests


def _seems_dead(markers: Path, machine: str, process: int) -> bool:
    if time.time() - markers.stat().st_mtime > SILENT_SECONDS:
        return True
    if machine != _machine():
        return False
    if sys.platform == "win32":  # there os.kill would end the process, and locks can be relied on
        return True
    try:
        os.kill(process, 0)  # no signal is sent
    except ProcessLookupError:
        return True
    return False


@cache
def _machine() -> str:
    """The same for all processes that can look each other up by id, and for no others."""
    marks = [socket.gethostname()]
    with suppress(OSError):  # Linux has these, which tell apart containers and machines of one name
        marks.append(Path("/proc/sys/kernel/random/boot_id").read_text())
        marks.append(os.readlink("/proc/self/ns/pid"))
    return xxhash.xxh3_64_hexdigest(" ".join(marks).encode(errors="replace"))


def when_dropped(owner: object, clean: Callable[[], object]) -> None:
    """Clean up when `owner` is collected or the process ends, but never in a forked child."""
    process = os.getpid()

    def clean_if_ours() -> None:
        if os.getpid() == process:
            with suppress(OSError):
                clean()

    weakref.finalize(owner, clean_if_ours)
