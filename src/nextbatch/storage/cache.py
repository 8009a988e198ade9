"""Work that is done once and kept on disk: indexes, unpacked files, converted tables and parsed rows."""

import json
import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, BinaryIO, Literal, TypeAlias

import numpy as np
import platformdirs
import xxhash

from nextbatch.core.errors import DataError, Fix
from nextbatch.core.resources import Resources
from nextbatch.core.trees import Array
from nextbatch.storage.cache_folder import CacheFolder, Entry, Stored
from nextbatch.storage.leases import Lease, when_dropped
from nextbatch.storage.local import LocalFile, Origin
from nextbatch.storage.locks import Busy
from nextbatch.storage.mapping import map_bytes
from nextbatch.storage.owners import Owner
from nextbatch.storage.shared_file import SharedFile
from nextbatch.storage.versions import owners_of, remember_contents

MAPPED_BYTES = 4 << 20  # a process may have only so many maps, so smaller arrays are read into memory
ALIGNMENT = 64  # each array starts on a cache line

NotesAndArrays: TypeAlias = tuple[dict[str, Any], dict[str, Array]]


class Cache:
    """Entries are found by a key, which is anything that JSON can hold. `name` is only for display.

    An entry belongs to the files that it is `made_from`: it is found only while they have that content, and
    goes when one of them changes or is gone. What is made from no such file may be the `newest_of` something,
    such as a URL, and then displaces the other entries of that. Of a Path, it also goes when that is gone.
    """

    def __init__(self, resources: Resources) -> None:
        chosen = resources.cache_dir or os.environ.get("NEXTBATCH_CACHE_DIR")
        folder = chosen or platformdirs.user_cache_dir("nextbatch", appauthor=False)
        self.folder = Path(os.path.abspath(os.path.expanduser(folder)))

    def arrays(
        self,
        key: object,
        name: str,
        build: Callable[[], tuple[dict[str, Any], Mapping[str, Array]]],
        *,
        made_from: Sequence[LocalFile] = (),
        newest_of: object = None,
        wait: bool = True,
    ) -> NotesAndArrays:
        """What `build` gives, now or earlier. Large arrays are memory-mapped and read-only.

        If another process is building it, this waits for that; or with `wait=False`, it raises Busy.
        """
        store, origin = self._store, self._origin("arrays", key, made_from, newest_of)
        found = _find_arrays(store, origin)
        if found is not None:
            return found
        with store.locked(origin.digest, wait):
            return _find_arrays(store, origin) or _put_arrays(store, origin, name, *build())

    def find_arrays(self, key: object, *, made_from: Sequence[LocalFile] = ()) -> NotesAndArrays | None:
        """It builds nothing, and waits for no builder."""
        return _find_arrays(self._store, self._origin("arrays", key, made_from))

    def discard_arrays(self, key: object, *, made_from: Sequence[LocalFile] = ()) -> None:
        """Remove the entry now, or if it is in use, at a later sweep."""
        self._store.discard(self._origin("arrays", key, made_from).digest)

    @contextmanager
    def claim(
        self, key: object, *, made_from: Sequence[LocalFile] = (), kind: Literal["arrays", "file"] = "arrays"
    ) -> Iterator[None]:
        """Keep others from building this entry meanwhile. It raises Busy if one is at it, or is done."""
        digest = self._origin(kind, key, made_from).digest
        with self._store.locked(digest, wait=False, remove=True):
            if self._store.get(digest) is not None:
                raise Busy
            yield

    def file(
        self,
        key: object,
        name: str,
        write: Callable[[BinaryIO], object],
        expected_size: int,
        *,
        made_from: Sequence[LocalFile] = (),
        newest_of: object = None,
        wait: bool = True,
    ) -> LocalFile:
        """A file that `write` fills, now or earlier. It stays for as long as the result lives.

        An OSError from `write` is taken to be the disk's, and `write` is then tried in a temporary folder.
        """

        def fill(out: BinaryIO) -> dict[str, Any]:
            write(out)
            return {}

        def within(store: CacheFolder) -> LocalFile:
            found = _find_file(store, origin, name)
            if found is not None:
                return found
            with store.locked(origin.digest, wait):
                found = _find_file(store, origin, name)
                if found is None:
                    found = _as_file(*_put(store, origin, name, fill, expected_size), origin, name)
                    self.remember_contents(made_from)
                return found

        origin = self._origin("file", key, made_from, newest_of)
        try:
            return within(self._store)
        except OSError as error:
            cause = error.strerror or str(error)
        try:
            return within(_temporary_store(os.getpid()))
        except OSError:
            raise DataError.of(
                f"it has to be unpacked into the cache, {self.folder}, which cannot take it: {cause}",
                where=name,
                fix=another_disk(),
            ) from None

    def has_file(self, key: object, *, made_from: Sequence[LocalFile] = ()) -> bool:
        """Whether `file` has been finished, which is quicker to see than whether it is sound."""
        return self._store.has_entry(self._origin("file", key, made_from).digest)

    def discard_file(self, key: object, *, made_from: Sequence[LocalFile] = ()) -> None:
        """As `discard_arrays`. What was made from the file stays."""
        self._store.discard(self._origin("file", key, made_from).digest)

    def origin_of_file(self, key: object, *, made_from: Sequence[LocalFile] = ()) -> Origin:
        """The `origin` of what `file` gives, by which other entries know it. It need not exist."""
        return self._origin("file", key, made_from)

    def newest(self, newest_of: object, name: str) -> LocalFile | None:
        """What `file` last gave for it, if that is still there."""
        owner = self._store.owners.newest(_digest(newest_of))
        return None if owner is None else _find_file(self._store, Origin(owner.version, (owner,)), name)

    def find_shared(
        self, key: object, size: int, *, made_from: Sequence[LocalFile] = ()
    ) -> SharedFile | None:
        """What `make_shared` has made, in any process."""
        return _find_shared(self._store, self._origin("shared", key, made_from), size)

    def make_shared(
        self,
        key: object,
        name: str,
        size: int,
        *,
        made_from: Sequence[LocalFile] = (),
        newest_of: object = None,
    ) -> SharedFile | None:
        """A file of zeros, unless it is there already. Being a luxury, it is None where room is short."""

        def reserve(out: BinaryIO) -> dict[str, Any]:
            out.truncate(size)
            return {}

        store, origin = self._store, self._origin("shared", key, made_from, newest_of)
        with store.locked(origin.digest), suppress(OSError, ValueError):
            if store.get(origin.digest) is None and store.can_spare(size):
                stored, _lease = _put(store, origin, name, reserve, size, is_sealed=False)
                return SharedFile(stored.path, size, store.lease(stored))
        return _find_shared(store, origin, size)

    def remember_contents(self, files: Sequence[LocalFile]) -> None:
        """For files that will be read after `load`, so that they outlast a chmod."""
        remember_contents(files, self._store.owners)

    def nameless_file(self) -> IO[bytes]:
        """It is gone once it is closed. If the cache cannot be written, it lies in the temporary folder."""
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            return tempfile.TemporaryFile(dir=self.folder)
        except OSError:
            return tempfile.TemporaryFile()

    def entries(self) -> list[Entry]:
        """Most recently used first."""
        return self._store.entries()

    def clear(self) -> int:
        """Remove every entry that no live process is using, and give the number of bytes freed."""
        return self._store.clear()

    @property
    def _store(self) -> CacheFolder:
        return _store(self.folder)

    def _origin(
        self, kind: str, key: object, made_from: Sequence[LocalFile], newest_of: object = None
    ) -> Origin:
        owners: list[Owner] = []
        versions = []
        for file in made_from:
            its_owners = owners_of(file, self._store.owners)
            owners += its_owners
            version = file.origin.digest if file.origin else its_owners[0].version
            versions.append([version, file.size])  # a view of a file may end early
        digest = _digest([kind, key, versions])
        if isinstance(newest_of, Path):
            path = os.path.realpath(newest_of)
            owners.append(Owner(_digest([kind, path]), digest, path))
        elif newest_of is not None:
            owners.append(Owner(_digest(newest_of), digest))
        return Origin(digest, tuple(dict.fromkeys(owners)))


