"""Work that is done once and kept on disk: indexes, unpacked files, converted tables and parsed rows."""

import json
import math
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np
import platformdirs
import xxhash

from nextbatch.core.errors import DataError, Fix
from nextbatch.core.resources import Resources
from nextbatch.core.trees import Array
from nextbatch.storage.cache_folder import CacheFolder, Entry
from nextbatch.storage.leases import Lease, when_dropped
from nextbatch.storage.local import LocalFile
from nextbatch.storage.shared_file import SharedFile

MAPPED_BYTES = 4 << 20  # a mapping costs a descriptor, so smaller arrays are read into memory
ALIGNMENT = 64  # each array starts on a cache line
ANOTHER_DISK = Fix("free some space, or name a folder on another disk: ", {"cache_dir": "..."})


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
    ) -> tuple[dict[str, Any], dict[str, Array]]:
        """What `build` gives, now or earlier. Large arrays are memory-mapped and read-only.

        If another process is building it, this waits for that; or with `wait=False`, it raises Busy.
        """
        store, digest = _store(self.folder), _digest("arrays", key, made_from)
        with store.locked(digest, wait):
            notes = store.get(digest)
            if notes:
                return notes["meta"], _read_arrays(store, digest, notes["layout"])
            meta, built = build()
            meta = json.loads(json.dumps(meta))  # the same lists and keys as a later call gets
            arrays = {label: np.asarray(array, order="C") for label, array in built.items()}
            layout: dict[str, Any] = {}

            def write(out: BinaryIO) -> dict[str, Any]:
                layout.update(_write_arrays(out, arrays))
                return {"meta": meta, "layout": layout}

            try:
                store.put(digest, name, write, sum(array.nbytes for array in arrays.values()))
            except OSError:
                return meta, arrays
            large = {label: layout[label] for label, array in arrays.items() if array.nbytes >= MAPPED_BYTES}
            if large:
                arrays.update(_read_arrays(store, digest, large))
            return meta, arrays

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
            with store.locked(digest, wait):
                if store.get(digest) is None:
                    store.put(digest, name, fill, expected_size)
                return LocalFile(store.path(digest), name, origin=digest, lease=Lease(store.folder, digest))

        digest = _digest("file", key, made_from)
        try:
            return within(_store(self.folder))
        except OSError as error:
            cause = error.strerror or str(error)
        try:
            return within(_temporary_store(os.getpid()))
        except OSError:
            raise DataError.of(
                f"it has to be unpacked into the cache, {self.folder}, which cannot take it: {cause}",
                where=name,
                fix=ANOTHER_DISK,
            ) from None

    def find_shared(
        self, key: object, size: int, *, made_from: Sequence[LocalFile] = ()
    ) -> SharedFile | None:
        """What `make_shared` has made, in any process."""
        store, digest = _store(self.folder), _digest("shared", key, made_from)
        if not store.path(digest, "record").exists():  # which spares making a lock
            return None
        with store.locked(digest):
            return _opened(store, digest, size)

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

        store, digest = _store(self.folder), _digest("shared", key, made_from)
        with store.locked(digest):
            with suppress(OSError):
                if store.get(digest) is None and store.can_spare(size):
                    store.put(digest, name, reserve, size, is_sealed=False)
            return _opened(store, digest, size)

    def nameless_file(self) -> IO[bytes]:
        """It is gone once it is closed. If the cache cannot be written, it lies in the temporary folder."""
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            return tempfile.TemporaryFile(dir=self.folder)
        except OSError:
            return tempfile.TemporaryFile()

    def entries(self) -> list[Entry]:
        """Most recently used first."""
        return _store(self.folder).entries()

    def clear(self) -> int:
        """Remove every entry that no live process is using, and give the number of bytes freed."""
        return _store(self.folder).clear()


def _opened(store: CacheFolder, digest: str, size: int) -> SharedFile | None:
    if store.get(digest) is None:
        return None
    try:
        return SharedFile(store.path(digest), size, Lease(store.folder, digest))
    except (OSError, ValueError):  # it cannot be mapped, or has just been cut short
        return None


@cache
def _store(folder: Path) -> CacheFolder:
    return CacheFolder(folder / "entries")


@cache
def _temporary_store(process: int) -> CacheFolder:
    folder = Path(tempfile.mkdtemp(prefix=f"nextbatch-{process}-"))
    store = CacheFolder(folder)
    when_dropped(store, lambda: shutil.rmtree(folder))
    return store


def _digest(kind: str, key: object, made_from: Sequence[LocalFile]) -> str:
    whole_key = [kind, key, [file.identity() for file in made_from]]
    return xxhash.xxh3_128_hexdigest(json.dumps(whole_key, sort_keys=True).encode())


def _write_arrays(out: BinaryIO, arrays: Mapping[str, Array]) -> dict[str, Any]:
    layout = {}
    for label, array in arrays.items():
        padding = -out.tell() % ALIGNMENT
        out.write(bytes(padding))
        layout[label] = [array.dtype.str, array.shape, out.tell()]
        out.write(array.reshape(-1).view(np.uint8).data)  # NumPy refuses this view of Python objects
    return layout


def _read_arrays(store: CacheFolder, digest: str, layout: Mapping[str, Any]) -> dict[str, Array]:
    arrays = {}
    with open(store.path(digest), "rb") as stream:
        for label, (dtype, shape, offset) in layout.items():
            if math.prod(shape) * np.dtype(dtype).itemsize < MAPPED_BYTES:
                array = np.empty(shape, dtype)
                stream.seek(offset)
                stream.readinto(array.reshape(-1).view(np.uint8).data)
            else:
                array = np.memmap(store.path(digest), dtype, "r", offset, tuple(shape))
                # The finalizer holds the lease until the last view of the mapping is gone.
                weakref.finalize(array.base, id, Lease(store.folder, digest))
            arrays[label] = array
    return arrays
