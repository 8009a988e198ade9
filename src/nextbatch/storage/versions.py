"""Which version of a local file this is: the same after a chmod, and on a node with another inode."""

import os
import threading
import weakref
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from copy import copy
from pathlib import Path

import xxhash

from nextbatch.core.errors import DataError
from nextbatch.storage.local import LocalFile
from nextbatch.storage.locks import Busy
from nextbatch.storage.owners import Owner, Owners
from nextbatch.storage.sightings import Sightings

HASHED_EACH_TIME = 64 << 10  # bytes; so small a file is hashed sooner than its hash is looked up
HASHED_IN_LOAD = 128 << 20  # bytes, which hold `load` up for less than a tenth of a second


def owners_of(file: LocalFile, owners: Owners) -> tuple[Owner, ...]:
    """The file itself; or for a copy in the cache, what that was made from."""
    if file.origin is not None:
        return file.origin.owners
    path = os.path.realpath(file.path)
    place = xxhash.xxh3_128_hexdigest(os.fsencode(path))
    if file.content.version is None:
        _settle_version(file, owners.folder / place)
    # With the place, since an entry that two files shared would go with either.
    version = xxhash.xxh3_128_hexdigest(f"{place} {file.content.version}".encode())
    return (Owner(place, version, path, (file.stamp.size, file.stamp.mtime)),)


def _settle_version(file: LocalFile, folder: Path) -> None:
    """A large file that is new is not hashed here. Its stamp names the version, and later stamps join it."""
    content, stamp = file.content, file.stamp.digest
    if file.stamp.size <= HASHED_EACH_TIME:
        if content.hash is None:
            file.take_content_hash()
        content.version = content.hash or f"{file.look}{stamp}"
        return
    sightings = Sightings(folder, file.look)
    needs_hash = bool(sightings.all()) and not content.hash and not sightings.hash_under(stamp)
    with sightings.hashing(stamp) if needs_hash else nullcontext():
        noted_hash = sightings.hash_under(stamp)
        content.hash = content.hash or noted_hash
        if needs_hash and content.hash is None:
            file.take_content_hash()
        # Nodes that met the file at the same moment each gave it a version, and now agree on one.
        versions = [seen.version for seen in sightings.all() if seen.content_hash == content.hash]
        content.version, content.sightings = min(versions, default=f"{file.look}{stamp}"), sightings
        if noted_hash is None:
            content.note_sighting(file.stamp)


def remember_contents(files: Sequence[LocalFile], owners: Owners) -> None:
    """Hash the files that no pass has hashed: up to HASHED_IN_LOAD now, and the rest on a thread."""
    allowance = HASHED_IN_LOAD
    later = []
    for file in files:
        if file.origin is not None or file.content.hash is not None:
            continue
        if file.stamp.size > HASHED_EACH_TIME:
            (owner,) = owners_of(file, owners)
            if file.content.hash is not None:
                continue
            owners.set_newest(owner)  # which makes the folder for its sightings
        if file.stamp.size <= allowance:
            allowance -= file.stamp.size
            file.take_content_hash()
            if file.content.hash is None:
                os.close(file.open())  # it changed meanwhile; raising now lets `load` start over
        else:
            later.append((copy(file), weakref.ref(file)))  # a copy shares what is learnt of the content
    if later:
        threading.Thread(target=_hash_all, args=(later,), name="hashing for nextbatch", daemon=True).start()


def _hash_all(files: Sequence[tuple[LocalFile, "weakref.ref[LocalFile]"]]) -> None:
    for file, original in files:
        with suppress(DataError, Busy):  # the next read reports the first; the second is another rank's work
            _hash_while_in_use(file, original)


def _hash_while_in_use(file: LocalFile, original: "weakref.ref[LocalFile]") -> None:
    sightings, stamp = file.content.sightings, file.stamp.digest
    with sightings.hashing(stamp, wait=False) if sightings else nullcontext():
        if sightings is None or sightings.hash_under(stamp) is None:
            file.take_content_hash(is_wanted=lambda: original() is not None)