def another_disk() -> Fix:
    return Fix("free some space, or name a folder on another disk: ", {"cache_dir": "..."})


@cache
def _store(folder: Path) -> CacheFolder:
    return CacheFolder(folder / "entries")


@cache
def _temporary_store(process: int) -> CacheFolder:
    folder = Path(tempfile.mkdtemp(prefix=f"nextbatch-{process}-"))
    store = CacheFolder(folder)
    when_dropped(store, lambda: shutil.rmtree(folder))
    return store


def _digest(key: object) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(key, sort_keys=True).encode())


def _get(store: CacheFolder, origin: Origin) -> Stored | None:
    stored = store.get(origin.digest)
    if stored is not None:
        _displace_older(store, origin)
    return stored


def _put(
    store: CacheFolder,
    origin: Origin,
    name: str,
    write: Callable[[BinaryIO], dict[str, Any]],
    size: int,
    is_sealed: bool = True,
    is_leased: bool = True,
) -> tuple[Stored, Lease | None]:
    for owner in origin.owners:  # first, which makes room
        if owner.size_and_mtime is not None and not owner.has_changed():
            store.owners.set_newest(owner)
    store.make_way(origin.digest, size)
    lease = Lease(store.folder, origin.digest) if is_leased else None
    try:
        stored = store.put(origin.digest, name, write, size, owners=origin.owners, is_sealed=is_sealed)
    except BaseException:
        if lease is not None:
            lease.end()
        raise
    _displace_older(store, origin)  # only now: if a download fails, the older one is better than none
    return stored, lease


