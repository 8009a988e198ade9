"""Which files a path or a URL stands for, and in what order."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nextbatch.core.errors import DataError, listed, nearest
from nextbatch.storage.local import LocalFile

# Beside the data, but no part of it: documents, checksums, and what Windows, Excel and Hadoop leave behind.
_NOT_DATA = re.compile(
    r"(readme|licen[cs]e|copying|notice|changelog|citation|(md5|sha\d+|check)sums?)(\.(txt|rst|html|cff))?"
    r"|.*\.(md|pdf|names|crc|md5|sha\d+)"
    r"|thumbs\.db|desktop\.ini|~\$.*|.*_\$folder\$",
    re.IGNORECASE,
)
# Cameras start a picture's name with _ to mark its colour space.
_PICTURE = re.compile(r"_.*\.(jpe?g|png|tiff?)", re.IGNORECASE)
# Such a log says which of the files are still part of the table. The others hold deleted rows.
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}
_MOST_NAMES = 10_000  # of a folder that are searched for a hint, so that an error stays quick
_WORDS_OF_PROSE = 4  # few paths have so many
_MAGIC = re.compile(r"[*?\[]")


def in_numeric_order(paths: Iterable[str]) -> list[str]:
    """Sorted as text, except that day2 comes before day10."""

    def with_its_length(number: re.Match[str]) -> str:
        digits = number[0].lstrip("0")
        return f"{len(digits):04}{digits}"

    return sorted(paths, key=lambda path: (re.sub("[0-9]+", with_its_length, path), path))


def is_hidden(name: str) -> bool:
    return name.startswith((".", "_"))


def data_files(paths: Iterable[str], folder: str) -> list[str]:
    """Those that hold data, in order. The paths start below the folder, and have / between their names."""
    chosen = []
    for path in paths:
        names = path.split("/")
        for log, kind in _TABLE_LOGS.items():
            if log in names:
                raise DataError.of(
                    f"it holds a {kind} table, whose files may still have rows that were deleted",
                    where=folder,
                    fix=f"read it into a DataFrame with a library for {kind}, and pass that",
                )
        *folders, name = names
        if any(map(is_hidden, folders)) or (is_hidden(name) and not _PICTURE.fullmatch(name)):
            continue
        if not _NOT_DATA.fullmatch(name):
            chosen.append(path)
    if not chosen:
        raise no_data_in(folder)
    return in_numeric_order(chosen)


def no_data_in(folder: str) -> DataError:
    return DataError.of(
        "the folder holds no data file; empty files, documents and names that start with . or _ do not count",
        where=folder,
        fix="check the step that wrote it",
    )


class Listing(NamedTuple):
    """The files that one path or URL stands for."""

    name: str  # of that path, without credentials
    files: list[LocalFile]
    is_folder: bool = False
    is_reordered: bool = False  # they match a pattern, and as text their names would sort otherwise


def local_files(place: str) -> Listing:
    path = os.path.expanduser(place)
    if os.path.isfile(path):
        return Listing(place, [LocalFile(path, place)])
    if os.path.isdir(path):
        return Listing(place, _files_of_folder(place), is_folder=True)
    if os.path.exists(path):
        cause = "this is a pipe or a device, and rows can be shuffled only from a file"
        raise DataError.of(cause, where=place, fix="save the data to a file first")
    if "\n" in place:
        cause = "the source is a text of several lines, where a path is expected"
        raise DataError.of(cause, fix="save the text to a file, and pass its path")
    if not _MAGIC.search(path):
        raise _missing(place, path)
    matches = in_numeric_order(glob.glob(path, recursive=True))
    # A broken link is data that is missing.
    paths = [match for match in matches if os.path.isfile(match) or not os.path.exists(match)]
    if paths:
        return Listing(place, list(map(LocalFile, paths)), is_reordered=paths != sorted(paths))
    folders = [match for match in matches if os.path.isdir(match) and not is_hidden(os.path.basename(match))]
    if folders and "**" not in path:  # with it, each folder would come with those below it
        files = [file for folder in folders for file in _files_of_folder(folder)]
        return Listing(place, files, is_folder=True)
    raise DataError.of("no file matches this pattern", where=place, fix=_check_path(path))


def paths_in_folder(folder: str) -> list[str]:
    """Its data files, each by its path from there."""
    return data_files(_walk(os.path.expanduser(folder), above=()), folder)


def _files_of_folder(folder: str) -> list[LocalFile]:
    names = [os.path.join(folder, *path.split("/")) for path in paths_in_folder(folder)]
    return [LocalFile(os.path.expanduser(name), name) for name in names]


def _walk(folder: str, above: tuple[str, ...]) -> Iterator[str]:
    """Links are followed, except back to a folder `above`. Hidden folders are named, but not entered."""
    real_path = os.path.realpath(folder)
    if real_path in above:
        return
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        raise DataError.of(f"the folder cannot be read: {error.strerror}", where=folder) from None
    for entry in entries:
        if entry.is_dir() and not is_hidden(entry.name):
            yield from (f"{entry.name}/{path}" for path in _walk(entry.path, (*above, real_path)))
        elif entry.is_dir() or entry.is_file() or entry.is_symlink():  # a broken link is data that is missing
            yield entry.name


def _missing(place: str, path: str) -> DataError:
    close = nearest(os.path.basename(path), _names_in(os.path.dirname(path) or "."))
    cause = "there is no such file"
    if close:
        cause += f"; the nearest names are {listed(close)}"
    fix = _check_path(path)
    if not close and len(place.split()) >= _WORDS_OF_PROSE:
        fix += "; if this is a text to learn from, turn it into numbers first, with a tokenizer or TF-IDF"
    return DataError.of(cause, where=place, fix=fix)


def _check_path(path: str) -> str:
    if os.path.isabs(path):
        return "check the path"
    return f"check the path, which is taken from {os.getcwd()}"


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)[:_MOST_NAMES]
    except (OSError, ValueError):
        return []
