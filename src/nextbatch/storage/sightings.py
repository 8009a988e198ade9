"""What content a local file was found to have, under each ctime and inode that it has been seen with.

Those two change with a chmod, a new link or an extended attribute, and on some shared disks they differ from
node to node. Only a hash of all the content tells that from a rewrite whose mtime was put back. It is taken
once for each of them, and noted in the cache for all other processes.

A sighting is an empty file with its facts in its name, so that any number of processes can add theirs.
"""

import os
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from nextbatch.storage.locks import locked

_SUFFIX = "seen"


class Sighting(NamedTuple):
    stamp: str  # a hash of the file's size, times and inode
    content_hash: str
    version: str  # under which the cache has what was made from that content


@dataclass(frozen=True)
class Sightings:
    """Those of one path, while it has one `look`: a hash of its size, its mtime and a few of its blocks."""

    folder: Path
    look: str

    def all(self) -> list[Sighting]:
        return [Sighting(*facts) for look, *facts in self._listed() if look == self.look]

    def hash_under(self, stamp: str) -> str | None:
        return next((seen.content_hash for seen in self.all() if seen.stamp == stamp), None)

    def add(self, sighting: Sighting) -> None:
        """Those of the file's earlier looks go."""
        with suppress(OSError):
            self._path([self.look, *sighting]).touch(0o600)
            for facts in self._listed():
                if facts[0] != self.look:
                    self._path(facts).unlink()

    def hashing(self, stamp: str, wait: bool = True) -> AbstractContextManager[None]:
        """Held while the file is hashed, so that ranks do it once between them."""
        return locked(self.folder / f"{stamp}.lock", wait, remove=True)

    def _path(self, facts: list[str]) -> Path:
        return self.folder / ".".join([*facts, _SUFFIX])

    def _listed(self) -> list[list[str]]:
        try:
            names = os.listdir(self.folder)
        except OSError:
            return []
        split_names = (name.split(".") for name in names)
        return [facts for *facts, suffix in split_names if suffix == _SUFFIX and len(facts) == 4]