def _displace_older(store: CacheFolder, origin: Origin) -> None:
    """Those of what it is itself the `newest_of`."""
    for owner in origin.owners:
        if owner.version == origin.digest:
            store.owners.set_newest(owner)


def _find_file(store: CacheFolder, origin: Origin, name: str) -> LocalFile | None:
    stored = _get(store, origin)
    try:
        return None if stored is None else _as_file(stored, store.lease(stored), origin, name)
    except OSError:  # it has just been evicted
        return None


def _as_file(stored: Stored, lease: Lease | None, origin: Origin, name: str) -> LocalFile:
    file = LocalFile(stored.path, name, origin=origin, lease=lease)
    file.content.hash = stored.content_hash
    return file


def _find_shared(store: CacheFolder, origin: Origin, size: int) -> SharedFile | None:
    stored = _get(store, origin)
    try:
        return None if stored is None else SharedFile(stored.path, size, store.lease(stored))
    except (OSError, ValueError):  # it cannot be mapped, or has just been cut short
        return None


def _find_arrays(store: CacheFolder, origin: Origin) -> NotesAndArrays | None:
    stored = _get(store, origin)
    try:
        return None if stored is None else (stored.notes["meta"], _read_arrays(store, stored))
    except OSError:  # it has just been evicted
        return None


def _put_arrays(
    store: CacheFolder, origin: Origin, name: str, meta: dict[str, Any], built: Mapping[str, Array]
) -> NotesAndArrays:
    meta = json.loads(json.dumps(meta))  # the same lists and keys as a later call gets
    arrays = {label: np.asarray(array, order="C") for label, array in built.items()}

    def write(out: BinaryIO) -> dict[str, Any]:
        return {"meta": meta, "layout": _write_arrays(out, arrays)}

    size = sum(array.nbytes for array in arrays.values())
    is_mapped = any(array.nbytes >= MAPPED_BYTES for array in arrays.values())
    with suppress(OSError):
        stored, _lease = _put(store, origin, name, write, size, is_leased=is_mapped)
        if is_mapped:
            return stored.notes["meta"], _read_arrays(store, stored)
    return meta, arrays


def _write_arrays(out: BinaryIO, arrays: Mapping[str, Array]) -> dict[str, Any]:
    layout = {}
    for label, array in arrays.items():
        padding = -out.tell() % ALIGNMENT
        out.write(bytes(padding))
        layout[label] = [array.dtype.str, array.shape, out.tell()]
        out.write(array.reshape(-1).view(np.uint8).data)  # NumPy refuses this view of Python objects
    return layout


def _read_arrays(store: CacheFolder, stored: Stored) -> dict[str, Array]:
    arrays = {}
    with open(stored.path, "rb") as stream:
        for label, (dtype, shape, offset) in stored.notes["layout"].items():
            size = math.prod(shape) * np.dtype(dtype).itemsize
            if size < MAPPED_BYTES:
                content = np.empty(size, np.uint8)
                stream.seek(offset)
                stream.readinto(content.data)
            else:
                content = map_bytes(stream.fileno(), offset, size, keeping=store.lease(stored))
            arrays[label] = content.view(dtype).reshape(shape)
    return arrays
