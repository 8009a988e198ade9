"""Whom each cache entry belongs to, so that it can go when that file or URL has changed or is gone.

Each owner has a folder. Its file `newest` says which version is the current one, and it has an empty marker,
VERSION.DIGEST.entry, for each entry. The content hashes of a local file lie there too; see `sightings.py`.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_NEWEST = "newest"
_FEW_OWNERS = 16  # so few are all looked at whenever one is new; more wait for a sweep of the cache


class Owner(NamedTuple):
    """One version of a file, a folder or a URL."""

    place: str  # a hash of its path or URL
    version: str
    path: str | None = None  # if it is on a disk
    size_and_mtime: tuple[int, int] | None = None  # if it is a file

    def has_changed(self) -> bool:
        """As far as a look at its path shows."""
        if self.path is None:
            return False
        try:
            status = os.stat(self.path)
        except (FileNotFoundError, NotADirectoryError):
            return True
        except OSError:  # its disk may come back
            return False
        if self.size_and_mtime is None:
            return False
        return tuple(self.size_and_mtime) != (status.st_size, status.st_mtime_ns)


class Owners:
    """`evict` removes an entry unless it is in use, and says whether it is gone."""

    def __init__(self, folder: Path, evict: Callable[[str], bool], has_entry: Callable[[str], bool]) -> None:
        self.folder, self._evict, self._has_entry = folder, evict, has_entry

    def places(self) -> list[str]:
        try:
            return os.listdir(self.folder)
        except OSError:
            return []

    def newest(self, place: str) -> Owner | None:
        try:
            owner = Owner(*json.loads((self.folder / place / _NEWEST).read_bytes()))
        except (OSError, ValueError, TypeError):
            return None
        return owner if owner.place == place else None

    def set_newest(self, owner: Owner) -> None:
        """Drop the entries of all its other versions."""
        folder, content = self.folder / owner.place, json.dumps(owner).encode()
        with suppress(OSError):
            if (folder / _NEWEST).read_bytes() == content:
                return
        with suppress(OSError):
            self._make_folder(owner)
            replace_whole(folder / _NEWEST, content)
            self._drop_entries(owner.place, kept_version=owner.version)
        places = self.places()
        if len(places) <= _FEW_OWNERS:
            self.sweep(set(places) - {owner.place})

    def add_entry(self, digest: str, owners: Iterable[Owner]) -> None:
        with suppress(OSError):
            for owner in owners:
                (self._make_folder(owner) / f"{owner.version}.{digest}.entry").touch(0o600)

    def sweep(self, places: Iterable[str]) -> None:
        """Drop what was in use when its version was displaced, and all that has lost its owner since."""
        for place in places:
            owner = self.newest(place)
            with suppress(OSError):
                for marker in (self.folder / place).glob("*.entry"):
                    if not self._has_entry(marker.name.split(".")[1]):
                        marker.unlink()
                if owner is None or owner.has_changed():
                    is_empty = self._drop_entries(place, kept_version=None)
                else:
                    is_empty = self._drop_entries(place, kept_version=owner.version)
                    if owner.size_and_mtime is not None:
                        continue  # its content hashes are still of use
                if is_empty:
                    shutil.rmtree(self.folder / place)

    def _make_folder(self, owner: Owner) -> Path:
        own = self.folder / owner.place
        if not own.is_dir():
            # One by one, since those that `parents` makes are not private.
            for folder in (self.folder.parent.parent, self.folder.parent, self.folder, own):
                folder.mkdir(0o700, parents=True, exist_ok=True)
        return own

    def _drop_entries(self, place: str, kept_version: str | None) -> bool:
        """Whether none is left."""
        is_empty = True
        for marker in (self.folder / place).glob("*.entry"):
            version, digest, *_ = marker.name.split(".")
            if version != kept_version and self._evict(digest):
                marker.unlink(missing_ok=True)
            else:
                is_empty = False
        return is_empty


def replace_whole(path: Path, content: bytes) -> None:
    """A reader sees the old content or the new, however many write at once."""
    part = path.with_name(f"{path.stem}.{os.urandom(8).hex()}.part")
    try:
        with open(part, "wb", opener=private) as out:
            out.write(content)
        part.replace(path)
    except BaseException:
        part.unlink(missing_ok=True)
        raise


def private(path: str, flags: int) -> int:
    """An opener for files that only their user may read."""
    return os.open(path, flags, 0o600)
