"""Files that appear whole or not at all."""

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from nextbatch.core.errors import DataError
from nextbatch.storage.listing import paths_in_folder
from nextbatch.storage.locks import Busy, locked


def check_targets(targets: Iterable[Path], sources: Sequence[str], replace: bool) -> None:
    """Refuse what would fail or lose something, before any long work."""
    inputs = [path for source in sources for path in _files_named(source)]
    for target in targets:
        if not target.parent.is_dir():
            raise DataError.of("its folder does not exist", where=str(target), fix="make the folder first")
        if target.exists() and not target.is_file():
            raise DataError.of("this is a folder or a device", where=str(target), fix="name a file")
        if target.exists() and any(map(target.samefile, inputs)):
            raise DataError.of("this file is being read", where=str(target), fix="choose another name")
        if os.path.lexists(target) and not replace:
            raise _exists(target)


@contextmanager
def staged(targets: Sequence[Path], replace: bool) -> Iterator[list[Path]]:
    """Paths to write to, which get the targets' names once the block has succeeded.

    They lie in a folder named after the first target, so a second run takes over what a killed one left.
    """
    first = targets[0]
    folder = first.with_name(f".{first.name}.unfinished")
    writer = os.urandom(8).hex()  # where locks do not work, two runs must still not write one file
    parts = [folder / f"{number}.{writer}.part" for number in range(len(targets))]
    try:
        folder.mkdir(exist_ok=True)
        try:
            with locked(folder / "lock", wait=False, remove=True):
                try:
                    for leftover in folder.glob("*.part"):
                        leftover.unlink()
                    yield parts
                    _publish(parts, targets, replace)
                finally:
                    for part in parts:
                        part.unlink(missing_ok=True)
        finally:
            with suppress(OSError):  # only now, since Windows removes no lock that is held
                folder.rmdir()
    except Busy:
        raise DataError.of("another process is writing it", where=str(first), fix="let that finish") from None
    except OSError as error:
        cause = f"it cannot be written: {error.strerror or error}"
        raise DataError.of(cause, where=str(first), fix="write to another folder or disk") from error


def _publish(parts: Sequence[Path], targets: Sequence[Path], replace: bool) -> None:
    for part in parts:
        with open(part, "r+b") as written:
            os.fsync(written.fileno())
    for target in targets:
        if not replace and os.path.lexists(target):
            raise _exists(target)
    # The first goes first and comes back last, so that it never lies beside another run's files.
    if replace and len(targets) > 1:
        targets[0].unlink(missing_ok=True)
    for part, target in zip(reversed(parts), reversed(targets), strict=True):
        part.replace(target)


def _files_named(source: str) -> list[str]:
    path = os.path.expanduser(source)
    if os.path.isdir(path):
        return [os.path.join(path, below) for below in paths_in_folder(source)]
    return [path] if os.path.exists(path) else glob.glob(path, recursive=True)


def _exists(target: Path) -> DataError:
    return DataError.of("the file exists", where=str(target), fix="choose another name, or add --force")
