"""From paths, globs and URLs to files on this machine."""

import glob
import os
import re
from collections.abc import Sequence

from nextbatch.errors import DataError, listed, nearest
from nextbatch.sources.files.local import LocalFile
from nextbatch.sources.options import Resources

_URL = re.compile(r"(?:\w+::)*[A-Za-z][\w+.-]+://")
_MAGIC = re.compile(r"[*?\[]")


def locate(places: Sequence[str], resources: Resources) -> list[LocalFile]:
    """In the order given; the matches of a glob are sorted."""
    files = []
    for place in places:
        if _URL.match(place):
            from nextbatch.sources.files.remote import download

            files += download(place, resources)
        else:
            files += local_files(place)
    return files


def local_files(place: str) -> list[LocalFile]:
    path = os.path.expanduser(place)
    if os.path.isfile(path):
        return [LocalFile(path, place)]
    if os.path.isdir(path):
        raise _folder(place, path)
    if os.path.exists(path):
        found = "this is a pipe or a device, and rows can be shuffled only from a file"
        raise DataError.of(found, where=place, fix="save the data to a file first")
    if "\n" in place:
        found = "the source is a text of several lines, where a path is expected"
        raise DataError.of(found, fix="save the text to a file, and pass its path")
    if not _MAGIC.search(path):
        raise _missing(place, path)
    if matches := sorted(filter(os.path.isfile, glob.glob(path, recursive=True))):
        return [LocalFile(match) for match in matches]
    raise DataError.of("no file matches this pattern", where=place, fix=_check_path(path))


def _folder(place: str, path: str) -> DataError:
    suffixes = [os.path.splitext(name)[1] for name in _names_in(path)]
    suffix = max(sorted(set(suffixes) - {""}), key=suffixes.count, default=".csv")
    pattern = os.path.join(glob.escape(place), f"*{suffix}")
    return DataError.of("this is a folder, not a file", where=place, fix=f"name its files: load({pattern!r})")


def _missing(place: str, path: str) -> DataError:
    close = nearest(os.path.basename(path), _names_in(os.path.dirname(path) or "."))
    found = "there is no such file" + (f"; the nearest names are {listed(close)}" if close else "")
    return DataError.of(found, where=place, fix=_check_path(path))


def _check_path(path: str) -> str:
    return "check the path" + ("" if os.path.isabs(path) else f", which is taken from {os.getcwd()}")


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)[:10_000]
    except (OSError, ValueError):
        return []
