"""A column's distinct texts as one string, since making a million Python objects takes longer than a scan."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import overload

import numpy as np

from nextbatch.core.trees import Array

_MANY_BYTES = 1 << 16  # fewer are split sooner than a sample of them is looked up one by one
_SPACE = ord(" ")


class JoinedTexts(Sequence[str]):
    """It stands for a list of ASCII texts without white space, such as ids, and equals that list.

    The rules and the recipe ask only for a few of them. The list is made once something needs them all.
    """

    def __init__(self, joined: str, borders: Array) -> None:
        """Text i lies between `borders[i]` and `borders[i + 1]`. A 0 stands at each inner border."""
        self._joined, self._borders = joined, borders

    def __len__(self) -> int:
        return len(self._borders) - 1

    def __iter__(self) -> Iterator[str]:
        return iter(self._as_list)

    def __contains__(self, text: object) -> bool:
        return text in self._as_list

    def index(self, text: str, *bounds: int) -> int:
        return self._as_list.index(text, *bounds)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | JoinedTexts) and self._as_list == list(other)

    @overload
    def __getitem__(self, place: int) -> str: ...
    @overload
    def __getitem__(self, place: slice) -> Sequence[str]: ...
    def __getitem__(self, place: int | slice) -> str | Sequence[str]:
        if not isinstance(place, slice):
            place = range(len(self))[place]
            return self._joined[self._borders.item(place) + 1 : self._borders.item(place + 1)]
        places = range(len(self))[place]
        if places and places.step == 1:
            return JoinedTexts(self._joined, self._borders[places.start : places.stop + 1])
        starts, stops = self._borders[:-1][place] + 1, self._borders[1:][place]
        return [self._joined[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]

    @cached_property
    def _as_list(self) -> list[str]:
        return self._joined[self._borders[0] + 1 : self._borders[-1]].split("\0")


def split(content: Array) -> Sequence[str]:
    """The texts in some bytes of UTF-8, with a 0 between each two."""
    joined = str(content.data, "utf-8")
    if len(content) >= _MANY_BYTES and joined.isascii():
        borders = np.flatnonzero(content <= _SPACE)
        if not content[borders].any():  # all are the 0, and none is white space
            return JoinedTexts(joined, np.concatenate([[-1], borders, [len(content)]]))
    return joined.split("\0")
