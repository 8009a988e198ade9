"""From a command's arguments to a Dataset."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nextbatch.core.errors import ColumnPositionError, DataError, Fix
from nextbatch.dataset import Dataset, encoder_of
from nextbatch.loading import load

_NAMING_COLUMNS = ("label", "features", "drop", "text", "one_hot", "hash")


def open_data(keywords: Mapping[str, Any]) -> Dataset:
    """`load`, with care for what a shell cannot show: whether 2019 is a position or a name."""
    try:
        data = load(**keywords)
    except ColumnPositionError as error:
        as_name = Fix({error.option: str(error.position)}, quote="'")
        fix = Fix(error.fix or "", "; for a column with that name, ", as_name)
        raise DataError.of(error.cause, where=error.where, fix=fix) from error
    names = encoder_of(data).samples.schema.names
    for keyword in _NAMING_COLUMNS:
        for position in _positions(keywords.get(keyword), keyword):
            _refuse_two_meanings(keyword, position, names)
    return data


def _refuse_two_meanings(keyword: str, position: int, names: Sequence[str]) -> None:
    as_name, at_position = str(position), names[position]
    if as_name in names and as_name != at_position:
        raise DataError.of(
            f"{position} is both the name of one column and the position of another, {at_position!r}",
            fix=Fix(
                {keyword: as_name},
                " for the first, or ",
                {keyword: at_position},
                " for the second",
                quote="'",
            ),
        )


def _positions(value: Any, keyword: str) -> Iterator[int]:
    """The columns that a keyword's value gives by position."""
    if type(value) is int:
        yield value
    elif isinstance(value, dict):
        # hash= has its columns as keys; label= and features= have them under the names of arrays.
        columns = value.keys() if keyword == "hash" else value.values()
        yield from _positions(list(columns), keyword)
    elif isinstance(value, list):
        for part in value:
            yield from _positions(part, keyword)
