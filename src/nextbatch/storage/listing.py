"""Which files a path or a URL stands for, and in what order."""

import re
from collections.abc import Iterable

from nextbatch.core.errors import DataError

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
