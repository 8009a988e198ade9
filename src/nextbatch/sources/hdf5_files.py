"""Opens any number of HDF5 files, though a process may have only a few hundred descriptors."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from nextbatch.core.extras import extra
from nextbatch.storage.copying import damaged, explained
from nextbatch.storage.local import LocalFile

_MOST_OPEN = 32  # each holds two descriptors, of which macOS allows 256


@contextmanager
def opened_groups(files: Sequence[LocalFile]) -> Iterator[list[Any]]:
    """h5py's root group of the first few, and a stand-in for each of the others."""
    with ExitStack() as stack:
        groups = [stack.enter_context(_opened(file)) for file in files[:_MOST_OPEN]]
        yield [*groups, *map(_ClosedGroup, files[_MOST_OPEN:])]


@contextmanager
def _opened(file: LocalFile) -> Iterator[Any]:
    open_file = partial(extra("h5py", "hdf5", file.name).File, file.path, "r")
    with file.stream(), explained(open_file, damaged(file.name, "an HDF5 file")) as group:
        yield group


class _ClosedGroup:
    def __init__(self, file: LocalFile) -> None:
        self._file = file

    def __contains__(self, name: str) -> bool:
        with _opened(self._file) as group:
            return name in group

    def __getitem__(self, name: str) -> "ClosedArray":
        return ClosedArray(self._file, name)


class ClosedArray:
    """Its file is open only while it is sliced."""

    def __init__(self, file: LocalFile, name: str) -> None:
        self._file, self._name = file, name
        with _opened(file) as group:
            array = group[name]
            self.shape, self.dtype = array.shape, array.dtype
            self.is_virtual, self.external = array.is_virtual, array.external

    def __getitem__(self, rows: Any) -> Any:
        with _opened(self._file) as group:
            return group[self._name][rows]
