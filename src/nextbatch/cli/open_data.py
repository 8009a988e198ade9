"""From a command's arguments to a Dataset."""

from collections.abc import Iterator, Mapping
from typing import Any

from nextbatch.core.errors import DataError
from nextbatch.dataset import Dataset
from nextbatch.loading import load

_NAMING_COLUMNS = ("label", "features", "drop", "text", "one_hot", "hash")


def open_data(keywords: Mapping[str, Any]) -> Dataset:
    """`load`, with care for what a shell cannot show: whether 2019 is a position or a name."""
    positions = [(name, at) for name in _NAMING_COLUMNS for at in _positions(keywords.get(name), name)]
    try:
        data = load(**keywords)
    except DataError as error:
        for keyword, position in positions:
            if f"{keyword}= names column {position}," in str(error):
                raise DataError(f"{error}; for a column with that name, {keyword}='{position}'") from error
        raise
    names = [column.name for column in data._view.rows.source.columns]
    for keyword, position in positions:
        if (meant := names[position]) != str(position) and str(position) in names:
            raise DataError.of(
                f"{position} is both the name of one column and the position of another, {meant!r}",
                fix=f"{keyword}='{position}' for the first, or {keyword}={meant!r} for the second",
            )
    return data


def _positions(value: Any, keyword: str) -> Iterator[int]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) and keyword != "hash" else value:
            yield from _positions(part, keyword)
    elif type(value) is int:
        yield value
