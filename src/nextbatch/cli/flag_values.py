"""From the text after a flag to the value of a keyword."""

import ast
import re
import warnings
from argparse import ArgumentTypeError
from collections.abc import Callable
from typing import Any

from nextbatch.core.errors import shown

_FREE_AXES = ("none", "?", "n", "-1")


def literal(text: str) -> Any:
    """The value that Python reads in `text`; ValueError if there is none. Nothing is executed."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)
    except (SyntaxError, TypeError, MemoryError, RecursionError) as error:
        raise ValueError(text) from error


def items(text: str) -> list[Any]:
    """`a,b,3`, or as Python writes it, which can hold any name: `['a, b', '3']`."""
    return _items(_written(text), text)


def groups(text: str) -> list[Any] | dict[str, list[Any]]:
    written = _written(text)
    if isinstance(written, dict):
        return {str(key): _items(group, text) for key, group in written.items()}
    return _items(written, text)


def classes(text: str) -> list[Any] | str:
    return text if text == "sorted" else items(text)


def buckets(text: str) -> dict[Any, Any]:
    written = _written(text)
    if isinstance(written, dict):
        return written
    pairs = [pair.rpartition("=") for pair in text.split(",")]
    if not all(equals for _, equals, _ in pairs):
        raise ArgumentTypeError(f"expected COLUMN=BUCKETS, such as user=1000, not {shown(text)}")
    return {_whole_or_word(name): number_or_word(count) for name, _, count in pairs}


def lines(text: str) -> list[Any] | int:
    written = _whole_or_word(text)
    return written if isinstance(written, int) else items(text)


def header(text: str) -> int | bool | str | None:
    words: dict[str, int | str | None] = {"none": None, "false": None, "true": True}
    return words.get(text.lower(), _whole_or_word(text))


def separator(text: str) -> str:
    return {"tab": "\t", r"\t": "\t", "space": " "}.get(text, text)


def number_or_word(text: str) -> int | float | str:
    readers: tuple[Callable[[str], int | float], ...] = (int, float)
    for reader in readers:
        try:
            return reader(text)
        except ValueError:
            continue
    return text


def sizes(text: str) -> tuple[int | None, ...]:
    """`28,28,1`, `28x28x1` or `(28, 28, 1)`. A free axis is None."""
    axes = re.findall(r"[^\s,x()\[\]]+", text.lower())
    if not axes or not all(axis in _FREE_AXES or axis.isdecimal() for axis in axes):
        raise ArgumentTypeError(f"expected sizes such as 28,28,1, not {shown(text)}")
    return tuple(None if axis in _FREE_AXES else int(axis) for axis in axes)


def row_shape(text: str) -> tuple[int, ...]:
    return tuple(-1 if size is None else size for size in sizes(text))


def model_shape(text: str) -> Any:
    """A shape, or a dict of them, with a free batch axis first whether or not it was typed."""
    if isinstance(written := _written(text), dict):
        return {key: model_shape(str(shape)) for key, shape in written.items()}
    axes = sizes(text)
    return axes if axes[0] is None else (None, *axes)


def _written(text: str) -> Any:
    if text.startswith(tuple("[{('\"")):
        try:
            return literal(text)
        except ValueError:
            pass  # a name such as "(kg) weight"
    return [_whole_or_word(part) for part in text.split(",")]


def _items(written: Any, text: str) -> list[Any]:
    found = list(written) if isinstance(written, list | tuple) else [written]
    if not all(isinstance(item, str | int | float) for item in found):
        raise ArgumentTypeError(f"expected a list such as a,b or ['a', 'b'], not {shown(text)}")
    return found


def _whole_or_word(text: str) -> int | str:
    return int(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,18}", text) else text
